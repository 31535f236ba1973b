"""Pictures: lists what happened in a run, attempt by attempt, from the journal or from a local run's trace."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from math import inf
from typing import TYPE_CHECKING, Any

from stepsaga.language.context import Context
from stepsaga.local.stand_ins import StandIn
from stepsaga.pictures.labels import State, counted

if TYPE_CHECKING:
    from stepsaga.client import Run, StepRun
    from stepsaga.local.trace import Attempt, Outcome

_FAILURE_NOTE = {"action": "failed", "compensation": "undo failed"}
_POSTPONED = "waiting to be called again"
_STATES: dict[Outcome, tuple[State, str]] = {
    "running": ("running", ""),
    "not run": ("note", ""),
    "done": ("done", ""),
    "asked": ("note", "asked for a reply"),
    "compensated": ("compensated", ""),
    "found": ("note", "found the result"),
    "not found": ("note", "found nothing"),
    "postponed": ("waiting", _POSTPONED),
    "rejected": ("rejected", ""),
    "failed": ("failed", ""),
}

Instance = tuple[str, str, tuple[int, ...]]
"""A step's name, a role, and the item."""


@dataclass(frozen=True)
class Event:
    """One line of a run's timeline."""

    at: float
    """When it ended, or else when it began, in seconds since the epoch."""
    step: str
    index: tuple[int, ...]
    role: str
    """`action`, `compensation` or `probe` for an attempt. Otherwise `reply`, `signal`, `wait` or `note`."""
    state: State
    text: str = ""
    fault: str = ""
    """The name of the fault that a test injected."""
    took: float = 0
    timed: bool = True
    """False if `at` only gives its place among the others."""
    data: dict[str, Any] = field(default_factory=dict)
    kind: str = ""
    """The name of its error, or what sort of note it is. Only events of one kind are folded into a line."""
    also_at: tuple[str, ...] = ()
    """Further parts of the graph that open this event. For a signal they are each `receive` of its type."""
    stand_in: StandIn | None = None
    """What answered in a local run, if the existing Lambda or the AWS task itself was not run."""

    @property
    def instance(self) -> Instance:
        return self.step, self.role, self.index

    @property
    def failed(self) -> bool:
        return self.state in ("failed", "rejected")


def step_events(run: Run) -> list[Event]:
    """Return the events of a run's steps. Only a local run has every attempt. The journal keeps the last failures."""
    callbacks = {step.name for step in run.outline.steps() if step.callback}
    retries = postponed_steps(run)
    recorded = [
        event
        for step in run.steps
        for event in _recorded(run, step, step.step in callbacks, (step.step, step.index) in retries)
    ]
    attempts: list[Attempt] = getattr(run, "attempts", [])
    return _merged([_seen(attempt) for attempt in attempts], recorded) if attempts else recorded


def postponed_steps(run: Run) -> set[tuple[str, tuple[int, ...]]]:
    """Return the name and the item of each step whose last call raised TryLater, and which will be called again."""
    return {(wait.name, wait.index) for wait in run.waiting if wait.kind == "retry"}


def action_state(step: StepRun) -> State:
    """Return how the action ended, which a record's status no longer says once the step is compensated."""
    known: dict[str, State] = {"started": "running", "waiting": "waiting", "done": "done", "rejected": "rejected"}
    if step.status in known:
        return known[step.status]
    if step.ended_at is None:
        return "unknown"
    failed = any(note.kind == "failed" and note.at >= step.ended_at for note in step.notes)
    return "failed" if failed or step.status in ("failed", "released") else "done"


def _recorded(run: Run, step: StepRun, is_callback: bool, is_postponed: bool) -> Iterator[Event]:
    began = (step.started_at or run.started_at).timestamp()
    base = Event(began, step.step, step.index, "action", "unknown", data={"idempotency key": step.idempotency_key})
    actions = _actions(base, step, run.settled)
    yield from _without_outcome(base, step.attempts - len(actions))
    # The journal has one count of polls for both of a step's calls. An action that polled took a second at least.
    is_quick = step.ended_at is not None and step.ended_at.timestamp() - began < 1
    undo_polls = step.polls if step.compensation_attempts and is_quick else 0
    yield from _polls(base, step.polls - undo_polls)
    for event in actions:
        if event.state == "waiting" and is_callback and not is_postponed:
            yield replace(event, role="reply", text="waiting for a reply")
        elif event.state != "waiting":
            yield replace(event, role="reply") if is_callback and event.state == "done" else event
    if step.compensation_attempts or step.compensated_at or step.notes:
        yield from _recorded_undo(replace(base, role="compensation"), step, run.settled, undo_polls, is_postponed)
    for note in step.notes:
        if note.kind not in _FAILURE_NOTE.values():
            text = f"{note.kind}: {note.text}"
            yield Event(note.at.timestamp(), step.step, step.index, "note", "note", text, kind=note.kind)


def _recorded_undo(base: Event, step: StepRun, settled: bool, polls: int, is_postponed: bool) -> Iterator[Event]:
    compensations = _compensations(base, step, settled)
    if polls:
        yield from _polls(replace(base, at=min((event.at for event in compensations), default=inf), timed=False), polls)
    for event in compensations:
        if not is_postponed or event.state != "running":
            yield event
        elif not polls:
            yield replace(event, state="waiting", text=_POSTPONED)


