"""Modelled: what a run costs on Express if it must wait, and which write units a plain run is left with."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from bench import sagas
from bench.bills import STEPS, durable
from bench.figures import Table
from stepsaga.cost import Option, Prices, Usage, estimate
from stepsaga.cost.store import StoreMeter
from stepsaga.protocol.table_keys import HEADER
from stepsaga.testing import Interceptor, LocalRunner
from stepsaga.testing.interceptors import ItemChange

# For each flow of five steps, the most that it should cost: in dollars per million, and as a share of the peer's bill.
TARGETS: dict[sagas.Pause | None, tuple[float, float]] = {None: (13, 0.25), "callback": (30, 0.5), "wait": (30, 0.5)}
_NAMES = {None: "", "callback": ", one a callback", "wait": " and a day's wait"}

_NEEDED_FOR = {
    "The input": "Promise 1: a recovery needs it. In the header it would leave under 50 bytes of a kilobyte free",
    "The header": "Promise 1: the run has begun when `start` returns, and its key is taken",
    "Into the index of open runs": "Promise 1: the watchdog finds a run whose execution is lost",
    "The pin": "Promise 6. It also proves that the header in the execution's input is not forged",
    "The claims": "Promises 3 to 5: a rollback knows of each action that may be running, and a duplicate waits",
    "The results": "Promise 5, and what a compensation or a recovery is given",
    "The completion": "Promise 2: of a cancel and the ending, only one wins",
    "From the open runs to the completed": "One unit ends the watchdog's looks. One is for `list` and retention",
}


def priced(steps: int, pause: sagas.Pause | None, prices: Prices) -> tuple[Option, float]:
    """Return a flow on Express, and the dollars per million that it costs on durable functions."""
    saga, replies = sagas.pausing(steps, pause) if pause else (sagas.line(steps), None)
    ours = estimate(saga, sagas.order(), prices=prices, replies=replies).express
    return ours, sum(durable(prices, steps=steps, waits=bool(pause)).values())


class _Purposes(Interceptor):
    """Sorts the write units that a meter adds to `usage` by the change that each request made."""

    def __init__(self) -> None:
        self.usage = Usage()
        self.units = Counter[str]()
        self._purpose = ""

    def store(self, request: Any, proceed: Callable[[Any], Any]) -> Any:
        before = self.usage + Usage()
        answer = proceed(request)
        if units := round(self.usage.write_units - before.write_units):
            self.units[self._purpose] += units
        if units := round(self.usage.index_write_units - before.index_write_units):
            is_new = self._purpose == "The header"
            self.units["Into the index of open runs" if is_new else "From the open runs to the completed"] += units
        return answer

    def on_change(self, change: ItemChange) -> None:
        status = change.new.get("status")
        if change.name != HEADER:
            self._purpose = {None: "The input", "started": "The claims", "done": "The results"}[status]
        elif change.old is None:
            self._purpose = "The header"
        else:
            self._purpose = "The completion" if status == "completed" else "The pin"


def write_units(steps: int, prices: Prices) -> Counter[str]:
    """Count the write units of a plain run on Express by their purpose."""
    purposes = _Purposes()
    meter = StoreMeter(purposes.usage, prices.assumptions, lambda ms: None)
    with LocalRunner(sagas.line(steps), express=True, interceptors=[purposes, meter]) as runner:
        runner.run(sagas.order())
    return purposes.units


def measure() -> list[Table]:
    prices = Prices.load()
    flows = Table(
        ["On Express", "Executions", "Write units", "Dollars", "Durable functions", "Ratio", "Target", "Verdict"]
    )
    for steps in (STEPS, 10 * STEPS):
        for pause, (dollars, share) in TARGETS.items():
            option, peer = priced(steps, pause, prices)
            used, ours, held = option.success or Usage(), option.total(prices), ["", ""]
            if steps == STEPS:
                is_met = ours <= min(dollars, share * peer)
                held = [
                    f"${dollars}, and {share}",
                    flows.verdict(
                        is_met, "the target pays for 10 write units, and the claims and results alone take those."
                    ),
                ]
            counts = used.express_starts, used.write_units + used.index_write_units
            flows.add(
                f"{steps} steps{_NAMES[pause]}", *counts, f"{ours:.2f}", f"{peer:.2f}", f"{ours / peer:.3f}", *held
            )

    floor = Table(["Write units", f"{STEPS} steps", f"{10 * STEPS} steps", "Needed for"])
    usual, large = (write_units(steps, prices) for steps in (STEPS, 10 * STEPS))
    for purpose, reason in _NEEDED_FOR.items():
        floor.add(purpose, usual[purpose], large[purpose], reason)
    return [flows, floor]
