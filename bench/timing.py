"""Times a piece of work. The best of a few repeats is kept, since noise only ever adds time."""

import gc
import time
from collections.abc import Callable

# A slow measurement is not repeated. It is steady enough, and would hold the whole run up.
_ENOUGH_SECONDS = 3


def _best_ms(work: Callable[[], object], repeats: int, clock: Callable[[], float]) -> float:
    times: list[float] = []
    while len(times) < repeats and sum(times) < _ENOUGH_SECONDS:
        gc.collect()
        began = clock()
        work()
        times.append(clock() - began)
    return min(times) * 1000


def cpu_ms(work: Callable[[], object], repeats: int = 3) -> float:
    """Return the CPU milliseconds of work that stays in this process."""
    return _best_ms(work, repeats, time.process_time)


def wall_ms(work: Callable[[], object], repeats: int = 3) -> float:
    return _best_ms(work, repeats, time.perf_counter)
