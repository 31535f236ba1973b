"""Runs a saga under every fault that it can meet, and judges each run by the promises.

system.py, search.py and scenarios.py find, run and shrink scenarios for any system under test, and know nothing about
sagas. saga_under_test.py is the system that `check` gives them.
"""

from stepsaga.check.checking import check
from stepsaga.check.report import CheckWarning, Report, Result, Seen, Violation
from stepsaga.check.sweep import Scenario
from stepsaga.local.faults.base import Injection

__all__ = ["CheckWarning", "Injection", "Report", "Result", "Scenario", "Seen", "Violation", "check"]
