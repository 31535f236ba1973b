"""Client: what an open run is waiting for, and the signals that a run has been sent."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

from stepsaga.journal import leases, lock_queue
from stepsaga.journal.dead_letters import moment
from stepsaga.journal.decisions import Decisions
from stepsaga.journal.inbox import SIGNAL_PREFIX
from stepsaga.journal.journal import Journal
from stepsaga.protocol.failure import Failure, label_of
from stepsaga.protocol.records import Record, SignalItem
from stepsaga.protocol.table_keys import positions
from stepsaga.protocol.wire import Outline
from stepsaga.serialization import types

# A stored time can lie beyond the last year that a datetime has.
_END_OF_TIME = 253_402_214_400_000


@dataclass(frozen=True)
class Wait:
    """One thing that a run is waiting for. As text it completes the sentence "the run waits for ...".

    Attributes:
        kind: A callback's `reply`, a `signal`, the `time` of a `wait`, the `retry` of a call that raised TryLater, or
            the saga's `lock`.
        name: The step or the word.
        index: The item's position in each enclosing `for_each`.
        until: When the wait ends, unless a reply, a signal or its turn at the lock comes first.
        signal: The name of the type of signal that is awaited, or that would interrupt a callback.
        gives_up_at: For a retry: when the call fails, if it is still raising TryLater.
        compensation: For a retry: the name of the step's compensation, if that is what will be called.
    """

    kind: Literal["reply", "signal", "time", "retry", "lock"]
    name: str
    index: tuple[int, ...]
    until: datetime
    signal: str | None = None
    gives_up_at: datetime | None = None
    compensation: str | None = None

    def __str__(self) -> str:
        label = label_of(self.name, self.index)
        if self.compensation:
            label = f"{self.compensation}, the compensation of {label}"
        return {
            "reply": f"the reply to {label}" + (f", or the signal {self.signal}" if self.signal else ""),
            "signal": f"the signal {label_of(self.signal or '', self.index)}",
            "time": f"the end of {label}",
            "retry": f"the next call of {label}",
            "lock": "the lock",
        }[self.kind]


@dataclass(frozen=True)
class SentSignal:
    """A signal that a run has accepted.

    Attributes:
        type: The name of its type.
        value: The signal as plain JSON.
        sent_at: When it was accepted.
        taken_at: When a `receive` took it. None if none has.
        failure: Why a `receive` passed it over, if it fits the schema of its type and not the model's validators.
    """

    type: str
    value: Any
    sent_at: datetime
    taken_at: datetime | None
    failure: Failure | None


def waits_of(journal: Journal, records: Sequence[Record], outline: Outline) -> list[Wait]:
    """List what a run is waiting for, the wait that ends first at the front."""
    header = journal.header
    if header.finished or header.stuck:
        return []
    # A run takes its lock before it does anything else.
    may_lack_lock = header.needs_lock or all(record.is_placeholder for record in records)
    if may_lack_lock and lock_queue.is_waiting(header, ticket := lock_queue.ticket_of(journal)):
        return [Wait("lock", "lock", (), moment(ticket.until))]
    found = [_retry(journal, record) for record in records if record.retry_at and record.status == "undoing"]
    if not header.is_rolling_back and not header.closed:
        by_place = {(record.step, record.index): record for record in records}
        found += _on_the_way_forward(journal, by_place, outline)
    elif header.is_rolling_back:
        notices = {notice.name for notice in outline.notices}
        found += [_retry(journal, record) for record in records if record.retry_at and record.step in notices]
    if header.is_parked and not found:
        # Only the definition knows the delays between attempts, and the first to end is what the run is parked for.
        failed = [r for r in records if r.tries and not r.spent and r.status in ("started", "failed", "undoing")]
        found = [Wait("retry", r.step, positions(r.index), moment(header.check_at)) for r in failed]
    undone_by = {step.name: step.compensation for step in outline.steps()}
    undoing = {(record.step, positions(record.index)) for record in records if record.status == "undoing"}
    found = [replace(w, compensation=undone_by.get(w.name)) if (w.name, w.index) in undoing else w for w in found]
    return sorted(found, key=lambda wait: wait.until)


def _on_the_way_forward(journal: Journal, records: dict[tuple[str, str], Record], outline: Outline) -> Iterator[Wait]:
    decisions = Decisions(journal)
    for node, index in decisions.entered(outline):
        place, decision = (node.name, positions(index)), decisions.of(node.name, index)
        if node.kind == "step" and (record := records.get((node.name, index))):
            if record.status == "waiting":
                yield Wait("reply", *place, moment(record.reply_by or 0), node.interrupted_by)
            elif record.retry_at and record.status != "undoing":
                yield _retry(journal, record)
        elif node.signal and decision is None:
            if (deadline := decisions.deadline_of(node, index)) and not deadline.failure:
                yield Wait("signal", *place, moment(int(deadline.value or 0)), node.signal)
        elif node.kind == "wait" and decision and int(decision) > journal.now():
            yield Wait("time", *place, moment(min(int(decision), _END_OF_TIME)))


def _retry(journal: Journal, record: Record) -> Wait:
    until, gives_up_at = moment(leases.next_call_at(journal, record)), moment(record.give_up_at or 0)
    return Wait("retry", record.step, positions(record.index), until, gives_up_at=gives_up_at)


def signals_of(journal: Journal) -> list[SentSignal]:
    """List the signals that a run has accepted, oldest first."""
    found = [
        SentSignal(
            name.split("#")[1],
            types.plain(journal.fetch(item.value)),
            moment(item.sent_at),
            moment(item.taken_at) if item.taken_at else None,
            item.failure,
        )
        for name, item in journal.query(SignalItem, SIGNAL_PREFIX).items()
    ]
    return sorted(found, key=lambda signal: signal.sent_at)
