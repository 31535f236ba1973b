"""Description: making up ordinary values of a type, with which its round trip is tried before any run."""

from collections import abc
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin
from uuid import UUID

from pydantic import BaseModel

from stepsaga.serialization.fields import adapter, alternatives, field_types, has_fields

# They differ in case, length and precision, so that a serializer which suits some values finds one that suits it.
_SCALARS: dict[Any, list[Any]] = {
    str: ["ordinary text", "EUR", "4242424242424242", "ann@example.com"],
    bytes: [b"ordinary", b"YWJj"],
    int: [1200, 7, 0],
    float: [2.5, 100.0, 0.0],
    bool: [True, False],
    Decimal: [Decimal("59.90"), Decimal(100), Decimal(0)],
    datetime: [datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC), datetime(2020, 1, 2)],
    date: [date(2030, 1, 2), date(2020, 1, 2)],
    time: [time(3, 4)],
    timedelta: [timedelta(days=2), timedelta(seconds=90)],
    UUID: [UUID("8f14e45f-ceea-467f-a0e6-7b1c2d3e4f50")],
    NoneType: [None],
    Any: ["ordinary text", 7],
}
_COLLECTIONS = {list: list, abc.Sequence: list, set: set, frozenset: frozenset, tuple: tuple}

Case = list[Any]
"""Values that have the same member of each union, and differ only in their scalars."""


def cases(annotation: Any, inside: tuple[type, ...] = ()) -> Iterator[Case]:
    """Yield a case for each member of each union in a type, and for each field. A type that is unknown here has none.

    Args:
        annotation: The type.
        inside: The classes that contain it, at which a recursive type stops.
    """
    for kind in alternatives(annotation):
        yield from filter(None, _cases_of(kind, inside))


def _cases_of(kind: Any, inside: tuple[type, ...]) -> Iterator[Case]:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in inside:
        return
    if origin is Literal:
        yield list(arguments)
    elif origin in (dict, abc.Mapping) and arguments:
        keys, values = (list(cases(argument, (*inside, kind))) for argument in arguments)
        if keys and values:
            yield from ([{key: values[0][0]} for key in case] for case in keys)
            yield from ([{keys[0][0]: value} for value in case] for case in values[1:] or values)
    elif origin in _COLLECTIONS and arguments and (origin is not tuple or arguments[-1] is ...):
        for case in cases(arguments[0], (*inside, kind)):
            with suppress(TypeError):  # A set's members must be hashable.
                yield [_COLLECTIONS[origin]([value]) for value in case]
    elif isinstance(kind, type) and issubclass(kind, Enum):
        yield list(kind)
    elif has_fields(kind):
        yield from _cases_with_fields(kind, (*inside, kind))
    else:
        yield _SCALARS.get(kind, [])


def _cases_with_fields(kind: type, inside: tuple[type, ...]) -> Iterator[Case]:
    """Vary one field at a time, and give the other required fields their first sample."""
    fields = {name: list(_field_cases(kind, name, inside)) for name in field_types(kind)}
    is_model = issubclass(kind, BaseModel)
    declared = getattr(kind, "model_fields", {})
    others = {
        name: found[0][0] for name, found in fields.items() if found and (not is_model or declared[name].is_required())
    }
    for name, found in fields.items():
        for case in found:
            yield valid(kind, [{**others, name: value} for value in case])


def _field_cases(kind: type, name: str, inside: tuple[type, ...]) -> Iterator[Case]:
    field = getattr(kind, "__pydantic_fields__", {}).get(name)
    if field and field.exclude:  # Such a field is often never given a value, and then loses none.
        return
    for case in cases(field_types(kind)[name], inside):
        if field and field.metadata:
            constrained = Annotated[field.annotation, *field.metadata]  # type: ignore[name-defined]
            case = [value for value in case if valid(constrained, [value])]
        if case:
            yield case


def valid(annotation: Any, candidates: list[Any]) -> Case:
    """Return, as values of the type `annotation`, those of `candidates` that its validators accept."""
    accepted = []
    for candidate in candidates:
        with suppress(Exception):  # A user's validator may raise anything at a value that was made up.
            accepted.append(adapter(annotation).validate_python(candidate, by_alias=True, by_name=True))
    return accepted
