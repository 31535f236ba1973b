"""Doctor: waiting for AWS, with a limit."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_POLL_SECONDS = 0.5


class Inconclusive(Exception):
    """Something other than the assumption itself got in the way of a test. The message says what."""


def wait_for(what: str, look: Callable[[], T | None], seconds: float, pause: float = _POLL_SECONDS) -> T:
    """Return the first truthy answer of `look`, or raise Inconclusive when the time is up.

    Args:
        what: What is awaited, to follow "waiting for" in the message.
        look: Asks AWS once.
        seconds: How long to keep asking.
        pause: The seconds between two questions.
    """
    deadline = time.monotonic() + seconds
    while not (answer := look()):
        if time.monotonic() >= deadline:
            raise Inconclusive(f"gave up waiting for {what}")
        time.sleep(pause)
    return answer
