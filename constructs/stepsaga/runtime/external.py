"""Runtime: the claim before, and the record after, a call to an existing Lambda or an AWS task."""

import random
import re
from typing import Any

from pydantic_core import from_json, to_json

from stepsaga.errors import InvalidResult
from stepsaga.journal import backward, forward, leases
from stepsaga.journal.forward import Outcome
from stepsaga.protocol import signals
from stepsaga.protocol.conditions import Condition
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.operations import BeginExternal, ExternalOutcome, Proceed, ReviewExternal
from stepsaga.protocol.records import Record, positions
from stepsaga.runtime import rollback
from stepsaga.runtime.decisions import Undecidable, holds
from stepsaga.runtime.dispatch import perform
from stepsaga.runtime.invocation import Invocation
from stepsaga.serialization import types
from stepsaga.serialization.shapes import inexact, untyped

# Step Functions puts the service's name first. A bare name comes from inside a function, which has then run.
_THROTTLE = re.compile(r"\w+\.(TooManyRequests|Throttling|ProvisionedThroughputExceeded)Exception")
_FREE_REFUSALS = 6
# What is left of a state's 256 KiB beside the carry.
_LARGEST_PAYLOAD = 170_000


class InvalidPayload(Exception):
    """The payload cannot pass through Step Functions unchanged, so the call was not made."""


@perform.register
def begin(operation: BeginExternal, invocation: Invocation) -> None:
    """Claim the call and hand the next state its payload, or raise `Done` if no call is needed."""
    external, journal = operation.external, invocation.journal
    lease = external.lease * 1000 + invocation.lease
    claim: Record | None
    if external.undo:
        rollback.enter(invocation, operation.rank)
        claim = backward.claim_undo(journal, external.step, invocation.index, lease)
    else:

        def attempt(previous: Record | None) -> Outcome:
            return Outcome(forward.next_attempt(journal, external.step, invocation.index, previous, lease))

        has_hint = invocation.take_hint(external.step.name)
        record, is_ours = forward.claim(journal, external.step, invocation.index, attempt, has_hint=has_hint)
        claim = record if is_ours else None
    if claim is None:
        journal.save()
        raise signals.Done(f"{external.step.name} needs no call")

    invocation.context(claim)
    data = {"refs": {label: types.plain(invocation.values.text(source)) for label, source in external.refs.items()}}
    if external.payload:
        data["payload"] = types.plain(invocation.values.text(external.payload))
    if problem := _unsendable(data):
        record = leases.failed(journal, claim, invocation.failure(InvalidPayload(problem), claim.step), spent=True)
        forward.record_outcome(journal, Outcome(leases.not_called(record)))
        forward.raise_failure(journal, external.step, record)
    # The lease covers the call's timeout only if the call begins soon. The other half is for a slow delivery.
    send_by = claim.lease - external.lease * 1000 - invocation.lease // 2
    invocation.extras["claim"] = {
        "step": claim.step,
        "v": claim.v,
        "redrives": invocation.event["redrives"],
        "send_by": send_by,
        **data,
    }


def _unsendable(data: dict[str, Any]) -> str | None:
    if field := inexact(data):
        return f"Step Functions may round the integer at {field}; send it as text"
    if (size := len(to_json(data, ensure_ascii=True))) > _LARGEST_PAYLOAD:
        return f"it has {size:,} bytes, and the limit is {_LARGEST_PAYLOAD:,}; map only what the call needs"
    return None


def _record_outcome(invocation: Invocation, external: ExternalOutcome) -> Record | None:
    """Record how the call in the state before ended. Returns None if the execution came here by another way."""
    claimed, journal = invocation.state.get("claim"), invocation.journal
    if not claimed or claimed["step"] != external.step.name:
        return None
    record = journal.record(external.step.name, invocation.index)
    if record and record.v == claimed["v"]:
        invocation.context(record)
        ended = (
            _on_reply(invocation, external, record)
            if "result" in invocation.state
            else _on_error(invocation, external, record)
        )
        ending = invocation.operation.ends if isinstance(invocation.operation, Proceed) else None
        forward.record_outcome(journal, Outcome(ended, ending=ending))
        record = ended
    return record


