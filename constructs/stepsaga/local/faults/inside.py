"""Faults: those inside a participant's function, between its effects. `local.effects` finds and numbers the points."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from stepsaga.local.effects.watcher import EffectWatcher, Point
from stepsaga.local.faults.base import Fault, Offer
from stepsaga.local.faults.calls import Fail
from stepsaga.local.faults.points import CallFault
from stepsaga.local.trace import Attempt, Crash

if TYPE_CHECKING:
    from stepsaga.local.faults.run import FaultedRun
    from stepsaga.local.interceptors import Proceed
    from stepsaga.local.invocation import FunctionCall

# One line can lead to any number of points, through a loop. Beyond this many, those in the middle are rare.
_FEW_POINTS = 8


class InsideFault(CallFault):
    """Interrupts the function at a numbered point. A function that ends before that point crashes as it ends.

    Args:
        number: Which of the function's points of this kind, counted from 1.
    """

    hidden_state = True
    passes = True
    point: ClassVar[Literal["gap", "before call", "after call"]]

    def __init__(self, number: int = 1) -> None:
        self.number = number

    @property
    def name(self) -> str:
        return f"{self.kind}({self.number})"

    def at_call(self, run: FaultedRun, call: FunctionCall, proceed: Proceed[FunctionCall, Any]) -> Any:
        watcher = EffectWatcher(call.function, Point(self.point, self.number))
        result = proceed(replace(call, function=watcher.run))
        if not watcher.has_struck:
            raise Crash
        return result


class CrashInside(InsideFault):
    """The process dies between two of the function's effects. `CrashInside(1)` comes after the first."""

    point = "gap"


class FailInside(CrashInside):
    """As `CrashInside`, and every later attempt fails before it runs, so the compensation finds the work half done."""

    lasting = True
    passes = False

    @property
    def without_effect(self) -> Fault:
        return Fail()

    def at_call(self, run: FaultedRun, call: FunctionCall, proceed: Proceed[FunctionCall, Any]) -> Any:
        if run.strikes_first(call.attempt):
            return super().at_call(run, call, proceed)
        return Fail().at_call(run, call, proceed)


class ErrorBeforeCall(InsideFault):
    """A call that the function makes inside a `try` is refused, with the error that its client would raise."""

    point = "before call"


class ErrorAfterCall(InsideFault):
    """A call that the function makes inside a `try` has its effect, and then times out."""

    point = "after call"


def offer_at(points: dict[Point, int], attempt: Attempt) -> Offer:
    """Return the faults for the points that a watcher found."""
    kinds: list[type[InsideFault]] = [CrashInside, ErrorBeforeCall, ErrorAfterCall]
    if attempt.role == "action" and attempt.traits.can_be_undone:
        kinds.append(FailInside)
    by_line: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
    for point, line in points.items():
        by_line[point.kind, line].append(point.number)
    usual: list[Fault] = []
    rare: list[Fault] = []
    for (where, _), numbers in by_line.items():
        for position, number in enumerate(numbers):
            is_in_the_middle = _FEW_POINTS - 2 <= position < len(numbers) - 2
            (rare if is_in_the_middle else usual).extend(kind(number) for kind in kinds if kind.point == where)
    return Offer((), tuple(usual), tuple(rare))
