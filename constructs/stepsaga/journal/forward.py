"""Journal rules for going forward: claiming an action, recording how it ended, and completing the run.

A rule that forbids a call raises one of the errors of `protocol.signals`, which steers the execution.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from pydantic_core import to_json

from stepsaga.journal import backward, gates, replies
from stepsaga.journal.journal import Journal
from stepsaga.journal.leases import (
    attempt_budget,
    failed,
    outcome_unknown,
    refuse_during_backoff,
    refuse_if_leased,
    refuse_if_spent,
    refuse_if_stuck,
    refuse_until_due,
)
from stepsaga.language.retry import in_words
from stepsaga.protocol import signals
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.records import Header, Record, Stored, ValueItem
from stepsaga.protocol.store import Conflict, Item
from stepsaga.protocol.table_keys import EVENT_PREFIX, mark_name, outer, positions, record_name
from stepsaga.protocol.wire import Ending, StepRules


class Outcome(NamedTuple):
    """A step's record to store, with whatever must be committed in the same transaction."""

    record: Record
    effects: Sequence[Item] = ()
    """The user's writes, from `ctx.write`."""
    events: str | None = None
    """The user's events, from `ctx.publish`, as JSON."""
    ending: Ending | None = None
    """How the run ends, if this is its last step."""
    salt: str = ""
    """The run's salt, which goes into the ids of the events."""

    def items(self) -> dict[str, Stored]:
        """Return the items to store, by sort key."""
        items: dict[str, Stored] = {self.record.name: self.record}
        if self.events:
            # Each attempt has its own item, since a callback may be sent again and a compensation may be owed again.
            kind = f"{EVENT_PREFIX}{self.record.attempts}#{self.record.undos}"
            items[mark_name(self.record.step, self.record.index, kind)] = ValueItem(value=self.events, salt=self.salt)
        return items

    def header(self, journal: Journal, header: Header) -> Header | None:
        """Return the header of the completed run if this outcome completes it, and otherwise None."""
        if self.ending and self.record.status == "done" and may_complete(header):
            return _completed(journal, header, self.ending)
        return None


def may_complete(header: Header) -> bool:
    """Return whether the last step's success completes the run. It does not if the run was cancelled or is stuck."""
    return header.status in ("running", "committing") and not header.stuck


def require_forward(journal: Journal) -> None:
    """Raise unless the run is going forward. A run that has passed its deadline starts to roll back here."""
    refuse_if_stuck(journal)
    header = journal.header
    if header.status == "running" and header.deadline and journal.now() > header.deadline:
        backward.begin_rollback_if_running(journal, backward.DEADLINE_EXCEEDED)
        header = journal.header
    if journal.unsaved and header.is_rolling_back:
        header = journal.refresh()
    if header.is_rolling_back or (header.owing and header.closed):
        journal.save()
        raise signals.GoingBack("the run is being undone")


def require_undone(journal: Journal) -> None:
    """Raise unless the run is rolling back and has yet to close, which is the time for its `on_compensated` step."""
    refuse_if_stuck(journal)
    if journal.header.status != "compensating":
        raise signals.Superseded("the run has already ended")


def next_attempt(journal: Journal, step: StepRules, index: str, previous: Record | None, lease: int) -> Record:
    """Return the record that claims one more attempt at an action.

    `lease` is in milliseconds, and must outlast the invocation or the external call that makes the attempt.
    """
    if previous is None:
        previous = Record.unclaimed(step.name, index)
    is_new = previous.retry_at is None
    is_sent_anew = previous.status == "released" and previous.attempts > 0 and is_new
    now = journal.now()
    return previous.after(
        "claim",
        started_at=previous.started_at or now,
        first_sent_at=now if is_sent_anew else previous.first_sent_at,
        lease=now + lease,
        rank=step.rank,
        door=step.next_step,
        uncertain=is_uncertain(previous),
        safe_to_repeat=False,
        attempts=previous.attempts + is_new,
        **attempt_budget(journal, previous, more=is_new),
    )


def is_uncertain(previous: Record) -> bool:
    """Return whether an earlier attempt may have had an effect, after which a rejection proves nothing.

    A call that raised TryLater knew how things stood, so it leaves no doubt.
    """
    return previous.uncertain or previous.status not in ("released", "postponed")


