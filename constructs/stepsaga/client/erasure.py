"""Client: erasing the closed runs of a business key. `SagaClient.erase` and the watchdog's retention both do it here.

One conditional write turns a run's header into a tombstone, and from then on nobody can read or revive the run. Its
other items and objects are deleted afterwards. The tombstone stays in the index, so the watchdog finishes an erasure
that was interrupted, deletes whatever a late invocation has stored since, and in the end removes the tombstone.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from stepsaga.client import shared_objects
from stepsaga.client.listing import FOR_EVER, status_of
from stepsaga.errors import Refused, UnknownRun
from stepsaga.journal import leases, lock_queue, locks
from stepsaga.journal.host import Backend
from stepsaga.journal.journal import PAGE, Journal, commit
from stepsaga.journal.tombstones import Tombstone, store_tombstone
from stepsaga.journal.values import Values
from stepsaga.protocol import signals
from stepsaga.protocol.keys import key_and_number, numbered_id
from stepsaga.protocol.records import Header, Record
from stepsaga.protocol.store import Conflict, Item, Write, object_prefix
from stepsaga.protocol.table_keys import HEADER, partition_of, run_id
from stepsaga.protocol.wire import Deployment

Versions = Callable[[str | None], Deployment | None]

NEXT_LOOK = 900_000
"""In milliseconds, how long after deleting something the watchdog looks again. No invocation lasts longer."""

# A duplicate invocation trusts the header in its input for a minute, and may then claim a step on the sole condition
# that it has no record. A duplicate execution renews that minute with each step that it replays. So a run that has
# only just ended keeps an empty record for each step.
_STEPS_BLOCKED_FOR = 3_600_000
_HEADER_TRUSTED_FOR = 62_000
# A transaction may have 100 items and 4 MB. One item is the tombstone, and a character may take four bytes.
_MOST_ITEMS, _MOST_CHARACTERS = 99, 500_000


@dataclass
class Deleted:
    """What has been deleted of one or more runs."""

    items: int = 0
    objects: int = 0
    shared: dict[str, str] = field(default_factory=dict)
    """For each object that stays because another run refers to it, that run."""


class KeyRuns(NamedTuple):
    """The runs under one business key. `headers` has the first run's first, and None for a number that no run took."""

    ids: list[str]
    headers: list[Header | None]

    @property
    def runs(self) -> list[Header]:
        return [header for header in self.headers if header]

    @property
    def ended_at(self) -> int:
        """When the last of the runs ended, if all are closed."""
        return max(header.ended_at or (header.stuck.at if header.stuck else header.started_at) for header in self.runs)


def obstacle(backend: Backend, found: KeyRuns) -> str | None:
    """Say why the runs of a key cannot be erased now, or return None if all are closed."""
    for header in found.runs:
        if header.is_abandoned:
            is_sent = header.stuck and header.stuck.sent
            if not is_sent or leases.is_any_running(_journal(backend, header)):
                return f"run {header.short_id!r} is abandoned, but a call or a letter is under way; try again later"
            is_late = header.stuck and header.stuck.failure.error == signals.LATE_SUCCESS
            records = map(Record.parse, _journal(backend, header).stream("step#") if is_late else ())
            if step := next((record.step for record in records if record.late and record.owed), None):
                return f"{step} succeeded after run {header.short_id!r} was abandoned; undo it and resolve it first"
        elif not header.finished:
            state = "compensating a late reply" if header.closed and not header.stuck else status_of(header)
            return (
                f"run {header.short_id!r} is {state}, and only a closed run can be erased; "
                "let it end, or cancel, resume or abandon it"
            )
    return None


def _journal(backend: Backend, header: Header) -> Journal:
    journal = Journal(backend, backend.deployment.at.saga, header.run)
    journal.assume(header)
    return journal


def runs_of(backend: Backend, key: str, first: Header | None = None) -> KeyRuns:
    """Read the headers or tombstones under a stored business key. `first` saves reading the first run's."""
    saga = backend.deployment.at.saga

    def read(ids: list[str]) -> list[Header | None]:
        items = backend.store.read([(partition_of(saga, id), HEADER) for id in ids]) if ids else []
        return [Header.parse(item) if item else None for item in items]

    if (first := first or read([key])[0]) is None:
        raise UnknownRun(f"saga {saga!r} has no run with the key {key!r}")
    later = [run_id(numbered_id(key, number)) for number in range(2, first.latest + 1)]
    return KeyRuns([key, *later], [first, *read(later)])


def erase_key(backend: Backend, key: str, free_key: bool) -> tuple[list[Tombstone], Deleted]:
    """Erase every run under a stored business key, or finish erasing them. Raises Refused if one is not closed."""
    while True:
        found = runs_of(backend, key)
        if reason := obstacle(backend, found):
            raise Refused(reason)
        with suppress(Conflict):
            tombstones = store_tombstones(backend, found)
            break
    deleted = delete_data(backend, tombstones)
    if free_key:
        backend.sleep(max(found.ended_at + _HEADER_TRUSTED_FOR - backend.now(), 0) / 1000)
        for tombstone in reversed(tombstones):
            while _Leftovers(backend, tombstone.run, deleted, FOR_EVER).remove_tombstone(at_once=True):
                pass
    return tombstones, deleted


