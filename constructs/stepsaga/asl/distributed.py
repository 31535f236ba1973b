"""Distributed Map: each item or batch is a child execution with its own history and variables."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

from .calls import Read
from .errors import TaskError
from .execution import Execution
from .fanout import Fan, Lane, Map, fail_state
from .scope import Reader
from .strand import Strand
from .values import MAX_PAYLOAD_BYTES, decode, encode, too_large, within_limit

MAX_CHILDREN_AT_ONCE = 10_000


@dataclass
class ItemReader:
    resource: str
    arguments: Reader | None
    max_items: Reader


@dataclass
class ItemBatcher:
    max_items: Reader
    max_bytes: Reader
    batch_input: Reader | None

    def batches(self, strand: Strand, items: list[Any]) -> list[dict[str, Any]]:
        shared = {} if self.batch_input is None else {"BatchInput": self.batch_input(strand)}
        max_items = self.max_items(strand) or len(items)
        max_bytes = min(self.max_bytes(strand) or MAX_PAYLOAD_BYTES, MAX_PAYLOAD_BYTES)
        # Each item is counted with a comma, which the first of a batch does not have.
        empty = len(encode({**shared, "Items": []})) - 1
        batches: list[dict[str, Any]] = []
        size = 0
        for item in items:
            item_size = len(encode(item)) + 1
            if empty + item_size > max_bytes:
                raise too_large("smallest batch", strand.state.name, empty + item_size, max_bytes)
            if not batches or len(batches[-1]["Items"]) == max_items or size + item_size > max_bytes:
                batches.append({**shared, "Items": []})
                size = empty
            batches[-1]["Items"].append(item)
            size += item_size
        return batches


@dataclass(kw_only=True, eq=False)
class DistributedMap(Map):
    express: bool
    reader: ItemReader | None
    batcher: ItemBatcher | None
    tolerated_count: Reader
    tolerated_percentage: Reader

    def begin(self, strand: Strand) -> None:
        if self.reader is None or strand.fan is not None:
            super().begin(strand)
            return
        arguments = {} if self.reader.arguments is None else self.reader.arguments(strand)
        data = within_limit(arguments, "ItemReader arguments", self.name)
        deliver = partial(self._items_read, strand, self.reader.max_items(strand) or None)
        strand.execution.history_events += 1
        strand.pending = Read(strand, self.reader.resource, decode(data), deliver)

    def _items_read(self, strand: Strand, max_items: int | None, items: Any) -> None:
        try:
            if not isinstance(items, list):
                cause = str(items) if isinstance(items, TaskError) else "The items read are not an array."
                raise TaskError("States.ItemReaderFailed", cause)
            fan = self.plan(strand, items[:max_items])
        except TaskError as failure:
            fail_state(strand, failure)
        else:
            fan.start()

    def plan(self, strand: Strand, items: list[Any]) -> Fan:
        inputs = self.select(strand, items)
        if self.batcher is not None:
            inputs = self.batcher.batches(strand, inputs)
        count, percentage = self.tolerated_count(strand), self.tolerated_percentage(strand)
        thresholds = [] if count is None else [count]
        if percentage is not None:
            thresholds.append(percentage * len(items) / 100)
        limit = min(self.max_concurrency(strand) or MAX_CHILDREN_AT_ONCE, MAX_CHILDREN_AT_ONCE)
        return MapRun(strand, self, inputs, limit, min(thresholds, default=0))


class MapRun(Fan):
    def __init__(self, strand: Strand, state: DistributedMap, inputs: list[Any], limit: int, tolerated: float) -> None:
        super().__init__(strand, [(state.processor, input) for input in inputs], limit, 0)
        self._state = state
        self._tolerated = tolerated
        self._failed_items = 0
        self._label = strand.execution.new_id()[:16]

    def start(self) -> None:
        # MapRunStarted, and the MapRunSucceeded or MapRunFailed to come.
        self._strand.execution.history_events += 2
        self._failed_items = 0
        super().start()

    def _new_lane(self, index: int) -> Lane:
        return _Child(self, index)

    def _lane_failed(self, index: int, failure: TaskError) -> None:
        input = self._work[index][1]
        self._failed_items += 1 if self._state.batcher is None else len(input["Items"])
        if self._failed_items > self._tolerated:
            cause = "The specified tolerated failure threshold was exceeded"
            super()._lane_failed(index, TaskError("States.ExceedToleratedFailureThreshold", cause))
        else:
            self._keep(index, {"Status": "FAILED", "Error": failure.error, "Cause": failure.cause})


class _Child:
    def __init__(self, run: MapRun, index: int) -> None:
        self._run = run
        self._index = index
        self._execution: Execution | None = None

    def start(self) -> None:
        run, child = self._run, self._execution
        if child is not None and child.redrivable:
            child.redrive()
            return
        parent = run._strand.execution
        state, input = run._work[self._index]
        self._execution = Execution(
            parent.machine,
            state,
            input,
            clock=parent.clock,
            name=f"{run._label}-{self._index}",
            answer=parent.answer,
            express=run._state.express,
            on_end=self._ended,
            top=parent.top,
        )

    def abort(self) -> None:
        if self._execution is not None:
            self._execution.stop()

    def _ended(self, child: Execution) -> None:
        if child.status == "SUCCEEDED":
            self._run._lane_ended(self._index, child.output)
        elif child.status == "FAILED":
            self._run._lane_ended(self._index, TaskError(child.error, child.cause))
        elif child.status == "TIMED_OUT":
            self._run._lane_ended(self._index, TaskError("States.Timeout"))
