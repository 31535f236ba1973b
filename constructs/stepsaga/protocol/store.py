"""Protocol: what the journal needs from storage.

A write has only two kinds of condition: the item is absent, or its version is the one given.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

Item = dict[str, Any]
"""Text, whole numbers, flags, and lists and dicts of them. `v` is the version, unique to one write."""

INDEX = "runs"
"""The sparse index over headers: partition key `listed`, sort key `due`."""


class Write(NamedTuple):
    """One item of a transaction, named by its sort key."""

    name: str
    expected: str | None
    """The version that must be there, or None if the item must be absent."""
    item: Item | None = None
    """What to store, or None in order only to check the condition."""


class Entry(NamedTuple):
    """One run in the index."""

    due: int
    partition: str


class Window(NamedTuple):
    """One page of one list of the index.

    It holds up to `limit` entries that are due by `until`, starting after the entry `after`.
    """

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
    """The progress table and the bucket. Reads are strongly consistent, except those of the index."""

    def read(self, keys: Sequence[tuple[str, str]]) -> list[Item | None]:
        """Read the item at each pair of partition and sort key. The items are not read as one snapshot."""

    def query(self, partition: str, prefix: str) -> dict[str, Item]:
        """Read every item of a partition whose sort key starts with the prefix. They are not read as one snapshot."""

    def write(self, partition: str, writes: Sequence[Write], effects: Sequence[Item] = ()) -> None:
        """Apply the writes and the user's `TransactItems` together, or none of them."""

    def listed(self, window: Window) -> list[Entry]:
        """Read a page of the index. A page with fewer entries than its limit is the last."""

    def put_blob(self, key: str, text: str) -> None:
        """Store a large value in the bucket."""

    def get_blob(self, key: str) -> str:
        """Read a large value from the bucket."""


def entries(store: Store, window: Window) -> Iterator[Entry]:
    """Yield the entries of this page and of every later one, reading each page when it is needed."""
    while page := store.listed(window):
        yield from page
        if len(page) < window.limit:
            return
        window = window._replace(after=page[-1])
