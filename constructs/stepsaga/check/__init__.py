"""Check: run a saga under every fault that it can meet, and judge each run by the promises."""

from stepsaga.check.checking import Scenario, check
from stepsaga.check.report import Injection, Report, Result, Seen, Violation

__all__ = ["Injection", "Report", "Result", "Scenario", "Seen", "Violation", "check"]
