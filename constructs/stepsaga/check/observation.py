"""Check: takes apart what `observe` returns, so that two observations can be compared part by part."""

import copy
import dataclasses
import math
import re
import reprlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Set, ValuesView
from decimal import Decimal
from enum import Enum
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel

Part = tuple[Any, ...]
Observation = dict[Part, Any]
Changes = dict[Part, tuple[Any, Any]]
"""For each part that changed, its value before and after."""

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 80
brief = _short.repr


class _Marker(Enum):
    ABSENT = "absent"
    NAN = "nan"
    """Stands for a float that is not a number, which would never equal itself."""
    CYCLE = "..."

    def __repr__(self) -> str:
        return self.value


ABSENT = _Marker.ABSENT


@dataclasses.dataclass(frozen=True)
class Member:
    """A member of a list or a set. Parallel branches may add members in any order, so only counts are compared."""

    parts: frozenset[tuple[Part, Any]]
    shown: str = dataclasses.field(compare=False)


def parts_of(value: Any, path: Part = (), within: tuple[int, ...] = ()) -> Observation:
    """Flatten a value into its leaves, each under the path of keys that leads to it.

    `within` has the ids of the values that hold this one, because objects may refer back to their owners.
    """
    if value is None or type(value) in (str, int, bool):
        return {path: value}
    if isinstance(value, float):
        return {path: _without_rounding_error(value)}
    if id(value) in within:
        return {path: _Marker.CYCLE}
    within = (*within, id(value))
    if (members := _keyed_members(value)) is not None:
        return {part: leaf for key, inner in members for part, leaf in parts_of(inner, (*path, key), within).items()}
    if isinstance(value, list | Set | ValuesView | Iterator):
        return dict(Counter((*path, Member(_frozen(member, within), _shown(member))) for member in value))
    return {path: copy.deepcopy(value)}


def _without_rounding_error(value: float) -> float | _Marker:
    """Keep 14 digits and 8 decimal places. That shows a cent in a hundred billion, and hides 0.1 + 0.2 - 0.3."""
    return _Marker.NAN if math.isnan(value) else round(float(f"{value:.14g}"), 8)


def _keyed_members(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """Return the members of a value that has keys, positions or attributes."""
    if isinstance(value, Counter) or (
        isinstance(value, defaultdict) and value.default_factory in (int, float, Decimal)
    ):
        # In these a missing key reads as zero. In any other dict a zero may be real, such as the number of a seat.
        return [(key, count) for key, count in value.items() if parts_of(count) != {(): 0}]
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, tuple):
        return enumerate(value)
    if isinstance(value, BaseModel):
        return dict(value).items()
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    # A copy of an object that has no `==` of its own would equal nothing.
    is_plain = not defines(type(value), "__eq__") and not callable(value) and not isinstance(value, Enum | Iterator)
    if isinstance(value, SimpleNamespace) or (is_plain and hasattr(value, "__dict__")):
        return [*vars(value).items()]
    return None


def _shown(member: Any) -> str:
    """Python's default repr has only an address, which says nothing and differs in every scenario."""
    if defines(type(member), "__repr__") or not hasattr(member, "__dict__"):
        return brief(member)
    return f"{type(member).__name__}({brief(vars(member))})"


def defines(kind: type, method: str) -> bool:
    return any(method in vars(base) for base in kind.__mro__[:-1])


def _frozen(value: Any, within: tuple[int, ...]) -> frozenset[tuple[Part, Any]]:
    parts = parts_of(value, (), within)
    return frozenset((part, leaf if isinstance(leaf, Hashable) else repr(leaf)) for part, leaf in parts.items())


def differences(expected: Observation, found: Observation) -> list[Part]:
    return [part for part in {**expected, **found} if expected.get(part, ABSENT) != found.get(part, ABSENT)]


def changes_between(before: Observation, after: Observation) -> Changes:
    return {part: (before.get(part, ABSENT), after.get(part, ABSENT)) for part in differences(before, after)}


def member_at(part: Part) -> Member | None:
    """Return the member of a list or a set that this part counts, if it counts one."""
    return part[-1] if part and isinstance(part[-1], Member) else None


def areas_of(parts: Iterable[Part]) -> frozenset[str]:
    """Return the first key of each part, if it is a name such as `payments`. An id would differ with every input."""
    keys = (part[0] for part in parts if part)
    return frozenset(key for key in keys if isinstance(key, str) and re.fullmatch(r"[A-Za-z_ ]+", key))


def describe(parts: Iterable[Part], expected: Observation, found: Observation) -> str:
    lines = [_difference(part, expected, found) for part in parts]
    return "; ".join(lines[:3]) + (f"; and {len(lines) - 3} more" if len(lines) > 3 else "")


def _difference(part: Part, expected: Observation, found: Observation) -> str:
    where = "observe()" + "".join(f"[{key!r}]" for key in part if not isinstance(key, Member))
    if member := member_at(part):
        return f"{where} holds {found.get(part, 0)} of {member.shown}, not {expected.get(part, 0)}"
    now, due = (brief(side.get(part, ABSENT)) for side in (found, expected))
    return f"{where} is {now}, and should be {due}"
