"""Journal: long values are compressed on their way to DynamoDB, which bills each started kilobyte of an item."""

import zlib
from functools import lru_cache

from stepsaga.protocol.store import Item
from stepsaga.protocol.table_keys import EVENT_PREFIX

VALUES = ("input", "result", "value")
"""The attributes that hold a stored value."""
# With a shorter value, an item fits a kilobyte as it is, and can still be read in the console.
_LEAST_BYTES = 700


def packed(name: str, item: Item) -> Item:
    """Return an item with its long values compressed. Events stay text, as an operator may have to resend one."""
    if name.startswith(EVENT_PREFIX):
        return item
    return item | {field: _packed(item[field]) for field in VALUES if field in item}


# Each later change to an item writes its value again.
@lru_cache(maxsize=16)
def _packed(text: str) -> str | bytes:
    data = text.encode()
    return zlib.compress(data) if len(data) >= _LEAST_BYTES else text


def unpacked(data: bytes) -> str:
    return zlib.decompress(data).decode()
