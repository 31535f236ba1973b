"""Journal: the values from outside a loop that all its items take, such as a field of the input or a list of results.

Finding one may mean fetching a large object or reading a whole earlier loop. So it is stored under a name of its
own, when the loop is planned or else by the first item to need it. One that is itself in S3 is fetched once by each
warm function.
"""

import hashlib
from collections.abc import Callable
from weakref import WeakKeyDictionary

from pydantic_core import to_json

from stepsaga.journal.journal import MOST_BYTES, Environment, Journal
from stepsaga.protocol.records import ValueItem
from stepsaga.protocol.sources import Source
from stepsaga.protocol.table_keys import outer

_warm: WeakKeyDictionary[Environment, dict[str, str]] = WeakKeyDictionary()


def stored_once(journal: Journal, source: Source, index: str, depth: int, work_out: Callable[[], str]) -> str:
    """Return the stored value of `source`, which is the same for all items inside `depth` of the loops at `index`."""
    # A value never changes once a later step can see it, but another version may use its name for something else.
    identity = to_json([source.data(), journal.header.definition])
    name = f"shared#{hashlib.sha256(identity).hexdigest()[:32]}#{outer(index, depth)}"
    (stored,) = journal.read(ValueItem, name)
    stored = stored or journal.store_once(name, ValueItem(value=journal.offload(work_out(), any_size=True)))
    return stored.value or ""


def fetch_warm(journal: Journal, value: str) -> str:
    """Do the same as `Journal.fetch`, but keep the latest objects. Their keys are hashes, so none is ever stale."""
    if not value.startswith("s3:"):
        return journal.fetch(value)
    kept = _warm.setdefault(journal.environment, {})
    if (text := kept.pop(value, None)) is None:
        text = journal.fetch(value)
        excess = sum(map(len, kept.values())) - MOST_BYTES
        while excess > 0:
            excess -= len(kept.pop(next(iter(kept))))
    kept[value] = text
    return text
