"""The IAM permissions that a saga's functions and clients need. Each set reaches the data of only one saga."""

from typing import Any, NamedTuple

from aws_cdk import ArnFormat, Stack
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_kms as kms
from aws_cdk import aws_s3 as s3
from aws_cdk import aws_sqs as sqs
from aws_cdk import aws_stepfunctions as sfn

from stepsaga.journal.host import upload_key
from stepsaga.protocol.store import INDEX


class Permission(NamedTuple):
    """One IAM statement that allows something.

    Args:
        actions: The IAM actions.
        resources: The ARNs that they are allowed on.
        conditions: The statement's conditions.
        wildcard_reason: Why the resources that end in `*` need the wildcard, for cdk-nag.
    """

    actions: list[str]
    resources: list[str]
    conditions: dict[str, Any] | None = None
    wildcard_reason: str = ""


def key_permissions(key: kms.IKey | None, write: bool) -> list[Permission]:
    """Return what a caller needs to read, or also to write, a resource that is encrypted with the key."""
    return [Permission(["kms:Decrypt", *(["kms:GenerateDataKey"] if write else [])], [key.key_arn])] if key else []


class DataPermissions:
    """Permissions on the progress table, the bucket and the dead-letter queue, grouped by purpose.

    Args:
        saga: The saga's name, which begins each of its table keys and object keys.
        table: The progress table.
        bucket: The bucket for large values.
        queue: The dead-letter queue.
    """

    def __init__(self, saga: str, table: dynamodb.ITable, bucket: s3.IBucket, queue: sqs.IQueue) -> None:
        own_keys = {"ForAllValues:StringLike": {"dynamodb:LeadingKeys": [f"{saga}#*"]}}
        arn, objects = table.table_arn, [bucket.arn_for_objects(f"{saga}/*")]
        reason = "Large values are stored under the saga's own prefix, with names that are known only at run time."
        reads, writes = ["dynamodb:BatchGetItem", "dynamodb:Query"], ["dynamodb:ConditionCheckItem", "dynamodb:PutItem"]
        table_key, bucket_key, queue_key = table.encryption_key, bucket.encryption_key, queue.encryption_master_key
        self.read = [
            Permission(reads, [arn], own_keys),
            Permission(["s3:GetObject"], objects, wildcard_reason=reason),
            *key_permissions(table_key, write=False),
            *key_permissions(bucket_key, write=False),
        ]
        self.read_write = [
            Permission([*reads, *writes], [arn], own_keys),
            Permission(["s3:GetObject", "s3:PutObject"], objects, wildcard_reason=reason),
            *key_permissions(table_key, write=False),
            *key_permissions(bucket_key, write=True),
        ]
        self.read_values = [
            Permission(["s3:GetObject"], objects, wildcard_reason=reason),
            *key_permissions(bucket_key, write=False),
        ]
        uploads = [bucket.arn_for_objects(upload_key(saga, "*"))]
        upload_reason = "A value that is too large for a request is uploaded under a random name, apart from any run."
        self.upload = [
            Permission(["s3:DeleteObject", "s3:PutObject"], uploads, wildcard_reason=upload_reason),
            *key_permissions(bucket_key, write=True),
        ]
        self.read_uploads = [Permission(["s3:GetObject"], uploads, wildcard_reason=upload_reason)]
        own_prefix = {"StringLike": {"s3:prefix": [f"{saga}/*"]}}
        lock_keys = {"ForAllValues:StringLike": {"dynamodb:LeadingKeys": [f"{saga}#lock#*"]}}
        self.leave_lock_queues = [Permission(["dynamodb:DeleteItem"], [arn], lock_keys)]
        self.erase = [
            Permission(["dynamodb:DeleteItem"], [arn], own_keys),
            Permission(["s3:ListBucketVersions"], [bucket.bucket_arn], own_prefix),
            Permission(["s3:DeleteObject", "s3:DeleteObjectVersion"], objects, wildcard_reason=reason),
        ]
        self.list_runs = [Permission(["dynamodb:Query"], [f"{arn}/index/{INDEX}"], own_keys)]
        letters = [queue.queue_arn]
        self.send_dead_letters = [Permission(["sqs:SendMessage"], letters), *key_permissions(queue_key, write=True)]
        consume = ["sqs:ChangeMessageVisibility", "sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"]
        self.consume_dead_letters = [Permission(consume, letters), *key_permissions(queue_key, write=False)]


