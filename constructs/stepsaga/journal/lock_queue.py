"""Journal rules for the queue of runs that wait for a lock. `journal.locks` keeps them apart, and this orders them.

A waiting run has an entry of its own in the lock's partition, so runs that arrive together do not conflict. Only the
first in the queue takes the lock. The run's ticket, in its own partition, says which entry is its place. An entry that
no waiting run's ticket names is deleted by whoever finds it at the front, so no ending can block the queue.

A run joins the queue and then looks at the lock. The holder finishes and then looks at the queue, to wake the first.
At least one of the two therefore sees the other.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from stepsaga.errors import Refused, UnknownRun
from stepsaga.journal import locks, parking, replies
from stepsaga.journal.host import Backend
from stepsaga.journal.journal import Journal, commit
from stepsaga.protocol.records import Header, Stored, ValueItem
from stepsaga.protocol.store import Conflict, Store, Write
from stepsaga.protocol.table_keys import HEADER, mark_name, partition_of

TICKET = "ticket"
# No step or word can have this name, because of its space.
LISTENER = mark_name("the lock", "", replies.LISTENER)
_ENTRY_PREFIX = mark_name("lock", "", "wait")


class Ticket(Stored):
    """Says which lock a run holds or wants, and where the run stands in the queue."""

    lock: str = ""
    """The lock's partition."""
    place: str = ""
    """The sort key of the run's entry in that partition. It is empty unless the run is in the queue."""
    since: int = 0
    until: int = 0
    """When the run stops waiting."""
    episode: int = 0
    """The episode in which it joined the queue. A run that gets stuck loses its place."""
    parks: bool = False
    """Whether it waits with no execution. Otherwise it has a task token under `LISTENER`."""
    earlier: Sequence[str] = ()
    """The partitions of the locks that it wanted before a move to other code. They may still name it."""

    def for_lock(self, partition: str) -> "Ticket":
        """Return the ticket for this lock, with no place in its queue."""
        earlier = [each for each in (*self.earlier, self.lock) if each not in ("", partition)]
        return Ticket(v=self.v, lock=partition, earlier=earlier or ())


class Blocked(NamedTuple):
    """Why a run may not have the lock yet."""

    ticket: Ticket
    by: Header
    """The run that holds the lock or, if it is free, the one that is first in the queue."""
    is_overdue: bool
    """Whether the run's time is up. The other run then holds the lock."""


def ticket_of(journal: Journal) -> Ticket:
    """Read a run's ticket. It is empty if the run has not asked for a lock."""
    return journal.read(Ticket, TICKET)[0] or Ticket()


def is_waiting(header: Header, ticket: Ticket) -> bool:
    """Return whether a run has a place in the queue, and still wants the lock."""
    wants_lock = header.needs_lock or not (header.is_rolling_back or header.closed)
    return bool(ticket.place) and ticket.episode >= header.episode and wants_lock and not header.stuck


def take_turn(backend: Backend, journal: Journal, entity: str, patience: int, parks: bool) -> Blocked | None:
    """Take the lock if it is this run's turn, and return None. Otherwise see to it that the run is in the queue.

    Args:
        backend: What wakes other runs.
        journal: The run's journal.
        entity: The lock's name.
        patience: For how many milliseconds the run waits.
        parks: Whether it waits with no execution.
    """
    has_joined = has_waited = False
    while True:
        stored = ticket_of(journal)
        if stored.place and stored.episode < journal.header.episode:
            _leave(journal, stored)
            continue
        has_waited = has_waited if has_joined else bool(stored.place)
        ticket = stored if stored.place else _new_ticket(journal, stored, entity, patience, parks)
        lock, holder = locks.look(journal, ticket.lock)
        # A run whose time is up takes a free lock out of turn. Those before it are overdue too, and slow to wake.
        is_overdue = journal.now() >= ticket.until
        other = holder or (None if is_overdue else _first(journal, ticket.lock))
        if other is None or other.run == journal.run:
            if _acquire(journal, entity, lock, stored):
                return None
        elif has_joined or is_overdue:
            if has_waited and holder is None:
                # The lock has been left free, so the wake of the first in the queue may have been lost.
                _wake(backend, journal, other)
            return Blocked(ticket, other, is_overdue)
        else:
            has_joined = _join(journal, ticket)


def must_wait(journal: Journal) -> bool:
    """Read whether a run is in the queue, and may not take the lock yet."""
    ticket = ticket_of(journal)
    if not is_waiting(journal.refresh(), ticket):
        return False
    other = locks.look(journal, ticket.lock)[1] or _first(journal, ticket.lock)
    return other is not None and other.run != journal.run


