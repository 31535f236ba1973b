"""Doctor: the definition of the throwaway state machines.

An execution's input names the one state to try as `state`. Each of those uses Step Functions in a way that a compiled
saga does. The execution's output has the task's `result`, or the `error` that was caught and the `catcher` that did so.
"""

from typing import Any

State = dict[str, Any]

CALL = "Call"
CALL_BY_ARN = "Call by the function's ARN"
CALL_WITH_CATCH_ALL = "Call with only a catch-all"
CALL_WITH_CONTEXT = "Call with the context"
GUARDED_CALL = "Call behind a timeout expression"
CALLBACK = "Callback"
DISTRIBUTED_CALLBACK = "Callback in a Distributed Map"
FAIL = "Fail"

RETRIED, CAUGHT = "Saga.Busy", "Saga.Done"
TOO_LARGE, EVERYTHING = "States.DataLimitExceeded", "States.ALL"
EXECUTION_SECONDS = 90
"""An execution ends by itself after this long, so one that is left running cannot hold up the stack's deletion."""

REDRIVES = "$sum([0, $states.context.Execution.RedriveCount])"
ENTERED = "$toMillis($states.context.State.EnteredTime)"
_TASK_SECONDS = 30
_INVOKE = "arn:aws:states:::lambda:invoke"
_END = "End"


def definition(function: str, *, express: bool) -> State:
    """Return the definition of one of the two state machines.

    Args:
        function: The ARN of the Lambda function that its tasks call.
        express: Whether it is for the Express machine, which cannot have callbacks or a Distributed Map.
    """
    context = {"redrives": f"{{% {REDRIVES} %}}", "entered": f"{{% {ENTERED} %}}", "now": "{% $millis() %}"}
    with_context = _task(function, [EVERYTHING], context=context)
    with_context["Catch"][0]["Output"]["entered"] = f"{{% {ENTERED} %}}"
    states = {CALL_WITH_CONTEXT: with_context}
    if express:
        # An Express execution cannot be described, so a second call tells the table of an error that was caught.
        with_context["Catch"][0].update(
            Output='{% $merge([$states.input, {"error": $states.errorOutput.Error}]) %}', Next=CALL
        )
        states[CALL] = _task(function, [EVERYTHING], context={"error": "{% $states.input.error %}"})
    else:
        guard = f'{{% {REDRIVES} = 0 and $states.input.allowed ? {_TASK_SECONDS} : $error("stale claim") %}}'
        retrier = {"ErrorEquals": [RETRIED], "MaxAttempts": 1, "IntervalSeconds": 1}
        states |= {
            CALL: _task(function, [TOO_LARGE, EVERYTHING]),
            CALL_BY_ARN: {**_by_arn(_task(function, [CAUGHT, EVERYTHING])), "Retry": [retrier]},
            CALL_WITH_CATCH_ALL: _task(function, [EVERYTHING]),
            GUARDED_CALL: {**_task(function, [EVERYTHING]), "TimeoutSeconds": guard},
            CALLBACK: _callback(function, _END),
            DISTRIBUTED_CALLBACK: _distributed_callback(function),
            FAIL: {"Type": "Fail", "Error": "Saga.Compensated", "Cause": "{% $states.input.cause %}"},
        }
    choices = [{"Condition": f'{{% $states.input.state = "{name}" %}}', "Next": name} for name in states]
    return {
        "Comment": "A throwaway state machine of stepsaga doctor",
        "QueryLanguage": "JSONata",
        "TimeoutSeconds": EXECUTION_SECONDS,
        "StartAt": "Choose",
        "States": {
            "Choose": {"Type": "Choice", "Choices": choices},
            **states,
            _END: {"Type": "Succeed", "Output": f'{{% $merge([$states.input, {{"ended": {ENTERED}}}]) %}}'},
        },
    }


def _task(function: str, catches: list[str], then: str = _END, **payload: Any) -> State:
    caught = "{% $states.errorOutput.Error %}"
    return {
        "Type": "Task",
        "Resource": _INVOKE,
        "Arguments": {"FunctionName": function, "Payload": {"input": "{% $states.input %}", **payload}},
        "TimeoutSeconds": _TASK_SECONDS,
        "Output": {"result": "{% $states.result.Payload %}"},
        "Catch": [
            {"ErrorEquals": [name], "Output": {"catcher": name, "error": caught}, "Next": then} for name in catches
        ],
        "Next": then,
    }


def _by_arn(task: State) -> State:
    """A saga calls its own functions in this way, and the user's through the integration."""
    function, event = task["Arguments"]["FunctionName"], task["Arguments"]["Payload"]
    return {**task, "Resource": function, "Arguments": event, "Output": {"result": "{% $states.result %}"}}


def _callback(function: str, then: str) -> State:
    task = _task(function, [CAUGHT, EVERYTHING], then, token="{% $states.context.Task.Token %}")
    return {**task, "Resource": f"{_INVOKE}.waitForTaskToken", "Output": {"result": "{% $states.result %}"}}


def _distributed_callback(function: str) -> State:
    return {
        "Type": "Map",
        "Items": "{% [$states.input] %}",
        "ItemProcessor": {
            "ProcessorConfig": {"Mode": "DISTRIBUTED", "ExecutionType": "STANDARD"},
            "StartAt": "Child's callback",
            "States": {"Child's callback": _callback(function, "Child's end"), "Child's end": {"Type": "Succeed"}},
        },
        "Output": "{% $states.result[0] %}",
        "Next": _END,
    }
