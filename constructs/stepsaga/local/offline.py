"""Local runs: keeps real AWS out of reach, because the user's handlers run here with their real credentials."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NoReturn

from stepsaga.errors import SagaError

_AWS = (".amazonaws.com", ".amazonaws.com.cn", ".api.aws", ".on.aws", ".amazonaws.eu")
# These are the addresses from which instances and containers get their credentials.
_METADATA = ("169.254.169.254", "169.254.170.2", "169.254.170.23", "fd00:ec2::254", "fd00:ec2::23")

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


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if _halts and event in ("socket.getaddrinfo", "http.client.send"):
        # Sends are checked too: a pooled connection does no DNS lookup, and one through a proxy looks up the proxy.
        target = arguments[0]
        given = getattr(target, "_tunnel_host", None) or getattr(target, "host", target)
        host = (given.decode() if isinstance(given, bytes) else str(given)).lower().rstrip(".")
        if host.endswith(_AWS) or host in _METADATA:
            halt(
                SagaError(
                    f"a handler reached for real AWS ({host}) in a local run; run the SagaMachine instead of the "
                    "Saga, which answers boto3 from the stack's resources in moto, or use moto's mock_aws yourself"
                )
            )


@cache
def _install() -> None:
    sys.addaudithook(_audit)


@contextmanager
def offline() -> Iterator[None]:
    """Halt the run if the code inside reaches for an AWS endpoint."""
    _install()
    _halts.append([])
    try:
        yield
    finally:
        # The error is raised even if a bare `except` swallowed the halt, and replaces whatever followed from that.
        if errors := _halts.pop():
            raise errors[0]
