"""Journal rules for `Saga(lock=)`, which lets one run at a time work on a business entity.

A lock item names its holder and is never released. The lock is free once the holder has finished, however that came
about, so no ending can leave it taken. A stuck run has not finished, and keeps its lock. An abandoned run keeps
it until its last call has ended. `journal.lock_queue` decides which of the runs that wait takes it next.
"""

from pydantic_core import from_json

from stepsaga.journal import leases
from stepsaga.journal.journal import Journal, commit
from stepsaga.protocol.records import Header, ValueItem
from stepsaga.protocol.store import Conflict, Write
from stepsaga.protocol.table_keys import HEADER, partition_of, run_id
from stepsaga.serialization import schemas, unset
from stepsaga.serialization.equality import canonical, spelled

ITEM = "lock"


def name_of(entity: str, json_schema: str | None) -> str:
    """Return the name of the lock on an entity, which is JSON text. It is the same for all equal entities."""
    text = unset.without_marks(entity)
    return text if json_schema is None else spelled(canonical(from_json(text), schemas.parse(json_schema)))


def lock_partition(saga: str, name: str) -> str:
    """Return the partition key of the lock with this name."""
    return f"{saga}#lock#{run_id(name)}"


def holds_lock(header: Header) -> bool:
    """Return whether the run that a lock names still holds it."""
    return not header.finished


def _holder(journal: Journal, lock: ValueItem) -> Header | None:
    """Return the header of the run that a lock names, if that run still holds it."""
    if lock.value is None:
        return None
    if lock.value == journal.run:
        return journal.header if holds_lock(journal.header) else None
    (item,) = journal.environment.store.read([(partition_of(journal.saga, lock.value), HEADER)])
    if item is None:
        return None
    header = Header.parse(item)
    if header.is_abandoned and header.stuck and header.stuck.sent:
        holder = Journal(journal.environment, journal.saga, lock.value)
        holder.assume(header)
        return header if leases.is_any_running(holder) else None
    return header if holds_lock(header) else None


def look(journal: Journal, partition: str) -> tuple[ValueItem, Header | None]:
    """Read the lock in a partition. Returns its item, and the header of its holder or None if it is free."""
    (item,) = journal.environment.store.read([(partition, ITEM)])
    lock = ValueItem.parse(item) if item else ValueItem()
    return lock, _holder(journal, lock)


def acquire(journal: Journal, entity: str, seen: ValueItem | None = None) -> str | None:
    """Take the lock on an entity and return None, or return the id of the run that holds it.

    Args:
        journal: The run's journal.
        entity: The lock's name.
        seen: The lock's item, if `look` has just found it to be free or this run's.
    """
    # Another run may have seen this one closed, and be about to take the lock. Rewriting the lock makes it look again.
    renew = journal.header.needs_lock
    store, partition = journal.environment.store, lock_partition(journal.saga, entity)
    lock = seen or ValueItem()
    while renew or lock.value != journal.run:
        version = journal.environment.token()
        try:
            commit(store, partition, [Write(ITEM, lock.v, ValueItem(v=version, value=journal.run).item())], version)
        except Conflict as conflict:
            # The lock is gone if its last holder has just been erased.
            lock = ValueItem.parse(found) if (found := conflict.found[ITEM]) else ValueItem()
            if lock.value != journal.run and _holder(journal, lock):
                return lock.value
        else:
            break
    return None