def _polls(like: Event, count: int) -> list[Event]:
    """Return one event for the calls that raised TryLater, which the journal only counts."""
    return [replace(like, state="waiting", text=f"{_POSTPONED} ({counted(count, 'time')})")] if count else []


def _failures(base: Event, step: StepRun) -> list[Event]:
    notes = [note for note in step.notes if note.kind == _FAILURE_NOTE[base.role]]
    # The journal has the error's name only for a step's last failure, so that stands for the earlier ones too.
    kind = step.failure.error if step.failure else ""
    return [replace(base, at=note.at.timestamp(), state="failed", text=note.text, kind=kind) for note in notes]


def _was_resolved(step: StepRun, at: datetime) -> bool:
    """Return whether an operator, and not an attempt, settled the step at this time."""
    return any(note.kind == "resolved" and note.at == at for note in step.notes)


def _actions(base: Event, step: StepRun, settled: bool) -> list[Event]:
    state, events = action_state(step), _failures(base, step)
    if state == "rejected" and events:
        events[-1] = replace(events[-1], state=state)
    elif state == "waiting" or (state == "running" and not settled):
        events.append(replace(base, at=events[-1].at if events else base.at, state=state, timed=step.attempts == 1))
    elif state == "done" and step.ended_at and not _was_resolved(step, step.ended_at):
        ended = step.ended_at.timestamp()
        events.append(replace(base, at=ended, state=state, took=ended - base.at if step.attempts == 1 else 0))
    return events


def _compensations(base: Event, step: StepRun, settled: bool) -> list[Event]:
    events = _failures(base, step)
    if step.compensated_at and not (step.was_undo_skipped or _was_resolved(step, step.compensated_at)):
        events.append(replace(base, at=step.compensated_at.timestamp(), state="compensated"))
    skips = sum(note.kind == "undo skipped" for note in step.notes)
    missing = step.compensation_attempts - skips - len(events)
    # A compensation's start is not recorded, so one that has never ended goes after everything else.
    if missing > 0 and step.status == "undoing" and not settled and not step.failure:
        events.append(replace(base, at=inf, state="running", timed=False))
        missing -= 1
    return [*_without_outcome(replace(base, at=min((event.at for event in events), default=inf)), missing), *events]


def _without_outcome(like: Event, count: int) -> list[Event]:
    """Return one event for the attempts that crashed or timed out, or whose failure the journal has dropped."""
    if count <= 0:
        return []
    return [replace(like, text=f"{counted(count, 'attempt')} with no outcome on record", timed=False, kind=str(count))]


def state_of(outcome: Outcome) -> tuple[State, str]:
    """Return how an attempt with this outcome is drawn, and what is said of it if it raised nothing."""
    return _STATES[outcome]


def _seen(attempt: Attempt) -> Event:
    state, remark = state_of(attempt.outcome)
    text = remark if attempt.outcome == "postponed" else attempt.error_text or remark
    fault = attempt.fault.kind if attempt.fault else ""
    at = attempt.started if attempt.ended is None else attempt.ended
    took = at - attempt.started
    kind = type(attempt.error).__name__ if attempt.error else attempt.outcome
    return Event(
        at,
        attempt.step,
        attempt.index,
        attempt.role,
        state,
        text,
        fault,
        took,
        data=_data(attempt),
        kind=kind,
        stand_in=attempt.stand_in,
    )


def _data(attempt: Attempt) -> dict[str, Any]:
    data = {} if attempt.result is None else {"result": attempt.result}
    if attempt.idempotency_key is None:
        return data if attempt.arguments is None else {**data, "payload": attempt.arguments}
    # A context holds the reply token, which is a password.
    given = {f"argument {name}": value for name, value in attempt.arguments.items() if not isinstance(value, Context)}
    return {"idempotency key": attempt.idempotency_key, **data, **given}


def _merged(watched: list[Event], recorded: list[Event]) -> list[Event]:
    """Add to the trace what only the journal knows: a result that was refused, a reply, or an operator's verdict."""
    # A fault at a delivery has an event of its own, which reads better after the attempt that it wraps.
    events = sorted(watched, key=lambda event: not event.data)
    by_severity = sorted(range(len(events)), key=lambda place: (events[place].failed, events[place].state != "note"))
    places = {(events[place].instance, round(events[place].at, 3)): place for place in by_severity}
    first_failures: dict[Instance, float] = {}
    for event in recorded:
        if event.failed:
            first_failures.setdefault(event.instance, event.at)
        if event.failed and (place := places.get((event.instance, round(event.at, 3)))) is not None:
            told = events[place] if events[place].failed else event
            events[place] = replace(events[place], state=event.state, text=told.text, kind=told.kind)
        elif event.failed or event.role in ("reply", "note"):
            events.append(event)

    # An existing function can fail by what it returns, and the journal keeps only its last failures.
    forgotten = {event.instance for event in recorded if event.state == "unknown"}
    return [
        replace(event, state="unknown", text="returned, and was not recorded as a success")
        if event.state in ("done", "compensated")
        and event.instance in forgotten
        and event.at < first_failures.get(event.instance, -inf)
        else event
        for event in events
    ]
