"""Runtime: what the reply or the error of an external call means, and the record that follows from it."""

import re
from collections.abc import Callable
from typing import Any

from stepsaga.errors import TryLater
from stepsaga.journal import backward, forward, leases
from stepsaga.journal.invoking import CallError, Ending
from stepsaga.journal.journal import Journal
from stepsaga.protocol import signals
from stepsaga.protocol.conditions import Condition
from stepsaga.protocol.external import FREE_REFUSALS, OutcomeRules
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.records import Record
from stepsaga.protocol.table_keys import positions
from stepsaga.protocol.wire import StepRules
from stepsaga.runtime.decisions import Undecidable, holds
from stepsaga.runtime.invocation import Invocation
from stepsaga.serialization.shapes import untyped

CALL_DELAYED = "CallDelayed"
"""The error of a call that was not made, because its claim might have run out before the call ended."""
PROBE_FAILED = "ProbeFailed"
DEFAULT_PAUSE = TryLater.seconds
"""For how many seconds a function is left alone if it asks to be called later, and does not say when."""

# Step Functions puts the service's name first. A bare name comes from inside a function, which has then run.
_FROM_A_SERVICE = re.compile(r"\w+\.(\w+)")
# These come from Step Functions or Lambda's front end, and leave open whether the call is still running.
_UNHEARD = ("States.", "Lambda.")
_CRASHES = (*_UNHEARD, "Runtime.", "Sandbox.", PROBE_FAILED)


class _Rejection(CallError):
    """A reply that `rejected_when` matches."""


class FinalError(CallError):
    """A payload that cannot be sent or a reply that cannot be used. Another attempt would end in the same way."""


def invalid_result(cause: object) -> FinalError:
    """Return the error of a call whose reply cannot be used."""
    return FinalError("InvalidResult", f"the reply cannot be used: {cause}", "ended")


def invalid_payload(cause: str) -> FinalError:
    """Return the error of a call whose payload cannot be sent unchanged."""
    return FinalError("InvalidPayload", cause, "not called")


def too_large(size: int, limit: int) -> FinalError:
    """Return the error of a call whose payload has `size` bytes, which is more than `limit`."""
    return invalid_payload(f"it has {size:,} bytes, and the limit is {limit:,}; map only what the call needs")


def failure_in(reply: Any, rules: OutcomeRules, says: Callable[[Condition], bool]) -> str:
    """Return the name of the error that a reply stands for, if any. `says` decides a condition on that reply."""
    if isinstance(reply, dict) and reply.get("stepsaga") == "try_later":
        return TryLater.__name__
    if rules.nothing_to_undo_when and says(rules.nothing_to_undo_when):
        return ""
    if rules.rejected_when and says(rules.rejected_when):
        return "Rejected"
    has_failed = says(rules.failed_when) if rules.failed_when else not rules.ignores_status and _has_error_status(reply)
    return "Failed" if has_failed else ""


def _has_error_status(reply: Any) -> bool:
    """A handler that was written for API Gateway answers in this way, with a number or with its digits as text."""
    status = reply.get("statusCode") if isinstance(reply, dict) else None
    if isinstance(status, str) and re.fullmatch("[0-9]{3}", status):
        status = int(status)
    return isinstance(status, int | float) and status >= 400


def asked_to_wait(reply: dict[str, Any]) -> Exception:
    """Return the error that stands for a reply such as `{"stepsaga": "try_later", "after": 30}`."""
    try:
        return TryLater(after=reply.get("after", DEFAULT_PAUSE))
    except TypeError:
        return invalid_result(f'"after" must be a number of seconds, and is {reply["after"]!r}')


def accept(invocation: Invocation, rules: OutcomeRules, reply: Any) -> str:
    """Return the JSON text of a reply. Raises CallError or TryLater unless the reply is a success."""
    try:
        text = invocation.values.reply = untyped(reply)
        error = failure_in(reply, rules, lambda condition: holds(invocation, condition))
    except (ValueError, Undecidable) as problem:
        raise invalid_result(problem) from None
    if error == TryLater.__name__:
        raise asked_to_wait(reply)
    if error:
        raise (_Rejection if error == "Rejected" else CallError)(error, text, "ended")
    return text


def as_result(invocation: Invocation, rules: OutcomeRules, text: str) -> str:
    """Return the `text` of a reply as the step's result. Raises CallError if it does not fit the result's type."""
    try:
        return invocation.conform(rules.returns, text) if rules.returns else text
    except ValueError as problem:
        raise invalid_result(problem) from None


def has_no_result(invocation: Invocation) -> bool:
    """Tell whether the action that is being compensated was never seen to succeed. A reply of null is a result."""
    return invocation.values.own is None


def after_error(journal: Journal, step: StepRules, rules: OutcomeRules, claim: Record, raised: CallError) -> Record:
    """Return the record after an attempt that ended in an error."""
    error, is_undo = raised.error, claim.status == "undoing"
    if is_undo and error in rules.nothing_to_undo:
        return backward.compensated(journal, claim)
    failure = Failure(step=claim.step, index=positions(claim.index), error=error, cause=signals.clipped(raised.cause))
    is_named = error in rules.retried
    ending = raised.ending or _ending_by_name(error, step)
    if not is_undo and (error in rules.rejects or isinstance(raised, _Rejection)):
        if not (is_named and claim.tries < step.attempts):
            return forward.rejected(journal, step, claim, failure.model_copy(update={"kinds": ("Rejected",)}))
        ending = "not called"
    if ending == "unknown":
        return leases.timed_out(journal, claim, failure).replace(safe_to_repeat=is_named, claimant=None)
    if ending == "not called":
        is_free = claim.refusals < FREE_REFUSALS and (error == CALL_DELAYED or _is_throttle(error))
        record = leases.not_called(leases.failed(journal, claim, failure, spent=isinstance(raised, FinalError)))
        return record.replace(refusals=claim.refusals + is_free, tries=claim.tries - is_free, safe_to_repeat=True)
    is_retried = is_named or not rules.retried or error.startswith(_CRASHES)
    record = leases.failed(journal, claim, failure, spent=isinstance(raised, FinalError) or not is_retried)
    return record.replace(safe_to_repeat=is_named)


def _ending_by_name(error: str, step: StepRules) -> Ending:
    if _is_throttle(error):
        return "not called"
    has_ended = error == "States.DataLimitExceeded" or (step.job and error == "States.TaskFailed")
    return "unknown" if error.startswith(_UNHEARD) and not has_ended else "ended"


def _is_throttle(error: str) -> bool:
    if not (named := _FROM_A_SERVICE.fullmatch(error)):
        return False
    # A local run that meets no such error does not need botocore.
    from botocore.retries.standard import RetryContext, ThrottledRetryableChecker

    # Step Functions adds "Exception" to a code that lacks it.
    codes = (named[1], named[1].removesuffix("Exception"))
    responses = (RetryContext(attempt_number=1, parsed_response={"Error": {"Code": code}}) for code in codes)
    return any(map(ThrottledRetryableChecker().is_retryable, responses))
