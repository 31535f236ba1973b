"""Counted: one round of the watchdog's schedule, with the same few runs overdue in a small table and a large one."""

import time
from collections.abc import Callable
from typing import Any

from bench import sagas
from bench.figures import Table
from stepsaga.cost import Prices, Usage
from stepsaga.cost.store import StoreMeter
from stepsaga.testing import Interceptor, LocalRunner
from stepsaga.testing.interceptors import ExecutionStart

OVERDUE = 10
_YEAR_MS = 365 * 86_400_000


class _OneScan(Interceptor):
    """Counts executions without starting them, so that only the watchdog's own work is measured."""

    def __init__(self) -> None:
        self.started = 0
        self.cpu_seconds = 0.0

    def start_execution(self, start: ExecutionStart, proceed: Callable[[ExecutionStart], Any]) -> None:
        self.started += 1

    def scan(self, until: int, proceed: Callable[[int], None]) -> None:
        began = time.process_time()
        proceed(until)
        self.cpu_seconds += time.process_time() - began


def one_round(runs: int) -> tuple[int, Usage, float]:
    """Return how many runs one scan recovered, what it used, and its CPU milliseconds."""
    # These are headers alone, as a client leaves them if it dies before the start.
    with LocalRunner(sagas.line(1), interceptors=[_OneScan()]) as earlier:
        for number in range(runs):
            earlier.start({**sagas.order(), "id": f"order-{number:08}"})
        stored = earlier.dump()
    for number, items in enumerate(stored["items"].values()):
        header = items["header"]
        header["due"] = header["check_at"] = header["started_at"] + (_YEAR_MS if number >= OVERDUE else 0)
        if number >= OVERDUE and number % 2:
            header |= {"status": "completed", "listed": f"line#completed#{number % 8}"}
    scan, usage = _OneScan(), Usage()
    meter = StoreMeter(usage, Prices.load().assumptions, lambda ms: None)
    with LocalRunner(sagas.line(1), interceptors=[scan, meter]) as runner:
        runner.load(stored)
        runner.advance(90)
    return scan.started, usage, scan.cpu_seconds * 1000


def measure() -> list[Table]:
    table = Table(["Runs in the table", "Overdue, and recovered", "Round trips", "Read units", "Write units", "ms"])
    for runs in (1_000, 10_000):
        looked_at, usage, ms = one_round(runs)
        table.add(runs, looked_at, usage.round_trips, usage.read_units, usage.write_units + usage.index_write_units, ms)
    return [table]
