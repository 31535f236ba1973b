"""Runtime: the actions and compensations of participants and existing Lambdas, each inside its own claim."""

import traceback
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pydantic_core import to_json

from stepsaga.errors import InvalidResult, Rejected, SagaError, TryLater
from stepsaga.journal import backward, forward, leases, replies
from stepsaga.journal.forward import Outcome
from stepsaga.language.retry import Retry
from stepsaga.protocol.operations import Act, Undo
from stepsaga.protocol.records import Record
from stepsaga.protocol.signals import message_of
from stepsaga.protocol.sources import Source
from stepsaga.protocol.store import EffectRefused
from stepsaga.protocol.table_keys import record_name
from stepsaga.runtime import notices, pauses, rollback
from stepsaga.runtime.callee import Callee, Raised
from stepsaga.runtime.code import Role, is_failure
from stepsaga.runtime.dispatch import perform
from stepsaga.runtime.existing_lambda import ExistingLambda
from stepsaga.runtime.invocation import Invocation
from stepsaga.serialization import types
from stepsaga.serialization.fields import adapter
from stepsaga.serialization.shapes import storable


class InvalidArgument(Exception):
    """A value does not fit a parameter, so the function was not called."""


class ConditionFailed(Exception):
    """The condition of a `ctx.write` did not hold after the action had run. This one is no rejection."""


class _Functions(Callee):
    """The Python functions of a participant's step."""

    def __init__(self, operation: Act | Undo, invocation: Invocation) -> None:
        step = invocation.code.step(operation.function or operation.step.name)
        self._operation, self._invocation, self._code = operation, invocation, step.functions
        self._retry = (step.policy if isinstance(operation, Act) else step.functions.compensation_policy).retry
        self.lease = invocation.lease
        self.is_exactly_once = step.options.get("exactly_once", False)
        self.voids_key = step.functions.probe_voids_key

    def probe(self, claim: Record) -> tuple[bool, Any]:
        assert isinstance(self._operation, Act)
        if self._code.probe is None or self._operation.probe is None:
            return False, None
        return finding(self._code.action, _run(self._invocation, "probe", self._code.probe, self._operation.probe))

    def act(self, claim: Record) -> Any:
        return _run(self._invocation, "action", self._code.action, self._operation.args)

    def as_text(self, result: Any) -> str:
        return _result(_returns(self._code.action), result)

    def compensate(self, claim: Record) -> Record:
        assert self._code.compensation is not None
        _run(self._invocation, "compensation", self._code.compensation, self._operation.args)
        return backward.compensated(self._invocation.journal, claim)

    def after(self, claim: Record, error: BaseException) -> Record:
        return _after(self._invocation, claim, error, self._retry)


def _callee(operation: Act | Undo, invocation: Invocation) -> Callee:
    if operation.existing:
        return ExistingLambda(invocation, operation.step, operation.existing)
    return _Functions(operation, invocation)


