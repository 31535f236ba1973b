"""Modelled: how many runs a second AWS's default quotas allow, given what one successful run is counted to use."""

from collections.abc import Callable
from typing import NamedTuple

from bench import sagas
from bench.bills import STEPS
from bench.figures import Table, number
from stepsaga.cost import Usage, estimate
from stepsaga.protocol.table_keys import SHARDS


class Quota(NamedTuple):
    """A limit for each second, and how much of it one run takes."""

    name: str
    limit: float
    used: Callable[[Usage], float]


# As in us-east-1, us-west-2 and eu-west-1. Step Functions' are the rates at which its token buckets refill.
QUOTAS = [
    Quota("Standard `StartExecution`", 300, lambda usage: bool(usage.transitions)),
    Quota("Standard state transitions", 5_000, lambda usage: usage.transitions),
    Quota("Express `StartExecution`", 6_000, lambda usage: usage.express_starts),
    Quota("Lambda's concurrency", 1_000, lambda usage: usage.lambda_ms / 1000),
    Quota("Lambda requests, ten times that", 10_000, lambda usage: usage.invocations),
    Quota("Write units of a table", 40_000, lambda usage: usage.write_units),
    # Every write to the index but the entry among the completed runs goes to one of the shards of the open list.
    Quota(f"Write units of {SHARDS} index keys", SHARDS * 1_000, lambda usage: usage.index_write_units - 1),
]


def rates(usage: Usage) -> dict[str, float]:
    """Return the runs a second that each quota allows, leaving out those that such a run does not touch."""
    return {quota.name: quota.limit / used for quota in QUOTAS if (used := quota.used(usage))}


def measure() -> list[Table]:
    columns = {}
    for steps in (STEPS, 10 * STEPS):
        found = estimate(sagas.line(steps), sagas.order())
        for option in (found.standard, found.express):
            columns[f"{option.name}, {steps} steps"] = rates(option.success or Usage())
    table = Table(["Runs a second", "Quota", *columns])
    for quota in QUOTAS:
        table.add(quota.name, quota.limit, *(column.get(quota.name, "") for column in columns.values()))
    table.add("**Ceiling**", "", *(f"**{number(min(column.values()))}**" for column in columns.values()))
    return [table]
