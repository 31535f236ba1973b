"""Journal: reading and writing the items of one run.

This module knows how to write safely. The rules about what may be written are in the modules beside it.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from stepsaga.errors import SagaError, UnknownRun
from stepsaga.journal.renames import to_current, to_stored
from stepsaga.protocol.keys import idempotency_key
from stepsaga.protocol.records import Header, Record, Stored, ValueItem
from stepsaga.protocol.store import Conflict, Item, Store, Unavailable, Write, object_prefix
from stepsaga.protocol.table_keys import HEADER, partition_of, record_name

S = TypeVar("S", bound=Stored)

# Past 8 KB, a PUT to S3 costs less than DynamoDB's write units.
INLINE_BYTES = 8_000
# Several copies of a value must fit a small function's memory while it is validated.
MOST_BYTES = 16 * 2**20
# A saga without loops has fewer records than this, and this many with the longest inline results are 2.5 MB.
PAGE = 300
_TRIES_LEFT = (2, 1, 0)


class Environment(Protocol):
    """What a journal needs from its surroundings. AWS and the local runner each provide it."""

    @property
    def store(self) -> Store:
        """Where the items are kept."""

    def now(self) -> int:
        """Return the time in milliseconds since the epoch."""

    def token(self) -> str:
        """Return text that is unique and cannot be guessed."""

    def salt(self, input_digest: str) -> str:
        """Return what makes a new run's idempotency keys its own. It is random on AWS, and repeatable in local runs."""


class _ReadOnFirstUse:
    """`Journal.header` until it is set. Unlike a property, it costs nothing from then on.

    Before Python 3.12, `cached_property` would make the threads of a process take turns at the read.
    """

    def __get__(self, journal: "Journal", owner: type) -> Header:
        return self if journal is None else journal.refresh()

    if TYPE_CHECKING:

        def __set__(self, journal: "Journal", header: Header) -> None: ...


