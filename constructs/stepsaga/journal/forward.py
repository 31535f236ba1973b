"""Journal rules: claiming an action, recording how it ended, and completing the run."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple, NoReturn

from pydantic_core import to_json

from stepsaga.journal import backward
from stepsaga.journal.journal import Journal
from stepsaga.journal.leases import (
    attempt_budget,
    failed,
    outcome_unknown,
    refuse_if_leased,
    refuse_if_spent,
    refuse_if_stuck,
)
from stepsaga.protocol import signals
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.records import (
    EVENT_PREFIX,
    Header,
    Record,
    Stored,
    ValueItem,
    mark_name,
    outer,
    positions,
    record_name,
)
from stepsaga.protocol.store import Conflict, Item
from stepsaga.protocol.wire import Ending, StepRules


class Outcome(NamedTuple):
    """A record to store, with what must be committed together with it."""

    record: Record
    effects: Sequence[Item] = ()
    events: str | None = None
    ending: Ending | None = None
    salt: str = ""
    """The run's, which the ids of the events include."""

    def items(self) -> dict[str, Stored]:
        items: dict[str, Stored] = {self.record.name: self.record}
        if self.events:
            # Unique to the attempt, since a callback step may ask again and a compensation may be owed again.
            kind = f"{EVENT_PREFIX}{self.record.attempts}#{self.record.undos}"
            items[mark_name(self.record.step, self.record.index, kind)] = ValueItem(value=self.events, salt=self.salt)
        return items

    def header(self, journal: Journal, header: Header) -> Header | None:
        """The header once this outcome completes the run, or None if it does not."""
        if (
            self.ending
            and self.record.status == "done"
            and header.status in ("running", "committing")
            and not header.stuck
        ):
            return _completed(journal, header, self.ending)
        return None


def require_forward(journal: Journal) -> None:
    refuse_if_stuck(journal)
    header = journal.header
    if header.status == "running" and header.deadline and journal.now() > header.deadline:
        backward.begin_rollback_if_running(journal, backward.DEADLINE_EXCEEDED)
        header = journal.header
    if header.is_rolling_back and journal.unsaved:
        header = journal.refresh()
    if header.is_rolling_back or (header.closed and header.owing):
        journal.save()
        raise signals.GoingBack("the run is being undone")


def next_attempt(journal: Journal, step: StepRules, index: str, previous: Record | None, lease: int) -> Record:
    """The record of one more attempt at an action. `lease` must outlast whatever makes the attempt."""
    if previous is None:
        previous = Record.unclaimed(step.name, index)
    is_sent_anew = previous.status == "released" and previous.attempts > 0
    return previous.after(
        "claim",
        started_at=previous.started_at or journal.now(),
        first_sent_at=journal.now() if is_sent_anew else previous.first_sent_at,
        lease=journal.now() + lease,
        rank=step.rank,
        door=step.door,
        # An earlier attempt may have had an effect, so a later "no" no longer means that nothing happened.
        uncertain=previous.uncertain or previous.status != "released",
        attempts=previous.attempts + 1,
        **attempt_budget(journal, previous, more=1),
    )


def claim(
    journal: Journal,
    step: StepRules,
    index: str,
    attempt: Callable[[Record | None], Outcome],
    *,
    has_hint: bool = False,
    previous: Record | None = None,
) -> tuple[Record, bool]:
    """Store `attempt`'s record if the action may run. Returns the record that holds, and whether it is new."""
    name = record_name(step.name, index)
    decided = [mark_name(word, outer(index, depth)) for word, depth in step.guards.items()]
    while True:
        require_forward(journal)
        if journal.header.closed:
            previous = previous or journal.record(step.name, index)
        if previous and not _may_run_again(journal, step, previous):
            return previous, False
        if journal.header.closed:
            raise signals.Superseded("the run is already completed")

        outcome = attempt(previous)
        header = None
        if step.phase == "pivot":
            header = journal.header.after("claim pivot", pivot=name)
        header = outcome.header(journal, header or journal.header) or header
        # A run that goes back or gets stuck blocks every open door, so a first claim through one needs no header.
        guarded = previous is not None or not has_hint
        try:
            journal.write(outcome.items(), header=header, guarded=guarded, absent=decided, effects=outcome.effects)
        except Conflict as conflict:
            if name in conflict.found:
                previous = Record.parse(conflict.found[name] or {})
            elif not conflict.found.keys().isdisjoint(decided):
                raise signals.GoingBack("the attempt has taken another path") from None
        else:
            return outcome.record, True


