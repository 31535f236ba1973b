"""Check: compares what a run left with what it should have left, and drops the differences that are no bug."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from stepsaga.check import contribution
from stepsaga.check.observation import Changes, Member, Observation, Part, differences
from stepsaga.check.trial import SagaTrial
from stepsaga.local.faults.base import Faults
from stepsaga.local.interceptors import Interceptor, Proceed
from stepsaga.local.invocation import FunctionCall

# A call waits for its turn in steps of this many virtual seconds, and gives up well before any timeout.
_PAUSE = 0.001
_MOST_PAUSES = 900


class Comparison:
    """Compares observations.

    Args:
        measure: Runs a scenario with more interceptors, and observes after each call.
    """

    def __init__(self, measure: Callable[[Faults, Sequence[Interceptor]], SagaTrial]) -> None:
        self._measure = measure
        self._kept_by_reference: dict[Faults, list[Changes]] = {}
        self._in_other_orders: dict[Faults, dict[tuple[str, ...], Observation | None]] = {}
        """For each reference, what it leaves when its calls arrive in each order that was tried."""

    def wrong_parts(
        self, trial: SagaTrial, expected: Observation, reference: SagaTrial | None
    ) -> tuple[list[Part], Observation]:
        """Return the parts that a run left wrong, and what the observation should have been.

        Args:
            trial: The run.
            expected: What was there before it, or what the reference left.
            reference: For a completed run, the run with the fewest faults that took the same path.
        """
        assert trial.after is not None
        parts = differences(expected, trial.after)
        if parts and (trial.never_undone or (reference and reference.never_undone)):
            if reference and reference.faults not in self._kept_by_reference:
                self._kept_by_reference[reference.faults] = self._kept(reference)
            theirs = self._kept_by_reference[reference.faults] if reference else []
            kept = [*contribution.undone(theirs), *self._kept(trial)]
            parts, expected = contribution.unexplained(expected, trial.after, kept)
        if parts and reference and self._is_due_to_order(trial, reference, parts, expected):
            return [], expected
        return parts, expected

    def _kept(self, trial: SagaTrial) -> list[Changes]:
        """Measure what the steps that are never undone changed in this very scenario."""
        changes = self._measure(trial.faults, ()).changes if trial.never_undone else []
        return [changed for call, changed in changes if call.attempt.label in trial.never_undone]

    def _is_due_to_order(
        self, trial: SagaTrial, reference: SagaTrial, parts: list[Part], expected: Observation
    ) -> bool:
        """Return whether calls that run at once only got each other's share, such as a seat or a ticket number.

        The same values must be there, paired up in another way. And the reference must leave exactly that when its
        calls arrive in the same order, which shows that the faults changed nothing but the order.
        """
        found = trial.after
        assert found is not None
        if _words(parts, expected) != _words(parts, found):
            return False
        known = self._in_other_orders.setdefault(reference.faults, {})

        def outcomes() -> Iterator[Observation | None]:
            yield from list(known.values())
            changes = self._measure(trial.faults, ()).changes
            labels = [call.attempt.label for call, changed in changes if changed and call.attempt.role == "action"]
            # An action that was cut short may have taken its share in its first call, or in its last.
            for order in (tuple(dict.fromkeys(labels)), tuple(dict.fromkeys(reversed(labels)))[::-1]):
                if order not in known:
                    known[order] = self._measure(reference.faults, [_InOrder(order)]).after
                    yield known[order]

        return any(left is not None and not set(differences(left, found)) & set(parts) for left in outcomes())


def _words(parts: Iterable[Part], observation: Observation) -> Counter[str]:
    """Count the words and numbers in these parts and their keys, without regard to which goes with which."""
    words: Counter[str] = Counter()

    def add(part: Part, leaf: Any) -> None:
        for piece in (*part, leaf):
            if isinstance(piece, Member):
                for inner in [*piece.parts] * int(leaf):
                    add(*inner)
                return
            words.update(re.findall(r"[^\W_]+", str(piece)))

    for part in parts:
        if part in observation:
            add(part, observation[part])
    return words


class _InOrder(Interceptor):
    """Holds back each of these actions until those before it have been called."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._waiting = list(labels)

    def call(self, call: FunctionCall, proceed: Proceed[FunctionCall, Any]) -> Any:
        label = call.attempt.label
        if call.attempt.role == "action" and label in self._waiting:
            for _ in range(_MOST_PAUSES):
                if label not in self._waiting[1:]:
                    break
                self.runner.clock.sleep(_PAUSE)
            self._waiting = [other for other in self._waiting if other != label]
        return proceed(call)
