"""Compiler: the typed states that a plan is compiled to. `emit` turns them into States Language.

States refer to each other by name. A state may be changed until it is emitted, which is how an invocation comes to
record the external call before it, or to open the run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stepsaga.protocol.operations import Operation
from stepsaga.protocol.wire import Address, Opening

Json = dict[str, Any]

EVERYTHING = "States.ALL"
# The guide says that States.ALL does not catch this, and recordings show that it does. Naming it suits both.
TOO_LARGE = "States.DataLimitExceeded"

COMPLETED = ""
"""The `next` of the invocation that completes the run. A Succeed state after it would cost a transition."""

_LONGEST_NAME = 80


def error_names(*signals: type[Exception]) -> tuple[str, ...]:
    """Return the names by which Step Functions knows these signals."""
    return tuple([signal.__name__ for signal in signals])


class StateNames:
    """Hands out state names, which must be unique in the whole machine.

    Args:
        *reserved: The names that are taken from the start.
    """

    def __init__(self, *reserved: str) -> None:
        self._taken = set(reserved)

    def new(self, title: str) -> str:
        """Return `title`, shortened or numbered if it has to be."""
        name, number = title[:_LONGEST_NAME], 1
        while name in self._taken:
            number += 1
            name = f"{title[: _LONGEST_NAME - 6]} {number}"
        self._taken.add(name)
        return name


class Retrier(NamedTuple):
    """One entry of a state's `Retry`. Times are in seconds, and the defaults are those of States Language."""

    errors: tuple[str, ...]
    retries: int
    interval: int = 1
    backoff: float = 2
    max_delay: int | None = None
    jitter: bool = False


class Catcher(NamedTuple):
    """One entry of a state's `Catch`. It passes the state's input on, so a rollback loses none of its data."""

    errors: Sequence[str]
    next: str
    adds: tuple[str, str] | None = None
    """The name of a field to add to the input, and its JSONata expression."""
    keeps_first: bool = False
    """If the input already has that field, it is not replaced."""
    output: Any = None
    """What to pass on in place of the input."""


@dataclass(kw_only=True, slots=True)
class State:
    """Any state. Its `comment` tells someone who reads the definition what it does."""

    comment: str

    @property
    def exits(self) -> Sequence[str]:
        """The states that it leads to when it succeeds."""
        return ()


@dataclass
class Block:
    """The states of the machine, of one branch or of one loop body."""

    states: dict[str, State] = field(default_factory=dict)
    start: str = ""
    parked: str | None = None
    """Where runs can be parked: the state by which the block ends when it must wait."""


@dataclass(kw_only=True, slots=True)
class _WithNext(State):
    next: str

    @property
    def exits(self) -> Sequence[str]:
        return (self.next,)


@dataclass(kw_only=True, slots=True)
class Catching(_WithNext):
    """A state that can catch errors: a Task, a Parallel or a Map."""

    catchers: list[Catcher]


@dataclass(kw_only=True, slots=True)
class Invoke(Catching):
    """A Task that has one of our own functions perform an operation."""

    function: str
    """The function's placeholder."""
    operation: Operation
    timeout: int
    patient_retriers: list[Retrier]
    """For the errors that spend none of the user's attempts."""
    last_retrier: Retrier
    """For every other error, except those in `final` and the signals that a catcher names."""
    final: tuple[str, ...]
    waits_for_token: bool = False
    """The state hands over a task token, and waits for the `seconds` in its input in place of `timeout`."""
    counts_retries: bool = False
    """The function is told how often the state has been retried."""
    names_execution: bool = False
    """The function is told the execution's ARN."""
    names_machine: bool = False
    """The function is told the state machine's ARN."""
    opens: tuple[Address, Opening] | None = None
    """Set in the first state, whose input is the execution's."""


@dataclass(kw_only=True, slots=True)
class ExternalTask(Catching):
    """A Task that calls an existing Lambda or an AWS service."""

    resource: str
    fields: Json
    """Its `Arguments`, and whatever else is kept from a CDK task."""
    timeout: str
    output: Json


@dataclass(kw_only=True, slots=True)
class Parallel(Catching):
    branches: list[Block]
    output: Any


@dataclass(kw_only=True, slots=True)
class Map(Catching):
    """A Map over the item numbers that the state before it listed."""

    body: Block
    max_concurrency: int
    distributed: bool
    output: Any


@dataclass(kw_only=True, slots=True)
class Wait(_WithNext):
    """A wait for the `seconds` that the state before it gave."""


@dataclass(kw_only=True, slots=True)
class Choice(State):
    rules: list[tuple[str, str]]
    """Pairs of a JSONata condition and the state that it leads to."""
    default: str

    @property
    def exits(self) -> Sequence[str]:
        return (*(target for _, target in self.rules), self.default)


@dataclass(kw_only=True, slots=True)
class Succeed(State):
    """The end of a branch. An invocation that leads here ends the branch itself, which saves a transition."""

    output: Callable[[str], Any]
    """Gives the branch's output, from an expression for what reached its end."""


@dataclass(kw_only=True, slots=True)
class Fail(State):
    error: str
    cause: str


def states_in(definition: Json) -> Iterator[tuple[str, Json]]:
    """Yield every state of an emitted `definition` with its name, those in branches and loop bodies included."""
    for name, state in definition["States"].items():
        yield name, state
        for inner in state.get("Branches", ()) or filter(None, [state.get("ItemProcessor")]):
            yield from states_in(inner)
