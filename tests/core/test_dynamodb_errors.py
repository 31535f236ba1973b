"""Answers that DynamoDB gives and moto does not. The stubber checks each one against botocore's model."""

import boto3
import pytest
from botocore.exceptions import ClientError
from botocore.stub import Stubber

from stepsaga.journal.dynamodb import DynamoStore
from stepsaga.protocol.store import Unavailable, Write

CLAIM = [Write("a", None, {"v": "2"}), Write("header", "1")]


@pytest.fixture
def dynamodb(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    client = boto3.client("dynamodb", endpoint_url="http://127.0.0.1:9")
    with Stubber(client) as stubber:
        stubber.store = DynamoStore(lambda service: client, "progress", "progress")
        yield stubber
        stubber.assert_no_pending_responses()


def cancel(dynamodb, code):
    reasons = {"CancellationReasons": [{"Code": "None"}, {"Code": code}]}
    dynamodb.add_client_error(
        "transact_write_items", "TransactionCanceledException", "cancelled", modeled_fields=reasons
    )


def test_a_transaction_that_collides_is_repeated(dynamodb):
    cancel(dynamodb, "TransactionConflict")
    dynamodb.add_response("transact_write_items", {})
    assert dynamodb.store.write("p", CLAIM) is None


def test_a_plain_write_that_collides_with_a_transaction_is_repeated(dynamodb):
    dynamodb.add_client_error("put_item", "TransactionConflictException")
    dynamodb.add_response("put_item", {})
    assert dynamodb.store.write("p", CLAIM[:1]) is None


def test_a_throttled_transaction_is_worth_repeating(dynamodb):
    cancel(dynamodb, "ThrottlingError")
    with pytest.raises(Unavailable):
        dynamodb.store.write("p", CLAIM)


def test_a_missing_grant_is_not_taken_for_an_outage(dynamodb):
    dynamodb.add_client_error("transact_write_items", "AccessDeniedException")
    with pytest.raises(ClientError, match="AccessDenied"):
        dynamodb.store.write("p", CLAIM)


def test_keys_that_a_batch_leaves_unread_are_not_taken_for_absent(dynamodb):
    key = {"pk": {"S": "p"}, "sk": {"S": "a"}}
    dynamodb.add_response("batch_get_item", {"Responses": {}, "UnprocessedKeys": {"progress": {"Keys": [key]}}})
    dynamodb.add_response("batch_get_item", {"Responses": {"progress": [{**key, "v": {"S": "1"}}]}})
    assert dynamodb.store.read([("p", "a")]) == [{"v": "1"}]
