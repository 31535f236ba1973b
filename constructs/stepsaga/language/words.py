"""Description: the words that arrange steps. Wherever a step can stand, a list stands for a sequence."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stepsaga.language.steps import Names, caller


@dataclass(frozen=True, eq=False)
class Word:
    where: str = field(default_factory=caller, kw_only=True)


@dataclass(frozen=True, eq=False)
class Pivot(Word):
    step: object


@dataclass(frozen=True, eq=False)
class Parallel(Word):
    branches: tuple[object, ...]


@dataclass(frozen=True, eq=False)
class ForEach(Word):
    items: object
    body: object
    max_concurrency: int
    distributed: bool


@dataclass(frozen=True, eq=False)
class When(Word):
    condition: object
    then: object
    otherwise: object


@dataclass(frozen=True, eq=False)
class Attempt(Word):
    body: object
    on: Mapping[Any, object]


@dataclass(frozen=True, eq=False)
class End(Word):
    outcome: str


@dataclass(frozen=True, eq=False)
class Wait(Word):
    until: object


@dataclass(frozen=True, eq=False)
class Nested(Word):
    saga: Any
    name: str
    input: object
    compensate_after: object = None
    renamed_from: Names = ()


def pivot(step: object) -> Pivot:
    """The point of no return. If it is rejected the run goes back; otherwise it only goes forward."""
    return Pivot(step)


def parallel(*branches: object) -> Parallel:
    """Run the branches at once. They are compensated at once too, each in reverse."""
    return Parallel(branches)


def for_each(items: object, *body: object, max_concurrency: int = 10, distributed: bool = False) -> ForEach:
    """Run the body once for each item of a list. Only the items that began are compensated."""
    return ForEach(items, list(body), max_concurrency, distributed)


def when(condition: object, then: object, otherwise: object = None) -> When:
    """Choose by a condition on refs, or by a function whose parameters are filled by type."""
    return When(condition, then, () if otherwise is None else otherwise)


def attempt(*body: object, on: Mapping[Any, object]) -> Attempt:
    """On one of these errors, by class or by name, undo the body and take that error's path."""
    return Attempt(list(body), on)


def end(outcome: str) -> End:
    """Complete the run here, with this outcome. In a nested saga, go on with the parent."""
    return End(outcome)


def wait(until: object) -> Wait:
    """Pause for a timedelta, or for a ref to a timedelta, a number of seconds or a datetime."""
    return Wait(until)


def try_confirm_cancel(first: tuple[object, object], *more: tuple[object, object]) -> list[object]:
    """Run every try at once, then every confirm. Each pair is a try, which compensates as cancel, and a confirm.

    The first confirm is the pivot.
    """
    tries, confirms = zip(first, *more, strict=True)
    return [parallel(*tries) if more else tries[0], pivot(confirms[0]), *confirms[1:]]
