"""A fake AWS account for `stepsaga doctor`. It runs the template's definitions and function on the simulator.

It behaves as stepsaga assumes, unless it is given quirks. Each quirk breaks one assumption in the way that AWS might.
"""

import json
from types import SimpleNamespace
from unittest import mock

from botocore.exceptions import ClientError

from stepsaga.asl import Simulator, TaskError
from stepsaga.asl.clock import Clock
from stepsaga.asl.errors import OversizedData
from stepsaga.asl.values import MAX_PAYLOAD_BYTES
from stepsaga.doctor import examination, function, probes, waiting

ACCOUNT, REGION = "123456789012", "eu-west-1"
COUNT = "$states.context.Execution.RedriveCount"

# The quirks that amount to Step Functions reading a definition differently, as (old, new) in its text.
REREADINGS = {
    "a failing timeout is ignored": ('$error(\\"stale claim\\")', "30"),
    "a timeout cannot be an expression": ("? 30 :", "? $error('no') :"),
    "a redrive keeps the timeout": (f"$sum([0, {COUNT}]) = 0 and", ""),
    "a redrive keeps the count": (f'"redrives": "{{% $sum([0, {COUNT}]) %}}"', '"redrives": 0'),
    "a redrive keeps the time": ("$millis()", "$toMillis($states.context.Execution.StartTime)"),
    "a catch has a new entered time": (
        '%}", "entered": "{% $toMillis($states.context.State.EnteredTime) %}"}, "Next"',
        '%}", "entered": "{% $millis() %}"}, "Next"',
    ),
    "an oversized result is fatal": ('["States.DataLimitExceeded"]', '["Never"]'),
}


def aws_error(code, status=400, **fields):
    response = {"Error": {"Code": code, "Message": "says the fake"}, "ResponseMetadata": {"HTTPStatusCode": status}}
    return ClientError(response | fields, "Operation")


class Crash(BaseException):
    """The function's process has exited."""


