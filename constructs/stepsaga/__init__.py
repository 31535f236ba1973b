"""Sagas on AWS Step Functions that end completed, compensated, or stuck with a dead letter."""

from typing import TYPE_CHECKING

from stepsaga.lazy import exports

if TYPE_CHECKING:
    from stepsaga.errors import (
        ConditionFailed,
        InvalidInput,
        InvalidResult,
        KeyConflict,
        LockTimeout,
        Refused,
        Rejected,
        ReplyTimeout,
        SagaError,
        TooManyItems,
        UnknownRun,
    )
    from stepsaga.language.context import Context, S3Items
    from stepsaga.language.refs import ref
    from stepsaga.language.retry import Retry
    from stepsaga.language.saga import Saga
    from stepsaga.language.steps import External, Participant, Step
    from stepsaga.language.words import attempt, end, for_each, parallel, pivot, try_confirm_cancel, wait, when
    from stepsaga.loading import load
    from stepsaga.protocol.failure import Failure
else:
    __getattr__ = exports(
        __name__,
        [
            "errors",
            "protocol.failure",
            "language.context",
            "language.retry",
            "language.steps",
            "language.refs",
            "language.words",
            "language.saga",
            "loading",
        ],
    )

__all__ = [
    "ConditionFailed",
    "Context",
    "External",
    "Failure",
    "InvalidInput",
    "InvalidResult",
    "KeyConflict",
    "LockTimeout",
    "Participant",
    "Refused",
    "Rejected",
    "ReplyTimeout",
    "Retry",
    "S3Items",
    "Saga",
    "SagaError",
    "Step",
    "TooManyItems",
    "UnknownRun",
    "attempt",
    "end",
    "for_each",
    "load",
    "parallel",
    "pivot",
    "ref",
    "try_confirm_cancel",
    "wait",
    "when",
]
