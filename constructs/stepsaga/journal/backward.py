"""Journal rules for rolling back: deciding to, claiming compensations, and closing the run once nothing is owed."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from stepsaga.journal import gates, late, survey
from stepsaga.journal.journal import Journal
from stepsaga.journal.leases import (
    attempt_budget,
    refuse_during_backoff,
    refuse_if_leased,
    refuse_if_spent,
    refuse_if_stuck,
    refuse_until_due,
    refuse_without_lock,
)
from stepsaga.protocol import signals
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.records import Header, Record, Remark
from stepsaga.protocol.store import Conflict
from stepsaga.protocol.table_keys import outer, positions
from stepsaga.protocol.wire import StepRules

# Validating it would build the model's schema in every cold start.
DEADLINE_EXCEEDED = Failure.model_construct(error=signals.DEADLINE_EXCEEDED, cause="the run outlasted its deadline")


class HeaderChange(NamedTuple):
    """A header to store, and the records that must not have changed since it was worked out."""

    header: Header
    unchanged: Sequence[Record] = ()


def plan_rollback(journal: Journal, failure: Failure) -> HeaderChange | None:
    """Return the change that starts a rollback, or None if the run cannot roll back. Nothing is stored yet."""
    header = journal.header
    pivot = journal.read(Record, header.pivot)[0] if header.status == "committing" and header.pivot else None
    if not may_roll_back(header, pivot):
        return None
    return HeaderChange(_rolling_back(journal, header.without_stuck_flag(), failure), [pivot] if pivot else [])


def _rolling_back(journal: Journal, header: Header, failure: Failure) -> Header:
    # A duplicate execution can turn a parked run back. If it then dies, the run must not sleep on.
    check_at = min(header.check_at, journal.now()) if header.is_parked else header.check_at
    return header.after("roll back", failure=failure, check_at=check_at)


def may_roll_back(header: Header, pivot: Record | None) -> bool:
    """Return whether the run is open, and its pivot is either unclaimed or certainly had no effect."""
    return header.status == "running" or (pivot is not None and pivot.status in ("rejected", "released"))


def begin_rollback_if_running(journal: Journal, failure: Failure) -> None:
    """Start a rollback, unless the pivot has been claimed."""
    while journal.header.status == "running":
        refuse_if_stuck(journal)
        journal.update_header(_rolling_back(journal, journal.header, failure))


def begin_rollback(journal: Journal, failure: Failure) -> bool:
    """Start a rollback, or join the one that has begun. Returns False if the pivot may have committed."""
    while not journal.header.is_rolling_back:
        refuse_if_stuck(journal)
        if change := plan_rollback(journal, failure):
            journal.update_header(*change)
        elif journal.header.v == journal.refresh().v:
            return False
    journal.save()
    return True


def block_next_steps(journal: Journal) -> list[Record] | None:
    """Block the steps that next-step hints name and that have not started, so that no claim can be missed.

    Such a step is claimed without a look at the header. A rollback blocks it for good. For a stuck run, the block only
    forces the claim to check the header, so that the step can run after a resume. The same goes for the gates of a
    wide loop.

    Returns:
        The run's records, among which is every claim that there will be. None if they are more than a page.
    """
    gates.update(journal)
    while True:
        records, is_all = survey.records_outside_loops(journal)
        present = {record.step for record in records}
        hinted = [*hinted_by_header(journal), *(record.next_step for record in records if record.next_step)]
        blocks = [Record.unclaimed(step) for step in hinted if step not in present]
        if journal.header.is_rolling_back:
            blocks = [record.after("block") for record in blocks]
        if all(journal.try_write({record.name: record}) for record in blocks):
            return records if is_all else None


def unsettled(journal: Journal, purpose: str) -> Iterable[Record]:
    """Return records of a run that is rolling back or reopened, among which is every one that is owed or running.

    That holds for as long as the header stays as this leaves it. They may be summaries, from a survey for `purpose`.
    """
    while True:
        if late.owes_only_noted(journal.header) and late.owes_only_noted(journal.refresh()):
            return late.noted_records(journal)
        if journal.header.is_rolling_back and (records := block_next_steps(journal)) is not None:
            return records
        header, now = journal.header, journal.now()
        found = survey.summaries(journal, purpose, partial(is_owed_or_running, header, now))
        if survey.state_of(journal.refresh()) == survey.state_of(header):
            # A late success may have changed a record that the survey had already passed.
            found.others = late.noted_records(journal)
            return found
        refuse_if_stuck(journal)


def is_owed_or_running(header: Header, now: int, record: Record) -> bool:
    """Return whether a step must still be compensated, or an attempt at it may be running at the time `now`."""
    return is_owed(header, record) or record.lease > now


def owed_among(journal: Journal, purpose: str, steps: Sequence[str], index: str) -> Iterable[Record]:
    """Return the records, or their summaries, that are owed among those of `steps` within the loop position `index`."""
    if not late.owes_only_noted(journal.header):
        return survey.summaries(journal, purpose, partial(is_owed, journal.header), steps, index)
    noted = still_owed(journal.header, late.noted_records(journal))
    return [record for record in noted if record.step in steps and record.index.startswith(index)]


def hinted_by_header(journal: Journal) -> list[str]:
    """List the run's first step, if the header has a hint that names it."""
    return [journal.current_name(step)] if (step := journal.header.first_step) else []


