"""One attempt at a task: the answer, its timeouts and, for a callback, its token.

Step Functions cannot take back a call, so a dispatched answer always runs to its end. Cancelling only
means that nobody listens for the outcome.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .clock import Signal, Timer
from .errors import TIMEOUT, MissedHeartbeat, TaskError
from .values import MAX_PAYLOAD_BYTES, admit, encode, too_large

if TYPE_CHECKING:
    from .strand import Strand


class Call:
    __slots__ = ("_arguments", "_input", "_listening", "_resource", "_state", "_strand", "_timeout")

    def __init__(self, strand: Strand, resource: str, arguments: Any, timeout: int | None) -> None:
        self._strand = strand
        self._state = strand.state.name
        self._input = strand.input
        self._resource = resource
        self._arguments = arguments
        self._listening = True
        clock = strand.execution.clock
        self._timeout = None if timeout is None else clock.call_later(timeout, self._time_out)
        clock.spawn(self._run)

    def cancel(self) -> None:
        self._listening = False
        if self._timeout is not None:
            self._timeout.cancel()

    def _ask(self) -> Any:
        """The answer's result, or the TaskError it raised."""
        self._strand.execution.top.task_input = self._input
        try:
            return self._strand.execution.answer(self._state, self._resource, self._arguments)
        except TaskError as failure:
            return failure.with_traceback(None)

    def _run(self) -> None:
        outcome = self._ask()
        if self._listening:
            self._settle(outcome if isinstance(outcome, TaskError) else encode(outcome))

    def _time_out(self) -> None:
        self._settle(TaskError(TIMEOUT))

    def _settle(self, outcome: bytes | TaskError) -> None:
        self.cancel()
        strand = self._strand
        strand.execution.history_events += 1
        if isinstance(outcome, TaskError):
            strand.fail(outcome)
        elif len(outcome) > MAX_PAYLOAD_BYTES:
            strand.fail(too_large("result", self._state, len(outcome)))
        else:
            strand.succeed(admit(outcome))


class Callback(Call):
    """A `.waitForTaskToken` task. Whichever comes first decides it: the token, an error or a timeout."""

    __slots__ = ("__weakref__", "_heartbeat", "_heartbeat_seconds", "_over", "_reply", "_token")

    def __init__(
        self, strand: Strand, resource: str, arguments: Any, timeout: int | None, heartbeat: int | None
    ) -> None:
        super().__init__(strand, resource, arguments, timeout)
        assert strand.token is not None
        self._token = strand.token
        self._heartbeat_seconds = heartbeat
        self._heartbeat: Timer | None = None
        self._reply: Timer | None = None
        self._over = Signal(strand.execution.clock)
        strand.execution.machine.callbacks[self._token] = self

    def cancel(self) -> None:
        super().cancel()
        for timer in (self._heartbeat, self._reply):
            if timer is not None:
                timer.cancel()
        self._release_token()
        self._over.set()

    def reply(self, outcome: bytes | TaskError) -> None:
        self.cancel()
        # The machine moves on by itself, not on the stack of whoever sent the token.
        self._reply = self._strand.execution.clock.call_later(0.0, lambda: self._settle(outcome))

    def beat(self) -> None:
        if self._heartbeat is not None:
            self._heartbeat.cancel()
            self._expect_heartbeat()

    def _run(self) -> None:
        try:
            outcome = self._ask()
            if not self._listening:
                return
            if isinstance(outcome, TaskError):
                self._strand.execution.history_events -= 1  # A failed call is never submitted.
                self._settle(outcome)
                return
            self._expect_heartbeat()
            # The simulator holds tokens weakly, as it outlives clocks; this parked thread keeps ours alive.
            self._over.wait()
        finally:
            self._release_token()

    def _expect_heartbeat(self) -> None:
        if self._heartbeat_seconds is not None:
            clock = self._strand.execution.clock
            self._heartbeat = clock.call_later(self._heartbeat_seconds, lambda: self._settle(MissedHeartbeat()))

    def _release_token(self) -> None:
        callbacks = self._strand.execution.machine.callbacks
        if callbacks.get(self._token) is self:
            del callbacks[self._token]


class Read(Call):
    """A Distributed Map's ItemReader, whose result is no payload and so has no size limit."""

    __slots__ = ("_deliver",)

    def __init__(self, strand: Strand, resource: str, arguments: Any, deliver: Callable[[Any], None]) -> None:
        super().__init__(strand, resource, arguments, None)
        self._deliver = deliver

    def _settle(self, outcome: bytes | TaskError) -> None:
        self.cancel()
        self._deliver(outcome if isinstance(outcome, TaskError) else admit(outcome))
