"""The prepared form of a definition: what each type of state does when a strand reaches it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .calls import Call, Callback
from .errors import TaskError
from .scope import Reader
from .values import decode, parse_time, within_limit

if TYPE_CHECKING:
    from .strand import Strand


@dataclass(slots=True)
class Exit:
    """One way out of a state. With no `next`, the branch ends."""

    output: Reader | None = None
    assign: Reader | None = None
    next: State | None = field(default=None, repr=False)


@dataclass(slots=True)
class Retrier:
    errors: frozenset[str]
    interval: int
    max_attempts: int
    backoff_rate: float
    max_delay: float
    jitter: bool

    def delay(self, retries_so_far: int) -> float:
        try:
            return min(self.interval * self.backoff_rate**retries_so_far, self.max_delay)
        except OverflowError:
            return self.max_delay


@dataclass(slots=True)
class Catcher:
    errors: frozenset[str]
    exit: Exit


@dataclass(kw_only=True, eq=False)
class State:
    """Used as it is for Pass and Succeed."""

    name: str
    exit: Exit = field(default_factory=Exit)
    retriers: tuple[Retrier, ...] = ()
    catchers: tuple[Catcher, ...] = ()

    def begin(self, strand: Strand) -> Exit | None:
        """Make one attempt: return the way out, raise TaskError, or leave something in `strand.pending`."""
        return self.exit


@dataclass(kw_only=True, eq=False)
class Choice(State):
    rules: list[tuple[Reader, Exit]]

    def begin(self, strand: Strand) -> Exit:
        for condition, way_out in self.rules:
            if condition(strand):
                return way_out
        if self.exit.next is None:
            raise TaskError("States.NoChoiceMatched", f"No rule of the state '{self.name}' matched.")
        return self.exit


@dataclass(kw_only=True, eq=False)
class Fail(State):
    error: Reader
    cause: Reader

    def begin(self, strand: Strand) -> None:
        raise TaskError(self.error(strand), self.cause(strand))


@dataclass(kw_only=True, eq=False)
class Wait(State):
    seconds: Reader
    timestamp: Reader

    def begin(self, strand: Strand) -> None:
        clock = strand.execution.clock
        moment = parse_time(self.timestamp(strand))
        seconds = self.seconds(strand) if moment is None else max(0.0, moment - clock.now)
        strand.pending = clock.call_later(seconds, lambda: strand.succeed(strand.input))


@dataclass(kw_only=True, eq=False)
class Task(State):
    resource: str
    arguments: Reader | None
    timeout: Reader
    heartbeat: Reader
    waits_for_token: bool
    waits_for_job: bool

    def begin(self, strand: Strand) -> None:
        execution = strand.execution
        if self.waits_for_token:
            strand.token = execution.new_token()
        arguments: Any = strand.input if self.arguments is None else self.arguments(strand)
        data = within_limit(arguments, "arguments", self.name)
        if execution.machine.copies_arguments:
            arguments = decode(data)
        timeout, heartbeat = self.timeout(strand), self.heartbeat(strand)
        # TaskScheduled and TaskStarted, and TaskSubmitted for a task that waits.
        if not execution.record(3 if self.waits_for_token or self.waits_for_job else 2):
            return
        if self.waits_for_token:
            strand.pending = Callback(strand, self.resource, arguments, timeout, heartbeat)
        else:
            strand.pending = Call(strand, self.resource, arguments, timeout)
