"""Journal rules: one run at a time per business entity.

A lock names its holder and is never released. It is free once the holder's header is closed, however that
came about, and a stuck run's header is open.
"""

from stepsaga.journal.journal import Journal, commit
from stepsaga.protocol.records import HEADER, Header, ValueItem, partition_of, run_id
from stepsaga.protocol.store import Conflict, Write


def acquire(journal: Journal, entity: str) -> str | None:
    """Take the lock, or return the run that holds it."""
    # Another run may have seen this one closed and be about to take over. A new version makes it look again.
    renew = journal.header.needs_lock
    store, partition = journal.environment.store, f"{journal.saga}#lock#{run_id(entity)}"
    lock = ValueItem()
    while renew or lock.value != journal.run:
        if lock.value is not None and lock.value != journal.run:
            (holder,) = store.read([(partition_of(journal.saga, lock.value), HEADER)])
            if holder and not Header.parse(holder).finished:
                return lock.value
        version = journal.environment.token()
        try:
            commit(store, partition, [Write("lock", lock.v, ValueItem(v=version, value=journal.run).item())], version)
        except Conflict as conflict:
            lock = ValueItem.parse(conflict.found["lock"] or {})
        else:
            break
    return None
