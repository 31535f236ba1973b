"""Reading assemblies, intrinsic functions and policies, with neither CDK nor moto."""

import json
import subprocess
import sys

import pytest

from stepsaga.cfn.assembly import stacks_in
from stepsaga.cfn.environment import AwsEnvironment
from stepsaga.cfn.iam import IdentityPolicies, Permission
from stepsaga.cfn.intrinsics import SymbolicResolver, referenced_names
from stepsaga.cfn.state_machines import state_machine_definition
from stepsaga.cfn.template import UNKNOWN, AppTemplates
from stepsaga.errors import SagaError

ARN = {"Fn::GetAtt": ["Orders", "Arn"]}
TABLE = "arn:aws:dynamodb:eu-west-1:1:table/Shop-Orders"
FIRST_PART = {"Fn::Select": [0, {"Fn::Split": [":", ARN]}]}


@pytest.fixture
def template(tmp_path):
    body = {
        "Resources": {"Orders": {"Type": "AWS::DynamoDB::Table"}},
        "Parameters": {
            "Stage": {"Type": "String", "Default": "prod"},
            "Stored": {"Type": "AWS::SSM::Parameter::Value<String>", "Default": "/path"},
        },
        "Conditions": {"IsTest": {"Fn::Not": [{"Fn::Equals": [{"Ref": "Stage"}, "prod"]}]}},
        "Mappings": {"Sizes": {"prod": {"memory": 512}}},
        "Outputs": {"Table": {"Value": ARN, "Export": {"Name": "orders"}}},
    }
    (file := tmp_path / "shop.json").write_text(json.dumps(body))
    return AppTemplates(AwsEnvironment("1", "eu-west-1"), {"Shop": file}, {}).stacks["Shop"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"Ref": "Orders"}, "Shop-Orders"),
        ({"Fn::Join": ["/", [ARN, "index", "*"]]}, f"{TABLE}/index/*"),
        ({"Fn::Sub": "${Orders.Arn} ${AWS::Region} ${!Kept}"}, f"{TABLE} eu-west-1 ${{Kept}}"),
        ({"Fn::Sub": ["${a}-${Stage}", {"a": {"Ref": "Orders"}}]}, "Shop-Orders-prod"),
        (FIRST_PART, "arn"),
        (["kept", {"Fn::If": ["IsTest", "dropped", {"Ref": "AWS::NoValue"}]}], ["kept"]),
        ({"Fn::FindInMap": ["Sizes", {"Ref": "Stage"}, "memory"]}, 512),
        ({"Fn::ImportValue": "orders"}, TABLE),
        ({"Fn::GetStackOutput": {"StackName": "Shop", "OutputName": "Table"}}, TABLE),
    ],
)
def test_a_template_resolves_a_value_as_a_deploy_would(template, value, expected):
    assert template.resolve(value) == expected


def test_each_value_that_only_a_deploy_knows_gets_its_own_stand_in(template):
    values = [{"Ref": "Stored"}, {"Fn::ImportValue": "elsewhere"}, "{{resolve:ssm:name}}", {"Fn::GetAZs": ""}]
    resolved = template.resolve(values)
    assert len({text for text in resolved if UNKNOWN.fullmatch(text)}) == len(values)


def test_two_spellings_of_one_value_give_the_same_text():
    resolve = SymbolicResolver().resolve
    joined = resolve({"Fn::Join": ["", [ARN, "/index/*"]]})
    assert joined == resolve({"Fn::Sub": "${Orders.Arn}/index/*"}) == "${Orders.Arn}/index/*"
    assert referenced_names(joined) == {"Orders"}


def test_a_part_of_a_reference_is_not_taken_for_the_whole():
    assert json.loads(SymbolicResolver().resolve(FIRST_PART)) == FIRST_PART


@pytest.mark.parametrize(
    ("wider", "included"),
    [
        (Permission("S3:get*", "arn:aws:s3:::b/*", ""), True),
        (Permission("s3:GetObject", "arn:aws:s3:::B/*", ""), False),
        (Permission("s3:GetObject", "arn:aws:s3:::[b]/*", ""), False),
        (Permission("s3:GetObject", "arn:aws:s3:::b/logs/1", ""), False),
        (Permission("*", "*", '{"Condition": {}}'), False),
    ],
)
def test_a_permission_includes_another_by_iams_wildcards(wider, included):
    assert wider.includes(Permission("s3:GetObject", "arn:aws:s3:::b/logs/*", "")) == included


def test_a_role_has_the_statements_of_every_policy_that_is_attached_to_it():
    def policy(action, **properties):
        return {"PolicyDocument": {"Statement": {"Effect": "Allow", "Action": action}}, **properties}

    policies = IdentityPolicies(
        {
            "A": policy("listed", Roles=["role"]),
            "B": policy("named", RoleName="role"),
            "C": policy("managed"),
            "D": policy("another's", Roles=["other"]),
        }
    )
    role = {"Policies": [policy("inline")], "ManagedPolicyArns": ["C", "outside"]}
    actions = [action for statement in policies.statements("role", role) for action in statement.actions]
    assert (actions, policies.external(role)) == (["inline", "listed", "named", "managed"], ["outside"])


@pytest.mark.parametrize(
    "definition",
    [
        {"DefinitionString": '{"table": "${Table}", "other": "unknown"}'},
        {"DefinitionString": {"Fn::Join": ["", ['{"table": "${Table}", "other": "', FIRST_PART, '"}']]}},
        {"DefinitionS3Location": {"Bucket": {"Fn::Sub": "assets-${AWS::Region}"}, "Key": "1a.json"}},
    ],
    ids=["inline", "joined", "asset"],
)
def test_a_definition_is_read_wherever_the_template_has_it(tmp_path, definition):
    asset = {"source": {"path": "asset.1a.json"}, "destinations": {"here": {"objectKey": "1a.json"}}}
    (tmp_path / "Shop.assets.json").write_text(json.dumps({"files": {"1a": asset}}))
    (tmp_path / "asset.1a.json").write_text('{"table": "${Table}", "other": "unknown"}')
    resource = {"Properties": {**definition, "DefinitionSubstitutions": {"Table": {"Ref": "Orders"}}}}
    read = state_machine_definition(resource, tmp_path, {"Orders": "orders-1"})
    assert read == {"table": "orders-1", "other": "unknown"}


@pytest.mark.parametrize(("text", "message"), [("{", "is not valid JSON"), ("[]", "does not hold a JSON object")])
def test_a_damaged_assembly_is_named(tmp_path, text, message):
    (tmp_path / "manifest.json").write_text(text)
    with pytest.raises(SagaError, match=f"manifest.json {message}.*run `cdk synth` again"):
        list(stacks_in(tmp_path))


def test_preflight_and_template_reading_need_neither_cdk_nor_moto():
    program = "import sys, stepsaga.cli.preflight, stepsaga.cfn.template; print({'aws_cdk', 'moto'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
