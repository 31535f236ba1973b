"""JSON values and their sizes.

Inside the simulator values are shared and never changed, so they are copied only on the way in and out.
"""

from __future__ import annotations

import json
import re
from datetime import UTC, datetime
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json

from .errors import DATA_LIMIT_EXCEEDED, TaskError

MAX_PAYLOAD_BYTES = 256 * 1024

_SHAPES = bytes.maketrans(b"123456789,[-", b"000000000:::")
_LONG_NUMBER = b":" + b"0" * 16
_WHOLE_FLOAT = re.compile(rb"\.0[,\]}]")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)")


def encode(value: Any) -> bytes:
    try:
        return to_json(value)
    except PydanticSerializationError:
        # Lone surrogates and very deep nesting are valid JSON that pydantic_core refuses.
        return json.dumps(value, separators=(",", ":")).encode()


def decode(data: bytes | str) -> Any:
    try:
        return from_json(data)
    except ValueError:
        return json.loads(data)


def admit(data: bytes) -> Any:
    """Decode with numbers as JSONata holds them, as doubles: 2.0 is 2, and integers past 2**53 are rounded.

    Doing so on the way in is what makes a direct path look-up agree with the library.
    """
    if data[0] in b"{[" and _LONG_NUMBER not in data.translate(_SHAPES) and not _WHOLE_FLOAT.search(data):
        return decode(data)
    return json.loads(data, parse_int=_double, parse_float=_double)


def _double(text: str) -> int | float:
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 1e21 else number


def within_limit(value: Any, what: str, state: str) -> bytes:
    """Encode a value that must fit in a payload."""
    data = encode(value)
    if len(data) > MAX_PAYLOAD_BYTES:
        raise too_large(what, state, len(data))
    return data


def too_large(what: str, state: str, size: int, limit: int = MAX_PAYLOAD_BYTES) -> TaskError:
    return TaskError(DATA_LIMIT_EXCEEDED, f"The {what} of state '{state}' came to {size} bytes; the limit is {limit}.")


def format_time(seconds: float) -> str:
    moment = datetime.fromtimestamp(round(seconds, 3), UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_time(text: object) -> float | None:
    """Epoch seconds, or None for anything but a timestamp with a T and an offset."""
    if not isinstance(text, str) or not _TIMESTAMP.fullmatch(text):
        return None
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        return None
