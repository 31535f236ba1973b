"""Command line: which exceptions are the user's to mend, and how each is put to them."""

import sys
import sysconfig
import traceback
from pathlib import Path

from stepsaga.cli.exits import Exit
from stepsaga.errors import KeyConflict, Refused, SagaError

_NOT_THE_USERS = [Path(__file__).parents[1], Path(sysconfig.get_path("stdlib"))]
_INSTALLED = {"site-packages", "dist-packages"}
_ADVICE = {
    "NoCredentialsError": "sign in to AWS, or choose a profile with --profile or AWS_PROFILE",
    "NoRegionError": "pass --region, or set AWS_REGION",
    "ProfileNotFound": "`aws configure list-profiles` shows those that there are",
}


def explain(error: Exception) -> tuple[Exit, str] | None:
    """The exit code and the message, or None for a fault of our own, which deserves its traceback."""
    found = _classify(error)
    return found and (found[0], "\n".join([found[1], *getattr(error, "__notes__", ())]))


def _classify(error: Exception) -> tuple[Exit, str] | None:
    from stepsaga.protocol.store import Unavailable

    if isinstance(error, SagaError) and isinstance(error, LookupError):
        return Exit.UNKNOWN, str(error)
    if isinstance(error, Refused | KeyConflict):
        return Exit.REFUSED, str(error)
    if isinstance(error, SagaError):
        return Exit.MISTAKE, str(error)
    if isinstance(error, SyntaxError):
        return Exit.MISTAKE, f"{error.filename}:{error.lineno}: {type(error).__name__}: {error.msg}"
    if place := _users_line(error):
        return Exit.MISTAKE, f"{place}: {type(error).__name__}: {error}\n`stepsaga --debug ...` shows the traceback."
    if isinstance(error, Unavailable):
        return Exit.AWS, f"AWS did not answer: {error}"
    sdk = sys.modules.get("botocore.exceptions")
    if sdk and isinstance(error, sdk.BotoCoreError | sdk.ClientError):
        advice = _ADVICE.get(type(error).__name__)
        return Exit.AWS, f"{str(error).rstrip('.')}; {advice}" if advice else str(error)
    if isinstance(error, OSError) and error.filename:
        return Exit.MISTAKE, f"{error.filename}: {error.strerror}"
    if isinstance(error, UnicodeEncodeError):
        return Exit.MISTAKE, f"{error.object!r} is not valid text; check the terminal's encoding"
    return None


def _users_line(error: Exception) -> str | None:
    """The innermost line of the traceback that is in no library."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        if (
            file.is_absolute()
            and _INSTALLED.isdisjoint(file.parts)
            and not any(map(file.is_relative_to, _NOT_THE_USERS))
        ):
            return f"{file}:{frame.lineno}"
    return None
