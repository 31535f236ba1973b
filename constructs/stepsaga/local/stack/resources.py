"""Local stack: the tables, queues, buckets, topics and buses of the templates, as requests that create them.

Each is created when a call first names it, so a new runner pays only for what its scenario touches.
"""

import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from stepsaga.local.stack.template import UNKNOWN, Resource, Templates
from stepsaga.protocol.store import INDEX

TABLES = ("AWS::DynamoDB::Table", "AWS::DynamoDB::GlobalTable")
_QUEUE_ATTRIBUTES = ("FifoQueue", "ContentBasedDeduplication", "DelaySeconds", "VisibilityTimeout", "RedrivePolicy")


class Step(NamedTuple):
    service: str
    method: str
    request: dict[str, Any]


def owner_of(arn: str) -> str:
    """The table of an index, or the bucket of an object."""
    return arn.partition("/")[0] if ":s3:::" in arn else arn.partition("/index/")[0]


def _attributes(get: Callable[[str], Any], *names: str) -> dict[str, str]:
    found = {name: value for name in names if (value := get(name)) is not None}
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in found.items()}


def _table(name: str, get: Callable[[str], Any]) -> Step:
    request = {"TableName": name, "BillingMode": "PAY_PER_REQUEST"}
    request |= {part: get(part) for part in ("KeySchema", "AttributeDefinitions")}
    indexes = {
        kind: [{part: index[part] for part in ("IndexName", "KeySchema", "Projection")} for index in get(kind)]
        for kind in ("GlobalSecondaryIndexes", "LocalSecondaryIndexes")
        if get(kind)
    }
    return Step("dynamodb", "create_table", request | indexes)


def progress_table(name: str) -> Step:
    """For a progress table that the app only imports."""

    def keys(*names: str) -> list[dict[str, str]]:
        return [{"AttributeName": name, "KeyType": kind} for name, kind in zip(names, ("HASH", "RANGE"), strict=True)]

    types = {"pk": "S", "sk": "S", "listed": "S", "due": "N"}
    index = {"IndexName": INDEX, "KeySchema": keys("listed", "due"), "Projection": {"ProjectionType": "KEYS_ONLY"}}
    schema = {
        "KeySchema": keys("pk", "sk"),
        "AttributeDefinitions": [{"AttributeName": key, "AttributeType": kind} for key, kind in types.items()],
        "GlobalSecondaryIndexes": [index],
    }
    return _table(name, schema.get)


def _without_schema(arn: str, region: str, get: Callable[[str], Any]) -> Iterator[Step]:
    service, name = arn.split(":")[2], arn.rpartition(":")[2]
    if service == "sqs":
        attributes = _attributes(get, *_QUEUE_ATTRIBUTES) | ({"FifoQueue": "true"} if name.endswith(".fifo") else {})
        yield Step(service, "create_queue", {"QueueName": name, "Attributes": attributes})
    elif service == "sns":
        attributes = _attributes(get, "ContentBasedDeduplication") | (
            {"FifoTopic": "true"} if name.endswith(".fifo") else {}
        )
        yield Step(service, "create_topic", {"Name": name, "Attributes": attributes})
    elif service == "events" and name.startswith("event-bus/") and name != "event-bus/default":
        yield Step(service, "create_event_bus", {"Name": name.removeprefix("event-bus/")})
    elif service == "s3":
        where = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
        yield Step(service, "create_bucket", {"Bucket": name, **where})
        if versioning := get("VersioningConfiguration"):
            yield Step(service, "put_bucket_versioning", {"Bucket": name, "VersioningConfiguration": versioning})


class Resources:
    """`named` has the ARNs in the app's policies, which is how we learn of what it only imports."""

    def __init__(self, templates: Templates, named: set[str]) -> None:
        empty = partial(_without_schema, region=templates.place.region)
        self.steps: dict[str, list[Step]] = {}
        """By ARN."""
        self.needs: dict[str, list[str]] = {}
        """What must be created first."""
        self.partition_keys: dict[str, str] = {}
        self.encryption_keys: dict[str, str] = {}
        for table in templates.of_type(*TABLES):
            self.steps[table.arn] = [_table(table.name, table.get)]
            self._note_key(table)
            self.partition_keys[table.arn] = _partition_key(table.get("KeySchema"))
            for index in table.get("GlobalSecondaryIndexes", []) + table.get("LocalSecondaryIndexes", []):
                self.partition_keys[f"{table.arn}/index/{index['IndexName']}"] = _partition_key(index["KeySchema"])
        for other in templates.of_type(
            "AWS::SQS::Queue", "AWS::SNS::Topic", "AWS::S3::Bucket", "AWS::Events::EventBus"
        ):
            self.steps[other.arn] = list(empty(other.arn, get=other.get))
            self._note_key(other)
            if redrive := other.get("RedrivePolicy"):
                self.needs[other.arn] = [redrive["deadLetterTargetArn"]]
        for arn in {owner_of(arn) for arn in named if arn.startswith("arn:")} - self.steps.keys():
            if "*" not in arn and (steps := list(empty(arn, get=lambda name: None))):
                self.steps[arn] = steps
        for subscription in templates.of_type("AWS::SNS::Subscription"):
            topic, endpoint = subscription.get("TopicArn"), subscription.get("Endpoint")
            if subscription.get("Protocol") == "sqs" and topic in self.steps and not UNKNOWN.search(endpoint):
                attributes = _attributes(subscription.get, "RawMessageDelivery", "FilterPolicy", "FilterPolicyScope")
                request = {"TopicArn": topic, "Protocol": "sqs", "Endpoint": endpoint, "Attributes": attributes}
                self.steps[topic].append(Step("sns", "subscribe", request))
                self.needs.setdefault(topic, []).append(endpoint)

    def _note_key(self, resource: Resource) -> None:
        rules = resource.get("BucketEncryption", {}).get("ServerSideEncryptionConfiguration", [])
        keys = [
            resource.get("KmsMasterKeyId"),
            *(rule.get("ServerSideEncryptionByDefault", {}).get("KMSMasterKeyID") for rule in rules),
            *(replica.get("SSESpecification", {}).get("KMSMasterKeyId") for replica in resource.get("Replicas", [])),
            resource.get("SSESpecification", {}).get("KMSMasterKeyId"),
        ]
        # An alias, or no key, means one that AWS manages, which needs no grant.
        if key := next((key for key in keys if key and ":key/" in key), None):
            self.encryption_keys[resource.arn] = key


def _partition_key(schema: list[dict[str, str]]) -> str:
    return next(key["AttributeName"] for key in schema if key["KeyType"] == "HASH")
