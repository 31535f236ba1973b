"""Faults: what a fault, a fault point and a scenario are. Nothing here knows about sagas."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

NO_FAULTS = "no faults"
START = "start"
"""The name of the place at which every run begins."""


class Fault:
    """One way in which something can go wrong. Two faults are equal if they have the same class and arguments.

    The class attributes tell the search and the oracle how to treat the fault.
    """

    harmless: ClassVar[bool] = False
    """It spends no attempt, and must not change how a run ends."""
    lasting: ClassVar[bool] = False
    """In a scenario it strikes every attempt from then on, until the run is stuck and its faults are lifted."""
    once: ClassVar[bool] = False
    """In `fail={step: fault}` it strikes only the first attempt."""
    races: ClassVar[bool] = False
    """It sets two things going at once, so it is worth trying in more than one order."""
    route: ClassVar[int | None] = None
    """It leads a run to places that it would not otherwise reach. Of two routes to a place, the lower is used."""
    passes: ClassVar[bool] = False
    """It costs one attempt at most and is then over, so a good run that has attempts left must stay good."""
    hidden_state: ClassVar[bool] = False
    """It leaves something that neither the journal nor the run's calls show, so its run is like no other."""

    @property
    def without_effect(self) -> Fault | None:
        """For a fault that fails a step after some effect, the one that fails it in the same way before any."""
        return None

    @property
    def kind(self) -> str:
        """The name without any argument, such as `Raise`."""
        return type(self).__name__

    @property
    def name(self) -> str:
        """The name in a scenario's id, such as `Raise(SoldOut)`."""
        return self.kind

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"{self.kind}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


class Shuffle(Fault):
    """From this place on, each request to the journal takes a random time, which reorders things that run at once.

    Args:
        seed: Picks the order.
    """

    harmless = True

    def __init__(self, seed: int = 1) -> None:
        self.seed = seed

    @property
    def name(self) -> str:
        return f"Shuffle({self.seed})"


class Offer(NamedTuple):
    """The faults that can strike at a point."""

    paired: tuple[Fault, ...]
    alone: tuple[Fault, ...] = ()
    """Left out of the exhaustive pairs, because each is a variation on a paired fault or leaves no trace."""
    rare: tuple[Fault, ...] = ()
    """Further variations, for the random search and for `prune=False`."""

    @property
    def faults(self) -> tuple[Fault, ...]:
        return self.paired + self.alone + self.rare


@dataclass(frozen=True, slots=True)
class Injection:
    """One fault at one place. Two are equal if they read the same in a scenario's id.

    Attributes:
        fault: What goes wrong.
        place: Where, named by what happens there, such as `undo charge` or `write charge done`.
        visit: Which time that the run comes to the place, counted from 1.
        role: What the place is: `action`, `compensation`, `reply`, `journal`, `state` or `run`.
        step: The step that the place belongs to, or an empty string.
        index: The item of each loop that the place is in.
        kind: The fault's name, such as `CrashAfterEffect` or `Raise(SoldOut)`.
    """

    fault: Fault = field(compare=False)
    place: str
    visit: int = 1
    role: str = field(default="run", compare=False)
    step: str = field(default="", compare=False)
    index: tuple[int, ...] = field(default=(), compare=False)
    kind: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", self.fault.name)

    @property
    def at(self) -> str:
        """The place and the visit, which are unique within a run."""
        return self.place if self.visit == 1 else f"{self.place} #{self.visit}"

    def __str__(self) -> str:
        return f"{self.kind} at {self.at}"


Faults = tuple[Injection, ...]
"""A scenario: its faults, in the order in which they strike."""


def id_of(faults: Faults) -> str:
    return " + ".join(map(str, faults)) or NO_FAULTS


@dataclass(slots=True)
class FaultPoint:
    """A place that a run passed. It is named by what happens there, so that other faults do not rename it."""

    layer: str
    """Tells apart points that share a place, such as an invocation's delivery and the call inside it."""
    place: str
    visit: int
    offer: Offer
    role: str = "run"
    step: str = ""
    index: tuple[int, ...] = ()
    concurrent: bool = False
    """Whether anything else was under way."""
    repeats_of: str = ""
    """What the same point is called in every item of a loop, if it belongs to no step."""

    def struck_by(self, fault: Fault) -> Injection:
        return Injection(fault, self.place, self.visit, self.role, self.step, self.index)
