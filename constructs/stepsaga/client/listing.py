"""Client: listing and counting runs, by paging through several lists of the index as if they were one."""

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from heapq import merge
from itertools import chain, islice, repeat, takewhile
from typing import Any

from stepsaga.errors import SagaError
from stepsaga.journal import search
from stepsaga.journal.host import Backend
from stepsaga.journal.threads import map_in_threads
from stepsaga.protocol.records import Header
from stepsaga.protocol.store import Entry, Store, Window, entries
from stepsaga.protocol.table_keys import HEADER, SHARDS, list_name

CLOSED = ("completed", "compensated", "abandoned")
"""The statuses of runs that are over. Each has a list in the index."""
FOR_EVER = 2**62

_LISTS = {
    None: ("open", "stuck", *CLOSED),
    "open": ("open", "stuck"),
    "running": ("open",),
    "compensating": ("open",),
    "stuck": ("open", "stuck"),
    "completed": ("completed",),
    "compensated": ("compensated",),
    "abandoned": ("open", "abandoned"),
}
_PAGE = 100


def shards_of(saga: str, *states: str) -> list[str]:
    """Return the partition keys, in the index, of every shard of these lists."""
    return [list_name(saga, state, shard) for state in states for shard in range(SHARDS)]


def headers_of(store: Store, found: Sequence[Entry]) -> list[Header]:
    """Read the headers of entries of the index. The index lags, so runs that have been erased are left out."""
    items = store.read([(entry.partition, HEADER) for entry in found])
    return [Header.parse(item) for item in items if item and "erased_at" not in item]


def _read_ahead(backend: Backend, windows: Sequence[Window]) -> list[Iterator[Entry]]:
    """Return the entries of each list. The first pages are read together, as there may be forty of them."""
    pages = map_in_threads(backend, backend.store.listed, windows)
    return [entries(backend.store, window, page) for window, page in zip(windows, pages, strict=True)]


def status_of(header: Header) -> str:
    """Return a run's status as `SagaClient` shows it."""
    return "running" if (state := header.state) == "committing" else state


class RunQuery:
    """The runs that match some filters, latest first. The arguments are those of `SagaClient.list`.

    `input_type` is the input's model, or None if only its schema is at hand.
    """

    def __init__(
        self,
        backend: Backend,
        status: str | None,
        where: Mapping[str, object] | None,
        started_before: datetime | None,
        started_after: datetime | None,
        input_type: Any,
    ) -> None:
        if status not in _LISTS:
            raise SagaError(f"there is no status {status!r}; use {', '.join(filter(None, _LISTS))}")
        if not isinstance(where, Mapping | None):
            raise SagaError(f"where={where!r} must map fields to values, as in where={{'customer': 'c-17'}}")
        deployment = backend.deployment
        self._backend, self._saga, self._status = backend, deployment.at.saga, status
        self._terms = [search.terms_for(deployment.opening, *field, input_type) for field in (where or {}).items()]
        self._started = range(
            _milliseconds(started_after) + 1 if started_after else 0,
            _milliseconds(started_before) if started_before else FOR_EVER,
        )

    def page(self, limit: int, cursor: str | None) -> tuple[list[Header], str | None]:
        """Return the headers of up to `limit` runs after a cursor, and the next page's cursor if there is more."""
        if limit < 1:
            raise SagaError("limit must be 1 or more")
        after = _parse_cursor(cursor)
        windows = self._windows(limit, after)
        lists = map(self._not_too_early, windows, _read_ahead(self._backend, windows))
        merged = merge(*lists, key=lambda found: found[0].due, reverse=True)
        headers: dict[str, Header] = {}
        while len(headers) < limit and (taken := list(islice(merged, limit - len(headers)))):
            after.update({name: entry for entry, name in taken})
            read = headers_of(self._backend.store, [entry for entry, _ in taken])
            headers.update({header.run: header for header in read if self._matches(header)})
        is_last = next(merged, None) is None
        return [*headers.values()], None if is_last else base64.urlsafe_b64encode(json.dumps(after).encode()).decode()

    def _windows(self, limit: int, after: Mapping[str, Entry]) -> list[Window]:
        size, until = min(limit + 1, _PAGE), self._started.stop - 1
        if self._terms:
            # The first field is looked up in the index, and the others are checked in each header.
            items = {search.term_list(self._saga, term): search.term_item(term) for term in self._terms[0]}
            return [Window(name, until, size, after.get(name), item=item) for name, item in items.items()]
        # The index sorts an open run by its next check, which is after its start, and any other run by its start.
        return [
            Window(name, FOR_EVER if state == "open" else until, size, after.get(name))
            for state in _LISTS[self._status]
            for name in shards_of(self._saga, state)
        ]

    def _not_too_early(self, window: Window, listed: Iterator[Entry]) -> Iterator[tuple[Entry, str]]:
        # A term's item keeps the time of the first try at a start, which may be before the run began.
        if not self._terms and (earliest := self._started.start):
            listed = takewhile(lambda entry: entry.due >= earliest, listed)
        return zip(listed, repeat(window.name))

    def _matches(self, header: Header) -> bool:
        if self._terms and not all(any(term in header.search for term in terms) for terms in self._terms):
            return False
        if self._status == "open":
            has_status = not header.finished and not header.is_abandoned
        else:
            has_status = self._status in (None, status_of(header))
        return has_status and header.started_at in self._started


def count_by_status(backend: Backend, most: int = 1_000) -> dict[str, int]:
    """Count a saga's runs by their status.

    Args:
        backend: The deployed saga.
        most: Where the count of each list of the index stops. Running and compensating runs share one list.
    """
    saga, found = backend.deployment.at.saga, {}
    for state in ("open", "stuck", *CLOSED):
        windows = [Window(name, FOR_EVER, most) for name in shards_of(saga, state)]
        found[state] = list(islice(chain(*_read_ahead(backend, windows)), most))
    counts = {"running": 0, "compensating": 0} | {state: len(found[state]) for state in ("stuck", *CLOSED)}
    for status in map(status_of, headers_of(backend.store, found["open"])):
        counts[status] = min(counts[status] + 1, most)
    return counts


def _parse_cursor(cursor: str | None) -> dict[str, Entry]:
    try:
        places = json.loads(base64.urlsafe_b64decode(cursor)) if cursor else {}
        return {name: Entry(*place) for name, place in places.items()}
    except (ValueError, TypeError, AttributeError):
        raise SagaError("that is not the cursor of an earlier page") from None


def _milliseconds(time: datetime) -> int:
    return round(time.timestamp() * 1000)
