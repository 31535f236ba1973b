"""Simulator: the interpreter. A cursor walks through the states of the machine, of one branch or of one iteration.

A cursor never blocks. A state that takes time puts a timer or a call in `pending`, which calls `succeed` or `fail`
later. A cursor that has failed or been aborted keeps its state, input and variables, which is all that a redrive needs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from stepsaga.asl.errors import DATA_LIMIT_EXCEEDED, TaskError, matches
from stepsaga.asl.scope import UNDEFINED
from stepsaga.asl.values import MAX_PAYLOAD_BYTES, encode, encode_payload, too_large

if TYPE_CHECKING:
    from stepsaga.asl.execution import Execution
    from stepsaga.asl.fanout import FanOut
    from stepsaga.asl.states import State, Transition

MAX_VARIABLE_BYTES = 10 * 1024 * 1024


class Pending(Protocol):
    """What a cursor is waiting for: a timer, a task call, or the branches of a Parallel or Map state."""

    def cancel(self) -> None: ...


class BranchCursor:
    """The position and the data of one branch of an execution.

    Args:
        execution: The execution that it belongs to.
        state: The state to start at.
        input: That state's input.
        variables: The variables of the enclosing scope. They are copied before the first assignment.
        on_end: Called with the branch's output, or with the TaskError that no catcher handled.
    """

    __slots__ = (
        "_aborts",
        "_on_end",
        "_result_bytes",
        "_retries",
        "_variable_sizes",
        "entered_at",
        "error_output",
        "execution",
        "fan_out",
        "input",
        "input_bytes",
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
        self.execution = execution
        self.state = state
        self.input = input
        self.input_bytes = self._result_bytes = MAX_PAYLOAD_BYTES
        """The size of the input if it is a task's result, or else the largest size that there is."""
        self.variables = variables
        self.pending: Pending | None = None
        self.fan_out: FanOut | None = None
        self.entered_at = 0.0
        self.retry_count = 0
        self.token: str | None = None
        self.result = self.error_output = self.map_context = UNDEFINED
        self._on_end = on_end
        self._retries: dict[int, int] = {}
        self._variable_sizes: dict[str, int] = {}
        self._aborts = 0

    def start(self) -> None:
        """Enter the current state. That is the first one, or after a redrive the one that did not succeed."""
        self.execution.variable_bytes += sum(self._variable_sizes.values())
        self.pending = self.execution.clock.call_later(0.0, self._enter)

    def abort(self) -> None:
        """Stop at the current state, without calling `on_end`."""
        self._aborts += 1
        if self.pending is not None:
            self.pending.cancel()
            self.pending = None
        self._release_variables()

    def succeed(self, result: Any, size: int = MAX_PAYLOAD_BYTES) -> None:
        """Finish the state that was pending, and go on to the next.

        Args:
            result: The state's result.
            size: The bytes of JSON that it was parsed from, if it was.
        """
        self.pending = None
        self.result = result
        self._result_bytes = size
        try:
            moved = self._leave(self.state.transition, result)
        except TaskError as failure:
            moved = self._retry_or_catch(failure)
        if moved:
            self._enter()

    def fail(self, failure: TaskError, events: int = 0) -> None:
        """Fail the state that was pending, and apply its retriers and catchers.

        Args:
            failure: The state's error.
            events: How many history events mark the failure, unless the state is retried.
        """
        self.pending = None
        if self._retry_or_catch(failure, events):
            self._enter()

    def _enter(self) -> None:
        self.pending = None
        execution = self.execution
        top = execution.top
        aborts = self._aborts
        while execution.add_history_events(1):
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
        self.pending = self.fan_out = None
        self.retry_count += 1
        self.execution.top.transitions += 1
        if self._attempt():
            self._enter()

    # The next three methods return True if the cursor has moved to a new state, which the caller must then enter.

    def _attempt(self) -> bool:
        self.token = None
        self._result_bytes = MAX_PAYLOAD_BYTES
        self.result = self.error_output = UNDEFINED
        try:
            transition = self.state.begin(self)
            return transition is not None and self._leave(transition, self.input)
        except TaskError as failure:
            return self._retry_or_catch(failure)

    def _leave(self, transition: Transition, default_output: Any) -> bool:
        output = default_output if transition.output is None else transition.output(self)
        is_result = output is self.result
        if output is not self.input and not is_result:
            encode_payload(output, "output", self.state.name)
        if transition.assign is not None:
            self._assign(transition.assign(self))
        self.execution.history_events += 1
        self.fan_out = None
        if transition.next is None:
            self._end(output)
            return False
        self.state = transition.next
        self.input = output
        self.input_bytes = self._result_bytes if is_result else MAX_PAYLOAD_BYTES
        return True

    def _retry_or_catch(self, failure: TaskError, events: int = 0) -> bool:
        execution = self.execution
        for index, retrier in enumerate(self.state.retriers):
            if matches(retrier.errors, failure):
                used = self._retries.get(index, 0)
                if used >= retrier.max_attempts:
                    break
                if execution.add_history_events(0):
                    self._retries[index] = used + 1
                    delay = retrier.delay(used) * (execution.random.random() if retrier.jitter else 1)
                    self.pending = execution.clock.call_later(delay, self._retry)
                return False
        execution.history_events += events
        for catcher in self.state.catchers:
            if matches(catcher.errors, failure):
                self.result = UNDEFINED
                self.error_output = {"Error": failure.error, "Cause": failure.cause}
                try:
                    return self._leave(catcher.transition, self.error_output)
                except TaskError as second_failure:
                    failure = second_failure
                    break
        if failure.error == DATA_LIMIT_EXCEEDED:
            # After this error a redrive reruns every branch, the successful ones too.
            self.fan_out = None
        self._end(failure)
        return False

    def _assign(self, values: dict[str, Any]) -> None:
        sizes = {name: len(encode(value)) for name, value in values.items()}
        assigned = growth = 0
        for name, size in sizes.items():
            assigned += size
            growth += size - self._variable_sizes.get(name, 0)
        if assigned > MAX_PAYLOAD_BYTES:
            raise too_large("Assign", self.state.name, assigned)
        total = self.execution.variable_bytes + growth
        if total > MAX_VARIABLE_BYTES:
            raise too_large("variables in scope", self.state.name, total, MAX_VARIABLE_BYTES)
        if not self._variable_sizes:
            # Until this first assignment, the dict was shared with the enclosing scope.
            self.variables = self.variables.copy()
        self.variables.update(values)
        self._variable_sizes.update(sizes)
        self.execution.variable_bytes = total

    def _release_variables(self) -> None:
        self.execution.variable_bytes -= sum(self._variable_sizes.values())

    def _end(self, outcome: Any) -> None:
        self._release_variables()
        self._on_end(outcome)
