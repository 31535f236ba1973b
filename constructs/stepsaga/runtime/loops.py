"""Runtime: storing the items of a `for_each`, and listing those that are left to do."""

import json
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from stepsaga.journal import gates
from stepsaga.journal.loop_sizes import Census
from stepsaga.journal.survey import survey
from stepsaga.journal.values import CHUNK, NULL, Values, chunk_name
from stepsaga.language.context import S3Items
from stepsaga.protocol.operations import PlanLoop
from stepsaga.protocol.records import ValueItem
from stepsaga.protocol.store import Item
from stepsaga.protocol.table_keys import mark_name
from stepsaga.protocol.wire import Shape
from stepsaga.runtime import waves
from stepsaga.runtime.decisions import decide_once
from stepsaga.runtime.dispatch import perform
from stepsaga.runtime.invocation import Invocation
from stepsaga.serialization import unset
from stepsaga.serialization.json_text import TOO_DEEP
from stepsaga.serialization.numbers import with_numbers
from stepsaga.serialization.shapes import untyped

# With fewer items, writing the gates would cost more than the collisions.
_LEAST_FOR_GATES = 100


@perform.register
def plan(loop: PlanLoop, invocation: Invocation) -> None:
    """Store a loop's items, and list those that are not finished."""
    journal, word = invocation.journal, loop.name

    def store_items() -> str:
        text = invocation.values.text(loop.size.items)
        if (shape := loop.s3_items) and text != NULL:
            located = S3Items[object].model_validate_json(text)
            text = decide_once(
                invocation, mark_name(word, invocation.index, "file"), lambda: _read_items(invocation, located, shape)
            )
        items = unset.parse(text) or []
        if not isinstance(items, list):
            raise ValueError("for_each needs a list")
        census = Census(journal, invocation.index)
        census.refuse_too_many([loop.size], items)
        if loop.is_wide and census.items >= _LEAST_FOR_GATES:
            gates.add(journal)
        for chunk, start in enumerate(range(0, len(items), CHUNK)):
            name = chunk_name(word, invocation.index, chunk)
            value = journal.offload(unset.dump(items[start : start + CHUNK]))
            journal.store_once(name, ValueItem(value=value))
            if len(items) <= CHUNK:
                invocation.values.carry(name, value)
        return str(len(items))

    had_gates = journal.header.gates
    is_under_way = "window" in invocation.state
    name = mark_name(word, invocation.index)
    count = invocation.state["window"]["count"] if is_under_way else int(decide_once(invocation, name, store_items))
    # The gates may be new, or as a dead letter has left them.
    if not (had_gates and (is_under_way or invocation.index)):
        gates.update(journal)
    for source in loop.shared if count > 1 and not is_under_way else ():
        Values(journal, f"{invocation.index}0#", invocation.values.carried, shares=True).share(source)
    # Replaying finished items would spend the history again, and a recovery might never get further.
    prefix = loop.last + invocation.index

    def unfinished(items: Sequence[int]) -> list[int]:
        found = journal.read_items(*(f"{prefix}{n}#" for n in items))
        return [n for n, item in zip(items, found, strict=True) if not (item and _ends_an_item(item))]

    if loop.wave:
        waves.next_wave(invocation, word, count, loop.wave, unfinished)
    else:
        found = survey(journal, f"plan#{word}#{invocation.index}", [prefix], lambda i: "" if _ends_an_item(i) else None)
        finished = set(found.get("", ()))
        invocation.extras["items"] = [n for n in range(count) if f"{invocation.index}{n}#" not in finished]


def _ends_an_item(item: Item) -> bool:
    """Return whether the stored item that ends a loop's body proves that the steps before it are done too."""
    # An operator's verdict is about one step, and may be given before the run has reached it.
    is_resolved = any(remark["kind"] == "resolved" for remark in item.get("remarks", ()))
    return item.get("status", "done") == "done" and not is_resolved


# Unquoted, the annotation would have pydantic make a class at every cold start, which takes 4 ms.
def _read_items(invocation: Invocation, located: "S3Items[object]", shape: Shape) -> str:
    """Return the items in an S3 object as one stored list, each checked against the type `shape`."""
    text = invocation.host.read_object(located.bucket, located.key).decode("utf-8-sig")
    lines = located.format == "jsonl"
    items = [line for line in text.split("\n") if line.strip()] if lines else _parse(text)
    if not isinstance(items, list):
        raise ValueError(f"s3://{located.bucket}/{located.key} must hold a JSON array, or have format='jsonl'")
    valid = []
    for number, item in enumerate(items, 1):
        try:
            exact = with_numbers(_parse(item) if lines else item, shape.json_schema)
            valid.append(invocation.conform(shape, untyped(exact)))
        except ValueError as error:
            raise ValueError(f"item {number} of s3://{located.bucket}/{located.key}: {error}") from None
    return f"[{','.join(valid)}]"


def _parse(text: str) -> Any:
    try:
        return json.loads(text, parse_float=Decimal)
    except RecursionError:
        raise ValueError(f"the JSON cannot be read: {TOO_DEEP}") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"the object in S3 is not valid JSON: {error}") from None
