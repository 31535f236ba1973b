"""Compiler: a call to an existing Lambda or an AWS task, between a claim and a record."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from stepsaga.compiler import states
from stepsaga.compiler.builder import Builder, Task, call_in, catch_first
from stepsaga.compiler.manifest import CONTROL, ExternalTarget, Site
from stepsaga.compiler.states import Block, State
from stepsaga.errors import Problem, SagaError
from stepsaga.language.plan import Call, StepNode
from stepsaga.language.refs import IN_TASK, from_label
from stepsaga.language.retry import seconds
from stepsaga.language.steps import External, Step
from stepsaga.protocol import signals, wire

# With nothing known about a function, it may run for as long as Lambda ordinarily allows.
_UNKNOWN_TIMEOUT = 900
_NOT_REDRIVEN = f"{states.REDRIVES} = $states.input.claim.redrives"
_IN_TIME = "$toMillis($states.context.State.EnteredTime) <= $states.input.claim.send_by"
_KEPT_FIELDS = ("Comment", "Resource", "Arguments", "Credentials", "HeartbeatSeconds")


def resolve_task(builder: Builder, node: StepNode, call: Call) -> Task:
    def report(message: str) -> None:
        builder.problems.append(Problem(node.step.where, f"step {node.name!r}: {message}"))

    bound = builder.bindings.get(call.name) if isinstance(call.target, External) else call.target
    target = ExternalTarget(f"External_{call.name}", bound, hasattr(bound, "to_state_json"))
    if builder.externals.setdefault(call.name, target).bound is not bound:
        report(f"two different targets are called {call.name!r}; rename one")
    if not target.is_task:
        duration = getattr(bound, "timeout", None)
        own = seconds(duration.to_seconds()) if duration and not duration.is_unresolved() else None
        timeout = call.timeout or (own and own + 10) or _UNKNOWN_TIMEOUT
        arguments = {"FunctionName": f"${{{target.placeholder}}}", "Payload": "{% $states.input.claim.payload %}"}
        state: State = {"Resource": states.INVOKE, "Arguments": arguments}
        return Task(state, "{% $states.result.Payload %}", timeout, max(timeout, own or 0), {}, takes_payload=True)

    rendered = builder.render(bound)
    if rendered.get("Type") != "Task" or rendered.get("QueryLanguage") != "JSONata":
        report("its task is not a JSONata task; create it with the class's .jsonata(...) method")
    if rendered.keys() & {"Catch", "Next", "Assign"}:
        report("its task has add_catch, next or assign; the saga does the wiring, so remove them")
    # To a task, the state's input is the step's payload.
    plain = json.loads(json.dumps(rendered, default=str))
    rendered = states.redirected(plain, r"\$states\.input\b(?!\.claim\.refs)", "$states.input.claim.payload")
    if _formats_a_ref(rendered):
        report("a ref is formatted into a longer string; use it as a whole value, or build the text in a step")
    refs = {}
    for label in dict.fromkeys(IN_TASK.findall(json.dumps(rendered))):
        try:
            assert call.scope is not None
            refs[label] = call.scope.find(from_label(label))[0]
        except SagaError as error:
            report(str(error))
    state = {"Resource": "", **{key: rendered[key] for key in _KEPT_FIELDS if key in rendered}}
    own = rendered["TimeoutSeconds"] if isinstance(rendered.get("TimeoutSeconds"), int) else None
    if ".sync" in state["Resource"] and not (call.timeout or own):
        report("a .sync job needs timeout=, which says how long a rollback must wait for it")
    wrapped = state["Resource"].endswith(":lambda:invoke")
    result = rendered.get("Output", "{% $states.result.Payload %}" if wrapped else "{% $states.result %}")
    timeout = call.timeout or own or _UNKNOWN_TIMEOUT
    return Task(state, result, timeout, timeout, refs, takes_payload=rendered != plain)


def _formats_a_ref(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_formats_a_ref, value.values() if isinstance(value, dict) else value))
    whole = isinstance(value, str) and value.startswith("{%") and value.endswith("%}") and value.count("{%") == 1
    return isinstance(value, str) and IN_TASK.search(value) is not None and not whole


def can_record(state: State | None, node: StepNode) -> bool:
    """Whether the state after an external call can record it too, which saves a transition."""
    if not state or state.get("Resource") != states.INVOKE or "settles" in call_in(state):
        return False
    # Only the control function holds predicates.
    return not any(test and test.function for test in (node.rejected_when, node.failed_when))


def bracket(
    builder: Builder,
    block: Block,
    node: StepNode,
    call: Call,
    rules: wire.StepRules,
    *,
    label: str,
    recorder: str,
    catchers: Callable[[], Sequence[State]],
    **entry: Any,
) -> str:
    """Add claim, call and retry loop, and make the invocation `recorder` record a success. Returns the claim."""
    step, undo = node.step, call is node.compensation
    assert isinstance(step, Step)
    task = builder.tasks[node.name, undo]
    rules = rules.model_copy(update={"job": builder.tasks[node.name, False].is_job, "repeatable": step.idempotent})
    lower = label if not undo else f"u{label[1:]}"
    begin, name, review, wait, again = map(
        builder.names.new, (f"Begin {lower}", label, f"Review {lower}", f"Wait to retry {lower}", f"Retry {lower}")
    )
    builder.sites[name] = Site(node.name, "compensation" if undo else "action", call.name, True, task.timeout)
    done = states.catch(states.names(signals.Done), recorder)

    def judging(state: State | None) -> wire.ExternalCall:
        function = builder.function_in(state) if state else builder.functions[CONTROL]
        return wire.ExternalCall(
            step=rules,
            undo=undo,
            returns=builder.shape(node.returns, function)
            if not undo and node.returns not in (Any, type(None))
            else None,
            rejects=step.rejects,
            rejected_when=builder.test(node.rejected_when) if node.rejected_when else None,
            failed_when=builder.test(node.failed_when) if node.failed_when else None,
        )

    payload = call.arguments["payload"] if task.takes_payload else None
    claiming = wire.ExternalCall(step=rules, undo=undo, lease=task.lease, payload=payload, refs=task.refs)
    for claim in (begin, again):
        block[claim] = builder.invoke("begin", name, [done, *catchers()], external=claiming, **entry)

    kept = {key: f"{{% $states.input.{key} %}}" for key in ("carry", "index")}
    claimed = {key: f"{{% $states.input.claim.{key} %}}" for key in ("step", "v")}
    ended: State = {**kept, "claim": claimed}
    raised = {
        **ended,
        "raised": f"{{% {states.caught(node.name, 0)} %}}",
        "too_late": f"{{% {_NOT_REDRIVEN} and $not({_IN_TIME}) %}}",
    }
    block[name] = {
        "Type": "Task",
        **task.state,
        # After a redrive or a long delay the claim no longer holds, and the run may have been compensated.
        "TimeoutSeconds": f'{{% {_NOT_REDRIVEN} and {_IN_TIME} ? {task.timeout} : $error("stale claim") %}}',
        "Output": {**ended, "result": task.result},
        "Catch": [states.catch([error], review, raised) for error in (states.TOO_LARGE, states.EVERYTHING)],
        "Next": recorder,
    }
    retry = call.retry
    backoff = wire.Backoff(
        interval=seconds(retry.interval), rate=retry.backoff, cap=retry.longest_delay, jitter=retry.jitter
    )
    reviewing = judging(None).model_copy(update={"backoff": backoff})
    block[review] = builder.invoke(
        "review", wait, [done, *catchers()], external=reviewing, final=entry.get("final", ())
    )
    block[wait] = states.pause(again)

    settles = judging(block[recorder]).model_dump(mode="json", exclude_defaults=True)
    call_in(block[recorder])["settles"] = wire.quoted(settles)
    catch_first(block[recorder], states.catch(states.names(signals.Unsettled), review))
    return begin
