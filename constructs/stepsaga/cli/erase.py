"""Command line: `erase`, which removes the data of closed runs."""

import sys
from contextlib import suppress
from typing import Any

import click

from stepsaga.cli.options import saga_options, yes_option
from stepsaga.cli.output import confirm, json_option, note, print_json, say
from stepsaga.cli.runs import connect


@click.command()
@saga_options
@click.argument("key")
@click.option(
    "--free-key",
    is_flag=True,
    help="Remove the business key too. A message that is delivered again would then start a second run.",
)
@yes_option
@json_option
def erase(key: str, free_key: bool, yes: bool, as_json: bool, **connection: Any) -> None:
    """Remove a closed run's data, and say where copies may remain.

    It removes every run of the business key KEY from the table, the bucket, the search index and the dead-letter queue.
    In a terminal it asks first. If it is interrupted, run it again.
    """
    from botocore.exceptions import ClientError

    from stepsaga.cli import dead_letter_queue
    from stepsaga.errors import RunErased
    from stepsaga.pictures import plain
    from stepsaga.protocol.table_keys import run_id

    deployed = connect(connection)
    if sys.stdin.isatty():
        with suppress(RunErased):
            run, stage = deployed.client.status(key), deployed.backend.deployment.at.stage
            what = f"the {run.status} run {run.key!r} of {run.saga}{stage and f' in {stage}'}"
            confirm(f"Erase {what}? It cannot be brought back.", yes)
    erasure, letters = deployed.client.erase(key, free_key=free_key), 0
    try:
        if erasure.had_dead_letters:
            with dead_letter_queue.receive_all(deployed.backend) as received:
                for message in [id for id, letter in received.letters.items() if run_id(letter.run_id) in erasure.runs]:
                    received.remove(message)
                    letters += 1
    except ClientError as error:
        note(f"The run is erased, but its dead letters could not be removed: {error}")
        raise
    if as_json:
        print_json({**vars(erasure), "dead_letters": letters})
    else:
        say("\n".join(map(plain, str(erasure).split("\n"))))
        if erasure.had_dead_letters:
            say(f"\nDead letters removed from the queue: {letters:,}.")
