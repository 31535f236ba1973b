"""Journal rules for the tombstone, which takes the place of an erased run's header.

A message that once started a run may be delivered again, and with the header gone it would start a second run with new
idempotency keys. The tombstone makes that start's conditional write fail, so other starts pay no read for it.

It is a valid header of a finished run that is pinned to no real version. The code of earlier releases, to which an
erased run's executions may be pinned, therefore leaves it alone too.
"""

from contextlib import suppress
from typing import NoReturn

from stepsaga.errors import RunErased
from stepsaga.journal.journal import Environment, Journal, commit
from stepsaga.protocol.records import Header, ValueItem
from stepsaga.protocol.store import Conflict, Write
from stepsaga.protocol.table_keys import HEADER, list_name, partition_of

KEY_HELD_DAYS = 30
"""How long after its run's end a key stays taken. SQS keeps a message for 14 days, and so does a dead-letter queue."""


class Tombstone(Header):
    """What is left of an erased run. Its `check_at` is when the watchdog next looks for leftovers, or removes it."""

    erased_at: int
    ended_at: int
    lock: str = ""
    """The partition of the lock that may still name the run, until that has been deleted."""
    had_letters: bool = False
    """Whether the run was ever stuck."""

    @property
    def held_until(self) -> int:
        """The time until which the business key stays taken."""
        return self.ended_at + KEY_HELD_DAYS * 86_400_000


def tombstone_list(saga: str) -> str:
    """Return the partition key, in the index, of a saga's tombstones. They are written too slowly to need shards."""
    return list_name(saga, "erased", 0)


def store_tombstone(environment: Environment, saga: str, tombstone: Tombstone) -> Tombstone:
    """Store a tombstone in place of the item whose version it has, and return it with its own. Raises Conflict."""
    stored = tombstone.replace(v=(version := environment.token()))
    item = stored.item() | {"listed": tombstone_list(saga), "due": stored.check_at}
    commit(environment.store, partition_of(saga, stored.run), [Write(HEADER, tombstone.v, item)], version)
    return stored


def refuse_erased(journal: Journal, header: Header) -> NoReturn:
    """Raise RunErased for a journal that has met a tombstone, and take back what it stored before it knew."""
    if journal.stored_apart:
        # A start stores a long input before the header. Its role may not delete, so it blanks the copy and makes the
        # tombstone due. That write comes first, as it keeps the watchdog from freeing the key for another run.
        with suppress(Conflict):
            tombstone = Tombstone.parse(header.item()).replace(check_at=journal.now())
            store_tombstone(journal.environment, journal.saga, tombstone)
            _blank(journal)
    raise RunErased(
        f"run {journal.run!r} of saga {journal.saga!r} has been erased. Its key stays taken until {KEY_HELD_DAYS} days "
        "after the run ended, so that a repeated message cannot do its work twice; `erase` with --free-key frees it"
    )


def _blank(journal: Journal) -> None:
    store, version = journal.environment.store, journal.environment.token()
    while journal.stored_apart:
        name, written = journal.stored_apart.popitem()
        if written is None:
            store.put_blob(name, "")
        else:
            commit(store, journal.partition, [Write(name, written, ValueItem(v=version).item())], version)
