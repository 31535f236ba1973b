"""The interpreter: a strand walks the states of the machine, of one branch or of one iteration.

It never blocks. A state that takes time leaves something in `pending`, which calls `succeed` or `fail` later.
A strand that has failed or been aborted keeps its state, input and variables, which is all a redrive needs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from .errors import DATA_LIMIT_EXCEEDED, TaskError, matches
from .scope import UNDEFINED
from .values import MAX_PAYLOAD_BYTES, encode, too_large, within_limit

if TYPE_CHECKING:
    from .execution import Execution
    from .fanout import Fan
    from .states import Exit, State

MAX_VARIABLE_BYTES = 10 * 1024 * 1024


class Pending(Protocol):
    def cancel(self) -> None: ...


class Strand:
    __slots__ = (
        "_aborts",
        "_on_end",
        "_retries",
        "_sizes",
        "entered_at",
        "error_output",
        "execution",
        "fan",
        "input",
        "map_context",
        "pending",
        "result",
        "retry_count",
        "state",
        "token",
        "variables",
    )

    def __init__(
        self,
        execution: Execution,
        state: State,
        input: Any,
        variables: dict[str, Any],
        on_end: Callable[[Any], None],
    ) -> None:
        """`on_end` receives the output, or the TaskError that nothing caught."""
        self.execution = execution
        self.state = state
        self.input = input
        self.variables = variables
        self.pending: Pending | None = None
        self.fan: Fan | None = None
        self.entered_at = 0.0
        self.retry_count = 0
        self.token: str | None = None
        self.result = self.error_output = self.map_context = UNDEFINED
        self._on_end = on_end
        self._retries: dict[int, int] = {}
        self._sizes: dict[str, int] = {}
        self._aborts = 0

    def start(self) -> None:
        """Enter the current state: the first one, or after a redrive the one that did not succeed."""
        self.execution.variable_bytes += sum(self._sizes.values())
        self.pending = self.execution.clock.call_later(0.0, self._enter)

    def abort(self) -> None:
        self._aborts += 1
        if self.pending is not None:
            self.pending.cancel()
            self.pending = None
        self._release_variables()

    def succeed(self, result: Any) -> None:
        self.pending = None
        self.result = result
        try:
            moved = self._leave(self.state.exit, result)
        except TaskError as failure:
            moved = self._recover(failure)
        if moved:
            self._enter()

    def fail(self, failure: TaskError) -> None:
        self.pending = None
        if self._recover(failure):
            self._enter()

    def _enter(self) -> None:
        self.pending = None
        execution = self.execution
        top = execution.top
        aborts = self._aborts
        while execution.record(1):
            self.entered_at = execution.clock.now
            if self._retries:
                self.retry_count = 0
                self._retries.clear()
            top.states_entered.append(self.state.name)
            top.transitions += 1
            if top.on_state is not None:
                top.on_state(top, self.state.name)
            if self._aborts != aborts or not self._attempt():
                return

    def _retry(self) -> None:
        self.pending = self.fan = None
        self.retry_count += 1
        self.execution.top.transitions += 1
        if self._attempt():
            self._enter()

    # Each of the next three says whether the strand is now at a new state that it has yet to enter.

    def _attempt(self) -> bool:
        self.token = None
        self.result = self.error_output = UNDEFINED
        try:
            way_out = self.state.begin(self)
            return way_out is not None and self._leave(way_out, self.input)
        except TaskError as failure:
            return self._recover(failure)

    def _leave(self, way_out: Exit, default_output: Any) -> bool:
        output = default_output if way_out.output is None else way_out.output(self)
        if output is not self.input and output is not self.result:
            within_limit(output, "output", self.state.name)
        if way_out.assign is not None:
            self._assign(way_out.assign(self))
        self.execution.history_events += 1
        self.fan = None
        if way_out.next is None:
            self._end(output)
            return False
        self.state = way_out.next
        self.input = output
        return True

    def _recover(self, failure: TaskError) -> bool:
        execution = self.execution
        for index, retrier in enumerate(self.state.retriers):
            if matches(retrier.errors, failure):
                used = self._retries.get(index, 0)
                if used >= retrier.max_attempts:
                    break
                if execution.record(0):
                    self._retries[index] = used + 1
                    delay = retrier.delay(used) * (execution.random.random() if retrier.jitter else 1)
                    self.pending = execution.clock.call_later(delay, self._retry)
                return False
        for catcher in self.state.catchers:
            if matches(catcher.errors, failure):
                self.result = UNDEFINED
                self.error_output = {"Error": failure.error, "Cause": failure.cause}
                try:
                    return self._leave(catcher.exit, self.error_output)
                except TaskError as second_failure:
                    failure = second_failure
                    break
        if failure.error == DATA_LIMIT_EXCEEDED:
            # After this error a redrive reruns every branch, the successful ones too.
            self.fan = None
        self._end(failure)
        return False

    def _assign(self, values: dict[str, Any]) -> None:
        sizes = {name: len(encode(value)) for name, value in values.items()}
        assigned = growth = 0
        for name, size in sizes.items():
            assigned += size
            growth += size - self._sizes.get(name, 0)
        if assigned > MAX_PAYLOAD_BYTES:
            raise too_large("Assign", self.state.name, assigned)
        total = self.execution.variable_bytes + growth
        if total > MAX_VARIABLE_BYTES:
            raise too_large("variables in scope", self.state.name, total, MAX_VARIABLE_BYTES)
        if not self._sizes:
            # Until now the dict was the enclosing scope's.
            self.variables = self.variables.copy()
        self.variables.update(values)
        self._sizes.update(sizes)
        self.execution.variable_bytes = total

    def _release_variables(self) -> None:
        self.execution.variable_bytes -= sum(self._sizes.values())

    def _end(self, outcome: Any) -> None:
        self._release_variables()
        self._on_end(outcome)
