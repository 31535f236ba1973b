"""Preflight lists the open runs that could not move to the new version. The stacks are in a ministack."""

import json
import uuid
from pathlib import Path

import pytest
from aws_cdk import App, Stack
from pydantic import BaseModel

from stepsaga import Participant, Saga
from stepsaga.cdk import Bundle, SagaMachine
from stepsaga.cfn.assembly import read_json, stacks_in
from stepsaga.cfn.state_machines import state_machine_definition
from stepsaga.cli.preflight.report import AffectedSaga, UnmovableRun
from stepsaga.client import SagaClient
from stepsaga.protocol.wire import deployment_of
from support.cli_account import definition_of
from support.command_line import stepsaga
from support.ministack import Ministack

pytestmark = pytest.mark.xdist_group("preflight")

shop = Participant("shop")


class Order(BaseModel):
    id: str
    coupon: str | None = None


class OrderWithCoupon(BaseModel):
    id: str
    coupon: str


@shop.step(read_only=True)
def look() -> None: ...


OLD = Saga("order", input=Order, key="id", steps=[look])
NEW = Saga("order", input=OrderWithCoupon, key="id", steps=[look])


def resources(saga, definition):
    def keys(*names):
        return [{"AttributeName": name, "KeyType": kind} for name, kind in zip(names, ("HASH", "RANGE"), strict=True)]

    kinds = {"pk": "S", "sk": "S", "listed": "S", "due": "N"}
    index = {"IndexName": "runs", "KeySchema": keys("listed", "due"), "Projection": {"ProjectionType": "KEYS_ONLY"}}
    table = {
        "BillingMode": "PAY_PER_REQUEST",
        "AttributeDefinitions": [{"AttributeName": name, "AttributeType": kind} for name, kind in kinds.items()],
        "KeySchema": keys("pk", "sk"),
        "GlobalSecondaryIndexes": [index],
    }
    machine = {
        "DefinitionString": definition_of(saga, Table="${Table}", Definition=definition),
        "DefinitionSubstitutions": {"Table": {"Ref": "Table"}},
        "RoleArn": "arn:aws:iam::000000000000:role/machine",
        "Tags": [{"Key": "stepsaga:saga", "Value": saga.name}],
    }
    return {
        "Table": {"Type": "AWS::DynamoDB::Table", "Properties": table},
        "Machine": {"Type": "AWS::StepFunctions::StateMachine", "Properties": machine},
    }


@pytest.fixture(scope="module")
def preflight(tmp_path_factory):
    """Deploys OLD and starts two runs. Returns a function that runs preflight with other resources."""
    with Ministack(tmp_path_factory.mktemp("preflight")) as aws:
        name, cloudformation = f"Shop{uuid.uuid4().hex}", aws.client("cloudformation")
        cloudformation.create_stack(StackName=name, TemplateBody=json.dumps({"Resources": resources(OLD, "d1")}))
        cloudformation.get_waiter("stack_create_complete").wait(StackName=name, WaiterConfig={"Delay": 0.2})
        machine = cloudformation.describe_stack_resource(StackName=name, LogicalResourceId="Machine")
        arn = machine["StackResourceDetail"]["PhysicalResourceId"]
        aws.client("stepfunctions").publish_state_machine_version(stateMachineArn=arn)
        client = SagaClient(arn, session=aws.session)
        client.start({"id": "with", "coupon": "SPRING"})
        client.start({"id": "without"})

        def run(new_resources, *words):
            stack = {
                "type": "aws:cloudformation:stack",
                "environment": "aws://unknown-account/unknown-region",
                "properties": {"templateFile": "shop.json"},
            }
            Path("manifest.json").write_text(json.dumps({"artifacts": {name: stack}}))
            Path("shop.json").write_text(json.dumps({"Resources": new_resources}))
            return stepsaga("preflight", "--app", ".", *words, env=aws.env)

        yield run


def test_a_run_that_could_not_move_is_listed_and_does_not_fail_the_check(preflight):
    done = preflight(resources(NEW, "d2"), "--json")
    (saga,) = done.json["sagas"]
    (unmovable,) = saga["unmovable"]
    (difference,) = unmovable["differences"]
    assert (done.code, done.json["ok"], unmovable["run"], saga["move_check_error"]) == (0, True, "without", None)
    assert "coupon" in difference

    text = preflight(resources(NEW, "d2"))
    assert text.code == 0
    assert (
        f"1 run could not move to the new version with `resume --code latest`:\n    'without': {difference}" in text.out
    )


def test_a_compatible_version_lists_no_run(preflight):
    (saga,) = preflight(resources(OLD, "d2"), "--json").json["sagas"]
    assert (saga["unmovable"], saga["move_check_error"]) == ([], None)


@pytest.mark.parametrize(
    ("definition", "reason"),
    [
        ({"DefinitionS3Location": {"Bucket": "assets", "Key": "gone.json"}}, "neither in the template nor among"),
        ({"DefinitionString": "StartAt: Hold"}, "is not valid JSON"),
        ({"DefinitionString": '{"States": {}}'}, "is not one that this stepsaga can read"),
    ],
)
def test_a_definition_that_cannot_be_read_is_reported_and_does_not_fail_the_check(preflight, definition, reason):
    new = resources(NEW, "d2")
    del new["Machine"]["Properties"]["DefinitionString"]
    new["Machine"]["Properties"] |= definition
    done = preflight(new)
    assert done.code == 0
    assert "Could not tell which runs could move to the new version" in done.out
    assert reason in done.out


def test_removing_the_machine_still_fails_the_check(preflight):
    done = preflight({"Table": resources(OLD, "d1")["Table"]}, "--json")
    assert done.code == 1
    assert [loss["change"] for loss in done.json["losses"]] == ["removes Machine (AWS::StepFunctions::StateMachine)"]
    assert done.json["sagas"][0]["move_check_error"] == "the deploy removes Machine, so there is no new version"


def test_the_text_is_bounded():
    runs = [UnmovableRun(f"o-{number}", [f"difference {n}" for n in range(50)]) for number in range(2000)]
    lines = str(AffectedSaga("order", "arn", 2000, runs)).splitlines()
    assert len(lines) == 44
    assert lines[4:6] == ["    'o-0': difference 2", "    'o-0': and 47 more; --json lists them all"]
    assert lines[-2] == "    and 1,990 more runs; --json lists them all"


@pytest.mark.parametrize(("inline_bytes", "place"), [(10**6, "DefinitionString"), (0, "DefinitionS3Location")])
def test_the_new_version_is_read_from_what_cdk_synthesizes(tmp_path, monkeypatch, inline_bytes, place):
    monkeypatch.setattr("stepsaga.cdk.state_machines._INLINE_BYTES", inline_bytes)
    app = App(outdir=str(tmp_path / "cdk.out"))
    machine = SagaMachine(Stack(app, "Shop"), "Saga", saga=NEW, bundle=Bundle.skip())
    (stack,) = stacks_in(Path(app.synth().directory))
    synthesized = read_json(stack.template)["Resources"].values()
    (resource,) = (each for each in synthesized if each["Type"] == "AWS::StepFunctions::StateMachine")
    deployment = deployment_of(state_machine_definition(resource, stack.template.parent, {}))
    assert place in resource["Properties"]
    assert deployment.outline == machine.compiled.deployment.outline
    assert deployment.at.definition == resource["Properties"]["DefinitionSubstitutions"]["Definition"]
