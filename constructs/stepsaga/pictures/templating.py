"""Pictures: the templates, which escape everything that is put into them."""

import re
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from stepsaga.pictures.wording import counted, plain


def _spaced(name: str) -> str:
    """`CrashAfterEffect` as words, so that a narrow column can wrap it."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)


@cache
def _environment() -> Environment:
    loader = PackageLoader("stepsaga.pictures")
    made = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    made.filters.update(plain=plain, counted=counted, spaced=_spaced)
    return made


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values) + "\n"
