"""Counted on the virtual clock: how fast a backlog of runs is started, under Step Functions' quotas.

`python -m bench.backlog` does it for 50,000 runs. Calls take an assumed time, and the functions' CPU time is left out.
"""

import json
import random
import sys
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from bench import sagas
from stepsaga.runtime import trigger
from stepsaga.testing import Interceptor, LocalRunner
from stepsaga.testing.interceptors import ExecutionStart, Unavailable

START_QUOTA, DESCRIBE_QUOTA = (800, 150), (250, 10)
"""The size of each bucket and its refill a second, in most Regions."""

_START_SECONDS, _STORE_SECONDS = 0.05, 0.005
# Calls take from half to one and a half times that. With equal times, callers fall into step and some always lose.
_SPREAD = (0.5, 1.5)
# As the construct sets up a queue trigger.
_POLLERS, _BATCH, _TIMEOUT, _HIDDEN_FOR = 20, 10, 29, 174


@dataclass
class _Bucket:
    size: int
    refill: float
    full_at: float = 0.0

    def take(self, now: float) -> bool:
        full_at = max(self.full_at, now) + 1 / self.refill
        if is_allowed := full_at - now <= self.size / self.refill:
            self.full_at = full_at
        return is_allowed


class Quotas(Interceptor):
    """Throttles StartExecution and DescribeExecution with token buckets, and counts the calls."""

    def __init__(self, start: tuple[int, float] = START_QUOTA) -> None:
        self._start, self._describe = _Bucket(*start), _Bucket(*DESCRIBE_QUOTA)
        self._random = random.Random(0)
        self.started: dict[str, float] = {}
        """When each run's first execution started."""
        self.counts: Counter[str] = Counter()

    def _spend(self, seconds: float) -> None:
        if self.runner.clock.inside:
            self.runner.clock.sleep(seconds * self._random.uniform(*_SPREAD))

    def store(self, request: Any, proceed: Callable[[Any], Any]) -> Any:
        self._spend(_STORE_SECONDS)
        return proceed(request)

    def start_execution(self, start: ExecutionStart, proceed: Callable[[ExecutionStart], Any]) -> Any:
        self._spend(_START_SECONDS)
        if not self._start.take(now := self.runner.clock.now):
            self.counts["throttled starts"] += 1
            raise Unavailable("ThrottlingException")
        if execution := proceed(start):
            self.counts["executions"] += 1
            self.started.setdefault(start.run, now)
        return execution

    def describe_execution(self, name: str, proceed: Callable[[str], Any]) -> Any:
        self.counts["describes"] += 1
        if not self._describe.take(self.runner.clock.now):
            self.counts["throttled describes"] += 1
            raise Unavailable("ThrottlingException")
        return proceed(name)


def _order(number: int) -> dict[str, Any]:
    return {**sagas.order(), "id": f"order-{number:08}"}


def through_a_queue(runner: LocalRunner, quotas: Quotas, runs: int) -> None:
    """Feed the trigger's handler as Lambda's pollers would, and count the messages that it gives back."""
    clock = runner.clock
    queue = deque((clock.now, {"messageId": str(n), "body": json.dumps(_order(n))}) for n in range(runs))

    def poll() -> None:
        while queue:
            batch = [queue.popleft() for _ in range(min(_BATCH, len(queue)))]
            clock.sleep(max(batch[-1][0] - clock.now, 0))
            ends = clock.now + _TIMEOUT
            context = SimpleNamespace(get_remaining_time_in_millis=lambda ends=ends: (ends - clock.now) * 1000)
            answer = trigger.from_queue({"Records": [message for _, message in batch]}, context)
            failed = {failure["itemIdentifier"] for failure in answer["batchItemFailures"]}
            quotas.counts["messages given back"] += len(failed)
            queue.extend((clock.now + _HIDDEN_FOR, message) for _, message in batch if message["messageId"] in failed)

    with patch.object(trigger, "_client", lambda: runner.client):
        for _ in range(_POLLERS):
            clock.spawn(poll)
        runner.backend.run()


def by_the_watchdog(runner: LocalRunner, quotas: Quotas, runs: int) -> None:
    """Start every run in one instant, as callers that ignore `delayed` would, and leave the rest to the watchdog."""
    for number in range(runs):
        runner.client.start(_order(number))
    runner.backend.run()


def drain(
    way: Callable[[LocalRunner, Quotas, int], None], runs: int, quota: tuple[int, float] = START_QUOTA
) -> Counter[str]:
    """Return the counts for one backlog. `seconds` runs from the first start that had to wait until the last start."""
    quotas = Quotas(quota)
    with LocalRunner(sagas.line(1), interceptors=[quotas]) as runner:
        way(runner, quotas, runs)
        headers = (runner.backend.stored_header(run) or {} for run in quotas.started)
        quotas.counts["completed"] = sum(header["status"] == "completed" for header in headers)
    times = sorted(quotas.started.values())
    quotas.counts["seconds"] = round(times[-1] - times[quota[0]])
    return quotas.counts


if __name__ == "__main__":
    size = int(sys.argv[1]) if sys.argv[1:] else 50_000
    print(f"{size:,} runs; the quota alone needs {(size - START_QUOTA[0]) / START_QUOTA[1]:.0f} s")
    for each in (through_a_queue, by_the_watchdog):
        print(f"{each.__name__}: {dict(drain(each, size))}", flush=True)
