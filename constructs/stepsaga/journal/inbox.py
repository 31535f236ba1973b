"""Journal rules for signals.

A run has one inbox for each type of signal. A sender adds to it, and a `receive` rewrites it in the transaction that
takes a signal or finds its time up. So a signal and a timeout never cross: one of the two writes fails.
"""

from collections.abc import Callable
from typing import NamedTuple

from stepsaga.errors import Refused, ReplyTimeout
from stepsaga.journal import forward
from stepsaga.journal.decisions import Decisions, SampledDecisions
from stepsaga.journal.journal import Journal
from stepsaga.journal.replies import LISTENER, Delivery, takes_answers, task_tokens
from stepsaga.protocol import signals
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.operations import Receive
from stepsaga.protocol.records import Inbox, SignalItem, Stored, ValueItem
from stepsaga.protocol.table_keys import mark_name, positions
from stepsaga.protocol.wire import DEADLINE, SIGNAL, Outline, kept_name

SIGNAL_PREFIX = "signal#"
# Their ids share one item, which every signal rewrites.
MOST_PENDING = 1_000
# A run with this many decisions has a long loop, and they are not all read for each signal.
_FEW_MARKS = 100


class Progress(NamedTuple):
    """Where a `receive` stands. Exactly one field is set."""

    path: int | None = None
    """The path that it has chosen."""
    failure: Failure | None = None
    """Its time is up, and it has no path for that."""
    deadline: int | None = None
    """It is waiting until this time."""


def inbox_name(signal: str) -> str:
    """Return the sort key of the inbox for one type of signal."""
    return f"inbox#{signal}"


def _signal_name(signal: str, id: str) -> str:
    return f"{SIGNAL_PREFIX}{signal}#{id}"


def read_inbox(journal: Journal, signal: str) -> Inbox:
    """Return the inbox for one type of signal, which is empty if none is stored."""
    return journal.read(Inbox, inbox_name(signal))[0] or Inbox()


def deliver(journal: Journal, outline: Outline, signal: str, id: str, text: str) -> tuple[Delivery, list[str]]:
    """Store a signal, if a `receive` can still take it.

    Args:
        journal: The run's journal.
        outline: The structure of the run's version.
        signal: The name of the signal's type.
        id: What tells the signal from others of its type.
        text: Its value, as JSON.

    Returns:
        What became of it, and the task tokens to wake.
    """
    name, value = _signal_name(signal, id), None
    while True:
        # The inbox is read first. If a `receive` decides after that, the write below fails.
        inbox = read_inbox(journal, signal)
        (known,) = journal.read(SignalItem, name)
        if known and known.taken_at:
            return "duplicate", []
        ahead = inbox.pending.index(id) if id in inbox.pending else len(inbox.pending)
        if (known and known.failure) or ahead >= _room(journal, outline, signal, ahead):
            if read_inbox(journal, signal).v == inbox.v:
                return "late", []
            continue
        if not known:
            if ahead >= MOST_PENDING:
                raise Refused(f"run {journal.run!r} already holds {MOST_PENDING:,} {signal} signals; send it later")
            value = value or journal.offload(text)
            items: dict[str, Stored] = {
                name: SignalItem(value=value, sent_at=journal.now()),
                inbox_name(signal): inbox.replace(pending=[*inbox.pending, id]),
            }
            if not journal.try_write(items, guarded=True):
                continue
        # A duplicate wakes the execution too, in case the first sender failed just after storing the signal.
        return "duplicate" if known else "accepted", task_tokens(journal, *inbox.listeners, *inbox.watchers)


def has_taken(journal: Journal, signal: str, id: str) -> bool:
    """Return whether a `receive` of the run has taken the signal of this type and id."""
    (known,) = journal.read(SignalItem, _signal_name(signal, id))
    return bool(known and known.taken_at)


def _room(journal: Journal, outline: Outline, signal: str, ahead: int) -> float:
    """Return how many signals of this type the run may yet take, or any number above `ahead` if it is above that."""
    if not takes_answers(journal):
        return 0
    marks, has_more = journal.page("mark#", limit=_FEW_MARKS)
    if not has_more:
        return Decisions(journal, marks).most_signals(outline, signal)
    if (room := SampledDecisions(journal, ahead).most_signals(outline, signal)) > ahead:
        return room
    return Decisions(journal).most_signals(outline, signal)


