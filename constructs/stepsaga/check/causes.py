"""Check: picks one scenario for each cause from all that broke a promise.

Two scenarios have one cause only if they break the same rule at the same step, leave the same things wrong, and the
user's functions met the same conditions in both. A compensation that breaks when it is repeated has one bug, and if it
also breaks when its action never ran, it has another.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeVar

from stepsaga.check.report import Seen
from stepsaga.check.trial import SagaTrial
from stepsaga.local.faults import Duplicate

T = TypeVar("T")
Conditions = frozenset[tuple[str, str]]


def distinct(failures: Iterable[tuple[SagaTrial, T]]) -> list[tuple[SagaTrial, T]]:
    """Return the trial with the fewest faults for each cause, with the value that came with it."""
    judged = [(trial, tag, trial.finding, frozenset(_conditions(trial))) for trial, tag in failures if trial.finding]
    by_harm: defaultdict[tuple[str, str], set[Conditions]] = defaultdict(set)
    for _, _, finding, conditions in judged:
        by_harm[finding.rule, finding.message].add(conditions)
    causes: defaultdict[tuple[str, str, Conditions], list[tuple[SagaTrial, T]]] = defaultdict(list)
    for trial, tag, finding, conditions in sorted(judged, key=lambda each: len(each[0].faults)):
        # If the very same harm comes about under fewer conditions, the further ones have nothing to do with it.
        if any(fewer < conditions for fewer in by_harm[finding.rule, finding.message]):
            continue
        alike = causes[finding.rule, finding.step, conditions]
        if not alike or trial.wrong_areas.difference(*(known.wrong_areas for known, _ in alike)):
            alike.append((trial, tag))
    return [cause for alike in causes.values() for cause in alike]


def _conditions(trial: SagaTrial) -> Iterator[tuple[str, str]]:
    """Yield each thing that a step had to cope with, besides being called once and being undone once."""
    calls: defaultdict[tuple[str, tuple[int, ...]], list[Seen]] = defaultdict(list)
    for attempt in trial.attempts:
        if attempt.ran:
            # An existing function that gets a duplicate is called twice within one attempt.
            calls[attempt.step, attempt.index] += [attempt] * (2 if attempt.fault == Duplicate().name else 1)
    for (step, _), attempts in calls.items():
        actions, undos = ([each for each in attempts if each.role == role] for role in ("action", "compensation"))
        if len(actions) > 1:
            yield step, "action repeated"
        if sum(undo.error is None or undo.fault is not None for undo in undos) > 1:
            yield step, "compensation repeated"
        if undos and not actions:
            yield step, "undone though it never ran"
        if undos and all(action.error or action.fault for action in actions):
            yield step, "undone without a result"
    for injection in trial.faults:
        if injection.role == "reply":
            yield injection.step, "reply went wrong"
        elif injection.fault.hidden_state:
            yield injection.step, "interrupted"
