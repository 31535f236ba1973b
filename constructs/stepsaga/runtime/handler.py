"""Runtime: the one handler behind every state. Participants and the control function differ only in their code."""

from typing import Any

from stepsaga.errors import UnknownRun
from stepsaga.journal.host import Host
from stepsaga.journal.leases import Postponed
from stepsaga.journal.survey import Unfinished
from stepsaga.protocol import signals
from stepsaga.protocol.operations import Operation
from stepsaga.protocol.store import Unavailable
from stepsaga.protocol.table_keys import positions

# Importing these modules registers their operations with `perform`.
from stepsaga.runtime import (  # noqa: F401
    callbacks,
    decisions,
    external,
    failures,
    locking,
    loops,
    metrics,
    participant,
    pauses,
    receiving,
    rollback,
)
from stepsaga.runtime.code import Code
from stepsaga.runtime.dispatch import perform
from stepsaga.runtime.invocation import Invocation


def read_operation(event: dict[str, Any]) -> Operation:
    """Return the operation in the Lambda `event` that a state sent."""
    operation: Operation = Operation.parse(event["call"])
    return operation


def handle(operation: Operation, event: dict[str, Any], host: Host, code: Code, lambda_context: Any) -> dict[str, Any]:
    """Serve one invocation, and return the state's output.

    Args:
        operation: What the state asks for, from `read_operation`.
        event: The Lambda event.
        host: The table, the bucket, the clock and the log.
        code: The user's code that this function holds.
        lambda_context: Lambda's context, which says for how long this invocation may still run.
    """
    invocation: Invocation | None = None
    result = "ok"
    try:
        invocation = Invocation(operation, event, host, code, lambda_context)
        return _serve(invocation)
    except Unavailable as error:
        result = signals.Unavailable.__name__
        raise signals.Unavailable(str(error)) from None
    except UnknownRun:
        result = signals.Superseded.__name__
        raise signals.Superseded("the run has been deleted") from None
    except Exception as error:
        result = f"{type(error).__name__} {error}" if isinstance(error, signals.FAILURES) else type(error).__name__
        raise
    finally:
        if invocation:
            _log(invocation, result)
            # The two refer to each other, and would hold large values until the next collection.
            invocation.journal.join = None


def _serve(invocation: Invocation) -> dict[str, Any]:
    try:
        _perform_all(invocation)
        output = invocation.reply()
    except signals.Superseded:
        # Closing a completed run that a late reply had reopened ends in this way, and so does an abandoned run.
        locking.pass_on_if_ended(invocation)
        raise
    locking.pass_on_if_ended(invocation)
    return output


def _perform_all(invocation: Invocation) -> None:
    operation = invocation.operation
    pauses.note_start(invocation)
    try:
        if operation.settles:
            external.record_success(invocation, operation.settles)
        if operation.binds:
            decisions.bind(invocation, operation.binds)
        perform(operation, invocation)
    except Postponed as postponed:
        raise pauses.until_due(invocation, postponed.until) from None
    except Unfinished:
        raise signals.Busy("the run has more records to read") from None
    except decisions.Undecidable as error:
        failures.store_failure(invocation, error.failure)
        raise signals.DecisionFailed(error.failure) from None


def _log(invocation: Invocation, result: str) -> None:
    operation, journal = invocation.operation, invocation.journal
    line: dict[str, Any] = {"saga": journal.saga, "run": journal.run}
    for name, value in (
        ("step", operation.subject),
        ("index", positions(invocation.index)),
        ("op", operation.tag),
        ("attempt", invocation.attempt),
        ("result", result),
        ("trace", invocation.trace),
    ):
        if value:
            line[name] = value
    invocation.host.log(line)
    metrics.report(invocation.host, journal, invocation.address)
