"""Runtime: the watchdog's work of taking up parked runs whose time has come.

One function can start some dozens of runs a second, and Express takes thousands. So a scan that finds a backlog hands
it out to further invocations of the watchdog's own function.
"""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from stepsaga.errors import SagaError
from stepsaga.journal import parking
from stepsaga.journal.host import Backend
from stepsaga.journal.journal import Journal
from stepsaga.protocol.records import Header
from stepsaga.protocol.store import Unavailable
from stepsaga.protocol.table_keys import HEADER, saga_and_run

T = TypeVar("T")

# A small share keeps the drain from running far ahead of Lambda, which throttles the helpers once it is full.
SHARE = 100
HELPERS = 128
THREADS = 32
"""How many runs one invocation starts at once. A start with its write may take a thread 60 ms or more."""

Helper = Callable[[Sequence[str], int], Sequence[str]]
"""Does what `take_up_due` does, given its `partitions` and `until`, in another invocation."""


def hand_out(backend: Backend, partitions: Sequence[str], helper: Helper, until: int) -> list[str]:
    """Have helpers take up the parked runs among these, and return the partitions that are left to look after."""
    shares = [partitions[start : start + SHARE] for start in range(0, len(partitions), SHARE)]
    left: list[str] = []
    each_in_threads(backend, shares, lambda share: left.extend(helper(share, until)), HELPERS, until)
    return left


def take_up_due(backend: Backend, partitions: Sequence[str], until: int) -> list[str]:
    """Take up those of these runs that are parked and due, until the time `until`. Returns the other partitions."""
    left, due, now = dict.fromkeys(partitions), [], backend.now()
    for partition, item in zip(partitions, backend.store.read([(each, HEADER) for each in partitions]), strict=True):
        journal = Journal(backend, *saga_and_run(partition))
        with suppress(SagaError):  # The scan reports a header that cannot be read.
            if item and is_due(journal.assume(Header.parse(item)), now):
                due.append(journal)

    def take_up(journal: Journal) -> None:
        with suppress(SagaError, Unavailable):
            parking.take_up(backend, journal, until)
            del left[journal.partition]

    each_in_threads(backend, due, take_up, THREADS, until)
    return list(left)


def is_due(header: Header, now: int) -> bool:
    """Return whether a run is parked and its time has come. One that has passed its deadline is rolled back instead."""
    is_overdue = header.status == "running" and now >= (header.deadline or now + 1)
    return header.is_parked and header.check_at <= now and not is_overdue


def each_in_threads(backend: Backend, jobs: Sequence[T], work: Callable[[T], None], threads: int, until: int) -> None:
    """Call `work` for each job, in up to this many threads, and begin none after the time `until`."""
    queue = deque(jobs)

    def take_jobs() -> None:
        while queue and backend.now() < until:
            try:
                job = queue.popleft()
            except IndexError:  # Another thread has taken the last one.
                return
            work(job)

    if queue:
        backend.in_threads(take_jobs, min(len(queue), threads))
