"""Local runs: ends a run at once for something that no handler may hide, such as a call to a real service."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from stepsaga.errors import SagaError

# For each local run under way, innermost last, the errors that halted it.
_halts: list[list[SagaError]] = []


class _Halt(BaseException):
    """Unwinds a local run. It is no Exception, because a handler or the SDK would catch that and retry."""


def halt(error: SagaError) -> NoReturn:
    """End the local run with this error, whatever the code in between catches."""
    if not _halts:
        raise error
    _halts[-1].append(error)
    raise _Halt


@contextmanager
def halting() -> Iterator[None]:
    """Raise the error with which the code inside was halted, from whichever thread."""
    _halts.append([])
    try:
        yield
    finally:
        # The error is raised even if a bare `except` swallowed the halt, and replaces whatever followed from that.
        if errors := _halts.pop():
            raise errors[0]
