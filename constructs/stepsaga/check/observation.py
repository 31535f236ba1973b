"""Check: takes apart what `observe` returns, so that two observations can be compared part by part."""

import copy
import dataclasses
import reprlib
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Set, ValuesView
from typing import Any

from pydantic import BaseModel

Part = tuple[Any, ...]
Observation = dict[Part, Any]

_ABSENT: Any = object()
_short = reprlib.Repr()
_short.maxstring = _short.maxother = 80
brief = _short.repr


@dataclasses.dataclass(frozen=True)
class _Member:
    """A member of a list or a set. Parallel branches may add members in any order, so only counts are compared."""

    value: Any
    shown: str = dataclasses.field(compare=False)


def parts_of(value: Any, path: Part = ()) -> Observation:
    """Flatten a value into its leaves, each under the path of keys that leads to it."""
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping | tuple):
        members = value.items() if isinstance(value, Mapping) else enumerate(value)
        return {part: leaf for key, inner in members for part, leaf in parts_of(inner, (*path, key)).items()}
    if isinstance(value, list | Set | ValuesView | Iterator):
        return dict(Counter((*path, _Member(_frozen(member), brief(member))) for member in value))
    return {path: copy.deepcopy(value)}


def _frozen(value: Any) -> Any:
    parts = parts_of(value)
    return frozenset((part, leaf if isinstance(leaf, Hashable) else repr(leaf)) for part, leaf in parts.items())


def differences(expected: Observation, found: Observation) -> list[Part]:
    return [part for part in {**expected, **found} if expected.get(part, _ABSENT) != found.get(part, _ABSENT)]


def describe(parts: Iterable[Part], expected: Observation, found: Observation) -> str:
    lines = [_difference(part, expected, found) for part in parts]
    return "; ".join(lines[:3]) + (f"; and {len(lines) - 3} more" if len(lines) > 3 else "")


def _difference(part: Part, expected: Observation, found: Observation) -> str:
    where = "observe()" + "".join(f"[{key!r}]" for key in part if not isinstance(key, _Member))
    if part and isinstance(part[-1], _Member):
        return f"{where} holds {found.get(part, 0)} of {part[-1].shown}, not {expected.get(part, 0)}"
    now, due = (brief(side[part]) if part in side else "absent" for side in (found, expected))
    return f"{where} is {now}, and should be {due}"
