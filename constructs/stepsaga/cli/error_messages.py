"""Turns an exception that the user can fix into an exit code and a message, for the command line."""

import sys
import sysconfig
import traceback
from pathlib import Path

from stepsaga.cli.exit_codes import Exit
from stepsaga.errors import KeyConflict, Refused, SagaError

_LIBRARY_FOLDERS = [Path(__file__).parents[1], Path(sysconfig.get_path("stdlib"))]
_PACKAGE_FOLDER_NAMES = {"site-packages", "dist-packages"}
# By the name of the exception's class in botocore.exceptions.
_ADVICE = {
    "NoCredentialsError": "sign in to AWS, or choose a profile with --profile or AWS_PROFILE",
    "NoRegionError": "pass --region, or set AWS_REGION",
    "ProfileNotFound": "`aws configure list-profiles` shows those that there are",
}


def explain(error: Exception) -> tuple[Exit, str] | None:
    """Return the exit code and the message, or None for a bug in stepsaga, whose traceback should be shown.

    Args:
        error: The exception that ended a command. Its notes are added to the message.
    """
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
        advice = next((text for name, text in _ADVICE.items() if isinstance(error, getattr(sdk, name))), None)
        return Exit.AWS, f"{str(error).rstrip('.')}; {advice}" if advice else str(error)
    if isinstance(error, OSError) and error.filename:
        return Exit.MISTAKE, f"{error.filename}: {error.strerror}"
    if isinstance(error, UnicodeEncodeError):
        return Exit.MISTAKE, f"{error.object!r} is not valid text; check the terminal's encoding"
    return None


def _users_line(error: Exception) -> str | None:
    """Return `file:line` of the traceback's innermost frame in the user's own code, if it has one."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        if (
            file.is_absolute()
            and _PACKAGE_FOLDER_NAMES.isdisjoint(file.parts)
            and not any(map(file.is_relative_to, _LIBRARY_FOLDERS))
        ):
            return f"{file}:{frame.lineno}"
    return None
