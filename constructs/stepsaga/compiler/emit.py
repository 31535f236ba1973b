"""Compiler: the last stage, which writes typed states as States Language. Nothing changes the JSON afterwards."""

import math
from functools import cache, lru_cache
from typing import Any

from pydantic_core import to_json

from stepsaga.compiler import states
from stepsaga.compiler.expressions import INPUT, REDRIVES, REPLY, SECONDS, from_input, is_signal, template
from stepsaga.compiler.states import COMPLETED, Block, Catcher, Invoke, Json, Retrier, State
from stepsaga.protocol import signals
from stepsaga.protocol.operations import SendDeadLetter, WordOperation
from stepsaga.protocol.wire import quoted

INTEGRATION = "arn:aws:states:::"
INVOKE = f"{INTEGRATION}lambda:invoke"
_REDRIVES = template(REDRIVES)


def emit(comment: str, machine: Block, partition: str = "aws") -> Json:
    """Return the definition of a state machine.

    Args:
        comment: The machine's comment.
        machine: Its top-level states.
        partition: The partition in the ARNs of service integrations, or a placeholder for it.
    """
    return {"Comment": comment, "QueryLanguage": "JSONata", **_block(machine, partition)}


def as_text(definition: Json) -> str:
    """Return `definition` as it is deployed."""
    text = to_json(definition)  # Escaping takes twice as long, and few definitions need it.
    return (text if text.isascii() else to_json(definition, ensure_ascii=True)).decode()


def _block(block: Block, partition: str) -> Json:
    """Emit the states that can be reached: each path to its end, and then the paths that its errors lead to."""
    emitted: Json = {}
    origins = [block.start]
    for origin in origins:
        path = [origin]
        while path:
            if (name := path.pop()) != COMPLETED and name not in emitted:
                state = block.states[name]
                if isinstance(state, Invoke):
                    emitted[name] = _invoke(state, end := _branch_end(state, block), partition)
                    path += () if end else (state.next,)
                else:
                    emitted[name] = _state(state, partition)
                    path += reversed(state.exits)
                for catcher in state.catchers if isinstance(state, states.Catching) else ():
                    origins.append(catcher.next)
    return {"StartAt": block.start, "States": emitted}


def _branch_end(state: Invoke, block: Block) -> states.Succeed | None:
    """Return the Succeed state that an invocation stands in for, if it is the last of its branch."""
    following = None if state.waits_for_token else block.states.get(state.next)
    return following if isinstance(following, states.Succeed) else None


def _state(state: State, partition: str) -> Json:
    """Emit any state but an invocation."""
    body: Json = {}
    match state:
        case states.Wait():
            body = {"Type": "Wait", "Seconds": SECONDS, "Next": state.next}
        case states.ExternalTask():
            body = {"Type": "Task", "Resource": _in_partition(state.resource, partition), **state.fields}
            body |= {"TimeoutSeconds": state.timeout, "Output": state.output}
        case states.Parallel():
            branches = [_block(branch, partition) for branch in state.branches]
            body = {"Type": "Parallel", "Branches": branches, "Output": state.output}
        case states.Map():
            body = _map(state, partition)
        case states.Choice():
            choices = [{"Condition": template(condition), "Next": target} for condition, target in state.rules]
            body = {"Type": "Choice", "Choices": choices, "Default": state.default}
        case states.Succeed():
            body = {"Type": "Succeed", "Output": state.output("$states.input")}
        case states.Fail():
            body = {"Type": "Fail", "Error": state.error, "Cause": state.cause}
    if isinstance(state, states.Catching):
        body |= {"Catch": _catch(state.catchers, None), "Next": state.next}
    return {"Comment": state.comment, **body}


def _invoke(state: Invoke, end: states.Succeed | None, partition: str) -> Json:
    """Emit a Task that names its function's ARN as its resource, so that its result is the function's reply."""
    start = _start_of_run(state)
    task: Json = {
        "Comment": _comment(state),
        "Type": "Task",
        "Resource": f"${{{state.function}}}",
        "Arguments": _event(state, start),
        "TimeoutSeconds": SECONDS if state.waits_for_token else state.timeout,
    }
    if state.waits_for_token:
        task |= _through_integration(task, f"{INVOKE}.waitForTaskToken", partition, INPUT)
    elif isinstance(state.operation, SendDeadLetter):
        # Clients of every release look for the deployment under `Arguments.Payload`.
        task |= _through_integration(task, INVOKE, partition, template(REPLY))
    elif end:
        task["Output"] = end.output("$states.result")
    task["Retry"] = [{"ErrorEquals": [*each.errors], **_retry_settings(each)} for each in _retriers(state)]
    task["Catch"] = _catch(state.catchers, start)
    if end or state.next == COMPLETED:
        task["End"] = True
    else:
        task["Next"] = state.next
    return task


