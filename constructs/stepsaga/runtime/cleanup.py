"""Runtime: the watchdog's second job, which erases the runs whose retention has ended and tends the tombstones."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from heapq import merge
from itertools import islice

from stepsaga.client import erasure
from stepsaga.client.listing import CLOSED, headers_of, shards_of
from stepsaga.errors import SagaError, UnknownRun
from stepsaga.journal.host import Backend
from stepsaga.journal.journal import commit
from stepsaga.journal.threads import map_in_threads
from stepsaga.journal.tombstones import tombstone_list
from stepsaga.protocol.keys import key_and_number
from stepsaga.protocol.records import Header, ValueItem
from stepsaga.protocol.store import Conflict, Entry, Window, Write, entries
from stepsaga.protocol.table_keys import saga_and_run

_PAGE = 100
_PLACE = "retention"
# The index sorts closed runs by their start, so a pass also reads runs that started long enough ago but ended later.
# The next pass waits a second for each of those, which bounds the reads that are spent on them.
_PAUSE_FOR_EACH, _LONGEST_PAUSE, _BETWEEN_SCANS = 1_000, 86_400_000, 60_000


def is_due(backend: Backend) -> bool:
    """Return whether this minute's scan should clean up. Without retention, four times an hour are enough."""
    return backend.deployment.retention is not None or backend.now() % erasure.NEXT_LOOK < _BETWEEN_SCANS


def clean_up(backend: Backend, until: int) -> None:
    """Tend the tombstones that are due, and erase the runs that have expired, until a time in milliseconds."""
    now, work = backend.now(), _Cleanup(backend, until)
    retention = backend.deployment.retention
    # Each job gets a share of the time, so that a backlog of one does not stop the other.
    work.tend_tombstones(until if retention is None else (now + until) // 2)
    if retention is not None:
        work.expire(now - retention * 1000)
    if work.errors:
        raise SagaError(f"{len(work.errors)} runs could not be erased; the log names them") from work.errors[0]


class _Cleanup:
    """One clean-up, and the errors that it met."""

    def __init__(self, backend: Backend, until: int) -> None:
        self._backend = backend
        self._saga = backend.deployment.at.saga
        self._until = until
        # Each look for a version that has been pruned takes requests to Step Functions, which has low quotas.
        self._versions = cache(backend.version)
        self.errors: list[Exception] = []

    def tend_tombstones(self, until: int) -> None:
        backend = self._backend
        due = entries(backend.store, Window(tombstone_list(self._saga), backend.now(), _PAGE, earliest_first=True))
        while backend.now() < until and (page := list(islice(due, _PAGE))):
            runs = [saga_and_run(entry.partition)[1] for entry in page]
            self._for_each(runs, lambda run: erasure.tend_tombstone(backend, run, until))

    def expire(self, ended_by: int) -> None:
        """Go on with the present pass through the closed runs that started by a time, or begin the next."""
        backend, partition = self._backend, f"{self._saga}#watchdog"
        (item,) = backend.store.read([(partition, _PLACE)])
        stored = ValueItem.parse(item) if item else ValueItem()
        place = json.loads(stored.value or "{}")
        if place.get("paused_until", 0) > backend.now():
            return
        after = {name: Entry(*entry) for name, entry in place.get("after", {}).items()}
        kept: int = place.get("kept", 0)

        def listed(name: str) -> Iterable[tuple[Entry, str]]:
            window = Window(name, ended_by, _PAGE, after.get(name), earliest_first=True)
            return ((entry, name) for entry in entries(backend.store, window))

        oldest = merge(*map(listed, shards_of(self._saga, *CLOSED)))
        while (page := list(islice(oldest, _PAGE))) and backend.now() < self._until:
            after.update({name: entry for entry, name in page})
            kept += self._expire_runs(headers_of(backend.store, [entry for entry, _ in page]), ended_by)
        pause = min(kept * _PAUSE_FOR_EACH, _LONGEST_PAUSE)
        next_pass = {"paused_until": backend.now() + pause} if pause > _BETWEEN_SCANS else {}
        if (reached := {"after": after, "kept": kept} if page else next_pass) != place:
            version = backend.token()
            write = Write(_PLACE, stored.v, ValueItem(v=version, value=json.dumps(reached)).item())
            with suppress(Conflict):  # Two scans overlapped, and either one's place will do.
                commit(backend.store, partition, [write], version)

    def _expire_runs(self, headers: Sequence[Header], ended_by: int) -> int:
        """Erase each of these runs' keys whose runs have all ended by a time. Returns how many runs were kept."""
        backend, erased = self._backend, list[str]()

        by_key = {key_and_number(header.run)[0]: header for header in headers}
        for header in headers:  # Before the threads begin, so that they do not all look at once.
            self._versions(header.definition)

        def expire(key: str) -> None:
            # A late reply may have reopened the run since it was read, or someone else may have erased it.
            with suppress(Conflict, UnknownRun):
                found = erasure.runs_of(backend, key, by_key[key] if by_key[key].run == key else None)
                if found.ended_at <= ended_by and not erasure.obstacle(backend, found):
                    erasure.delete_data(backend, erasure.store_tombstones(backend, found, self._versions), self._until)
                    erased.append(key)

        self._for_each(list(by_key), expire)
        return len(by_key) - len(erased)

    def _for_each(self, runs: Sequence[str], action: Callable[[str], None]) -> None:
        def attempt(run: str) -> None:
            try:
                action(run)
            except Exception as error:  # One run that cannot be erased must not keep the others.
                self._backend.log({"saga": self._saga, "run": run, "op": "erase", "result": str(error)})
                self.errors.append(error)

        map_in_threads(self._backend, attempt, runs)