def is_answered(journal: Journal, word: str, signal: str, index: str) -> bool:
    """Return whether a `receive` has a signal to take, or has already chosen its path."""
    return bool(read_inbox(journal, signal).pending or journal.read(ValueItem, mark_name(word, index))[0])


def receive(journal: Journal, word: Receive, index: str, conform: Callable[[str], str]) -> Progress:
    """Take the oldest signal of a type, or find that the time for it is up, or begin or go on waiting.

    Args:
        journal: The run's journal.
        word: The `receive`.
        index: Its place in the loops around it.
        conform: Returns a signal's JSON as later steps read it, or raises ValueError.
    """
    guards, name = forward.attempt_decisions(word.guards, index), inbox_name(word.signal)
    choice_name, deadline_name = mark_name(word.name, index), mark_name(kept_name(DEADLINE, word.name), index)
    listener = mark_name(word.name, index, LISTENER)
    while True:
        journal.refresh()
        forward.require_forward(journal)
        inbox = read_inbox(journal, word.signal)
        choice, deadline, *decided = journal.read(ValueItem, choice_name, deadline_name, *guards)
        if choice:
            return Progress(path=int(choice.value or 0))
        # After a resume it waits again, unless an attempt has taken another path for the failure.
        if deadline and deadline.failure and (deadline.episode == journal.header.episode or any(decided)):
            return Progress(failure=deadline.failure)
        if any(decided):
            raise signals.GoingBack("the attempt has taken another path")

        is_open = deadline is not None and deadline.failure is None
        ends = int(deadline.value or 0) if deadline and is_open else journal.now() + word.within * 1000
        others = [name for name in inbox.listeners if name != listener]
        items: dict[str, Stored] = {name: inbox.replace(listeners=others, pending=inbox.pending[1:])}
        if inbox.pending:
            examined, value = examine(journal, word.signal, inbox.pending[0], conform, word.name, index)
            items, progress = items | examined, None
            if value is not None:
                watchers = dict.fromkeys(inbox.watchers, True)
                items[name] = inbox.replace(listeners=others, pending=inbox.pending[1:], watchers=watchers)
                items[mark_name(kept_name(SIGNAL, word.name), index)] = ValueItem(value=value)
                progress, items[choice_name] = Progress(path=0), ValueItem(value="0")
        elif journal.now() < ends:
            progress = Progress(deadline=ends)
            if is_open and listener in inbox.listeners:
                return progress
            items[name] = inbox.replace(listeners=[*others, listener])
            items[deadline_name] = (deadline or ValueItem()).replace(value=str(ends), failure=None)
        elif word.has_otherwise:
            progress, items[choice_name] = Progress(path=1), ValueItem(value="1")
        else:
            error = ReplyTimeout(f"no {word.signal} came in time")
            progress = Progress(failure=signals.failure_of(error, word.name, positions(index)))
            items[deadline_name] = (deadline or ValueItem()).replace(
                failure=progress.failure, episode=journal.header.episode
            )
        if journal.try_write(items, guarded=True, absent=guards) and progress:
            return progress


def examine(
    journal: Journal, signal: str, id: str, conform: Callable[[str], str], word: str, index: str
) -> tuple[dict[str, Stored], str | None]:
    """Return a pending signal's item as taken, with the value to keep. If it does not fit: as passed over, and None.

    Args:
        journal: The run's journal.
        signal: The name of its type.
        id: Its id.
        conform: Returns a signal's JSON as later steps read it, or raises ValueError.
        word: The `receive` or the step that looks at it.
        index: That one's place in the loops around it.
    """
    name = _signal_name(signal, id)
    (item,) = journal.read(SignalItem, name)
    assert item is not None
    sent = journal.fetch(item.value)
    try:
        text = conform(sent)
    except ValueError as error:
        return {name: item.replace(failure=signals.failure_of(error, word, positions(index)))}, None
    return {name: item.replace(taken_at=journal.now())}, item.value if text == sent else journal.offload(text)
