"""Runtime: entering the compensation chain, and its two ends, compensated and stuck."""

import math
from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json

from stepsaga.journal import backward, dead_letters, leases
from stepsaga.journal.admission import digest
from stepsaga.protocol import signals
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.records import ValueItem, positions, record_name
from stepsaga.runtime.invocation import Invocation

STEERING = {s.__name__ for s in (signals.GoingBack, signals.Superseded, signals.InvalidInput, signals.KeyConflict)}
"""Errors that say nothing about a step."""
_CARRY_A_FAILURE = {s.__name__ for s in signals.FAILURES}
_KEPT_IN = ", kept in "
_ON_RECORD = "failure#"
# A late reply can make a step owed again behind the chain. If that keeps happening, something else is wrong.
_MOST_RESTARTS = 5
_TOP = 10**6


def put_on_record(call: Invocation, failure: Failure) -> signals.Failed:
    """Store a failure that no step's record holds. Returns the signal by which `explain` finds it."""
    name = _ON_RECORD + digest(failure.model_dump())
    call.journal.store_once(name, ValueItem(failure=failure))
    return signals.Failed(f"{failure.error}{_KEPT_IN}{name}")


def reported(caught: dict[str, Any], index: str) -> Failure:
    """What a Catch saw. Lambda's Cause is JSON, perhaps cut short; other services' may be anything."""
    error, cause = caught.get("Error") or "Unknown", caught.get("Cause") or ""
    with suppress(ValueError, TypeError, KeyError):
        cause = str(from_json(cause, allow_partial="trailing-strings")["errorMessage"])
    if error in _CARRY_A_FAILURE and cause:
        error, _, cause = cause.partition(_KEPT_IN)
    return Failure(step=caught.get("step"), error=error, cause=signals.clipped(cause), index=positions(index))


def explain(call: Invocation, caught: dict[str, Any], steps: list[str] | None = None) -> Failure:
    """The failure behind a Catch. The journal's account is the fuller one, where it has one."""
    index = caught.get("index", "")
    failure = reported(caught, index)
    if caught.get("Error") in _CARRY_A_FAILURE:
        if failure.cause:
            (mark,) = call.journal.read(ValueItem, failure.cause)
            return (mark and mark.failure) or failure
        if record := call.journal.record(failure.step, index) if failure.step else None:
            held = record.failure or leases.outcome_unknown(record)
            if not caught.get("Cause") or held.error == failure.error:
                return held
    elif failure.error == "States.ExceedToleratedFailureThreshold":
        # A Distributed Map does not pass on the error of its child.
        records = call.journal.records(steps, call.index if steps else "")
        ended = [r for r in records if r.failure and r.status not in ("undoing", "compensated")]
        if last := max(ended, key=lambda record: (record.spent, record.ended_at or 0), default=None):
            return last.failure or failure
        return next(
            (mark.failure for mark in call.journal.query(ValueItem, _ON_RECORD).values() if mark.failure), failure
        )
    return failure


def _go_back(call: Invocation) -> int:
    """Decide, fence and read. Returns the rank from which the chain must run."""
    journal, caught = call.journal, call.state.get("error")
    header = journal.header if journal.header.is_rolling_back else journal.refresh()
    leases.refuse_if_stuck(journal)
    if header.needs_lock and journal.has_lock and caught and caught.get("step") == "lock":
        raise signals.Halted("the lock could not be taken again")
    leases.refuse_without_lock(journal)
    if not header.is_rolling_back and not (header.closed and header.owing):
        if header.closed:
            raise signals.Superseded("the run is already completed")
        if caught and caught.get("Error") == signals.Superseded.__name__:
            # The run was stuck when this execution last looked, and has been resumed since.
            raise signals.Superseded("the run is not this execution's to drive")
        if not caught:
            raise signals.Halted("an attempt could not be undone")
        if not backward.begin_rollback(journal, explain(call, caught)):
            if journal.header.pivot == record_name(caught.get("step", ""), "") or not journal.header.pivot:
                raise signals.Halted("the pivot may have committed")
            raise signals.Superseded("another execution has reached the pivot")
    journal.save()
    header = journal.header
    records = backward.block_next_steps(journal) if header.is_rolling_back else journal.records()
    backward.refuse_while_running(journal, records)
    call.carry["cleared"] = True
    rank = max((record.rank for record in records if backward.is_owed(header, record)), default=0)
    # Ranks are places in the definition that wrote them.
    return _TOP if rank and header.repinned else rank


def enter(call: Invocation) -> None:
    """Let a compensation go ahead only if nothing later is still owed."""
    if not call.call.local and not call.carry.get("cleared"):
        backward.refuse_if_later_step_is_owed(_go_back(call), call.call.rank)


def roll_back(call: Invocation) -> None:
    call.extras["rank"] = _go_back(call)
    call.carry["restarts"] = call.carry.get("restarts", 0) + 1
    call.halted = None


def plan_undo(call: Invocation) -> None:
    """List the items of a loop that are still owed, last first."""
    journal, depth = call.journal, len(positions(call.index))
    owed = [r for r in journal.records(call.call.steps, call.index) if backward.is_owed(journal.header, r)]
    call.extras["items"] = sorted({positions(record.index)[depth] for record in owed}, reverse=True)


def finish(call: Invocation) -> None:
    enter(call)
    journal = call.journal
    if owed := backward.close(journal):
        if call.halted or call.carry.get("restarts", 0) >= _MOST_RESTARTS:
            raise signals.Halted(f"{owed[0].step} is still owed, and this state machine did not compensate it")
        raise signals.Restart(f"{owed[0].step} is still owed")
    if not journal.header.is_rolling_back:
        raise signals.Superseded("the run is already completed")
    call.extras["cause"] = _cause(call, journal.header.failure)


def stuck(call: Invocation) -> None:
    journal, deployment = call.journal, call.call.deployment
    assert deployment is not None
    error, halted = call.state.get("error"), call.halted or {}
    caught = error if error and (not halted or halted.get("Error") == signals.Halted.__name__) else halted
    if signals.Superseded.__name__ in (caught.get("Error"), halted.get("Error")):
        raise signals.Superseded("the run is not this execution's to drive")
    if call.carry.get("episode", math.inf) < journal.refresh().episode:
        raise signals.Superseded("the run has been resumed since this execution gave up")
    failure = explain(call, caught)
    # The first compensation may have failed before it could record the decision to go back.
    if error and halted and not journal.header.stuck:
        backward.begin_rollback(journal, explain(call, error))
    dead_letters.mark_stuck(journal, failure)
    if not journal.header.stuck:
        raise signals.Superseded("another execution has finished the run")
    dead_letters.send_once(journal, deployment, lambda body: call.host.send_letter(deployment.queue, body))
    call.extras["cause"] = _cause(call, failure)


def _cause(call: Invocation, failure: Failure | None) -> str:
    shown = dead_letters.without_data(failure) if call.call.at.private else failure
    fields = shown.model_dump(exclude={"kinds"}, exclude_defaults=True) if shown else {}
    return to_json({"run": call.journal.run, **fields}).decode()
