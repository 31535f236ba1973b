"""Constructs: where a saga keeps its runs, its large values, its dead letters and its logs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

from aws_cdk import Aws, Duration, Fn, RemovalPolicy, Stack
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_logs as logs
from aws_cdk import aws_s3 as s3
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from stepsaga.cdk.findings import acknowledge
from stepsaga.protocol.store import INDEX

# Step Functions needs no entry of its own in the account's log resource policy, which is small, for this prefix.
_LOG_PREFIX = "/aws/vendedlogs/states/stepsaga"
_IMAGES = "NEW_AND_OLD_IMAGES"


class ProgressTable(dynamodb.Table):
    """A table with the keys, index and stream that sagas need. Create one yourself to share it between them."""

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        encryption_key: kms.IKey | None = None,
        removal_policy: RemovalPolicy = RemovalPolicy.RETAIN,
    ) -> None:
        def text(name: str) -> dynamodb.Attribute:
            return dynamodb.Attribute(name=name, type=dynamodb.AttributeType.STRING)

        without_tls = iam.PolicyStatement(
            effect=iam.Effect.DENY,
            principals=[iam.AnyPrincipal()],
            actions=["dynamodb:*"],
            resources=["*"],
            conditions={"Bool": {"aws:SecureTransport": "false", "aws:PrincipalIsAWSService": "false"}},
        )
        super().__init__(
            scope,
            id,
            partition_key=text("pk"),
            sort_key=text("sk"),
            billing_mode=dynamodb.BillingMode.PAY_PER_REQUEST,
            point_in_time_recovery_specification=dynamodb.PointInTimeRecoverySpecification(
                point_in_time_recovery_enabled=True
            ),
            stream=dynamodb.StreamViewType.NEW_AND_OLD_IMAGES,
            encryption_key=encryption_key,
            resource_policy=iam.PolicyDocument(statements=[without_tls]),
            removal_policy=removal_policy,
        )
        self.add_global_secondary_index(
            index_name=INDEX,
            partition_key=text("listed"),
            sort_key=dynamodb.Attribute(name="due", type=dynamodb.AttributeType.NUMBER),
            projection_type=dynamodb.ProjectionType.KEYS_ONLY,
        )


def note_on(table: dynamodb.ITable, topic: str, saga: str) -> int:
    """Have a table remember a saga, in empty constructs. Returns how many it knows under that topic."""
    notes = cast(Construct, table.node.try_find_child(topic) or Construct(cast(Construct, table), topic))
    Construct(notes, saga)
    return len(notes.node.children)


def is_noted_on(table: dynamodb.ITable, topic: str, saga: str) -> bool:
    notes = table.node.try_find_child(topic)
    return bool(notes and notes.node.try_find_child(saga))


def table_faults(table: dynamodb.ITable, needs_stream: bool) -> Iterator[str]:
    """What is wrong with a table that the user brings. Nothing is known about an imported one."""
    resource = table.node.default_child
    if not isinstance(resource, dynamodb.CfnTable | dynamodb.CfnGlobalTable):
        return
    # The typed getters fail on the lazy values of a TableV2.
    given = Stack.of(table).resolve(resource._cfn_properties)
    kinds = {attribute["attributeName"]: attribute["attributeType"] for attribute in given["attributeDefinitions"]}

    def shape(schema: list[dict[str, str]]) -> list[tuple[str, str]]:
        return [(key["attributeName"], kinds[key["attributeName"]]) for key in schema]

    advice = "or use stepsaga.cdk.ProgressTable"
    if shape(given["keySchema"]) != [("pk", "S"), ("sk", "S")]:
        yield f"table= must have the string keys pk and sk; change them, {advice}"
    found = [
        shape(index["keySchema"]) for index in given.get("globalSecondaryIndexes", ()) if index["indexName"] == INDEX
    ]
    if found != [[("listed", "S"), ("due", "N")]]:
        yield f"table= needs a global index {INDEX!r} on listed (string) and due (number); add it first, {advice}"
    if needs_stream and given.get("streamSpecification", {}).get("streamViewType", _IMAGES) != _IMAGES:
        yield f"the stream of table= must have {_IMAGES}; change it, or pass outbox=False"


@dataclass(frozen=True)
class Keeping:
    """How everything that holds data is encrypted and retained."""

    key: kms.IKey | None
    removal_policy: RemovalPolicy

    def table(self, scope: Construct, id: str) -> dynamodb.ITable:
        return ProgressTable(scope, id, encryption_key=self.key, removal_policy=self.removal_policy)

    def bucket(self, scope: Construct, id: str) -> s3.IBucket:
        bucket = s3.Bucket(
            scope,
            id,
            encryption=s3.BucketEncryption.KMS if self.key else s3.BucketEncryption.S3_MANAGED,
            encryption_key=self.key,
            bucket_key_enabled=True if self.key else None,
            block_public_access=s3.BlockPublicAccess.BLOCK_ALL,
            enforce_ssl=True,
            removal_policy=self.removal_policy,
        )
        # A bucket that outlives its stack must go on refusing plain HTTP.
        assert bucket.policy is not None
        bucket.policy.apply_removal_policy(self.removal_policy)
        acknowledge(bucket, "S1", "Access logs need a bucket of the account's choosing; pass bucket= to have them.")
        return bucket

    def queue(self, scope: Construct, id: str, **options: Any) -> sqs.IQueue:
        queue = sqs.Queue(
            scope,
            id,
            encryption=sqs.QueueEncryption.KMS if self.key else sqs.QueueEncryption.SQS_MANAGED,
            encryption_master_key=self.key,
            enforce_ssl=True,
            retention_period=Duration.days(14),
            removal_policy=self.removal_policy,
            **options,
        )
        policy = queue.node.find_child("Policy")
        assert isinstance(policy, sqs.QueuePolicy)
        policy.apply_removal_policy(self.removal_policy)
        return queue

    def dead_letter_queue(self, scope: Construct, id: str, **options: Any) -> sqs.IQueue:
        queue = self.queue(scope, id, **options)
        acknowledge(queue, "SQS3", "This is itself a dead-letter queue.")
        return queue

    def log_group(self, scope: Construct, id: str, name: str) -> logs.ILogGroup:
        if self.key:
            groups = f"arn:{Aws.PARTITION}:logs:{Aws.REGION}:{Aws.ACCOUNT_ID}:log-group:{_LOG_PREFIX}/*"
            statement = iam.PolicyStatement(
                principals=[iam.ServicePrincipal(f"logs.{Aws.REGION}.amazonaws.com")],
                actions=["kms:Encrypt", "kms:Decrypt", "kms:ReEncrypt*", "kms:GenerateDataKey*", "kms:DescribeKey"],
                resources=["*"],
                conditions={"ArnLike": {"kms:EncryptionContext:aws:logs:arn": groups}},
            )
            self.key.add_to_resource_policy(statement)
        # The stack's id keeps a retained group from being in the way when the stack is created again.
        unique = f"{scope.node.addr[-8:]}-{Fn.select(2, Fn.split('/', Aws.STACK_ID))}"
        return logs.LogGroup(
            scope,
            id,
            log_group_name=f"{_LOG_PREFIX}/{name}-{unique}",
            retention=logs.RetentionDays.THREE_MONTHS,
            encryption_key=self.key,
            removal_policy=self.removal_policy,
        )

    def allow_service(self, service: str) -> None:
        """Let an AWS service of this account send to the queues."""
        if self.key:
            statement = iam.PolicyStatement(
                principals=[iam.ServicePrincipal(service)],
                actions=["kms:Decrypt", "kms:GenerateDataKey"],
                resources=["*"],
                conditions={"StringEqualsIfExists": {"aws:SourceAccount": Aws.ACCOUNT_ID}},
            )
            self.key.add_to_resource_policy(statement)
