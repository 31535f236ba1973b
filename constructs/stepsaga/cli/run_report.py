"""Command line: a deployed run for an operator. Where it is, why, and what to type next."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from stepsaga import pictures
from stepsaga.cli import console_links
from stepsaga.cli.deployed import Deployed
from stepsaga.cli.exits import Exit, exit_for
from stepsaga.cli.output import note, print_json, say, table
from stepsaga.client import Run
from stepsaga.pictures.wording import brief, item, span

_WATCH_SECONDS = 2


def show(deployed: Deployed, run: Run, as_json: bool) -> None:
    console, logs = console_links.execution_link(deployed.backend, run), console_links.log_links(deployed.backend, run)
    moves = list(_next_moves(deployed, run))
    if as_json:
        print_json(run.as_json() | {"console": console, "logs": logs, "next": [command for _, command in moves]})
        return
    say(pictures.timeline(run))
    say("\n".join(["", f"Console  {console}", *(f"Logs     {link}" for link in logs)]))
    for purpose, command in moves:
        say(f"\n{purpose}\n  {command}")


def acknowledge(deployed: Deployed, run: Run, as_json: bool) -> None:
    """For a verb that set something going and does not wait for it."""
    if as_json:
        print_json(run.as_json(details=False))
    else:
        follow = deployed.command("status", run.key, options=() if run.settled else ("--watch",))
        say(f"{pictures.plain(f'{run.saga} {run.key}')}: {run.status}\n  {follow}")


def code_of(run: Run) -> Exit:
    """A closed run that owes a compensation again, after a late reply, is not over."""
    return exit_for(run.status) if run.settled else Exit.UNDER_WAY


def settle(deployed: Deployed, key: str, timeout: timedelta | None) -> Run:
    """The run once it has ended or is stuck, or as it is when the time is up."""
    try:
        return deployed.client.wait(key, None if timeout is None else timeout.total_seconds())
    except TimeoutError:
        return deployed.client.status(key)


def watch(deployed: Deployed, key: str, timeout: timedelta | None) -> Run:
    """Like `settle`, and tells each change on the way."""
    clock, told = deployed.client.backend, set()
    until = clock.now() + (float("inf") if timeout is None else timeout.total_seconds() * 1000)
    while not (run := deployed.client.status(key)).settled and clock.now() < until:
        for step in run.steps:
            tries = step.compensation_attempts or step.attempts
            line = f"{step.step}{item(step.index)}: {step.status}{f' (attempt {tries})' if tries > 1 else ''}"
            if line not in told:
                told.add(line)
                note(line)
        clock.sleep(max(min(_WATCH_SECONDS, (until - clock.now()) / 1000), 0))
    return run


def listing(runs: Sequence[Run], now: datetime) -> str:
    rows = [
        (run.key, run.status, span((now - run.started_at).total_seconds()), brief(str(why), 100) if why else "")
        for run in runs
        for why in [run.stuck_on or run.failure or run.outcome]
    ]
    return table([("KEY", "STATUS", "AGE", "WHY"), *rows])


def _next_moves(deployed: Deployed, run: Run) -> Iterator[tuple[str, str]]:
    if run.stuck_on:
        yield "Once the cause is mended:", deployed.command("resume", run.key)
        yield "If mending it took a deploy:", deployed.command("resume", run.key, options=("--code", "latest"))
        place = (run.stuck_on.step, run.stuck_on.index)
        for owed in (owed for owed in run.owed if (owed.step, owed.index) == place):
            verdict, options = "compensated", ["--note", "WHAT YOU DID"]
            if owed.needs == "action":
                returns = any(step.returns for step in run.outline.steps() if step.name == owed.step)
                verdict, options = "done", options + ["--result", "JSON"] * returns
            command = deployed.command("resolve", run.key, owed.step + item(owed.index), verdict, options=(*options,))
            yield f"If you carried out the {owed.needs} by hand, say so and then resume:", command
    elif not run.settled:
        yield "To follow it:", deployed.command("status", run.key, options=("--watch",))
        if any(step.status == "waiting" for step in run.steps):
            yield "To answer the step that waits:", deployed.command("reply", "TOKEN", "JSON")
        if run.status == "running" and not run.committed and not deployed.backend.deployment.opening.forward_only:
            yield "To undo it:", deployed.command("cancel", run.key)
