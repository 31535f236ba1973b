"""Check: judges a scenario with a second run. What the first leaves must not depend on the second being compensated."""

from collections.abc import Callable

from stepsaga.check import contribution
from stepsaga.check.evidence import Call
from stepsaga.check.observation import Changes, Observation, Part, changes_between, describe, differences
from stepsaga.check.system import Finding
from stepsaga.check.trial import SagaTrial
from stepsaga.local.faults import OtherRunAfter, OtherRunBefore

RULE = "not-isolated"


def judge(trial: SagaTrial, alone: SagaTrial, measure: Callable[[], SagaTrial], is_made_up: bool) -> Finding | None:
    """Compare a run that had a second one beside it with the run without faults.

    Args:
        trial: The scenario, whose only fault is the second run.
        alone: The run without faults.
        measure: Runs the scenario again, and observes after each call.
        is_made_up: Whether the second run had the first run's input, and not one from `other=`.
    """
    if trial.other == "refused":
        message = "no second run was tried, because the saga refuses its input under a made-up business key"
        return Finding(RULE, "", message, risk=True)
    if trial.other != "compensated" or alone.ending != "completed" or trial.after is None:
        return None
    is_same_path = trial.ending == "completed" and trial.decisions == alone.decisions
    fault = trial.faults[0].fault
    if not is_same_path and isinstance(fault, OtherRunBefore):
        return _turned_away(trial, measure())
    # A saga has no isolation, so a run may be refused, or take another path, for what the other holds at that time.
    expected = alone.after if is_same_path else alone.before if trial.ending == "compensated" else None
    if expected is None or alone.before is None or not differences(expected, trial.after):
        return None
    changes = measure().changes
    kept = [
        changed
        for call, changed in changes
        if (call.attempt.traits.node.compensation is None and not call.is_ours)
        or (call.is_ours and not is_same_path and call.attempt.label in trial.never_undone)
    ]
    parts, expected = contribution.unexplained(expected, trial.after, kept)
    ours: set[Part] = set()
    overwritten: dict[str, None] = {}
    for call, changed in changes:
        if call.is_ours:
            ours.update(changed)
        elif call.attempt.role == "compensation" and ours.intersection(changed, parts):
            overwritten[call.attempt.step] = None
    came_second = not isinstance(fault, OtherRunAfter)
    if not parts or (came_second and not overwritten and _is_as_much(alone.before, expected, trial.after)):
        return None
    steps = ", ".join(overwritten or dict.fromkeys(c.attempt.step for c, changed in changes if changed.keys() & parts))
    left = describe(parts, expected, trial.after)
    message = f"after a {trial.ending} run and a compensated one, {left} (changed by {steps})"
    if is_made_up and _items_collide(changes, parts):
        # An item often has an id of its own, such as a passenger's, and a made-up input repeats those ids.
        return Finding(RULE, steps, f"if two runs can have the same item, then {message}", risk=True)
    return Finding(RULE, steps, message)


def _items_collide(changes: list[tuple[Call, Changes]], parts: list[Part]) -> bool:
    """Return whether only items of a loop changed these parts, and the later run found each already there."""
    labels = {call.attempt.label for call, changed in changes if changed.keys() & parts}
    idle = {c.attempt.label for c, changed in changes if c.attempt.index and c.attempt.role == "action" and not changed}
    return labels <= idle


def judge_by_invariant(trial: SagaTrial, in_turn: Callable[[], SagaTrial]) -> Finding | None:
    """Find an invariant that breaks only because the second run was compensated after the first had its effects.

    An invariant may count what a compensated run leaves, such as a cancelled order. So it is trusted only if it holds
    when the two runs come in turn.

    Args:
        trial: The scenario, whose only fault is the second run.
        in_turn: Runs the scenario in which the second run is over before the first begins.
    """
    broken = trial.invariant_beside_other
    if not isinstance(broken, Finding) or (trial.ending, trial.other) != ("completed", "compensated"):
        return None
    if in_turn().invariant_beside_other is not True:
        return None
    return Finding(RULE, broken.step, f"once another run is compensated, the invariant breaks: {broken.message}")


def is_undone_alone(first: SagaTrial) -> bool:
    """Return whether the second run restored what was there, in a measured scenario in which it came first."""
    assert first.before is not None
    theirs = [(call, changed) for call, changed in first.changes if not call.is_ours]
    left = first.before | {part: value for _, changed in theirs for part, (_, value) in changed.items()}
    kept = [changed for call, changed in theirs if call.attempt.traits.node.compensation is None]
    return not contribution.unexplained(first.before, left, kept)[0]


def _is_as_much(before: Observation, expected: Observation, found: Observation) -> bool:
    """Return whether a run changed as many things as it does alone. It may have got the next seat, or the next id."""
    return len(changes_between(before, expected)) == len(changes_between(before, found))


def _turned_away(trial: SagaTrial, measured: SagaTrial) -> Finding | None:
    """Judge a run that went another way, though the other run was already compensated when it began."""
    if any(not call.is_ours and call.attempt.traits.node.compensation is None and c for call, c in measured.changes):
        return None  # It may have met what a `no_undo` step of the other run left.
    failed = next((attempt for attempt in trial.attempts if attempt.error), None)
    if failed is None:
        return None
    message = f"{failed.label} raised {failed.error} because of an earlier run that was compensated"
    return Finding(RULE, failed.step, message)
