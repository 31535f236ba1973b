"""Journal rules for beginning a run: finding its journal, its first header, and the input of its executions."""

import re
from collections.abc import Sequence
from typing import Any

from stepsaga.errors import InvalidInput, SagaError
from stepsaga.journal.admission import Admitted, digest
from stepsaga.journal.journal import MOST_BYTES, Environment, Journal, commit
from stepsaga.protocol.records import FORMAT, Header
from stepsaga.protocol.store import Conflict, Item, Write
from stepsaga.protocol.table_keys import HEADER, partition_of, run_id
from stepsaga.protocol.transitions import next_run_status

# How many milliseconds after its start the watchdog first looks at a run. DescribeExecution is eventually consistent,
# and most runs are over well before this.
FIRST_CHECK = 120_000
# The longest input, in bytes, that the header holds itself. Every transaction on the header is billed twice for each
# kilobyte of it. An item of its own avoids that but takes a round trip, for which a step pays in Lambda time.
_INLINE_IN_A_CLIENT, _INLINE_IN_A_STEP = 400, 1_500
_NOT_SEALED = {"v", "seal", "listed", "due"}
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


def journal_for(environment: Environment, saga: str, key: str, other_spellings: Sequence[str] = ()) -> Journal:
    """Return the journal of the run with this business key. If there is none, it is the one that such a run would have.

    A run may be stored under another spelling of its key, such as "1.0" for "1". One spelling costs no read.
    """
    if not other_spellings:
        return Journal(environment, saga, run_id(key))
    runs = [run_id(spelling) for spelling in (key, *other_spellings)]
    headers = environment.store.read([(partition_of(saga, run), HEADER) for run in runs])
    return Journal(environment, saga, next((run for run, header in zip(runs, headers, strict=True) if header), runs[0]))


def offload_input(journal: Journal, text: str, inline: int = _INLINE_IN_A_STEP) -> str:
    """Return a run's input as the header holds it: the text itself if it has at most `inline` bytes, or a reference."""
    try:
        value = journal.offload(text)
    except SagaError as error:
        if len(text.encode()) <= MOST_BYTES:
            raise
        raise InvalidInput(f"the input is too large: {error}") from None
    return journal.store_separately(text) if len(value.encode()) > inline else value


def new_header(
    journal: Journal, admitted: Admitted, forward_only: bool = False, execution: str | None = None
) -> Header:
    """Return the header of a new run. `execution` names the execution that opens it, and is None if a client does."""
    now, inline = journal.now(), _INLINE_IN_A_STEP if execution else _INLINE_IN_A_CLIENT
    return Header(
        run=journal.run,
        status=next_run_status("running", "pin forward-only" if forward_only else "pin"),
        input=offload_input(journal, admitted.text, inline),
        sent_input=admitted.sent and offload_input(journal, admitted.sent, inline),
        digests=list(admitted.digests),
        salt=journal.environment.salt(admitted.digests[-1] if admitted.digests else ""),
        started_at=now,
        check_at=now + FIRST_CHECK,
        execution=execution or execution_name(journal),
    )


def _seal(item: Item) -> str:
    return digest({name: item[name] for name in item.keys() - _NOT_SEALED})


def store_sealed(journal: Journal, header: Header) -> bool:
    """Store a client's new header. Returns False if the run exists, in which case the journal has that run's header.

    An execution's input carries this header to save a read, and whoever may start executions could forge one. So the
    first version is a hash of the header, which a forgery cannot match, and the attribute `seal` keeps that hash.
    """
    item = header.item()
    seal = _seal(item)
    header = header.replace(v=seal, seal=seal)
    item.update(header.place_in_index(journal.saga), v=seal, seal=seal)
    try:
        commit(journal.environment.store, journal.partition, [Write(HEADER, None, item)], seal)
    except Conflict as conflict:
        journal.assume(Header.parse(conflict.found[HEADER] or {}))
        return False
    journal.assume(header)
    return True


def is_sealed(header: Header) -> bool:
    """Return whether a header is just as `store_sealed` would have stored it."""
    return header.v == header.seal == _seal(header.item())


def execution_name(journal: Journal) -> str:
    """Return a name for a new execution of the run.

    It begins with the business key, so that people can search for it. It is never used twice, because Step Functions
    keeps a name for 90 days.
    """
    return f"{_NOT_IN_A_NAME.sub('_', journal.run[:48])}-{journal.environment.token()}"


def execution_input(journal: Journal, private: bool) -> dict[str, Any]:
    """Return the input of an execution for a run that is already open. A new run's saves its first step a read."""
    header = journal.header
    given: dict[str, Any] = {"stepsaga": FORMAT, "run": header.run, "salt": header.salt}
    if header.is_unstarted and not private:
        given["header"] = header.item()
        if header.input in journal.cached:
            given["input"] = journal.cached[header.input]
    return given
