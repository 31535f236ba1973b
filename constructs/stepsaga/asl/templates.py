"""Turns a field of a definition, with the expressions in it, into a function of the running strand."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .errors import QUERY_EVALUATION_ERROR, TaskError
from .expressions import Expression, ExpressionError, parse
from .scope import UNDEFINED, Reader, locate
from .values import encode, parse_time

if TYPE_CHECKING:
    from .strand import Strand


@dataclass(frozen=True)
class Kind:
    """The values that a field accepts."""

    description: str
    accepts: Callable[[Any], bool]


def _integer(least: int, most: int = 99_999_999) -> Kind:
    return Kind(f"an integer from {least} to {most}", lambda v: type(v) is int and least <= v <= most)


ARRAY = Kind("an array", lambda value: type(value) is list)
BOOLEAN = Kind("a boolean", lambda value: type(value) is bool)
COUNT = _integer(0)
MAX_ITEMS = _integer(0, 100_000_000)
PERCENTAGE = Kind("a number from 0 to 100", lambda value: type(value) in (int, float) and 0 <= value <= 100)
POSITIVE = _integer(1)
RETRY_DELAY = _integer(1, 31_622_400)
STRING = Kind("a string", lambda value: type(value) is str)
TIMESTAMP = Kind("an ISO-8601 timestamp with an offset", lambda value: parse_time(value) is not None)


def is_expression(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("{%") and value.endswith("%}")


def evaluation_failed(strand: Strand, detail: str) -> TaskError:
    strand.execution.history_events += 1
    cause = f"An error occurred while executing the state '{strand.state.name}'. {detail}"
    return TaskError(QUERY_EVALUATION_ERROR, cause)


@dataclass(frozen=True)
class Fields:
    """One object of a definition, such as a state or a catcher, and where its problems are reported."""

    source: dict[str, Any]
    owner: str
    problems: list[str]
    prefix: str = ""
    # Which of $states.result and $states.errorOutput this object's Output and Assign may read.
    outcome: str | None = None

    def refuse(self, problem: str) -> None:
        self.problems.append(f"{self.owner}: {problem}")

    def allow_only(self, names: set[str]) -> None:
        for name in self.source:
            if name not in names and name != "Comment":
                self.refuse(f"the field {self.prefix}{name} is not supported here")

    def require(self, *names: str) -> None:
        for name in names:
            if name not in self.source:
                self.refuse(f"{self.prefix}{name} is required")

    def nested(self, name: str) -> Fields:
        return self._part(self.source.get(name, {}), name, None)

    def each(self, name: str, outcome: str | None = None) -> list[Fields]:
        parts = self.literal(name, ARRAY, [])
        return [self._part(part, f"{name}[{index}]", outcome) for index, part in enumerate(parts)]

    def _part(self, source: Any, name: str, outcome: str | None) -> Fields:
        if not isinstance(source, dict):
            self.refuse(f"{self.prefix}{name} must be an object")
            source = {}
        return Fields(source, self.owner, self.problems, f"{self.prefix}{name}/", outcome)

    def literal(self, name: str, kind: Kind, default: Any = None) -> Any:
        if name not in self.source:
            return default
        value = self.source[name]
        if kind.accepts(value):
            return value
        self.refuse(f"{self.prefix}{name} must be {kind.description}, not {value!r}")
        return default

    def typed(self, name: str, kind: Kind, default: Any = None) -> Reader:
        """A field that holds either a literal of some kind or an expression that must yield one."""
        if not is_expression(self.source.get(name)):
            constant = self.literal(name, kind, default)
            return lambda strand: constant
        read = self.template(name)
        assert read is not None
        subject = _subject(self.source[name][2:-2].strip(), self.prefix + name)

        def checked(strand: Strand) -> Any:
            value = read(strand)
            if not kind.accepts(value):
                found = encode(value)[:200].decode(errors="ignore")
                raise evaluation_failed(strand, f"{subject} must return {kind.description}, not {found}.")
            return value

        return checked

    def template(self, name: str) -> Reader | None:
        if name not in self.source:
            return None
        value = self.source[name]
        outcome = self.outcome if name in ("Output", "Assign") else None
        return self._compile(value, self.prefix + name, outcome) or (lambda strand: value)

    def _compile(self, value: Any, field: str, outcome: str | None) -> Reader | None:
        """None when there is no expression anywhere in `value`."""
        if is_expression(value):
            return self._expression(value[2:-2].strip(), field, outcome)
        if isinstance(value, dict):
            places: list[tuple[Any, str]] = [(key, f"{field}/{key}") for key in value]
        elif isinstance(value, list):
            places = [(index, f"{field}[{index}]") for index in range(len(value))]
        else:
            return None
        holes = [(key, read) for key, at in places if (read := self._compile(value[key], at, outcome))]
        if not holes:
            return None

        def fill(strand: Strand) -> Any:
            filled = value.copy()
            for key, read in holes:
                filled[key] = read(strand)
            return filled

        return fill

    def _expression(self, text: str, field: str, outcome: str | None) -> Reader | None:
        try:
            expression = parse(text)
        except ExpressionError as error:
            self.refuse(f"the expression '{text}' in {field} {error}")
            return None
        for part in ("result", "errorOutput"):
            if part != outcome and any(path[:2] == ("states", part) for path in expression.mentions):
                self.refuse(f"$states.{part} does not exist in {field}")
        return _reader(expression, field)


def _subject(text: str, field: str) -> str:
    return f"The JSONata expression '{text}' specified for the field '{field}'"


def _reader(expression: Expression, field: str) -> Reader:
    def through_library(strand: Strand) -> Any:
        try:
            return expression.evaluate(expression.bindings(strand), strand.execution)
        except ExpressionError as error:
            raise evaluation_failed(strand, f"{_subject(expression.text, field)} {error}") from None

    if expression.path is None:
        return through_library
    start, keys = locate(expression.path)

    def look_up(strand: Strand) -> Any:
        value = start(strand)
        for key in keys:
            if type(value) is not dict:
                return through_library(strand)
            value = value.get(key, UNDEFINED)
        return through_library(strand) if value is UNDEFINED else value

    return look_up
