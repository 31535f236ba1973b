"""Parallel and inline Map: several strands at once, of which one failure cuts off the rest."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from .errors import TaskError
from .scope import UNDEFINED, Reader
from .states import State
from .strand import Strand
from .templates import evaluation_failed
from .values import encode, within_limit

MAX_INLINE_CONCURRENCY = 40


class Lane(Protocol):
    """A branch, an iteration or a child execution. Starting it again resumes it."""

    def start(self) -> None: ...

    def abort(self) -> None: ...


class Fan:
    """The progress of one attempt at a Parallel or Map state. It survives a failure, for a redrive."""

    def __init__(self, strand: Strand, work: list[tuple[State, Any]], limit: int, lane_events: int) -> None:
        self._strand = strand
        self._work = work
        self._limit = limit
        # History has events for the start and end of an iteration, but none for a branch.
        self._lane_events = lane_events
        self._results: list[Any] = [None] * len(work)
        self._unfinished: dict[int, Lane | None] = dict.fromkeys(range(len(work)))
        self._queue: deque[int] = deque()
        self._running: dict[int, Lane] = {}

    def start(self) -> None:
        strand = self._strand
        strand.fan = self
        self._queue = deque(self._unfinished)
        if self._queue:
            strand.pending = self
            self._fill()
        else:
            strand.pending = strand.execution.clock.call_later(0.0, self._finish)

    def cancel(self) -> None:
        running, self._running = self._running, {}
        self._queue.clear()
        for lane in running.values():
            lane.abort()

    def _new_lane(self, index: int) -> Lane:
        state, input = self._work[index]
        strand = self._strand
        return Strand(strand.execution, state, input, strand.variables, partial(self._lane_ended, index))

    def _fill(self) -> None:
        while self._queue and len(self._running) < self._limit:
            index = self._queue.popleft()
            lane = self._unfinished[index] or self._new_lane(index)
            self._running[index] = self._unfinished[index] = lane
            self._strand.execution.history_events += self._lane_events
            lane.start()

    def _lane_ended(self, index: int, outcome: Any) -> None:
        del self._running[index]
        self._strand.execution.history_events += self._lane_events
        if isinstance(outcome, TaskError):
            self._lane_failed(index, outcome)
        else:
            del self._unfinished[index]
            self._keep(index, outcome)

    def _lane_failed(self, index: int, failure: TaskError) -> None:
        self._strand.execution.history_events += self._lane_events * len(self._running)
        self.cancel()
        fail_state(self._strand, failure)

    def _keep(self, index: int, result: Any) -> None:
        self._results[index] = result
        self._fill()
        if not self._running:
            self._finish()

    def _finish(self) -> None:
        strand = self._strand
        try:
            within_limit(self._results, "result", strand.state.name)
        except TaskError as failure:
            fail_state(strand, failure)
        else:
            strand.execution.history_events += 1
            strand.succeed(self._results.copy())


def fail_state(strand: Strand, failure: TaskError) -> None:
    strand.execution.history_events += 1
    strand.fail(failure)


@dataclass(kw_only=True, eq=False)
class Parallel(State):
    branches: list[State]
    arguments: Reader | None

    def begin(self, strand: Strand) -> None:
        fan = strand.fan
        if fan is None:
            input = strand.input
            if self.arguments is not None:
                input = self.arguments(strand)
                within_limit(input, "arguments", self.name)
            fan = Fan(strand, [(branch, input) for branch in self.branches], len(self.branches), 0)
        strand.execution.history_events += 1
        fan.start()


@dataclass(kw_only=True, eq=False)
class Map(State):
    processor: State
    items: Reader | None
    selector: Reader | None
    max_concurrency: Reader

    def begin(self, strand: Strand) -> None:
        try:
            fan = strand.fan or self.plan(strand, self.find_items(strand))
        except TaskError:
            strand.execution.history_events += 1
            raise
        strand.execution.history_events += 1
        fan.start()

    def find_items(self, strand: Strand) -> list[Any]:
        items = strand.input if self.items is None else self.items(strand)
        if not isinstance(items, list):
            found = encode(items)[:200].decode(errors="ignore")
            raise evaluation_failed(strand, f"Map state input must be an array but was: {found}")
        return items

    def plan(self, strand: Strand, items: list[Any]) -> Fan:
        limit = min(self.max_concurrency(strand) or MAX_INLINE_CONCURRENCY, MAX_INLINE_CONCURRENCY)
        return Fan(strand, [(self.processor, input) for input in self.select(strand, items)], limit, 1)

    def select(self, strand: Strand, items: list[Any]) -> list[Any]:
        inputs = []
        try:
            for index, item in enumerate(items):
                if self.selector is not None:
                    strand.map_context = {"Item": {"Index": index, "Value": item}}
                    item = self.selector(strand)
                within_limit(item, "item", self.name)
                inputs.append(item)
        finally:
            strand.map_context = UNDEFINED
        return inputs
