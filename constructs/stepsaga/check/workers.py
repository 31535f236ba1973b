"""Check: runs scenarios in several processes. They are forked, because a saga and its hooks cannot be pickled."""

import multiprocessing
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from stepsaga.errors import SagaError

A = TypeVar("A")
R = TypeVar("R")

# A worker takes this many jobs at a time. That outweighs the message between processes, and keeps progress smooth.
_CHUNK = 16
_work: Callable[[Any], Any]
"""In a worker, what it does with each job."""


def check_count(workers: object) -> None:
    if not isinstance(workers, int) or workers < 1:
        raise SagaError(f"workers={workers!r} must be a number of processes: 1 or more")
    if workers > 1 and "fork" not in multiprocessing.get_all_start_methods():
        raise SagaError("workers needs fork, which this system lacks; use the pytest plugin with pytest-xdist's -n")


def spread(work: Callable[[A], R], jobs: Sequence[A], workers: int) -> Iterator[R | None]:
    """Yield each job's result, in order. A job that raised gives None, so the caller repeats it and sees the error."""
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _begin, (work,))
    try:
        yield from pool.map(_do, jobs, chunksize=_CHUNK)
    finally:
        pool.shutdown(cancel_futures=True)


def _begin(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work
    # Ctrl-C reaches every process of the group, and only the parent should react to it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _do(job: Any) -> Any:
    with suppress(Exception):
        return _work(job)
    return None
