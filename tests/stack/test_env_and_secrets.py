"""`env=`, secrets and parameters on the local stack."""

import json
import os
from functools import cache

import aws_cdk as cdk
import boto3
from aws_cdk import aws_secretsmanager as secretsmanager
from aws_cdk import aws_ssm as ssm

from stepsaga import Participant, Saga
from stepsaga.cdk import Bundle, SagaMachine
from stepsaga.testing import LocalRunner

payments = Participant("payments")


@payments.step(read_only=True)
def settings() -> dict[str, str]:
    secrets, parameters = boto3.client("secretsmanager"), boto3.client("ssm")
    return {
        "url": os.environ["PAYMENTS_URL"],
        "key": secrets.get_secret_value(SecretId=os.environ["KEY_ARN"])["SecretString"],
        "login": secrets.get_secret_value(SecretId="shop/login")["SecretString"],
        "limit": parameters.get_parameter(Name="/shop/limit")["Parameter"]["Value"],
        "region": parameters.get_parameters(Names=[os.environ["REGION_NAME"]])["Parameters"][0]["Value"],
    }


@cache
def machine():
    stack = cdk.Stack(cdk.App(), "Shop")
    made = SagaMachine(stack, "Pay", saga=Saga("pay", input=int, steps=[settings]), bundle=Bundle.skip())
    recipe = secretsmanager.SecretStringGenerator(secret_string_template='{"user": "shop"}', generate_string_key="word")
    key = secretsmanager.Secret(stack, "Key")
    login = secretsmanager.Secret(stack, "Login", secret_name="shop/login", generate_secret_string=recipe)
    limit = ssm.StringParameter(stack, "Limit", parameter_name="/shop/limit", string_value="500")
    region = ssm.StringParameter(stack, "Region", string_value="north")
    function = made.function("payments")
    for resource in (key, login, limit, region):
        resource.grant_read(function)
    function.add_environment("PAYMENTS_URL", "https://payments.invalid")
    function.add_environment("KEY_ARN", key.secret_arn)
    function.add_environment("REGION_NAME", region.parameter_name)
    return made


def seen_by_the_step(runner):
    run = runner.run(1)
    assert run.status == "completed", run.failure
    return run.results["settings"]


def test_env_overrides_the_stack_for_one_runner_only():
    with LocalRunner(machine(), env={"PAYMENTS_URL": "http://127.0.0.1:1"}) as runner:
        assert seen_by_the_step(runner)["url"] == os.environ["PAYMENTS_URL"] == "http://127.0.0.1:1"
    with LocalRunner(machine()) as runner:
        assert seen_by_the_step(runner)["url"] == "https://payments.invalid"
    assert "PAYMENTS_URL" not in os.environ


def test_the_secrets_and_parameters_of_the_stack_exist():
    with LocalRunner(machine()) as runner:
        seen = seen_by_the_step(runner)
    assert (len(seen["key"]), seen["limit"], seen["region"]) == (32, "500", "north")
    assert json.loads(seen["login"]) == {"user": "shop", "word": seen["key"]}


def test_a_test_may_create_or_overwrite_them_with_its_own_values():
    with LocalRunner(machine()) as runner:
        boto3.client("secretsmanager").create_secret(Name="shop/login", SecretString="mine")
        boto3.client("secretsmanager").put_secret_value(SecretId=os.environ["KEY_ARN"], SecretString="sk-test")
        boto3.client("ssm").put_parameter(Name="/shop/limit", Value="5", Type="String")
        boto3.client("ssm").put_parameter(Name=os.environ["REGION_NAME"], Value="south", Overwrite=True)
        seen = seen_by_the_step(runner)
    assert [seen[name] for name in ("login", "key", "limit", "region")] == ["mine", "sk-test", "5", "south"]
