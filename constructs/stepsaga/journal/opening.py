"""Journal rules: how a run begins, and how an execution joins one."""

import re
from collections.abc import Sequence
from typing import Any

from stepsaga.errors import InvalidInput, SagaError
from stepsaga.journal.admission import Admitted
from stepsaga.journal.journal import Environment, Journal
from stepsaga.protocol.records import FORMAT, HEADER, Header, partition_of, run_id
from stepsaga.protocol.transitions import next_run_status

# DescribeExecution is eventually consistent, and most runs are over well before this.
FIRST_CHECK = 120_000
# Each rewrite of the header, and each claim that checks it, pays twice for every started kilobyte of it. An input
# in an item of its own avoids that for one more round trip, which costs a step more than it does a client.
_INLINE_IN_A_CLIENT, _INLINE_IN_A_STEP = 400, 1_500


def journal_for(environment: Environment, saga: str, key: str, other_spellings: Sequence[str] = ()) -> Journal:
    """Return the journal of the run with this business key. If there is none, it is the one that such a run would have.

    A run may be stored under another spelling of its key, such as "1.0" for "1". One spelling costs no read.
    """
    runs = [run_id(spelling) for spelling in (key, *other_spellings)]
    if other_spellings:
        headers = environment.store.read([(partition_of(saga, run), HEADER) for run in runs])
        runs = [run for run, header in zip(runs, headers, strict=True) if header] or runs
    return Journal(environment, saga, runs[0])


def offload_input(journal: Journal, text: str, inline: int = _INLINE_IN_A_STEP) -> str:
    try:
        value = journal.offload(text)
    except SagaError as error:
        raise InvalidInput(f"the input is too large: {error}") from None
    return journal.store_separately(text) if len(value.encode()) > inline else value


def new_header(
    journal: Journal, admitted: Admitted, forward_only: bool = False, execution: str | None = None
) -> Header:
    """With `execution`, that execution is opening the run; without, a client is."""
    now = journal.now()
    return Header(
        run=journal.run,
        status=next_run_status("running", "pin forward-only" if forward_only else "pin"),
        input=offload_input(journal, admitted.text, _INLINE_IN_A_STEP if execution else _INLINE_IN_A_CLIENT),
        digests=list(admitted.digests),
        salt=journal.environment.salt(admitted.digests[-1] if admitted.digests else ""),
        started_at=now,
        check_at=now + FIRST_CHECK,
        execution=execution or execution_name(journal),
    )


def execution_name(journal: Journal) -> str:
    """New each time, since Step Functions holds a name for 90 days, and close enough to the key to search by."""
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', journal.run[:48])}-{journal.environment.token()}"


def execution_input(journal: Journal, private: bool) -> dict[str, Any]:
    """The input of an execution for a run that is already open. A new run's header and input save it a read."""
    header = journal.header
    given: dict[str, Any] = {"stepsaga": FORMAT, "run": header.run, "salt": header.salt}
    if header.is_unstarted and not private:
        given["header"] = header.item()
        if header.input in journal.cached:
            given["input"] = journal.cached[header.input]
    return given
