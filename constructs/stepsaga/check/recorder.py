"""Check: the interceptor inside a scenario's faults. It records the calls and writes that really happen."""

from functools import partial
from typing import Any

from pydantic_core import to_json, to_jsonable_python

from stepsaga.check.evidence import Call, Evidence
from stepsaga.compiler import CONTROL
from stepsaga.journal.values import Values
from stepsaga.local.interceptors import Interceptor, Proceed
from stepsaga.local.invocation import FunctionCall
from stepsaga.local.store import StoreRequest, WriteItems
from stepsaga.local.trace import Attempt
from stepsaga.local.traits import name_of_error
from stepsaga.local.user_calls import result_of
from stepsaga.protocol.conditions import Condition, Predicate
from stepsaga.protocol.store import EffectRefused
from stepsaga.protocol.table_keys import partition_of
from stepsaga.runtime.external_outcomes import failure_in


class Recorder(Interceptor):
    """Fills in the evidence for the run with this key. The calls of any other run are kept apart."""

    only_writes = True

    def __init__(self, key: str, evidence: Evidence) -> None:
        self._key = key
        self._partition = partition_of(evidence.traits.plan.name, key)
        self._evidence = evidence
        self._calls: dict[Attempt | None, Call] = {}
        """The call behind each attempt that is no direct call, whose invocation goes on to record it."""

    def call(self, call: FunctionCall, proceed: Proceed[FunctionCall, Any]) -> Any:
        attempt, evidence = call.attempt, self._evidence
        if attempt.role == "probe":
            return proceed(call)
        step, seen = attempt.traits, Call(attempt, evidence.next_moment(), call.invocation.release.name)
        if not call.invocation.is_direct:
            self._calls[attempt] = seen
        seen.is_ours = call.invocation.run == self._key
        # From the pivot on, a call that cannot be repeated leaves the run stuck, and the operator finds its effect.
        is_awaited = step.node.phase != "before" and not step.repeatable and not step.caught
        if not seen.is_ours:
            evidence.rival_calls.append(seen)
        elif call.invocation.is_stray and not is_awaited:
            evidence.of(attempt.step, attempt.index).strays.append(seen)
        else:
            evidence.called(seen)
        planned = step.node.action if attempt.role == "action" else step.node.compensation
        rules = planned.outcomes if planned else None
        try:
            result = proceed(call)
        except Exception as error:
            seen.error = name_of_error(error)
            seen.failure = None if rules and seen.error in rules.nothing_to_undo else attempt.outcome_of(error)
            raise
        finally:
            evidence.on_effect(seen)
        if rules:
            reply = to_jsonable_python(result, by_alias=True, fallback=repr)
            seen.error = failure_in(reply, rules, partial(self._holds, call, reply))
            if seen.error and seen.error not in rules.nothing_to_undo:
                seen.failure = "rejected" if seen.error == "Rejected" else "failed"
        return result

    def _holds(self, call: FunctionCall, reply: Any, test: Condition) -> bool:
        """Judge a stub's reply as the description does, even if the runtime never gets to see the reply."""
        journal = self.runner.backend.direct_journal(call.invocation.run)
        values = Values(journal, "".join(f"{i}#" for i in call.attempt.index))
        values.reply = to_json(reply).decode()
        try:
            if isinstance(test, Predicate):
                clock = self.runner.backend.clock
                function = call.invocation.release.compiled.functions[CONTROL].needs[test.function]
                return bool(result_of(partial(function, **values.arguments(function, test.args)), clock=clock))
            return values.holds(test)
        except Exception:  # A user's predicate may raise anything, and the runtime then fails the step.
            return False

    def store(self, request: StoreRequest, proceed: Proceed[StoreRequest, Any]) -> Any:
        if not isinstance(request, WriteItems):
            return proceed(request)
        evidence, call = self._evidence, self._calls.get(request.attempt)
        try:
            proceed(request)
        except EffectRefused as refused:
            if call:
                call.failure = call.attempt.outcome_of(_error_for(refused, call))
            raise
        if request.partition == self._partition:
            evidence.written(request.writes, request.effects, call)
        elif call and any(write.item and write.item.get("status") == "done" for write in request.writes):
            call.recorded = evidence.next_moment()
        if request.effects:
            evidence.on_effect(call)
        return None


def _error_for(refused: EffectRefused, call: Call) -> Exception:
    """Return the error that a refused `ctx.write` stands for. By default it is a rejection only if nothing else ran."""
    write = None if refused.position is None else call.context.writes[refused.position]
    return refused if write is None or (write.is_default and not call.attempt.traits.exactly_once) else write.otherwise
