"""Existing functions, CDK tasks and import-time settings in a local stack."""

import json
import sys
from functools import cache
from pathlib import Path

import aws_cdk as cdk
import boto3
import pytest
from aws_cdk import aws_apigatewayv2 as apigatewayv2
from aws_cdk import aws_events as events
from aws_cdk import aws_kms as kms
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sns_subscriptions as subscriptions
from aws_cdk import aws_sqs as sqs
from aws_cdk import aws_stepfunctions as sfn
from aws_cdk import aws_stepfunctions_tasks as tasks
from pydantic import BaseModel

from stepsaga import External, Saga, SagaError, Step, for_each, load, parallel, ref
from stepsaga.cdk import Bundle, SagaMachine
from stepsaga.testing import LocalRunner
from stepsaga.testing.stack import MissingGrant
from support import depot, depot_early
from support.depot import Parcel
from support.depot_app import new_stack, python_function, table_in

INLINE = """
class SoldOut(Exception): ...
def handler(event, context):
    if event["id"] == "sold":
        raise SoldOut("none left")
    return event["id"].upper()
"""


def machine_of(stack, steps, **options):
    saga = Saga("bound", input=Parcel, key="id", steps=steps)
    return SagaMachine(stack, "Saga", saga=saga, bundle=Bundle.skip(), **options)


def looking(name, action, **options):
    return Step(name, action=action, read_only=True, **options)


@cache
def functions_machine():
    stack = new_stack()
    asset = lambda_.Code.from_asset(str(Path(__file__).parent / "assets" / "pricing"), exclude=["__pycache__"])
    bindings = {
        "price": python_function(stack, "Price", asset, environment={"RATE": "3"}, timeout=cdk.Duration.seconds(9)),
        "shout": python_function(stack, "Shout", lambda_.Code.from_inline(INLINE)),
        "broken": python_function(stack, "Broken", lambda_.Code.from_inline("import not_installed_here")),
        "remote": lambda_.Function.from_function_name(stack, "Remote", "remote"),
    }
    steps = [looking(name, External(name), rejects=["SoldOut"]) for name in bindings]
    return machine_of(stack, steps, bindings=bindings, express=True)


def test_python_functions_run_for_real_and_others_get_a_default():
    with LocalRunner(functions_machine(), stubs={"broken": lambda _: "stubbed"}) as runner:
        run = runner.run({"id": "a"})
        assert run.results == {"price": {"price": 5, "seconds": 9}, "shout": "A", "broken": "stubbed", "remote": {}}
        assert run.executions[0].machine.express
        assert runner.run({"id": "sold"}).failure.error == "SoldOut"
        with pytest.raises(MissingGrant, match=r"role Test-PriceServiceRole.* may not call sqs:ListQueues"):
            runner.run({"id": "nosy"})
    assert not {"index", "rounding"} & sys.modules.keys()


def test_a_function_that_cannot_be_imported_is_not_taken_for_a_failed_step():
    with LocalRunner(functions_machine()) as runner, pytest.raises(SagaError, match=r"not_installed_here.*a stub"):
        runner.run({"id": "a"})


@cache
def tasks_app():
    stack = new_stack(env=cdk.Environment(account="111122223333", region="eu-west-1"))
    nested = cdk.NestedStack(stack, "Nested")
    table, topic, bus = table_in(nested, "Rows"), sns.Topic(stack, "Topic"), events.EventBus(stack, "Bus")
    heard = sqs.Queue(stack, "Heard")
    topic.add_subscription(subscriptions.SqsSubscription(heard, raw_message_delivery=True))
    imported = sqs.Queue.from_queue_arn(stack, "Imported", "arn:aws:sqs:eu-west-1:111122223333:imported")
    id, body = str(ref(Parcel).id), sfn.TaskInput.from_object({"id": str(ref(Parcel).id)})
    key = {"id": tasks.DynamoAttributeValue.from_string(id)}
    entry = tasks.EventBridgePutEventsEntry(detail=body, detail_type="Seen", source="shop", event_bus=bus)

    def sdk(name, action, allowed):
        parameters = {"TableName": table.table_name, "Key": {"id": {"S": id}}}
        return tasks.CallAwsService.jsonata(
            stack, name, service="dynamodb", action=action, parameters=parameters, iam_resources=[allowed]
        )

    put = tasks.DynamoPutItem.jsonata(
        stack, "Put", table=table, item=key, condition_expression="attribute_not_exists(id)"
    )
    ask = tasks.SqsSendMessage.jsonata(
        stack,
        "Ask",
        queue=imported,
        message_body=sfn.TaskInput.from_object({"token": "{% $states.context.Task.Token %}"}),
        integration_pattern=sfn.IntegrationPattern.WAIT_FOR_TASK_TOKEN,
    )
    steps = [
        Step(
            "put",
            action=put,
            compensation=sdk("Delete", "deleteItem", f"{table.table_arn}-elsewhere"),
            rejects=["DynamoDB.ConditionalCheckFailedException"],
        ),
        looking("get", sdk("Get", "getItem", table.table_arn)),
        looking("send", tasks.SqsSendMessage.jsonata(stack, "Send", queue=imported, message_body=body)),
        looking("publish", tasks.SnsPublish.jsonata(stack, "Publish", topic=topic, message=body)),
        looking("emit", tasks.EventBridgePutEvents.jsonata(stack, "Emit", entries=[entry])),
        looking("ask", ask),
    ]
    return machine_of(stack, steps, encryption_key=kms.Key(stack, "Key")), imported, heard