def pass_on(backend: Backend, journal: Journal) -> None:
    """Take a run that has finished or is stuck out of the queue, and wake the first there if the lock is free.

    A run that never held the lock does this too, since it may have been woken for its turn just before it gave up.
    """
    ticket = ticket_of(journal)
    if not ticket.lock:
        return
    # A late reply or a resume may have sent the run to the queue again since its header was read.
    if ticket.place and not is_waiting(journal.refresh(), ticket):
        _leave(journal, ticket)
    _, holder = locks.look(journal, ticket.lock)
    # An abandoned holder may have a call under way. The run that is woken then watches for its end.
    if (holder is None or holder.is_abandoned) and (first := _first(journal, ticket.lock)):
        _wake(backend, journal, first)


def delete_entry(store: Store, ticket: Ticket) -> None:
    """Delete the entry that a ticket names, if it is still there."""
    if ticket.place:
        _delete(store, ticket.lock, ticket.place)


def _new_ticket(journal: Journal, stored: Ticket, entity: str, patience: int, parks: bool) -> Ticket:
    """Return the ticket, as yet with no place, of a run that has just come to the lock."""
    header = journal.header
    since = journal.now() if header.needs_lock or header.episode else header.started_at
    ticket = stored.for_lock(locks.lock_partition(journal.saga, entity))
    return ticket.replace(since=since, until=since + patience, episode=header.episode, parks=parks)


def _acquire(journal: Journal, entity: str, lock: ValueItem, stored: Ticket) -> bool:
    """Take a lock that was seen to be free, and leave the queue. Returns False if the run must look again."""
    # The ticket comes first, because it tells the end of the run which lock to pass on.
    partition = locks.lock_partition(journal.saga, entity)
    if stored.lock != partition and not journal.try_write({TICKET: stored.for_lock(partition)}):
        return False
    return locks.acquire(journal, entity, lock) is None and (not stored.place or _leave(journal, stored))


def _join(journal: Journal, ticket: Ticket) -> bool:
    """Store the run's ticket and then its entry, unless they exist. Returns False if the ticket has changed."""
    store = journal.environment.store
    if not ticket.place:
        # Runs that start in the same millisecond, as local ones do, are numbered as they arrive.
        prefix = f"{_ENTRY_PREFIX}{ticket.since:015}."
        last = next(iter(store.query(ticket.lock, prefix, limit=1, backward=True)), None)
        number = int(last.split(".")[1]) + 1 if last else 0
        ticket = ticket.replace(place=f"{prefix}{number:09}.{journal.environment.token()}")
        if not journal.try_write({TICKET: ticket}):
            return False
    version = _version_of(ticket.place)
    commit(store, ticket.lock, [Write(ticket.place, None, ValueItem(v=version, value=journal.run).item())], version)
    return True


def _version_of(place: str) -> str:
    """An entry never changes, and its sort key ends with its version. Storing it twice is therefore no conflict."""
    return place.rpartition(".")[2]


def _leave(journal: Journal, ticket: Ticket) -> bool:
    """Give up a place in the queue. Returns False if the ticket has changed meanwhile."""
    delete_entry(journal.environment.store, ticket)
    return journal.try_write({TICKET: ticket.for_lock(ticket.lock)})


def _delete(store: Store, partition: str, place: str) -> None:
    with suppress(Conflict):
        store.delete(partition, [place], Write(place, _version_of(place)))


def _first(journal: Journal, lock: str) -> Header | None:
    """Return the header of the first run that waits for a lock, and delete the entries before that run's."""
    store = journal.environment.store
    while found := store.query(lock, _ENTRY_PREFIX, limit=1):
        ((place, entry),) = found.items()
        partition = partition_of(journal.saga, entry["value"])
        header, ticket = store.read([(partition, HEADER), (partition, TICKET)])
        is_named = ticket is not None and ticket.get("place") == place
        if header and is_named and is_waiting(first := Header.parse(header), Ticket.parse(ticket or {})):
            return first
        _delete(store, lock, place)
    return None


def _wake(backend: Backend, journal: Journal, header: Header) -> None:
    """Wake the waiting run that has this header. `journal` is that of the run that does it."""
    waiter = Journal(journal.environment, journal.saga, header.run)
    waiter.assume(header)
    # If the run has just been erased or its version is gone, the others find that out when they next look.
    with suppress(UnknownRun, Refused):
        if ticket_of(waiter).parks:
            parking.wake(backend, waiter)
        else:
            for task_token in replies.task_tokens(waiter, LISTENER):
                backend.wake(task_token)