def claim(
    journal: Journal,
    step: StepRules,
    index: str,
    attempt: Callable[[Record | None], Outcome],
    *,
    has_hint: bool = False,
    previous: Record | None = None,
) -> tuple[Record, bool]:
    """Claim an action, unless the journal says that it must not run.

    Args:
        journal: The run's journal.
        step: The step's rules.
        index: The step's place in the loops around it.
        attempt: Builds what to store from the step's present record. It is called again after a conflict.
        has_hint: Whether the step before this one names it in its next-step hint.
        previous: The step's record, if it has already been read.

    Returns:
        The stored record, and whether this call stored it. If it did not, the step is done or is awaiting its reply.
    """
    name = record_name(step.name, index)
    decided = attempt_decisions(step.guards, index) if step.guards else []
    while True:
        require_undone(journal) if step.notice == "on_compensated" else require_forward(journal)
        if journal.header.closed:
            previous = previous or journal.record(step.name, index)
        if previous and not may_run_again(journal, step, previous):
            return previous, False
        if journal.header.closed:
            raise signals.Superseded("the run is already completed")

        outcome = attempt(previous)
        header = header_for_claim(journal.header, step, name)
        header = outcome.header(journal, header or journal.header) or header
        options = {"header": header, "guarded": must_check_header(previous, has_hint), "effects": outcome.effects}
        try:
            gates.write_claim(journal, outcome.record, outcome.items(), previous is None, absent=decided, **options)
        except Conflict as conflict:
            if name in conflict.found:
                previous = Record.parse(conflict.found[name] or {})
            elif not conflict.found.keys().isdisjoint(decided):
                raise signals.GoingBack("the attempt has taken another path") from None
        else:
            return outcome.record, True


def attempt_decisions(guards: Mapping[str, int], index: str) -> list[str]:
    """List the decisions of the attempts around a step. Once one of them is stored, the step cannot be claimed."""
    return [mark_name(word, outer(index, depth)) for word, depth in guards.items()]


def header_for_claim(header: Header, step: StepRules, name: str) -> Header | None:
    """Return the header to store with a claim. Claiming the pivot commits the run to going forward."""
    return header.after("claim pivot", pivot=name) if step.phase == "pivot" else None


def pin_with_hint(journal: Journal, step: StepRules) -> bool:
    """Pin a new run by a plain write whose hint names its first step. Returns False if the claim must do it instead."""
    header = journal.header
    # The claims of the pivot and of an attempt's steps are transactions in any case.
    if not (journal.avoids_transactions and journal.unsaved) or header.repinned or step.phase == "pivot" or step.guards:
        return False
    return journal.update_header(header.replace(first_step=step.name))


def must_check_header(previous: Record | None, has_hint: bool) -> bool:
    """Return whether a claim must be a transaction that checks the header, at four times the price of a plain write.

    A first claim need not if the step before it names it in its next-step hint. A run that rolls back or gets stuck
    writes a record for every step so named, and the plain write then fails.
    """
    return previous is not None or not has_hint


def may_run_again(journal: Journal, step: StepRules, record: Record) -> bool:
    """Return False if a step's recorded outcome is to be replayed, and True if it may be tried again. Else raise."""
    if record.status in ("done", "waiting"):
        return False
    if record.status in ("fenced", "undoing", "compensated"):
        raise signals.GoingBack("the step is being undone")
    refuse_if_leased(journal, record)
    if record.retry_at:
        refuse_until_due(journal, step, record)
    else:
        refuse_if_final(journal, step, record)
        refuse_during_backoff(journal, step, record)
    refuse_if_key_expired(journal, step, record)
    return True