def refuse_while_running(journal: Journal, records: Iterable[Record]) -> None:
    """Raise while a step with no compensation may be running. No state in the chain waits for its lease."""
    for record in records:
        if not record.rank:
            refuse_if_leased(journal, record)


def is_owed(header: Header, record: Record) -> bool:
    """Return whether a step must still be compensated. In a completed run, only a late success must."""
    if header.status == "completed":
        return record.late and (record.owed or (record.irreversible and record.may_have_effect))
    return record.owed


def still_owed(header: Header, records: Iterable[Record]) -> list[Record]:
    """List the records that keep a run from closing."""
    return [record for record in records if is_owed(header, record)]


def claim_undo(journal: Journal, step: StepRules, index: str, lease: int, **fields: Any) -> Record | None:
    """Claim a step's compensation and return the claim, with these `fields`. None if there is nothing to compensate."""
    while True:
        refuse_if_stuck(journal)
        refuse_without_lock(journal)
        record = journal.record(step.name, index)
        if record is None or not is_owed(journal.header, record):
            return None
        refuse_if_action_may_be_running(journal, step, record)
        refuse_out_of_turn(journal, step, index)
        if is_first := record.status != "undoing":
            record = record.after("claim compensation", tries=0, refusals=0, spent=False, failure=None, give_up_at=None)
        elif record.retry_at:
            refuse_until_due(journal, step, record)
        else:
            refuse_if_spent(journal, step, record)
            refuse_during_backoff(journal, step, record)
        is_new = record.retry_at is None
        budget = attempt_budget(journal, record, more=is_new)
        claim = record.replace(
            lease=journal.now() + lease, undos=record.undos + is_new, retry_at=None, **budget, **fields
        )
        with suppress(Conflict):
            gates.write_claim(journal, claim, {claim.name: claim}, is_first, guarded=True)
            return claim


def refuse_if_action_may_be_running(journal: Journal, step: StepRules, record: Record) -> None:
    """Raise if a compensation could overtake its action, or run beside another attempt at itself."""
    refuse_if_leased(journal, record)
    if step.job and record.status == "started":
        cause = "its job was never seen to end; stop the job, then resolve the step and resume the run"
        failure = Failure(step=step.name, index=positions(record.index), error="JobUnconfirmed", cause=cause)
        # A branch reports only which step halted, so the reason has to be on the record.
        journal.try_write({record.name: record.replace(failure=failure)})
        raise signals.Failed(failure)


def refuse_if_later_step_is_owed(highest_owed: int, rank: int) -> None:
    """Raise if the chain was entered at `rank`, below a step that must be compensated first."""
    if highest_owed > rank:
        raise signals.Restart("a later step is still owed")


def refuse_out_of_turn(journal: Journal, step: StepRules, index: str) -> None:
    """Keep to `compensate_after` in a chain that goes on past a compensation that has given up."""
    for name, depth in step.after.items():
        header, shared = journal.header, outer(index, depth)
        # Every item of a loop asks the same question, so the answer is kept. What was owed then may be no longer.
        purpose, keep = f"turn#{name}#{header.lates}", shared != index
        owed = survey.summaries(journal, purpose, partial(is_owed, header), [name], shared, keep)
        if any(is_owed(header, journal.record(name, record.index) or record) for record in owed):
            raise signals.Halted(f"{step.name} must wait until {name} is compensated")


def compensated(journal: Journal, claim: Record) -> Record:
    """Return the record of a step whose compensation has succeeded."""
    return claim.after("compensate", lease=0, failure=None, undone_at=journal.now())


def undo_skipped(journal: Journal, claim: Record) -> Record:
    """Return the record of a step that owes nothing, because its compensation needs a result and there is none."""
    record = compensated(journal, claim)
    return record.with_remark(Remark(at=record.undone_at or 0, kind="undo skipped", text="the action has no result"))


def close(journal: Journal) -> list[Record]:
    """Close a run that has rolled back, or that a late reply has reopened.

    Returns:
        The records that are still owed, in which case the run stays open.
    """
    while True:
        refuse_if_stuck(journal)
        records = unsettled(journal, "close")
        refuse_if_stuck(journal)
        header = journal.header
        if owed := still_owed(header, records):
            if header.owing and all(record.rank or record.lease <= journal.now() for record in records):
                late.narrow(journal, owed)
            return owed
        refuse_while_running(journal, records)
        if header.finished:
            return []
        closed = header.after("close", owing=0, needs_lock=False, ended_at=header.ended_at or journal.now())
        if journal.update_header(closed):
            return []
