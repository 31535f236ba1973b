"""Check: what the search needs from a system under test. Nothing here knows about sagas."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

from stepsaga.local.faults.base import Fault, FaultPoint, Faults, Offer, id_of
from stepsaga.local.faults.scenario import ScenarioTracker

__all__ = ["Fault", "Faults", "Finding", "Offer", "ScenarioTracker", "SystemUnderTest", "Trial", "id_of"]


class Finding(NamedTuple):
    """A rule that a run broke."""

    rule: str
    step: str
    """Where the cause is. With the rule, it tells one cause from another."""
    message: str
    risk: bool = False
    """Whether the harm rests on how a downstream service behaves. It is then reported as a risk, not a violation."""


@dataclass
class Trial:
    """One run of one scenario. A system may return a subclass that holds more."""

    faults: Faults = ()
    """The faults that struck, in that order."""
    unfired: Faults = ()
    """The faults whose place the run never came to."""
    finding: Finding | None = None
    """The verdict, which is None if the run broke no rule."""
    trail: list[FaultPoint | bytes] = field(default_factory=list)
    """If it explored, the points that it passed after its last fault.

    Between them may stand digests of the system's whole state. Two runs with an equal digest must go on alike from
    there, so the search for pairs explores only one of them.
    """


T_co = TypeVar("T_co", bound=Trial, covariant=True)


class SystemUnderTest(Protocol[T_co]):
    """Something that can be run again and again under faults. `ScenarioTracker` does a run's bookkeeping."""

    @property
    def can_shuffle(self) -> bool:
        """Whether it obeys `Shuffle`, at the start and after any other fault."""

    @property
    def loop_name(self) -> str:
        """What the notes of a search call a loop, such as `for_each`."""

    def run(self, faults: Faults, explore: bool) -> T_co:
        """Run one scenario from a fresh state, and judge it. The same faults must give the same trial."""


class Likeness(Protocol):
    """Leaves out of one search the scenarios that would only repeat what others show."""

    def may_repeat(self, faults: Faults) -> bool:
        """Return whether this scenario is of a kind that may be left out."""

    def batches(self, scenarios: list[Faults], trial: Callable[[Faults], Any]) -> Iterator[list[Faults]]:
        """Yield those that are worth running. It is given the single faults, and then the pairs.

        A batch may depend on the `trial` of any scenario in an earlier one.
        """
