"""The resources in which a saga keeps its runs, large values, dead letters and logs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

from aws_cdk import Aws, Duration, RemovalPolicy, Stack
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_logs as logs
from aws_cdk import aws_s3 as s3
from aws_cdk import aws_sqs as sqs
from constructs import Construct, IConstruct

from stepsaga.cdk.nag import acknowledge
from stepsaga.cdk.retention import DEFAULT_REMOVAL_POLICY, stack_uuid
from stepsaga.protocol.marks import LOG_PREFIX
from stepsaga.protocol.store import INDEX

# The guide's wildcards, spelled out for a symmetric key.
_LOG_KEY_ACTIONS = (
    "Decrypt",
    "DescribeKey",
    "Encrypt",
    "GenerateDataKey",
    "GenerateDataKeyWithoutPlaintext",
    "ReEncryptFrom",
    "ReEncryptTo",
)
_STREAM_VIEW = "NEW_AND_OLD_IMAGES"
_MESSAGE_RETENTION = Duration.days(14)


class ProgressTable(dynamodb.Table):
    """A DynamoDB table with the keys, index and stream that sagas need. Create one yourself to share it between sagas.

    It is billed on demand, has point-in-time recovery, and refuses requests without TLS.

    Args:
        scope: The parent construct.
        id: The construct's id.
        encryption_key: A KMS key for the table. By default DynamoDB uses a key that AWS owns.
        removal_policy: What happens to the table when it leaves the stack.
    """

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        encryption_key: kms.IKey | None = None,
        removal_policy: RemovalPolicy = DEFAULT_REMOVAL_POLICY,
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


def register_saga(owner: IConstruct, registry: str, saga: str) -> Construct:
    """Record that a saga uses a table or a stack, and return that registry.

    A registry is a child construct of its owner with an empty construct for each saga, so it adds nothing to the
    template.
    """
    entries = cast(Construct, owner.node.try_find_child(registry) or Construct(cast(Construct, owner), registry))
    Construct(entries, saga)
    return entries


def is_saga_registered(owner: IConstruct, registry: str, saga: str) -> bool:
    """Return whether `register_saga` has recorded a saga of this name on the table or stack."""
    entries = owner.node.try_find_child(registry)
    return bool(entries and entries.node.try_find_child(saga))


def table_problems(table: dynamodb.ITable, needs_stream: bool) -> Iterator[str]:
    """Report why the user's own table could not hold runs. An imported table cannot be checked."""
    resource = table.node.default_child
    if not isinstance(resource, dynamodb.CfnTable | dynamodb.CfnGlobalTable):
        return
    # The raw properties are read because CDK's typed getters fail on the lazy values of a TableV2.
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
    if needs_stream and given.get("streamSpecification", {}).get("streamViewType", _STREAM_VIEW) != _STREAM_VIEW:
        yield f"the stream of table= must have {_STREAM_VIEW}; change it, or pass outbox=False"


@cache
def _key_of(group: Construct) -> str | None:
    resource = group.node.default_child
    return resource.kms_key_id if isinstance(resource, logs.CfnLogGroup) else None


def allow_log_key(writer: iam.IGrantable, group: logs.ILogGroup) -> None:
    """Give a writer the KMS actions that the CloudWatch Logs guide lists, if the group is known to have a key."""
    if key_arn := _key_of(cast(Construct, group)):
        iam.Grant.add_to_principal(
            grantee=writer,
            actions=[f"kms:{action}" for action in _LOG_KEY_ACTIONS],
            resource_arns=[key_arn],
            conditions={"StringEquals": {"kms:ViaService": f"logs.{Aws.REGION}.amazonaws.com"}},
        )


@dataclass(frozen=True)
class StorageDefaults:
    """Creates the resources that hold data, all with the same encryption and removal policy.

    Args:
        key: The KMS key, or None for each service's own encryption.
        removal_policy: What happens to a resource when it leaves the stack.
    """

    key: kms.IKey | None
    removal_policy: RemovalPolicy

    def table(self, scope: Construct, id: str) -> dynamodb.ITable:
        """Create a progress table."""
        return ProgressTable(scope, id, encryption_key=self.key, removal_policy=self.removal_policy)

    def bucket(self, scope: Construct, id: str) -> s3.IBucket:
        """Create a private bucket that refuses requests without TLS."""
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
        policy = bucket.policy
        assert policy is not None
        policy.apply_removal_policy(self.removal_policy)
        acknowledge(bucket, "S1", "Access logs need a bucket of the account's choosing; pass bucket= to have them.")
        return bucket

    def queue(self, scope: Construct, id: str, **options: Any) -> sqs.IQueue:
        """Create a queue that keeps messages for 14 days and requires TLS. `options` go to `sqs.Queue`."""
        queue = sqs.Queue(
            scope,
            id,
            encryption=sqs.QueueEncryption.KMS if self.key else sqs.QueueEncryption.SQS_MANAGED,
            encryption_master_key=self.key,
            enforce_ssl=True,
            retention_period=_MESSAGE_RETENTION,
            removal_policy=self.removal_policy,
            **options,
        )
        policy = queue.node.find_child("Policy")
        assert isinstance(policy, sqs.QueuePolicy)
        policy.apply_removal_policy(self.removal_policy)
        return queue

    def dead_letter_queue(self, scope: Construct, id: str, **options: Any) -> sqs.IQueue:
        """Create a queue that needs no dead-letter queue of its own."""
        queue = self.queue(scope, id, **options)
        acknowledge(queue, "SQS3", "This is itself a dead-letter queue.")
        return queue

    def log_group(self, scope: Construct, id: str, name: str) -> logs.ILogGroup:
        """Create a log group that keeps three months of logs. `name` is the saga's or the participant's."""
        if self.key:
            groups = f"arn:{Aws.PARTITION}:logs:{Aws.REGION}:{Aws.ACCOUNT_ID}:log-group:{LOG_PREFIX}/*"
            statement = iam.PolicyStatement(
                principals=[iam.ServicePrincipal(f"logs.{Aws.REGION}.amazonaws.com")],
                actions=["kms:Encrypt", "kms:Decrypt", "kms:ReEncrypt*", "kms:GenerateDataKey*", "kms:DescribeKey"],
                resources=["*"],
                conditions={"ArnLike": {"kms:EncryptionContext:aws:logs:arn": groups}},
            )
            self.key.add_to_resource_policy(statement)
        # With the stack's id in its name, a retained group does not block creating the stack again.
        unique = f"{scope.node.addr[-8:]}-{stack_uuid()}"
        return logs.LogGroup(
            scope,
            id,
            log_group_name=f"{LOG_PREFIX}/{name}-{unique}",
            retention=logs.RetentionDays.THREE_MONTHS,
            encryption_key=self.key,
            removal_policy=self.removal_policy,
        )

    def allow_service(self, service: str) -> None:
        """Let an AWS service use the key on behalf of this account, so that it can send to the encrypted queues."""
        if self.key:
            statement = iam.PolicyStatement(
                principals=[iam.ServicePrincipal(service)],
                actions=["kms:Decrypt", "kms:GenerateDataKey"],
                resources=["*"],
                conditions={"StringEqualsIfExists": {"aws:SourceAccount": Aws.ACCOUNT_ID}},
            )
            self.key.add_to_resource_policy(statement)
