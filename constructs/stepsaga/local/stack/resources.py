"""Local stack: the resources of the templates that hold data, as the API calls that create them.

Each resource is created when a call first names it, so a new runner pays only for what its scenario touches.
"""

import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from stepsaga.cfn.template import UNKNOWN, AppTemplates, Resource
from stepsaga.protocol.store import INDEX

_TABLE_TYPES = ("AWS::DynamoDB::Table", "AWS::DynamoDB::GlobalTable")
_QUEUE_ATTRIBUTES = ("FifoQueue", "ContentBasedDeduplication", "DelaySeconds", "VisibilityTimeout", "RedrivePolicy")


class CreateCall(NamedTuple):
    """One API call that creates or configures a resource.

    Attributes:
        service: The service's name in boto3.
        method: The client's method, such as "create_queue".
        request: The method's arguments.
    """

    service: str
    method: str
    request: dict[str, Any]


def owner_of(arn: str) -> str:
    """Return the ARN of an index's table or of an object's bucket, and any other ARN as it is.

    Args:
        arn: The resource of a request or of a policy statement.
    """
    return arn.partition("/")[0] if ":s3:::" in arn else arn.partition("/index/")[0]


def _attributes(get: Callable[[str], Any], *names: str) -> dict[str, str]:
    found = {name: value for name in names if (value := get(name)) is not None}
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in found.items()}


def _table(name: str, get: Callable[[str], Any]) -> CreateCall:
    request = {"TableName": name, "BillingMode": "PAY_PER_REQUEST"}
    request |= {part: get(part) for part in ("KeySchema", "AttributeDefinitions")}
    indexes = {
        kind: [{part: index[part] for part in ("IndexName", "KeySchema", "Projection")} for index in get(kind)]
        for kind in ("GlobalSecondaryIndexes", "LocalSecondaryIndexes")
        if get(kind)
    }
    return CreateCall("dynamodb", "create_table", request | indexes)


def progress_table(name: str) -> CreateCall:
    """Return the call that creates a progress table which the app only imports, so that no template describes it.

    Args:
        name: The table's name.
    """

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


def _without_schema(arn: str, region: str, get: Callable[[str], Any]) -> Iterator[CreateCall]:
    """List the calls that create a queue, topic, bus or bucket. Unlike a table, these need no more than an ARN."""
    service, name = arn.split(":")[2], arn.rpartition(":")[2]
    if service == "sqs":
        attributes = _attributes(get, *_QUEUE_ATTRIBUTES) | ({"FifoQueue": "true"} if name.endswith(".fifo") else {})
        yield CreateCall(service, "create_queue", {"QueueName": name, "Attributes": attributes})
    elif service == "sns":
        attributes = _attributes(get, "ContentBasedDeduplication") | (
            {"FifoTopic": "true"} if name.endswith(".fifo") else {}
        )
        yield CreateCall(service, "create_topic", {"Name": name, "Attributes": attributes})
    elif service == "events" and name.startswith("event-bus/") and name != "event-bus/default":
        yield CreateCall(service, "create_event_bus", {"Name": name.removeprefix("event-bus/")})
    elif service == "s3":
        where = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
        yield CreateCall(service, "create_bucket", {"Bucket": name, **where})
        if versioning := get("VersioningConfiguration"):
            yield CreateCall(service, "put_bucket_versioning", {"Bucket": name, "VersioningConfiguration": versioning})


def _secret(secret: Resource) -> CreateCall:
    """A secret that the deploy generates, or that someone fills in later, gets a stand-in of the same shape."""
    recipe = secret.get("GenerateSecretString", {})
    value = ("local-secret-" * 400)[: int(recipe.get("PasswordLength", 32))]
    if key := recipe.get("GenerateStringKey"):
        value = json.dumps({**json.loads(recipe.get("SecretStringTemplate", "{}")), key: value})
    request = {"Name": secret.name, "SecretString": secret.get("SecretString", value)}
    return CreateCall("secretsmanager", "create_secret", request)


def _parameter(parameter: Resource) -> CreateCall:
    request = {"Name": parameter.name, "Type": parameter.get("Type"), "Value": str(parameter.get("Value"))}
    return CreateCall("ssm", "put_parameter", request)


class Resources:
    """What the local stack can create in moto, and what the permission check must know about it.

    Args:
        templates: The app's templates.
        named: The ARNs in the app's policies. They are how we learn of resources that the app only imports.
    """

    def __init__(self, templates: AppTemplates, named: set[str]) -> None:
        calls_for = partial(_without_schema, region=templates.environment.region)
        self.steps: dict[str, list[CreateCall]] = {}
        """The calls that create each resource, by its ARN."""
        self.needs: dict[str, list[str]] = {}
        """The resources that must be created first: a queue's dead-letter queue, and a topic's subscribed queues."""
        self.partition_keys: dict[str, str] = {}
        """The name of the partition key of each table and index, by its ARN."""
        self.encryption_keys: dict[str, str] = {}
        """The ARN of the customer managed KMS key of each resource that has one."""
        for table in templates.of_type(*_TABLE_TYPES):
            self.steps[table.arn] = [_table(table.name, table.get)]
            self._note_encryption_key(table)
            self.partition_keys[table.arn] = _partition_key(table.get("KeySchema"))
            for index in table.get("GlobalSecondaryIndexes", []) + table.get("LocalSecondaryIndexes", []):
                self.partition_keys[f"{table.arn}/index/{index['IndexName']}"] = _partition_key(index["KeySchema"])
        for other in templates.of_type(
            "AWS::SQS::Queue", "AWS::SNS::Topic", "AWS::S3::Bucket", "AWS::Events::EventBus"
        ):
            self.steps[other.arn] = list(calls_for(other.arn, get=other.get))
            self._note_encryption_key(other)
            if redrive := other.get("RedrivePolicy"):
                self.needs[other.arn] = [redrive["deadLetterTargetArn"]]
        self.steps |= {each.arn: [_secret(each)] for each in templates.of_type("AWS::SecretsManager::Secret")}
        self.steps |= {each.arn: [_parameter(each)] for each in templates.of_type("AWS::SSM::Parameter")}
        for arn in {owner_of(arn) for arn in named if arn.startswith("arn:")} - self.steps.keys():
            if "*" not in arn and (steps := list(calls_for(arn, get=lambda name: None))):
                self.steps[arn] = steps
        for subscription in templates.of_type("AWS::SNS::Subscription"):
            topic, endpoint = subscription.get("TopicArn"), subscription.get("Endpoint")
            if subscription.get("Protocol") == "sqs" and topic in self.steps and not UNKNOWN.search(endpoint):
                attributes = _attributes(subscription.get, "RawMessageDelivery", "FilterPolicy", "FilterPolicyScope")
                request = {"TopicArn": topic, "Protocol": "sqs", "Endpoint": endpoint, "Attributes": attributes}
                self.steps[topic].append(CreateCall("sns", "subscribe", request))
                self.needs.setdefault(topic, []).append(endpoint)

    def _note_encryption_key(self, resource: Resource) -> None:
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
