"""Journal rules that actions and compensations share: when a call may begin, and how many attempts it has."""

from typing import Any

from stepsaga.errors import GaveUp
from stepsaga.journal.journal import Journal
from stepsaga.language.retry import in_words
from stepsaga.protocol import signals
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.records import Record, Remark, RemarkKind
from stepsaga.protocol.table_keys import positions
from stepsaga.protocol.wire import StepRules

# In milliseconds. A lease is written by one machine and read by another, and their clocks differ a little.
CLOCK_MARGIN = 2_000
_GIVE_UP_AFTER = 86_400


class Postponed(Exception):
    """The state can do nothing before the time `until`, such as when its call has raised TryLater."""

    def __init__(self, until: int) -> None:
        self.until = until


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


def is_any_running(journal: Journal) -> bool:
    """Return whether an attempt at any of the run's steps may still be running."""
    return any(item.get("lease", 0) > journal.now() for item in journal.stream("step#"))


def attempt_budget(journal: Journal, record: Record, more: int = 0) -> dict[str, Any]:
    """Return a record's counts of attempts, with `more` added. After a resume they start again from nothing."""
    episode = journal.header.episode
    if record.episode < episode:
        return {"episode": episode, "tries": more, "refusals": 0, "spent": False, "give_up_at": None}
    return {"tries": record.tries + more, "spent": record.spent}


def refuse_if_spent(journal: Journal, step: StepRules, record: Record) -> None:
    """Raise if the call has used up its attempts."""
    # The record counts attempts, because a Retry's own count starts again with each execution.
    budget = attempt_budget(journal, record)
    if budget["spent"] or budget["tries"] >= step.attempts:
        raise signals.Failed(record.failure or outcome_unknown(record))


def postponed(journal: Journal, step: StepRules, claim: Record, seconds: int) -> Record:
    """Return the record of a call that has raised TryLater. The next call goes on with the same attempt."""
    now = journal.now()
    # An action's time counts from when its key was first sent, as the key's lifetime does.
    is_first_time = claim.status != "undoing" and not claim.episode
    since = (is_first_time and (claim.first_sent_at or claim.started_at)) or now
    give_up_at = claim.give_up_at or since + (step.give_up_after or _GIVE_UP_AFTER) * 1000
    retry_at = now + min(seconds, 10 * signals.LONGEST_WAIT) * 1000
    return claim.after(
        "postpone", lease=0, failure=None, polls=claim.polls + 1, retry_at=retry_at, give_up_at=give_up_at
    )


def next_call_at(journal: Journal, record: Record) -> int:
    """Return when a postponed call is made again or gives up. A resume gives it its whole time again."""
    assert record.retry_at is not None
    give_up_at = record.give_up_at if record.episode == journal.header.episode else None
    return min(record.retry_at, give_up_at or record.retry_at)


def refuse_if_postponed(journal: Journal, record: Record) -> None:
    """Raise Postponed if the call that has just ended raised TryLater."""
    if record.retry_at:
        raise Postponed(next_call_at(journal, record))


def refuse_until_due(journal: Journal, step: StepRules, record: Record) -> None:
    """Raise Postponed if it is too early for a postponed call, and fail the call if it is too late."""
    if journal.now() < (due := next_call_at(journal, record)):
        raise Postponed(due)
    if record.episode == journal.header.episode and journal.now() >= (record.give_up_at or 0):
        limit = in_words(step.give_up_after or _GIVE_UP_AFTER)
        error = GaveUp(f"it was still raising TryLater after {limit}; give_up_after= sets that time")
        failure = signals.failure_of(error, record.step, positions(record.index))
        ended_at = record.ended_at if record.status == "undoing" else journal.now()
        given_up = _noted(journal, record.after("give up", spent=True, ended_at=ended_at), failure)
        if not journal.try_write({record.name: given_up}):
            raise signals.Busy(f"another execution is at work on {record.step}")
        raise signals.Failed(failure)


def refuse_during_backoff(journal: Journal, step: StepRules, record: Record) -> None:
    """Raise Postponed until a failed call's next attempt is due, if no Retry of the state sees to that."""
    if step.backoff and record.tries and record.episode == journal.header.episode:
        failed_at = max((remark["at"] for remark in record.remarks if remark["kind"].endswith("failed")), default=0)
        due = max(record.lease, failed_at) + step.backoff.delay(record.tries + record.refusals, record.v) * 1000
        if journal.now() < due:
            raise Postponed(due)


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
    is_first_call = not record.uncertain and not record.polls
    return record.after("release") if record.status == "failed" and is_first_call else record
