"""Journal rules that actions and compensations share: when a call may begin, and how many attempts it has."""

from typing import Any

from stepsaga.journal.journal import Journal
from stepsaga.protocol import signals
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.records import Record, Remark, RemarkKind, positions
from stepsaga.protocol.wire import StepRules

# In milliseconds. A lease is written by one machine and read by another, and their clocks differ a little.
CLOCK_MARGIN = 2_000


def refuse_if_stuck(journal: Journal) -> None:
    """Raise if the run is stuck. It starts nothing until an operator acts, since they may be doing its work by hand."""
    if journal.header.stuck:
        raise signals.Superseded("the run is stuck, and waits for an operator")


def refuse_without_lock(journal: Journal) -> None:
    """Raise if a late reply has reopened the run, and it has not yet taken the saga's lock again."""
    if journal.header.needs_lock and journal.has_lock:
        raise signals.Superseded("the run must take its lock again")


def refuse_if_leased(journal: Journal, record: Record) -> None:
    """Raise while an earlier attempt at the step may still be running."""
    if record.lease > journal.now():
        raise signals.Busy(f"an earlier attempt at {record.step} may still be running")


def attempt_budget(journal: Journal, record: Record, more: int = 0) -> dict[str, Any]:
    """Return a record's counts of attempts, with `more` added. After a resume they start again from nothing."""
    episode = journal.header.episode
    if record.episode < episode:
        return {"episode": episode, "tries": more, "refusals": 0, "spent": False}
    return {"tries": record.tries + more, "spent": record.spent}


def refuse_if_spent(journal: Journal, step: StepRules, record: Record) -> None:
    """Raise if the call has used up its attempts."""
    # The record counts attempts, because a Retry's own count starts again with each execution.
    budget = attempt_budget(journal, record)
    if budget["spent"] or budget["tries"] >= step.attempts:
        raise signals.Failed(record.failure or outcome_unknown(record))


def outcome_unknown(record: Record) -> Failure:
    """Return the failure of a call that crashed or timed out without recording anything."""
    cause = "the call never reported how it ended"
    return Failure(step=record.step, index=positions(record.index), error="OutcomeUnknown", cause=cause)


def failed(journal: Journal, claim: Record, failure: Failure, *, spent: bool = False) -> Record:
    """Return the record after an attempt that has ended in an error. `spent` means that no other should follow."""
    ended_at = claim.ended_at if claim.status == "undoing" else journal.now()
    return _noted(journal, claim.after("fail", lease=0, spent=spent, ended_at=ended_at), failure)


def timed_out(journal: Journal, claim: Record, failure: Failure) -> Record:
    """Return the record of an external call that Step Functions gave up on. It may be running, so the lease stays."""
    return _noted(journal, claim.after("time out", spent=False), failure)


def _noted(journal: Journal, record: Record, failure: Failure) -> Record:
    kind: RemarkKind = "undo failed" if record.status == "undoing" else "failed"
    remark = Remark(at=journal.now(), kind=kind, text=f"{failure.error}: {failure.cause}"[:200])
    return record.with_remark(remark, failure=failure)


def not_called(record: Record) -> Record:
    """Note that a failed attempt never reached the action. It had no effect, unless an earlier one may have."""
    return record.after("release") if record.status == "failed" and not record.uncertain else record
