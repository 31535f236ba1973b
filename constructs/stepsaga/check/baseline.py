"""Check: judges how the run without faults ended. If that run breaks, no scenario can show anything."""

from collections.abc import Iterator

from stepsaga.check.system import Finding
from stepsaga.local.runner import LocalRun


def judge_without_faults(run: LocalRun) -> Iterator[Finding]:
    """A run that meets no fault must complete, or be rejected."""
    if run.status != "completed" and run.failure and not run.is_rejection(run.failure):
        message = f"the run without faults ended {run.status} on an unexpected exception: {run.failure}"
        yield Finding("fails-without-faults", run.failure.step or "", message)
