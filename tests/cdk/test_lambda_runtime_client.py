"""The real bundle's handlers under Lambda's own runtime client, with moto on loopback as the account.

The simulator runs the synthesized definition and sends each task to the function's process, so the events are those
that a deployed saga sends. It steers by the `errorType` that the client reports, as Step Functions does.
"""

import importlib
import json
import platform
import re
import sys
from contextlib import ExitStack
from datetime import UTC, datetime

import boto3
import pytest
from aws_cdk import App, aws_lambda
from moto.server import ThreadedMotoServer
from moto.stepfunctions.responses import StepFunctionResponse

from stepsaga.asl.clock import Clock
from stepsaga.cdk import Bundle, SagaMachine
from stepsaga.cfn.assembly import assets_in
from stepsaga.client import SagaClient
from stepsaga.local.stack.resources import progress_table
from stepsaga.protocol.names import MACHINE
from stepsaga.testing import Simulator, TaskError
from support import lambda_runtime
from support.bundles import write
from support.templates import Synthesized, new_stack

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="awslambdaric and the bundle's wheels are for Linux"),
    pytest.mark.xdist_group("lambda_runtime_client"),
]

CARD = "4111-1111-1111-1111"
BANK = """
    import asyncio
    from pydantic import BaseModel
    from stepsaga import Context, Participant, Rejected, Retry, Saga, when

    def log_call(ctx, proceed):
        print(f"{ctx.role} of {ctx.step} in {ctx.run} as request {ctx.lambda_context.aws_request_id}", flush=True)
        proceed()

    teller = Participant("teller", middleware=[log_call])
    loops = set()

    class Payment(BaseModel):
        id: str
        card: str
        outcome: str
        cents: int = 1

    class Declined(Rejected): ...

    @teller.step
    async def hold(payment: Payment) -> str:
        loops.add(asyncio.get_running_loop())
        assert len(loops) == 1
        return payment.card

    @hold.compensation(retry=Retry(attempts=2))
    async def release(payment: Payment) -> None:
        if payment.outcome == "stuck":
            raise OSError(f"cannot release {payment.card}")

    @teller.step(retry=Retry(attempts=2))
    def charge(payment: Payment, ctx: Context) -> None:
        if payment.outcome in ("declined", "stuck"):
            raise Declined(f"{payment.card} was declined")
        if payment.outcome == "down" or (payment.outcome == "flaky" and ctx.attempt == 1):
            raise ConnectionError(f"no answer for {payment.card}")

    @charge.compensation
    def refund() -> None: ...

    async def is_due(payment: Payment) -> bool:
        return payment.cents > 0

    saga = Saga("bank", input=Payment, key="id", steps=[hold, when(is_due, charge)])
"""


class Deployed:
    """A synthesized saga whose resources are in moto, and whose functions each run in a process."""

    def __init__(self, root, stack, endpoint, processes):
        self.root, self.processes = root, processes
        self.template = Synthesized(stack)
        self.account = {
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": endpoint,
        }
        self.runtime = lambda_runtime.runtime_folder(root / "runtime")
        self.log = root / "functions.log"
        self.states, self.sqs = boto3.client("stepfunctions"), boto3.client("sqs")
        boto3.client("dynamodb").create_table(**progress_table("progress").request)
        self.queue = self.sqs.create_queue(QueueName="dead-letters")["QueueUrl"]
        self.definition = self._definition()
        role = "arn:aws:iam::123456789012:role/bank"
        created = self.states.create_state_machine(name="bank", definition=json.dumps(self.definition), roleArn=role)
        self.arn = created["stateMachineArn"]
        self.functions = {name: self._start(name) for name in ("Participantteller", "Control", "Watchdog")}
        self.errors = []

    def _definition(self):
        machine = self.template.one("StateMachine", "SagaMachine")
        names = {"SagaTable": "progress", "SagaDeadLetter": self.queue}
        names |= {f"Saga{name}": name for name in ("Participantteller", "Control")}

        def value(placeholder):
            given = machine["DefinitionSubstitutions"][placeholder[1]]
            if isinstance(given, str):
                return given
            resource = given.get("Ref") or given.get("Fn::GetAtt", [""])[0]
            return next((name for prefix, name in names.items() if resource.startswith(prefix)), "unused")

        text = re.sub(r"\$\{(\w+)\}", value, machine["DefinitionString"].replace("${Partition}", "aws"))
        return json.loads(text)

    def _start(self, name):
        function = self.template.one("Function", f"Saga{name}")
        given = function.get("Environment", {}).get("Variables", {})
        # Of the values that only a deploy would know, the handlers read just the machine's ARN.
        variables = {key: self.arn if key == MACHINE else str(value) for key, value in given.items()}
        variables["AWS_LAMBDA_LOG_FORMAT"] = function["LoggingConfig"]["LogFormat"]
        asset = assets_in(self.root / "cdk.out")[function["Code"]["S3Key"]]
        options = (function["Handler"], variables | self.account, function["Timeout"], self.log)
        return self.processes.enter_context(lambda_runtime.running(asset, self.runtime, *options))

    def task(self, state, resource, arguments):
        is_wrapped = ":lambda:invoke" in resource
        name, event = (arguments["FunctionName"], arguments["Payload"]) if is_wrapped else (resource, arguments)
        kind, posted = self.functions[name](event)
        if kind == "error":
            self.errors.append((name, posted))
            raise TaskError(posted["errorType"], json.dumps(posted))
        return {"Payload": posted} if is_wrapped else posted

    def run(self, id, outcome, **more):
        """Return the execution, and the errors that the participant's and the control function's clients reported."""
        self.errors.clear()
        execution = Simulator(self.definition, self.task).run({"id": id, "card": CARD, "outcome": outcome, **more})
        assert CARD not in json.dumps(self.errors) + self.log.read_text()
        return execution, [(function, posted["errorType"], posted["errorMessage"]) for function, posted in self.errors]


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    root = tmp_path_factory.mktemp("bank")
    write(root / "lambdas/bank.py", BANK)
    with pytest.MonkeyPatch.context() as patch, ExitStack() as later:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
        patch.syspath_prepend(root / "lambdas")
        saga = importlib.import_module("bank").saga
        later.callback(sys.modules.pop, "bank")
        architecture = aws_lambda.Architecture.custom("x86_64" if platform.machine() == "x86_64" else "arm64")
        stack = new_stack(App(outdir=str(root / "cdk.out")))
        SagaMachine(stack, "Saga", saga=saga, bundle=Bundle(root / "lambdas", architecture=architecture))

        # moto lacks this call. Its machine has no versions, so the watchdog starts the machine itself.
        listing = json.dumps({"stateMachineVersions": []})
        patch.setattr(StepFunctionResponse, "list_state_machine_versions", lambda _: listing, raising=False)
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        later.callback(server.stop)
        endpoint = "http://{}:{}".format(*server.get_host_and_port())
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        yield Deployed(root, stack, endpoint, later)


