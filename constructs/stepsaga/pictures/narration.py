"""Pictures: a run told in a few lines, for the terminal and for a page alike."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from stepsaga.client import Owed, Run
from stepsaga.pictures.events import Event
from stepsaga.pictures.wording import State, brief, counted, item, plain, span
from stepsaga.protocol.wire import Outline

# More events of one kind than this, for one step, are told in one line.
_UNFOLDED = 4
_LONGEST_CAUSE = 300
_LONGEST_STREAK = 20
_STREAK_ENDS = 3


@dataclass(frozen=True)
class Line:
    time: str
    state: State
    subject: str
    text: str
    events: list[Event]


class Narrator:
    """Words the events of one saga."""

    def __init__(self, outline: Outline, began: float) -> None:
        self._steps = {step.name: step for step in outline.steps()}
        self._began = began

    def lines(self, events: Iterable[Event]) -> list[Line]:
        """One line for each event, or for each long series of like ones, at the place of its first."""
        listed = list(events)
        kinds = [(e.step, e.role, e.state, e.fault, e.text.partition(":")[0]) for e in listed]
        alike = defaultdict(list)
        for kind, event in zip(kinds, listed, strict=True):
            alike[kind].append(event)
        lines = [
            self.line(alike[kind] if len(alike[kind]) > _UNFOLDED else [event])
            for kind, event in zip(kinds, listed, strict=True)
            if len(alike[kind]) <= _UNFOLDED or alike[kind][0] is event
        ]
        return list(_abridged(lines))

    def line(self, events: list[Event]) -> Line:
        first, last = events[0], events[-1]
        indexes = {event.index for event in events}
        remarks = []
        if len(indexes) > 1:
            remarks.append(counted(len(indexes), "item"))
        if len(events) > len(indexes):
            remarks.append(f"{len(events):,} times")
        if len(events) > 1 and last.timed:
            remarks.append(f"until {self._time(last)}")
        elif first.took >= 1:
            remarks.append(f"took {span(first.took)}")
        if first.fault:
            remarks.append("injected" if first.fault == "Raise" else f"injected {first.fault}")
        text, aside = self._text(last), ", ".join(remarks)
        text = f"{text} ({aside})" if text and aside else text or aside
        return Line(self._time(first), first.state, _subject(first.step, indexes), text, events)

    def _time(self, event: Event) -> str:
        return f"+{span(event.at - self._began)}" if event.timed else ""

    def _text(self, event: Event) -> str:
        step = self._steps.get(event.step)
        undo = plain(step.compensation) if step and step.compensation else "compensation"
        cause = brief(event.text.removesuffix(": "), _LONGEST_CAUSE)
        if event.state == "compensated":
            return f"compensated by {undo}"
        if event.state == "waiting":
            return "waiting for a reply"
        if event.state == "done":
            pivot = "; the pivot is passed" if step and step.phase == "pivot" else ""
            return f"{'reply received' if event.role == 'reply' else 'done'}{pivot}"
        who = {"compensation": f"{undo} ", "probe": "probe "}.get(event.role, "")
        if event.state == "unknown":
            return f"{who.strip()}: {cause}".removeprefix(": ")
        if event.state == "note":
            return f"{who}{cause}".strip()
        return f"{who}{event.state}: {cause}" if cause else f"{who}{event.state}"


def _abridged(lines: list[Line]) -> Iterator[Line]:
    """In a very long saga, fold the middle of a streak of successes."""
    for state, group in groupby(lines, key=lambda line: line.state):
        streak = list(group)
        if state in ("done", "compensated") and len(streak) > _LONGEST_STREAK:
            middle = [event for line in streak[_STREAK_ENDS:-_STREAK_ENDS] for event in line.events]
            streak[_STREAK_ENDS:-_STREAK_ENDS] = [Line("", state, "…", f"{len(middle):,} more {state}", middle)]
        yield from streak


def _subject(step: str, indexes: set[tuple[int, ...]]) -> str:
    low, high = item(min(indexes)), item(max(indexes))
    return plain(f"{step}{low}" if low == high else f"{step}{low}…{high}")


def chapters(run: Run, events: list[Event]) -> list[tuple[str, list[Event]]]:
    """The way forward and, if the run turned back, the rollback, each under its heading."""
    failure = run.failure
    if failure is None or failure is run.stuck_on:
        return [("", events)]
    # Compensations before this moment belong to an `attempt` that took another path.
    turned = [step.started_at.timestamp() for step in run.steps if step.started_at]
    turned += [e.at for e in events if e.step == failure.step and e.role == "action" and e.state != "done"][:1]
    since = max(turned, default=0)
    undone = (place for place, e in enumerate(events) if e.role == "compensation" and round(e.at, 3) >= round(since, 3))
    turn = next(undone, len(events))
    return [("", events[:turn]), ("Rolling back", events[turn:])]


def ending(run: Run) -> list[str]:
    """How the run ended or where it stands, and why."""
    took = f" after {span((run.ended_at - run.started_at).total_seconds())}" if run.ended_at else ""
    if run.status == "completed" and run.outcome:
        found = [f"Completed{took} with the outcome {brief(run.outcome, _LONGEST_CAUSE)}."]
    elif run.stuck_on:
        found = [f"Stuck on {brief(str(run.stuck_on), _LONGEST_CAUSE)}"]
    elif run.ended_at:
        found = [f"{run.status.capitalize()}{took}."]
    else:
        found = [f"Still {run.status}{', and the pivot is claimed' if run.committed else ''}."]
    if run.status == "running" and (ahead := list(dict.fromkeys(plain(owed.step) for owed in run.owed))):
        more = f" and {len(ahead) - _UNFOLDED:,} more" if len(ahead) > _UNFOLDED else ""
        found.append(f"Not yet done: {', '.join(ahead[:_UNFOLDED])}{more}")
    if run.failure and run.failure is not run.stuck_on:
        found.append(f"Turned back by {brief(str(run.failure), _LONGEST_CAUSE)}")
    return found


def debts(run: Run) -> list[tuple[str, str]]:
    """What is still owed, in order, as a subject and a text. A healthy run on its way forward owes nothing yet."""
    if run.status == "running":
        return []
    alike: dict[str, list[Owed]] = defaultdict(list)
    for owed in run.owed:
        alike[owed.step].append(owed)
    found = []
    for step, entries in alike.items():
        for group in [entries] if len(entries) > _UNFOLDED else [[entry] for entry in entries]:
            first = group[0]
            detail = counted(len(group), "item") if len(group) > 1 else f"key {first.idempotency_key}"
            text = f"{first.needs} {first.call or 'that the saga no longer has'} ({detail})"
            found.append((_subject(step, {entry.index for entry in group}), plain(text)))
    return found
