"""Constructs: who may do what. Each set of permissions reaches only the keys of one saga."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from aws_cdk import ArnFormat, RemovalPolicy, Stack
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_s3 as s3
from aws_cdk import aws_sqs as sqs
from aws_cdk import aws_stepfunctions as sfn
from constructs import Construct

from stepsaga.protocol.store import INDEX


class Permission(NamedTuple):
    actions: list[str]
    resources: list[str]
    conditions: dict[str, Any] | None = None
    wildcard: str = ""
    """Why the resources that end in `*` must."""


def wildcards(permissions: Sequence[Permission]) -> dict[str, str]:
    return {arn: p.wildcard for p in permissions for arn in p.resources if arn.endswith("*")}


def grant(grantee: iam.IGrantable, permissions: Sequence[Permission]) -> list[iam.Grant]:
    return [
        iam.Grant.add_to_principal(
            grantee=grantee, actions=p.actions, resource_arns=p.resources, conditions=p.conditions
        )
        for p in permissions
    ]


def attached_policy(
    scope: Construct,
    id: str,
    role: iam.IRole,
    removal_policy: RemovalPolicy,
    statements: Sequence[iam.PolicyStatement] = (),
) -> iam.Policy:
    """A policy apart from the role's own. A role `without_policy_updates` declines it, which `roles=` would ignore."""
    policy = iam.Policy(scope, id, statements=list(statements))
    role.attach_inline_policy(policy)
    policy.apply_removal_policy(removal_policy)
    return policy


def using_key(key: kms.IKey | None, write: bool) -> list[Permission]:
    return [Permission(["kms:Decrypt", *(["kms:GenerateDataKey"] if write else [])], [key.key_arn])] if key else []


class DataAccess:
    """To the progress table, the bucket and the dead-letter queue."""

    def __init__(self, saga: str, table: dynamodb.ITable, bucket: s3.IBucket, queue: sqs.IQueue) -> None:
        own_keys = {"ForAllValues:StringLike": {"dynamodb:LeadingKeys": [f"{saga}#*"]}}
        arn, objects = table.table_arn, [bucket.arn_for_objects(f"{saga}/*")]
        why = "Large values are stored under the saga's own prefix, with names that are known only at run time."
        reads, writes = ["dynamodb:BatchGetItem", "dynamodb:Query"], ["dynamodb:ConditionCheckItem", "dynamodb:PutItem"]
        table_key, bucket_key, queue_key = table.encryption_key, bucket.encryption_key, queue.encryption_master_key
        self.read = [
            Permission(reads, [arn], own_keys),
            Permission(["s3:GetObject"], objects, wildcard=why),
            *using_key(table_key, write=False),
            *using_key(bucket_key, write=False),
        ]
        self.write = [
            Permission([*reads, *writes], [arn], own_keys),
            Permission(["s3:GetObject", "s3:PutObject"], objects, wildcard=why),
            *using_key(table_key, write=False),
            *using_key(bucket_key, write=True),
        ]
        self.list = [Permission(["dynamodb:Query"], [f"{arn}/index/{INDEX}"], own_keys)]
        self.send_letters = [Permission(["sqs:SendMessage"], [queue.queue_arn]), *using_key(queue_key, write=True)]
        taking = ["sqs:ChangeMessageVisibility", "sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"]
        self.take_letters = [Permission(taking, [queue.queue_arn]), *using_key(queue_key, write=False)]


class MachineAccess:
    """To the state machines."""

    def __init__(self, standard: sfn.IStateMachine, name: str, express: sfn.IStateMachine | None) -> None:
        arn = standard.state_machine_arn
        executions = Stack.of(standard).format_arn(
            service="states", resource="execution", resource_name=name, arn_format=ArnFormat.COLON_RESOURCE_NAME
        )
        reason = "Finding a saga by its name searches tags, which cannot be limited to a resource."
        self.find = [Permission(["tag:GetResources"], ["*"], wildcard=reason)]
        versions = "A run is read and recovered with the version of this state machine that it started on."
        self.describe = [
            Permission(["states:ListStateMachineVersions"], [arn]),
            Permission(["states:DescribeStateMachine"], [arn, f"{arn}:*"], wildcard=versions),
        ]
        self.start = [Permission(["states:StartExecution"], [arn])]
        if express:
            starts = ["states:StartExecution", "states:StartSyncExecution"]
            self.start.append(Permission(starts, [express.state_machine_arn]))
        self.recover = [
            *self.describe,
            Permission(["states:SendTaskSuccess"], [arn]),
            Permission(["states:StartExecution"], [arn, f"{arn}:*"], wildcard=versions),
        ]
        why = "Executions of this state machine are named at run time."
        self.watch = [Permission(["states:DescribeExecution"], [f"{executions}:*"], wildcard=why)]
        self.distribute = [
            Permission(["states:StartExecution"], [arn, f"{arn}:*"], wildcard="Items run on their run's version."),
            Permission(
                ["states:DescribeExecution", "states:RedriveExecution", "states:StopExecution"],
                [f"{executions}:*", f"{executions}/*"],
                wildcard=why,
            ),
        ]
