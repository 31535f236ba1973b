"""Description and runtime: the fields of models, dataclasses and TypedDicts, and the members of unions."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, NotRequired, Required, TypeVar, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, JsonValue, PydanticUserError, TypeAdapter

T = TypeVar("T")


def cached_by_class(function: Callable[[type], T]) -> Callable[[type], T]:
    """Return `functools.cache(function)`, typed so that mypy accepts a class as the argument."""
    return cache(function)


@cache
def adapter(annotation: Any) -> TypeAdapter[Any]:
    """Return pydantic's validator and serializer for a type. Building them is slow, so it is done once."""
    return TypeAdapter(annotation)


def core_nodes(annotation: Any) -> Iterator[dict[str, Any]]:
    """Yield each part of the schema by which pydantic validates a type, the outermost first."""
    pending: list[Any] = [adapter(annotation).core_schema]
    for part in pending:
        if isinstance(part, list | tuple):
            pending += part
        elif isinstance(part, dict) and isinstance(part.get("type"), str):
            yield part
            pending += [inner for key, inner in part.items() if key not in ("serialization", "metadata", "default")]
        elif isinstance(part, dict):  # This maps names to fields, and a field may have any name.
            pending += part.values()


def core_fields(node: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the fields that a node of `core_nodes` declares, by name."""
    fields = node.get("fields") or {}
    if isinstance(fields, dict):
        return fields
    # A dataclass's schema lists its fields twice, once only by their names.
    return {field["name"]: field for field in fields if isinstance(field, dict)}


def has_fields(annotation: Any) -> bool:
    """Return whether a type is a pydantic model, a dataclass or a TypedDict."""
    if not isinstance(annotation, type):
        return False
    is_typed_dict = hasattr(annotation, "__required_keys__")
    return issubclass(annotation, BaseModel) or dataclasses.is_dataclass(annotation) or is_typed_dict


def is_root_model(thing: object) -> bool:
    """Return whether a class or a value is a RootModel. Importing that class would slow every cold start."""
    return getattr(thing, "__pydantic_root_model__", False) is True


@cached_by_class
def field_types(kind: type) -> dict[str, Any]:
    """Return the declared type of each field of a class for which `has_fields` holds."""
    if issubclass(kind, BaseModel):
        return {name: field.annotation for name, field in kind.model_fields.items()}
    try:
        hints = get_type_hints(kind)
    except NameError:  # pydantic also finds names that are local to the function which defined the class.
        hints = dict.fromkeys(kind.__annotations__, Any)
    names = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else hints
    return {name: hints.get(name, Any) for name in names}


@cached_by_class
def json_names(kind: type) -> dict[str, str]:
    """Return the key under which each field of a class is stored, which is its alias if it has one."""
    names, aliases = field_types(kind), {}
    if hasattr(kind, "__pydantic_fields__"):
        aliases = {name: field.serialization_alias for name, field in kind.__pydantic_fields__.items()}
    else:
        # A plain dataclass or a TypedDict has its aliases only in the schema that pydantic builds for it.
        with suppress(PydanticUserError):
            every = map(core_fields, core_nodes(kind))
            fields = next((fields for fields in every if fields.keys() == names.keys()), {})
            aliases = {name: field.get("serialization_alias") for name, field in fields.items()}
    return {name: aliases.get(name) or name for name in names}


@cache
def alternatives(annotation: Any) -> tuple[Any, ...]:
    """Return the types that a value may have: the members of a union, without aliases and `Annotated` metadata."""
    origin = get_origin(annotation)
    if annotation in (object, JsonValue) or isinstance(annotation, TypeVar):
        return (Any,)
    if origin in (Union, UnionType):
        return tuple(kind for member in get_args(annotation) for kind in alternatives(member))
    if origin in (Annotated, Required, NotRequired):
        return alternatives(get_args(annotation)[0])
    if type(annotation).__name__ == "TypeAliasType":
        return alternatives(annotation.__value__)
    if hasattr(annotation, "__supertype__"):
        return alternatives(annotation.__supertype__)
    return (NoneType if annotation is None else annotation,)
