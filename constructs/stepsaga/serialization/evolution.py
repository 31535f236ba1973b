"""Client: whether a stored value still means the same under the JSON Schema of another version."""

from collections.abc import Container, Iterator
from typing import Any

from stepsaga.serialization import schemas, types
from stepsaga.serialization.schemas import Schema


def misfit(text: str, schema: str, fields_in_refs: Container[str] = ()) -> str | None:
    """Say why a stored value would not be read whole under a schema, or return None if it would.

    pydantic ignores a field that a model does not have, so a value can be valid and yet lose data. A field
    that the value lacks gets its default when a model reads it, but not when one of `fields_in_refs` is read by a ref.
    """
    if problem := next(_field_problems(types.plain(text), schemas.parse(schema), fields_in_refs, ""), None):
        return problem
    try:
        schemas.conform(text, schema)
    except ValueError as error:
        return str(error)
    return None


def field_names(schema: str) -> set[str]:
    """Return the names of the fields of every model in a schema."""
    root = types.plain(schema)
    return {name for model in (root, *root.get("$defs", {}).values()) for name in model.get("properties", ())}


def _field_problems(value: Any, schema: Schema, in_refs: Container[str], path: str) -> Iterator[str]:
    if isinstance(value, list):
        for position, inner in enumerate(value):
            yield from _field_problems(inner, schema.at(position), in_refs, path)
    elif isinstance(value, dict):
        objects = [option for option in schema.options if option.get("type", "object") == "object"]
        # A dict, and a model that allows extra fields, take any name.
        is_closed = objects and all("properties" in each and not each.get("additionalProperties") for each in objects)
        for name, inner in value.items():
            if is_closed and name not in schema.properties:
                yield f"it has the field '{path}{name}', which would be dropped"
            yield from _field_problems(inner, schema.at(name), in_refs, f"{path}{name}.")
        # Of a union's models, the value is the one from which it differs least.
        model = min(objects, key=lambda each: len(value.keys() ^ each.get("properties", {}).keys()), default={})
        for name, field in model.get("properties", {}).items():
            if name not in value and name not in model.get("required", ()):
                if "default" not in field:
                    yield f"it lacks the field '{path}{name}', whose default may vary; give it a constant one"
                elif name in in_refs and field["default"] is not None:
                    yield f"it lacks the field '{path}{name}', which a ref would read as None and not as its default"
