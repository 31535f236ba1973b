"""What an expression can read: variables and the parts of `$states`."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from .values import format_time

if TYPE_CHECKING:
    from .strand import Strand

UNDEFINED: Any = object()

Path = tuple[str, ...]
Reader = Callable[["Strand"], Any]


def _redrive_time(strand: Strand) -> Any:
    moment = strand.execution.redriven_at
    return UNDEFINED if moment is None else format_time(moment)


# A tree of readers, so that only the parts an expression mentions are ever built.
_STATES: dict[str, Any] = {
    "input": attrgetter("input"),
    "result": attrgetter("result"),
    "errorOutput": attrgetter("error_output"),
    "context": {
        "Execution": {
            "Id": attrgetter("execution.arn"),
            "Input": attrgetter("execution.admitted_input"),
            "Name": attrgetter("execution.name"),
            "RoleArn": attrgetter("execution.machine.role_arn"),
            "StartTime": lambda strand: format_time(strand.execution.started_at),
            "RedriveCount": attrgetter("execution.redrive_count"),
            "RedriveTime": _redrive_time,
        },
        "State": {
            "Name": attrgetter("state.name"),
            "EnteredTime": lambda strand: format_time(strand.entered_at),
            "RetryCount": attrgetter("retry_count"),
        },
        "StateMachine": {
            "Id": attrgetter("execution.machine.arn"),
            "Name": attrgetter("execution.machine.name"),
        },
        "Task": lambda strand: UNDEFINED if strand.token is None else {"Token": strand.token},
        "Map": attrgetter("map_context"),
    },
}


def locate(path: Path) -> tuple[Reader, Path]:
    """A reader for the start of `path`, and the keys left to follow in what it returns."""
    name = path[0]
    if name != "states":
        return lambda strand: strand.variables.get(name, UNDEFINED), path[1:]
    node: Any = _STATES
    rest = path[1:]
    while isinstance(node, dict) and rest and rest[0] in node:
        node, rest = node[rest[0]], rest[1:]
    if isinstance(node, dict):
        return lambda strand: _build(node, strand), rest
    return node, rest


def _build(node: Any, strand: Strand) -> Any:
    if not isinstance(node, dict):
        return node(strand)
    return {key: value for key, part in node.items() if (value := _build(part, strand)) is not UNDEFINED}
