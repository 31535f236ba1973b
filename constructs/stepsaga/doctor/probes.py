"""Doctor: runs executions on the throwaway stack, and collects what happened in them."""

import json
import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from botocore.exceptions import ClientError

from stepsaga.doctor.definition import CALL, EXECUTION_SECONDS
from stepsaga.doctor.waiting import Inconclusive, wait_for
from stepsaga.journal.aws_errors import code_of

T = TypeVar("T")
Json = dict[str, Any]

REDRIVE_PAUSE_SECONDS = 2
_PATIENCE_SECONDS = EXECUTION_SECONDS + 30
# Long enough for the execution to be stopped meanwhile, and shorter than the function's timeout.
_SLOW_CALL_SECONDS = 15


@dataclass(frozen=True)
class Observation:
    """What happened in one execution.

    Args:
        name: The execution's name.
        status: The status in which it ended.
        output: Its output, which `definition` describes. It is empty unless the execution succeeded.
        uncaught: The error with which it failed, if it did.
        calls: What the function recorded for each call: the time by its own clock as `at`, and any context.
    """

    name: str
    status: str
    output: Json
    uncaught: str | None
    calls: list[Json]

    def __str__(self) -> str:
        if self.status != "SUCCEEDED":
            ending = f"the execution ended {self.status}" + (f" with {self.uncaught}" if self.uncaught else "")
        elif "catcher" in self.output:
            ending = f"the catcher for {self.output['catcher']} got {self.output['error']}"
        else:
            ending = "the task succeeded"
        return f"{ending}, after {len(self.calls)} {'call' if len(self.calls) == 1 else 'calls'}"


class Probes:
    """The deployed stack, as the tests of the assumptions use it.

    Args:
        client: Returns the boto3 client for a service.
        name: The stack's name, which its table has too.
        machines: The ARNs of the state machines, as `Standard` and `Express`.
        deadline: The value of `time.monotonic()` after which nothing more is awaited.
    """

    def __init__(self, client: Callable[[str], Any], name: str, machines: Mapping[str, str], deadline: float) -> None:
        self.client = client
        self.name = name
        self._machines = machines
        self._deadline = deadline
        self._states = client("stepfunctions")

    def wait_for(self, what: str, look: Callable[[], T | None]) -> T:
        """Return the first truthy answer of `look`, or raise Inconclusive.

        Args:
            what: What is awaited, to follow "waiting for" in the message.
            look: Asks AWS once.
        """
        return wait_for(what, look, min(_PATIENCE_SECONDS, self._deadline - time.monotonic()))

    def wait_until_ready(self) -> None:
        """Wait for a plain call to work, so that a new role that has not taken effect is blamed on no assumption."""
        last = ""

        def works() -> bool:
            nonlocal last
            try:
                seen = self.run(CALL, {"return": "ready"})
            except Inconclusive as error:
                last = str(error)
                return False
            last = str(seen)
            return seen.output.get("result") == "ready"

        try:
            self.wait_for("a plain call of the function to work", works)
        except Inconclusive as error:
            raise Inconclusive(f"{error}: {last}") from None

    def run(self, state: str, *script: Json, **fields: Any) -> Observation:
        """Run one Standard execution to its end.

        Args:
            state: The state of `definition` to try.
            script: What the function does at each call. `function.handler` reads the entries.
            fields: Further fields of the execution's input.
        """
        request = _request(state, script, fields)
        return self._observe(request, self._ended(self._start(request)))

    def first_call_on_express(self, state: str) -> Json:
        """Start an Express execution, and return what the function recorded for its first call.

        Args:
            state: The state of `definition` to try.
        """
        request = _request(state, (), {})
        self._states.start_execution(stateMachineArn=self._machines["Express"], **request)
        return self.wait_for("a call from the Express machine", lambda: self._calls(request))[0]

    def run_with_redrive(self, state: str, **fields: Any) -> Observation:
        """Stop a Standard execution in the middle of its call, redrive it a little later, and let it end.

        Args:
            state: The state of `definition` to try.
            fields: Further fields of the execution's input.
        """
        request = _request(state, ({"sleep": _SLOW_CALL_SECONDS}, {}), fields)
        arn = self._start(request)
        self.wait_for("the first call", lambda: self._calls(request))
        self._states.stop_execution(executionArn=arn)
        time.sleep(REDRIVE_PAUSE_SECONDS)
        self._states.redrive_execution(executionArn=arn)
        return self._observe(request, self._ended(arn))

    def _start(self, request: Json) -> str:
        arn: str = self._states.start_execution(stateMachineArn=self._machines["Standard"], **request)["executionArn"]
        return arn

    def _ended(self, arn: str) -> Json:
        # DescribeExecution is eventually consistent. It may not know a new execution, or call a redriven one aborted.
        def look() -> Json | None:
            try:
                execution: Json = self._states.describe_execution(executionArn=arn)
            except ClientError as error:
                if code_of(error) == "ExecutionDoesNotExist":
                    return None
                raise
            return execution if execution["status"] in ("SUCCEEDED", "FAILED", "TIMED_OUT") else None

        return self.wait_for("the execution to end", look)

    def _calls(self, request: Json) -> list[Json]:
        key = {"pk": {"S": request["name"]}}
        item = self.client("dynamodb").get_item(TableName=self.name, Key=key, ConsistentRead=True).get("Item")
        return [json.loads(call["S"]) for call in item["calls"]["L"]] if item else []

    def _observe(self, request: Json, ended: Json) -> Observation:
        output = json.loads(ended["output"]) if ended["status"] == "SUCCEEDED" else {}
        seen = Observation(request["name"], ended["status"], output, ended.get("error"), self._calls(request))
        error = output.get("error") or seen.uncaught or ""
        # Such as a throttle or a denied invocation. Lambda.Unknown is different: the function ran, and crashed.
        if error.startswith("Lambda.") and error != "Lambda.Unknown":
            raise Inconclusive(f"Lambda did not run the function: {error}")
        return seen


def _request(state: str, script: tuple[Json, ...], fields: Json) -> Json:
    name = secrets.token_hex(8)
    return {"name": name, "input": json.dumps({"id": name, "state": state, "script": script or [{}], **fields})}
