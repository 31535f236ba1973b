"""Check: the kinds of fault, the points at which they strike, and the names of scenarios."""

from typing import Literal, NamedTuple

from stepsaga.check.report import Injection, Role
from stepsaga.errors import SagaError

Faults = tuple[Injection, ...]
Family = Literal["start", "launch", "state", "delivery", "call", "write", "reply", "letter", "end"]

NO_FAULTS = "no faults"
START = "start"

HARMLESS = frozenset({"Throttle", "WriteRefused", "WriteReplyLost", "SlowWrite", "SecondExecution", "Shuffle"})
"""These spend no attempt, and may not change how a run ends."""
LASTING = frozenset({"Fail", "FailAfterEffect", "Raise", "Unreachable", "NoReply", "LateReply", "RejectReply"})
"""These strike every attempt from then on, until the run is stuck and is healed."""
ROUTES = ("Reject", "RejectReply", "Raise", "NoReply", "FailAfterEffect", "Fail")
"""These lead a run to places that it would not otherwise reach. Of two that lead to one place, the earlier is used."""
RACING = frozenset(
    {"Duplicate", "Cancel", "SecondExecution", "StartTwice", "Rival", "EarlyReply", "DuplicateReply", "RedriveAtOnce"}
)
"""These set two things going at once."""


class Offer(NamedTuple):
    """The kinds of fault that can strike at a point."""

    paired: tuple[str, ...]
    alone: tuple[str, ...] = ()
    """Left out of the exhaustive pairs, as each is a variation on a paired kind or leaves no trace."""
    rare: tuple[str, ...] = ()
    """Further variations, for the random search and for `prune=False`."""

    @property
    def kinds(self) -> tuple[str, ...]:
        return self.paired + self.alone + self.rare


class Point(NamedTuple):
    """A place that a run passed. It is named by what happens there, so other faults do not rename it."""

    family: Family
    name: str
    visit: int
    offer: Offer
    role: Role
    step: str
    item: tuple[int, ...]
    crowded: bool
    """Whether anything else was under way."""

    def struck_by(self, kind: str) -> Injection:
        return Injection(kind, place(self.name, self.visit), self.role, self.step, self.item)


def place(name: str, visit: int) -> str:
    return name if visit == 1 else f"{name} #{visit}"


def sort_of(kind: str) -> str:
    """`Raise` for `Raise(SoldOut)`."""
    return kind.partition("(")[0]


def detail_of(kind: str) -> str:
    return kind.partition("(")[2][:-1]


def shuffle(number: int, at: str = START) -> Injection:
    """From this place on, every journal call takes a time of its own, drawn from a seed."""
    return Injection(f"Shuffle({number})", at)


def id_of(faults: Faults) -> str:
    return " + ".join(map(str, faults)) or NO_FAULTS


def parse(scenario: str) -> Faults:
    parts = [] if scenario == NO_FAULTS else [part.strip().partition(" at ") for part in scenario.split(" + ")]
    if not all(at for _, _, at in parts):
        raise SagaError(f"{scenario!r} is not a scenario's id, such as 'Reject at ship + Late at undo charge'")
    return tuple(Injection(kind, at) for kind, _, at in parts)
