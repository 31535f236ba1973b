"""Client: whether a stored value still means the same under the JSON Schema of another version."""

from collections.abc import Iterator
from typing import Any

from stepsaga.serialization import schemas, types
from stepsaga.serialization.schemas import Schema


def misfit(text: str, schema: str) -> str | None:
    """Say why a stored value would not be read whole under a schema, or return None if it would.

    pydantic ignores a field that a model does not have, so a value can be valid and yet lose data.
    """
    if lost := next(_unknown_fields(types.plain(text), schemas.parse(schema), ""), None):
        return f"it has the field {lost!r}, which would be dropped"
    try:
        schemas.conform(text, schema)
    except ValueError as error:
        return str(error)
    return None


def field_names(schema: str) -> set[str]:
    """Return the names of the fields of every model in a schema."""
    root = types.plain(schema)
    return {name for model in (root, *root.get("$defs", {}).values()) for name in model.get("properties", ())}


def _unknown_fields(value: Any, schema: Schema, path: str) -> Iterator[str]:
    if isinstance(value, list):
        for position, inner in enumerate(value):
            yield from _unknown_fields(inner, schema.at(position), path)
    elif isinstance(value, dict):
        objects = [option for option in schema.options if option.get("type", "object") == "object"]
        # A dict, and a model that allows extra fields, take any name.
        is_closed = objects and all("properties" in each and not each.get("additionalProperties") for each in objects)
        for name, inner in value.items():
            if is_closed and name not in schema.properties:
                yield f"{path}{name}"
            yield from _unknown_fields(inner, schema.at(name), f"{path}{name}.")
