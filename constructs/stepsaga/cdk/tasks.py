"""Converts CDK tasks to plain States Language for the compiler, with placeholders for values known only at deploy."""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import aws_cdk
from aws_cdk import Aws, Fn, Stack
from aws_cdk import aws_iam as iam
from aws_cdk import aws_stepfunctions as sfn

from stepsaga.cdk.escaping import json_escaped
from stepsaga.compiler import Compiled
from stepsaga.compiler.emit import INTEGRATION, INVOKE
from stepsaga.compiler.expressions import INPUT
from stepsaga.compiler.states import Json, states_in
from stepsaga.compiler.targets import redirected
from stepsaga.language.refs import IN_TASK
from stepsaga.protocol import wire

_TEXT_TOKEN = re.compile(r"(\$\{Token\[[^\]]+\]\})")
_LIST_TOKEN = "#{Token["
# CDK encodes a number that is not known yet as a double near -1.888e289.
_NUMBER_TOKEN = -1e289
# When a token is an object, jsii passes on only one of these strings, and the value is lost.
_LOST_TOKENS = ("<unresolved-token>", "<unresolved-lazy>")
# The first error of the retrier that CDK adds to every LambdaInvoke.
_CDKS_OWN_RETRY = "Lambda.ClientExecutionTimeoutException"


@cache
def policy_statements_of(task: sfn.State) -> list[iam.PolicyStatement]:
    """Return the IAM statements that a task needs.

    The result is cached because CDK lets a task join only one graph, and several sagas may use the task.
    """
    return sfn.StateGraph(task, "a saga").policy_statements


def _normalize(task: sfn.State, state: Json) -> Json:
    """Rewrite a task in the one form that the compiler and the simulator understand.

    The resource's partition becomes `aws`. `StateMachines` puts the real partition back.
    """
    resource = state.get("Resource", "").replace(f"arn:{Aws.PARTITION}:states:::", INTEGRATION)
    if resource.startswith(INTEGRATION):
        return {**(_numbers_as_text(state) if ":dynamodb:" in resource else state), "Resource": resource}
    # A task without arguments would be sent the state's whole input, which is the saga's own.
    arguments = state.get("Arguments", INPUT)
    # Named in full, CDK's large module of tasks is loaded only by an app that has a task.
    if not isinstance(task, aws_cdk.aws_stepfunctions_tasks.LambdaInvoke):
        return {**state, "Arguments": arguments}
    if "Output" in state:
        state["Output"] = redirected(state["Output"], r"\$states\.result\b", "$states.result.Payload")
    return {**state, "Resource": INVOKE, "Arguments": {"FunctionName": resource, "Payload": arguments}}


def _is_activity(task: sfn.State, state: Json) -> bool:
    invokes_activity = isinstance(task, aws_cdk.aws_stepfunctions_tasks.StepFunctionsInvokeActivity)
    return invokes_activity or ":activity:" in state.get("Resource", "")


def _numbers_as_text(value: Any) -> Any:
    """Convert refs in DynamoDB `N` values to text. DynamoDB takes numbers as text, but a ref gives a JSON number."""
    match value:
        case {"N": str(text)} if len(value) == 1 and IN_TASK.fullmatch(expression := text[2:-2].strip()):
            return {"N": f"{{% $string({expression}) %}}"}
        case dict():
            return {key: _numbers_as_text(inner) for key, inner in value.items()}
        case list():
            return [_numbers_as_text(inner) for inner in value]
    return value


def heartbeat_problems(compiled: Compiled) -> Iterator[str]:
    """Report each task whose heartbeat is not shorter than its timeout, as Step Functions requires it to be."""
    for name, state in states_in(compiled.definition):
        heartbeat = state.get("HeartbeatSeconds")
        if isinstance(heartbeat, int | float) and heartbeat >= (site := compiled.sites[name]).timeout:
            yield (
                f"the {site.role} of step {site.step!r} has a heartbeat of {heartbeat:g} s, which must be shorter than "
                f"its timeout of {site.timeout} s; lower heartbeat_timeout=, or raise the step's timeout"
            )


