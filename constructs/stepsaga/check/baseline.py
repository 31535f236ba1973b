"""Check: judges how the run without faults ended. If that run breaks, no scenario can show anything."""

from collections.abc import Iterator

from stepsaga.check.system import Finding
from stepsaga.local.runner import LocalRun
from stepsaga.protocol import signals


def judge_without_faults(run: LocalRun) -> Iterator[Finding]:
    """A run that meets no fault must complete, be rejected, or outlast the deadline that its saga sets."""
    failure = None if run.status == "completed" else run.failure
    if failure and failure.error != signals.DEADLINE_EXCEEDED and not run.is_rejection(failure):
        message = f"the run without faults ended {run.status} on an unexpected exception: {failure}"
        yield Finding("fails-without-faults", failure.step or "", message)
