"""Runtime: the claim before, and the record after, a call to an existing Lambda or an AWS task."""

import random
import re
from typing import Any

from pydantic_core import from_json, to_json

from stepsaga.errors import InvalidResult
from stepsaga.journal import backward, forward, leases
from stepsaga.journal.forward import Outcome
from stepsaga.protocol import signals
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.records import Record, positions
from stepsaga.protocol.wire import ExternalCall, Test
from stepsaga.runtime import rollback
from stepsaga.runtime.flow import Unworkable, holds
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


def begin(call: Invocation) -> None:
    external, journal = call.call.external, call.journal
    assert external is not None
    lease = external.lease * 1000 + call.lease
    claim: Record | None
    if external.undo:
        rollback.enter(call)
        claim = backward.claim_undo(journal, external.step, call.index, lease)
    else:

        def attempt(previous: Record | None) -> Outcome:
            return Outcome(forward.next_attempt(journal, external.step, call.index, previous, lease))

        door = call.take_hint(external.step.name)
        record, is_ours = forward.claim(journal, external.step, call.index, attempt, has_hint=door)
        claim = record if is_ours else None
    if claim is None:
        journal.save()
        raise signals.Done(f"{external.step.name} needs no call")

    call.context(claim)
    data = {"refs": {label: types.plain(call.values.text(source)) for label, source in external.refs.items()}}
    if external.payload:
        data["payload"] = types.plain(call.values.text(external.payload))
    if fault := _unsendable(data):
        record = leases.failed(journal, claim, call.failure(InvalidPayload(fault), claim.step), spent=True)
        forward.record_outcome(journal, Outcome(leases.not_called(record)))
        forward.raise_failure(journal, external.step, record)
    # The lease covers the call's timeout only if the call begins soon. The other half is for a slow delivery.
    send_by = claim.lease - external.lease * 1000 - call.lease // 2
    call.extras["claim"] = {
        "step": claim.step,
        "v": claim.v,
        "redrives": call.event["redrives"],
        "send_by": send_by,
        **data,
    }


def _unsendable(data: dict[str, Any]) -> str | None:
    if field := inexact(data):
        return f"Step Functions may round the integer at {field}; send it as text"
    if (size := len(to_json(data, ensure_ascii=True))) > _LARGEST_PAYLOAD:
        return f"it has {size:,} bytes, and the limit is {_LARGEST_PAYLOAD:,}; map only what the call needs"
    return None


def settle(call: Invocation, external: ExternalCall) -> Record | None:
    """Record how the call that the state's input tells of ended. None if it tells of no such call."""
    claimed, journal = call.state.get("claim"), call.journal
    if not claimed or claimed["step"] != external.step.name:
        return None
    record = journal.record(external.step.name, call.index)
    if record and record.v == claimed["v"]:
        call.context(record)
        ended = _on_reply(call, external, record) if "result" in call.state else _on_error(call, external, record)
        ending = call.call.ends if call.call.op == "pass" else None
        forward.record_outcome(journal, Outcome(ended, ending=ending))
        record = ended
    return record


def settle_success(call: Invocation, external: ExternalCall) -> None:
    record = settle(call, external)
    if record and not _is_over(external, record):
        raise signals.Unsettled(f"{record.step} did not succeed")
    if record and not external.undo:
        call.pass_on(record, keep=True)


def _is_over(external: ExternalCall, record: Record) -> bool:
    return not record.owed if external.undo else record.status == "done"


def review(call: Invocation) -> None:
    """After a call that did not succeed: give up, or say how long to wait before the next claim."""
    external, journal = call.call.external, call.journal
    assert external is not None and external.backoff is not None
    record = settle(call, external)
    assert record is not None
    if _is_over(external, record):
        raise signals.Done(f"{record.step} needs no call")
    if external.undo:
        leases.refuse_if_spent(journal, external.step, record)
    else:
        forward.refuse_if_final(journal, external.step, record)
    backoff = external.backoff
    exponent = min(max(record.tries + record.refusals - 1, 0), 64)
    delay = min(backoff.interval * backoff.rate**exponent, backoff.cap)
    call.extras["seconds"] = max(1, round(delay * (random.Random(record.v).random() if backoff.jitter else 1)))


def _on_reply(call: Invocation, external: ExternalCall, claim: Record) -> Record:
    journal = call.journal
    try:
        text = call.values.reply = untyped(call.state["result"])
    except ValueError as error:
        unusable = call.failure(InvalidResult(f"the reply cannot be used: {error}"), claim.step)
        return leases.failed(journal, claim, unusable, spent=True)

    def says(test: Test | None) -> bool:
        return test is not None and holds(call, test)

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
            text = call.conform(external.returns, text)
            if field := inexact(from_json(text)):
                raise ValueError(f"Step Functions may have rounded the integer at {field}; return it as text")
    except (ValueError, Unworkable) as error:
        invalid = call.failure(InvalidResult(f"the reply cannot be used: {error}"), claim.step)
        return leases.failed(journal, claim, invalid, spent=True)
    return forward.succeeded(journal, claim, journal.offload(text))


def _on_error(call: Invocation, external: ExternalCall, claim: Record) -> Record:
    journal = call.journal
    failure = rollback.reported(call.state["raised"], claim.index)
    if is_too_late := call.state.get("too_late"):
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