class TaskRenderer:
    """The `render` argument of `compile_saga`. It replaces each CDK token in a task with a placeholder.

    Leaving the tokens in the definition's text would make synthesis take ten times as long. After compiling,
    `substitutions` maps the placeholders to their tokens, and `problems` lists what cannot be deployed.

    Args:
        stack: The stack in which numbers and lists are resolved.
        express: Whether the tasks must also run on an Express state machine.
    """

    def __init__(self, stack: Stack, express: bool) -> None:
        self._stack = stack
        self._express = express
        self._placeholders: dict[str, str] = {}
        self._states: dict[sfn.State, Json] = {}
        self._task_path = ""
        self.substitutions: dict[str, str] = {}
        self.problems: list[str] = []

    def __call__(self, task: sfn.State) -> Json:
        if task not in self._states:
            self._task_path = task.node.path
            state = dict(task.to_state_json())
            if any(retrier["ErrorEquals"][0] != _CDKS_OWN_RETRY for retrier in state.get("Retry", ())):
                self._report("has add_retry, which would repeat it behind the journal's back; use the step's retry=")
            if self._express and _is_activity(task, state):
                self._report("is an Activity, which an Express machine cannot run; remove express=True")
            self._states[task] = self._replace_tokens(_normalize(task, state) if state.get("Type") == "Task" else state)
        return self._states[task]

    def _report(self, problem: str) -> None:
        self.problems.append(f"the task {self._task_path} {problem}")

    def _replace_tokens(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._replace_in_text(key): self._replace_tokens(inner) for key, inner in value.items()}
        if isinstance(value, list):
            if value and isinstance(value[0], str) and value[0].startswith(_LIST_TOKEN):
                return self._expand_list(value)
            return [self._replace_tokens(inner) for inner in value]
        if isinstance(value, str):
            if value in _LOST_TOKENS:
                self._report("has a token that is neither text nor a list; wrap it in Token.as_string(...)")
            if _TEXT_TOKEN.search(value) and sfn.JsonPath.is_encoded_json_path(value):
                return self._from_json_path(value)
            is_literal = "${" in value and not _TEXT_TOKEN.search(value) and not value.startswith("{%")
            return wire.quoted(value) if is_literal else self._replace_in_text(value)
        if isinstance(value, int | float) and value < _NUMBER_TOKEN:
            return self._resolve_now(float(value), int | float, "a number")
        return value

    def _from_json_path(self, token: str) -> str:
        """Translate a JSONPath, which a JSONata state would take for plain text."""
        # CDK itself uses "$" for the input of a StepFunctionsStartExecution that was given none.
        if (path := self._stack.resolve(token)) != "$":
            self._report(f"has the JSONPath {path!r}, which would be sent as text; use a ref or a JSONata expression")
        return INPUT

    def _replace_in_text(self, text: str) -> str:
        parts = _TEXT_TOKEN.split(text)
        if any("${" in part for part in parts[::2]):
            self._report("has '${' in a longer value, which CloudFormation would replace; in JSONata write '$' & '{'")
        parts[1::2] = map(self._placeholder, parts[1::2])
        return "".join(parts)

    def _placeholder(self, token: str) -> str:
        if token not in self._placeholders:
            name = f"Value_{len(self._placeholders) + 1}"
            self._placeholders[token], self.substitutions[name] = f"${{{name}}}", json_escaped(token)
        return self._placeholders[token]

    def _expand_list(self, token: list[str]) -> list[Any]:
        members = self._resolve_now(token, list, "a list") or []
        return [self._replace_tokens(m if isinstance(m, str) else Fn.select(i, token)) for i, m in enumerate(members)]

    def _resolve_now(self, token: Any, kind: Any, what: str) -> Any:
        if isinstance(value := self._stack.resolve(token), kind):
            return value
        self._report(f"has {what} that only a deploy knows, {json.dumps(value)}; give a constant, or pass it as text")
        return None
