"""Runtime: comparing a value with what was read back from its JSON, to find what the round trip changed.

Arriving as the declared type is no change: a subclass as its base, a time with its UTC offset in place of its zone,
and what is declared `Any` as plain JSON. `==` cannot decide this, since it takes 1 for True and ignores offsets.
"""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from stepsaga.serialization import types
from stepsaga.serialization.fields import alternatives, field_types, has_fields, is_root_model, json_names
from stepsaga.serialization.json_text import place

Path = tuple[str | int, ...]
Declared = tuple[Any, ...]
"""The types that a part of a value may have."""

_ANY = (Any,)
_SEQUENCES = (list, tuple, deque)
_SETS = (set, frozenset)
_ABSENT: Any = object()
_COLLISION = 'two of its keys are the same in JSON, as 1 and "1" are; give all keys one type'
_ALTERED = (
    "a serializer, exclude_if or a validator changes it on its way through JSON; "
    "remove the serializer or exclude_if, or if it is a validator, make it idempotent"
)


class Change(NamedTuple):
    """One part of a value that would not arrive as it was sent."""

    path: Path
    """Where the part is in the JSON."""
    cause: str
    exact: Any = None
    """The number or time that was sent, if storing it as it is may avoid the change."""
    only_as_model: bool = False
    """Whether the part is in a model that is declared `Any`, and changes only if it is read as that model again."""

    def __str__(self) -> str:
        return f"{place(self.path)}: {self.cause}"


def changes(annotation: Any, sent: Any, read: Any, as_models: bool = False) -> list[Change]:
    """List where a value that was read back differs from the one that was sent.

    Args:
        annotation: The type of both.
        sent: The value that was written.
        read: What was read from its JSON.
        as_models: Whether a model that is declared `Any` will later be read as a model again, and not as plain JSON.
    """
    found = _compare(alternatives(annotation), sent, read, ())
    return [change for change in found if as_models or not change.only_as_model]


def colliding_keys(sent: Any, plain: Any) -> Change | None:
    """Find a mapping inside `sent` that lost a key in becoming the plain JSON `plain`."""
    found = [] if sent == plain else changes(Any, sent, plain)
    return next((change for change in found if change.cause == _COLLISION), None)


def _compare(declared: Declared, sent: Any, read: Any, path: Path) -> Iterator[Change]:
    if sent is read or isinstance(sent, Iterator):  # Writing an iterator used it up, so nothing is left to compare.
        return
    if isinstance(sent, float) and read is None and not math.isfinite(sent):
        yield Change(path, f"JSON has no {sent}")
    elif isinstance(read, BaseModel) or is_dataclass(read):
        yield from _compare_models(sent, read, path) if isinstance(sent, type(read)) else [_mistaken(sent, read, path)]
    elif type(sent) is not type(read) and type(sent) in _classes(declared) and Any not in declared:
        yield _mistaken(sent, read, path) if read is not None else _altered(sent, path)
    elif isinstance(sent, Mapping) and isinstance(read, Mapping):
        yield from _compare_mappings(declared, sent, read, path)
    elif isinstance(sent, _SETS) and isinstance(read, _SETS):
        yield from _compare_sets(_inside(declared, 0), sent, read, path)
    elif isinstance(sent, (_SEQUENCES, _SETS)) and isinstance(read, _SEQUENCES) and len(sent) == len(read):
        has_positions = isinstance(read, tuple)
        for position, (ours, theirs) in enumerate(zip(sent, read, strict=True)):
            yield from _compare(_inside(declared, position * has_positions), ours, theirs, (*path, position))
    elif Any in declared and (isinstance(sent, BaseModel) or is_dataclass(sent)):
        yield from _compare_with_plain(sent, read, path)
    elif not (_is_same(sent, read) or (Any in declared and _is_plain_form(sent, read))):
        yield _altered(sent, path)


def _compare_models(sent: Any, read: Any, path: Path) -> Iterator[Change]:
    kind = type(read)
    for name, key in json_names(kind).items():
        inside = path if is_root_model(read) else (*path, key)
        ours, theirs = getattr(sent, name, None), getattr(read, name, None)
        found = list(_compare(alternatives(field_types(kind)[name]), ours, theirs, inside))
        if found and getattr(getattr(kind, "__pydantic_fields__", {}).get(name), "exclude", False):
            found = [Change(inside, "the field has exclude=True, so its value would be lost")]
        yield from found
    if not isinstance(read, BaseModel):
        return
    if read.model_extra is not None:
        subclass_fields = json_names(type(sent)).values()
        extra = {key: inner for key, inner in read.model_extra.items() if key not in subclass_fields}
        yield from _compare_mappings(_ANY, sent.model_extra or {}, extra, path)
    for name in kind.__private_attributes__:
        if not _is_same_private(getattr(sent, name, _ABSENT), getattr(read, name, _ABSENT)):
            yield Change((*path, name), "a private attribute is not stored, so its value would be lost; use a field")


