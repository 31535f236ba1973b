"""Pictures: what became of each action and compensation, summed over its items."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from stepsaga.client import Run
from stepsaga.pictures.events import Instance, action_state
from stepsaga.pictures.wording import SIGNS, State

Call = tuple[str, str]
"""A step's name, and `action` or `compensation`."""


class Mark(NamedTuple):
    state: State
    text: str

    def __str__(self) -> str:
        return f"{SIGNS[self.state]} {self.text}"


NOT_RUN = Mark("not run", "not run")


def marks_of(run: Run) -> dict[Call, Mark]:
    states: dict[Instance, State] = {}
    tries: dict[Instance, int] = {}
    if run.status != "running":
        states = {(owed.step, owed.needs, owed.index): "owed" for owed in run.owed}
    for step in run.steps:
        action, undo = (step.step, "action", step.index), (step.step, "compensation", step.index)
        tries[action], tries[undo] = step.attempts, step.compensation_attempts
        state = action_state(step)
        states[action] = "unknown" if state == "running" and run.settled else state
        if step.status == "undoing":
            states[undo] = "failed" if step.failure else "owed" if run.settled else "running"
        elif step.compensated_at:
            states[undo] = "compensated"
    if (stuck := run.stuck_on) and stuck.step:
        undo = stuck.step, "compensation", stuck.index
        states[undo if undo in states else (stuck.step, "action", stuck.index)] = "stuck"
    return summed((instance, state, tries.get(instance, 0)) for instance, state in states.items())


def summed(instances: Iterable[tuple[Instance, State, int]]) -> dict[Call, Mark]:
    """From each instance's state and number of attempts. A call takes the most pressing state of its items."""
    counts: dict[Call, Counter[State]] = defaultdict(Counter)
    single: dict[Call, int] = {}
    for (step, role, index), state, tries in instances:
        counts[step, role][state] += 1
        if not index:
            single[step, role] = tries
    return {call: _mark(count, single.get(call)) for call, count in counts.items()}


def _mark(count: Mapping[State, int], tries: int | None) -> Mark:
    states = [state for state in SIGNS if state in count]
    if tries is None:
        return Mark(states[0], ", ".join(f"{count[state]:,} {state}" for state in states))
    return Mark(states[0], f"{states[0]}, {tries:,} attempts" if tries > 1 else states[0])
