"""Cost: counts what DynamoDB and S3 would bill for each request to the journal."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from stepsaga.cost.prices import Assumptions
from stepsaga.cost.usage import Usage
from stepsaga.journal.packing import packed
from stepsaga.local.interceptors import Interceptor, Proceed
from stepsaga.local.store import (
    DeleteItems,
    GetBlob,
    PutBlob,
    QueryIndex,
    QueryItems,
    ReadItems,
    StoreRequest,
    WriteItems,
)
from stepsaga.protocol.store import Item
from stepsaga.protocol.table_keys import HEADER

_WRITE_UNIT = 1024
_READ_UNIT = 4096
_BATCH = 100
_PAGE_BYTES = 2**20
STORED_OVERHEAD = 100
"""Bytes that DynamoDB adds to each item and index entry for storage, but not for units."""


def size_of(value: Any) -> int:
    """Return the bytes that DynamoDB counts for an attribute's value."""
    # The kinds are in the order of how common they are, and a `match` takes twice as long to tell them apart.
    if isinstance(value, str):
        return len(value.encode())
    if value is None or isinstance(value, bool):
        return 1
    if isinstance(value, int):
        return (len(str(abs(value)).strip("0")) + 1) // 2 + 1
    if isinstance(value, bytes):
        return len(value)
    if isinstance(value, dict):
        return 3 + len(value) + _attributes_size(value)
    return 3 + len(value) + sum(map(size_of, value))


def _attributes_size(attributes: Item) -> int:
    texts, size = list(attributes), 0
    for value in attributes.values():
        if isinstance(value, str):  # Most values are text, which is quicker to measure in one piece.
            texts.append(value)
        else:
            size += size_of(value)
    return size + size_of("".join(texts))


def item_size(partition: str, name: str, item: Item | None) -> int:
    """Return the bytes of an item as the journal stores it, with its key and compressed."""
    return 0 if item is None else _attributes_size({"pk": partition, "sk": name, **packed(name, item)})


def write_units(size: int) -> int:
    return max(math.ceil(size / _WRITE_UNIT), 1)


def _read_units(size: int) -> int:
    return max(math.ceil(size / _READ_UNIT), 1)


def _index_entry(item: Item | None) -> Item | None:
    return {"listed": item["listed"], "due": item["due"]} if item and "listed" in item else None


class _Change:
    """What it costs to put one item in the place of another. Either may be absent."""

    def __init__(self, partition: str, name: str, old: Item | None, new: Item | None) -> None:
        old_size, new_size = item_size(partition, name, old), item_size(partition, name, new)
        self.write_units = write_units(max(old_size, new_size))
        self.added_bytes = _stored(new_size) - _stored(old_size)
        self.index_write_units = 0
        if (before := _index_entry(old)) != (after := _index_entry(new)):
            # A changed index key is a delete and a put.
            deleted, put = item_size(partition, name, before), item_size(partition, name, after)
            self.index_write_units = sum(write_units(size) for size in (deleted, put) if size)
            self.added_bytes += _stored(put) - _stored(deleted)


def _stored(size: int) -> int:
    return size + STORED_OVERHEAD if size else 0


class StoreMeter(Interceptor):
    """Adds each request to the journal to a Usage.

    Args:
        usage: What to add to.
        assumed: How long requests take.
        wait: Lets that many milliseconds pass.
    """

    def __init__(self, usage: Usage, assumed: Assumptions, wait: Callable[[float], None]) -> None:
        self._usage = usage
        self._assumed = assumed
        self._wait = wait
        self._blobs: set[str] = set()

    def store(self, request: StoreRequest, proceed: Proceed[StoreRequest, Any]) -> Any:
        match request:
            case WriteItems():
                return self._write(request, proceed)
            case DeleteItems():
                return self._delete(request, proceed)
            case ReadItems(keys):
                self._request(math.ceil(len(set(keys)) / _BATCH))
                items = proceed(request)
                # A batch rounds each item up by itself, and an absent one costs a unit too.
                found = dict(zip(keys, items, strict=True))
                self._usage.read_units += sum(_read_units(item_size(*key, item)) for key, item in found.items())
                return items
            case QueryItems(partition):
                items = proceed(request)
                self._queried((item_size(partition, name, item) for name, item in items.items()), 1)
                return items
            case QueryIndex(window):
                entries = proceed(request)
                sizes = (item_size(e.partition, HEADER, {"listed": window.name, "due": e.due}) for e in entries)
                self._queried(sizes, 0.5)  # An index is read eventually consistently, at half the price.
                return entries
            case PutBlob(key, text):
                self._usage.s3_puts += 1
                if key not in self._blobs:
                    self._blobs.add(key)
                    self._usage.bucket_bytes += len(text.encode())
            case GetBlob():
                self._usage.s3_gets += 1
        self._wait(self._assumed.s3_ms)
        return proceed(request)

    def _request(self, trips: int = 1, slowness: int = 1) -> None:
        self._usage.round_trips += trips
        self._wait(trips * slowness * self._assumed.request_ms)

    def _queried(self, sizes: Iterable[int], rate: float) -> None:
        total = sum(sizes)
        self._usage.read_units += _read_units(total) * rate
        self._request(total // _PAGE_BYTES + 1)

    def _write(self, request: WriteItems, proceed: Proceed[StoreRequest, Any]) -> None:
        partition, writes, effects = request.partition, request.writes, request.effects
        is_transaction = bool(effects) or len(writes) > 1 or writes[0].item is None
        factor = 2 if is_transaction else 1
        self._request(slowness=factor)
        olds = proceed(ReadItems([(partition, write.name) for write in writes]))
        changes = [_Change(partition, name, old, new) for (name, _, new), old in zip(writes, olds, strict=True)]
        # Units are due whether or not the conditions hold, and a bare condition check is billed as a write.
        for change in changes:
            self._usage.write_units += factor * change.write_units
        # The user's own writes are not ours to count, but the transaction doubles them. Each is taken as 1 KB.
        self._usage.write_units += len(effects)
        proceed(request)
        for change, write in zip(changes, writes, strict=True):
            if write.item is not None:
                self._applied(change)

    def _delete(self, request: DeleteItems, proceed: Proceed[StoreRequest, Any]) -> None:
        """A delete is always a transaction, of its items and its guard."""
        partition, names = request.partition, list(dict.fromkeys([*request.names, request.guard.name]))
        self._request(slowness=2)
        olds = proceed(ReadItems([(partition, name) for name in names]))
        changes = {name: _Change(partition, name, old, None) for name, old in zip(names, olds, strict=True)}
        self._usage.write_units += sum(2 * change.write_units for change in changes.values())
        proceed(request)
        for name in request.names:
            self._applied(changes[name])

    def _applied(self, change: _Change) -> None:
        self._usage.index_write_units += change.index_write_units
        self._usage.table_bytes += change.added_bytes
