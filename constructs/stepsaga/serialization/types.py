"""What the model and the runtime need to know about a user's annotations."""

import dataclasses
import inspect
from collections import abc
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cache, reduce
from operator import or_
from types import NoneType, UnionType
from typing import Annotated, Any, Optional, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from stepsaga.serialization.secrets import refuse_masked


@cache
def adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)


@cache
def schema_of(annotation: Any) -> str:
    return to_json(adapter(annotation).json_schema()).decode()


def core_nodes(annotation: Any) -> Iterator[dict[str, Any]]:
    """Each part of the schema by which pydantic validates a type."""
    pending: list[Any] = [adapter(annotation).core_schema]
    for part in pending:
        if isinstance(part, list | tuple):
            pending += part
        elif isinstance(part, dict) and isinstance(part.get("type"), str):
            yield part
            pending += [inner for key, inner in part.items() if key not in ("serialization", "metadata", "default")]
        elif isinstance(part, dict):  # Of fields, which may have any name.
            pending += part.values()


def read(annotation: Any, text: str) -> Any:
    return adapter(annotation).validator.validate_json(text, by_alias=True, by_name=True)


def write(annotation: Any, value: Any) -> str:
    """The JSON that `read` turns back into the value."""
    text = adapter(annotation).serializer.to_json(value, by_alias=True, round_trip=True, warnings="error")
    return refuse_masked(text.decode(), value)


def plain(text: str) -> Any:
    """Return stored JSON text as plain values, for a reader that has no model."""
    return from_json(text)


def complaint(error: BaseException) -> str:
    """Name each field that does not fit, without quoting its data."""
    if not isinstance(error, ValidationError):
        return str(error)
    found = error.errors(include_input=False, include_url=False)
    return "; ".join(f"{'.'.join(map(str, e['loc'])) or 'the value'}: {e['msg']}" for e in found[:20])


@cache
def hints(function: Callable[..., Any]) -> dict[str, Any]:
    """`x: T = None` means `T | None`."""
    found = get_type_hints(function, include_extras=True)
    may_be_none = {parameter.name for parameter in parameters(function) if parameter.default is None}
    return {name: optional(hint) if name in may_be_none else hint for name, hint in found.items()}


@cache
def parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    found = inspect.signature(function).parameters.values()
    return [p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


@cache
def split_optional(annotation: Any) -> tuple[Any, bool]:
    """`T | None` as `(T, True)`, without aliases and `Annotated` metadata."""
    if type(annotation).__name__ == "TypeAliasType":
        return split_optional(annotation.__value__)
    if get_origin(annotation) is Annotated:
        return split_optional(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType) and NoneType in get_args(annotation):
        rest = reduce(or_, [a for a in get_args(annotation) if a is not NoneType])
        return split_optional(rest)[0], True
    return annotation, False


def optional(annotation: Any) -> Any:
    # Not `| None`, which fails on an annotation that is no type, such as boto3.client.
    return annotation if annotation is Any else Optional[annotation]  # noqa: UP045


def item_type(annotation: Any) -> Any:
    """The type of a list's items, or None if it is not a list."""
    origin = get_origin(annotation) or annotation
    if annotation is not Any and origin not in (list, tuple, abc.Sequence):
        return None
    arguments = set(get_args(annotation)) - {...}
    return arguments.pop() if len(arguments) == 1 else Any


@cache
def fits(have: Any, want: Any) -> bool:
    """Whether a value of one type is what a parameter of the other asks for."""
    (have, may_lack), (want, may_be_none) = split_optional(have), split_optional(want)
    if may_lack and not may_be_none:
        return False
    if have == want:
        return True
    if get_origin(want) in (Union, UnionType):
        return any(fits(have, member) for member in get_args(want))
    if get_origin(have) and get_origin(want) and item_type(have) and item_type(want):
        return fits(item_type(have), item_type(want))
    return has_fields(have) and has_fields(want) and want in have.__mro__


def converts(have: Any, want: Any) -> bool:
    """Whether a bound value can be read as a parameter's type. What pydantic might accept passes."""
    (have, may_lack), (want, may_be_none) = split_optional(have), split_optional(want)
    if Any in (have, want):
        return True
    if may_lack and not may_be_none:
        return False
    shapes = {_shape(have), _shape(want)}
    return fits(have, want) or None in shapes or (len(shapes) == 1 and not has_fields(have)) or want is dict


def _shape(annotation: Any) -> str | None:
    if annotation in (int, float, Decimal):
        return "number"
    if has_fields(annotation):
        return "object"
    return "list" if item_type(annotation) else {str: "text", bool: "flag"}.get(annotation)


def has_fields(annotation: Any) -> bool:
    if not isinstance(annotation, type):
        return False
    is_typed_dict = hasattr(annotation, "__required_keys__")
    return issubclass(annotation, BaseModel) or dataclasses.is_dataclass(annotation) or is_typed_dict


def member(annotation: Any, part: str | int) -> tuple[str | int, Any]:
    """The JSON key and the type of a field or an element. Raises LookupError, saying what there is."""
    if isinstance(part, int) and item_type(annotation):
        return part, item_type(annotation)
    if annotation is Any or (get_origin(annotation) or annotation) in (dict, abc.Mapping):
        return str(part), (*get_args(annotation), Any, Any)[1]
    fields: dict[str | int, tuple[str, Any]] = {}
    if has_fields(annotation) and issubclass(annotation, BaseModel):
        stored = {name: f for name, f in annotation.model_fields.items() if not f.exclude}
        fields = {name: (f.serialization_alias or name, f.annotation) for name, f in stored.items()}
    elif has_fields(annotation):
        fields = {name: (name, kind) for name, kind in get_type_hints(annotation).items()}
    if part not in fields:
        known = f"; it has {', '.join(map(str, fields))}" if fields else ""
        raise LookupError(f"{show(annotation)} has no field {part!r}{known}")
    return fields[part]


def show(annotation: Any) -> str:
    if get_origin(annotation) in (Union, UnionType):
        return " | ".join(map(show, get_args(annotation)))
    if get_args(annotation):
        return f"{show(get_origin(annotation))}[{', '.join(map(show, get_args(annotation)))}]"
    return "None" if annotation is NoneType else str(getattr(annotation, "__name__", annotation))