def _may_run_again(journal: Journal, step: StepRules, record: Record) -> bool:
    if record.status in ("done", "waiting"):
        return False
    if record.status in ("fenced", "undoing", "compensated"):
        raise signals.GoingBack("the step is being undone")
    refuse_if_leased(journal, record)
    refuse_if_final(journal, step, record)
    refuse_if_key_expired(journal, step, record)
    return True


def refuse_if_key_expired(journal: Journal, step: StepRules, record: Record) -> None:
    """Repeating an attempt of unknown outcome is safe only while the other service still remembers its key."""
    # A late reply is taken as the result, and the action is not called again.
    if step.key_lifetime is None or record.status == "released" or record.late:
        return
    if journal.now() < (record.first_sent_at or record.started_at or 0) + step.key_lifetime * 1000:
        return
    cause = (
        f"an attempt of unknown outcome is more than {timedelta(seconds=step.key_lifetime)} old, so the service may "
        "have forgotten its idempotency key; look the key up there, and resolve the step as done or not_done"
    )
    failure = Failure(step=record.step, index=positions(record.index), error=signals.KEY_EXPIRED, cause=cause)
    journal.try_write({record.name: failed(journal, record, failure, spent=True)})
    raise signals.Failed(failure)


def refuse_if_final(journal: Journal, step: StepRules, record: Record) -> None:
    """Raise if an action that has not succeeded may not be tried again."""
    if record.status == "rejected":
        raise signals.Rejected(record.failure or "")
    may_be_running = step.job and record.status == "started"
    if record.status != "released" and (may_be_running or not step.repeatable):
        raise signals.Failed(record.failure or outcome_unknown(record))
    refuse_if_spent(journal, step, record)


def succeeded(journal: Journal, claim: Record, result: str) -> Record:
    return claim.after("succeed", result=result, lease=0, failure=None, ended_at=journal.now())


def rejected(journal: Journal, step: StepRules, claim: Record, failure: Failure) -> Record:
    """The record after a definite "no"."""
    if claim.uncertain:
        return failed(journal, claim, failure, spent=True)
    # After the pivot there is no going back, so a resume must be able to ask again.
    return failed(journal, claim, failure, spent=True).after(
        "release" if step.phase == "after" else "reject", door=None
    )


def raise_failure(journal: Journal, step: StepRules, record: Record) -> NoReturn:
    """Tell the execution whether to try a failed call again."""
    if record.status == "undoing":
        refuse_if_spent(journal, step, record)
    else:
        refuse_if_final(journal, step, record)
    raise signals.Retrying(record.failure or "")


def record_outcome(journal: Journal, outcome: Outcome) -> None:
    """Replace our claim with how the call ended. That is recorded even if the run is going back."""
    while True:
        try:
            journal.write(outcome.items(), header=outcome.header(journal, journal.header), effects=outcome.effects)
        except Conflict as conflict:
            if outcome.record.name in conflict.found:
                raise signals.Busy("the claim was taken over") from None
        else:
            return


def complete(journal: Journal, ending: Ending) -> None:
    while journal.header.status in ("running", "committing"):
        refuse_if_stuck(journal)
        journal.update_header(_completed(journal, journal.header, ending))
    if journal.header.is_rolling_back:
        raise signals.GoingBack("the run is being undone")


def _completed(journal: Journal, header: Header, ending: Ending) -> Header:
    changes: dict[str, Any] = {"outcome": ending.outcome, "output": ending.output and to_json(ending.output).decode()}
    if header.owing:
        # The watchdog starts the execution that compensates the late reply.
        changes["check_at"] = journal.now()
    return header.after("complete", ended_at=journal.now(), **changes)
