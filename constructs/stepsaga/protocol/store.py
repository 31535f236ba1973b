"""Journal: what the rules need from storage. The only conditions are "absent" and "version is v"."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

Item = dict[str, Any]
"""Text, whole numbers, flags, and lists and dicts of them. `v` is the version, unique to one write."""

INDEX = "runs"
"""The sparse index over headers: partition key `listed`, sort key `due`."""


class Write(NamedTuple):
    name: str
    expected: str | None
    """The version that must be there, or None if the item must be absent."""
    item: Item | None = None
    """None only checks the condition."""


class Entry(NamedTuple):
    """A place in the index."""

    due: int
    partition: str


class Window(NamedTuple):
    """A page of one list of the index: the entries that are due by `until`, from the one past `after` on."""

    name: str
    until: int
    limit: int
    after: Entry | None = None
    earliest_first: bool = False


class Conflict(Exception):
    """Nothing was written. `found` has the current item for each condition that failed."""

    def __init__(self, found: Mapping[str, Item | None]) -> None:
        super().__init__(", ".join(found))
        self.found = found


class EffectRefused(Exception):
    """Nothing was written, because one of the user's writes is invalid or its condition failed."""

    def __init__(self, position: int | None, reason: str = "") -> None:
        super().__init__(reason)
        self.position = position
        """The write whose condition failed, or None for any other reason."""


class Unavailable(Exception):
    """A service did not answer, or asked us to slow down. A write may or may not have been applied."""


class Store(Protocol):
    """Reads are strongly consistent, except through the index."""

    def read(self, keys: Sequence[tuple[str, str]]) -> list[Item | None]:
        """The item at each (partition, name)."""

    def query(self, partition: str, prefix: str) -> dict[str, Item]:
        """Every item whose name starts with the prefix."""

    def write(self, partition: str, writes: Sequence[Write], effects: Sequence[Item] = ()) -> None:
        """Apply the writes and the user's `TransactItems` together, or none of them."""

    def listed(self, window: Window) -> list[Entry]:
        """Fewer entries than the limit means that there are no more."""

    def put_blob(self, key: str, text: str) -> None: ...

    def get_blob(self, key: str) -> str: ...


def entries(store: Store, window: Window) -> Iterator[Entry]:
    """Those of this page and of every later one, read as they are asked for."""
    while page := store.listed(window):
        yield from page
        if len(page) < window.limit:
            return
        window = window._replace(after=page[-1])
