"""Pictures: works out the state to show on each action and compensation of a graph.

A step inside a `for_each` has one box for all of its items, so their states are summarized.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from typing import TYPE_CHECKING, NamedTuple

from stepsaga.pictures.events import Instance, action_state, postponed_steps
from stepsaga.pictures.labels import SIGNS, State

if TYPE_CHECKING:
    from stepsaga.client import Run

CallId = tuple[str, str]
"""A step's name, and either `action` or `compensation`."""


class CallState(NamedTuple):
    """What became of a call. `state` chooses the sign and the colour, and `text` is shown after the sign."""

    state: State
    text: str

    def __str__(self) -> str:
        return f"{SIGNS[self.state]} {self.text}"


NOT_RUN = CallState("not run", "not run")
_PAST_WAITS: dict[str, State] = {"signal": "done", "time": "done", "missed": "timed out", "cut short": "cut short"}


def call_states(run: Run) -> dict[CallId, CallState]:
    """Return the state of every call that the run has begun or still owes, according to the journal."""
    states: dict[Instance, State] = {}
    attempts: dict[Instance, int] = {}
    if run.status != "running":
        states = {(owed.step, owed.needs, owed.index): "owed" for owed in run.owed}
    postponed = postponed_steps(run)
    for step in run.steps:
        action, compensation = (step.step, "action", step.index), (step.step, "compensation", step.index)
        attempts[action], attempts[compensation] = step.attempts, step.compensation_attempts
        state = action_state(step)
        states[action] = "unknown" if state == "running" and run.settled else state
        if step.status == "undoing" and (step.step, step.index) in postponed:
            states[compensation] = "waiting"
        elif step.status == "undoing":
            states[compensation] = "failed" if step.failure else "owed" if run.settled else "running"
        elif step.compensated_at and not step.was_undo_skipped:
            states[compensation] = "compensated"
    states |= {(past.name, "action", past.index): _PAST_WAITS[past.ending] for past in run.past_waits}
    states |= {(wait.name, "action", wait.index): "waiting" for wait in run.waiting if wait.kind in ("signal", "time")}
    if (stuck := run.stuck_on) and stuck.step:
        compensation = stuck.step, "compensation", stuck.index
        states[compensation if compensation in states else (stuck.step, "action", stuck.index)] = "stuck"
    stubbed = {(attempt.step, attempt.role) for attempt in getattr(run, "attempts", ()) if attempt.stand_in}
    return summarize(((instance, state, attempts.get(instance, 0)) for instance, state in states.items()), stubbed)


def summarize(instances: Iterable[tuple[Instance, State, int]], stubbed: Set[CallId]) -> dict[CallId, CallState]:
    """Combine the states of each call's items. The call takes the most urgent of them.

    Args:
        instances: For each item of each call, its identity, its state and its number of attempts.
        stubbed: The calls that a stub answered in a local run.
    """
    counts: dict[CallId, dict[State, int]] = defaultdict(lambda: defaultdict(int))
    attempts_outside_loops: dict[CallId, int] = {}
    for (step, role, index), state, attempts in instances:
        counts[step, role][state] += 1
        if not index:
            attempts_outside_loops[step, role] = attempts
    calls = {call: _summary(count, attempts_outside_loops.get(call)) for call, count in counts.items()}
    return calls | {call: CallState(own.state, f"{own.text} (stub)") for call, own in calls.items() if call in stubbed}


def _summary(count: Mapping[State, int], attempts: int | None) -> CallState:
    """Count the items in each state for a call in a loop (`attempts` is None), and the attempts for any other."""
    states = [state for state in SIGNS if state in count]
    if attempts is None:
        return CallState(states[0], ", ".join(f"{count[state]:,} {state}" for state in states))
    return CallState(states[0], f"{states[0]}, {attempts:,} attempts" if attempts > 1 else states[0])
