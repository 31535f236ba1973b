"""The `stepsaga` command.

Each command imports what it needs when it runs, so that `--help` does not wait for pydantic, boto3 or rich to load.
"""

from stepsaga.cli.group import main

__all__ = ["main"]
