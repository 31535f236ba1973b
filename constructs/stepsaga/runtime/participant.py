"""Runtime: a participant's actions and compensations, each inside its own claim."""

import traceback
from collections.abc import Callable
from typing import Any

from pydantic_core import to_json

from stepsaga.errors import InvalidResult, Rejected, SagaError
from stepsaga.journal import backward, forward, leases, replies
from stepsaga.journal.forward import Outcome
from stepsaga.language.retry import Retry
from stepsaga.language.steps import ParticipantStep
from stepsaga.protocol.records import Record
from stepsaga.protocol.signals import message_of
from stepsaga.protocol.sources import Source
from stepsaga.protocol.store import EffectRefused
from stepsaga.runtime import rollback
from stepsaga.runtime.code import Role, finished, is_failure
from stepsaga.runtime.invocation import Invocation
from stepsaga.serialization import types
from stepsaga.serialization.shapes import storable


class InvalidArgument(Exception):
    """A value does not fit a parameter, so the function was not called."""


class ConditionFailed(Exception):
    """The condition of a `ctx.write` did not hold after the action had run. Unlike its namesake, it is no rejection."""


class _Raised(Exception):
    """Sets what the user's code raised apart from what the journal did."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


def act(call: Invocation) -> None:
    step = call.code.step(call.call.function or "")
    record = _act_once(call, step) if step.options.get("exactly_once") else _act(call, step)
    if record.status not in ("done", "waiting"):
        forward.raise_failure(call.journal, call.rules, record)
    if call.call.reply_within:
        # A step that an operator has resolved before it began has no deadline for its reply.
        call.extras["seconds"] = max(1, -((call.journal.now() - (record.reply_by or 0)) // 1000))
    else:
        call.pass_on(record, call.call.keep)


def _act(call: Invocation, step: ParticipantStep[..., Any]) -> Record:
    journal = call.journal

    def claim(previous: Record | None) -> Outcome:
        record = forward.next_attempt(journal, call.rules, call.index, previous, call.lease)
        if call.call.reply_within:
            is_resumed = previous is not None and previous.episode < record.episode
            record = record.replace(reply_schema=call.call.reply_schema, irreversible=call.call.irreversible)
            record = replies.prepare_request(journal, record, call.call.reply_within * 1000, is_resumed)
        return Outcome(record)

    door = call.take_hint(call.rules.name)
    record, is_ours = forward.claim(journal, call.rules, call.index, claim, has_hint=door, previous=call.recorded)
    if not is_ours or record.status == "done":
        call.carry["replaying"] = True
        return record
    return _settle(call, record, _attempt(call, step, record), step.policy.retry)


def _act_once(call: Invocation, step: ParticipantStep[..., Any]) -> Record:
    """The function only describes its effects, so it needs no claim: they commit with its record or not at all."""
    journal = call.journal
    again = call.event["retries"] or call.event["redrives"] or call.carry.get("replaying") or journal.header.recoveries
    previous = call.recorded or (journal.record(call.rules.name, call.index) if again else None)
    outcomes: dict[tuple[str, str, str | None], Outcome] = {}
    refusal: EffectRefused | None = None

    def attempt(previous: Record | None) -> Outcome:
        record = forward.next_attempt(journal, call.rules, call.index, previous, 0)
        if refusal:
            outcome = Outcome(_after(call, record, _refusal(call, refusal, has_other_effects=False), step.policy.retry))
        else:
            # A change to the header alone is no reason to run the function again.
            key = (journal.header.input, journal.header.salt, record.v)
            outcome = outcomes[key] = outcomes.get(key) or _attempt(call, step, record)
        if outcome.record.status == "failed":
            return Outcome(outcome.record.after("release"))
        return outcome

    door = call.take_hint(call.rules.name)
    while True:
        try:
            record, is_ours = forward.claim(journal, call.rules, call.index, attempt, has_hint=door, previous=previous)
        except EffectRefused as refused:
            refusal = refused
        else:
            if not is_ours:
                call.carry["replaying"] = True
            return record


def _attempt(call: Invocation, step: ParticipantStep[..., Any], claim: Record) -> Outcome:
    code, journal = step.functions, call.journal
    call.context(claim)
    try:
        is_found, result = False, None
        if claim.uncertain and code.probe and call.call.probe is not None:
            is_found, result = finding(code.action, _run(call, "probe", code.probe, call.call.probe))
            # An earlier request may still be in flight, and land after the probe has looked.
            claim = claim.replace(uncertain=is_found or not code.probe_voids_key)
        if not is_found:
            result = _run(call, "action", code.action, call.call.args)
        if claim.reply_by:
            return _with_effects(call, claim.after("await reply", lease=0, failure=None))
        text = _result(_returns(code.action), result)
        try:
            stored = journal.offload(text)
        except SagaError as error:
            raise _Raised(InvalidResult(f"the result is too large: {error}")) from None
    except _Raised as raised:
        return Outcome(_after(call, claim, raised.error, step.policy.retry))
    return _with_effects(call, forward.succeeded(journal, claim, stored))


def _returns(action: Callable[..., Any]) -> Any:
    return types.hints(action).get("return", Any)


def finding(action: Callable[..., Any], answer: Any) -> tuple[bool, Any]:
    """Whether a probe found the effect, and the result. For an action that has none, it can only say yes or no."""
    if isinstance(answer, bool) and types.split_optional(_returns(action))[0] is not bool:
        return answer, None
    return answer is not None, answer


def _result(annotation: Any, result: Any) -> str:
    try:
        valid = types.adapter(annotation).validate_python(result, by_alias=True, by_name=True)
        return storable(annotation, valid)
    except Exception as error:  # A user's validator or serializer may raise anything.
        cause = f"the result does not fit {types.show(annotation)} as JSON: {types.complaint(error)}"
        raise _Raised(InvalidResult(cause)) from None


def undo(call: Invocation) -> None:
    rollback.enter(call)
    journal = call.journal
    claim = backward.claim_undo(journal, call.rules, call.index, call.lease)
    if claim is None:
        return
    code = call.code.step(call.call.function or "").functions
    assert code.compensation is not None
    call.context(claim)
    if claim.secret and claim.result is None:
        call.values.own = replies.close_reply(journal, claim).value
    try:
        _run(call, "compensation", code.compensation, call.call.args)
        outcome = _with_effects(call, backward.compensated(journal, claim))
    except _Raised as raised:
        outcome = Outcome(_after(call, claim, raised.error, code.compensation_policy.retry))
    record = _settle(call, claim, outcome, code.compensation_policy.retry)
    if record.status != "compensated":
        forward.raise_failure(journal, call.rules, record)


def _run(call: Invocation, role: Role, function: Callable[..., Any], sources: dict[str, Source]) -> Any:
    try:
        arguments = call.values.arguments(function, sources)
    except ValueError as error:
        raise _Raised(InvalidArgument(error)) from None
    try:
        return finished(function, call.code.call(role, function, arguments, call.values.context))
    except BaseException as error:
        if not is_failure(error):
            raise
        if not isinstance(error, Rejected):
            frames = traceback.walk_tb(error.__traceback__)
            call.trace = " > ".join(f"{frame.f_code.co_filename}:{line}" for frame, line in frames)
        # Only the action can say that the action had no effect.
        if role == "probe":
            raise _Raised(RuntimeError(f"the probe raised {type(error).__name__}: {message_of(error)}")) from None
        raise _Raised(error) from None


def _with_effects(call: Invocation, record: Record) -> Outcome:
    context = call.values.context
    events = to_json([event._asdict() for event in context.events]).decode() if context.events else None
    return Outcome(record, [write.action for write in context.writes], events, call.call.ends, call.journal.header.salt)


def _after(call: Invocation, claim: Record, error: BaseException, retry: Retry | None) -> Record:
    """The record after an attempt that raised."""
    failure = call.failure(error)
    if isinstance(error, Rejected) and claim.status != "undoing":
        return forward.rejected(call.journal, call.rules, claim, failure)
    is_retried = isinstance(error, (retry or Retry()).on) or not isinstance(error, Exception)
    is_final = isinstance(error, InvalidResult | InvalidArgument | ConditionFailed) or not is_retried
    record = leases.failed(call.journal, claim, failure, spent=is_final)
    return leases.not_called(record) if isinstance(error, InvalidArgument) else record


def _settle(call: Invocation, claim: Record, outcome: Outcome, retry: Retry | None) -> Record:
    try:
        forward.record_outcome(call.journal, outcome)
    except EffectRefused as refused:
        outcome = Outcome(_after(call, claim, _refusal(call, refused, claim.status != "undoing"), retry))
        forward.record_outcome(call.journal, outcome)
    return outcome.record


def _refusal(call: Invocation, refused: EffectRefused, has_other_effects: bool) -> Exception:
    """Return the error with which a call ends when DynamoDB refuses its writes."""
    if refused.position is None:
        return SagaError(f"DynamoDB refused the writes handed to ctx.write: {refused}")
    write = call.values.context.writes[refused.position]
    # An action that has returned may have charged a card. Only its author can say that it changed nothing.
    return ConditionFailed(*write.otherwise.args) if write.is_default and has_other_effects else write.otherwise