def test_tasks_are_carried_out_against_moto():
    machine, *queues = tasks_app()
    with LocalRunner(machine, stubs={"ask": lambda _: "yes"}) as runner:
        run = runner.run({"id": "a"})
        assert (run.status, run.results["get"], run.results["ask"]) == (
            "completed",
            {"Item": {"id": {"S": "a"}}},
            "yes",
        )
        assert run.results["emit"]["FailedEntryCount"] == 0
        for queue in queues:
            found = boto3.client("sqs").receive_message(QueueUrl=runner.stack.resolve(queue.queue_url))
            assert json.loads(found["Messages"][0]["Body"]) == {"id": "a"}
        runner.forget("a")
        assert runner.run({"id": "a"}).failure.error == "DynamoDB.ConditionalCheckFailedException"
        unused = runner.stack.unused_grants()[runner.stack.resolve(machine.control.role.role_name)]
        assert {"kms:Decrypt", "kms:GenerateDataKey"} & {grant.action for grant in unused} == {"kms:GenerateDataKey"}


def test_a_task_needs_its_grant_even_if_it_is_stubbed():
    machine = tasks_app()[0]
    compensation = next(site.call for site in machine.compiled.sites.values() if site.role == "compensation")
    with LocalRunner(machine, stubs={compensation: lambda _: {}}) as runner:
        runner.run({"id": "spared"})
        with pytest.raises(
            MissingGrant, match=r"role Test-SagaRole\w+ may not call dynamodb:DeleteItem on .*eu-west-1"
        ):
            runner.run({"id": "a"}, fail={"get": OSError()})


def test_modules_that_read_the_environment_at_import_get_each_functions_own():
    stack = new_stack()
    ledger = table_in(stack, "Ledger")
    functions = {name: {"environment": {"WHO": name, "LEDGER": ledger.table_name}} for name in ("north", "south")}
    machine = machine_of(stack, [parallel(depot_early.enter_north, depot_early.enter_south)], functions=functions)
    for name in functions:
        ledger.grant(machine.function(name), "dynamodb:PutItem")

    for key in ("a", "b"):
        depot.seen.clear()
        with LocalRunner(machine) as runner:
            assert runner.run({"id": key}).status == "completed"
            rows = boto3.client("dynamodb").scan(TableName=runner.stack.resolve(ledger.table_name))["Items"]
        assert sorted(row["id"]["S"] for row in rows) == [f"{key} north", f"{key} south"]
        assert sorted(depot.seen) == ["north", "south"]  # A module that reads nothing is shared with the test.
    assert sys.modules["support.depot_early"] is depot_early
    assert sys.modules["support"].depot_settings.WHO == "nobody"


class Batch(BaseModel):
    id: str
    parcels: list[Parcel]


def fanning_out(who):
    stack = new_stack()
    steps = [for_each(ref(Batch).parcels, depot.greet, distributed=True)]
    saga = Saga("batch", input=Batch, key="id", steps=steps)
    settings = {"environment": {"WHO": who}}
    machine = SagaMachine(stack, "Saga", saga=saga, bundle=Bundle.skip(), function_defaults=settings)
    return machine, machine.add_api_route(apigatewayv2.HttpApi(stack, "Api"), "/batches").function


def test_an_open_run_keeps_its_environment_when_another_version_is_deployed():
    (old, route), (new, _) = fanning_out("old"), fanning_out("new")
    depot.seen.clear()
    with LocalRunner(old) as runner:
        reply = runner.stack.invoke(route, {"body": json.dumps({"id": "a", "parcels": [{"id": "p"}]})})
        assert reply["statusCode"] == 202
        runner.deploy(new)
        assert runner.finish("a").status == "completed"
        assert runner.run({"id": "b", "parcels": [{"id": "q"}]}).status == "completed"
        with pytest.raises(SagaError, match="either Sagas or SagaMachines"):
            runner.deploy(new.saga)
    assert [who for who, *_ in depot.seen] == ["old", "new"]


def test_a_variable_that_only_a_placeholder_supplied_is_missed(tmp_path, monkeypatch):
    source = """
import os
from stepsaga import Participant
FEE = os.environ["FEE"]
@Participant("till").step(read_only=True)
def charge() -> None: ...
"""
    (tmp_path / "till_with_fee.py").write_text(source)
    (tmp_path / "pyproject.toml").write_text('[tool.stepsaga.env]\nFEE = "placeholder"')
    monkeypatch.setattr(sys, "path", list(sys.path))
    machine = machine_of(new_stack(), [load(f"{tmp_path}/till_with_fee.py:charge")])
    with LocalRunner(machine) as runner, pytest.raises(SagaError, match=r"Participanttill.*KeyError\('FEE'\)"):
        runner.run({"id": "a"})
