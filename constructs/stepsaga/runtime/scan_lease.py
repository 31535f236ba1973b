"""Runtime: the lease that keeps two of the watchdog's scans from working through one backlog at the same time.

A tick may be late or repeated, and Lambda repeats an invocation that failed. Overlapping scans would change no run
wrongly, but together they would use up the account's quota for DescribeExecution.
"""

from stepsaga.journal.host import Backend
from stepsaga.journal.journal import commit
from stepsaga.protocol.records import ValueItem
from stepsaga.protocol.store import Conflict, Write

_NAME = "scan"


def take(backend: Backend, until: int) -> bool:
    """Hold the lease until a time in milliseconds. Returns False if another scan holds it."""
    partition, version = f"{backend.deployment.at.saga}#watchdog", backend.token()
    (item,) = backend.store.read([(partition, _NAME)])
    held = ValueItem.parse(item) if item else ValueItem()
    if int(held.value or 0) > backend.now():
        return False
    try:
        commit(backend.store, partition, [Write(_NAME, held.v, ValueItem(v=version, value=str(until)).item())], version)
    except Conflict:
        return False
    return True