class Account:
    """It is its own session, and the client of every service.

    Attributes:
        failures: What an operation raises the next times that it is called, by its name. None lets a call through.
        stack: The status of the stack, or None if there is none.
        creates_as, deletes_as: The status in which a creation and a deletion end.
    """

    meta = SimpleNamespace(region_name=REGION)

    def __init__(self, monkeypatch, *quirks):
        self.quirks = set(quirks)
        self.clock = Clock()
        self.failures = {}
        self.stack = self.template = None
        self.creates_as, self.deletes_as = "CREATE_COMPLETE", None
        self._items, self._executions, self._machines, self._logs = {}, {}, {}, []
        ours = SimpleNamespace(monotonic=lambda: self.clock.now, sleep=self._pass_time)
        for module in (examination, probes, waiting):
            monkeypatch.setattr(module, "time", ours)
        skew = 5 * ("lambda is ahead" in quirks) - 5 * ("lambda is behind" in quirks)
        monkeypatch.setattr(
            function, "time", SimpleNamespace(time=lambda: self.clock.now + skew, sleep=self.clock.sleep)
        )
        monkeypatch.setattr(function, "os", SimpleNamespace(environ={"TABLE": "t"}, _exit=mock.Mock(side_effect=Crash)))
        monkeypatch.setattr(function, "boto3", self)
        monkeypatch.setattr("stepsaga.cli.deployed.Session", lambda **_: self)

    def client(self, service, **_):
        return self

    def _pass_time(self, seconds):
        until = self.clock.now + seconds
        self.clock.call_later(seconds, lambda: None)
        self.clock.run(until=until)

    def _may_fail(self, operation):
        if self.failures.get(operation) and (error := self.failures[operation].pop(0)):
            raise error

    def get_caller_identity(self):
        return {"Account": ACCOUNT}

    def get_paginator(self, operation):
        found = self._logs if operation == "filter_log_events" else self._events()
        return SimpleNamespace(paginate=lambda **_: SimpleNamespace(search=lambda _: list(found)))

    # CloudFormation

    def create_stack(self, StackName, TemplateBody, **_):
        self._may_fail("create_stack")
        self.stack, self.template = self.creates_as, json.loads(TemplateBody)
        for kind in ("Standard", "Express"):
            text = self.template["Resources"][kind]["Properties"]["DefinitionString"]
            for quirk in self.quirks & REREADINGS.keys():
                text = text.replace(*REREADINGS[quirk])
            if kind == "Express" and "a missing count is an error" in self.quirks:
                text = text.replace(COUNT, "$error('no such field')")
            self._machines[kind] = Simulator(json.loads(text), self._invoke, express=kind == "Express")
        self._may_fail("the answer to create_stack")

    def describe_stacks(self, StackName):
        self._may_fail("describe_stacks")
        if self.stack is None:
            raise aws_error("ValidationError")
        outputs = [{"OutputKey": kind, "OutputValue": kind} for kind in self._machines]
        return {"Stacks": [{"StackStatus": self.stack, "Outputs": outputs}]}

    def delete_stack(self, StackName):
        self._may_fail("delete_stack")
        self.stack = self.deletes_as

    def describe_stack_resources(self, StackName):
        self._may_fail("describe_stack_resources")
        statuses = dict.fromkeys(self.template["Resources"], "DELETE_COMPLETE") | {"Table": "DELETE_FAILED"}
        return {"StackResources": [{"LogicalResourceId": id, "ResourceStatus": s} for id, s in statuses.items()]}

    def _events(self):
        reasons = [("Function", "Resource creation cancelled"), ("Table", "denied by a policy")]
        return [{"LogicalResourceId": id, "ResourceStatus": self.stack, "ResourceStatusReason": r} for id, r in reasons]

    # Step Functions

    def start_execution(self, stateMachineArn, name, input):
        self._may_fail("start_execution")
        self._executions[name] = self._machines[stateMachineArn].start(
            json.loads(input), clock=self.clock, name=name, on_end=self._log
        )
        return {"executionArn": name}

    def describe_execution(self, executionArn):
        self._may_fail("describe_execution")
        execution = self._executions[executionArn]
        return {"status": execution.status, "output": json.dumps(execution.output), "error": execution.error}

    def stop_execution(self, executionArn):
        self._executions[executionArn].stop()

    def redrive_execution(self, executionArn):
        self._may_fail("redrive_execution")
        self._executions[executionArn].redrive()

    def send_task_success(self, taskToken, output):
        if "children need another grant" in self.quirks and "Child" in self._state:
            raise aws_error("AccessDeniedException")
        self._machines["Standard"].send_task_success(taskToken, json.loads(output))

    def _log(self, execution):
        if execution.status == "FAILED":
            event = {"type": "ExecutionFailed", "execution_arn": execution.arn, "cause": execution.cause}
            self._logs.append(
                json.dumps(event | ({"input": execution.input} if "inputs are logged" in self.quirks else {}))
            )

    # Lambda

    def _invoke(self, state, resource, arguments):
        self._may_fail("invoke")
        self._state = state
        self.clock.sleep(3 if "calls are slow" in self.quirks else 0.05)
        is_wrapped = ":lambda:invoke" in resource
        try:
            result = json.dumps(function.handler(arguments["Payload"] if is_wrapped else arguments, None))
        except Crash:
            raise TaskError("States.Runtime" if "a crash is fatal" in self.quirks else "Runtime.ExitError") from None
        except Exception as error:
            name, is_callback = type(error).__name__, resource.endswith(".waitForTaskToken")
            if ("callbacks lose the name" if is_callback else "names lose their prefix") in self.quirks:
                name = name.rpartition(".")[2]
            raise TaskError(name, str(error)) from None
        if "an oversized result is fatal" in self.quirks and len(result) > MAX_PAYLOAD_BYTES:
            raise OversizedData("says the fake")
        if "data is evaluated" in self.quirks:
            result = result.replace('"{% 1 + 1 %}"', "2")
        if "integers are rounded" in self.quirks:
            result = result.replace(str(2**53 - 1), "9007199254740990")
        return {"Payload": json.loads(result)} if is_wrapped else json.loads(result)

    # DynamoDB

    def update_item(self, Key, ExpressionAttributeValues, **_):
        item = self._items.setdefault(Key["pk"]["S"], {"calls": {"L": []}})
        item["calls"]["L"] += ExpressionAttributeValues[":call"]["L"]
        return {"Attributes": item}

    def get_item(self, Key, **_):
        return {"Item": self._items.get(Key["pk"]["S"])}

    def put_item(self, Item, ConditionExpression=None, **_):
        if ConditionExpression:
            raise aws_error("ConditionalCheckFailedException", **self._old(Item, "a put returns no item"))
        self._items[Item["pk"]["S"]] = Item

    def transact_write_items(self, TransactItems):
        reason = self._old(TransactItems[0]["Put"]["Item"], "a transaction returns no item")
        raise aws_error("TransactionCanceledException", CancellationReasons=[reason])

    def _old(self, item, unless):
        return {} if unless in self.quirks else {"Item": self._items[item["pk"]["S"]]}
