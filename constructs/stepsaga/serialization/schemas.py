"""Client and runtime: working with JSON by its JSON Schema, which every client has even without the user's models."""

import json
from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from functools import lru_cache, partial
from typing import Any
from uuid import UUID

from pydantic_core import from_json

from stepsaga.serialization import unset
from stepsaga.serialization.fields import adapter

FORMATS = {"date-time": datetime, "date": date, "time": time, "duration": timedelta, "uuid": UUID}


class Schema:
    """What a JSON Schema says about one place in a value.

    Args:
        nodes: The parts of the schema that may apply at this place.
        definitions: The `$defs` of the whole schema.
    """

    def __init__(self, nodes: list[Any], definitions: dict[str, Any]) -> None:
        self._definitions = definitions
        self._children: dict[str | int | None, Schema] = {}
        self.options = list(self._flattened(nodes))
        """The alternatives at this place, with references followed and unions taken apart."""
        self.types = [option.get("type") for option in self.options]
        self.is_plain_text = self.types == ["string"] and self.options[0].get("format") not in FORMATS
        """Whether the value is text that stands for nothing else, such as a time or a number."""
        self.properties = {name for option in self.options for name in option.get("properties", ())}
        self._positions = max((len(option.get("prefixItems", ())) for option in self.options), default=0)

    def _flattened(self, nodes: list[Any]) -> Iterator[dict[str, Any]]:
        for node in nodes:
            if not isinstance(node, dict):
                continue
            if "$ref" in node:
                yield from self._flattened([self._definitions.get(node["$ref"].rpartition("/")[2])])
            elif choices := node.get("anyOf") or node.get("oneOf"):
                yield from self._flattened(choices)
            else:
                yield node

    @property
    def is_decimal(self) -> bool:
        """Whether a Decimal may be here, which pydantic describes as a number or else a string."""
        return ("number", "string") in zip(self.types, self.types[1:], strict=False)

    def at(self, part: str | int) -> "Schema":
        """Return the schema of the field or the list item that `part` names."""
        # All undeclared keys share one entry, as do the items of a list, so the cache does not grow with the data.
        slot = min(part, self._positions) if isinstance(part, int) else part if part in self.properties else None
        if slot not in self._children:
            self._children[slot] = Schema([_child(option, slot) for option in self.options], self._definitions)
        return self._children[slot]


def _child(option: dict[str, Any], part: str | int | None) -> Any:
    if isinstance(part, int):
        fixed = option.get("prefixItems", ())
        return fixed[part] if part < len(fixed) else option.get("items")
    return option.get("properties", {}).get(part, option.get("additionalProperties"))


@lru_cache(maxsize=64)
def parse(schema: str) -> Schema:
    """Return the `Schema` of a whole value, given the JSON Schema as text."""
    root = json.loads(schema or "{}")
    return Schema([root], root.get("$defs", {}))


def conform(text: str, schema: str) -> str:
    """Check JSON `text` against `schema`, and return it with the defaults filled in and marked as unset.

    Raises:
        ValueError: The JSON does not fit. The message names the field.
    """
    validate, given = _validator(schema), unset.only_set(unset.parse(text))
    try:
        full = validate(from_json(text))
    except ValueError:
        if unset.MARK not in text:
            raise
        # A default need not fit its field, as in `name: str = None`.
        validate(given)
        return text
    return unset.dump(unset.with_marks(full, given))


@lru_cache(maxsize=64)
def _validator(schema: str) -> Callable[[Any], Any]:
    import fastjsonschema  # Most functions have every type that they need, and start faster without this.

    named: set[str] = set()

    def note_format(node: dict[str, Any]) -> dict[str, Any]:
        if isinstance(node.get("format"), str):
            named.add(node["format"])
        return node

    parsed = json.loads(schema, object_hook=note_format)
    formats = {name: partial(_reads_as, FORMATS.get(name, str)) for name in named}
    validate: Callable[[Any], Any] = fastjsonschema.compile(parsed, formats=formats)
    return validate


def _reads_as(annotation: Any, text: str) -> bool:
    try:
        adapter(annotation).validate_python(text)
    except ValueError:
        return False
    return True
