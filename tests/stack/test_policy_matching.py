"""From a request to what IAM is asked, and from that to its answer."""

import pytest

from stepsaga.cfn.environment import AwsEnvironment
from stepsaga.cfn.iam import IamRequest, Statement
from stepsaga.local.stack.iam_requests import IamRequests
from stepsaga.local.stack.policy import Role

TABLE = "arn:aws:dynamodb:r:1:table/t"
PUT = IamRequest("dynamodb:PutItem", TABLE, "shop#1")
OWN_KEYS = {"ForAllValues:StringLike": {"dynamodb:LeadingKeys": ["shop#*"]}}
KEY = {"id": {"S": "a"}}


def allow(**fields):
    negated = {name[3:] for name in fields if name.startswith("Not")}
    body = {"Effect": "Allow", "Action": "dynamodb:PutItem", "Resource": TABLE} | fields
    return Statement({name: value for name, value in body.items() if name not in negated})


def deny(**fields):
    return allow(Effect="Deny", **fields)


@pytest.mark.parametrize(
    ("statements", "request_", "allowed"),
    [
        ([], PUT, False),
        ([allow()], PUT, True),
        ([allow(Action="DYNAMODB:put*")], PUT, True),
        ([allow(Action=["dynamodb:Put", "dynamodb:GetItem"])], PUT, False),
        ([allow(Resource=TABLE[:-1] + "T")], PUT, False),
        ([allow(Resource=TABLE[:-1] + "?")], PUT, True),
        ([allow(Resource=TABLE[:-1] + ".")], PUT, False),
        ([allow()], PUT._replace(resource=f"{TABLE}/index/i"), False),
        ([allow(NotAction="s3:*")], PUT, True),
        ([allow(NotResource=TABLE)], PUT, False),
        ([allow(), deny(Action="*")], PUT, False),
        ([allow(), deny(Condition={"Bool": {"aws:SecureTransport": "false"}})], PUT, True),
        ([allow(), deny(Condition=OWN_KEYS)], PUT, False),
        ([allow(Condition=OWN_KEYS)], PUT, True),
        ([allow(Condition=OWN_KEYS)], PUT._replace(condition_value="other#1"), False),
        ([allow(Condition=OWN_KEYS)], PUT._replace(condition_value=None), True),
        ([allow(Condition={"StringEquals": {"events:source": "shop#*"}})], PUT, False),
        ([allow(Condition={"StringNotEquals": {"events:source": "x"}})], PUT, True),
        ([allow(Resource="arn:aws:dynamodb:r:1:table/unknown-0123abcd")], PUT, True),
        ([allow()], PUT._replace(resource=None), True),
        ([allow()], IamRequest("dynamodb:ListTables", None), False),
    ],
)
def test_a_policy_is_judged_as_iam_would(statements, request_, allowed):
    assert (Role("r", statements).refusal(request_) is None) == allowed


def test_policies_that_aws_manages_are_read():
    role = Role("r", managed=["arn:aws:iam::aws:policy/AmazonDynamoDBReadOnlyAccess"])
    assert role.refusal(PUT._replace(action="dynamodb:GetItem")) is None
    assert role.refusal(PUT) == "no policy allows it"


@pytest.mark.parametrize(
    ("service", "operation", "request_", "expected"),
    [
        (
            "dynamodb",
            "TransactWriteItems",
            {"TransactItems": [{"Put": {"TableName": "t", "Item": KEY}}, {"ConditionCheck": {"TableName": "u"}}]},
            [("dynamodb:PutItem", TABLE, "a"), ("dynamodb:ConditionCheckItem", TABLE[:-1] + "u", None)],
        ),
        (
            "dynamodb",
            "BatchWriteItem",
            {"RequestItems": {"t": [{"PutRequest": {"Item": KEY}}, {"DeleteRequest": {"Key": {"id": {"N": "2"}}}}]}},
            [("dynamodb:BatchWriteItem", TABLE, "a"), ("dynamodb:BatchWriteItem", TABLE, "2")],
        ),
        (
            "dynamodb",
            "Query",
            {
                "TableName": TABLE,
                "KeyConditionExpression": "(#n=:v AND day <= :w)",
                "ExpressionAttributeNames": {"#n": "id"},
                "ExpressionAttributeValues": {":v": {"S": "a"}, ":w": {"S": "b"}},
            },
            [("dynamodb:Query", TABLE, "a")],
        ),
        (
            "s3",
            "CopyObject",
            {"Bucket": "b", "Key": "k", "CopySource": "a/j"},
            [("s3:GetObject", "arn:aws:s3:::a/j", None), ("s3:PutObject", "arn:aws:s3:::b/k", None)],
        ),
        ("s3", "ListObjectsV2", {"Bucket": "b"}, [("s3:ListBucket", "arn:aws:s3:::b", None)]),
        ("sqs", "SendMessageBatch", {"QueueUrl": "1/q"}, [("sqs:SendMessage", "arn:aws:sqs:r:1:q", None)]),
        (
            "events",
            "PutEvents",
            {"Entries": [{"Source": "s"}]},
            [("events:PutEvents", "arn:aws:events:r:1:event-bus/default", "s")],
        ),
        (
            "stepfunctions",
            "StartExecution",
            {"stateMachineArn": "arn:aws:states:r:1:stateMachine:m:7"},
            [("states:StartExecution", "arn:aws:states:r:1:stateMachine:m", None)],
        ),
        ("sts", "GetCallerIdentity", {}, []),
    ],
)
def test_a_request_expands_to_the_actions_that_iam_checks(service, operation, request_, expected):
    assert list(IamRequests(AwsEnvironment("1", "r"), {TABLE: "id"}).of(service, operation, request_)) == expected
