"""Client and runtime: finding an input field that is unknown, but looks like a field that the input lacks.

pydantic ignores an unknown field, so `{"Amount": 5}` would run with the default of `amount`.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import ValidationError

from stepsaga.serialization.fields import adapter
from stepsaga.serialization.json_text import place
from stepsaga.serialization.schemas import Schema

_UNKNOWN = ("extra_forbidden", "unexpected_keyword_argument")


class Misspelling(NamedTuple):
    """An unknown field, and the missing field beside it that may have been meant."""

    path: tuple[str | int, ...]
    unknown: str
    missing: str

    def __str__(self) -> str:
        return (
            f"{place((*self.path, self.unknown))} is ambiguous: there is no such field, and {self.missing!r} is "
            f"missing; rename it to {self.missing!r}, or remove it"
        )


def misspellings(given: Any, text: str, schema: Schema, annotation: Any) -> list[Misspelling]:
    """List the unknown fields that differ from a missing one only in case or separators.

    Args:
        given: The input, as plain JSON.
        text: The same input as text.
        schema: The schema of the input's type.
        annotation: The input's type, or None if only the schema is at hand.
    """
    found = list(_by_schema(given, schema, ()))
    if not found or annotation is None:
        return found
    # The schema has one name for each field. The model may take others, through an alias or a validator.
    try:
        adapter(annotation).validator.validate_json(text, by_alias=True, by_name=True, extra="forbid")
    except ValidationError as error:
        unknown = {problem["loc"][-1] for problem in error.errors() if problem["type"] in _UNKNOWN}
        return [misspelling for misspelling in found if misspelling.unknown in unknown]
    return []


def _by_schema(given: Any, schema: Schema, path: tuple[str | int, ...]) -> Iterator[Misspelling]:
    if not schema.options or not isinstance(given, dict | list):
        return
    if isinstance(given, dict) and (unknown := given.keys() - schema.properties) and not _takes_any_key(schema):
        missing = {_letters(name): name for name in sorted(schema.properties - given.keys())}
        yield from (
            Misspelling(path, key, missing[_letters(key)]) for key in sorted(unknown) if _letters(key) in missing
        )
    for part, inner in given.items() if isinstance(given, dict) else enumerate(given):
        if isinstance(inner, dict | list):
            yield from _by_schema(inner, schema.at(part), (*path, part))


def _takes_any_key(schema: Schema) -> bool:
    return any(option.get("type") == "object" and "properties" not in option for option in schema.options)


@lru_cache(maxsize=1024)
def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name)).casefold()
