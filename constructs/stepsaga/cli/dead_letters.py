"""Command line: listing and redriving dead letters."""

from __future__ import annotations

from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Any

import click

from stepsaga.cli.exits import Exit
from stepsaga.cli.options import Span, bulk_options, code_option, saga_options
from stepsaga.cli.output import confirm, json_option, note, print_json, say, table
from stepsaga.cli.runs import connect

if TYPE_CHECKING:
    from stepsaga.cli.bulk_resume import Code, Resumed
    from stepsaga.cli.deployed import Deployed
    from stepsaga.client import DeadLetter

_DEBTS_SHOWN = 5


@click.group("dead-letters")
def dead_letters() -> None:
    """List or redrive the letters of stuck runs."""


@dead_letters.command("list")
@saga_options
@json_option
def list_(as_json: bool, **where: Any) -> None:
    """Show each letter, and its run's status now. The letters stay in the queue."""
    from stepsaga.cli import dead_letter_queue

    deployed = connect(where)
    with dead_letter_queue.opened(deployed.backend) as box:
        others = len(box.receipts) - len(box.letters)
    letters = [dead_letter_queue.in_full(deployed.backend, letter) for letter in box.distinct()]
    now = {key: _look(deployed, key).status for key in dict.fromkeys(letter.run for letter in letters)}
    if as_json:
        print_json({"letters": [{**dict(x), "status": now[x.run]} for x in letters], "other_messages": others})
        return
    rows = [(x.run, now[x.run], f"{x.at:%Y-%m-%d %H:%M}", _debts(x), str(x.stuck_on)) for x in letters]
    say(table([("KEY", "NOW", "SENT (UTC)", "OWED THEN", "STUCK ON"), *rows]) if rows else "No dead letters.")
    if others:
        note(f"Messages in the queue that are not this saga's letters: {others}")


@dead_letters.command()
@saga_options
@click.argument("keys", metavar="[KEY]...", nargs=-1)
@code_option
@click.option("--timeout", type=Span(), default="1m", show_default=True, help="How long to wait for the runs.")
@bulk_options
@json_option
def redrive(
    keys: tuple[str, ...], code: Code, timeout: timedelta, dry_run: bool, yes: bool, as_json: bool, **where: Any
) -> None:
    """Resume the runs that have a letter, and remove the letters of those that end.

    A letter is removed only when its run is completed or compensated.
    """
    from stepsaga.cli import bulk_resume, dead_letter_queue
    from stepsaga.errors import UnknownRun
    from stepsaga.pictures.wording import counted
    from stepsaga.protocol.records import run_id

    deployed = connect(where)
    with dead_letter_queue.opened(deployed.backend) as box:
        lettered = dict.fromkeys(letter.run for letter in box.distinct())
    if missing := [key for key in keys if run_id(key) not in lettered]:
        raise UnknownRun(f"the queue has no letter for {missing[0]!r}; `stepsaga resume` needs none")
    runs = {key: _look(deployed, key) for key in map(run_id, keys or lettered)}
    stuck = [key for key, run in runs.items() if run.exit == Exit.STUCK]
    over = [key for key, run in runs.items() if run.exit == Exit.OK]
    plan = f"{counted(len(stuck), 'stuck run')}, and remove the letters of those that end and of {len(over)} that have"
    if dry_run:
        text = f"Would resume {plan}\n{table([('', key, run.status) for key, run in runs.items()])}"
        print_json({"would_resume": stuck, "already_ended": over}) if as_json else say(text)
        return
    if runs:
        confirm(f"Resume {plan}?", yes)
    runs |= {run.key: run for run in bulk_resume.resume_each(deployed, stuck, code)}
    results = bulk_resume.settle_each(deployed, [*runs.values()], timeout)
    removed = _remove_ended(deployed, {result.key for result in results if result.exit == Exit.OK})
    if as_json:
        print_json({"runs": bulk_resume.as_json(results), "removed": removed})
    else:
        rows = [(r.key, r.status, r.error or ("letter stays" if r.exit else "")) for r in results]
        say(f"{table(rows)}\nRemoved {counted(removed, 'letter')}.".lstrip("\n"))
    raise SystemExit(bulk_resume.worst(results))


def _look(deployed: Deployed, key: str) -> Resumed:
    from stepsaga.cli.bulk_resume import Resumed, ended
    from stepsaga.errors import UnknownRun

    try:
        return ended(deployed.client.status(key))
    except UnknownRun as error:
        return Resumed(key, "unknown", Exit.UNKNOWN, str(error))


def _remove_ended(deployed: Deployed, keys: set[str]) -> int:
    from stepsaga.cli import dead_letter_queue

    if not keys:
        return 0
    # A late reply can make an ended run stuck again, so each is looked at once its letters are in hand.
    is_over = cache(lambda key: key in keys and _look(deployed, key).exit == Exit.OK)
    with dead_letter_queue.opened(deployed.backend) as box:
        messages = [message for message, letter in box.letters.items() if is_over(letter.run)]
        for message in messages:
            box.remove(message)
    return len(messages)


def _debts(letter: DeadLetter) -> str:
    from stepsaga.pictures.wording import item

    if letter.owed_at and not letter.owed:
        return f"listed at {letter.owed_at} in the saga's bucket"
    shown = ", ".join((owed.call or owed.step) + item(owed.index) for owed in letter.owed[:_DEBTS_SHOWN])
    return shown + (f" and {len(letter.owed) - _DEBTS_SHOWN:,} more" if len(letter.owed) > _DEBTS_SHOWN else "")
