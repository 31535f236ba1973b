"""Check: finds the scenarios that would only repeat the calls that another scenario makes.

A saga's own code can tell two runs apart only by the calls that it receives. Most faults strike outside that code, at
the journal, the delivery or the execution, and come to the same calls as no fault or a fault in the function does.
Which calls those are depends on the step's options, and not on what its function does. So such a fault is tried at
one of the steps that have the same options, and at the others only if it showed something of its own there.

Nothing here relies on `observe`, so state that it leaves out cannot hide a bug.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from itertools import combinations

from stepsaga.check.options import RunOptions
from stepsaga.check.trial import SagaTrial
from stepsaga.language import plan
from stepsaga.language.steps import ParticipantStep
from stepsaga.local import faults as f
from stepsaga.local.faults.base import Faults, Injection
from stepsaga.local.faults.points import WriteFault

# These neither enter a function nor start another run. A fault that is not listed is tried at every step.
_OUTSIDE = (
    *(WriteFault, f.Throttle, f.LostReply, f.Late, f.Duplicate, f.Timeout),
    *(f.Stop, f.StopUnnoticed, f.Lost, f.Redrive, f.Redeploy, f.SecondExecution, f.Cancel),
)
# Two faults may meet in the records of one step or of its neighbor. Farther apart, the distance makes no difference.
_FAR = 2


class AlikeSteps:
    """Implements `Likeness` for one saga."""

    def __init__(self, options: RunOptions) -> None:
        body = options.saga.plan.body
        self._positions = {node.name: position for position, node in enumerate(plan.steps_in(body))}
        self._kinds = {} if _sees_more_than_calls(options) else dict(_kinds_in(body))

    def families(self, scenarios: list[Faults]) -> list[list[Faults]]:
        found: defaultdict[Hashable, list[Faults]] = defaultdict(list)
        for faults in scenarios:
            if self._kinds and _has_outside_fault(faults):
                found[self._shape(faults)].append(faults)
        return [family for family in found.values() if len(family) > 1]

    def stand_ins(self, scenarios: list[Faults]) -> Callable[[Faults], Iterator[Faults]]:
        by_steps: defaultdict[frozenset[str], list[Faults]] = defaultdict(list)
        for faults in scenarios:
            if not _has_outside_fault(faults):
                by_steps[_steps_of(faults)].append(faults)

        def at_the_same_steps(faults: Faults) -> Iterator[Faults]:
            steps = sorted(_steps_of(faults))
            for count in range(len(steps) + 1):
                for some in combinations(steps, count):
                    yield from by_steps.get(frozenset(some), ())

        return at_the_same_steps

    def calls(self, trial: SagaTrial) -> Hashable:
        return trial.status, trial.healed, tuple((a.step, a.index, a.role) for a in trial.attempts if a.ran)

    def _shape(self, faults: Faults) -> Hashable:
        """Return the scenario with each step's kind, and its distance from the step before, in place of its name."""
        parts: list[Hashable] = []
        previous = None
        for each in faults:
            position = self._positions.get(each.step)
            distance = None if position is None or previous is None else max(-_FAR, min(position - previous, _FAR))
            parts.append((each.kind, each.visit, distance, self._place(each)))
            previous = previous if position is None else position
        return tuple(parts)

    def _place(self, injection: Injection) -> Hashable:
        if isinstance(injection.fault, f.Shuffle):
            return None  # It is at the place of the fault before it.
        if injection.step not in self._kinds:
            return injection.place
        return self._kinds[injection.step], injection.place.replace(injection.step, "")


def _sees_more_than_calls(options: RunOptions) -> bool:
    """Return whether something can tell apart two runs that make the same calls, such as by the time that they take."""
    reads_the_run = options.invariant is not None and bool(inspect.signature(options.invariant).parameters)
    is_express = options.express or getattr(options.target, "express_machine", None) is not None
    return reads_the_run or is_express or bool(options.interceptors or options.saga.plan.deadline)


def _kinds_in(sequence: plan.SequenceNode) -> Iterator[tuple[str, Hashable]]:
    """Yield each step that may have others like it, with a value that is equal for those."""
    for node in sequence.nodes:
        # Where things run at once, any fault changes the order of the calls.
        is_fan_out = isinstance(node, plan.ParallelNode) or (
            isinstance(node, plan.LoopNode) and node.max_concurrency != 1
        )
        for inner in () if is_fan_out else node.children:
            yield from _kinds_in(inner)
        # An external step has no claim around its call, and a callback step's reply races with whatever delays it.
        if isinstance(node, plan.StepNode) and isinstance(step := node.step, ParticipantStep) and not node.reply_within:
            policies = [(call.retry, call.timeout) for call in (node.action, node.compensation) if call]
            probe = node.probe is not None, step.functions.probe_voids_key
            options = step.options.get("exactly_once"), step.read_only, step.key_lifetime, bool(step.compensate_after)
            yield node.name, (sequence, node.phase, *policies, probe, options)


def _has_outside_fault(faults: Faults) -> bool:
    return any(isinstance(each.fault, _OUTSIDE) for each in faults)


def _steps_of(faults: Faults) -> frozenset[str]:
    return frozenset(each.step for each in faults if each.step)
