"""Measured: `check` on steps in a row with in-memory handlers, watching their effects."""

import time
from itertools import product
from typing import Any

from bench import sagas
from bench.figures import Table
from stepsaga.testing import check

_SLOW = "every scenario is a whole run of the real handlers and definition, and most go on to a rollback or a recovery."
_STEPS = 6
# By depth: a half and a quarter of what the first release takes on the same machine.
_MOST_SECONDS = {1: 0.58, 2: 6.4}


def _sweep(**options: Any) -> tuple[int, float]:
    """Return how many scenarios a sweep has, and how many seconds it takes."""
    saga, world, began = sagas.line(_STEPS, tracked=True), sagas.effects, time.perf_counter()
    report = check(saga, sagas.order(), setup=world.clear, observe=world.copy, **options)
    assert report.ok, report
    return report.scenarios, time.perf_counter() - began


def measure() -> list[Table]:
    table = Table(["Steps", "Depth", "Workers", "Scenarios", "Seconds", "ms a scenario", "Target, seconds", "Verdict"])
    for (depth, limit), workers in product(_MOST_SECONDS.items(), (1, 2)):
        scenarios, seconds = _sweep(depth=depth, workers=workers)
        verdict = table.verdict(seconds <= limit, _SLOW)
        table.add(_STEPS, depth, workers, scenarios, seconds, seconds * 1000 / scenarios, f"at most {limit}", verdict)
    unshared = Table(["Depth 1, where like steps do not share their faults", "Scenarios", "Seconds"])
    unshared.add("With an invariant that takes the run", *_sweep(invariant=lambda run: True))
    unshared.add("With `prune=False`", *_sweep(prune=False))
    return [table, unshared]
