"""Pictures: renders the Jinja templates in `templates/`, which escape every value that is put into them."""

from __future__ import annotations

import re
from functools import cache
from typing import TYPE_CHECKING, Any

from stepsaga.pictures.labels import counted, plain

if TYPE_CHECKING:
    from jinja2 import Environment


def render(template: str, package: str = "stepsaga.pictures", /, **values: Any) -> str:
    """Fill in the template with this file name. Those of another `package` may extend and include the ones here."""
    return _environment(package).get_template(template).render(values) + "\n"


@cache
def _environment(package: str) -> Environment:
    # Most commands print only text, and start faster without importing Jinja.
    from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

    loader = ChoiceLoader([PackageLoader(package), PackageLoader("stepsaga.pictures")])
    made = Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,  # The templates are part of the package, so no `include` need check its file's date.
    )
    made.filters.update(plain=plain, counted=counted, spaced=_spaced)
    return made


def _spaced(name: str) -> str:
    """Split a name such as `CrashAfterEffect` into words, so that a narrow column can wrap it."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