def _compare_mappings(
    declared: Declared, sent: Mapping[Any, Any], read: Mapping[Any, Any], path: Path
) -> Iterator[Change]:
    if len(sent) != len(read):
        yield Change(path, _ALTERED if all(type(key) is str for key in sent) else _COLLISION)
        return
    for (key, ours), (read_key, theirs) in zip(sent.items(), read.items(), strict=True):
        if isinstance(key, str) and key in read:  # A TypedDict may have its keys in another order.
            theirs = read[key]
        elif Any not in (keys := _inside(declared, None)):
            yield from (Change(path, f"a key: {change.cause}") for change in _compare(keys, key, read_key, path))
        yield from _compare(_inside(declared, str(key)), ours, theirs, (*path, str(key)))


def _compare_sets(declared: Declared, sent: Any, read: Any, path: Path) -> Iterator[Change]:
    twins = {member: member for member in read}
    if len(sent) != len(read):
        yield Change(path, "it would lose a member, since two of them are the same in JSON; give all members one type")
    elif Any not in declared:
        for member in sent:
            # A member has no place in the JSON that is known here, so it cannot be stored another way.
            found = _compare(declared, member, twins.get(member), path)
            yield from (Change(path, f"a member: {change.cause}") for change in found)


def _compare_with_plain(sent: Any, read: Any, path: Path) -> Iterator[Change]:
    """A model that is declared `Any` arrives as plain JSON, which must still hold all that its fields did."""
    try:
        again = types.read(type(sent), to_json(read).decode())
        # Two different models with the same JSON prove a loss. Otherwise the JSON may only be in another unit.
        is_lost = from_json(to_json(again, by_alias=True, round_trip=True)) == read
    except Exception:  # Some models are only ever written, and their validators may raise anything. That shows no loss.
        return
    yield from (change._replace(only_as_model=not is_lost) for change in _compare_models(sent, again, path))


@cache
def _classes(declared: Declared) -> tuple[Any, ...]:
    return tuple(get_origin(kind) or kind for kind in declared)


def _inside(declared: Declared, part: str | int | None) -> Declared:
    """Return the types of a container's member: the one under a key, the one at a position, or for None, a key."""
    found: Declared = ()
    for kind in declared:
        arguments = [argument for argument in get_args(kind) if argument is not ...]
        if has_fields(kind) and isinstance(part, str):
            found += alternatives(field_types(kind).get(part, Any))
        elif arguments:
            position = -1 if isinstance(part, str) else min(part or 0, len(arguments) - 1)
            found += alternatives(arguments[position])
        elif kind in (Any, dict, list, tuple, set, frozenset):
            found += _ANY
    return found or _ANY


def _is_same(sent: Any, read: Any) -> bool:
    if isinstance(sent, datetime | time) and isinstance(read, datetime | time):
        # Not `==`, by which a time in the hour that a zone repeats differs from the same time with an offset.
        return (sent.replace(tzinfo=None), sent.utcoffset()) == (read.replace(tzinfo=None), read.utcoffset())
    if isinstance(sent, float | Decimal) and isinstance(read, float | Decimal) and type(sent) is not type(read):
        return Decimal(str(sent)) == Decimal(str(read))
    if _has_no_equality(sent) and type(sent) is type(read):
        return getattr(sent, "__dict__", None) == getattr(read, "__dict__", None)
    return bool(sent == read or (sent != sent and read != read))  # NaN is not equal to itself.


def _is_same_private(sent: Any, read: Any) -> bool:
    """A lock or a client that each instance makes for itself is no part of the value."""
    is_own = sent is not _ABSENT and type(sent) is type(read) and _has_no_equality(sent)
    return is_own or bool(sent == read)


def _has_no_equality(value: Any) -> bool:
    kind: Any = type(value)
    return kind.__eq__ is object.__eq__


def _is_plain_form(sent: Any, read: Any) -> bool:
    """Return whether `read` can be the plain JSON of a value that JSON has no type for, such as a time."""
    if isinstance(sent, Decimal):
        return str(sent) == str(read)
    if isinstance(sent, float):
        return not math.isfinite(sent)
    return type(sent) not in (str, int, bool, dict, list, type(None))


def _mistaken(sent: Any, read: Any, path: Path) -> Change:
    ours, theirs = type(sent).__name__, type(read).__name__
    advice = "declare one type, or wrap each in a model with a Literal field"
    return Change(path, f"{ours} would be read back as {theirs}, since their JSON is alike; {advice}")


def _altered(sent: Any, path: Path) -> Change:
    # Any other change may be meant to hide something, such as a card number, which must then not be stored in full.
    return Change(path, _ALTERED, sent if isinstance(sent, int | float | Decimal | date | time | timedelta) else None)
