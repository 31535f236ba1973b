"""The client's way to a proxy function, on botocore's real clients with stubbed answers."""

import io
import json

import boto3
import pytest
from botocore.exceptions import ClientError
from botocore.stub import ANY, Stubber

from stepsaga import SagaError
from stepsaga.client import SagaClient
from stepsaga.journal.aws import AwsBackend
from stepsaga.protocol.store import Unavailable
from support.tally import ORDER, runner

MACHINE = "arn:aws:states:eu-west-1:123456789012:stateMachine:shop"
FUNCTION = "arn:aws:lambda:eu-west-1:123456789012:function:starter"
HEADER = {"format": 1, "v": "1", "run": "o-1", "status": "running", "started_at": 1, "execution": "e", "input": "{}"}


@pytest.fixture
def aws(shop):
    """A client, and the stubber of each service. A call that no test has stubbed fails."""
    session = boto3.Session("local", "local", region_name="eu-west-1")
    names = ("dynamodb", "stepfunctions", "lambda")
    stubbers = {name: Stubber(session.client(name, endpoint_url="http://127.0.0.1:1")) for name in names}
    backend = AwsBackend(MACHINE)
    backend.client = lambda service, *_: stubbers[service].client
    deployment = runner(shop.step("a")).client.backend.deployment
    backend.deployment = deployment.replace(at=deployment.at.replace(table="progress"))
    for stubber in stubbers.values():
        stubber.activate()
    yield SagaClient(backend), stubbers
    for stubber in stubbers.values():
        stubber.assert_no_pending_responses()


def deny_reads(stubbers, **tags):
    stubbers["dynamodb"].add_client_error("batch_get_item", "AccessDeniedException")
    found = [{"key": f"stepsaga:{kind}-proxy", "value": name} for kind, name in tags.items()]
    stubbers["stepfunctions"].add_response("list_tags_for_resource", {"tags": found}, {"resourceArn": MACHINE})


def answer(stubbers, payload, **more):
    reply = {"Payload": io.BytesIO(json.dumps(payload).encode()), **more}
    stubbers["lambda"].add_response("invoke", reply, {"FunctionName": FUNCTION, "Payload": ANY})


def test_a_caller_that_may_write_the_journal_needs_no_proxy_and_no_new_permission(aws):
    client, stubbers = aws
    stubbers["dynamodb"].add_response("put_item", {})
    stubbers["stepfunctions"].add_response("start_execution", {"executionArn": "arn", "startDate": 0})
    assert client.start(ORDER).status == "running"


def test_a_denial_is_met_once_and_stands_again_when_the_grant_changes(aws):
    client, stubbers = aws
    deny_reads(stubbers, start="starter")
    for _ in range(2):
        answer(stubbers, {"items": [HEADER]})
        assert client.status("o-1").status == "running"
    stubbers["lambda"].add_client_error("invoke", "AccessDeniedException")
    deny_reads(stubbers)
    with pytest.raises(ClientError, match="BatchGetItem"):
        client.status("o-1")


@pytest.mark.parametrize(("kind", "raised"), [("Sandbox.Timedout", Unavailable), ("KeyError", SagaError)])
def test_a_proxy_that_fails_is_named(aws, kind, raised):
    client, stubbers = aws
    deny_reads(stubbers, start="starter")
    answer(stubbers, {"errorType": kind, "errorMessage": "why"}, FunctionError="Unhandled")
    with pytest.raises(raised, match=r"function:starter failed.*why"):
        client.status("o-1")


def test_a_reader_who_may_not_list_versions_gets_the_latest_outline(aws):
    client, stubbers = aws
    deny_reads(stubbers, start="starter")
    answer(stubbers, {"items": [{**HEADER, "definition": "earlier"}]})
    stubbers["stepfunctions"].add_client_error("list_state_machine_versions", "AccessDeniedException")
    assert [step.name for step in client.status("o-1").outline.steps()] == ["a"]
