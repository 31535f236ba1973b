"""Journal: long values are compressed on their way to DynamoDB, which bills each started kilobyte of an item."""

import zlib
from functools import lru_cache

from stepsaga.protocol.records import EVENT_PREFIX
from stepsaga.protocol.store import Item

_VALUES = ("input", "result", "value")
# With a shorter one an item fits a kilobyte as it is, and can be read in the console.
_LEAST_BYTES = 700


def packed(name: str, item: Item) -> Item:
    """Events stay text, since an operator may have to send one that the relay gave up."""
    if name.startswith(EVENT_PREFIX):
        return item
    return item | {field: _packed(item[field]) for field in _VALUES if field in item}


# A value is written again with each later change to its item.
@lru_cache(maxsize=16)
def _packed(text: str) -> str | bytes:
    data = text.encode()
    return zlib.compress(data) if len(data) >= _LEAST_BYTES else text


def unpacked(data: bytes) -> str:
    return zlib.decompress(data).decode()
