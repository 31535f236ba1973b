"""Simulator: the errors of States Language, and which names in an ErrorEquals list match them."""

from __future__ import annotations

from collections.abc import Iterable

ALL = "States.ALL"
DATA_LIMIT_EXCEEDED = "States.DataLimitExceeded"
HEARTBEAT_TIMEOUT = "States.HeartbeatTimeout"
QUERY_EVALUATION_ERROR = "States.QueryEvaluationError"
RUNTIME = "States.Runtime"
TASK_FAILED = "States.TaskFailed"
TIMEOUT = "States.Timeout"


class TaskError(Exception):
    """The failure of a state, as Retry and Catch see it. Raise it from a task handler to fail the task.

    Args:
        error: The name that `ErrorEquals` is compared with, such as "Lambda.ServiceException". It is None if a Fail
            state or a callback gave none.
        cause: A description for people, which a catcher receives as `Cause`. It may be None in the same way.
    """

    def __init__(self, error: str | None, cause: str | None = "") -> None:
        super().__init__(error, cause)
        self.error = error
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.error}: {self.cause}" if self.cause else str(self.error)


class MissedHeartbeat(TaskError):
    """A task sent no heartbeat in time. Its error is States.Timeout, but States.HeartbeatTimeout matches it too."""

    def __init__(self) -> None:
        super().__init__(TIMEOUT)


class DefinitionError(ValueError):
    """A definition that CreateStateMachine would refuse.

    Args:
        problems: Every reason for the refusal. They are kept in the attribute of the same name.
    """

    def __init__(self, problems: Iterable[str]) -> None:
        self.problems = list(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(self.problems)


class InvalidToken(Exception):
    """A task token that is unknown, used or timed out, or whose execution has ended."""


def matches(names: frozenset[str], failure: TaskError) -> bool:
    """Say whether a retrier or a catcher applies to a failure.

    Args:
        names: Its `ErrorEquals`.
        failure: The state's failure.
    """
    error = failure.error
    if error == RUNTIME:
        return False
    if error in names or (HEARTBEAT_TIMEOUT in names and isinstance(failure, MissedHeartbeat)):
        return True
    # States.ALL has been seen to catch this on AWS, but the developer guide says it does not.
    if error == DATA_LIMIT_EXCEEDED:
        return False
    return ALL in names or (TASK_FAILED in names and error not in (TIMEOUT, HEARTBEAT_TIMEOUT))