@perform.register
def act(operation: Act, invocation: Invocation) -> None:
    """Run a step's action, unless the journal already has its outcome."""
    callee, journal = _callee(operation, invocation), invocation.journal
    if invocation.state.get("paused"):
        invocation.recorded = journal.refresh_with(record_name(operation.step.name, invocation.index))
    elif invocation.carry.pop("replaying", False):
        # The step before was already done. A read costs a fifth of a claim that fails.
        invocation.recorded = journal.record(operation.step.name, invocation.index)
    if operation.reminds_of:
        if (token := notices.reply_token_if_waiting(invocation, operation.reminds_of)) is None:
            return
        invocation.reply_token = token
    try:
        record = (_act_once if callee.is_exactly_once else _act)(operation, invocation, callee)
        leases.refuse_if_postponed(journal, record)
        if record.status not in ("done", "waiting"):
            forward.raise_failure(journal, operation.step, record)
    except leases.Postponed as postponed:
        if operation.reminds_of:
            turns = invocation.carry[notices.NEXT_TURNS]
            invocation.carry[notices.NEXT_TURNS] = turns | {operation.step.name: postponed.until}
            raise pauses.back_to_wait(invocation) from None
        raise
    if operation.callback:
        # A step that an operator has resolved before it began has no deadline for its reply.
        invocation.extras["seconds"] = max(1, -((invocation.journal.now() - (record.reply_by or 0)) // 1000))
    else:
        invocation.pass_on(record, operation.keep)


def _act(operation: Act, invocation: Invocation, callee: Callee) -> Record:
    journal = invocation.journal

    def claim(previous: Record | None) -> Outcome:
        record = forward.next_attempt(journal, operation.step, invocation.index, previous, callee.lease)
        if callback := operation.callback:
            is_resumed = previous is not None and previous.episode < record.episode
            record = record.replace(reply_schema=callback.schema, irreversible=callback.irreversible)
            record = replies.prepare_request(journal, record, callback.within * 1000, is_resumed)
        return Outcome(record)

    has_hint = invocation.take_hint(operation.step.name) or forward.pin_with_hint(journal, operation.step)
    record, is_ours = forward.claim(
        journal, operation.step, invocation.index, claim, has_hint=has_hint, previous=invocation.recorded
    )
    if not is_ours or record.status == "done":
        invocation.carry["replaying"] = True
        return record
    return _record_outcome(invocation, record, _attempt(invocation, callee, record), callee)


def _act_once(operation: Act, invocation: Invocation, callee: Callee) -> Record:
    """Run an exactly-once step. It needs no claim, since its effects commit with its record or not at all."""
    journal = invocation.journal
    again = invocation.event["retries"] or invocation.event["redrives"] or journal.header.recoveries
    previous = invocation.recorded or (journal.record(operation.step.name, invocation.index) if again else None)
    outcomes: dict[tuple[str, str, str | None], Outcome] = {}
    refusal: EffectRefused | None = None

    def attempt(previous: Record | None) -> Outcome:
        record = forward.next_attempt(journal, operation.step, invocation.index, previous, 0)
        if refusal:
            outcome = Outcome(callee.after(record, _refusal(invocation, refusal, has_other_effects=False)))
        else:
            # A change to the header alone is no reason to run the function again.
            key = (journal.header.input, journal.header.salt, record.v)
            outcome = outcomes[key] = outcomes.get(key) or _attempt(invocation, callee, record)
        if outcome.record.status in ("failed", "postponed"):
            return Outcome(outcome.record.after("release", retry_at=outcome.record.retry_at))
        return outcome

    has_hint = invocation.take_hint(operation.step.name)
    while True:
        try:
            record, is_ours = forward.claim(
                journal, operation.step, invocation.index, attempt, has_hint=has_hint, previous=previous
            )
        except EffectRefused as refused:
            refusal = refused
        else:
            if not is_ours:
                invocation.carry["replaying"] = True
            return record


def _attempt(invocation: Invocation, callee: Callee, claim: Record) -> Outcome:
    journal = invocation.journal
    invocation.context(claim)
    try:
        is_found, result = False, None
        if claim.uncertain:
            is_found, result = callee.probe(claim)
            # An earlier request may still be in flight, and land after the probe has looked.
            claim = claim.replace(uncertain=is_found or not callee.voids_key)
        if not is_found:
            result = callee.act(claim)
        if claim.reply_by:
            return _with_effects(invocation, claim.after("await reply", lease=0, failure=None))
        text = callee.as_text(result)
        try:
            stored = callee.store(partial(journal.offload, text))
        except SagaError as error:
            raise Raised(InvalidResult(f"the result is too large: {error}")) from None
    except Raised as raised:
        return Outcome(callee.after(claim, raised.error))
    return _with_effects(invocation, forward.succeeded(journal, claim, stored))


def _returns(action: Callable[..., Any]) -> Any:
    return types.hints(action).get("return", Any)


def finding(action: Callable[..., Any], answer: Any) -> tuple[bool, Any]:
    """Return whether the `answer` of a probe for `action` found the effect, and the result.

    For an action that has no result, a probe can only say yes or no.
    """
    if isinstance(answer, bool) and types.split_optional(_returns(action))[0] is not bool:
        return answer, None
    return answer is not None, answer


def _result(annotation: Any, result: Any) -> str:
    try:
        valid = adapter(annotation).validator.validate_python(result, by_alias=True, by_name=True)
        return storable(annotation, valid)
    except Exception as error:  # A user's validator or serializer may raise anything.
        cause = f"the result does not fit {types.show(annotation)} as JSON: {types.complaint(error)}"
        raise Raised(InvalidResult(cause)) from None


@perform.register
def undo(operation: Undo, invocation: Invocation) -> None:
    """Run a step's compensation, if it is owed."""
    rollback.enter(invocation, operation.rank)
    journal, callee = invocation.journal, _callee(operation, invocation)
    claim = backward.claim_undo(journal, operation.step, invocation.index, callee.lease)
    if claim is None:
        return
    invocation.context(claim)
    if claim.secret and claim.result is None:
        invocation.values.own = replies.close_reply(journal, claim).value
    try:
        outcome = _with_effects(invocation, callee.compensate(claim))
    except Raised as raised:
        outcome = Outcome(callee.after(claim, raised.error))
    record = _record_outcome(invocation, claim, outcome, callee)
    leases.refuse_if_postponed(journal, record)
    if record.status != "compensated":
        forward.raise_failure(journal, operation.step, record)


def _run(invocation: Invocation, role: Role, function: Callable[..., Any], sources: Mapping[str, Source]) -> Any:
    try:
        arguments = invocation.values.arguments(function, sources)
    except ValueError as error:
        raise Raised(InvalidArgument(error)) from None
    try:
        return invocation.code.call(role, function, arguments, invocation.values.context)
    except BaseException as error:
        if not is_failure(error):
            raise
        if not isinstance(error, Rejected | TryLater):
            frames = traceback.walk_tb(error.__traceback__)
            invocation.trace = " > ".join(f"{frame.f_code.co_filename}:{line}" for frame, line in frames)
        # Only the action can say that the action had no effect.
        if role == "probe" and not isinstance(error, TryLater):
            raise Raised(RuntimeError(f"the probe raised {type(error).__name__}: {message_of(error)}")) from None
        raise Raised(error) from None


def _with_effects(invocation: Invocation, record: Record) -> Outcome:
    context = invocation.values.context
    events = to_json([event._asdict() for event in context.events]).decode() if context.events else None
    return Outcome(
        record,
        [write.action for write in context.writes] if context.writes else (),
        events,
        invocation.operation.ends,
        invocation.journal.header.salt,
    )


def _after(invocation: Invocation, claim: Record, error: BaseException, retry: Retry | None) -> Record:
    """Return the record after an attempt that raised `error`."""
    assert isinstance(invocation.operation, Act | Undo)
    if isinstance(error, TryLater):
        return leases.postponed(invocation.journal, invocation.operation.step, claim, error.seconds)
    failure = invocation.failure(error)
    if isinstance(error, Rejected) and claim.status != "undoing":
        return forward.rejected(invocation.journal, invocation.operation.step, claim, failure)
    is_retried = retry is None or retry.covers(type(error)) or not isinstance(error, Exception)
    is_final = isinstance(error, InvalidResult | InvalidArgument | ConditionFailed) or not is_retried
    record = leases.failed(invocation.journal, claim, failure, spent=is_final)
    return leases.not_called(record) if isinstance(error, InvalidArgument) else record


def _record_outcome(invocation: Invocation, claim: Record, outcome: Outcome, callee: Callee) -> Record:
    try:
        callee.store(partial(forward.record_outcome, invocation.journal, outcome))
    except EffectRefused as refused:
        outcome = Outcome(callee.after(claim, _refusal(invocation, refused, claim.status != "undoing")))
        forward.record_outcome(invocation.journal, outcome)
    return outcome.record


def _refusal(invocation: Invocation, refused: EffectRefused, has_other_effects: bool) -> Exception:
    """Return the error with which a call ends when DynamoDB refuses its writes."""
    if refused.position is None:
        return SagaError(f"DynamoDB refused the writes handed to ctx.write: {refused}")
    write = invocation.values.context.writes[refused.position]
    # An action that has returned may have charged a card. Only its author can say that it changed nothing.
    return ConditionFailed(*write.otherwise.args) if write.is_default and has_other_effects else write.otherwise
