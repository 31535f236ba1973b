"""Measured: a function's cold start, against Powertools idempotency with the same boto3 and pydantic."""

import json
from typing import Any

from bench import processes, sagas
from bench.figures import Table
from bench.programs import our_function
from stepsaga import Saga
from stepsaga.protocol.names import MODULES, PARTICIPANT
from stepsaga.testing import Simulator

_REPEATS = 9


def _our_event() -> Any:
    """Return what Step Functions would send to the first step."""
    events = []

    def answer(state: str, resource: str, arguments: Any) -> Any:
        events.append(arguments["Payload"])
        return {"Payload": {}}

    saga = Saga("cold", input=our_function.Order, key="id", steps=[our_function.charge])
    Simulator(saga.definition(), tasks=answer).run(sagas.order())
    return events[0]


def _start(module: str, event: Any) -> list[float]:
    env = processes.environment() | {PARTICIPANT: "payments", MODULES: our_function.__name__}
    command = ("-m", "bench.programs.cold_start", module, json.dumps(event))
    printed = processes.run(processes.python_with("libraries"), *command, env=env).stdout
    return [float(word) for word in printed.splitlines()[-1].split()]


def measure() -> list[Table]:
    event = _our_event()
    pairs = [
        _start("stepsaga.runtime.function", event) + _start("bench.programs.powertools_function", sagas.order())
        for _ in range(_REPEATS)
    ]
    ours, ours_called, peer, peer_called = map(min, zip(*pairs, strict=True))
    table = Table(["Cold start", "Ours, ms", "Powertools, ms", "Ours / peer", "Target", "Verdict"])
    reason = "both spend most of the time on boto3 and pydantic, and our runtime has more code of its own to import."
    table.add("Import and client", ours, peer, ours / peer, "at most 1", table.verdict(ours <= peer, reason))
    table.add("With the first call", ours_called, peer_called, ours_called / peer_called, "", "")
    return [table]