def _through_integration(task: Json, integration: str, partition: str, output: str) -> Json:
    """Return the fields by which a task reaches its function through a service integration instead."""
    arguments = {"FunctionName": task["Resource"], "Payload": task["Arguments"]}
    return {"Resource": _in_partition(integration, partition), "Arguments": arguments, "Output": output}


def _comment(state: Invoke) -> str:
    operation = state.operation
    if not (state.opens or operation.settles or operation.binds or operation.ends):
        return state.comment
    sentences = [
        "Opens the run." if state.opens else "",
        f"Records the call for {operation.settles.step.name}." if operation.settles else "",
        f"Stores '{operation.binds.name}'." if operation.binds else "",
        state.comment,
        "Completes the run." if operation.ends else "",
    ]
    return " ".join(filter(None, sentences))


def _event(state: Invoke, start: Json | None) -> Json:
    """Return the template of the Lambda event that `runtime.handler` is given."""
    event = {"call": quoted(state.operation.data()), "state": start or INPUT, "redrives": _REDRIVES}
    if state.counts_retries:
        event["retries"] = template("$states.context.State.RetryCount")
    if state.names_execution or state.waits_for_token:
        event["execution"] = template("$states.context.Execution.Id")
    if state.names_machine:
        event["machine"] = template("$states.context.StateMachine.Id")
    if state.waits_for_token:
        event["token"] = template("$states.context.Task.Token")
    return event


def _start_of_run(state: Invoke) -> Json | None:
    """Return what the first state has in place of an input, or None for any other state.

    Anyone who can start an execution writes its input, so that is kept apart from all that a handler trusts.
    """
    if state.opens is None:
        return None
    address, opening = state.opens
    return {
        **({"began": template("$states.context.Execution.StartTime")} if address.parks else {}),
        "start": INPUT,
        "execution": template("$states.context.Execution.Name"),
        "address": quoted(address.data()),
        "open": quoted(opening.data()),
    }


def _retriers(state: Invoke) -> list[Retrier]:
    if not state.last_retrier.retries:
        return state.patient_retriers
    caught = [error for catcher in state.catchers for error in catcher.errors]
    decides = isinstance(state.operation, WordOperation) or state.operation.binds is not None
    return [_never_retried(tuple(caught), state.final, decides), *state.patient_retriers, state.last_retrier]


@lru_cache(maxsize=256)
def _never_retried(caught: tuple[str, ...], final: tuple[str, ...], decides: bool) -> Retrier:
    """The first retrier that matches decides, so this one keeps the last from matching these errors."""
    errors = [*filter(is_signal, caught), *final, *(states.error_names(signals.DecisionFailed) if decides else ())]
    return Retrier(tuple(dict.fromkeys(errors)), 0)


@lru_cache(maxsize=256)
def _retry_settings(retrier: Retrier) -> Json:
    """Leave out each setting that is the default, and a cap that the delays never reach."""
    _, retries, interval, backoff, max_delay, jitter = retrier
    written: Json = {"MaxAttempts": retries}
    if interval != 1:
        written["IntervalSeconds"] = interval
    if backoff != 2:
        written["BackoffRate"] = int(backoff) if backoff % 1 == 0 else backoff
    # These are logarithms, because the last of thousands of delays would overflow.
    if max_delay and math.log(interval) + (retries - 1) * math.log(backoff) > math.log(max_delay):
        written["MaxDelaySeconds"] = max_delay
    if jitter:
        written["JitterStrategy"] = "FULL"
    return written


def _catch(catchers: list[Catcher], start: Json | None) -> list[Json]:
    return [
        {"ErrorEquals": [*each.errors], "Output": each.output or _caught_input(each, start), "Next": each.next}
        for each in catchers
    ]


def _caught_input(catcher: Catcher, start: Json | None) -> Any:
    """Return the template of the state's input, with what the catcher adds to it."""
    if start:
        # The first state may have failed before it opened the run, and the next one must then be able to.
        return start | ({catcher.adds[0]: template(catcher.adds[1])} if catcher.adds else {})
    if not catcher.adds:
        return INPUT
    name, expression = catcher.adds
    added = f"{{'{name}':{expression}}}"
    return template(f"$merge([{added},$states.input])" if catcher.keeps_first else f"$merge([$states.input,{added}])")


def _map(state: states.Map, partition: str) -> Json:
    mode = {"Mode": "DISTRIBUTED", "ExecutionType": "STANDARD"} if state.distributed else {"Mode": "INLINE"}
    index = template("$states.input.index & $string($states.context.Map.Item.Value) & '#'")
    return {
        "Type": "Map",
        "Items": template("$states.input.items"),
        "ItemSelector": {**from_input("carry"), "index": index},
        "MaxConcurrency": state.max_concurrency,
        "ItemProcessor": {"ProcessorConfig": mode, **_block(state.body, partition)},
        "Output": state.output,
    }


@cache
def _in_partition(resource: str, partition: str) -> str:
    is_integration = resource.startswith(INTEGRATION)
    return f"arn:{partition}:states:::{resource.removeprefix(INTEGRATION)}" if is_integration else resource
