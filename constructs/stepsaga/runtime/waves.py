"""Runtime: running a loop in waves, where its items can be parked.

A Map gives the place of an item that has ended to the next, and a parked item has ended as far as the Map can tell.
So that `max_concurrency` still counts the items that wait, the Map is given only as many as there is room for, and the
loop is planned again after each such wave.
"""

from collections.abc import Callable, Sequence
from typing import Any

from pydantic_core import from_json, to_json

from stepsaga.protocol.records import ValueItem
from stepsaga.protocol.table_keys import mark_name
from stepsaga.runtime.invocation import Invocation

_MOST_READ_AT_ONCE = 100

Unfinished = Callable[[Sequence[int]], list[int]]
"""Reads the journal, and returns those of some items that are not finished."""


def next_wave(invocation: Invocation, loop: str, count: int, width: int, unfinished: Unfinished) -> None:
    """Give the next state the `items` to run now, or the time `until` which all that may run are parked, or neither.

    Args:
        invocation: The invocation. After a wave, its input has that wave's `window`, and each item's output in `wave`.
        loop: The loop's name.
        count: How many items it has.
        width: How many may be under way at once.
        unfinished: Used only in a run that has had an earlier execution.
    """
    journal, name = invocation.journal, mark_name(loop, invocation.index, "wave")
    is_replay, now = journal.header.recoveries > 0, journal.now()
    if window := invocation.state.get("window"):
        ended = zip(window["running"], invocation.state["wave"], strict=True)
        waiting = [*window["parked"], *([item, output["until"]] for item, output in ended if "until" in output)]
        items, following = [item for item, until in waiting if until <= now], window["next"]
        parked = [[item, until] for item, until in waiting if until > now]
    else:
        parked, (items, following) = [], _stored_place(invocation, name) if is_replay else ([], 0)
        items = unfinished(items) if items else []

    batch = width
    while (room := width - len(parked) - len(items)) > 0 and following < count:
        ahead = range(following, min(following + (batch if is_replay else room), count))
        found = unfinished(ahead) if is_replay else list(ahead)
        items += found[:room]
        following = found[room] if len(found) > room else ahead.stop
        batch = min(2 * batch, _MOST_READ_AT_ONCE)

    if parked and not items:
        if count > width:
            _store_place(invocation, name, [item for item, _ in parked], following)
        invocation.extras["until"] = min(until for _, until in parked)
    invocation.extras["items"] = items
    if items:
        invocation.extras["window"] = {"count": count, "running": items, "parked": parked, "next": following}


def _stored_place(invocation: Invocation, name: str) -> tuple[list[int], int]:
    """Return the items that were under way when the loop was last parked, and the first that had not begun."""
    (stored,) = invocation.journal.read(ValueItem, name)
    place: dict[str, Any] = from_json(stored.value or "") if stored else {}
    # In another version the body may have more steps.
    is_usable = place.get("definition") == invocation.address.definition
    return (place["open"], place["next"]) if is_usable else ([], 0)


def _store_place(invocation: Invocation, name: str, open_items: list[int], following: int) -> None:
    """Save the next execution from reading every finished item. An older place is as true, so it may be lost."""
    text = to_json({"definition": invocation.address.definition, "open": open_items, "next": following}).decode()
    (stored,) = invocation.journal.read(ValueItem, name)
    if not stored or stored.value != text:
        invocation.journal.try_write({name: (stored or ValueItem()).replace(value=text)})
