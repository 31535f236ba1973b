"""Runtime: the events that a change to the journal stands for. The relay sends them on, at least once."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from stepsaga.protocol.keys import idempotency_key, key_and_number
from stepsaga.protocol.records import Header, ValueItem
from stepsaga.protocol.store import Item
from stepsaga.protocol.table_keys import EVENT_PREFIX, HEADER, saga_and_run

LIFECYCLE = {state: f"Saga {state.title()}" for state in ("completed", "compensated", "stuck", "abandoned")}
STARTED = "Saga Started"


class Published(NamedTuple):
    """An EventBridge entry. `detail` is JSON with `saga`, `stage`, `run`, `data` and an `id`, which a repeat shares.

    `run` is the business key. A run that is not the first under its key adds its `number`.
    """

    source: str
    type: str
    detail: str


def source_of(saga: str) -> str:
    """Return the EventBridge source of the events of the saga called `saga`."""
    return f"stepsaga.{saga}"


def events_of(partition: str, name: str, old: Item | None, new: Item, stage: str = "") -> Iterator[Published]:
    """Yield the events that one change to the progress table stands for.

    Args:
        partition: The item's partition key.
        name: Its sort key.
        old: The item before the change, or None if it is new.
        new: The item after the change.
        stage: The deployment's stage. A saga that runs locally without a stack has none.
    """
    saga, run = saga_and_run(partition)
    key, number = key_and_number(run)

    def event(kind: str, place: str, data: Any) -> Published:
        detail = {
            "id": idempotency_key(saga, run, name, place, new.get("salt", "")),
            "saga": saga,
            **({"stage": stage} if stage else {}),
            "run": key,
            **({"number": number} if number else {}),
            "data": data,
        }
        return Published(source_of(saga), kind, to_json(detail).decode())

    if name.startswith(EVENT_PREFIX) and old is None:
        for position, entry in enumerate(from_json(ValueItem.parse(new).value or "[]")):
            yield event(entry["type"], str(position), from_json(entry["detail"]))
    elif name == HEADER and "erased_at" not in new:
        before, header = old and Header.parse(old), Header.parse(new)
        if not before:
            yield event(STARTED, "started", {})
        was = (before.state, before.status) if before else ()
        if header.state in LIFECYCLE and header.state not in was:
            failure = header.stuck.failure if header.stuck else header.failure
            # An exception's message may quote business data, and a bus has many readers.
            data = {"step": failure.step, "error": failure.error} if failure else {"outcome": header.outcome}
            yield event(LIFECYCLE[header.state], f"{header.state}{header.episode if header.stuck else ''}", data)
