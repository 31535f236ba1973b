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

from stepsaga.serialization.fields import adapter, alternatives, field_types, has_fields, json_names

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


def cases(annotation: Any, path: tuple[str | int, ...] = ()) -> Iterator[Case]:
    """Yield a case for each member of each union in a type, and for each field. A type that is unknown here has none.

    Args:
        annotation: The type.
        path: The JSON keys that lead to the only part whose cases are wanted.
    """
    return _Sampler(path).cases(annotation, vary=True)


class _Sampler:
    """Varies the fields of each class once, however often it occurs, so that the cases do not multiply with depth."""

    def __init__(self, path: tuple[str | int, ...]) -> None:
        self._path = list(path)
        self._varied: set[type] = set()
        self._required: dict[type, dict[str, Any]] = {}
        self._open: list[Any] = []

    def cases(self, annotation: Any, vary: bool) -> Iterator[Case]:
        for kind in alternatives(annotation):
            if kind not in self._open:  # A recursive type ends here.
                self._open.append(kind)
                found = list(filter(None, self._cases_of(kind, vary)))
                self._open.pop()
                yield from found

    def _cases_of(self, kind: Any, vary: bool) -> Iterator[Case]:
        origin, arguments = get_origin(kind), get_args(kind)
        if origin is Literal:
            yield list(arguments)
        elif origin in (dict, abc.Mapping) and arguments:
            keys, values = (list(self.cases(argument, vary)) for argument in arguments)
            if keys and values:
                yield from ([{key: values[0][0]} for key in case] for case in keys)
                yield from ([{keys[0][0]: value} for value in case] for case in values)
        elif origin in _COLLECTIONS and arguments and (origin is not tuple or arguments[-1] is ...):
            for case in self.cases(arguments[0], vary):
                with suppress(TypeError):  # A set's members must be hashable.
                    yield [_COLLECTIONS[origin]([value]) for value in case]
        elif isinstance(kind, type) and issubclass(kind, Enum):
            yield list(kind)
        elif has_fields(kind):
            yield from self._cases_with_fields(kind, vary)
        else:
            yield _SCALARS.get(kind, [])

    def _cases_with_fields(self, kind: type, vary: bool) -> Iterator[Case]:
        """Vary one field at a time, and give the other required fields their first sample."""
        names = json_names(kind)
        if kind not in self._required:
            declared = getattr(kind, "__pydantic_fields__", {})
            required = [name for name in names if name not in declared or declared[name].is_required()]
            firsts = {name: next(self._field_cases(kind, name, vary=False), None) for name in required}
            self._required[kind] = {name: case[0] for name, case in firsts.items() if case}
        others = self._required[kind]
        on_path = [name for name, key in names.items() if key in self._path]
        if not vary or (kind in self._varied and not on_path):
            yield valid(kind, [others])
            return
        self._varied.add(kind)
        for name in on_path or names:
            for case in self._field_cases(kind, name, vary):
                yield valid(kind, [{**others, name: value} for value in case])

    def _field_cases(self, kind: type, name: str, vary: bool) -> Iterator[Case]:
        field = getattr(kind, "__pydantic_fields__", {}).get(name)
        if field and field.exclude:  # Such a field is often never given a value, and then loses none.
            return
        for case in self.cases(field_types(kind)[name], vary):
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
