"""Client: paging through the shards of the index as if they were one list."""

import base64
import json
from collections.abc import Iterator, Sequence
from heapq import merge
from itertools import islice, takewhile

from stepsaga.errors import SagaError
from stepsaga.protocol.records import SHARDS, list_name
from stepsaga.protocol.store import Entry, Store, Window, entries

_LISTS = {
    None: ("open", "stuck", "completed", "compensated"),
    "open": ("open", "stuck"),
    "running": ("open",),
    "compensating": ("open",),
    "stuck": ("open", "stuck"),
    "completed": ("completed",),
    "compensated": ("compensated",),
}
FOR_EVER = 2**62


class Listing:
    """The entries of every list of the index in which a status can appear, latest first.

    Args:
        store: The progress table.
        saga: The saga's name.
        status: The status to list, or None for all.
        cursor: Where an earlier listing stopped.
        page: How many entries to read from a shard at a time.
        started: In milliseconds. Entries of runs that cannot have begun in this range are left out.
    """

    def __init__(
        self, store: Store, saga: str, status: str | None, cursor: str | None, page: int, started: range
    ) -> None:
        if status not in _LISTS:
            raise SagaError(f"there is no status {status!r}; use {', '.join(filter(None, _LISTS))}")
        try:
            places = json.loads(base64.urlsafe_b64decode(cursor)) if cursor else {}
            self._after = {name: Entry(*place) for name, place in places.items()}
        except (ValueError, TypeError, AttributeError):
            raise SagaError("that is not the cursor of an earlier page") from None
        self._store = store
        self._started = started
        names = [list_name(saga, state, shard) for state in _LISTS[status] for shard in range(SHARDS)]
        self._merged = merge(*(self._entries(name, page) for name in names), key=lambda e: e[0].due, reverse=True)

    def _entries(self, name: str, page: int) -> Iterator[tuple[Entry, str]]:
        # The index sorts an open run by its next check, which is after its start, and any other run by its start.
        until = FOR_EVER if "#open#" in name else self._started.stop - 1
        found = entries(self._store, Window(name, until, page, self._after.get(name)))
        return ((entry, name) for entry in takewhile(lambda entry: entry.due >= self._started.start, found))

    def take(self, count: int) -> Sequence[Entry]:
        taken = list(islice(self._merged, count))
        self._after.update({name: entry for entry, name in taken})
        return [entry for entry, _ in taken]

    def cursor(self) -> str | None:
        """Return where the next page begins, or None if there is nothing more. This uses the listing up."""
        if next(self._merged, None) is None:
            return None
        return base64.urlsafe_b64encode(json.dumps(self._after).encode()).decode()
