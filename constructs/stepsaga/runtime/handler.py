"""Runtime: the one handler behind every state. Participants and the control function differ only in their code."""

from collections.abc import Callable
from typing import Any

from stepsaga.errors import UnknownRun
from stepsaga.journal import forward
from stepsaga.journal.host import Host
from stepsaga.protocol import signals
from stepsaga.protocol.records import check_format, positions
from stepsaga.protocol.store import Unavailable
from stepsaga.protocol.wire import Call, Op
from stepsaga.runtime import callbacks, external, flow, loops, metrics, participant, rollback
from stepsaga.runtime.code import Code
from stepsaga.runtime.invocation import Invocation


def _pass(call: Invocation) -> None:
    """A state that only opens the run, records an external call, binds a value or completes."""
    if not (call.call.settles and call.call.settles.undo):
        call.journal.save()
        forward.require_forward(call.journal)


_OPERATIONS: dict[Op, Callable[[Invocation], None]] = {
    "act": participant.act,
    "undo": participant.undo,
    "begin": external.begin,
    "review": external.review,
    "listen": callbacks.listen,
    "collect": callbacks.collect,
    "pass": _pass,
    "lock": flow.lock,
    "choose": flow.choose,
    "plan": loops.plan,
    "sleep": flow.sleep,
    "keep": flow.keep,
    "divert": flow.divert,
    "roll_back": rollback.roll_back,
    "plan_undo": rollback.plan_undo,
    "finish": rollback.finish,
    "stuck": rollback.stuck,
}


def read_call(event: dict[str, Any]) -> Call:
    check_format(event["call"].get("format"), "the state machine")
    return Call.model_validate(event["call"])


def handle(call: Call, event: dict[str, Any], host: Host, code: Code, remaining: int) -> dict[str, Any]:
    """`remaining` is how many milliseconds this invocation may still run."""
    invocation: Invocation | None = None
    result = "ok"
    try:
        invocation = Invocation(call, event, host, code, remaining)
        _perform(invocation)
        return invocation.reply()
    except Unavailable as error:
        result = signals.Unavailable.__name__
        raise signals.Unavailable(str(error)) from None
    except UnknownRun:
        result = signals.Superseded.__name__
        raise signals.Superseded("the run has been deleted") from None
    except Exception as error:
        result = f"{type(error).__name__} {error}" if isinstance(error, signals.FAILURES) else type(error).__name__
        raise
    finally:
        if invocation:
            _log(invocation, result)
            # The two refer to each other, and would hold large values until the next collection.
            invocation.journal.join = None


def _perform(invocation: Invocation) -> None:
    call = invocation.call
    try:
        if call.settles:
            external.settle_success(invocation, call.settles)
        for binding in call.binds:
            flow.bind(invocation, binding)
        _OPERATIONS[call.op](invocation)
    except flow.Unworkable as error:
        raise rollback.put_on_record(invocation, error.failure) from None


def _log(invocation: Invocation, result: str) -> None:
    call, journal = invocation.call, invocation.journal
    step = call.step or (call.external and call.external.step)
    details = {
        "step": step.name if step else call.name,
        "index": positions(invocation.index),
        "op": call.op,
        "attempt": invocation.attempt,
        "result": result,
        "trace": invocation.trace,
    }
    invocation.host.log({"saga": journal.saga, "run": journal.run, **{k: v for k, v in details.items() if v}})
    metrics.report(invocation.host, journal)