def test_a_run_completes_with_only_the_bundle_and_boto3_on_the_path(deployed):
    execution, errors = deployed.run("paid", "paid")
    assert (execution.status, errors) == ("SUCCEEDED", [])
    assert SagaClient(deployed.arn).status("paid").status == "completed"


def test_async_functions_share_a_loop_and_a_middleware_gets_lambdas_context(deployed):
    for id in ("first", "second"):
        execution, errors = deployed.run(id, "paid", cents=0)
        assert (execution.status, errors) == ("SUCCEEDED", [])
        calls = re.findall(rf"action of (\w+) in {id} as request [0-9a-f-]{{36}}", deployed.log.read_text())
        assert calls == ["hold"]


@pytest.mark.parametrize(
    ("outcome", "ending", "reported"),
    [
        ("declined", "Saga.Compensated", [("Saga.Rejected", "Declined")]),
        ("flaky", None, [("Saga.Retrying", "ConnectionError")]),
        ("down", "Saga.Compensated", [("Saga.Retrying", "ConnectionError"), ("Saga.Failed", "ConnectionError")]),
        (
            "stuck",
            "Saga.Stuck",
            [("Saga.Rejected", "Declined"), ("Saga.Retrying", "OSError"), ("Saga.Failed", "OSError")],
        ),
    ],
)
def test_a_failure_is_reported_by_its_exact_name_and_without_its_data(deployed, outcome, ending, reported):
    execution, errors = deployed.run(outcome, outcome)
    assert errors == [("Participantteller", *error) for error in reported]
    assert execution.error == ending
    letters = deployed.sqs.receive_message(QueueUrl=deployed.queue).get("Messages", [])
    assert len(letters) == (outcome == "stuck")


def test_a_bad_start_is_reported_by_its_exact_name_and_without_its_data(deployed):
    _, [(_, error, message)] = deployed.run("invalid", "paid", cents=CARD)
    assert (error, "cents" in message) == ("Saga.InvalidInput", True)
    deployed.run("taken", "paid")
    _, [(_, error, _)] = deployed.run("taken", "declined")
    assert error == "Saga.KeyConflict"


def test_the_watchdog_recovers_a_stopped_run_and_the_control_function_turns_it_back(deployed):
    order = {"id": "stopped", "card": CARD, "outcome": "paid"}
    calls, clock = [], Clock()
    simulator = Simulator(deployed.definition, lambda *call: calls.append(deployed.task(*call)) or calls[-1])
    simulator.start(order, clock=clock, name="first")
    clock.run(stop=lambda: bool(calls))
    clock.close()

    watchdog = deployed.functions["Watchdog"]
    assert watchdog({"source": "aws.events", "time": datetime.now(UTC).isoformat()})[0] == "response"
    detail = {"name": "first", "status": "ABORTED", "input": json.dumps(order), "stateMachineArn": deployed.arn}
    assert watchdog({"source": "aws.states", "detail": detail})[0] == "response"
    [started] = deployed.states.list_executions(stateMachineArn=deployed.arn)["executions"]

    deployed.errors.clear()
    described = deployed.states.describe_execution(executionArn=started["executionArn"])
    clock = Clock()
    recovery = simulator.start(json.loads(described["input"]), clock=clock, name=described["name"])
    clock.run()
    assert recovery.error == "Saga.Compensated"
    assert {posted["errorType"] for _, posted in deployed.errors} == {"Saga.GoingBack"}
    assert SagaClient(deployed.arn).status("stopped").status == "compensated"
