"""Command line: resuming many runs, where one that fails must not hold up the rest."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Literal, NamedTuple

from stepsaga.cli.deployed import Deployed
from stepsaga.cli.exits import Exit
from stepsaga.cli.output import note
from stepsaga.cli.run_report import code_of, settle
from stepsaga.client import Run
from stepsaga.errors import Refused
from stepsaga.pictures import plain
from stepsaga.protocol.store import Unavailable

Code = Literal["pinned", "latest", "previous"]


class Resumed(NamedTuple):
    key: str
    status: str
    exit: Exit
    error: str | None = None


def resume_each(deployed: Deployed, keys: Sequence[str], code: Code) -> list[Resumed]:
    results = []
    for number, key in enumerate(keys, 1):
        try:
            result = Resumed(key, deployed.client.resume(key, code).status, Exit.OK)
        except Unavailable as error:
            result = Resumed(key, "unknown", Exit.AWS, str(error))
        except Refused as error:
            # Someone else may have finished it since it was listed.
            run = deployed.client.status(key)
            result = Resumed(key, run.status, Exit.REFUSED, str(error)) if run.stuck_on else ended(run)
        note(plain(f"[{number}/{len(keys)}] {key}: {result.error or result.status}"))
        results.append(result)
    return results


def settle_each(deployed: Deployed, results: Sequence[Resumed], timeout: timedelta | None) -> list[Resumed]:
    """The runs go on side by side, so they share the one timeout."""
    clock = deployed.client.backend
    began = clock.now()

    def left() -> timedelta | None:
        return timeout and max(timeout - timedelta(milliseconds=clock.now() - began), timedelta(0))

    return [result if result.error else ended(settle(deployed, result.key, left())) for result in results]


def ended(run: Run) -> Resumed:
    """A run that was stuck has done well if it is compensated, too."""
    code = code_of(run)
    return Resumed(run.key, run.status, Exit.OK if code == Exit.COMPENSATED else code)


def worst(results: Sequence[Resumed]) -> Exit:
    order = [Exit.OK, Exit.UNDER_WAY, Exit.STUCK, Exit.UNKNOWN, Exit.REFUSED, Exit.AWS]
    return max((result.exit for result in results), key=order.index, default=Exit.OK)


def as_json(results: Sequence[Resumed]) -> list[dict[str, str | None]]:
    return [{"key": result.key, "status": result.status, "error": result.error} for result in results]
