"""Counted: calls to DynamoDB in each of five steps."""

from collections.abc import Sequence
from itertools import pairwise

from bench import sagas
from bench.figures import Table
from stepsaga import Saga
from stepsaga.asl import Execution
from stepsaga.cost import Prices
from stepsaga.cost.world import MeteredRunner, MeteredWorld

STEPS = 5


class _World(MeteredWorld):
    """Notes the count as each state begins. `cut_at` is the state at which the first execution times out."""

    marks: list[float]
    cut_at: int | None

    def on_state(self, run: str, execution: Execution, state: str) -> None:
        self.marks.append(self.round_trips)
        if len(self.marks) == self.cut_at:
            self.marks.clear()
            self.cut_at = None
            execution.time_out()


class _Runner(MeteredRunner):
    world_class = _World
    world: _World


def per_step(saga: Saga, *, direct: bool = False, cut_at: int | None = None) -> list[float]:
    """The round trips in each state of the run's last execution."""
    with _Runner(saga) as runner:
        world = runner.world
        world.meter(Prices.load().assumptions)
        world.marks, world.cut_at = [], cut_at
        order = sagas.order()
        world.start_directly(order["id"], "direct", order) if direct else runner.start(order)
        world.run()
        return [after - before for before, after in pairwise([*world.marks, world.round_trips])]


def replayed() -> list[float]:
    """The steps that a recovery finds done, after the execution has timed out on reaching one more."""
    return per_step(sagas.line(STEPS + 1), cut_at=STEPS + 1)[:STEPS]


def measure() -> list[Table]:
    table = Table(["Round trips", "In each step", "Powertools idempotency", "Target", "Verdict"])

    def row(name: str, trips: Sequence[float], target: int, peer: str, reason: str) -> None:
        shown = ", ".join(f"{count:g}" for count in trips)
        table.add(name, shown, peer, target, table.verdict(max(trips) <= target, reason))

    more = "a step makes more calls than its claim and its record."
    row("Started by the client, which writes the header", per_step(sagas.line(STEPS)), 2, "2", more)
    row("Started by StartExecution", per_step(sagas.line(STEPS), direct=True), 2, "2", more)
    row("Exactly-once steps", per_step(sagas.line(STEPS, exactly_once=True)), 1, "", more)
    row("Replayed by a recovery", replayed(), 1, "1", "a replay does more than find the record.")
    return [table]
