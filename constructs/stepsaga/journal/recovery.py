"""Journal rules for recovery, which cancel, resume and the watchdog share.

A recovery starts a new execution of the version that the run is pinned to. That execution replays what is recorded.
"""

import random
from collections.abc import Callable, Sequence
from contextlib import suppress

from stepsaga.errors import Refused
from stepsaga.journal import backward
from stepsaga.journal.host import Backend
from stepsaga.journal.journal import Journal
from stepsaga.journal.opening import FIRST_CHECK, execution_input, execution_name
from stepsaga.protocol.records import Header, Listener, Record
from stepsaga.protocol.store import Unavailable
from stepsaga.protocol.wire import Deployment

# With longer pauses, callers that have just arrived would take the quota from those that have waited longest.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 0.8


def start_patiently(backend: Backend, start: Callable[[], None], until: int) -> bool:
    """Call `start` until Step Functions accepts it. Returns False if it has not by `until`, in milliseconds."""
    longest, jitter = _FIRST_PAUSE, None
    while True:
        try:
            start()
        except Unavailable:
            # Seeded by the backend, so that local runs are repeatable.
            jitter = jitter or random.Random(backend.token())
        else:
            return True
        pause, longest = jitter.uniform(longest / 2, longest), min(2 * longest, _LONGEST_PAUSE)
        if backend.now() + pause * 1000 >= until:
            return False
        backend.sleep(pause)


def recover(backend: Backend, journal: Journal, header: Header, unchanged: Sequence[Record] = ()) -> bool:
    """Store a header that names a new execution, and start that execution.

    Returns False, having changed nothing, if the header or one of the records in `unchanged` has changed meanwhile.
    """
    target = backend.locate(header.definition)
    if target is None:
        raise Refused("the state machine version that the run is pinned to is gone; resume it on the latest code")
    header = header.replace(
        execution=execution_name(journal), recoveries=header.recoveries + 1, check_at=journal.now() + FIRST_CHECK
    )
    if not journal.update_header(header, unchanged):
        return False
    # The header is stored, so the watchdog makes up for whatever fails from here on.
    with suppress(Unavailable):
        # A run that a late reply has reopened has long since blocked its steps and woken its tasks.
        is_going_back = header.status == "compensating"
        if is_going_back:
            backward.block_next_steps(journal)
        backend.start(target, header.execution, execution_input(journal, backend.deployment.at.private))
        if is_going_back:
            wake_listeners(backend, journal)
    return True


def wake_listeners(backend: Backend, journal: Journal) -> None:
    """End every task that waits for a reply, so that its execution sees that the run no longer goes forward.

    A loop may have more tasks than there is time for. The others end with their Map, their reply or their timeout.
    """
    until = journal.now() + journal.reading_time
    for item in journal.stream("listener#"):
        if journal.now() >= until:
            return
        for task_token in Listener.parse(item).task_tokens:
            backend.wake(task_token)


def own_version(backend: Backend, header: Header) -> Deployment | None:
    """Describe the version that a run is pinned to, or will be. None if it has been deleted."""
    latest = backend.deployment
    return latest if header.definition in (None, latest.at.definition) else backend.version(header.definition)
