"""Client and runtime: deciding whether two JSON values mean the same, although they are spelled differently.

This goes by the JSON Schema, so that clients with and without the user's model come to the same answer.
"""

import json
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from pydantic_core import to_jsonable_python

from stepsaga.serialization import unset
from stepsaga.serialization.fields import adapter
from stepsaga.serialization.schemas import FORMATS, Schema

# Beyond this many zeros a decimal keeps its exponent, so that 1e999999999 does not become a gigabyte of text.
_MOST_ZEROS = 100


def canonical(value: Any, schema: Schema, has_decimals: bool = True) -> Any:
    """Return the one spelling that plain JSON shares with all equal values.

    Args:
        value: Plain JSON.
        schema: The schema at the value's place.
        has_decimals: False if the type is known to have no Decimal. The schema of `float | str` looks like one.
    """
    if isinstance(value, dict):
        return {key: canonical(inner, schema.at(key), has_decimals) for key, inner in value.items()}
    if isinstance(value, list):
        members = [canonical(inner, schema.at(position), has_decimals) for position, inner in enumerate(value)]
        arrays = [option for option in schema.options if option.get("type") == "array"]
        if arrays and all(option.get("uniqueItems") for option in arrays):
            return [member for _, member in sorted({spelled(member): member for member in members}.items())]
        return members
    if value is None or isinstance(value, bool):
        return value
    if has_decimals and schema.is_decimal:
        with suppress(ValueError, ArithmeticError):
            return _decimal_text(Decimal(str(value)))
    for option in schema.options:
        if isinstance(value, str) and (kind := FORMATS.get(option.get("format", ""))):
            with suppress(ValueError, OverflowError):
                read = adapter(kind).validate_python(value)
                return to_jsonable_python(read.astimezone(UTC) if isinstance(read, datetime) and read.tzinfo else read)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _decimal_text(number: Decimal) -> str:
    """Not `Decimal.normalize`, which rounds to 28 digits."""
    sign, digits, exponent = number.as_tuple()
    if not isinstance(exponent, int):
        return str(number)
    if not number:
        return "0"
    kept = len(bytes(digits).rstrip(b"\0"))
    exponent += len(digits) - kept
    return format(Decimal((sign, digits[:kept], exponent)), "f" if abs(exponent) <= _MOST_ZEROS else "E")


def spelled(value: Any) -> str:
    """Return plain JSON as text with sorted keys. Unlike `==`, comparing these tells 1 from true."""
    return _ENCODER.encode(value)


_ENCODER = json.JSONEncoder(sort_keys=True, check_circular=False)


def without_generated(value: Any, stored: Any, given: Any) -> Any:
    """Return plain JSON without the defaults that neither of two starts gave, which may be generated anew each time.

    Args:
        value: The whole input of either start.
        stored: The first start's input, as a tree from `unset.parse`.
        given: The second start's input, as such a tree too.
    """
    if isinstance(value, list) and isinstance(stored, list) and isinstance(given, list):
        is_aligned = len(value) == len(stored) == len(given)
        return list(map(without_generated, value, stored, given)) if is_aligned else value
    if not (isinstance(value, dict) and isinstance(stored, dict) and isinstance(given, dict)):
        return value
    kept = {}
    for key, inner in value.items():
        # A default list or dict can be filled in place, and then holds data although its field was never set.
        is_filled = isinstance(inner, list | dict) and inner
        if key in stored or key in given or is_filled:
            first = stored.get(key, stored.get(unset.marked(key)))
            kept[key] = without_generated(inner, first, given.get(key, given.get(unset.marked(key))))
    return kept
