"""A prepared state machine, and the calls that the Step Functions API offers on it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakValueDictionary

from .calls import Callback
from .clock import Clock
from .errors import InvalidToken, TaskError
from .execution import Answer, Execution
from .prepare import YEAR_SECONDS, prepare
from .values import encode


def _no_answer(state: str, resource: str, arguments: Any) -> Any:
    raise LookupError(f"state {state!r} calls {resource}, but the simulator was given no tasks= to answer it")


class Simulator:
    """Checks and prepares a definition once, then runs it any number of times.

    `tasks(state, resource, arguments)` returns a task's result or raises TaskError. It may block.
    Without `copies_arguments` it must leave them as they are, since the execution still uses their parts.
    """

    def __init__(
        self,
        definition: Mapping[str, Any],
        tasks: Answer | None = None,
        *,
        express: bool = False,
        name: str = "machine",
        copies_arguments: bool = True,
    ) -> None:
        self.copies_arguments = copies_arguments
        self.name = name
        self.express = express
        self.arn = f"arn:aws:states:us-east-1:123456789012:stateMachine:{name}"
        self.role_arn = f"arn:aws:iam::123456789012:role/{name}"
        self.callbacks: WeakValueDictionary[str, Callback] = WeakValueDictionary()
        self._tasks = tasks or _no_answer
        self._first_state, self._timeout = prepare(definition, express)

    def start(
        self,
        input: Any,
        *,
        clock: Clock,
        name: str = "execution",
        tasks: Answer | None = None,
        on_state: Callable[[Execution, str], object] | None = None,
        on_end: Callable[[Execution], object] | None = None,
    ) -> Execution:
        """Schedule an execution. Nothing happens until the clock runs."""
        return Execution(
            self,
            self._first_state,
            input,
            clock=clock,
            name=name,
            answer=tasks or self._tasks,
            express=self.express,
            timeout=self._timeout,
            on_state=on_state,
            on_end=on_end,
        )

    def run(self, input: Any) -> Execution:
        """Run one execution to its end on a fresh clock. One that waits forever times out after a year."""
        clock = Clock()
        execution = self.start(input, clock=clock)
        try:
            clock.run(until=clock.now + YEAR_SECONDS, stop=lambda: execution.status != "RUNNING")
            execution.time_out()
            clock.run()
        finally:
            clock.close()
        return execution

    def send_task_success(self, token: str, output: Any) -> None:
        self._callback(token).reply(encode(output))

    def send_task_failure(self, token: str, error: str | None = None, cause: str | None = None) -> None:
        self._callback(token).reply(TaskError(error, cause))

    def send_task_heartbeat(self, token: str) -> None:
        self._callback(token).beat()

    def _callback(self, token: str) -> Callback:
        callback = self.callbacks.get(token)
        if callback is None:
            raise InvalidToken(f"no task of machine {self.name!r} is waiting for the token {token!r}")
        return callback
