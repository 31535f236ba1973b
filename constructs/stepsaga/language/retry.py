"""Description: how often, and how patiently, a call is repeated."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeGuard

Duration = timedelta | float

# The largest MaxDelaySeconds, and a day more than an execution may last.
_LONGEST_DELAY = 31_622_400
# A retry takes 3 of an execution's 25,000 history events.
_MOST_ATTEMPTS = 5_000


def seconds(duration: Duration) -> int:
    """Return `duration` in whole seconds, rounded up, since States Language has no finer unit."""
    return math.ceil(duration.total_seconds() if isinstance(duration, timedelta) else duration)


def is_duration(value: object, longest: int) -> TypeGuard[Duration]:
    """Tell whether `value` is a timedelta or a number of seconds, from one second up to `longest` seconds."""
    is_finite = math.isfinite(value) if isinstance(value, float) else True
    return isinstance(value, timedelta | int | float) and is_finite and 1 <= seconds(value) <= longest


@dataclass(frozen=True)
class Retry:
    """How a call is repeated after a failure. Throttles, and waiting for an earlier attempt, spend no attempts.

    Args:
        attempts: How many attempts there are in all, counting the first, over all of a run's executions.
        interval: The delay before the second attempt, as a timedelta or in seconds.
        backoff: The factor by which each further delay grows.
        max_delay: The longest delay. The default is ten minutes, or ten times `interval` if that is longer.
        jitter: Whether each delay is drawn at random, between zero and its full length.
        on: The exceptions that are retried, with their subclasses. Crashes and timeouts are always retried.
    """

    attempts: int = 3
    interval: Duration = 1
    backoff: float = 2
    max_delay: Duration | None = None
    jitter: bool = True
    on: tuple[type[Exception], ...] | type[Exception] = (Exception,)

    @property
    def longest_delay(self) -> int:
        """The cap on a delay, in seconds. Without one, thirty attempts that double from a second would take decades."""
        if self.max_delay is not None:
            return seconds(self.max_delay)
        return min(max(600, 10 * seconds(self.interval)), _LONGEST_DELAY)

    def problems(self) -> Iterator[str]:
        """Yield a message for each argument that cannot be used."""
        if not isinstance(self.attempts, int) or not 1 <= self.attempts <= _MOST_ATTEMPTS:
            yield f"Retry(attempts={self.attempts!r}) must be 1 to {_MOST_ATTEMPTS}; it counts the first attempt"
        if not is_duration(self.interval, _LONGEST_DELAY):
            yield f"Retry(interval={self.interval!r}) must be between a second and a year"
        if self.max_delay is not None and not is_duration(self.max_delay, _LONGEST_DELAY):
            yield f"Retry(max_delay={self.max_delay!r}) must be between a second and a year"
        if not isinstance(self.backoff, int | float) or self.backoff < 1:
            yield f"Retry(backoff={self.backoff!r}) must be 1 or more"
        if not isinstance(self.jitter, bool):
            yield f"Retry(jitter={self.jitter!r}) must be True or False"
        kinds = self.on if isinstance(self.on, tuple) else (self.on,)
        if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
            yield f"Retry(on={self.on!r}) must be an exception class or a tuple of them"


# Before the pivot a failure has a good ending, so it is accepted soon. Elsewhere it means a stuck run.
BRIEF = Retry()
PATIENT = Retry(attempts=15, interval=2, max_delay=timedelta(minutes=10))
