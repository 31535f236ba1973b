"""Check: one scenario's faults, and the points that its run passes."""

from collections import Counter
from collections.abc import Callable
from random import Random
from typing import Any, NamedTuple

from greenlet import getcurrent

from stepsaga.asl.clock import Clock, Thread
from stepsaga.check.evidence import Call
from stepsaga.check.kinds import START, Family, Faults, Offer, Point, detail_of, place, sort_of
from stepsaga.check.report import Injection, Role
from stepsaga.local.dispatch import Dispatch


class Runaway(BaseException):
    """The run shows no sign of ending."""


class Doing(NamedTuple):
    """What a thread is at: an invocation, and the user's function that it last called."""

    dispatch: Dispatch | None = None
    call: Call | None = None


_NOTHING = Doing()


class CountingClock(Clock):
    """Knows how many threads there are, and what each is doing."""

    def __init__(self, seed: int | None) -> None:
        super().__init__(seed=seed)
        self.threads = 0
        """Those that are yet to start included."""
        self.under_way = 0
        self._doing: dict[object, Doing] = {}

    @property
    def doing(self) -> Doing:
        return self._doing.get(getcurrent(), _NOTHING)

    @doing.setter
    def doing(self, doing: Doing) -> None:
        self._doing[getcurrent()] = doing

    def spawn(self, fn: Callable[[], object], delay: float = 0.0) -> Thread:
        def counted() -> Any:
            self.under_way += delay > 0
            try:
                return fn()
            finally:
                self.threads -= 1
                self.under_way -= 1
                self._doing.pop(getcurrent(), None)

        self.threads += 1
        self.under_way += delay == 0
        return super().spawn(counted, delay)


class Stage:
    """`trail` has the points since the last fault fired, and between them digests of the run's whole state."""

    def __init__(self, faults: Faults, clock: CountingClock, explores: bool, is_crowded: Callable[[], bool]) -> None:
        self.clock = clock
        self.fired: list[tuple[float, Injection]] = []
        self.trail: list[Point | bytes] = []
        self.lasting: dict[tuple[Family, str], str] = {}
        self.latency: Random | None = None
        self._explores = explores
        self.is_crowded = is_crowded
        self._visits: Counter[tuple[Family, str]] = Counter()
        self._waiting = list(faults)
        self._shuffle_from(START)

    @property
    def exploring(self) -> bool:
        return self._explores and not self._waiting

    @property
    def is_listening(self) -> bool:
        """Once nothing is left to fire or to find, points need not even be named."""
        return self._explores or bool(self._waiting)

    @property
    def unfired(self) -> Faults:
        return tuple(self._waiting)

    def meet(
        self, family: Family, name: str, offer: Offer, role: Role = "run", step: str = "", item: tuple[int, ...] = ()
    ) -> str | None:
        """The kind of fault that strikes here, if any."""
        visit = self._visits[family, name] = self._visits[family, name] + 1
        if self._waiting:
            here = place(name, visit)
            for fault in self._waiting:
                if fault.at == here and fault.kind in offer.kinds:
                    self._fire(fault, Injection(fault.kind, here, role, step, item))
                    self._shuffle_from(here)
                    return fault.kind
        elif self._explores:
            self.trail.append(Point(family, name, visit, offer, role, step, item, self.is_crowded()))
        return None

    def _fire(self, planned: Injection, fired: Injection) -> None:
        self._waiting.remove(planned)
        self.fired.append((self.clock.now, fired))

    def _shuffle_from(self, here: str) -> None:
        for fault in [fault for fault in self._waiting if fault.at == here and sort_of(fault.kind) == "Shuffle"]:
            self._fire(fault, fault)
            self.latency = Random(detail_of(fault.kind) + here)