class Journal:
    """One run's partition of the progress table.

    It remembers the header as it was last seen. That copy may be stale, so every write that relies on it is conditional
    on its version.

    Args:
        environment: The store and the clock.
        saga: The saga's name.
        run: The run's id, which is its business key unless that is very long.
    """

    header = _ReadOnFirstUse()
    """The header as it was last seen. It is read on first use, which may raise UnknownRun."""
    reading_time = 30_000
    """For how many milliseconds a survey may read before it stores its place. See `journal.survey`."""

    def __init__(self, environment: Environment, saga: str, run: str) -> None:
        self.environment = environment
        self.now = environment.now
        self.saga = saga
        self.run = run
        self.partition = partition_of(saga, run)
        self.join: Callable[[Header], Header] | None = None
        """Called with each header that is read. It may raise, or return a changed one for the next write to store."""
        self.has_lock = False
        """Whether the saga lets one run at a time work on an entity."""
        self.avoids_transactions = False
        """Whether to open and complete the run by plain writes, which cost half as much and take a round trip more."""
        self.unsaved = False
        """Whether the header in memory has changes that the next write must store."""
        self.state_changes: list[Header] = []
        """The headers that this journal stored, and that changed the run's state."""
        self.cached: dict[str, str] = {}
        """The texts of `item:` references that are already known."""
        self.stored_apart: dict[str, str | None] = {}
        """What this journal stored without a look at the header: items with their versions, and objects with None."""
        self._last_stored: Header | None = None

    def refresh(self) -> Header:
        """Bring the header up to date, by storing it if it has unsaved changes and otherwise by reading it."""
        if self.unsaved:
            self.save()
            return self.header
        return self._adopt(self.environment.store.read([(self.partition, HEADER)])[0])

    def refresh_with(self, name: str) -> Record | None:
        """Read the header and a step's record in one round trip."""
        header, item = self.environment.store.read([(self.partition, HEADER), (self.partition, name)])
        if self._adopt(header).renames:
            (item,) = self.read_items(name)
        return Record.parse(item) if item else None

    def assume(self, header: Header) -> Header:
        """Use a header without reading it: one that an earlier state saw, or a new one with no version yet."""
        if header.erased_at:
            from stepsaga.journal.tombstones import refuse_erased  # That module builds on this one.

            refuse_erased(self, header)
        joined = self.header = self.join(header) if self.join else header
        self._last_stored = header if header.v else None
        self.unsaved = header.v is None or joined is not header
        return joined

    def _adopt(self, item: Item | None) -> Header:
        if item is None:
            raise UnknownRun(f"saga {self.saga!r} has no run with the key {self.run!r}")
        return self.assume(Header.parse(item))

    def read(self, kind: type[S], *names: str) -> list[S | None]:
        """Read items of one kind by their sort keys. An item that does not exist is None."""
        return [kind.parse(item) if item else None for item in self.read_items(*names)]

    def read_items(self, *names: str) -> list[Item | None]:
        """Read items as plain data, by their sort keys."""
        store = self.environment.store
        if not (renames := self.header.renames):
            return store.read([(self.partition, name) for name in names])
        found = store.read([(self.partition, to_stored(renames).item_name(name)) for name in names])
        return list(map(to_current(renames).item, found))

    def query_items(self, prefix: str) -> dict[str, Item]:
        """Read, as plain data, every item whose sort key starts with a prefix."""
        return self.page(prefix, limit=None)[0]

    def page(self, prefix: str, after: str = "", limit: int | None = PAGE) -> tuple[dict[str, Item], str]:
        """Read some of the items with a prefix. Also returns the `after` of the next page, or "" if there is none."""
        renames = self.header.renames
        prefix = to_stored(renames).item_name(prefix) if renames else prefix
        found = self.environment.store.query(self.partition, prefix, after, limit)
        after = next(reversed(found)) if limit and len(found) >= limit else ""
        if renames:
            current = to_current(renames)
            found = {current.item_name(name): current.item(item) or item for name, item in found.items()}
        return found, after

    def stream(self, prefix: str) -> Iterator[Item]:
        """Yield every item with a prefix, and read each page only when it is needed."""
        items, after = self.page(prefix)
        yield from items.values()
        while after:
            items, after = self.page(prefix, after)
            yield from items.values()

    def stored_name(self, step: str) -> str:
        """Return the name that a step had when its record was first stored."""
        renames = self.header.renames
        return to_stored(renames).word(step) if renames else step

    def current_name(self, stored: str) -> str:
        """Return the name that a step has in the version that the run is on."""
        return to_current(self.header.renames).word(stored)

    def idempotency_key(self, record: Record) -> str:
        return idempotency_key(self.saga, self.run, self.stored_name(record.step), record.index, self.header.key_salt)

    def record(self, step: str, index: str) -> Record | None:
        return self.read(Record, record_name(step, index))[0]

    def query(self, kind: type[S], prefix: str) -> dict[str, S]:
        return {name: kind.parse(item) for name, item in self.query_items(prefix).items()}

    def records(self) -> list[Record]:
        """Read every step record of the run. Our own functions may not have room for them, and use `journal.survey`."""
        return list(map(Record.parse, self.query_items("step#").values()))

    def write(
        self,
        items: dict[str, Stored],
        *,
        header: Header | None = None,
        guarded: bool = False,
        absent: Sequence[str] = (),
        unchanged: Sequence[Record] = (),
        checks: Sequence[Write] = (),
        effects: Sequence[Item] = (),
    ) -> None:
        """Store items in one transaction, each in place of the version that it was read with.

        Args:
            items: The items by sort key. Each is given its new version once it is stored.
            header: A changed header to store with them.
            guarded: Whether to require that the header has not changed, if it is not being stored anyway.
            absent: The sort keys of items that must not exist.
            unchanged: Records that must still be as they were read.
            checks: Any further conditions.
            effects: The user's own writes, from `ctx.write`.

        Raises:
            Conflict: A condition failed and nothing was stored. If the header had changed, it is now up to date.
        """
        version = self.environment.token()
        writes = [*checks]
        for name, stored in items.items():
            item = stored.item()
            item["v"] = version
            writes.append(Write(name, stored.v, item))
        header = header or (self.header if self.unsaved else None)
        if header:
            item = header.item()
            item.update(header.place_in_index(self.saga), v=version)
            writes.append(Write(HEADER, self.header.v, item))
        elif guarded:
            writes.append(Write(HEADER, self.header.v))
        for name in absent:
            writes.append(Write(name, None))
        for record in unchanged:
            writes.append(Write(record.name, record.v))
        try:
            if self.header.renames:
                self._commit_renamed(writes, version, effects)
            else:
                commit(self.environment.store, self.partition, writes, version, effects)
        except Conflict as conflict:
            if HEADER in conflict.found:
                self._adopt(conflict.found[HEADER])
            raise
        for stored in items.values():
            stored.v = version
        if header:
            self.header, self.unsaved = header.replace(v=version), False
            if self._last_stored is None or header.state != self._last_stored.state:
                self.state_changes.append(header)
            self._last_stored = header

    def _commit_renamed(self, writes: Sequence[Write], version: str, effects: Sequence[Item]) -> None:
        """Commit the writes of a moved run, whose items are stored under the names that they first had."""
        store, renames = self.environment.store, self.header.renames
        stored, current = to_stored(renames), to_current(renames)
        translated = [Write(stored.item_name(name), expected, stored.item(item)) for name, expected, item in writes]
        try:
            commit(store, self.partition, translated, version, effects)
        except Conflict as conflict:
            raise Conflict({current.item_name(n): current.item(item) for n, item in conflict.found.items()}) from None

    def try_write(self, items: dict[str, Stored], **options: Any) -> bool:
        """Do the same as `write`, but return False in place of raising Conflict."""
        try:
            self.write(items, **options)
        except Conflict:
            return False
        return True

    def update_header(self, header: Header, unchanged: Sequence[Record] = ()) -> bool:
        """Store a changed header. Returns False if it or one of `unchanged` has changed since it was read."""
        return self.try_write({}, header=header, unchanged=unchanged)

    def save(self) -> None:
        """Store the header if it has unsaved changes."""
        while self.unsaved:
            self.try_write({})

    def store_once(self, name: str, item: ValueItem) -> ValueItem:
        """Store an item unless there already is one of that name, and return whichever is stored."""
        self.save()
        try:
            self.write({name: item})
        except Conflict as conflict:
            return ValueItem.parse(conflict.found[name] or {})
        return item

    @property
    def object_prefix(self) -> str:
        """What begins the key of each of the run's objects in the bucket."""
        return object_prefix(self.saga, self.run, self.environment.store.table)

    def offload(self, text: str, any_size: bool = False) -> str:
        """Return JSON text as it is stored in an item: the text itself, or a reference to a copy in S3 if it is long.

        Raises:
            SagaError: The text is longer than the limit on users' values, unless `any_size` is set.
        """
        data = text.encode()
        if len(data) <= INLINE_BYTES:
            return text
        if len(data) > MOST_BYTES and not any_size:
            raise SagaError(
                f"it has {len(data):,} bytes of JSON, and the limit is {MOST_BYTES:,}; "
                "put the data in S3 and pass its location"
            )
        key = f"{self.object_prefix}{hashlib.sha256(data).hexdigest()}.json"
        self.environment.store.put_blob(key, text)
        self.stored_apart[key] = None
        return f"s3:{key}"

    def cache(self, text: str) -> str:
        """Remember the text of an input that has an item of its own, and return the reference to that item.

        The reference is a content hash, so the text can be trusted wherever it came from.
        """
        value = f"item:input#{hashlib.sha256(text.encode()).hexdigest()[:32]}"
        self.cached[value] = text
        return value

    def store_separately(self, text: str) -> str:
        """Store JSON text in an item of its own, and return the reference to it."""
        value = self.cache(text)
        self.store_apart(value[5:], value=text)
        return value

    def store_apart(self, name: str, **attributes: Any) -> None:
        """Store an item unless it exists. This needs no header, so it can come before a new run's."""
        version = self.environment.token()
        writes = [Write(name, None, ValueItem(v=version, **attributes).item())]
        try:
            commit(self.environment.store, self.partition, writes, version)
        except Conflict:
            return
        self.stored_apart[name] = version

    def fetch(self, value: str) -> str:
        """Return the JSON text of a stored value, following it if it is a reference."""
        if not value.startswith("item:"):
            return self._fetch_object(value[3:]) if value.startswith("s3:") else value
        if value not in self.cached:
            # Not through `read`, which needs the header: this may be called while the header is being joined.
            (item,) = self.environment.store.read([(self.partition, value[5:])])
            if item is None:
                raise UnknownRun(f"run {self.run!r} has no {value}")
            self.cached[value] = ValueItem.parse(item).value or ""
        return self.cached[value]

    def _fetch_object(self, key: str) -> str:
        store = self.environment.store
        try:
            return store.get_blob(key)
        except Unavailable:
            raise
        except Exception:
            # A late invocation still trusts the header in its input, although an erasure may have taken the objects.
            (header,) = store.read([(self.partition, HEADER)])
            if header is None or "erased_at" in header:
                raise UnknownRun(f"run {self.run!r} has been erased") from None
            raise


def was_applied(conflict: Conflict, version: str) -> bool:
    """Return whether a write met its own version, which means that an earlier try went through without an answer."""
    return any(item and item["v"] == version for item in conflict.found.values())


def commit(store: Store, partition: str, writes: Sequence[Write], version: str, effects: Sequence[Item] = ()) -> None:
    """Apply writes, and try again if the store does not answer. `version` is the new version that they all carry."""
    for tries_left in _TRIES_LEFT:
        try:
            store.write(partition, writes, effects)
        except Conflict as conflict:
            if not was_applied(conflict, version):
                raise
        except Unavailable:
            if tries_left:
                continue
            raise
        return
