"""Runtime: the watchdog, which finishes the runs whose execution ended where no Catch could see it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from heapq import merge
from itertools import chain, islice
from typing import Any

from pydantic_core import from_json

from stepsaga.errors import Refused, RunErased, SagaError, UnknownRun
from stepsaga.journal import backward, dead_letters, parking
from stepsaga.journal.admission import key_in, key_spellings
from stepsaga.journal.host import Backend
from stepsaga.journal.journal import Journal
from stepsaga.journal.opening import FIRST_CHECK, execution_input, journal_for
from stepsaga.journal.recovery import own_version, recover, start_patiently
from stepsaga.journal.survey import Unfinished
from stepsaga.protocol import signals
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.records import Header
from stepsaga.protocol.store import Entry, Unavailable, Window, entries
from stepsaga.protocol.table_keys import HEADER, SHARDS, list_name, saga_and_run
from stepsaga.runtime import metrics, scan_lease, unparking
from stepsaga.runtime.stalls import progress_of

SCAN_MILLISECONDS = 50_000
"""How long a scan may take. The next is due a minute after it began."""

_PAGE = 1_000
# DescribeExecution refills at 10 a second in most Regions, for the whole account. Take half at most.
_PAUSE = 0.2
_BATCH = 500
# A scan of fewer runs than this is over in seconds, and needs no lease.
_BACKLOG = 25
# A run is normally overdue by up to a minute, and by one more if the tick is late.
_USUAL_DELAY = 120_000
# The `progress` of a run whose first execution the watchdog has started.
_STARTED = "started"
_FRESH_FOR = 1_000
_LONGEST_BETWEEN_CHECKS = 3_600_000
# A large run gets this many milliseconds of a scan for its reads.
_READING_TIME = 5_000
_NEED_NO_LOOK = (signals.COMPENSATED, signals.InvalidInput.__name__, signals.Parked.__name__)
_STOPPED = Failure(error=signals.STOPPED, cause="its execution was stopped")


def on_status_event(backend: Backend, detail: dict[str, Any]) -> None:
    """Look after the run of an execution that has ended, given the `detail` of its status event.

    This is the fast path. An event that is lost, or has no input to find the run by, is left to `scan`.
    """
    if detail.get("error") in _NEED_NO_LOOK or not detail.get("input"):
        return
    started, opening = from_json(detail["input"]), backend.deployment.opening
    if isinstance(started, dict) and "stepsaga" in started:
        keys = [str(started.get("run"))]
    else:
        keys = key_spellings(opening, detail["name"] if opening.key is None else key_in(opening, started), None)
    with suppress(UnknownRun):
        run = journal_for(backend, backend.deployment.at.saga, keys[0], keys[1:]).run
        inspect(backend, run, ended=(detail["name"], detail["status"]))


def scan(backend: Backend, until: int, helper: unparking.Helper | None = None) -> int:
    """Look after each run that is due, until the time `until` in milliseconds. Returns how many there were.

    This runs on a schedule, and is what guarantees that every run ends. Without a `helper`, it takes up all parked
    runs in this process.
    """
    at, now = backend.deployment.at, backend.now()
    due = merge(*(_due(backend, shard, now) for shard in range(SHARDS)))
    if not (batch := list(islice(due, _BATCH))):
        return 0
    if (age := now - batch[0].due) > _USUAL_DELAY:
        metrics.emit(backend, at, saga_and_run(batch[0].partition)[1], {metrics.OVERDUE_AGE: age})
    if len(batch) >= _BACKLOG and not scan_lease.take(backend, until):
        return 0
    work = _Scan(backend, until)
    left: Iterator[str] = (entry.partition for entry in chain(batch, due))
    if len(batch) == _BATCH and at.parks:
        left = _not_parked(backend, left, helper or partial(unparking.take_up_due, backend), until)
    while backend.now() < until and (partitions := list(islice(left, _BATCH))):
        work.look_after(partitions)
    if work.errors:
        message = f"{len(work.errors)} of {len(work.seen)} overdue runs could not be looked after"
        raise SagaError(message) from work.errors[0]
    return len(work.seen)


def _not_parked(backend: Backend, due: Iterator[str], helper: unparking.Helper, until: int) -> Iterator[str]:
    """Have the parked runs of a backlog taken up, and then give the others, which are slow to inspect."""
    others: list[str] = []
    while backend.now() < until and (partitions := list(islice(due, unparking.HELPERS * unparking.SHARE))):
        others += unparking.hand_out(backend, partitions, helper, until)
    return iter(others)


class _Scan:
    """The runs that one scan has seen to, and the errors that it met."""

    def __init__(self, backend: Backend, until: int) -> None:
        self._backend = backend
        self._until = until
        self.seen: list[str] = []
        self.errors: list[Exception] = []

    def look_after(self, partitions: list[str]) -> None:
        """Start the parked runs and those that never started, as fast as Step Functions allows. Inspect the others."""
        backend, unstarted, others = self._backend, [], []
        items = backend.store.read([(partition, HEADER) for partition in partitions])
        read_at = backend.now()
        for partition, item in zip(partitions, items, strict=True):
            # The index lags, and may still list a run that has ended and been erased.
            if not item or "erased_at" in item:
                continue
            journal = Journal(backend, *saga_and_run(partition))
            with suppress(SagaError):  # A header that cannot be read is reported when it is inspected.
                header = journal.assume(Header.parse(item))
                if _is_never_started(header, read_at) or unparking.is_due(header, read_at):
                    unstarted.append(journal)
                    continue
            others.append(journal)
        start = partial(self._attend, partial(_start_execution, until=self._until))
        unparking.each_in_threads(backend, unstarted, start, unparking.THREADS, self._until)
        for journal in others:
            if backend.now() >= self._until:
                return
            # A header that was read a while ago is read again.
            is_fresh = backend.now() - read_at < _FRESH_FOR
            self._attend(_inspect, journal if is_fresh else Journal(backend, journal.saga, journal.run))
            backend.sleep(_PAUSE)

    def _attend(self, action: Callable[[Backend, Journal], None], journal: Journal) -> None:
        self.seen.append(journal.run)
        try:
            action(self._backend, journal)
        except RunErased:
            pass
        except Exception as error:  # One run that cannot be recovered must not keep the others waiting.
            self.errors.append(error)


def _due(backend: Backend, shard: int, now: int) -> Iterator[Entry]:
    # When more is due than one scan can see to, the runs that keep falling due must not starve the rest.
    name = list_name(backend.deployment.at.saga, "open", shard)
    return entries(backend.store, Window(name, now, _PAGE, earliest_first=True))


def _is_never_started(header: Header, now: int) -> bool:
    return header.is_unstarted and header.check_at <= now and not (header.progress or header.stuck)


def _start_execution(backend: Backend, journal: Journal, until: int) -> None:
    if not journal.header.is_parked:
        return _start_first_execution(backend, journal, until)
    try:
        parking.take_up(backend, journal, until)
    except Refused:
        _inspect(backend, journal)
    return None


def _start_first_execution(backend: Backend, journal: Journal, until: int) -> None:
    """Start the execution that the client meant to. If it exists nothing happens, so no DescribeExecution is needed.

    Should the run still not be pinned when it is next due, `inspect` finds out why.
    """
    name, given = journal.header.execution, execution_input(journal, backend.deployment.at.private)
    if not start_patiently(backend, partial(backend.start, backend.locate(None) or "", name, given), until):
        return
    backend.log({"saga": journal.saga, "run": journal.run, "op": "recover", "after": "lost"})
    # Left due, these runs would head the next scan and keep the rest of a backlog waiting.
    now = journal.now()
    while (header := journal.header).check_at <= now and not (header.closed or header.stuck):
        later = min(now + FIRST_CHECK, header.deadline or now + FIRST_CHECK)
        if journal.update_header(header.replace(check_at=later, progress=header.progress or _STARTED)):
            return


def inspect(backend: Backend, run: str, ended: tuple[str, str] | None = None) -> None:
    """Recover a run, roll it back, send its dead letter or put off the next look, whichever it needs.

    If its header changes meanwhile, someone else is at work on it, and it stays due.

    Args:
        backend: The deployed saga.
        run: The run's key.
        ended: The name and the status of an execution that has just ended, from its status event.
    """
    _inspect(backend, Journal(backend, backend.deployment.at.saga, run), ended)


def _inspect(backend: Backend, journal: Journal, ended: tuple[str, str] | None = None) -> None:
    header, journal.reading_time = journal.header, _READING_TIME
    # The index lags, and an event may be about a duplicate or an execution that has been replaced.
    is_news = header.execution == ended[0] and not header.is_parked if ended else header.check_at <= journal.now()
    if is_news and not header.stuck and not header.finished:
        status = ended[1] if ended else None if header.is_parked else backend.execution_status(header.execution)
        if reason := _recover_if_needed(backend, journal, header, status):
            dead_letters.mark_stuck(journal, reason)
    if (stuck := journal.header.stuck) and not stuck.sent:
        version = own_version(backend, journal.header) or backend.deployment
        try:
            dead_letters.send_once(journal, version, lambda body: backend.send_letter(backend.deployment.queue, body))
        except Unfinished:
            # The next scan goes on with it, after the runs that have waited meanwhile.
            journal.update_header(journal.header.replace(check_at=journal.now()))
    metrics.report(backend, journal, backend.deployment.at)


def next_look(header: Header, now: int) -> int:
    """Return when to look again at a run that is healthy at the time `now`, unless its deadline comes first."""
    return now + min(max((now - header.started_at) // 4, FIRST_CHECK), _LONGEST_BETWEEN_CHECKS)


def _recover_if_needed(backend: Backend, journal: Journal, header: Header, status: str | None) -> Failure | None:
    """Start a new execution unless the run's own is healthy. Returns a failure if the run must be marked as stuck."""
    now = journal.now()
    overdue = header.deadline is not None and now >= header.deadline
    wanted = None
    if overdue or status == "ABORTED":
        wanted = backward.plan_rollback(journal, backward.DEADLINE_EXCEEDED if overdue else _STOPPED)
    if wanted is None and status == "RUNNING":
        later = next_look(header, now)
        journal.update_header(header.replace(check_at=later if overdue else min(later, header.deadline or later)))
        return None

    wanted = wanted or backward.HeaderChange(header)
    progress = progress_of(journal, wanted.header)
    # A recovery whose execution never started, because it was throttled, says nothing about the run.
    stalls = header.stalls + (status is not None) if progress.digest == header.progress else 0
    if failure := progress.failure_after(stalls):
        return failure
    try:
        if recover(backend, journal, wanted.header.replace(progress=progress.digest, stalls=stalls), wanted.unchanged):
            backend.log({"saga": journal.saga, "run": journal.run, "op": "recover", "after": status or "lost"})
    except Refused as error:
        with suppress(Unavailable):
            journal.update_header(*wanted)
        return signals.failure_of(error)
    return None
