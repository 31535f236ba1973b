"""Counted: one round of the watchdog's schedule, with the same few runs overdue in a small table and a large one."""

import time

from bench import sagas
from bench.figures import Table
from stepsaga.cost import Prices, Usage
from stepsaga.cost.store import MeteredStore
from stepsaga.journal import opening
from stepsaga.journal.admission import Admitted
from stepsaga.journal.journal import Journal
from stepsaga.runtime import watchdog
from stepsaga.testing import LocalRunner

OVERDUE = 10
_YEAR_MS = 365 * 86_400_000


def one_round(runs: int) -> tuple[int, Usage, float]:
    """How many runs it looked at, what it used, and its CPU milliseconds."""
    with LocalRunner(sagas.line(1)) as runner:
        world, usage = runner.world, Usage()
        # Headers alone, as a client leaves them if it dies before the start. Half of the rest are closed.
        for number in range(runs):
            journal = Journal(world, "line", f"order-{number:08}")
            header = opening.new_header(journal, Admitted(journal.run, "{}", ()))
            if number < OVERDUE:
                journal.assume(header.replace(check_at=world.now()))
            else:
                journal.assume(
                    header.replace(check_at=world.now() + _YEAR_MS, status=("running", "completed")[number % 2])
                )
            journal.save()
        world.store = MeteredStore(world.memory, usage, Prices.load().assumptions, lambda ms: None)
        # The recoveries are started but not run, so that only the watchdog's own work is counted.
        vars(world).update(start=lambda *_: None, sleep=lambda _: None)
        began = time.process_time()
        looked_at = watchdog.sweep(world, until=world.now() + 60_000)
        return looked_at, usage, (time.process_time() - began) * 1000


def measure() -> list[Table]:
    table = Table(["Runs in the table", "Overdue, and recovered", "Round trips", "Read units", "Write units", "ms"])
    for runs in (1_000, 10_000):
        looked_at, usage, ms = one_round(runs)
        table.add(runs, looked_at, usage.round_trips, usage.read_units, usage.write_units + usage.index_write_units, ms)
    return [table]
