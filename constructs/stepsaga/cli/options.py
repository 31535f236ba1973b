"""Command line: options that several commands share."""

import re
from collections.abc import Callable
from datetime import timedelta
from functools import reduce
from typing import Any, ClassVar

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

target_argument = click.argument("target")
input_option = click.option(
    "--input", "-i", "input_file", metavar="FILE", help="The run's input as JSON; - for standard input."
)
express_option = click.option("--express", is_flag=True, help="Start on an Express machine.")
app_option = click.option(
    "--app/--no-app", "use_app", default=True, help="Run a Saga inside the SagaMachine of the project's app, or alone."
)


class Span(click.ParamType[timedelta]):
    """A length of time."""

    name = "time"
    _SECONDS: ClassVar = {"": 1, "s": 1, "m": 60, "h": 3_600, "d": 86_400}

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> timedelta:
        if isinstance(value, timedelta):
            return value
        if not (found := re.fullmatch(r"(\d{1,5}(?:\.\d+)?)([smhd]?)", value)):
            self.fail(f"{value!r} is not a time such as 90s, 15m, 2h or 7d", param, ctx)
        return timedelta(seconds=float(found[1]) * self._SECONDS[found[2]])


def together(*options: Decorator) -> Decorator:
    return lambda function: reduce(lambda decorated, option: option(decorated), reversed(options), function)


aws_options = together(
    click.option("--profile", help="The AWS profile."),
    click.option("--region", help="The AWS Region."),
    click.option("--endpoint-url", help="Send every AWS call here."),
)
saga_options = together(click.argument("saga"), aws_options)
bulk_options = together(
    click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing."),
    click.option("--yes", "-y", is_flag=True, help="Do not ask first."),
)
timeout_option = click.option("--timeout", type=Span(), help="Stop waiting after this long, such as 90s or 5m.")
wait_options = together(click.option("--wait", is_flag=True, help="Wait until the run has ended."), timeout_option)
code_option = click.option(
    "--code",
    type=click.Choice(["pinned", "latest", "previous"]),
    default="pinned",
    show_default=True,
    help="Go on with the run's own code, move it to the latest deploy, or take its last move back.",
)
