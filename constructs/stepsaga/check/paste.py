"""Check: writes the line of Python that a user can paste to run one scenario again."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from stepsaga.check.observation import defines
from stepsaga.check.options import RunOptions


def line_to_paste(options: RunOptions, names: Mapping[str, Any], scenario: str) -> str:
    """Return a call of `check`, using the names that its caller has for the arguments."""
    known = {name: value for name, value in names.items() if name.isidentifier() and not name.startswith("__")}
    arguments = [_named(options.target, known) or options.saga.name, _spelled(options.input, known)]
    for option in fields(options)[2:]:
        if option.init and (value := getattr(options, option.name)) != option.default:
            arguments.append(f"{option.name}={_spelled(value, known)}")
    return f"check({', '.join(arguments)}, only={scenario!r})"


def _named(value: Any, known: Mapping[str, Any]) -> str | None:
    for name, candidate in known.items():
        if candidate is value:
            return name
    if getattr(value, "__self__", None) is not None and (owner := _named(value.__self__, known)):
        return f"{owner}.{value.__name__}"
    for name, candidate in known.items():
        for attribute, member in list(getattr(candidate, "__dict__", {}).items()):
            if member is value:
                return f"{name}.{attribute}"
    return None


def _spelled(value: Any, known: Mapping[str, Any]) -> str:
    if not isinstance(value, str | int | float | None) and (name := _named(value, known)):
        return name
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_spelled(inner, known)}" for key, inner in value.items()) + "}"
    if isinstance(value, list) and not all(isinstance(inner, str | int | float | None) for inner in value):
        return "[" + ", ".join(_spelled(inner, known) for inner in value) + "]"
    # Python's default repr cannot be pasted.
    if callable(value) or not defines(type(value), "__repr__"):
        return str(value.__name__) if getattr(value, "__name__", "").isidentifier() else "..."
    return repr(value)