def record_success(invocation: Invocation, external: ExternalOutcome) -> None:
    """Record the reply of the call `external`. Raises `Unsettled` if the reply turns out to be no success."""
    record = _record_outcome(invocation, external)
    if record and not _is_over(external, record):
        raise signals.Unsettled(f"{record.step} did not succeed")
    if record and not external.undo:
        invocation.pass_on(record, keep=True)


def _is_over(external: ExternalOutcome, record: Record) -> bool:
    return not record.owed if external.undo else record.status == "done"


@perform.register
def review(operation: ReviewExternal, invocation: Invocation) -> None:
    """After a call that did not succeed: give up, or say how long to wait before the next claim."""
    external, journal = operation.external, invocation.journal
    record = _record_outcome(invocation, external)
    assert record is not None
    if _is_over(external, record):
        raise signals.Done(f"{record.step} needs no call")
    if external.undo:
        leases.refuse_if_spent(journal, external.step, record)
    else:
        forward.refuse_if_final(journal, external.step, record)
    backoff = operation.backoff
    exponent = min(max(record.tries + record.refusals - 1, 0), 64)
    delay = min(backoff.interval * backoff.rate**exponent, backoff.cap)
    invocation.extras["seconds"] = max(1, round(delay * (random.Random(record.v).random() if backoff.jitter else 1)))


def _on_reply(invocation: Invocation, external: ExternalOutcome, claim: Record) -> Record:
    journal = invocation.journal
    try:
        text = invocation.values.reply = untyped(invocation.state["result"])
    except ValueError as error:
        unusable = invocation.failure(InvalidResult(f"the reply cannot be used: {error}"), claim.step)
        return leases.failed(journal, claim, unusable, spent=True)

    def says(condition: Condition | None) -> bool:
        return condition is not None and holds(invocation, condition)

    def failure(error: str) -> Failure:
        return Failure(step=claim.step, error=error, cause=signals.clipped(text), index=positions(claim.index))

    try:
        if says(external.rejected_when):
            if not external.undo:
                return forward.rejected(journal, external.step, claim, failure("Rejected"))
            return leases.failed(journal, claim, failure("Rejected"))
        if says(external.failed_when):
            return leases.failed(journal, claim, failure("Failed"))
        if external.undo:
            return backward.compensated(journal, claim)
        if external.returns:
            text = invocation.conform(external.returns, text)
            if field := inexact(from_json(text)):
                raise ValueError(f"Step Functions may have rounded the integer at {field}; return it as text")
    except (ValueError, Undecidable) as error:
        invalid = invocation.failure(InvalidResult(f"the reply cannot be used: {error}"), claim.step)
        return leases.failed(journal, claim, invalid, spent=True)
    return forward.succeeded(journal, claim, journal.offload(text))


def _on_error(invocation: Invocation, external: ExternalOutcome, claim: Record) -> Record:
    journal = invocation.journal
    failure = rollback.reported(invocation.state["raised"], claim.index)
    # `too_late` assumes that EnteredTime is the same in a Catch. Only a failed expression can have kept the call back.
    if is_too_late := invocation.state.get("too_late") and failure.error == "States.QueryEvaluationError":
        cause = "Step Functions came to the call after its claim had run out, so it was not made"
        failure = failure.model_copy(update={"error": "CallDelayed", "cause": cause})
    error = failure.error
    if error in external.rejects and not external.undo:
        return forward.rejected(journal, external.step, claim, failure.model_copy(update={"kinds": ("Rejected",)}))
    record = leases.failed(journal, claim, failure)
    if is_too_late or _THROTTLE.fullmatch(error):
        free = claim.refusals < _FREE_REFUSALS
        return leases.not_called(record).replace(refusals=claim.refusals + free, tries=claim.tries - free)
    # These come from Step Functions or Lambda's front end, and leave open whether the call is still running.
    ended = error == "States.DataLimitExceeded" or (external.step.job and error == "States.TaskFailed")
    if error.startswith(("States.", "Lambda.")) and not ended:
        return leases.timed_out(journal, claim, failure)
    return record
