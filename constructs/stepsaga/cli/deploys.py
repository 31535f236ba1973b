"""Command line: `preflight` and `prune`, which keep a deploy or a clean-up from breaking open runs."""

from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from stepsaga.cli.exits import Exit
from stepsaga.cli.options import Span, aws_options, bulk_options, saga_options
from stepsaga.cli.output import confirm, json_option, print_json, progress, say, table
from stepsaga.cli.runs import connect


@click.command()
@click.argument("stacks", metavar="[STACK]...", nargs=-1)
@click.option(
    "--app",
    "folder",
    type=click.Path(path_type=Path),
    default="cdk.out",
    show_default=True,
    help="The folder that `cdk synth` wrote.",
)
@aws_options
@json_option
def preflight(stacks: tuple[str, ...], folder: Path, as_json: bool, **where: Any) -> None:
    """Fail a deploy that would take from open runs what they need."""
    from stepsaga.cli.deployed import Session
    from stepsaga.cli.preflight import inspect

    report = inspect(folder, stacks, Session(**where))
    print_json({"ok": not report.losses, **vars(report)}) if as_json else say(str(report))
    raise SystemExit(Exit.FOUND if report.losses else Exit.OK)


@click.command()
@saga_options
@click.option("--grace", type=Span(), default="1h", show_default=True, help="Keep versions replaced this recently.")
@bulk_options
@json_option
def prune(grace: timedelta, dry_run: bool, yes: bool, as_json: bool, **where: Any) -> None:
    """Remove the state machine and Lambda versions that nothing uses."""
    from stepsaga.client import versions
    from stepsaga.errors import Refused
    from stepsaga.pictures.wording import counted

    backend = connect(where).backend
    plan = versions.plan_pruning(backend, grace)
    what = (
        f"{counted(len(plan.machines), 'state machine version')} and {counted(len(plan.functions), 'Lambda version')}"
    )
    if not as_json:
        rows = [("keep", arn, why) for arn, why in plan.kept.items()]
        say(table([*rows, *(("remove", arn, "") for arn in (*plan.machines, *plan.functions))]))
    if plan.machines and not dry_run:
        confirm(f"Remove {what}? They cannot be brought back.", yes)
        # The user may have taken a long time to answer, so the plan is checked again.
        again = plan if yes else versions.plan_pruning(backend, grace)
        if not {*plan.machines, *plan.functions} <= {*again.machines, *again.functions}:
            raise Refused("a version has come into use meanwhile, so nothing was removed; run prune again")
        with progress("versions") as advance:
            for number, _ in enumerate(versions.remove(backend, plan), 1):
                advance(number, len(plan.machines) + len(plan.functions))
    if as_json:
        print_json({"dry_run": dry_run, **vars(plan)})
    else:
        say(f"{'Would remove' if dry_run else 'Removed'} {what}.")
