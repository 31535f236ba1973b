"""Command line: `preflight` and `prune`, which keep a deploy or a clean-up from breaking open runs."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from stepsaga.cli.exit_codes import Exit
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
    """Remove the versions, functions and roles that no run needs."""
    from stepsaga.client.pruning import plan_pruning
    from stepsaga.client.removals import remove
    from stepsaga.errors import Refused

    backend = connect(where).backend
    plan = plan_pruning(backend, grace)
    removals = plan.removals
    what = _summary([removal.kind for removal in removals])
    if not as_json:
        rows = [("keep", name, why) for name, why in plan.kept.items()]
        say(table([*rows, *(("remove", removal.name, removal.kind) for removal in removals)]))
    if removals and not dry_run:
        confirm(f"Remove {what}? They cannot be brought back.", yes)
        # The user may have taken a long time to answer, so the plan is checked again.
        if not yes and not set(removals) <= set(plan_pruning(backend, grace).removals):
            raise Refused("a version has come into use meanwhile, so nothing was removed; run prune again")
        with progress("resources") as advance:
            for number, removal in enumerate(removals, 1):
                remove(backend.client, removal)
                advance(number, len(removals))
    if as_json:
        machines, functions = plan.names("state machine version"), plan.names("Lambda version")
        retained = [removal._asdict() for removal in removals if not removal.kind.endswith(" version")]
        print_json(
            {"dry_run": dry_run, "machines": machines, "functions": functions, "retained": retained, "kept": plan.kept}
        )
    else:
        say(f"{'Would remove' if dry_run else 'Removed'} {what}.")


def _summary(kinds: Sequence[str]) -> str:
    """Count resources by their kinds, as in `2 state machine versions, 1 role and 3 inline policies`."""
    from stepsaga.pictures.labels import counted

    counts = [
        f"{count:,} inline policies" if kind == "inline policy" and count > 1 else counted(count, kind)
        for kind, count in reversed(Counter(kinds).items())
    ]
    *others, last = counts or ["nothing"]
    return f"{', '.join(others)} and {last}" if others else last
