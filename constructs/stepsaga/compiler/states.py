"""Compiler: the pieces of States Language that the rest is built from."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_core import to_json

from stepsaga.language.retry import Retry, seconds
from stepsaga.protocol import signals

State = dict[str, Any]
Block = dict[str, State]
"""The states of the machine, of one branch or of one loop body."""

INVOKE = "arn:aws:states:::lambda:invoke"
INPUT = "{% $states.input %}"
# Adding 0 gives a number even if the context has no count, as on Express.
REDRIVES = "$sum([0, $states.context.Execution.RedriveCount])"
EVERYTHING = "States.ALL"
# The guide says that States.ALL does not catch this, and recordings show that it does. Naming it suits both.
TOO_LARGE = "States.DataLimitExceeded"

COMPLETED = ""
"""Not a state, which would cost a transition: the invocation that completes the run ends the execution."""
COMPENSATED, STUCK, DECLINED = "Compensated", "Stuck", "Declined"
ROLL_BACK, FINISH = "Roll back", "Close as compensated"

# Nothing ran, or the journal will tell whether it did, so these spend none of the user's attempts.
_PASSING = [
    signals.Unavailable.__name__,
    "Lambda.TooManyRequestsException",
    "Lambda.ServiceException",
    "Lambda.AWSLambdaException",
    "Lambda.SdkClientException",
]
_LONGEST_NAME = 80
_QUOTED = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`"""


class Names:
    """State names are unique across the whole machine."""

    def __init__(self, *reserved: str) -> None:
        self._taken = set(reserved)

    def new(self, label: str) -> str:
        name, number = label[:_LONGEST_NAME], 1
        while name in self._taken:
            number += 1
            name = f"{label[: _LONGEST_NAME - 6]} {number}"
        self._taken.add(name)
        return name


def names(*kinds: type[Exception]) -> list[str]:
    return [kind.__name__ for kind in kinds]


def retriers(retry: Retry, final: Sequence[str], *, lease: int, patient: bool) -> list[State]:
    """For one of our handlers. `lease` is the longest that another attempt may keep it waiting."""
    last = {
        "ErrorEquals": [EVERYTHING],
        "MaxAttempts": retry.attempts - 1,
        "IntervalSeconds": seconds(retry.interval),
        "BackoffRate": retry.backoff,
        "MaxDelaySeconds": retry.longest_delay,
    }
    if retry.jitter:
        last["JitterStrategy"] = "FULL"
    return [
        {"ErrorEquals": list(final), "MaxAttempts": 0},
        waiting(signals.Busy, lease, times=retry.attempts),
        {
            "ErrorEquals": _PASSING,
            "MaxAttempts": 12 if patient else 6,
            "MaxDelaySeconds": 300,
            "JitterStrategy": "FULL",
        },
        last,
    ]


def waiting(error: type[Exception], span: int, times: int = 1, polls: int = 30) -> State:
    """A retrier that outlasts `span` seconds, `times` over. It has no jitter, which could shorten it."""
    cap = max(-(-span // polls), 2)
    attempts = cap.bit_length() + (polls + 2) * times
    return {"ErrorEquals": names(error), "IntervalSeconds": 2, "MaxAttempts": attempts, "MaxDelaySeconds": cap}


def caught(step: str | None, depth: int) -> str:
    """An expression for what a Catch saw. It cannot fail, whatever the error lacks."""
    fields = [f'"step": {json.dumps(step)}'] if step else []
    fields += ['"index": $states.input.index'] if depth else []
    fields += ['"Error": $states.errorOutput.Error', '"Cause": $substring($string($states.errorOutput.Cause), 0, 3000)']
    return "{" + ", ".join(fields) + "}"


def catch(errors: Sequence[str], target: str, output: Any = INPUT) -> State:
    return {"ErrorEquals": list(errors), "Output": output, "Next": target}


def catch_failure(errors: Sequence[str], target: str, step: str | None, depth: int, key: str = "error") -> State:
    """Add the error to the state's input. It replaces none of the data that the rollback needs."""
    return catch(errors, target, f'{{% $merge([$states.input, {{"{key}": {caught(step, depth)}}}]) %}}')


def catch_halt(errors: Sequence[str], target: str, step: str | None, depth: int) -> State:
    """The first compensation to give up is the one that is reported."""
    return catch(errors, target, f'{{% $merge([{{"halted": {caught(step, depth)}}}, $states.input]) %}}')


def choice(rules: Sequence[tuple[str, str]], default: str) -> State:
    choices = [{"Condition": f"{{% {condition} %}}", "Next": target} for condition, target in rules]
    return {"Type": "Choice", "Choices": choices, "Default": default}


def pause(target: str) -> State:
    return {"Type": "Wait", "Seconds": "{% $states.input.seconds %}", "Next": target}


def loop(body: State, max_concurrency: int, distributed: bool) -> State:
    """A Map over the item numbers that the state before it listed."""
    mode = {"Mode": "DISTRIBUTED", "ExecutionType": "STANDARD"} if distributed else {"Mode": "INLINE"}
    return {
        "Type": "Map",
        "Items": "{% $states.input.items %}",
        "ItemSelector": {
            "carry": "{% $states.input.carry %}",
            "index": '{% $states.input.index & $string($states.context.Map.Item.Value) & "#" %}',
        },
        "MaxConcurrency": max_concurrency,
        "ItemProcessor": {"ProcessorConfig": mode, **body},
    }


def redirected(value: Any, old: str, new: str) -> Any:
    """With `new` for the pattern `old` wherever an expression reads it. Text that only looks like that stays."""
    if isinstance(value, dict):
        return {key: redirected(inner, old, new) for key, inner in value.items()}
    if isinstance(value, list):
        return [redirected(inner, old, new) for inner in value]
    if isinstance(value, str) and value.startswith("{%") and value.endswith("%}"):
        return re.sub(f"({_QUOTED})|{old}", lambda found: found[1] or new, value)
    return value


def as_text(definition: State) -> str:
    """As it is deployed."""
    return to_json(definition, ensure_ascii=True).decode()


def states_in(machine: State) -> Iterator[tuple[str, State]]:
    """Every state of a definition by name, those in branches and loop bodies included."""
    for name, state in machine["States"].items():
        yield name, state
        for inner in state.get("Branches", ()) or filter(None, [state.get("ItemProcessor")]):
            yield from states_in(inner)


def _targets(state: State) -> Iterator[str]:
    for holder in (*state.get("Choices", ()), state):
        if "Next" in holder:
            yield holder["Next"]
    if "Default" in state:
        yield state["Default"]


def assemble(block: Block, start: str) -> State:
    """The states that can be reached, in reading order: each path to its end, then what its errors lead to."""
    ordered: Block = {}
    queue = [start]
    for origin in queue:
        path = [origin]
        while path:
            if (name := path.pop()) not in ordered:
                ordered[name] = block[name]
                path += reversed(list(_targets(block[name])))
                queue += [catcher["Next"] for catcher in block[name].get("Catch", ())]
    return {"StartAt": start, "States": ordered}


def assemble_branch(block: Block, start: str, done: str) -> State:
    """As `assemble`, with each invocation that leads to the Succeed state `done` ending the branch itself."""
    for state in block.values():
        if state.get("Next") == done and state.get("Resource") == INVOKE and "call" in state["Arguments"]["Payload"]:
            del state["Next"]
            output = json.dumps(block[done]["Output"]).replace("$states.input", "$states.result.Payload")
            state.update(End=True, Output=json.loads(output))
    return assemble(block, start)
