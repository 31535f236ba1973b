"""Protocol: the base class of everything that is written into a definition, and its conversion to and from JSON.

These are not pydantic models or dataclasses, because a function imports some fifty of them at every cold start, and
either kind takes about half a millisecond to define. A class's annotations are first read when it is first parsed.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from inspect import get_annotations
from types import MappingProxyType, NoneType, UnionType
from typing import Any, ClassVar, Self, TypeVar, cast, dataclass_transform, get_args, get_origin, get_type_hints

W = TypeVar("W", bound="Wire")

EMPTY: Mapping[str, Any] = MappingProxyType({})
"""The default of a field that holds a mapping."""


@dataclass_transform(frozen_default=True)
class Wire:
    """An immutable value that is written as a JSON object. A subclass declares its fields as a dataclass does.

    A field at its default is left out of the JSON. A key that is no field is ignored, as it comes from a newer release.
    """

    fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        origins: dict[str, Any] = {name: get_origin(kind) for name, kind in get_annotations(cls).items()}
        cls.fields = (*(name for name, origin in origins.items() if origin is not ClassVar), *cls.fields)

    def __init__(self, *values: Any, **named: Any) -> None:
        if unknown := named.keys() - self.fields:
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)!r}")
        self.__dict__ = dict(zip(self.fields, values, strict=False), **named)

    @classmethod
    def parse(cls, data: Mapping[str, Any]) -> Self:
        """Read what `data()` wrote. Raises KeyError if a field that has no default is missing."""
        value = object.__new__(cls)
        for name, read, is_required in _readers(cast(Any, cls)):
            if is_required or name in data:
                value.__dict__[name] = read(data[name]) if read else data[name]
        return value

    def data(self) -> dict[str, Any]:
        """Return this value as plain JSON."""
        kind, given = type(self), self.__dict__
        written = {name: _plain(given[name]) for name in self.fields if name in given}
        return {name: v for name, v in written.items() if not hasattr(kind, name) or v != _plain(getattr(kind, name))}

    def replace(self, **changes: Any) -> Self:
        """Return a copy in which the fields in `changes` have other values."""
        return type(self)(**self.__dict__ | changes)

    def find(self, kind: type[W]) -> Iterator[W]:
        """Yield every value of the class `kind` in this one, at any depth and including itself."""
        if isinstance(self, kind):
            yield self
        for value in self.__dict__.values():
            members = value.values() if isinstance(value, Mapping) else value
            for member in members if isinstance(value, Mapping | list | tuple) else [value]:
                if isinstance(member, Wire):
                    yield from member.find(kind)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(_same(getattr(self, n), getattr(other, n)) for n in self.fields)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.__dict__.items())})"


def _same(one: Any, other: Any) -> bool:
    return bool(list(one) == list(other) if isinstance(one, list | tuple) and other is not None else one == other)


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Wire):
        return value.data()
    if isinstance(value, list | tuple):
        return [_plain(member) for member in value]
    return {key: _plain(member) for key, member in value.items()}


_Reader = Callable[[Any], Any] | None
"""Turns a field's JSON into its value. None if the two are the same."""


@cache
def _readers(kind: Any) -> list[tuple[str, _Reader, bool]]:
    hints = get_type_hints(kind)
    return [(name, _reader(hints[name]), not hasattr(kind, name)) for name in kind.fields]


def _reader(annotation: Any) -> _Reader:
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is None:
        return annotation.parse if isinstance(annotation, type) and issubclass(annotation, Wire) else None
    if origin is UnionType:
        # Only `T | None` may hold other values. None is then the default, and is never written.
        return _reader(next(member for member in members if member is not NoneType))
    if (read := _reader(members[-1])) is None:
        return None
    if origin is Sequence:
        return lambda data: [read(member) for member in data]
    return lambda data: {key: read(member) for key, member in data.items()}