class MachinePermissions:
    """Permissions on the state machines, their versions and their executions, grouped by purpose.

    Args:
        standard: The Standard state machine.
        express: The Express state machine, if there is one.
    """

    def __init__(self, standard: sfn.StateMachine, express: sfn.IStateMachine | None) -> None:
        stack, arn = Stack.of(standard), standard.state_machine_arn
        with_versions = [arn, f"{arn}:*"]
        executions = stack.format_arn(
            service="states",
            resource="execution",
            resource_name=standard.state_machine_name,
            arn_format=ArnFormat.COLON_RESOURCE_NAME,
        )
        stacks = stack.format_arn(service="cloudformation", resource="stack", resource_name=f"{stack.stack_name}/*")
        tags_reason = "Finding a saga by its name searches tags, which cannot be limited to a resource."
        versions_reason = "A run is read and recovered with the version of this state machine that it started on."
        children_reason = "A task that waits for a reply may be in a child of one of this state machine's Map Runs."
        stacks_reason = "A state machine that an earlier stack of this name left behind must be told from this one."
        executions_reason = "Executions of this state machine are named at run time."

        self.find_by_name = [
            Permission(["tag:GetResources"], ["*"], wildcard_reason=tags_reason),
            Permission(["cloudformation:DescribeStackResource"], [stacks], wildcard_reason=stacks_reason),
        ]
        self.describe = [
            Permission(["states:ListStateMachineVersions"], [arn]),
            Permission(["states:DescribeStateMachine"], with_versions, wildcard_reason=versions_reason),
        ]
        self.find_proxies = [Permission(["states:ListTagsForResource"], [arn])]
        self.start = [Permission(["states:StartExecution"], [arn])]
        if express:
            starts = ["states:StartExecution", "states:StartSyncExecution"]
            self.start.append(Permission(starts, [express.state_machine_arn]))
        self.recover = [
            *self.describe,
            # The children of a Map Run have the state machine's ARN with the Map's label after a slash.
            Permission(["states:SendTaskSuccess"], [arn, f"{arn}/*"], wildcard_reason=children_reason),
            Permission(["states:StartExecution"], with_versions, wildcard_reason=versions_reason),
        ]
        self.wake_for_lock = list(self.recover)
        if express:
            parked_reason = "A parked run goes on with the version of the Express machine that it started on."
            versions = [express.state_machine_arn, f"{express.state_machine_arn}:*"]
            self.recover.append(Permission(["states:StartExecution"], versions, wildcard_reason=parked_reason))
            # An Express execution knows only its own machine, and looks there for the version of the run that it wakes.
            self.wake_for_lock += [
                Permission(["states:ListStateMachineVersions"], [express.state_machine_arn]),
                Permission(
                    ["states:DescribeStateMachine", "states:StartExecution"], versions, wildcard_reason=parked_reason
                ),
            ]
        self.describe_executions = [
            Permission(["states:DescribeExecution"], [f"{executions}:*"], wildcard_reason=executions_reason)
        ]
        self.run_distributed_map = [
            Permission(["states:StartExecution"], with_versions, wildcard_reason="Items run on their run's version."),
            Permission(
                ["states:DescribeExecution", "states:RedriveExecution", "states:StopExecution"],
                [f"{executions}:*", f"{executions}/*"],
                wildcard_reason=executions_reason,
            ),
        ]
