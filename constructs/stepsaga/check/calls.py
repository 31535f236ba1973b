"""Check: the faults at an invocation and at a user's function, and the watch that is kept on the function."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from stepsaga.check.evidence import Call
from stepsaga.check.kinds import LASTING, Family, Offer, detail_of, sort_of
from stepsaga.check.stage import Doing
from stepsaga.check.subject import Described
from stepsaga.journal.journal import Journal
from stepsaga.journal.values import Values
from stepsaga.language.plan import Predicate
from stepsaga.local import faults
from stepsaga.local.dispatch import Dispatch
from stepsaga.local.faults import Fault, Proceed
from stepsaga.local.trace import Attempt
from stepsaga.protocol.failure import label_of

if TYPE_CHECKING:
    from stepsaga.check.world import SweptWorld

_AS_IN_A_SCRIPT: dict[str, Fault] = {
    "Throttle": faults.Throttle(),
    "LostReply": faults.LostReply(),
    "Late": faults.Late(),
    "JustLate": faults.Late(by=0),
    "Unreachable": faults.Late(),
    "Duplicate": faults.Duplicate(),
    "LateDuplicate": faults.Duplicate(after=3_600),
    "CrashBeforeEffect": faults.CrashBeforeEffect(),
    "CrashAfterEffect": faults.CrashAfterEffect(),
    "Timeout": faults.Timeout(),
    "StopInFlight": faults.Stop(),
}
_DELIVERIES = ("LostReply", "Late", "Duplicate")
_AT_PARTICIPANT = Offer(_DELIVERIES, ("Throttle",), ("JustLate", "LateDuplicate", "Unreachable"))
_AT_EXTERNAL = Offer(("Throttle", "LostReply", "Late"))
_AT_CONTROL = Offer(_DELIVERIES, (), ("Throttle", "JustLate", "LateDuplicate"))
# The timeout of this state is the wait for the reply, which NoReply runs out.
_AT_LISTENER = Offer(("LostReply", "Duplicate"), (), ("Throttle", "LateDuplicate"))


@dataclass(frozen=True)
class _Around(Fault):
    run: Callable[[Dispatch, Proceed], Any]

    def __call__(self, dispatch: Dispatch, proceed: Proceed) -> Any:
        return self.run(dispatch, proceed)


def _strike(world: SweptWorld, family: Family, dispatch: Dispatch, offer: Offer) -> str | None:
    site, stage = dispatch.site, world.stage
    if site is None:
        name, step = f"state {label_of(dispatch.state, dispatch.index)}", step_of(dispatch)
        return stage.meet(family, name, offer, "state", step, dispatch.index)
    name = ("" if site.role == "action" else "undo ") + label_of(site.step, dispatch.index)
    kind = stage.meet(family, name, offer, site.role, site.step, dispatch.index)
    if kind and sort_of(kind) in LASTING:
        stage.lasting[family, name] = kind
    return kind or stage.lasting.get((family, name))


def step_of(dispatch: Dispatch) -> str:
    """The step that a state belongs to, if any."""
    if dispatch.site:
        return dispatch.site.step
    call = dispatch.arguments["Payload"]["call"]
    name: str = (call.get("external") or call.get("settles") or call).get("step", {}).get("name", "")
    return name


def at_delivery(world: SweptWorld, dispatch: Dispatch) -> Fault | None:
    if dispatch.site:
        offer = _AT_EXTERNAL if dispatch.is_external else _AT_PARTICIPANT
    else:
        offer = _AT_LISTENER if dispatch.resource.endswith("waitForTaskToken") else _AT_CONTROL
        dispatch.timeout = dispatch.function.timeout if dispatch.function else 0
    kind = _strike(world, "delivery", dispatch, offer)
    if kind is None:
        return None

    def deliver(proceed: Proceed) -> Any:
        world.clock.doing = Doing(dispatch)
        return proceed()

    def disturb(dispatch: Dispatch, proceed: Proceed) -> Any:
        if dispatch.site:
            world.trace(dispatch.run).attempts[-1].fault = kind
        return _AS_IN_A_SCRIPT[kind](dispatch, partial(deliver, proceed))

    return _Around(disturb)


@lru_cache(maxsize=1_024)
def _offer(step: Described, is_action: bool) -> Offer:
    paired = ["Reject"] if not step.external or step.external.rejects else []
    if is_action:
        paired += [f"Raise({name})" for name in step.caught]
    paired += ["Fail", "CrashBeforeEffect", "CrashAfterEffect", "StopInFlight"]
    if is_action:
        paired += ["FailAfterEffect", "CancelInFlight"]
    if step.external and (step.repeatable or not is_action):
        paired.append("Duplicate")
    return Offer(tuple(paired), ("Timeout",), ("ErrorAfterEffect",))


def at_call(world: SweptWorld, dispatch: Dispatch) -> Fault:
    site, evidence = dispatch.site, world.evidence
    assert site is not None
    step, attempts = world.subject.steps[site.step], world.trace(dispatch.run).attempts
    position, began, kind = len(attempts), evidence.next_moment(), None
    # An external call that is late has used up the timeout on which the promises rest.
    if dispatch.run == world.key and not (dispatch.is_external and dispatch.disturbed):
        kind = _strike(world, "call", dispatch, _offer(step, site.role == "action"))

    def disturb(dispatch: Dispatch, proceed: Proceed) -> Any:
        attempts[position].fault = kind
        watched = partial(_watch, world, dispatch, attempts[position], began, proceed)
        return _suffer(world, dispatch, step, kind, watched) if kind else watched()

    return _Around(disturb)


def _suffer(world: SweptWorld, dispatch: Dispatch, step: Described, kind: str, proceed: Proceed) -> Any:
    match sort_of(kind):
        case "Reject":
            raise world.subject.error(step, step.external.rejects[0] if step.external else "Rejected")
        case "Raise":
            raise world.subject.error(step, detail_of(kind))
        case "Fail":
            raise world.subject.error(step, "InjectedError")
        case "FailAfterEffect" | "ErrorAfterEffect":
            with suppress(Exception):
                proceed()
            raise world.subject.error(step, "InjectedError")
        case "Duplicate":
            result = proceed()
            with suppress(Exception):
                proceed()
            return result
        case "CancelInFlight":
            world.clock.spawn(world.cancel)
            world.clock.sleep(min(5, dispatch.time_left / 2))
            return proceed()
        case "StopInFlight" if world.is_express(dispatch.execution):
            dispatch.execution.time_out()
    return _AS_IN_A_SCRIPT[kind](dispatch, proceed)


def _watch(world: SweptWorld, dispatch: Dispatch, attempt: Attempt, began: int, proceed: Proceed) -> Any:
    evidence, step = world.evidence, world.subject.steps[attempt.step]
    call = Call(attempt, began, evidence.next_moment(), dispatch.release.name)
    world.clock.doing = Doing(dispatch, None if step.external else call)
    evidence.called(call) if dispatch.run == world.key else evidence.rival_calls.append(call)
    try:
        result = proceed()
    except Exception as error:
        call.raised, call.failed, call.rejected = error, True, step.is_rejection(error)
        raise
    finally:
        evidence.on_effect(call)
    if step.external:
        call.rejected = _says(world, dispatch, step.node.rejected_when, result)
        call.failed = call.rejected or _says(world, dispatch, step.node.failed_when, result)
    return result


def _says(world: SweptWorld, dispatch: Dispatch, test: Predicate | None, reply: Any) -> bool:
    """Judge a stub's reply as the description does, even if the runtime never gets to see it."""
    if test is None:
        return False
    journal = Journal(world.undisturbed, world.subject.saga.name, dispatch.run)
    values = Values(journal, "".join(f"{i}#" for i in dispatch.index))
    values.reply = to_json(reply, by_alias=True).decode()
    try:
        if test.function:
            return bool(test.function(**values.arguments(test.function, test.arguments)))
        return values.holds(test.test or {})
    except Exception:  # A user's predicate may raise anything. The runtime then fails the step.
        return False
