"""Step Functions as the client and the watchdog call it. The stubber checks each call against botocore's model."""

import json
from datetime import UTC, datetime

import boto3
import pytest
from botocore.stub import Stubber

from stepsaga import SagaError
from stepsaga.journal.aws import AwsBackend
from stepsaga.protocol.store import Unavailable
from support.tally import saga

MACHINE = "arn:aws:states:us-east-1:123456789012:stateMachine:shop"
THEN = datetime(2027, 1, 1, tzinfo=UTC)


@pytest.fixture
def states():
    client = boto3.client("stepfunctions", endpoint_url="http://127.0.0.1:9")
    with Stubber(client) as stubber:
        stubber.backend = AwsBackend(f"{MACHINE}:live")
        stubber.backend.client = lambda *_: client
        yield stubber
        stubber.assert_no_pending_responses()


def describes(states, arn, definition):
    answer = {"name": "shop", "roleArn": "role", "type": "STANDARD", "creationDate": THEN, "definition": definition}
    states.add_response("describe_state_machine", {"stateMachineArn": arn, **answer}, {"stateMachineArn": arn})


def lists(states, *numbers, **more):
    versions = [{"stateMachineVersionArn": f"{MACHINE}:{n}", "creationDate": THEN} for n in numbers]
    states.add_response("list_state_machine_versions", {"stateMachineVersions": versions, **more})


@pytest.fixture
def version(shop):
    text = json.dumps(saga(shop.step("a")).definition())
    return lambda name: text.replace("${Definition}", name)


def test_a_pinned_version_is_found_on_any_page_and_remembered(states, version):
    lists(states, 3, nextToken="more")
    lists(states, 2, 1)
    describes(states, f"{MACHINE}:3", version("new"))
    describes(states, f"{MACHINE}:2", version("old"))
    assert [states.backend.locate("old") for _ in range(2)] == [f"{MACHINE}:2"] * 2


@pytest.mark.parametrize(("current", "found"), [("new", MACHINE), ("newer", None)])
def test_a_version_that_is_not_published_is_the_machine_itself_or_gone(states, version, current, found):
    lists(states)
    describes(states, MACHINE, version(current))
    assert states.backend.locate("new") == found


def test_another_kind_of_machine_is_refused(states):
    describes(states, MACHINE, '{"States": {}}')
    with pytest.raises(SagaError, match="not deployed by stepsaga"):
        _ = states.backend.deployment


def test_an_execution_that_exists_has_been_started_and_a_throttle_is_worth_repeating(states):
    states.add_client_error("start_execution", "ExecutionAlreadyExists")
    states.add_client_error("start_execution", "ThrottlingException")
    states.backend.start(MACHINE, "name", {})
    with pytest.raises(Unavailable):
        states.backend.start(MACHINE, "name", {})


def test_what_is_gone_is_no_error(states):
    arn = "arn:aws:states:us-east-1:123456789012:execution:shop:name"
    states.add_client_error("describe_execution", "ExecutionDoesNotExist", expected_params={"executionArn": arn})
    states.add_client_error("send_task_success", "TaskTimedOut")
    assert (states.backend.execution_status("name"), states.backend.wake("token")) == (None, None)
