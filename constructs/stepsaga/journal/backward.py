"""Journal rules: deciding to go back, claiming compensations, and closing as compensated."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from stepsaga.journal.journal import Journal
from stepsaga.journal.leases import (
    attempt_budget,
    refuse_if_leased,
    refuse_if_spent,
    refuse_if_stuck,
    refuse_without_lock,
)
from stepsaga.protocol import signals
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.records import Header, Record, outer, positions
from stepsaga.protocol.wire import StepRules

# Not validated, which would build the model's schema in every cold start.
DEADLINE_EXCEEDED = Failure.model_construct(error=signals.DEADLINE_EXCEEDED, cause="the run outlasted its deadline")


class HeaderChange(NamedTuple):
    """A header to store, and the records that must not have changed since it was worked out."""

    header: Header
    unchanged: Sequence[Record] = ()


def plan_rollback(journal: Journal, failure: Failure) -> HeaderChange | None:
    """Return the change that turns the run back, or None if that is not possible."""
    header = journal.header
    going_back = header.without_stuck_flag(failure=failure)
    if header.status == "committing" and header.pivot:
        (pivot,) = journal.read(Record, header.pivot)
        return (
            HeaderChange(going_back.after("roll back"), [pivot])
            if pivot and pivot.status in ("rejected", "released")
            else None
        )
    return HeaderChange(going_back.after("roll back")) if header.status == "running" else None


def begin_rollback_if_running(journal: Journal, failure: Failure) -> None:
    while journal.header.status == "running":
        refuse_if_stuck(journal)
        journal.update_header(journal.header.after("roll back", failure=failure))


def begin_rollback(journal: Journal, failure: Failure) -> bool:
    """Decide to go back. False if the pivot may have committed, or the run is completed."""
    while not journal.header.is_rolling_back:
        refuse_if_stuck(journal)
        if move := plan_rollback(journal, failure):
            journal.update_header(*move)
        elif journal.header.v == journal.refresh().v:
            return False
    journal.save()
    return True


def block_next_steps(journal: Journal) -> list[Record]:
    """Block the next steps that have not started, which could be claimed without a look at the header.

    Returns the run's records, which then hold every claim. A run that is going back blocks them for good. For a stuck
    run the block only makes the claim check the header, so that the step can run after a resume.
    """
    while True:
        records = journal.records()
        present = {record.step for record in records}
        doors = [Record.unclaimed(r.door) for r in records if r.door and r.door not in present]
        doors = [door.after("block") for door in doors] if journal.header.is_rolling_back else doors
        if all(journal.try_write({door.name: door}) for door in doors):
            return records


def refuse_while_running(journal: Journal, records: Iterable[Record]) -> None:
    """Steps with no compensation have no state in the chain to wait out their leases."""
    for record in records:
        if not record.rank:
            refuse_if_leased(journal, record)


def is_owed(header: Header, record: Record) -> bool:
    return record.owed and (record.late or header.status != "completed")


def claim_undo(journal: Journal, step: StepRules, index: str, lease: int) -> Record | None:
    """Claim a compensation, or return None if the step is to be passed over."""
    while True:
        refuse_if_stuck(journal)
        refuse_without_lock(journal)
        record = journal.record(step.name, index)
        if record is None or not is_owed(journal.header, record):
            return None
        refuse_if_leased(journal, record)
        refuse_out_of_turn(journal, step, index)
        if step.job and record.status == "started":
            cause = "its job was never seen to end; stop the job, then resolve the step and resume the run"
            failure = Failure(step=step.name, index=positions(index), error="JobUnconfirmed", cause=cause)
            # A branch reports only which step halted, so the reason has to be on the record.
            journal.try_write({record.name: record.replace(failure=failure)})
            raise signals.Failed(failure)
        if record.status == "undoing":
            refuse_if_spent(journal, step, record)
        else:
            record = record.after("claim compensation", tries=0, refusals=0, spent=False, failure=None)
        budget = attempt_budget(journal, record, more=1)
        claim = record.replace(lease=journal.now() + lease, undos=record.undos + 1, **budget)
        if journal.try_write({claim.name: claim}, guarded=True):
            return claim


def refuse_out_of_turn(journal: Journal, step: StepRules, index: str) -> None:
    """Keep to `compensate_after` in a chain that goes on past a compensation that has given up."""
    for name, depth in step.after.items():
        if any(is_owed(journal.header, record) for record in journal.records([name], outer(index, depth))):
            raise signals.Halted(f"{step.name} must wait until {name} is compensated")


def compensated(journal: Journal, claim: Record) -> Record:
    return claim.after("compensate", lease=0, failure=None, undone_at=journal.now())


def close(journal: Journal) -> list[Record]:
    """Close a run that is going back, unless a consistent read shows records still owed. Returns those."""
    while True:
        refuse_if_stuck(journal)
        header = journal.header
        records = block_next_steps(journal) if header.is_rolling_back else journal.records()
        if owed := [record for record in records if is_owed(header, record)]:
            return owed
        refuse_while_running(journal, records)
        if header.finished:
            return []
        if journal.update_header(
            header.after("close", owing=False, needs_lock=False, ended_at=header.ended_at or journal.now())
        ):
            return []
