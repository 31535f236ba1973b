"""Measured: constructing and synthesizing a stack, against a chain of CDK's own states."""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from aws_cdk import App, Stack, aws_lambda
from aws_cdk import aws_stepfunctions as sfn
from aws_cdk import aws_stepfunctions_tasks as tasks

from bench import processes, sagas
from bench.figures import Table
from bench.timing import wall_ms
from stepsaga.cdk import Bundle, SagaMachine

_TARGET_STEPS = 200


def _ours(steps: int, stack: Stack) -> None:
    SagaMachine(stack, "Line", saga=sagas.line(steps), bundle=Bundle.skip())


def _by_hand(steps: int, stack: Stack) -> None:
    """Build the same functions, with each Catch leading into a chain of compensations, and no table or watchdog."""
    functions = [
        aws_lambda.Function(
            stack,
            f"Service{n}",
            runtime=aws_lambda.Runtime.PYTHON_3_13,
            handler="index.handler",
            code=aws_lambda.Code.from_inline("def handler(event, context): ..."),
        )
        for n in range(sagas.PARTICIPANTS)
    ]
    back: sfn.IChainable = sfn.Fail(stack, "Compensated")
    chain: sfn.Chain | None = None
    for n in range(steps):
        action, undo = (
            tasks.LambdaInvoke(stack, f"{role} {n}", lambda_function=functions[n % len(functions)])
            for role in ("Step", "Undo")
        )
        undo.next(back)
        action.add_catch(undo)
        back, chain = undo, chain.next(action) if chain else sfn.Chain.start(action)
    assert chain is not None
    sfn.StateMachine(stack, "Line", definition_body=sfn.DefinitionBody.from_chainable(chain))


def _synth(build: Callable[[Stack], None]) -> None:
    with tempfile.TemporaryDirectory() as out:
        app = App(outdir=out)
        build(Stack(app, "Bench"))
        app.synth()


def _chains() -> Table:
    table = Table(["Steps", "Ours, ms", "By hand, ms", "Ours / peer", "Target", "Verdict"])
    reason = (
        "our stack also has a table, a bucket, queues, three more functions, versions, rules and alarms. "
        "Their cost is fixed, and most of it is calls from Python into CDK's Node process."
    )
    for steps in (5, 50, _TARGET_STEPS):
        ours, peer = (wall_ms(partial(_synth, partial(build, steps)), 5) for build in (_ours, _by_hand))
        held = ["at most 0.5", table.verdict(ours <= peer / 2, reason)] if steps == _TARGET_STEPS else ["", ""]
        table.add(steps, ours, peer, ours / peer, *held)
    return table


def _bundles() -> Table:
    table = Table(["`python app.py`, with the examples", "Seconds", "Files bundled", "Target", "Verdict"])
    with tempfile.TemporaryDirectory() as out:
        env = processes.environment(CDK_OUTDIR=out)

        def synth() -> tuple[float, set[tuple[Path, int]]]:
            ms = wall_ms(lambda: processes.run(sys.executable, "app.py", env=env), 1)
            return ms / 1000, {(file, file.stat().st_ctime_ns) for file in Path(out).glob("asset.*/**/*.*")}

        (first, built), (second, kept) = synth(), synth()
    assert built, "the first synthesis bundled nothing"
    table.add("Into an empty cdk.out", first, len(built), "", "")
    verdict = table.verdict(kept == built, "the asset was written again although nothing in it had changed.")
    table.add("Again, unchanged", second, len(kept - built), "none", verdict)
    return table


def measure() -> list[Table]:
    return [_chains(), _bundles()]
