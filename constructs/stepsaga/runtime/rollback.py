"""Runtime: entering the compensation chain, and its two ends, compensated and stuck."""

import math
from collections.abc import Sequence

from pydantic_core import to_json

from stepsaga.journal import backward, dead_letters, leases, survey
from stepsaga.protocol import signals
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.operations import ConfirmUndone, Finish, PlanUndo, RollBack, SendDeadLetter
from stepsaga.protocol.records import Record
from stepsaga.protocol.table_keys import positions, record_name
from stepsaga.runtime import notices
from stepsaga.runtime.dispatch import perform
from stepsaga.runtime.failures import explain
from stepsaga.runtime.invocation import Invocation

# A late reply can make a step owed again behind the chain. If the chain keeps starting again with no new
# one, something else is wrong.
_MOST_RESTARTS = 5
_TOP = 10**6


def _go_back(invocation: Invocation) -> int:
    """Decide to go back, and block the steps that have not started. Returns the highest rank that is owed."""
    journal, caught = invocation.journal, invocation.state.get("error")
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
        if not backward.begin_rollback(journal, explain(invocation, caught)):
            if journal.header.pivot == record_name(caught.get("step", ""), "") or not journal.header.pivot:
                raise signals.Halted("the pivot may have committed")
            raise signals.Superseded("another execution has reached the pivot")
    journal.save()
    records, header = backward.unsettled(journal, "roll back"), journal.header
    backward.refuse_while_running(journal, records)
    invocation.carry["cleared"] = True
    rank = max((record.rank for record in records if backward.is_owed(header, record)), default=0)
    # A rank is a place in the definition that wrote it, so a run that was moved begins at the top of the chain.
    return _TOP if rank and header.repinned else rank


def enter(invocation: Invocation, rank: int | None) -> None:
    """Let the compensation at `rank` go ahead only if nothing later is owed. An attempt's own chain has no ranks."""
    if rank is not None and not invocation.carry.get("cleared"):
        try:
            backward.refuse_if_later_step_is_owed(_go_back(invocation), rank)
        except survey.Unfinished:
            # A participant's state may have few retries and little time. The control function goes on with it.
            raise signals.Restart("the run has many records to read") from None


@perform.register
def roll_back(operation: RollBack, invocation: Invocation) -> None:
    """Tell the next state at which rank to enter the chain."""
    invocation.extras["rank"] = _go_back(invocation)
    carry, lates = invocation.carry, invocation.journal.header.lates
    carry["restarts"] = carry.get("restarts", 0) + 1 if carry.get("lates", 0) == lates else 1
    if lates:
        carry["lates"] = lates
    invocation.halted = None


@perform.register
def plan_undo(operation: PlanUndo, invocation: Invocation) -> None:
    """List the items of a loop that are still owed, last first."""
    journal, depth = invocation.journal, len(positions(invocation.index))
    owed = backward.owed_among(journal, f"undo#{operation.steps[0]}", operation.steps, invocation.index)
    invocation.extras["items"] = sorted({positions(record.index)[depth] for record in owed}, reverse=True)


def _refuse_if_owed(invocation: Invocation, owed: Sequence[Record]) -> None:
    if owed:
        if invocation.halted or invocation.carry.get("restarts", 0) >= _MOST_RESTARTS:
            raise signals.Halted(f"{owed[0].step} is still owed, and this state machine did not compensate it")
        raise signals.Restart(f"{owed[0].step} is still owed")


@perform.register
def confirm_undone(operation: ConfirmUndone, invocation: Invocation) -> None:
    """Let the `on_compensated` step run, or start the chain again if a step is still owed."""
    enter(invocation, 0)
    journal = invocation.journal
    journal.refresh()
    records = backward.unsettled(journal, "close")
    _refuse_if_owed(invocation, backward.still_owed(journal.header, records))


@perform.register
def finish(operation: Finish, invocation: Invocation) -> None:
    """Close the run as compensated, or start the chain again if a step is still owed."""
    enter(invocation, 0)
    journal = invocation.journal
    if operation.notice:
        notices.note_if_unsent(invocation, [operation.notice])
    _refuse_if_owed(invocation, backward.close(journal))
    if not journal.header.is_rolling_back:
        raise signals.Superseded("the run is already completed")
    invocation.extras["cause"] = _cause(invocation, journal.header.failure)


@perform.register
def send_dead_letter(operation: SendDeadLetter, invocation: Invocation) -> None:
    """Mark the run as stuck and send its dead letter, unless the run is no longer this execution's."""
    journal, deployment = invocation.journal, operation.deployment
    error, halted = invocation.state.get("error"), invocation.halted or {}
    caught = error if error and (not halted or halted.get("Error") == signals.Halted.__name__) else halted
    if signals.Superseded.__name__ in (caught.get("Error"), halted.get("Error")):
        raise signals.Superseded("the run is not this execution's to drive")
    if invocation.carry.get("episode", math.inf) < journal.refresh().episode:
        raise signals.Superseded("the run has been resumed since this execution gave up")
    if not halted and caught.get("Error") == signals.GoingBack.__name__ and journal.header.closed:
        raise signals.Superseded("the run is completed, and the watchdog sees to the late reply that it owes")
    # A large run's letter takes several invocations, and the first has stored the failure.
    failure = journal.header.stuck.failure if journal.header.stuck else explain(invocation, caught)
    # The first compensation may have failed before it could record the decision to go back.
    if error and halted and not (journal.header.stuck or journal.header.is_rolling_back):
        backward.begin_rollback(journal, explain(invocation, error))
    dead_letters.mark_stuck(journal, failure)
    if not journal.header.stuck or journal.header.is_abandoned:
        raise signals.Superseded("the run has ended meanwhile")
    dead_letters.send_once(journal, deployment, lambda body: invocation.host.send_letter(deployment.queue, body))
    invocation.extras["cause"] = _cause(invocation, failure)


def _cause(invocation: Invocation, failure: Failure | None) -> str:
    shown = dead_letters.without_data(failure) if invocation.address.private else failure
    fields = shown.model_dump(exclude={"kinds"}, exclude_defaults=True) if shown else {}
    return to_json({"run": invocation.journal.run, **fields}).decode()
