"""Runtime: the watchdog, which finishes the runs whose execution ended where no Catch could see it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from typing import Any

from pydantic_core import from_json

from stepsaga.errors import Refused, SagaError, UnknownRun
from stepsaga.journal import backward, dead_letters
from stepsaga.journal.admission import digest, key_spellings
from stepsaga.journal.host import Backend
from stepsaga.journal.journal import Journal
from stepsaga.journal.opening import FIRST_CHECK, journal_for
from stepsaga.journal.recovery import own_version, recover
from stepsaga.protocol import signals
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.records import SHARDS, Header, list_name, partition_of
from stepsaga.protocol.store import Entry, Unavailable, Window, entries
from stepsaga.runtime import metrics
from stepsaga.serialization.shapes import dig

_PAGE = 100
# DescribeExecution refills at 10 a second in most Regions, for the whole account. Take half at most.
_PAUSE = 0.2
_LONGEST_BETWEEN_CHECKS = 3_600_000
_MOST_STALLS = 3
_STOPPED = Failure(error=signals.STOPPED, cause="its execution was stopped")
_NO_PROGRESS = Failure(error=signals.NO_PROGRESS, cause=f"{_MOST_STALLS} recoveries in a row changed nothing")


def on_status_event(backend: Backend, detail: dict[str, Any]) -> None:
    """Look after the run of an execution that has ended, given the `detail` of its status event.

    This is the fast path. An event that is lost, or has no input to find the run by, is left to `scan`.
    """
    if detail.get("error") in (signals.COMPENSATED, signals.InvalidInput.__name__) or not detail.get("input"):
        return
    started, opening = from_json(detail["input"]), backend.deployment.opening
    if isinstance(started, dict) and "stepsaga" in started:
        keys = [str(started.get("run"))]
    else:
        keys = key_spellings(opening, detail["name"] if opening.key is None else dig(started, opening.key), None)
    with suppress(UnknownRun):
        run = journal_for(backend, backend.deployment.at.saga, keys[0], keys[1:]).run
        inspect(backend, run, ended=(detail["name"], detail["status"]))


def scan(backend: Backend, until: int) -> int:
    """Look after each run that is due, until the time `until` in milliseconds. Returns how many there were.

    This runs on a schedule, and is what guarantees that every run ends.
    """
    count, errors = 0, []
    prefix = partition_of(backend.deployment.at.saga, "")
    shards = [_due(backend, shard, backend.now()) for shard in range(SHARDS)]
    for entry in (entry for row in zip_longest(*shards) for entry in row if entry):
        if backend.now() >= until:
            break
        count += 1
        try:
            inspect(backend, entry.partition.removeprefix(prefix))
        except Exception as error:  # One run that cannot be recovered must not keep the others waiting.
            errors.append(error)
        backend.sleep(_PAUSE)
    if errors:
        raise SagaError(f"{len(errors)} of {count} overdue runs could not be looked after") from errors[0]
    return count


def _due(backend: Backend, shard: int, now: int) -> Iterator[Entry]:
    # When more is due than one scan can see to, the runs that keep falling due must not starve the rest.
    name = list_name(backend.deployment.at.saga, "open", shard)
    return entries(backend.store, Window(name, now, _PAGE, earliest_first=True))


def inspect(backend: Backend, run: str, ended: tuple[str, str] | None = None) -> None:
    """Recover a run, roll it back, send its dead letter or put off the next look, whichever it needs.

    If its header changes meanwhile, someone else is at work on it, and it stays due.

    Args:
        backend: The deployed saga.
        run: The run's key.
        ended: The name and the status of an execution that has just ended, from its status event.
    """
    journal = Journal(backend, backend.deployment.at.saga, run)
    header = journal.header
    # The index lags, and an event may be about a duplicate or an execution that has been replaced.
    is_news = header.execution == ended[0] if ended else header.check_at <= journal.now()
    if is_news and not header.stuck and not header.finished:
        status = ended[1] if ended else backend.execution_status(header.execution)
        if reason := _recover_if_needed(backend, journal, header, status):
            dead_letters.mark_stuck(journal, reason)
    if (stuck := journal.header.stuck) and not stuck.sent:
        version = own_version(backend, journal.header) or backend.deployment
        dead_letters.send_once(journal, version, lambda body: backend.send_letter(backend.deployment.queue, body))
    metrics.report(backend, journal)


def _recover_if_needed(backend: Backend, journal: Journal, header: Header, status: str | None) -> Failure | None:
    """Start a new execution unless the run's own is healthy. Returns a failure if the run must be marked as stuck."""
    now = journal.now()
    overdue = header.deadline is not None and now >= header.deadline
    wanted = None
    if overdue or status == "ABORTED":
        wanted = backward.plan_rollback(journal, backward.DEADLINE_EXCEEDED if overdue else _STOPPED)
    if wanted is None and status == "RUNNING":
        later = now + min(max((now - header.started_at) // 4, FIRST_CHECK), _LONGEST_BETWEEN_CHECKS)
        journal.update_header(header.replace(check_at=later if overdue else min(later, header.deadline or later)))
        return None

    wanted = wanted or backward.HeaderChange(header)
    progress = _progress(journal, wanted.header)
    stalls = header.stalls + 1 if progress == header.progress else 0
    if stalls >= _MOST_STALLS:
        return _NO_PROGRESS
    try:
        if recover(backend, journal, wanted.header.replace(progress=progress, stalls=stalls), wanted.unchanged):
            backend.log({"saga": journal.saga, "run": journal.run, "op": "recover", "after": status or "lost"})
    except Refused as error:
        with suppress(Unavailable):
            journal.update_header(*wanted)
        return signals.failure_of(error)
    return None


def _progress(journal: Journal, header: Header) -> str:
    items = journal.environment.store.query(journal.partition, "step#").values()
    marks = len(journal.environment.store.query(journal.partition, "mark#"))
    # Step Functions ends an execution after a year, and a run that is waiting for longer has not stalled.
    years = (journal.now() - header.started_at) // (signals.LONGEST_WAIT * 1000)
    return digest(
        [header.status, years, marks, Counter(item["status"] for item in items), sum(i.get("tries", 0) for i in items)]
    )
