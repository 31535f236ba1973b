"""Protocol: the base class of everything that is written into a definition, and its conversion to and from JSON.

These are not pydantic models or dataclasses, because a function imports some fifty of them at every cold start, and
both kinds generate code when they are defined. A class's types are resolved when it is first parsed.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from inspect import get_annotations
from types import MappingProxyType, NoneType, UnionType
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform, get_args, get_origin, get_type_hints

W = TypeVar("W", bound="Wire")

EMPTY: Mapping[str, Any] = MappingProxyType({})
"""The default of a field that holds a mapping."""

_Reader = Callable[[Any], Any] | None
"""Turns a field's JSON into its value. None if the two are the same."""

_SCALARS = frozenset({NoneType, bool, int, float, str})
# Large sagas pass through these tens of thousands of times, and `str | int` would be built anew each time.
_MAPPINGS, _SEQUENCES = (dict, MappingProxyType), (list, tuple)
_REQUIRED: Any = object()


@dataclass_transform(frozen_default=True)
class Wire:
    """An immutable value that is written as a JSON object. A subclass declares its fields as a dataclass does.

    A field at its default is left out of the JSON. A key that is no field is ignored, as it comes from a newer release.
    """

    fields: ClassVar[tuple[str, ...]] = ()
    _field_set: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls) -> None:
        origins: dict[str, Any] = {name: get_origin(kind) for name, kind in get_annotations(cls).items()}
        cls.fields = (*(name for name, origin in origins.items() if origin is not ClassVar), *cls.fields)
        cls._field_set = frozenset(cls.fields)

    def __init__(self, *values: Any, **named: Any) -> None:
        if not self._field_set.issuperset(named):
            raise TypeError(f"{type(self).__name__} has no field {min(named.keys() - self._field_set)!r}")
        self.__dict__ = dict(zip(self.fields, values, strict=False), **named) if values else named

    @classmethod
    def parse(cls, data: Mapping[str, Any]) -> Self:
        """Read what `data()` wrote. Raises KeyError if a field that has no default is missing."""
        value = object.__new__(cls)
        fields = value.__dict__
        for name, read, is_required in cls._readers():
            if is_required or name in data:
                fields[name] = read(data[name]) if read else data[name]
        return value

    def data(self) -> dict[str, Any]:
        """Return this value as plain JSON."""
        written, given = {}, self.__dict__
        for name, default in self._defaults():
            if name in given:
                if (value := given[name]).__class__ not in _SCALARS:
                    value = value.data() if isinstance(value, Wire) else _plain(value)
                if value != default:
                    written[name] = value
        return written

    def replace(self, **changes: Any) -> Self:
        """Return a copy in which the fields in `changes` have other values."""
        return type(self)(**self.__dict__ | changes)

    def find(self, kind: type[W] | tuple[type[W], ...]) -> list[W]:
        """List every value of the class or classes `kind` in this one, at any depth and including itself."""
        return find_in([self], kind)

    @classmethod
    @cache
    def _defaults(cls) -> list[tuple[str, Any]]:
        """List each field with its default as plain JSON."""
        return [(name, _plain(getattr(cls, name)) if hasattr(cls, name) else _REQUIRED) for name in cls.fields]

    @classmethod
    @cache
    def _readers(cls) -> list[tuple[str, _Reader, bool]]:
        hints = get_type_hints(cls)
        return [(name, _reader(hints[name]), default is _REQUIRED) for name, default in cls._defaults()]

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(_same(getattr(self, n), getattr(other, n)) for n in self.fields)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.__dict__.items())})"


def find_in(values: Iterable[Any], kind: type[W] | tuple[type[W], ...]) -> list[W]:
    """List every value of the class or classes `kind` among `values`, at any depth."""
    found, unseen = [], list(values)
    for value in unseen:
        if isinstance(value, Wire):
            if isinstance(value, kind):
                found.append(value)
            value = value.__dict__.values()
        elif isinstance(value, _MAPPINGS):
            value = value.values()
        elif not isinstance(value, _SEQUENCES):
            continue
        for member in value:
            if member and member.__class__ not in _SCALARS:
                unseen.append(member)
    return found


def _same(one: Any, other: Any) -> bool:
    return bool(list(one) == list(other) if isinstance(one, list | tuple) and other is not None else one == other)


def _plain(value: Any) -> Any:
    if isinstance(value, Wire):
        return value.data()
    if isinstance(value, _MAPPINGS):
        return {key: _plain(member) for key, member in value.items()} if value else {}
    if isinstance(value, _SEQUENCES):
        return [_plain(member) for member in value] if value else []
    return value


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
