"""Runtime: the Lambda entry point of the watchdog."""

import os
from datetime import datetime
from functools import cache
from typing import Any

from stepsaga.journal.aws import AwsBackend
from stepsaga.protocol.names import MACHINE
from stepsaga.runtime import watchdog

_SCAN_MILLISECONDS = 50_000


@cache
def _backend(machine: str) -> AwsBackend:
    return AwsBackend(machine)


def handler(event: dict[str, Any], context: Any) -> None:
    """Serve a Lambda `event`. One that is not about an execution, an empty one included, asks for a scan."""
    backend = _backend(os.environ[MACHINE])
    if event.get("source") == "aws.states":
        watchdog.on_status_event(backend, event["detail"])
        return
    # Counted from the schedule's tick, so that a late or repeated delivery ends before the next tick too.
    tick = int(datetime.fromisoformat(event["time"]).timestamp() * 1000) if "time" in event else backend.now()
    watchdog.scan(backend, until=tick + _SCAN_MILLISECONDS)