def store_tombstones(backend: Backend, found: KeyRuns, versions: Versions | None = None) -> list[Tombstone]:
    """Put a tombstone in place of each header. Raises Conflict if one has changed since it was read.

    The first run's comes last, because it says how many others there are. A number that no run took gets one too,
    since a start may be about to take it. `versions` stands in for the backend's `version`, if the caller has a cache.
    """
    saga, now, tombstones = backend.deployment.at.saga, backend.now(), []
    for id, header in reversed(list(zip(found.ids, found.headers, strict=True))):
        if header and header.erased_at:
            tombstones.append(Tombstone.parse(header.item()))
            continue
        tombstone = Tombstone(
            run=id,
            status="completed" if header and header.status == "completed" else "compensated",
            input=header.input if header and header.input.startswith("s3:") else "null",
            digests=[],
            started_at=header.started_at if header else now,
            ended_at=found.ended_at,
            erased_at=now,
            check_at=now + NEXT_LOOK,
            execution="erased",
            definition="erased",
        )
        if header:
            had_letters = bool(header.episode or header.stuck)
            lock = _lock_of(backend, header, (versions or backend.version)(header.definition))
            tombstone = tombstone.replace(v=header.v, latest=header.latest, lock=lock, had_letters=had_letters)
        tombstones.append(store_tombstone(backend, saga, tombstone))
    return tombstones[::-1]


def _lock_of(backend: Backend, header: Header, own: Deployment | None) -> str:
    """Return the partition of the lock for a run's input, or "". A run of 0.1.0 has no ticket that names it."""
    latest = backend.deployment
    # The latest stands in for a version that has been pruned, and for one of 0.1.0, which does not describe its lock.
    version = own if own and (own.lock or not own.at.has_lock) else latest
    # A bucket's lifecycle rule may have deleted the input, which must not keep the rest of the run from being erased.
    if version.lock is None or (header.input.startswith("s3:") and not backend.store.list_blobs(header.input[3:])):
        return ""
    entity = Values(_journal(backend, header)).text(version.lock)
    return locks.lock_partition(latest.at.saga, locks.name_of(entity, version.lock_schema))


def delete_data(backend: Backend, tombstones: list[Tombstone], until: int = FOR_EVER) -> Deleted:
    """Delete all that belongs to the runs of these tombstones. What is left at `until` waits for a later look."""
    deleted = Deleted()
    for tombstone in tombstones:
        _Leftovers(backend, tombstone.run, deleted, until).delete()
    return deleted


def tend_tombstone(backend: Backend, run: str, until: int) -> None:
    """Delete an erased run's leftovers, and then remove its tombstone or set the time of the next look."""
    key, number = key_and_number(run)
    if number:
        with suppress(UnknownRun, Conflict):
            found = runs_of(backend, key)
            # If an erasure was interrupted after a later run's tombstone, the key's other runs get theirs now.
            if any(header.run == run and header.erased_at for header in found.runs) and not obstacle(backend, found):
                store_tombstones(backend, found)
    _Leftovers(backend, run, Deleted(), until).remove_tombstone(at_once=False)


