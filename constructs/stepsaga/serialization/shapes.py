"""Runtime: checking JSON against a type, or against its schema where the type's module is not at hand."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import is_dataclass
from datetime import date, datetime, time, timedelta
from enum import Enum
from functools import lru_cache, partial
from itertools import count
from typing import Any
from uuid import UUID

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, from_json, to_json

from stepsaga.errors import InvalidInput, SagaError
from stepsaga.serialization import types
from stepsaga.serialization.secrets import refuse_masked

_FORMATS = {"date-time": datetime, "date": date, "time": time, "duration": timedelta, "uuid": UUID}
_EXACT_IN_A_DOUBLE = 2**53


def conform(text: str, annotation: Any, schema: str = "") -> str:
    """The text in its normal form, with defaults filled in. Raises ValueError, naming the field."""
    try:
        if annotation is None:
            return to_json(_validator(schema)(from_json(text))).decode()
        return storable(annotation, types.read(annotation, text))
    except (ValueError, SagaError) as error:
        raise ValueError(types.complaint(error)) from None


def storable(annotation: Any, value: Any) -> str:
    """JSON for a valid value. Reading it back shows that whoever needs it later will get the same."""
    text = types.write(annotation, value)
    once = types.read(annotation, text)
    if once == value:
        return text
    if loss := next(_losses(value, once, ()), None):
        raise ValueError(f"{'.'.join(map(str, loss[0])) or 'the value'}: {loss[1]}")
    # Each reader validates anew, so a validator that turns euros into cents would do so again and again.
    if (again := types.write(annotation, once)) != text and types.read(annotation, again) != once:
        raise ValueError("a validator changes a value that is already valid; make it idempotent")
    return text


def _losses(value: Any, read: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], str]]:
    """Where JSON changed a value's meaning. Reading it as its declared type, or as plain JSON, is no such change."""
    inside: Iterable[tuple[Any, Any, Any]] = ()
    if isinstance(value, float) and read is None:
        yield path, f"JSON has no {value}"
    elif isinstance(read, BaseModel | Enum) or is_dataclass(read):
        kind: Any = type(read)
        if not isinstance(value, kind):
            yield path, f"{type(value).__name__} would be read back as {kind.__name__}, since their JSON is alike"
            return
        declared = getattr(kind, "model_fields", None) or getattr(kind, "__dataclass_fields__", {})
        inside = [(name, getattr(value, name, None), getattr(read, name, None)) for name in declared]
        for name, given, kept in inside:
            if getattr(declared[name], "exclude", False) and given != kept:
                yield (*path, name), "the field has exclude=True, so its value would be lost"
    elif isinstance(value, dict) and isinstance(read, dict):
        inside = zip(value, value.values(), read.values(), strict=False)
    elif isinstance(value, list | tuple) and isinstance(read, list | tuple):
        inside = zip(count(), value, read, strict=False)
    for key, given, kept in inside:
        yield from _losses(given, kept, (*path, key))


@lru_cache(maxsize=64)
def _validator(schema: str) -> Callable[[Any], Any]:
    import fastjsonschema  # Most functions have every type that they need, and start faster without this.

    named: set[str] = set()

    def note_format(node: dict[str, Any]) -> dict[str, Any]:
        if isinstance(node.get("format"), str):
            named.add(node["format"])
        return node

    parsed = json.loads(schema, object_hook=note_format)
    formats = {name: partial(_reads_as, _FORMATS.get(name, str)) for name in named}
    validate: Callable[[Any], Any] = fastjsonschema.compile(parsed, formats=formats)
    return validate


def _reads_as(annotation: Any, text: str) -> bool:
    try:
        types.adapter(annotation).validate_python(text)
    except ValueError:
        return False
    return True


def dig(value: Any, path: list[str | int]) -> Any:
    """What is at a path, or None."""
    for part in path:
        if isinstance(value, list) and isinstance(part, int) and -len(value) <= part < len(value):
            value = value[part]
        else:
            value = value.get(part) if isinstance(value, dict) else None
    return value


def inexact(value: Any, path: str = "") -> str | None:
    """The path of an integer that Step Functions may round, as JSONata's numbers are doubles."""
    if isinstance(value, dict | list):
        members = value.items() if isinstance(value, dict) else enumerate(value)
        return next((found for key, inner in members if (found := inexact(inner, f"{path}.{key}"))), None)
    return (path[1:] or "the value") if isinstance(value, int) and abs(value) >= _EXACT_IN_A_DOUBLE else None


def encode(value: Any, what: str) -> str:
    """Return the JSON of a value that a caller hands to the client. `what` names it in an error."""
    try:
        if isinstance(value, BaseModel):
            return storable(type(value), value)
        return refuse_masked(to_json(value, by_alias=True, round_trip=True).decode(), value)
    except (PydanticSerializationError, ValueError) as error:
        raise InvalidInput(f"{what} cannot be stored as JSON: {types.complaint(error)}") from None
