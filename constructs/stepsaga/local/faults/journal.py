"""Faults: the interceptors of the journal's store, for faults at writes, outages and shuffled timing."""

from __future__ import annotations

from functools import lru_cache
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

from stepsaga.local.faults import offers
from stepsaga.local.faults.base import Fault
from stepsaga.local.faults.points import WriteFault
from stepsaga.local.faults.run import FaultedRun
from stepsaga.local.faults.scenario import ScenarioTracker
from stepsaga.local.interceptors import Interceptor, Proceed
from stepsaga.local.store import StoreRequest, WriteItems
from stepsaga.protocol.failure import label_of
from stepsaga.protocol.store import Item, Unavailable
from stepsaga.protocol.table_keys import HEADER, positions, saga_and_run

if TYPE_CHECKING:
    from stepsaga.local.faults.injector import FaultInjector

# A few of these outlast a call of a user's function, and most are far shorter.
_LONGEST_LATENCY = 0.04


class JournalConditions(Interceptor):
    """Applies what holds for every request to the journal: the latency after a Shuffle, and a long outage."""

    def __init__(self, injector: FaultInjector) -> None:
        self._injector = injector
        self._clock = injector.backend.clock

    def store(self, request: StoreRequest, proceed: Proceed[StoreRequest, Any]) -> Any:
        if self._injector.latency and self._clock.inside:
            self._clock.sleep(self._injector.latency.random() ** 4 * _LONGEST_LATENCY)
        if self._clock.now < self._injector.journal_down_until:
            raise Unavailable("injected outage")
        return proceed(request)


class WriteFaultInjector(Interceptor):
    """Makes each write to the journal a fault point."""

    only_writes = True

    def __init__(self, injector: FaultInjector) -> None:
        self._runs = injector.runs

    def store(self, request: StoreRequest, proceed: Proceed[StoreRequest, Any]) -> Any:
        if isinstance(request, WriteItems):
            # An invocation also writes its run's lock, which is in another partition.
            run = self._runs.get(request.invocation.run if request.invocation else saga_and_run(request.partition)[1])
            if run and (fault := _due(run, request)):
                return fault.at_write(run, request, proceed)
        return proceed(request)


def _due(run: FaultedRun, write: WriteItems) -> WriteFault | None:
    name, item = next(((each.name, each.item) for each in write.writes if each.item), ("", None))
    if item is None:
        return None
    # The journal repeats a write that got no answer, with the same version. That is not another fault point.
    if item["v"] in run.writes_met:
        earlier = run.writes_met[item["v"]]
        return earlier if earlier and earlier.strikes_retries else None
    fault = _by_step(run, write, item) if run.by_step else None
    if run.scenario and run.scenario.is_listening:
        fault = _meet(run, run.scenario, name, item, write.invocation is not None) or fault
    due = run.writes_met[item["v"]] = fault if isinstance(fault, WriteFault) else None
    return due


def _by_step(run: FaultedRun, write: WriteItems, item: Item) -> Fault | None:
    """A fault that was given by a step's name strikes an invocation's first write of that step's record."""
    invocation = write.invocation
    if run.by_step is None or invocation is None or invocation.fault or not _is_call_record(item):
        return None
    if write.attempt and (write.attempt.fault or not write.attempt.traits.exactly_once):
        return None
    role = "compensation" if item["status"] in ("undoing", "compensated") else "action"
    invocation.fault = run.by_step.take(WriteFault, item["step"], role, positions(item.get("index", "")))
    return invocation.fault


def _is_call_record(item: Item) -> bool:
    return "step" in item and item["status"] != "fenced"


def _meet(run: FaultedRun, scenario: ScenarioTracker, name: str, item: Item, in_invocation: bool) -> Fault | None:
    kind, word, index = _parts_of(name)
    if kind == "step":
        word = item["step"]
        what = f"{label_of(word, index)} {item['status']}"
    elif name == HEADER:
        what = f"header {'stuck' if 'stuck' in item else item['status']}"
    else:
        what = f"{kind} {label_of(word, index)}".strip()
    is_concurrent = run.clock.inside and run.is_concurrent()
    offer = offers.at_write(in_invocation, in_invocation and _is_call_record(item), is_concurrent)
    verb = "write" if in_invocation else "outside write"
    step = word if word in run.traits.steps else ""
    return scenario.meet("write", f"{verb} {what}", offer, "journal", step, index, f"{verb} {kind} {word}")


class _ItemName(NamedTuple):
    kind: str
    word: str
    """The step or the word of the saga that the item is about, if any."""
    position: tuple[int, ...]


@lru_cache(maxsize=1_024)
def _parts_of(name: str) -> _ItemName:
    """Take a journal item's sort key apart. docs/formats.md lists its forms."""
    kind, *parts = name.split("#")
    start = len(list(takewhile(str.isdigit, parts)))
    index = tuple(map(int, parts[start + 1 : -1]))
    # The last number in the name of a chunk of items is the chunk's own, and not that of an item.
    return _ItemName(kind, "".join(parts[start : start + 1]), index[:-1] if kind == "items" else index)
