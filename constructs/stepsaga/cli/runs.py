"""Command line: the verbs of SagaClient."""

from __future__ import annotations

import re
import sys
from collections import Counter
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stepsaga.cli.exits import Exit
from stepsaga.cli.options import Span, bulk_options, code_option, saga_options, timeout_option, wait_options
from stepsaga.cli.output import confirm, html_option, json_option, note, print_json, say, write

if TYPE_CHECKING:
    from stepsaga.cli.bulk_resume import Code
    from stepsaga.cli.deployed import Deployed
    from stepsaga.client import Run
    from stepsaga.client.resolution import Verdict

_STATUSES = ["open", "running", "compensating", "stuck", "completed", "compensated"]
_DELIVERIES = {
    "accepted": "The step has its answer.",
    "duplicate": "The step already had an answer, and that one stands.",
    "late": "The step had stopped waiting. The answer is recorded, and a late success is compensated.",
}


def connect(where: dict[str, Any]) -> Deployed:
    from stepsaga.cli import deployed

    return deployed.connect(**where)


@click.command()
@saga_options
@click.option("--input", "-i", "file", required=True, metavar="FILE", help="The input as JSON; - for standard input.")
@click.option("--key", help="The business key, for a saga that names none.")
@wait_options
@json_option
def start(file: str, key: str | None, wait: bool, timeout: timedelta | None, as_json: bool, **where: Any) -> None:
    """Begin a run. The same input again gives the same run.

    SAGA is a deployed saga's name, or its state machine's ARN.
    """
    from stepsaga.cli import inputs, run_report

    deployed = connect(where)
    given = inputs.read_file(file, deployed.backend.deployment.opening.input.json_schema)
    run = _conclude(deployed, deployed.client.start(given, key=key), wait, timeout, as_json)
    raise SystemExit(run_report.code_of(run) if run else Exit.OK)


@click.command()
@saga_options
@click.argument("key")
@click.option("--watch", is_flag=True, help="Tell each change until the run has ended.")
@timeout_option
@html_option
@json_option
def status(key: str, watch: bool, timeout: timedelta | None, html: Path | None, as_json: bool, **where: Any) -> None:
    """Show where a run is, why, and what to type next."""
    from stepsaga import pictures
    from stepsaga.cli import run_report

    deployed = connect(where)
    run = run_report.watch(deployed, key, timeout) if watch or timeout else deployed.client.status(key)
    run_report.show(deployed, run, as_json)
    if html:
        write(html, pictures.run_page(run))
    raise SystemExit(run_report.code_of(run))


@click.command()
@saga_options
@click.argument("key")
@timeout_option
@json_option
def wait(key: str, timeout: timedelta | None, as_json: bool, **where: Any) -> None:
    """Wait until a run is completed, compensated or stuck."""
    from stepsaga.cli import run_report

    deployed = connect(where)
    run = run_report.settle(deployed, key, timeout)
    run_report.show(deployed, run, as_json)
    raise SystemExit(run_report.code_of(run))


@click.command("list")
@saga_options
@click.option("--status", type=click.Choice(_STATUSES), help="Only runs with this status.")
@click.option("--older-than", type=Span(), help="Only runs that began longer ago, such as 2h.")
@click.option("--newer-than", type=Span(), help="Only runs that began since.")
@click.option("--limit", type=click.IntRange(0), default=50, show_default=True, help="0 lists them all.")
@json_option
def list_(
    status: str | None,
    older_than: timedelta | None,
    newer_than: timedelta | None,
    limit: int,
    as_json: bool,
    **where: Any,
) -> None:
    """List runs by status and age."""
    from stepsaga.cli import run_report
    from stepsaga.client.versions import every_run
    from stepsaga.journal.dead_letters import moment

    client = connect(where).client
    now = moment(client.backend.now())
    before, after = (None if age is None else now - age for age in (older_than, newer_than))
    found = every_run(client, status, started_before=before, started_after=after)
    runs = sorted(islice(found, limit or None), key=lambda run: run.started_at, reverse=True)
    more = next(found, None) is not None
    if as_json:
        print_json({"runs": [run.as_json(details=False) for run in runs], "more": more})
        return
    say(run_report.listing(runs, now) if runs else "No runs.")
    if more:
        note(f"There are more than {limit}; --limit 0 lists them all.")


@click.command()
@saga_options
@click.argument("key")
@click.option("--reason", default="", help="Kept with the run.")
@wait_options
@json_option
def cancel(key: str, reason: str, wait: bool, timeout: timedelta | None, as_json: bool, **where: Any) -> None:
    """Undo a run that has not reached its pivot."""
    from stepsaga.cli.bulk_resume import ended

    deployed = connect(where)
    run = _conclude(deployed, deployed.client.cancel(key, reason), wait, timeout, as_json)
    raise SystemExit(ended(run).exit if run else Exit.OK)


