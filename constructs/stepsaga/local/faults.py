"""Local runs: the ways in which a call can go wrong, for `LocalRunner.run(fail=...)`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from stepsaga.asl import TaskError
from stepsaga.errors import Refused

if TYPE_CHECKING:
    from stepsaga.local.dispatch import Dispatch

Proceed = Callable[[], Any]


class Crash(BaseException):
    """Ends an invocation as the death of its process would: no `except Exception` sees it."""

    def __init__(self, error: str = "Runtime.ExitError") -> None:
        super().__init__(error)
        self.error = error


@dataclass(frozen=True)
class Fault:
    """Stands in for a call. `proceed` makes the call as it would have been."""

    on_delivery: ClassVar[bool] = False
    """True if it wraps the whole invocation, claim and record included; False if only the user's function."""
    once: ClassVar[bool] = False

    def __call__(self, dispatch: Dispatch, proceed: Proceed) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class Raise(Fault):
    """The function raises instead of running. A bare exception in `fail` means this."""

    error: BaseException

    def __call__(self, dispatch: Dispatch, proceed: Proceed) -> Any:
        raise self.error.with_traceback(None)


@dataclass(frozen=True)
class Throttle(Fault):
    """Lambda refuses the invocation."""

    on_delivery = True

    def __call__(self, dispatch: Dispatch, proceed: Proceed) -> Any:
        raise TaskError("Lambda.TooManyRequestsException", "Rate Exceeded.")


@dataclass(frozen=True)
class CrashBeforeEffect(Fault):
    """The process dies after the claim, before the function runs."""

    def __call__(self, dispatch: Dispatch, proceed: Proceed) -> Any:
        raise Crash


@dataclass(frozen=True)
class CrashAfterEffect(Fault):
    """The function runs, and the process dies before anything is recorded."""

    def __call__(self, dispatch: Dispatch, proceed: Proceed) -> Any:
        with suppress(Exception):
            proceed()
        raise Crash


@dataclass(frozen=True)
class Timeout(Fault):
    """The function's effect lands at the last moment of its invocation, which is then killed."""

    def __call__(self, dispatch: Dispatch, proceed: Proceed) -> Any:
        dispatch.clock.sleep(dispatch.time_left)
        with suppress(Exception):
            proceed()
        raise Crash("Sandbox.Timedout")


@dataclass(frozen=True)
class LostReply(Fault):
    """The invocation runs to its end, and Step Functions never learns how."""

    on_delivery = True

    def __call__(self, dispatch: Dispatch, proceed: Proceed) -> Any:
        with suppress(TaskError):
            proceed()
        raise TaskError("Lambda.Unknown", "The cause could not be determined.")


@dataclass(frozen=True)
class Late(Fault):
    """The task times out, and its invocation arrives `by` seconds after that.

    An external call has no claim to stop it, so the promises rest on its timeout: it lands just inside that.
    """

    by: float = 3_600
    on_delivery = True

    def __call__(self, dispatch: Dispatch, proceed: Proceed) -> Any:
        dispatch.in_background(proceed, dispatch.timeout - 0.5 if dispatch.is_external else dispatch.timeout + self.by)
        dispatch.clock.sleep(dispatch.timeout + 0.001)
        raise TaskError("States.Timeout")


@dataclass(frozen=True)
class Duplicate(Fault):
    """The invocation is delivered twice, the second time `after` seconds later."""

    after: float = 0
    on_delivery = True

    def __call__(self, dispatch: Dispatch, proceed: Proceed) -> Any:
        dispatch.in_background(proceed, self.after)
        return proceed()


@dataclass(frozen=True)
class Stop(Fault):
    """The execution is stopped while the call is in flight, and its effect lands after the watchdog has acted."""

    once = True

    def __call__(self, dispatch: Dispatch, proceed: Proceed) -> Any:
        dispatch.execution.stop()
        dispatch.clock.sleep(min(5, dispatch.time_left / 2))
        return proceed()


@dataclass(frozen=True)
class Cancel(Fault):
    """The run is cancelled while the call is in flight. From the pivot on, that is refused."""

    once = True

    def __call__(self, dispatch: Dispatch, proceed: Proceed) -> Any:
        with suppress(Refused):
            dispatch.world.client.cancel(dispatch.run)
        dispatch.clock.sleep(min(5, dispatch.time_left / 2))
        return proceed()
