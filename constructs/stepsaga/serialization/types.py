"""Description and runtime: what a user's annotations say, and reading stored text as one of them."""

import inspect
from collections import abc
from collections.abc import Callable
from decimal import Decimal
from functools import cache, reduce
from operator import or_
from types import NoneType, UnionType
from typing import Annotated, Any, Optional, Union, get_args, get_origin, get_type_hints

from pydantic import ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import from_json, to_json

from stepsaga.serialization import unset
from stepsaga.serialization.fields import adapter, core_nodes, field_types, has_fields, is_root_model, json_names
from stepsaga.serialization.json_text import TOO_DEEP, place


class _WithoutFieldTitles(GenerateJsonSchema):
    """Leaves out the title of each field, which only repeats its name and would lengthen every definition."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


@cache
def schema_of(annotation: Any) -> str:
    """Return the JSON Schema of a type, as text."""
    return to_json(adapter(annotation).json_schema(schema_generator=_WithoutFieldTitles)).decode()


def is_customized(node: dict[str, Any]) -> bool:
    """Return whether a node of `core_nodes` is written in a way of its own, or may be left out."""
    encodes_bytes = node.get("config", {}).get("ser_json_bytes", "utf8") != "utf8"
    is_excluded = node.get("serialization_exclude") or node.get("serialization_exclude_if")
    return bool("serialization" in node or is_excluded or node["type"] == "json" or encodes_bytes)


@cache
def has_own_code(annotation: Any) -> bool:
    """Return whether a type has validators, serializers or settings that may respell a value."""
    return any(
        is_customized(node) or "function" in node or not _RESPELLING.isdisjoint({*node, *node.get("config", ())})
        for node in core_nodes(annotation)
    )


_RESPELLING = {f"{prefix}{rule}" for prefix in ("", "str_") for rule in ("to_lower", "to_upper", "strip_whitespace")}


def read(annotation: Any, text: str) -> Any:
    """Return stored JSON `text` as a value of the type `annotation`. Raises pydantic's ValidationError."""
    validate = adapter(annotation).validator.validate_json
    if unset.MARK not in text or annotation is Any:
        return validate(text, by_alias=True, by_name=True)
    try:
        value = validate(text, by_alias=True, by_name=True)
    except ValidationError as error:
        value = _read_without_rejected_defaults(annotation, text, error)
    unset.restore(value, text)
    return value


def _read_without_rejected_defaults(annotation: Any, text: str, error: ValidationError) -> Any:
    shortened, latest = text, error
    # A model's own validators run only once its fields are valid, so one error can hide the next.
    while (shorter := unset.without_rejected_defaults(shortened, latest)) != shortened:
        try:
            value = adapter(annotation).validator.validate_json(shortened := shorter, by_alias=True, by_name=True)
        except ValidationError as next_error:
            latest = next_error
            continue
        # A default_factory, or the default of a later version, must not take the place of the stored value.
        written = adapter(annotation).serializer.to_json(value, by_alias=True, round_trip=True, warnings=False)
        if unset.has_same_defaults(plain(text), plain(shortened), from_json(written)):
            return value
        break
    raise error


def plain(text: str) -> Any:
    """Return stored JSON text as plain values, for a reader that has no model."""
    return from_json(text)


def complaint(error: BaseException, redact: bool = False) -> str:
    """Return the message of an error. For a validation error, name each field that does not fit, but not its data.

    With `redact`, what the user's validators said is left out too, since it may quote the data.
    """
    if not isinstance(error, ValidationError):
        return str(error)
    found = error.errors(include_input=False, include_url=False)
    if any(problem["type"] == "recursion_loop" for problem in found):
        return TOO_DEEP
    for problem in found if redact else ():
        if problem["type"] in ("value_error", "assertion_error"):
            problem["msg"] = "a validator refused it"
    return "; ".join(f"{place(problem['loc'])}: {problem['msg']}" for problem in found[:20])


@cache
def hints(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the annotations of a function. A parameter `x: T = None` counts as `T | None`."""
    found = get_type_hints(function, include_extras=True)
    may_be_none = {parameter.name for parameter in parameters(function) if parameter.default is None}
    return {name: optional(hint) if name in may_be_none else hint for name, hint in found.items()}


@cache
def parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Return the parameters of a function, without `*args` and `**kwargs`."""
    found = inspect.signature(function).parameters.values()
    return [p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


@cache
def split_optional(annotation: Any) -> tuple[Any, bool]:
    """Return a type without None, aliases and `Annotated` metadata, and whether it allowed None."""
    if type(annotation).__name__ == "TypeAliasType":
        return split_optional(annotation.__value__)
    if get_origin(annotation) is Annotated:
        return split_optional(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType) and NoneType in get_args(annotation):
        rest = reduce(or_, [a for a in get_args(annotation) if a is not NoneType])
        return split_optional(rest)[0], True
    return annotation, False


def optional(annotation: Any) -> Any:
    """Return the type that also allows None."""
    # Not `| None`, which fails on an annotation that is no type, such as boto3.client.
    return annotation if annotation is Any else Optional[annotation]  # noqa: UP045


def item_type(annotation: Any) -> Any:
    """Return the type of a list's items, or None if it is not a list."""
    origin = get_origin(annotation) or annotation
    if annotation is not Any and origin not in (list, tuple, abc.Sequence):
        return None
    arguments = set(get_args(annotation)) - {...}
    return arguments.pop() if len(arguments) == 1 else Any


@cache
def fits(have: Any, want: Any) -> bool:
    """Return whether a value of the type `have` is what a parameter of the type `want` asks for."""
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
    """Return whether a bound value of the type `have` can be read as `want`. What pydantic might accept passes."""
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


def member(annotation: Any, part: str | int) -> tuple[str | int, Any]:
    """Return the JSON key and the type of a field or a list item. Raises LookupError, saying what there is."""
    if isinstance(part, int) and item_type(annotation):
        return part, item_type(annotation)
    if annotation is Any or (get_origin(annotation) or annotation) in (dict, abc.Mapping):
        return str(part), (*get_args(annotation), Any, Any)[1]
    declared = getattr(annotation, "__pydantic_fields__", {})
    names = field_types(annotation) if has_fields(annotation) else {}
    stored = [name for name in names if not (name in declared and declared[name].exclude)]
    if part not in stored:
        known = f"; it has {', '.join(stored)}" if stored else ""
        raise LookupError(f"{show(annotation)} has no field {part!r}{known}")
    name = str(part)
    if is_root_model(annotation):
        raise LookupError(f"{show(annotation)} is stored as its root, so leave .root out")
    if name in declared and declared[name].exclude_if and declared[name].default is not None:
        raise LookupError(f"{name!r} has exclude_if, so it may not be stored; take the whole model, or remove that")
    return json_names(annotation)[name], names[name]


def show(annotation: Any) -> str:
    """Return a type as a user would write it, for a message."""
    if get_origin(annotation) in (Union, UnionType):
        return " | ".join(map(show, get_args(annotation)))
    if get_args(annotation):
        return f"{show(get_origin(annotation))}[{', '.join(map(show, get_args(annotation)))}]"
    return "None" if annotation is NoneType else str(getattr(annotation, "__name__", annotation))
