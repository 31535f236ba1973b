"""Runners that share moto's answers must see exactly what moto would have told each of them."""

from functools import cache
from random import Random

import boto3
import pytest
from aws_cdk import aws_lambda as lambda_
from botocore.exceptions import ClientError
from moto.dynamodb.responses import DynamoHandler

from stepsaga import External, Saga, Step
from stepsaga.cdk import Bundle, SagaMachine
from stepsaga.local.stack.cloud import share_answers
from stepsaga.testing import LocalRunner
from support.depot import Parcel
from support.depot_app import new_stack, python_function

TABLES = ("first", "second", "third")
KEY = {"id": {"S": "k"}}


@cache
def machine():
    stack = new_stack()
    saga = Saga("any", input=Parcel, key="id", steps=[Step("look", action=External("look"), read_only=True)])
    function = python_function(stack, "Look", lambda_.Code.from_inline("def handler(event, context): ..."))
    return SagaMachine(stack, "Saga", saga=saga, bundle=Bundle.skip(), bindings={"look": function})


def add(table, most):
    numbers = {":one": {"N": "1"}, ":most": {"N": str(most)}}
    return {
        "TableName": table,
        "Key": KEY,
        "UpdateExpression": "ADD n :one",
        "ConditionExpression": "attribute_not_exists(n) OR n < :most",
        "ExpressionAttributeValues": numbers,
    }


def ask(client, verb, table, other):
    try:
        match verb:
            case "add":
                return client.update_item(**add(table, 3), ReturnValues="ALL_NEW")["Attributes"]
            case "add to both":
                return bool(client.transact_write_items(TransactItems=[{"Update": add(t, 2)} for t in (table, other)]))
            case "delete":
                return client.delete_item(TableName=table, Key=KEY, ReturnValues="ALL_OLD").get("Attributes")
            case "read a batch":
                return client.batch_get_item(RequestItems={table: {"Keys": [KEY]}})["Responses"]
            case "write a batch":
                return bool(client.batch_write_item(RequestItems={table: [{"PutRequest": {"Item": KEY}}]}))
        # A caller may change what it is given, which the next one must not see.
        return client.scan(TableName=table).pop("Items")
    except ClientError as error:
        return error.response["Error"]["Code"], error.response.get("CancellationReasons")


def replies(script, answers=None):
    with LocalRunner(machine()):
        if answers is not None:
            share_answers(answers)
        client = boto3.client("dynamodb")
        for table in TABLES:
            client.create_table(
                TableName=table,
                KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
                AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
                BillingMode="PAY_PER_REQUEST",
            )
        return [ask(client, *request) for request in script]


def test_scripts_that_part_ways_get_the_answers_of_moto():
    random, answers = Random(0), {}
    verbs = ["add", "add", "add to both", "add to both", "delete", "scan", "scan"] * 2 + [
        "read a batch",
        "write a batch",
    ]
    script = []
    for _ in range(15):
        script = script[: random.randrange(len(script) + 1)]
        script += [(random.choice(verbs), *random.sample(TABLES, 2)) for _ in range(12 - len(script))]
        whole = [*script, *(("scan", table, None) for table in TABLES)]
        assert replies(whole, answers) == replies(whole), whole


def test_a_repeat_does_not_reach_moto(monkeypatch):
    script, answers = [("add", "first", None), ("add to both", "first", "second"), ("scan", "second", None)], {}
    first = replies(script, answers)
    for method in ("update_item", "transact_write_items", "scan"):
        monkeypatch.setattr(DynamoHandler, method, lambda _: pytest.fail("moto was asked again"))
    assert replies(script, answers) == first


def test_a_message_that_was_sent_from_memory_is_in_its_queue_under_the_same_id():
    answers = {}
    for receives in (False, True):
        with LocalRunner(machine()):
            share_answers(answers)
            sqs = boto3.client("sqs")
            url = sqs.create_queue(QueueName="own")["QueueUrl"]
            sent = [sqs.send_message(QueueUrl=url, MessageBody="twice")["MessageId"] for _ in range(2)]
            assert len(answers) == 3
            if receives:
                received = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10)["Messages"]
                assert [message["MessageId"] for message in received] == sent != sent[::-1]
