"""Local runs: where the journal is kept, and what a runner can do with it beyond the journal's own requests."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol, TypedDict

from stepsaga.errors import SagaError
from stepsaga.journal.memory import MemoryStore
from stepsaga.protocol.store import Item, Store
from stepsaga.protocol.table_keys import HEADER, saga_and_run


class JournalDump(TypedDict):
    """The content of the progress table and its bucket, as plain JSON."""

    items: dict[str, dict[str, Item]]
    """By partition, and then by the item's name."""
    objects: dict[str, str]
    """The large values, by key."""


class Storage(Store, Protocol):
    """A journal in memory, or on moto's table."""

    def partition(self, partition: str) -> dict[str, Item]:
        """Return one partition's items by name."""

    def all_items(self) -> dict[str, dict[str, Item]]:
        """Return every item, by partition and name."""

    def all_objects(self) -> dict[str, str]:
        """Return every large value, by key."""

    def forget(self, partition: str) -> None:
        """Delete a partition."""

    def was_changed_outside(self) -> bool:
        """Return whether something other than the journal has written to the table since this was last asked."""


class MemoryStorage(MemoryStore):
    """The journal of a runner by default."""

    def partition(self, partition: str) -> dict[str, Item]:
        return self.partitions.get(partition, {})

    def all_items(self) -> dict[str, dict[str, Item]]:
        return self.partitions

    def all_objects(self) -> dict[str, str]:
        return self.blobs

    def was_changed_outside(self) -> bool:
        return False


def check_dump(dump: Any, saga: str) -> None:
    """Refuse what `LocalRunner.dump` cannot have returned for this saga, before any of it is stored."""
    advice = "give load() what LocalRunner.dump() returned"
    if not isinstance(dump, Mapping) or not all(isinstance(dump.get(part), Mapping) for part in ("items", "objects")):
        raise SagaError(f"a dump is a dict with 'items' and 'objects'; {advice}")
    for partition, items in dump["items"].items():
        if not isinstance(items, Mapping) or not all(_is_item(name, item) for name, item in items.items()):
            raise SagaError(f"the dump's partition {partition!r} does not map names to journal items; {advice}")
    sagas = sorted({saga_and_run(partition)[0] for partition, items in dump["items"].items() if HEADER in items})
    if sagas and saga not in sagas:
        raise SagaError(f"the dump has runs of {', '.join(sagas)}, and none of {saga}; keep the saga's name")


def _is_item(name: str, item: Any) -> bool:
    required = {"v", "run", "listed", "due"} if name == HEADER else {"v"}
    return isinstance(item, dict) and item.keys() >= required


def past_times(item: Item) -> Iterator[int]:
    """Yield the times in an item at which something has happened, as opposed to those at which something is due."""
    yield from (item[name] for name in ("started_at", "ended_at", "undone_at") if name in item)
    yield from (remark["at"] for remark in item.get("remarks", ()))
    if "stuck" in item:
        yield item["stuck"]["at"]
