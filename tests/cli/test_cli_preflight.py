"""What a change of template takes from a run that calls the function `Pay`."""

import copy
import json
from pathlib import Path

import boto3
import pytest
from moto import mock_aws

from stepsaga.cfn.assembly import stacks_in
from stepsaga.cli.preflight.losses import losses
from stepsaga.cli.preflight.stacks import StackChange, stack_changes
from support.command_line import stepsaga

TABLE = {"Fn::GetAtt": ["Orders", "Arn"]}
GRANT = {"Effect": "Allow", "Action": ["dynamodb:GetItem", "dynamodb:PutItem"], "Resource": TABLE}
VPC = "arn:aws:iam::aws:policy/Vpc"


def policy(*statements, type="AWS::IAM::Policy"):
    return {"Type": type, "Properties": {"Roles": [{"Ref": "Role"}], "PolicyDocument": {"Statement": list(statements)}}}


def function(role="Role", **properties):
    return {"Type": "AWS::Lambda::Function", "Properties": {"Role": {"Fn::GetAtt": [role, "Arn"]}, **properties}}


DEPLOYED = {
    "Pay": function(),
    "Role": {"Type": "AWS::IAM::Role", "Properties": {"ManagedPolicyArns": [VPC]}},
    "Policy": policy(GRANT),
    "Orders": {"Type": "AWS::DynamoDB::Table", "Properties": {}},
}
LOST_PUT = "takes dynamodb:PutItem on ${Orders.Arn} from Role"
LOST_BOTH = "takes dynamodb:GetItem, dynamodb:PutItem on ${Orders.Arn} from Role"


def lost(edits, retained=()):
    before = copy.deepcopy(DEPLOYED)
    for name in retained:
        before[name]["DeletionPolicy"] = "Retain"
    after = {name: resource for name, resource in (before | edits).items() if resource}
    return list(dict.fromkeys(losses(StackChange("Shop", before, after, {}), "Pay")))


@pytest.mark.parametrize(
    "edits",
    [
        {},
        {"Pay": function(MemorySize=1024)},
        {"Policy": policy(GRANT | {"Action": "dynamodb:*"})},
        {"Policy": policy(GRANT | {"Resource": "*"})},
        {"Policy": None, "Overflow": policy(GRANT, type="AWS::IAM::ManagedPolicy")},
        {"Policy": policy(*(GRANT | {"Action": action} for action in GRANT["Action"]))},
        {"Policy": policy(GRANT, {"Effect": "Deny", "Action": "s3:*", "Resource": "*"})},
    ],
)
def test_a_change_that_keeps_every_permission_takes_nothing(edits):
    assert lost(edits) == []


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ({"Pay": None}, "removes Pay (AWS::Lambda::Function)"),
        ({"Pay": function(FunctionName="pay")}, "replaces Pay (AWS::Lambda::Function)"),
        ({"Pay": function("New"), "New": DEPLOYED["Role"], "Role": None}, "removes Role (AWS::IAM::Role)"),
        ({"Orders": None}, "removes Orders (AWS::DynamoDB::Table)"),
        ({"Policy": None}, LOST_BOTH),
        ({"Policy": policy(GRANT | {"Action": "dynamodb:GetItem"})}, LOST_PUT),
        ({"Policy": policy(GRANT | {"Resource": {"Fn::GetAtt": ["Other", "Arn"]}})}, LOST_BOTH),
        ({"Policy": policy(GRANT | {"Condition": {"Bool": {"aws:ViaAWSService": "true"}}})}, LOST_BOTH),
        ({"Policy": policy(GRANT, {"Effect": "Deny", "Action": "dynamodb:Put*", "Resource": "*"})}, LOST_PUT),
        ({"Role": {"Type": "AWS::IAM::Role"}}, f"detaches {VPC} from Role"),
    ],
)
def test_each_kind_of_loss_is_named(edits, expected):
    assert lost(edits) == [expected]


def test_what_is_retained_goes_on_working_outside_the_stack():
    assert lost(dict.fromkeys(DEPLOYED), retained=DEPLOYED) == []
    assert lost(dict.fromkeys(DEPLOYED), retained=["Pay", "Role", "Orders"]) == [LOST_BOTH]


def test_a_retained_progress_table_is_still_lost_to_the_saga():
    before = {"Table": {"Type": "AWS::DynamoDB::Table", "DeletionPolicy": "Retain"}}
    assert list(losses(StackChange("Shop", before, {}, {}), "Table")) == ["removes Table (AWS::DynamoDB::Table)"]


def test_the_stacks_of_a_stage_are_found_under_their_deployed_names():
    stack = {
        "type": "aws:cloudformation:stack",
        "environment": "aws://111111111111/unknown-region",
        "properties": {"templateFile": "t.json", "stackName": "Prod-Shop"},
    }
    stage = {"type": "cdk:cloud-assembly", "properties": {"directoryName": "prod"}}
    Path("prod").mkdir()
    Path("manifest.json").write_text(json.dumps({"artifacts": {"Prod": stage, "Tree": {"type": "cdk:tree"}}}))
    Path("prod/manifest.json").write_text(json.dumps({"artifacts": {"ProdShop1A2B": stack}}))
    (found,) = stacks_in(Path())
    assert (found.name, found.template) == ("Prod-Shop", Path("prod/t.json"))
    assert (found.is_for("111111111111", "eu-west-1"), found.is_for("222222222222", "eu-west-1")) == (True, False)


def test_a_stack_for_another_account_cannot_pass_unseen():
    def artifact(account):
        environment = f"aws://{account}/unknown-region"
        return {"type": "aws:cloudformation:stack", "environment": environment, "properties": {"templateFile": "t"}}

    artifacts = {"New": artifact("unknown-account"), "Far": artifact("111111111111")}
    Path("manifest.json").write_text(json.dumps({"artifacts": artifacts}))
    with mock_aws():
        both, far = stepsaga("preflight", "--app", "."), stepsaga("preflight", "Far", "--app", ".")
    assert both.out.startswith("Stack New: not deployed yet\nStack Far: not compared")
    assert (far.code, "no stack to compare is for account 123456789012" in far.err) == (2, True)


def test_a_nested_stack_is_compared_with_its_own_template():
    queue = {"Letters": {"Type": "AWS::SQS::Queue", "Properties": {"QueueName": "letters"}}}
    nested = {
        "Type": "AWS::CloudFormation::Stack",
        "Properties": {"TemplateURL": "https://assets.s3.amazonaws.com/inner.json"},
        "Metadata": {"aws:asset:path": "inner.json"},
    }
    Path("outer.json").write_text(json.dumps({"Resources": {"Inner": nested}}))
    Path("inner.json").write_text('{"Resources": {}}')
    with mock_aws():
        bucket = boto3.resource("s3").create_bucket(Bucket="assets")
        bucket.put_object(Key="inner.json", Body=json.dumps({"Resources": queue}))
        cloudformation = boto3.client("cloudformation")
        cloudformation.create_stack(StackName="Shop", TemplateBody=Path("outer.json").read_text())
        _, inner = stack_changes(cloudformation, "Shop", Path("outer.json"))
    assert list(losses(inner, "Letters")) == ["removes Letters (AWS::SQS::Queue)"]
