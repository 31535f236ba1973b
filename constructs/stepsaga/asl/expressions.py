"""Parses JSONata expressions once and evaluates them, binding only the data they mention."""

from __future__ import annotations

import random
import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import jsonatapy

from .dialect import NAME, refusals
from .errors import QUERY_EVALUATION_ERROR, TaskError
from .functions import Surroundings, compile_with_functions, current
from .scope import UNDEFINED, Path, Reader, locate
from .values import admit, encode

_MENTION = re.compile(rf"\$({NAME}(?:\.{NAME})*)")
_PURE_PATH = re.compile(r"\$[A-Za-z]\w*(?:\.(?!(?:true|false|null)\b)[A-Za-z_]\w*)*", re.ASCII)
_CACHED_EXPRESSIONS = 16_384
_MAX_DEPTH = 100
# AWS allows one second. This only has to end a runaway expression, and must not trip on a busy computer.
_TIMEOUT_MILLISECONDS = 10_000


class ExpressionError(Exception):
    """An expression is malformed or has no value. The message continues a sentence about the expression."""


class _Compiled(threading.local):
    """The library aborts when a compiled expression is used from another OS thread."""

    def __init__(self) -> None:
        self.get = lru_cache(_CACHED_EXPRESSIONS)(compile_with_functions)


_compiled = _Compiled()


class Expression:
    def __init__(self, text: str) -> None:
        self.text = text
        self.mentions = {tuple(mention.split(".")) for mention in _MENTION.findall(text)}
        self.path: Path | None = tuple(text[1:].split(".")) if _PURE_PATH.fullmatch(text) else None
        self._names = frozenset(path[0] for path in self.mentions)
        # The parent operator can climb out of a path to data that the text does not name.
        paths = {(name,) for name in self._names} if "%" in text else self.mentions
        self._needs: list[tuple[Path, Reader, Path]] = []
        for path in sorted(paths):
            if not any(path[:length] in paths for length in range(1, len(path))):
                reader, rest = locate(path)
                self._needs.append((path[: len(path) - len(rest)], reader, rest))
        try:
            jsonatapy.compile(text)
        except ValueError as error:
            raise ExpressionError(f"is not valid: {error}") from None
        if problems := list(refusals(text)):
            raise ExpressionError(f"is not valid: {'; '.join(problems)}")

    def bindings(self, scope: Any) -> dict[str, Any]:
        """The library converts all it is given on every call, so give it only the paths in the text."""
        bindings: dict[str, Any] = {}
        for keys, reader, rest in self._needs:
            value = reader(scope)
            for key in rest:
                if type(value) is not dict:
                    break
                keys, value = (*keys, key), value.get(key, UNDEFINED)
            if value is not UNDEFINED:
                holder = bindings
                for key in keys[:-1]:
                    holder = holder.setdefault(key, {})
                holder[keys[-1]] = value
        return bindings

    def evaluate(self, bindings: dict[str, Any], surroundings: Surroundings) -> Any:
        current.surroundings = surroundings
        answer = self._run(self.text, bindings)
        if answer is None:
            raise ExpressionError("returned nothing (undefined).")
        # The library writes a function as an empty string.
        if answer == '""' and self._run(f"$type(({self.text}))", bindings) == '"function"':
            raise ExpressionError("returned an unsupported result type.")
        return admit(answer.encode())

    def _run(self, text: str, bindings: dict[str, Any]) -> str | None:
        run: Callable[..., str | None] = _compiled.get(text, self._names).evaluate_json_or_none
        try:
            return run(None, bindings, timeout=_TIMEOUT_MILLISECONDS, max_stack_depth=_MAX_DEPTH)
        except (ValueError, TypeError) as error:
            raise ExpressionError(f"threw an error during evaluation. {error}") from None


parse = lru_cache(_CACHED_EXPRESSIONS)(Expression)


@dataclass
class _Outside:
    now: float = 1_800_000_000.0
    random: random.Random = field(default_factory=partial(random.Random, 0))


def evaluate(expression: str, variables: Mapping[str, Any]) -> Any:
    """The value of an expression, written without `{% %}`. Pass `$states` as the variable "states"."""
    try:
        parsed = parse(expression.strip())
        bindings = {path[0]: variables[path[0]] for path in parsed.mentions if path[0] in variables}
        return parsed.evaluate(admit(encode(bindings)), _Outside())
    except ExpressionError as error:
        raise TaskError(QUERY_EVALUATION_ERROR, f"The JSONata expression '{expression}' {error}") from None
