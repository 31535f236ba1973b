"""Faults: follows one run through its fault points, and says where a scenario's faults strike.

Nothing here knows about sagas.
"""

from collections.abc import Callable
from typing import NamedTuple

from stepsaga.local.faults.base import Fault, FaultPoint, Faults, Injection, Offer, Shuffle


class Fired(NamedTuple):
    time: float
    injection: Injection


class ScenarioTracker:
    """Tracks one run of one scenario.

    Args:
        faults: The scenario.
        explore: Whether to keep, in `trail`, the points that the run passes after its last fault has struck.
    """

    def __init__(self, faults: Faults, explore: bool = False) -> None:
        self.fired: list[Fired] = []
        self.trail: list[FaultPoint | bytes] = []
        """Whoever runs the scenario may add digests of the whole system's state between the points."""
        self.lasting: dict[tuple[str, str], Injection] = {}
        """The lasting faults that have struck, by layer and place."""
        self.now: Callable[[], float] = float
        self.is_concurrent: Callable[[], bool] = bool
        self.on_shuffle: Callable[[Shuffle, str], object] = lambda shuffle, at: None
        """Whoever runs the scenario sets these three. A Shuffle is given with its place."""
        self.explores = explore
        self._waiting = list(faults)
        self._visits: dict[tuple[str, str], int] = {}

    @property
    def is_exploring(self) -> bool:
        return self.explores and not self._waiting

    @property
    def is_listening(self) -> bool:
        """Once no fault is left to strike and no point to find, the caller need not even name its points."""
        return self.explores or bool(self._waiting)

    @property
    def has_more(self) -> bool:
        """Whether it is listening, or has a lasting fault to apply."""
        return bool(self.explores or self._waiting or self.lasting)

    @property
    def unfired(self) -> Faults:
        return tuple(self._waiting)

    @property
    def struck(self) -> Faults:
        return tuple(fired.injection for fired in self.fired)

    def meet(
        self,
        layer: str,
        place: str,
        offer: Offer,
        role: str = "run",
        step: str = "",
        index: tuple[int, ...] = (),
        repeats_of: str = "",
        always_lasts: bool = False,
    ) -> Fault | None:
        """Note that the run has come to a point, and return the fault that strikes there.

        With `always_lasts`, any fault here is a lasting one. `FaultPoint` explains the other arguments.
        """
        key = layer, place
        visit = self._visits[key] = self._visits.get(key, 0) + 1
        for planned in self._waiting:
            if planned.place == place and planned.visit == visit and _is_offered(planned, offer):
                injection = Injection(planned.fault, place, visit, role, step, index)
                self._fire(injection)
                if planned.fault.lasting or always_lasts:
                    self.lasting[key] = injection
                self.shuffle_from(place, visit)
                return planned.fault
        if self.explores and not self._waiting and any(offer):
            self.trail.append(FaultPoint(*key, visit, offer, role, step, index, self.is_concurrent(), repeats_of))
        return self.lasting[key].fault if key in self.lasting else None

    def mark_concurrent(self) -> None:
        """Say of the point that was just met that something else overlapped it, though nothing is under way now."""
        if self.is_exploring and self.trail and isinstance(point := self.trail[-1], FaultPoint):
            point.concurrent = True

    def shuffle_from(self, place: str, visit: int = 1) -> None:
        """Let a Shuffle at this place take effect. One can follow the start, or another fault."""
        for planned in self.unfired:
            if isinstance(planned.fault, Shuffle) and (planned.place, planned.visit) == (place, visit):
                self._fire(planned)
                self.on_shuffle(planned.fault, planned.at)

    def _fire(self, injection: Injection) -> None:
        self._waiting.remove(injection)
        self.fired.append(Fired(self.now(), injection))


def _is_offered(planned: Injection, offer: Offer) -> bool:
    return any(fault.name == planned.kind for fault in offer.faults)
