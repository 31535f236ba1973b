"""Client: whether a stored value still means the same under another version's JSON Schema."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from pydantic_core import to_json

from stepsaga.serialization import types
from stepsaga.serialization.shapes import conform

Schema = dict[str, Any]


def misfit(text: str, schema: str, each: bool = False) -> str | None:
    """Say why a stored value, or with `each` one of a stored list, would not be read whole. None if it would.

    pydantic ignores a field that a model does not have, so a value can be valid and yet lose data.
    """
    parsed = _parsed(schema)
    for value in types.plain(text) if each else [types.plain(text)]:
        if lost := next(_unknown_fields(value, parsed, parsed.get("$defs", {}), ""), None):
            return f"it has the field {lost!r}, which would be dropped"
        try:
            conform(to_json(value).decode(), None, schema)
        except ValueError as error:
            return str(error)
    return None


def field_names(schema: str) -> set[str]:
    """Return the names of the fields of every model in a schema."""
    parsed = _parsed(schema)
    return {name for model in (parsed, *parsed.get("$defs", {}).values()) for name in model.get("properties", ())}


@lru_cache(maxsize=64)
def _parsed(schema: str) -> Schema:
    parsed: Schema = json.loads(schema)
    return parsed


def _unknown_fields(value: Any, schema: Schema | bool, models: Schema, path: str) -> Iterator[str]:
    if isinstance(schema, bool) or not isinstance(value, dict | list):
        return
    if "$ref" in schema:
        yield from _unknown_fields(value, models[schema["$ref"].rpartition("/")[2]], models, path)
    elif options := schema.get("anyOf") or schema.get("oneOf"):
        shape = "object" if isinstance(value, dict) else "array"
        alike = [option for option in options if option.get("type", shape) == shape]
        yield from min(([*_unknown_fields(value, option, models, path)] for option in alike), key=len, default=[])
    elif isinstance(value, list):
        members = schema.get("prefixItems") or [schema.get("items", True)] * len(value)
        for inner, member in zip(value, members, strict=False):
            yield from _unknown_fields(inner, member, models, path)
    else:
        # A model that allows extra fields, and a dict, say what else they take.
        others = schema.get("additionalProperties", "properties" not in schema)
        for name, inner in value.items():
            if (field := schema.get("properties", {}).get(name, others)) is False:
                yield f"{path}{name}"
            else:
                yield from _unknown_fields(inner, field, models, f"{path}{name}.")
