"""Runtime: finding what JSON text cannot hold at all, and saying so in plain words."""

from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json

# pydantic's parser stops at 200 levels. The rest is for the lists and objects that a saga puts around a value.
DEEPEST = 180
_MARGIN = 200 - DEEPEST
TOO_DEEP = f"it is nested too deeply (over {DEEPEST} levels) or contains itself; flatten it, or send it as text"


def check_depth(text: str) -> str:
    """Return JSON `text`. Raises ValueError if whoever reads it later could find it nested too deeply."""
    if text.count("[") + text.count("{") > DEEPEST:
        try:
            from_json("[" * _MARGIN + text + "]" * _MARGIN)
        except ValueError as error:
            raise ValueError(TOO_DEEP if _depth(text) > DEEPEST else error) from None
    return text


def _depth(text: str) -> int:
    between_strings = "".join(text.replace("\\\\", "").replace('\\"', "").split('"')[::2])
    depth = deepest = 0
    for character in between_strings:
        depth += (character in "[{") - (character in "]}")
        deepest = max(deepest, depth)
    return deepest


def surrogate_in(text: str) -> str | None:
    """Describe the first lone surrogate in `text`, if it has one. UTF-8 cannot encode it."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        return (
            f"a lone surrogate (U+{ord(text[error.start]):04X}), which is not valid Unicode; "
            "decode the text with its real encoding, or send it as base64"
        )
    return None


def obstacle(value: Any) -> str | None:
    """Say where and why a value that failed to serialize cannot be JSON, if the cause is its depth or a surrogate."""
    pending: list[tuple[tuple[Any, ...], Any]] = [((), value)]
    while pending:
        path, inner = pending.pop()
        if len(path) > DEEPEST:
            return TOO_DEEP
        if isinstance(inner, str) and (found := surrogate_in(inner)):
            return f"{place(path)}: the text has {found}"
        for key, member in _members(inner):
            if isinstance(key, str) and (found := surrogate_in(key)):
                return f"{place(path)}: a key has {found}"
            pending.append(((*path, key), member))
    return None


def _members(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, BaseModel):
        yield from BaseModel.__iter__(value)
    elif isinstance(value, list | tuple | set | frozenset):
        yield from enumerate(value)
    elif is_dataclass(value):
        yield from ((name, getattr(value, name, None)) for name in value.__dataclass_fields__)


def place(path: tuple[Any, ...]) -> str:
    """Return how a message names the part of a value at `path`."""
    return ".".join(map(str, path)) or "the value"