def refuse_if_key_expired(journal: Journal, step: StepRules, record: Record) -> None:
    """Raise if an attempt of unknown outcome is so old that the other service may have forgotten its key."""
    # A late reply is taken as the result, and the action is not called again.
    if step.key_lifetime is None or record.status == "released" or record.late:
        return
    # A step that is given longer to poll says that it can be called again for that long.
    lifetime = max(step.key_lifetime, (record.polls and step.give_up_after) or 0)
    if journal.now() < (record.first_sent_at or record.started_at or 0) + lifetime * 1000:
        return
    # A resume takes a reply that came in time as the result too.
    if record.episode < journal.header.episode and replies.untaken_reply(journal, record) is not None:
        return
    cause = (
        f"an attempt of unknown outcome is more than {in_words(lifetime)} old, so the service may "
        "have forgotten its idempotency key; look the key up there, and resolve the step as done or not_done"
    )
    failure = Failure(step=record.step, index=positions(record.index), error=signals.KEY_EXPIRED, cause=cause)
    journal.try_write({record.name: failed(journal, record, failure, spent=True)})
    raise signals.Failed(failure)


def refuse_if_final(journal: Journal, step: StepRules, record: Record) -> None:
    """Raise if an action that has not succeeded may not be tried again."""
    if record.status == "rejected":
        raise signals.Rejected(record.failure or "")
    # After a resume a callback's late success is taken as its result, and the action is not called again.
    takes_late_success = record.late and record.secret and record.episode < journal.header.episode
    if is_unsafe_to_repeat(step, record) and not takes_late_success:
        raise signals.Failed(record.failure or outcome_unknown(record))
    refuse_if_spent(journal, step, record)


def is_unsafe_to_repeat(step: StepRules, record: Record) -> bool:
    """Return whether an external call may have had an effect and is not idempotent, or its job may be running."""
    may_be_running = step.job and record.status == "started"
    return record.status != "released" and (may_be_running or not (step.repeatable or record.safe_to_repeat))


def succeeded(journal: Journal, claim: Record, result: str) -> Record:
    """Return the record of an action that has returned this result."""
    return claim.after("succeed", result=result, lease=0, failure=None, ended_at=journal.now())


def rejected(journal: Journal, step: StepRules, claim: Record, failure: Failure) -> Record:
    """Return the record of an action that has raised `Rejected`.

    After an attempt of unknown outcome it is an ordinary failure, since that attempt may have had an effect. So it
    is after TryLater, if the step has a compensation to clear away what the earlier calls began.
    """
    if claim.uncertain or (claim.polls and claim.rank):
        return failed(journal, claim, failure, spent=True)
    return failed(journal, claim, failure, spent=True).after(
        "reject" if is_rejection_final(step) else "release", door=None
    )


def is_rejection_final(step: StepRules) -> bool:
    """After the pivot a run cannot roll back, so a resume must be able to try a rejected step again."""
    return step.phase != "after"


def raise_failure(journal: Journal, step: StepRules, record: Record) -> NoReturn:
    """Raise the error that tells the execution whether to try a failed call again."""
    if record.status == "undoing":
        refuse_if_spent(journal, step, record)
    else:
        refuse_if_final(journal, step, record)
    refuse_during_backoff(journal, step, record)
    raise signals.Retrying(record.failure or "")


def record_outcome(journal: Journal, outcome: Outcome) -> None:
    """Replace a claim with how its call ended. This is stored even if the run is rolling back or stuck."""
    if journal.avoids_transactions:
        outcome = outcome._replace(ending=None)  # The state calls `complete` before it returns.
    while True:
        try:
            journal.write(outcome.items(), header=outcome.header(journal, journal.header), effects=outcome.effects)
        except Conflict as conflict:
            if outcome.record.name in conflict.found:
                raise signals.Busy("the claim was taken over") from None
        else:
            return


def complete(journal: Journal, ending: Ending) -> None:
    """Mark the run completed, unless it already is. Raises if it is rolling back or stuck."""
    while journal.header.status in ("running", "committing"):
        refuse_if_stuck(journal)
        journal.update_header(_completed(journal, journal.header, ending))
    if journal.header.is_rolling_back:
        raise signals.GoingBack("the run is being undone")


def _completed(journal: Journal, header: Header, ending: Ending) -> Header:
    changes: dict[str, Any] = {
        "outcome": ending.outcome,
        "output": ending.output and to_json(ending.output.data()).decode(),
    }
    if header.owing:
        # The watchdog starts the execution that compensates the late reply.
        changes["check_at"] = journal.now()
    return header.after("complete", ended_at=journal.now(), **changes)
