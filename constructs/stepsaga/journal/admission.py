"""Checking a run's input, finding its business key, and recognizing a start that repeats an earlier one."""

import hashlib
import json
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from stepsaga.errors import InvalidInput
from stepsaga.protocol.records import Header
from stepsaga.protocol.wire import Opening
from stepsaga.serialization.shapes import conform, dig

_canonical = json.JSONEncoder(sort_keys=True).encode


class Admitted(NamedTuple):
    """An input that fits its model."""

    key: str | None
    text: str
    digests: tuple[str, ...]
    other_keys: tuple[str, ...] = ()
    """Other spellings of the same business key. A start looks for a run under these before it begins one."""


def digest(value: Any) -> str:
    return hashlib.sha256(_canonical(value).encode()).hexdigest()[:24]


def normal_input(opening: Opening, text: str, annotation: Any) -> str:
    try:
        return conform(text, annotation, opening.input.json_schema)
    except ValueError as error:
        raise InvalidInput(f"the input does not fit {opening.input.name.rpartition(':')[2]}: {error}") from None


def admit(opening: Opening, text: str, annotation: Any) -> Admitted:
    """Check a run's input, and find its business key."""
    normal = normal_input(opening, text, annotation)
    value = from_json(normal)
    given = value if text == normal else from_json(text)
    key = None if opening.key is None else dig(value, opening.key)
    if opening.key is not None and key is None:
        raise InvalidInput(f"the input has no business key at {'.'.join(map(str, opening.key))}")
    digests = (digest(value),) if given == value else (digest(value), digest(given))
    return Admitted(key if key is None or isinstance(key, str) else to_json(key).decode(), normal, digests)


def is_duplicate(header: Header, admitted: Admitted) -> bool:
    return not set(header.digests).isdisjoint(admitted.digests)


def key_spellings(opening: Opening, key: object, annotation: Any) -> list[str]:
    """Return the texts under which the run with this business key may be stored, the likeliest first."""
    return [str(key)]