@click.command()
@saga_options
@click.argument("key", required=False)
@click.option("--all", "every", is_flag=True, help="Every stuck run.")
@code_option
@wait_options
@bulk_options
@json_option
def resume(
    key: str | None,
    every: bool,
    code: Code,
    wait: bool,
    timeout: timedelta | None,
    dry_run: bool,
    yes: bool,
    as_json: bool,
    **where: Any,
) -> None:
    """Give one stuck run, or all of them, new attempts."""
    from stepsaga.cli import bulk_resume
    from stepsaga.client.versions import every_run
    from stepsaga.pictures import plain
    from stepsaga.pictures.wording import counted

    if every == (key is not None):
        raise click.UsageError("give either a KEY or --all")
    deployed = connect(where)
    if key is not None and not dry_run:
        run = _conclude(deployed, deployed.client.resume(key, code), wait, timeout, as_json)
        raise SystemExit(bulk_resume.ended(run).exit if run else Exit.OK)

    runs = every_run(deployed.client, "stuck") if key is None else [deployed.client.status(key)]
    keys = list(dict.fromkeys(run.key for run in runs if run.stuck_on))
    stuck = counted(len(keys), "stuck run")
    if dry_run:
        text = "\n  ".join([f"Would resume {stuck}", *map(plain, keys)])
        print_json({"would_resume": keys}) if as_json else say(text)
        return
    if keys:
        confirm(f"Resume {stuck} on the {code} code?", yes)
    results = bulk_resume.resume_each(deployed, keys, code)
    if wait or timeout is not None:
        results = bulk_resume.settle_each(deployed, results, timeout)
    tally = ", ".join(f"{number} {status}" for status, number in Counter(r.status for r in results).items())
    print_json({"runs": bulk_resume.as_json(results)}) if as_json else say(f"{stuck}{tally and f', now {tally}'}.")
    raise SystemExit(bulk_resume.worst(results))


@click.command()
@saga_options
@click.argument("key")
@click.argument("step")
@click.argument("verdict", type=click.Choice(["done", "not_done", "compensated"]))
@click.option("--note", "remark", required=True, help="What you checked or did. It is kept with the run.")
@click.option("--result", metavar="JSON", help="With done: what the step would have returned, or @FILE.")
@json_option
def resolve(
    key: str, step: str, verdict: Verdict, remark: str, result: str | None, as_json: bool, **where: Any
) -> None:
    """State what became of a step of a stuck run.

    STEP is a step's name, with [N] for an item of a for_each. Resume the run afterwards.
    """
    from stepsaga.cli import inputs

    if not (place := re.fullmatch(r"([^\[\]]+)((?:\[\d{1,9}\])*)", step)):
        raise click.UsageError(f"{step!r} is not a step's name, such as ship or ship[3]")
    if result is not None and verdict != "done":
        raise click.UsageError("only a step that is done has a --result")
    given = {} if result is None else {"result": inputs.read_argument(result, "--result")}
    index = [int(number) for number in re.findall(r"\d+", place[2])]
    deployed = connect(where)
    run = deployed.client.resolve(key, place[1], verdict, note=remark, index=index, **given)
    onward = deployed.command("resume", run.key)
    if as_json:
        print_json(run.as_json() | {"next": [onward]})
    else:
        say(f"{step} is recorded as {verdict}. The run stays stuck until you resume it:\n  {onward}")


@click.command()
@saga_options
@click.argument("token")
@click.argument("value", metavar="[JSON]", default="null")
@json_option
def reply(token: str, value: str, as_json: bool, **where: Any) -> None:
    """Give a callback step its result.

    TOKEN is the step's ctx.reply_token, or - to read it from standard input. JSON may be @FILE.
    """
    from stepsaga.cli import inputs

    given = inputs.read_argument(value, "the reply")
    _delivered(connect(where).client.reply(_token(token), given), as_json)


@click.command()
@saga_options
@click.argument("token")
@click.option("--error", default="Rejected", show_default=True, help="The name that an attempt(...) matches.")
@click.option("--cause", default="", help="Kept with the run.")
@json_option
def reject(token: str, error: str, cause: str, as_json: bool, **where: Any) -> None:
    """Answer a callback step with a no."""
    _delivered(connect(where).client.reject(_token(token), error, cause), as_json)


def _token(given: str) -> str:
    """A token is a password, and arguments end up in a shell's history."""
    return sys.stdin.readline().strip() if given == "-" else given


def _delivered(delivery: str, as_json: bool) -> None:
    print_json({"delivery": delivery}) if as_json else say(f"{delivery}: {_DELIVERIES[delivery]}")
    raise SystemExit(Exit.REFUSED if delivery == "late" else Exit.OK)


def _conclude(deployed: Deployed, run: Run, wait: bool, timeout: timedelta | None, as_json: bool) -> Run | None:
    """Print what a verb set going, or wait for it and return the run."""
    from stepsaga.cli import run_report

    if not wait and timeout is None:
        run_report.acknowledge(deployed, run, as_json)
        return None
    run = run_report.settle(deployed, run.key, timeout)
    run_report.show(deployed, run, as_json)
    return run
