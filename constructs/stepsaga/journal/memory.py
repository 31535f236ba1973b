"""Journal: a store in memory, for local runs."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import itemgetter

from stepsaga.protocol.store import Conflict, EffectRefused, Entry, Item, Window, Write

_ABSENT = {"v": None}


def _no_effects(effects: Sequence[Item]) -> None:
    raise EffectRefused(None, "this store has no DynamoDB to apply ctx.write to")


class MemoryStore:
    """A `Store` that keeps everything in dictionaries.

    Args:
        apply: Commits the user's writes from `ctx.write`.
        on_change: Stands in for the table's stream. It is given the partition, the sort key, and the old and new items.
    """

    table = ""

    def __init__(
        self,
        apply: Callable[[Sequence[Item]], None] = _no_effects,
        on_change: Callable[[str, str, Item | None, Item], None] | None = None,
    ) -> None:
        self.partitions: dict[str, dict[str, Item]] = {}
        self.blobs: dict[str, str] = {}
        self._names: dict[str, list[str]] = {}
        self._lists: defaultdict[str, list[Entry]] = defaultdict(list)
        self._apply = apply
        self._on_change = on_change

    def read(self, keys: Sequence[tuple[str, str]]) -> list[Item | None]:
        return [self.partitions.get(partition, {}).get(name) for partition, name in keys]

    def query(
        self, partition: str, prefix: str, after: str = "", limit: int | None = None, backward: bool = False
    ) -> dict[str, Item]:
        names = self._names.get(partition, [])
        start, end = bisect_left(names, prefix), bisect_right(names, prefix, key=itemgetter(slice(len(prefix))))
        found = range(start, end)[::-1] if backward else range(max(start, bisect_right(names, after)), end)
        items = self.partitions.get(partition, {})
        return {names[i]: items[names[i]] for i in found[:limit]}

    def write(self, partition: str, writes: Sequence[Write], effects: Sequence[Item] = ()) -> None:
        items = self.partitions.get(partition, {})
        found = {}
        for name, expected, _ in writes:
            if items.get(name, _ABSENT)["v"] != expected:
                found[name] = items.get(name)
        if found:
            raise Conflict(found)
        if effects:
            self._apply(effects)
        for name, _, item in writes:
            if item is not None:
                self._put(partition, name, item)

    def _put(self, partition: str, name: str, item: Item) -> None:
        if (items := self.partitions.get(partition)) is None:
            items = self.partitions[partition] = {}
        old, items[name] = items.get(name), item
        if old is None:
            insort(self._names.setdefault(partition, []), name)
        elif "listed" in old:
            self._unlist(partition, old)
        if "listed" in item:
            insort(self._lists[item["listed"]], Entry(item["due"], partition))
        if self._on_change:
            self._on_change(partition, name, old, item)

    def _unlist(self, partition: str, item: Item) -> None:
        entries = self._lists[item["listed"]]
        del entries[bisect_left(entries, (item["due"], partition))]

    def delete(self, partition: str, names: Sequence[str], guard: Write) -> None:
        self.write(partition, [guard])
        items = self.partitions[partition]
        for name in items.keys() & names:
            del self._names[partition][bisect_left(self._names[partition], name)]
            if "listed" in (item := items.pop(name)):
                self._unlist(partition, item)
        if not items:
            self.forget(partition)

    def forget(self, partition: str) -> None:
        """Drop a partition, as if the run had never been."""
        self._names.pop(partition, None)
        for item in self.partitions.pop(partition, {}).values():
            if "listed" in item:
                self._unlist(partition, item)

    def listed(self, window: Window) -> list[Entry]:
        entries, after = self._lists[window.name], window.after
        end = bisect_left(entries, (window.until + 1, ""))
        if window.earliest_first:
            start = bisect_right(entries, after) if after else 0
            return entries[start : min(start + window.limit, end)]
        end = min(end, bisect_left(entries, after)) if after else end
        return entries[max(end - window.limit, 0) : end][::-1]

    def put_blob(self, key: str, text: str) -> None:
        self.blobs[key] = text

    def get_blob(self, key: str) -> str:
        return self.blobs[key]

    def list_blobs(self, prefix: str) -> dict[str, int]:
        # This store has no clock. The earliest time says nothing about which runs may have written an object.
        return {key: 0 for key in self.blobs if key.startswith(prefix)}

    def delete_blobs(self, prefix: str) -> int:
        return len([self.blobs.pop(key) for key in self.list_blobs(prefix)])
