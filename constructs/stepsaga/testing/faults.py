"""The faults that `LocalRunner.run(fail=...)` takes."""

from stepsaga.local.faults import (
    Cancel,
    CrashAfterEffect,
    CrashBeforeEffect,
    Duplicate,
    Fault,
    Late,
    LostReply,
    Raise,
    Stop,
    Throttle,
    Timeout,
)

__all__ = [
    "Cancel",
    "CrashAfterEffect",
    "CrashBeforeEffect",
    "Duplicate",
    "Fault",
    "Late",
    "LostReply",
    "Raise",
    "Stop",
    "Throttle",
    "Timeout",
]
