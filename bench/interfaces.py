"""Measured: each public entry point, at a usual size and at ten times that."""

import sys
from collections.abc import Callable
from functools import partial

from bench import processes, sagas
from bench.figures import Table
from bench.project import TARGET, project
from bench.runs import run_many
from bench.timing import cpu_ms, wall_ms
from stepsaga import pictures
from stepsaga.cost import estimate
from stepsaga.testing import LocalRunner

_CHECK = "check --budget 50"


def _by_steps(steps: int) -> dict[str, float]:
    saga, order = sagas.line(steps), sagas.order()
    with LocalRunner(saga) as runner:
        run = runner.run(order)
        times = {
            "Library: `estimate`": cpu_ms(lambda: estimate(saga, order)),
            "Library: `run_page`": cpu_ms(lambda: pictures.run_page(run)),
            "Client: `status`, with every step": cpu_ms(lambda: runner.client.status(run.key).as_json()),
        }
    with project(steps) as python:
        for verb in ("compile", "graph", "run", "cost", _CHECK):
            times[f"Command: `{verb}`"] = wall_ms(partial(python, "-m", "stepsaga", *verb.split(), TARGET), 2)
        times["pytest plugin, 50 scenarios"] = wall_ms(partial(python, "-m", "pytest", "-q"), 1)
    return times


def _by_runs(runs: int) -> dict[str, float]:
    with LocalRunner(sagas.line(1)) as runner:
        run_many(runner, runs, forget=False)
        client, fresh = runner.client, iter(range(runs, sys.maxsize))
        return {
            "Client: `status`": cpu_ms(lambda: client.status(sagas.order(runs // 2)["id"]), 20),
            "Client: `list`, a page of 50": cpu_ms(lambda: client.list("completed"), 20),
            "Client: `start`": cpu_ms(lambda: client.start(sagas.order(next(fresh))), 20),
        }


def _sizes(what: str, usual: int, times_at: Callable[[int], dict[str, float]]) -> Table:
    table = Table(["Interface", f"{usual:,} {what}, ms", f"{10 * usual:,} {what}, ms", "Ratio"])
    small, large = times_at(usual), times_at(10 * usual)
    for name, ms in small.items():
        table.add(name, ms, large[name], large[name] / ms)
    return table


def _example() -> Table:
    table = Table(["Checkout, inside its construct on moto", "Seconds"])
    for verb in ("run", "cost", _CHECK, "check"):
        command = partial(processes.run, sys.executable, "-m", "stepsaga", *verb.split(), "checkout.saga:checkout")
        table.add(f"`stepsaga {verb}`", wall_ms(command, 1) / 1000)
    return table


def measure() -> list[Table]:
    return [_sizes("steps", 5, _by_steps), _sizes("runs kept", 1_000, _by_runs), _example()]