class _Leftovers:
    """The items and objects of one erased run. Whatever it deletes is added to `deleted`."""

    def __init__(self, backend: Backend, run: str, deleted: Deleted, until: int) -> None:
        self._backend = backend
        self._store = backend.store
        self._saga = backend.deployment.at.saga
        self._partition = partition_of(self._saga, run)
        self._deleted = deleted
        self._until = until

    def remove_tombstone(self, at_once: bool) -> bool:
        """Delete the leftovers, and the tombstone if there were none and its time is up. True if it is still there."""
        tombstone, has_found_any = self.delete(keep_steps_blocked=not at_once)
        if tombstone is None:
            return False
        # The first run's tombstone goes last, or a new run under the key could be taken for one of the erased.
        if tombstone.latest and not at_once and runs_of(self._backend, tombstone.run, tombstone).runs[1:]:
            has_found_any = True
        # A start may have stored an input that has just been deleted, and must still be refused for a while.
        now = self._backend.now()
        due = now + NEXT_LOOK if has_found_any else max(tombstone.check_at, tombstone.held_until)
        with suppress(Conflict):
            if has_found_any or (due > now and not at_once):
                store_tombstone(self._backend, self._saga, tombstone.replace(check_at=due))
            else:
                self._store.delete(self._partition, [HEADER], Write(HEADER, tombstone.v))
                return False
        return True

    def delete(self, keep_steps_blocked: bool = True) -> tuple[Tombstone | None, bool]:
        """Return the tombstone, or None if the run has none, and whether there was anything besides it.

        A large run is deleted a page at a time. What is left when the time is up waits for the next look.
        """
        after, has_found_any = "", False
        while True:
            items = self._store.query(self._partition, "", after, PAGE)
            last = next(reversed(items)) if len(items) == PAGE else ""
            header = items.pop(HEADER, None) or self._store.read([(self._partition, HEADER)])[0]
            if not header or "erased_at" not in header:
                return None, False
            tombstone = Tombstone.parse(header)
            is_recent = keep_steps_blocked and self._backend.now() < tombstone.ended_at + _STEPS_BLOCKED_FOR
            # After a conflict someone else is erasing the run too, or a refused start has stored something.
            with suppress(Conflict):
                tombstone, has_found_more = self._delete(tombstone, items, is_recent)
                after, has_found_any = last, has_found_any or has_found_more
                if not after or self._backend.now() >= self._until:
                    return tombstone, has_found_any

    def _delete(self, tombstone: Tombstone, items: dict[str, Item], is_recent: bool) -> tuple[Tombstone, bool]:
        stored = [tombstone.item(), *items.values()]
        shared = shared_objects.shared_keys(stored)
        # Deleting by prefix also takes what no item refers to. A table that was restored under another name has runs
        # with objects under their earlier prefix.
        prefixes = {f"{key.rpartition('/')[0]}/" for key in shared_objects.object_keys(stored) if key.count("/") == 3}
        prefixes.add(object_prefix(self._saga, tombstone.run, self._store.table))
        objects = sum(map(self._store.delete_blobs, sorted(prefixes)))
        self._deleted.objects += objects
        has_found_any = bool(objects or items or tombstone.input != "null")
        ticket = lock_queue.Ticket.parse(items[lock_queue.TICKET]) if lock_queue.TICKET in items else None
        for partition in {tombstone.lock, *((ticket.lock, *ticket.earlier) if ticket else ())} - {""}:
            self._delete_lock(partition, tombstone.run)
        if ticket:
            lock_queue.delete_entry(self._store, ticket)
        if tombstone.had_letters and items:
            self._deleted.objects += shared_objects.delete_owed_lists(self._backend, tombstone.run)
        cleared = tombstone.replace(lock="")
        # Only the items say which shared objects the run had, so those that do are kept until the objects are settled.
        if self._delete_shared(tombstone, shared):
            cleared = cleared.replace(input="null")
        else:
            items = {name: item for name, item in items.items() if not shared_objects.shared_keys([item])}
        self._delete_items(items, Write(HEADER, tombstone.v), is_recent)
        if cleared.item() != tombstone.item():
            tombstone = store_tombstone(self._backend, self._saga, cleared)
        return tombstone, has_found_any

    def _delete_lock(self, partition: str, run: str) -> None:
        (lock,) = self._store.read([(partition, locks.ITEM)])
        if lock and lock.get("value") == run:
            self._store.delete(partition, [locks.ITEM], Write(locks.ITEM, lock["v"]))
            self._deleted.items += 1

    def _delete_shared(self, tombstone: Tombstone, keys: set[str]) -> bool:
        try:
            count, users = shared_objects.delete_unshared(self._backend, tombstone, keys, self._until)
        except shared_objects.OutOfTime:
            return False
        self._deleted.objects += count
        self._deleted.shared = {k: run for k, run in self._deleted.shared.items() if k not in keys} | users
        return True

    def _delete_items(self, items: dict[str, Item], guard: Write, is_recent: bool) -> None:
        """Each transaction checks the tombstone, so that a slow eraser cannot touch a new run under the same key."""
        steps = {name: item for name, item in items.items() if is_recent and name.startswith("step#")}
        for names in _batches({name: item for name, item in steps.items() if not _is_emptied(item)}):
            version = self._backend.token()
            writes = [Write(name, steps[name]["v"], _emptied(steps[name], version)) for name in names]
            commit(self._store, self._partition, [guard, *writes], version)
        for names in _batches({name: item for name, item in items.items() if name not in steps}):
            self._store.delete(self._partition, names, guard)
        self._deleted.items += sum(not _is_emptied(item) for item in items.values())


def _emptied(record: Item, version: str) -> Item:
    """Return a step's record with nothing but what blocks a claim."""
    return Record(v=version, step=record["step"], index=record.get("index", ""), status="fenced").item()


def _is_emptied(item: Item) -> bool:
    return "step" in item and item == _emptied(item, item["v"])


def _batches(items: Mapping[str, Item]) -> Iterator[list[str]]:
    names: list[str] = []
    characters = 0
    for name, item in items.items():
        if len(names) == _MOST_ITEMS or characters > _MOST_CHARACTERS:
            yield names
            names, characters = [], 0
        names.append(name)
        characters += len(str(item))
    if names:
        yield names
