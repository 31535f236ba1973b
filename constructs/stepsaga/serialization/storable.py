"""Description to model: types whose values would not come back from JSON as they went in."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import combinations
from typing import Any, get_args

from pydantic import PydanticUserError

from stepsaga.serialization import types
from stepsaga.serialization.secrets import SECRET_ADVICE

_REMARKS = ("title", "description", "default", "examples")


@cache
def faults(annotation: Any) -> list[str]:
    """Each continues a sentence about a value of this type."""
    try:
        schema = types.schema_of(annotation)
    except (PydanticUserError, TypeError):
        return [f"is {types.show(annotation)}, which cannot be stored as JSON; use a pydantic model"]
    secrets = [f"has a SecretStr, which {SECRET_ADVICE}"] if '"format":"password"' in schema else []
    return [*secrets, *_lookalikes(annotation), *_one_way_aliases(annotation)]


@cache
def misreading(parameter: Any) -> str | None:
    """A parameter's own union can mistake a value that was stored as one of its members."""
    if get_args(types.split_optional(parameter)[0]):
        with suppress(PydanticUserError):
            return next(_lookalikes(parameter), None)
    return None


def _lookalikes(annotation: Any) -> Iterator[str]:
    """Of the members of a union that fit a value equally well, pydantic takes the first."""
    unions: list[list[str]] = []

    def note_union(node: dict[str, Any]) -> dict[str, Any]:
        if isinstance(node.get("anyOf"), list):
            unions.append([member["$ref"].rpartition("/")[2] for member in node["anyOf"] if "$ref" in member])
        return node

    models = json.loads(types.schema_of(annotation), object_hook=note_union).get("$defs", {})
    for first, later in dict.fromkeys(pair for union in unions for pair in combinations(union, 2)):
        if _passes_for(models[later], models[first]):
            yield (
                f"may be {later}, which would be read back from JSON as {first}; "
                f"give each a field that tells them apart, such as kind: Literal[{later!r}] = {later!r}"
            )


def _passes_for(model: dict[str, Any], other: dict[str, Any]) -> bool:
    def rules(field: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in field.items() if key not in _REMARKS}

    if "properties" not in model or "properties" not in other:
        return False
    ours, theirs = model["properties"], other["properties"]
    has_enough = ours.keys() >= set(other.get("required", ()))
    return has_enough and all(name in theirs and rules(field) == rules(theirs[name]) for name, field in ours.items())


def _one_way_aliases(annotation: Any) -> Iterator[str]:
    for node in types.core_nodes(annotation):
        fields = node.get("fields") or ()
        for name, field in fields.items() if isinstance(fields, dict) else _by_name(fields):
            written, read = field.get("serialization_alias", name), field.get("validation_alias")
            if written not in (name, read) and not (isinstance(read, list) and [written] in read):
                yield (
                    f"has the field {name!r}, which is written as {written!r} and not read by that name; "
                    f"use Field(alias={written!r})"
                )


def _by_name(fields: list[Any] | tuple[()]) -> Iterator[tuple[str, dict[str, Any]]]:
    """A dataclass's schema lists its fields twice, once only by their names."""
    return ((field["name"], field) for field in fields if isinstance(field, dict))
