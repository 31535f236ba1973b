"""Runtime: finding the failure behind an error that a Catch has seen."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from stepsaga.journal import leases, survey
from stepsaga.protocol import signals
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.records import Record, ValueItem
from stepsaga.protocol.table_keys import mark_name, positions
from stepsaga.runtime.invocation import Invocation

STEERING = {s.__name__ for s in (signals.GoingBack, signals.Superseded, signals.InvalidInput, signals.KeyConflict)}
"""Errors that say nothing about a step."""
_CARRY_A_FAILURE = {s.__name__ for s in signals.FAILURES}
_FAILURE = "failure"


def store_failure(invocation: Invocation, failure: Failure) -> None:
    """Store the `failure` of a decision, which has no record, where `explain` looks for that word's failure."""
    name = mark_name(invocation.operation.subject, invocation.index, _FAILURE)
    stored = invocation.journal.store_once(name, ValueItem(failure=failure))
    if stored.failure != failure:
        # The word failed in another way in an earlier execution.
        invocation.journal.try_write({name: stored.replace(failure=failure)})


def reported(caught: dict[str, Any], index: str) -> Failure:
    """Return the error that a Catch has `caught` as a failure, at the loop position `index`.

    Lambda's Cause is JSON, perhaps cut short. That of another service may be anything.
    """
    error, cause = caught.get("Error") or "Unknown", caught.get("Cause") or ""
    with suppress(ValueError, TypeError, KeyError):
        cause = str(from_json(cause, allow_partial="trailing-strings")["errorMessage"])
    if error in _CARRY_A_FAILURE and cause:
        error, cause = cause, ""  # The whole message of such a signal is the name of the user's error.
    return Failure(step=caught.get("step"), error=error, cause=signals.clipped(cause), index=positions(index))


def _has_failed(record: Record) -> bool:
    return record.failure is not None and record.status not in ("undoing", "compensated")


def explain(invocation: Invocation, caught: dict[str, Any], steps: Sequence[str] | None = None) -> Failure:
    """Return the failure behind an error, from the journal if that has it, since only the journal has its cause.

    Args:
        invocation: The invocation.
        caught: What a Catch saw.
        steps: The steps that may have failed, if they are only those of an attempt's body.
    """
    index = caught.get("index", "")
    failure = reported(caught, index)
    if caught.get("Error") == signals.DecisionFailed.__name__:
        (stored,) = invocation.journal.read(ValueItem, mark_name(failure.step or "", index, _FAILURE))
        return (stored and stored.failure) or failure
    if caught.get("Error") in _CARRY_A_FAILURE:
        if record := invocation.journal.record(failure.step, index) if failure.step else None:
            held = record.failure or leases.outcome_unknown(record)
            if not caught.get("Cause") or held.error == failure.error:
                return held
    elif failure.error == "States.ExceedToleratedFailureThreshold":
        # A Distributed Map does not pass on the error of its child.
        journal, within = invocation.journal, invocation.index if steps else ""
        found = survey.summaries(journal, f"failure#{caught.get('step')}", _has_failed, steps, within)
        ended = filter(_has_failed, survey.in_full(journal, list(found)))
        if last := max(ended, key=lambda record: (record.spent, record.ended_at or 0), default=None):
            return last.failure or failure
        return next(
            (mark.failure for mark in invocation.journal.query(ValueItem, f"{_FAILURE}#").values() if mark.failure),
            failure,
        )
    return failure
