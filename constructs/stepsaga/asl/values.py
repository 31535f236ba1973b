"""Simulator: JSON values, their sizes and their timestamps.

Inside the simulator values are shared and never changed, so they are copied only on the way in and out.
"""

from __future__ import annotations

import json
import re
from datetime import UTC, datetime
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json

from stepsaga.asl.errors import OversizedData, TaskError

MAX_PAYLOAD_BYTES = 256 * 1024

# These find the numbers that a double would change, without parsing the JSON. The table turns every digit into 0, and
# whatever can come before a number into a colon, so that any number of 16 digits or more contains _LONG_NUMBER.
_SHAPES = bytes.maketrans(b"123456789,[-", b"000000000:::")
_LONG_NUMBER = b":" + b"0" * 16
_WHOLE_FLOAT = re.compile(rb"\.0[,\]}]")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)")


def encode(value: Any) -> bytes:
    """Return compact JSON, whose length is the size that Step Functions counts.

    Args:
        value: Any JSON value.
    """
    try:
        return to_json(value)
    except PydanticSerializationError:
        # Lone surrogates and very deep nesting are valid JSON that pydantic_core refuses.
        return json.dumps(value, separators=(",", ":")).encode()


def decode(data: bytes | str) -> Any:
    """Parse JSON, and keep its numbers as they are written.

    Args:
        data: The JSON text.
    """
    try:
        return from_json(data)
    except ValueError:
        return json.loads(data)


def decode_as_doubles(data: bytes) -> Any:
    """Parse JSON with its numbers as JSONata holds them, as doubles: 2.0 is 2, and integers past 2**53 are rounded.

    Every value enters a JSONata machine through here, so that looking a path up directly agrees with the library.

    Args:
        data: The JSON text.
    """
    # Looking for one byte is many times quicker than the search, which most payloads then do not need.
    has_whole_float = b"." in data and _WHOLE_FLOAT.search(data)
    if data[0] not in b"-0123456789" and _LONG_NUMBER not in data.translate(_SHAPES) and not has_whole_float:
        return decode(data)
    return json.loads(data, parse_int=_double, parse_float=_double)


def _double(text: str) -> int | float:
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 1e21 else number


def excerpt(value: Any) -> str:
    """Return the start of a value's JSON, for a message.

    Args:
        value: Any JSON value.
    """
    return encode(value)[:200].decode(errors="ignore")


def encode_payload(value: Any, what: str, state: str) -> bytes:
    """Encode a value, and raise States.DataLimitExceeded if it is larger than a payload may be.

    Args:
        value: Any JSON value.
        what: What the message calls the value, such as "output".
        state: The name of the state that it belongs to.
    """
    data = encode(value)
    if len(data) > MAX_PAYLOAD_BYTES:
        raise too_large(what, state, len(data))
    return data


def too_large(what: str, state: str, size: int, limit: int = MAX_PAYLOAD_BYTES) -> TaskError:
    """Return the States.DataLimitExceeded error for a value.

    Args:
        what: What the message calls the value, such as "output".
        state: The name of the state that it belongs to.
        size: Its size in bytes.
        limit: The limit that it exceeds, in bytes.
    """
    return OversizedData(f"The {what} of state '{state}' came to {size} bytes; the limit is {limit}.")


def format_time(seconds: float) -> str:
    """Write a time as the context object does: in UTC, with milliseconds.

    Args:
        seconds: Seconds since the epoch.
    """
    moment = datetime.fromtimestamp(round(seconds, 3), UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_time(text: object) -> float | None:
    """Return a timestamp's seconds since the epoch, or None if Step Functions would not accept it.

    Args:
        text: Any value. Only an ISO 8601 timestamp with a `T` and an offset is accepted.
    """
    if not isinstance(text, str) or not _TIMESTAMP.fullmatch(text):
        return None
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        return None
