"""One run of a machine: its status, its history budget, and stopping and redriving it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import cached_property
from random import Random
from typing import TYPE_CHECKING, Any, Literal

from .clock import Clock, Timer
from .errors import RUNTIME, TaskError
from .strand import Strand
from .values import MAX_PAYLOAD_BYTES, admit, decode, encode, too_large

if TYPE_CHECKING:
    from .machine import Simulator
    from .states import State

Answer = Callable[[str, str, Any], Any]
Status = Literal["RUNNING", "SUCCEEDED", "FAILED", "TIMED_OUT", "ABORTED"]

MAX_HISTORY_EVENTS = 25_000
EXPRESS_SECONDS = 300
REDRIVE_SECONDS = 14 * 86_400
# States take no virtual time, so an endless Express loop would never reach its five minutes.
_EXPRESS_RUNAWAY_EVENTS = 1_000_000


class Execution:
    """Made by `Simulator.start` or `Simulator.run`. `on_state` and `on_end` must not block."""

    def __init__(
        self,
        machine: Simulator,
        first_state: State,
        input: Any,
        *,
        clock: Clock,
        name: str,
        answer: Answer,
        express: bool,
        timeout: int | None = None,
        on_state: Callable[[Execution, str], object] | None = None,
        on_end: Callable[[Execution], object] | None = None,
        top: Execution | None = None,
    ) -> None:
        self.name = name
        self.arn = f"{machine.arn.replace(':stateMachine:', ':execution:', 1)}:{name}"
        self.status: Status = "RUNNING"
        self.output: Any = None
        self.error: str | None = None
        self.cause: str | None = None
        self.started_at = clock.now
        self.stopped_at: float | None = None
        self.redriven_at: float | None = None
        self.redrive_count = 0
        self.states_entered: list[str] = []
        self.transitions = 0
        self.history_events = 1
        self.variable_bytes = 0
        self.task_input: Any = None
        """The input of the state whose answer has just been called. Read it before blocking, and leave it as it is."""

        self.machine = machine
        self.clock = clock
        self.answer = answer
        self.on_state = on_state
        # The children of a Distributed Map report their states to the execution that the caller started.
        self.top: Execution = top or self
        self._on_end = on_end
        self._express = express
        self._max_events = _EXPRESS_RUNAWAY_EVENTS if express else MAX_HISTORY_EVENTS
        self._timeout = min(timeout or EXPRESS_SECONDS, EXPRESS_SECONDS) if express else timeout
        self._deadline: Timer | None = None
        self._ids = 0
        self._input = encode(input)
        self.admitted_input = admit(self._input)
        self._strand = Strand(self, first_state, self.admitted_input, {}, self._strand_ended)
        self._strand_running = False
        self._open()

    def __repr__(self) -> str:
        return f"<Execution {self.name} {self.status}{f' {self.error}' if self.error else ''}>"

    @cached_property
    def input(self) -> Any:
        return decode(self._input)

    @property
    def now(self) -> float:
        return self.clock.now

    @cached_property
    def random(self) -> Random:
        return Random(f"{self.clock.seed}:{self.arn}:{self.started_at}")

    @property
    def redrivable(self) -> bool:
        return self._redrive_refusal() is None

    def stop(self, error: str | None = None, cause: str | None = None) -> None:
        """Abort the execution, unless it has closed. Answers in flight run on."""
        self._close("ABORTED", error, cause)

    def time_out(self) -> None:
        self._close("TIMED_OUT")

    def redrive(self) -> None:
        """Resume at the states that did not succeed. Raises ValueError where AWS would refuse."""
        if refusal := self._redrive_refusal():
            raise ValueError(f"execution {self.name!r} cannot be redriven: {refusal}")
        self.status = "RUNNING"
        self.error = self.cause = self.stopped_at = None
        self.redrive_count += 1
        self.redriven_at = self.clock.now
        self.history_events += 1
        self._open()

    def record(self, events: int) -> bool:
        """Add to the history. False means there was no room left, and the execution has closed."""
        self.history_events += events
        if self.history_events < self._max_events:
            return True
        if self._express:
            self.time_out()
        else:
            cause = f"The execution reached the maximum number of history events ({MAX_HISTORY_EVENTS})."
            self._close("FAILED", RUNTIME, cause)
        return False

    def new_id(self) -> str:
        self._ids += 1
        return hashlib.sha256(f"{self.arn}:{self.started_at}:{self._ids}".encode()).hexdigest()

    def new_token(self) -> str:
        # Nothing stops a caller from starting two executions with one name at one instant.
        while (token := self.new_id()) in self.machine.callbacks:
            pass
        return token

    def _redrive_refusal(self) -> str | None:
        if self._express:
            return "it is an Express execution"
        if self.stopped_at is None or self.status == "SUCCEEDED":
            return f"its status is {self.status}"
        if self.clock.now - self.stopped_at > REDRIVE_SECONDS:
            return "it closed more than 14 days ago"
        if self.history_events >= MAX_HISTORY_EVENTS - 1:
            return "its history is full"
        return None

    def _open(self) -> None:
        if len(self._input) > MAX_PAYLOAD_BYTES:
            failure = too_large("input", self._strand.state.name, len(self._input))
            self._deadline = self.clock.call_later(0.0, lambda: self._strand_ended(failure))
            return
        if self._timeout is not None:
            self._deadline = self.clock.call_later(self._timeout, self.time_out)
        self._strand_running = True
        self._strand.start()

    def _strand_ended(self, outcome: Any) -> None:
        self._strand_running = False
        if not self.record(0):
            return
        if isinstance(outcome, TaskError):
            self._close("FAILED", outcome.error, outcome.cause)
        else:
            self.output = decode(encode(outcome))
            self._close("SUCCEEDED")

    def _close(self, status: Status, error: str | None = None, cause: str | None = None) -> None:
        if self.status != "RUNNING":
            return
        self.status, self.error, self.cause = status, error, cause
        self.stopped_at = self.clock.now
        self.history_events = min(self.history_events + 1, self._max_events)
        if self._deadline is not None:
            self._deadline.cancel()
        if self._strand_running:
            self._strand_running = False
            self._strand.abort()
        if self._on_end is not None:
            self._on_end(self)
