"""Local runs: the events of one run. Few tests ask for them, so they are worked out when one does."""

import json
from typing import Any

from stepsaga.local.trace import Trace
from stepsaga.protocol.store import Item
from stepsaga.runtime import outbox

Change = tuple[str, str, Item | None, Item]
"""A stream record: the partition, the item's name, and the item before and after."""


def events_in(changes: list[Change]) -> list[dict[str, Any]]:
    published = (event for change in changes for event in outbox.events_of(*change))
    return [{"source": event.source, "type": event.type, **json.loads(event.detail)} for event in published]


class StreamedTrace(Trace):
    changes: list[Change]

    @property
    def events(self) -> list[dict[str, Any]]:
        return events_in(self.changes)

    @events.setter
    def events(self, _: list[dict[str, Any]]) -> None:
        self.changes = []
