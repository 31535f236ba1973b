"""Measured: `check` on steps in a row with in-memory handlers, watching their effects."""

import time
import warnings
from itertools import product
from typing import Any

from bench import sagas
from bench.figures import Table
from stepsaga.check import CheckWarning
from stepsaga.testing import check

_STEPS = 6


def _sweep(**options: Any) -> tuple[int, float]:
    """Return how many scenarios a sweep has, and how many seconds it takes."""
    saga, world, began = sagas.line(_STEPS, tracked=True), sagas.effects, time.perf_counter()
    # The handlers void no keys, so each step's late request is a risk.
    with warnings.catch_warnings(action="ignore", category=CheckWarning):
        report = check(saga, sagas.order(), setup=world.clear, observe=world.copy, **options)
    assert report.ok, report
    return report.scenarios, time.perf_counter() - began


def measure() -> list[Table]:
    table = Table(["Steps", "Depth", "Workers", "Scenarios", "Seconds", "ms a scenario"])
    for depth, workers in product((1, 2), (1, 2)):
        scenarios, seconds = _sweep(depth=depth, workers=workers)
        table.add(_STEPS, depth, workers, scenarios, seconds, seconds * 1000 / scenarios)
    unshared = Table(["Depth 1, where like steps do not share their faults", "Scenarios", "Seconds"])
    unshared.add("With an invariant that takes the run", *_sweep(invariant=lambda run: True))
    unshared.add("With `prune=False`", *_sweep(prune=False))
    return [table, unshared]
