"""Measured: a function's cold start, against Powertools idempotency with the same boto3 and pydantic.

Each side starts from a real bundle with the default runtime, and cannot save bytecode, as on Lambda.
"""

import json
import platform
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from aws_cdk import App, Stack, aws_lambda

from bench import processes, sagas
from bench.figures import Table
from bench.programs import our_function
from stepsaga import Saga
from stepsaga.cdk import Bundle
from stepsaga.protocol.names import MODULES, PARTICIPANT
from stepsaga.testing import Simulator

_REPEATS = 9


def _our_event() -> Any:
    """Return what Step Functions would send to the first step."""
    events = []

    def answer(state: str, resource: str, arguments: Any) -> Any:
        events.append(arguments)
        return {}

    saga = Saga("cold", input=our_function.Order, key="id", steps=[our_function.charge])
    Simulator(saga.definition(), tasks=answer).run(sagas.order())
    return events[0]


def _asset(folder: Path, requirements: list[str]) -> Path:
    """Synthesize a bundle of the benchmark's programs for this computer's processor, and return its folder."""
    architecture = aws_lambda.Architecture.custom("x86_64" if platform.machine() == "x86_64" else "arm64")
    bundle = Bundle.package("bench", requirements=requirements, architecture=architecture)
    app = App(outdir=str(folder))
    stack = Stack(app, "Cold")
    aws_lambda.Function(stack, "Function", code=bundle.code(stack), runtime=bundle.runtime, handler="unused.handler")
    app.synth()
    return next(folder.glob("asset.*"))


def _start(asset: Path, module: str, event: Any) -> list[float]:
    # The asset is first on the path. This environment supplies boto3, as Lambda's runtime would.
    env = processes.environment(PYTHONPATH=str(asset)) | {PARTICIPANT: "payments", MODULES: our_function.__name__}
    command = (sys.executable, "-B", "-m", "bench.programs.cold_start", module, json.dumps(event))
    printed = processes.run(*command, cwd=asset, env=env).stdout
    return [float(word) for word in printed.splitlines()[-1].split()]


def measure() -> list[Table]:
    event = _our_event()
    with tempfile.TemporaryDirectory() as scratch:
        our_asset = _asset(Path(scratch, "ours"), [])
        peer_asset = _asset(Path(scratch, "peer"), [processes.POWERTOOLS])
        uncompiled = shutil.copytree(our_asset, Path(scratch, "uncompiled"), ignore=shutil.ignore_patterns("*.pyc"))
        rows = [
            _start(our_asset, "stepsaga.runtime.function", event)
            + _start(peer_asset, "bench.programs.powertools_function", sagas.order())
            + _start(uncompiled, "stepsaga.runtime.function", event)
            for _ in range(_REPEATS)
        ]
    ours, ours_called, peer, peer_called, slow, _ = map(min, zip(*rows, strict=True))
    table = Table(["Cold start", "Ours, ms", "Powertools, ms", "Ours / peer", "Target", "Verdict"])
    reason = "both spend most of the time on boto3 and pydantic, and our runtime has more code of its own to import."
    table.add("Import and client", ours, peer, ours / peer, "at most 1", table.verdict(ours <= peer, reason))
    table.add("With the first call", ours_called, peer_called, ours_called / peer_called, "", "")
    table.add("Import and client, without bytecode", slow, "", "", "", "")
    return [table]
