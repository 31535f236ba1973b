"""Journal rules for the runs that share a business key, which `start(again=True)` begins one after another.

Each has a partition of its own, so a late reply, a redrive or a dead letter reaches the run that it was meant for. The
first is stored under the key itself, and its header's `latest` leads to the others. A key with one run therefore costs
no other read. `latest` is written before the run that it names, since the two cannot share a transaction and no run may
exist that its key does not find. So that run may be missing.
"""

from collections.abc import Iterator, Sequence

from stepsaga.errors import Refused, RunErased, UnknownRun
from stepsaga.journal.journal import Environment, Journal
from stepsaga.journal.opening import journal_for
from stepsaga.protocol.keys import key_and_number, numbered_id
from stepsaga.protocol.table_keys import run_id


def find(environment: Environment, saga: str, key: str, other_spellings: Sequence[str] = ()) -> Journal:
    """Return the journal of the latest run under a business key, or of the run with this id. Raises UnknownRun."""
    journal = journal_for(environment, saga, key, other_spellings)
    journal.refresh()
    return journal if key_and_number(key)[1] else latest(journal)


def number_of(journal: Journal) -> int:
    """Return a run's place among those of its business key, counted from 1."""
    return key_and_number(journal.run)[1] or 1


def latest(first: Journal) -> Journal:
    """Return the journal of the last run that has begun under a first run's business key."""
    return next(all_runs(first)) if first.header.latest else first


def all_runs(first: Journal) -> Iterator[Journal]:
    """Yield the journal of each run under a first run's business key, newest first."""
    yield from _existing(first, range(first.header.latest, 1, -1))
    yield first


def earlier(journal: Journal) -> Iterator[Journal]:
    """Yield the journals of the runs that came before this one under its business key, newest first."""
    return _existing(journal, range(number_of(journal) - 1, 0, -1))


def _existing(journal: Journal, numbers: range) -> Iterator[Journal]:
    for number in numbers:
        other = _numbered(journal, number)
        try:
            other.refresh()
        except RunErased:
            raise  # The runs of a key are erased together, and an earlier one must not stand in for a later one.
        except UnknownRun:
            continue
        yield other


def _numbered(journal: Journal, number: int) -> Journal:
    return Journal(journal.environment, journal.saga, run_id(numbered_id(key_and_number(journal.run)[0], number)))


def for_another_try(first: Journal) -> tuple[Journal, bool]:
    """Return the journal that a start with `again=True` is for, and whether that run has yet to be opened.

    Callers that race are all given the same journal, and its header can be written only once.

    Raises:
        Refused: The last run was compensated, and a late reply has since made it owe something.
    """
    try:
        first.refresh()
    except RunErased:
        raise
    except UnknownRun:
        return first, True
    last = latest(first)
    if last.header.status != "compensated" or last.header.is_abandoned:
        return last, False
    if not last.header.finished:
        raise Refused(
            f"run {last.run!r} must undo a success that came late; start again once it has ended as compensated"
        )
    number = number_of(last) + 1
    while first.header.latest < number:
        first.update_header(first.header.replace(latest=number))
    return _numbered(first, number), True
