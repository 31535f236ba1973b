"""Command line: `dead-letters list` and `dead-letters redrive`."""

from __future__ import annotations

from datetime import timedelta
from functools import cache
from textwrap import indent
from typing import TYPE_CHECKING, Any

import click

from stepsaga.cli.exit_codes import Exit
from stepsaga.cli.options import Span, bulk_options, code_option, saga_options
from stepsaga.cli.output import confirm, json_option, note, print_json, say, table
from stepsaga.cli.runs import connect

if TYPE_CHECKING:
    from stepsaga.cli.bulk_resume import Code, RunResult
    from stepsaga.cli.deployed import Deployed
    from stepsaga.client import DeadLetter

_OWED_SHOWN = 5


@click.group("dead-letters")
def dead_letters() -> None:
    """List or redrive the dead letters of stuck runs."""


@dead_letters.command("list")
@saga_options
@json_option
def list_(as_json: bool, **connection: Any) -> None:
    """Show each dead letter with its run's current status.

    The letters stay in the queue.
    """
    from stepsaga.cli import dead_letter_queue

    deployed = connect(connection)
    with dead_letter_queue.receive_all(deployed.backend) as received:
        others = len(received.receipts) - len(received.letters)
    letters = [dead_letter_queue.with_owed_calls(deployed.backend, letter) for letter in received.distinct()]
    now = {id: _current_result(deployed, id) for id in dict.fromkeys(letter.run_id for letter in letters)}
    if as_json:
        print_json(
            {"letters": [{**dict(x), "status": now[x.run_id].status} for x in letters], "other_messages": others}
        )
        return
    rows = [(*now[x.run_id][:2], f"{x.at:%Y-%m-%d %H:%M}", _owed_calls(x), _stuck_on(x)) for x in letters]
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
    keys: tuple[str, ...], code: Code, timeout: timedelta, dry_run: bool, yes: bool, as_json: bool, **connection: Any
) -> None:
    """Resume the runs that have a dead letter.

    Give KEYs to resume only those runs. A letter is removed from the queue only when its run is completed or
    compensated, or is abandoned and has no late success left to undo.
    """
    from stepsaga.cli import bulk_resume, dead_letter_queue
    from stepsaga.errors import UnknownRun
    from stepsaga.pictures.labels import counted

    deployed = connect(connection)
    with dead_letter_queue.receive_all(deployed.backend) as received:
        with_letter = dict.fromkeys(letter.run_id for letter in received.distinct())
    if missing := [key for key in keys if not any(_names(key, id) for id in with_letter)]:
        raise UnknownRun(f"the queue has no letter for {missing[0]!r}; `stepsaga resume` needs none")
    chosen = [id for id in with_letter if not keys or any(_names(key, id) for key in keys)]
    runs = {result.key: result for result in (_current_result(deployed, id) for id in chosen)}
    stuck = [key for key, run in runs.items() if run.exit == Exit.STUCK]
    ended = [key for key, run in runs.items() if run.exit == Exit.OK]
    removal = f"remove the letters of those that end and of {counted(len(ended), 'run')} that had already ended"
    plan = f"{counted(len(stuck), 'stuck run')}, and {removal}"
    if dry_run:
        if as_json:
            print_json({"would_resume": stuck, "already_ended": ended})
        else:
            say(f"Would resume {plan}\n{indent(table([(key, run.status) for key, run in runs.items()]), '  ')}")
        return
    if runs:
        confirm(f"Resume {plan}?", yes)
    runs |= {run.key: run for run in bulk_resume.resume_each(deployed, stuck, code)}
    results = bulk_resume.wait_for_each(deployed, [*runs.values()], timeout)
    removed = _remove_ended(deployed, {result.key for result in results if result.exit == Exit.OK})
    if as_json:
        print_json({"runs": bulk_resume.as_json(results), "removed": removed})
    else:
        rows = [(r.key, r.status, r.error or ("letter stays" if r.exit else "")) for r in results]
        say(f"{table(rows)}\nRemoved {counted(removed, 'letter')}.".lstrip("\n"))
    raise SystemExit(bulk_resume.worst_exit_code(results))


def _names(key: str, id: str) -> bool:
    """Return whether a KEY argument is a run's id, or the business key that the run shares with any others."""
    from stepsaga.protocol.keys import key_and_number
    from stepsaga.protocol.table_keys import run_id

    return key == id or (not key_and_number(key)[1] and run_id(key) == key_and_number(id)[0])


def _current_result(deployed: Deployed, id: str) -> RunResult:
    """Read the run's status. A letter can outlive its run, which then has the status `erased` or `unknown`."""
    from stepsaga.cli.bulk_resume import RunResult, result_of
    from stepsaga.errors import RunErased, UnknownRun
    from stepsaga.protocol.table_keys import run_id

    try:
        return result_of(deployed.client.status(id))
    except RunErased:
        return RunResult(run_id(id), "erased", Exit.OK, "there is nothing to resume")
    except UnknownRun as error:
        return RunResult(run_id(id), "unknown", Exit.UNKNOWN, str(error))


def _remove_ended(deployed: Deployed, keys: set[str]) -> int:
    """Delete the letters of those of these runs that have ended, and return how many were deleted."""
    from stepsaga.cli import dead_letter_queue
    from stepsaga.protocol.table_keys import run_id

    if not keys:
        return 0

    # A late reply can make an ended run stuck again, so check each run again after receiving its letters.
    @cache
    def has_ended(id: str) -> bool:
        return not keys.isdisjoint((id, run_id(id))) and _current_result(deployed, id).exit == Exit.OK

    with dead_letter_queue.receive_all(deployed.backend) as received:
        messages = [message for message, letter in received.letters.items() if has_ended(letter.run_id)]
        for message in messages:
            received.remove(message)
    return len(messages)


def _stuck_on(letter: DeadLetter) -> str:
    from stepsaga.pictures.standing import compensation_among, describe_stuck

    return describe_stuck(letter.stuck_on, compensation_among(letter.owed, letter.stuck_on))


def _owed_calls(letter: DeadLetter) -> str:
    """Name the first few calls that the run owed when the letter was sent."""
    from stepsaga.protocol.failure import label_of

    if letter.owed_at and not letter.owed:
        return f"listed at {letter.owed_at} in the saga's bucket"
    shown = ", ".join(label_of(owed.call or owed.step, owed.index) for owed in letter.owed[:_OWED_SHOWN])
    return shown + (f" and {len(letter.owed) - _OWED_SHOWN:,} more" if len(letter.owed) > _OWED_SHOWN else "")
