"""Protocol: the partition keys and sort keys of the progress table and its index. They are stored, so cannot change."""

import hashlib
from functools import lru_cache

from stepsaga.protocol.keys import key_and_number, numbered_id

HEADER = "header"
EVENT_PREFIX = "event#"
# A single list of open runs would be a hot key in the index, and that throttles writes to the table itself.
SHARDS = 8
_LONGEST_RUN_ID = 512


def run_id(key: str) -> str:
    """Return the id under which a run is stored, given its numbered id or the business key of a first run.

    A first run is stored under the key itself, unless that is too long for DynamoDB.
    """
    key, number = key_and_number(key)
    if len(data := key.encode()) > _LONGEST_RUN_ID:
        key = f"{key[:64]}~{hashlib.sha256(data).hexdigest()}"
    return key if number in (None, 1) else numbered_id(key, number)


def partition_of(saga: str, run: str) -> str:
    return f"{saga}#run#{run}"


def saga_and_run(partition: str) -> tuple[str, str]:
    saga, _, run = partition.partition("#run#")
    return saga, run


def list_name(saga: str, state: str, shard: int) -> str:
    """Return the partition key, in the index, of one shard of the runs in one state."""
    return f"{saga}#{state}#{shard}"


# An index is "3#0#" for item 0 of a for_each inside item 3 of another, so that outer ones are prefixes.
def record_name(step: str, index: str) -> str:
    return f"step#{step}#{index}"


def mark_name(word: str, index: str, kind: str = "mark") -> str:
    """Return the sort key of a word's decision, or with `kind` that of another item that belongs to a word or step."""
    return f"{kind}#{word}#{index}"


def finished_mark(loop: str) -> str:
    """Return the word under which a loop notes each finished item, if its body does not end with a step."""
    return f"{loop} finished"


@lru_cache(maxsize=256)
def positions(index: str) -> tuple[int, ...]:
    """Return an index as the item's position in each enclosing loop."""
    return tuple(map(int, index.split("#")[:-1])) if index else ()


def outer(index: str, depth: int) -> str:
    """Return the part of an index that belongs to the outermost `depth` loops."""
    return "#".join(index.split("#")[:depth]) + "#" if depth else ""
