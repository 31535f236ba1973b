"""Constructs: the stream that feeds the outbox relay."""

from typing import Any

from aws_cdk import Annotations, Duration, aws_lambda
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda_event_sources as sources
from aws_cdk import aws_sqs as sqs

from stepsaga.cdk.findings import acknowledge
from stepsaga.cdk.function import BundledFunction
from stepsaga.cdk.storage import note_on
from stepsaga.protocol.records import EVENT_PREFIX, HEADER, partition_of
from stepsaga.runtime.outbox import source_of

TIMEOUT = 900
_MOST_READERS = 2


def relay_events(
    relay: BundledFunction,
    saga: str,
    table: dynamodb.ITable,
    bus: events.IEventBus,
    failures: sqs.IQueue,
    lifecycle_events: bool,
) -> None:
    def changes(kinds: list[str], name: Any) -> Any:
        keys = {"pk": {"S": [{"prefix": partition_of(saga, "")}]}, "sk": {"S": [name]}}
        return aws_lambda.FilterCriteria.filter({"eventName": kinds, "dynamodb": {"Keys": keys}})

    filters = [changes(["INSERT"], {"prefix": EVENT_PREFIX})]
    if lifecycle_events:
        filters.append(changes(["INSERT", "MODIFY"], HEADER))
    relay.add_event_source(
        sources.DynamoEventSource(
            table,
            # LATEST would miss what is written while the mapping is being created.
            starting_position=aws_lambda.StartingPosition.TRIM_HORIZON,
            filters=filters,
            report_batch_item_failures=True,
            # A stream keeps records for 24 hours, which leaves 12 in which to read those that were given up.
            max_record_age=Duration.hours(12),
            on_failure=sources.SqsDlq(failures),
        )
    )
    acknowledge(relay.home, "IAM5[Resource::*]", "dynamodb:ListStreams cannot be limited to a resource.")
    if failures.encryption_master_key:
        for action in ("kms:GenerateDataKey*", "kms:ReEncrypt*"):
            acknowledge(relay.home, f"IAM5[Action::{action}]", "CDK's grant to send to a queue, on that queue's key.")
    relay.add_to_role_policy(
        iam.PolicyStatement(
            actions=["events:PutEvents"],
            resources=[bus.event_bus_arn],
            conditions={"StringEquals": {"events:source": source_of(saga)}},
        )
    )
    if note_on(table, "Relays", saga) > _MOST_READERS:
        Annotations.of(relay).add_warning_v2(
            "stepsaga:streamReaders",
            f"More than {_MOST_READERS} sagas relay events from one table, and DynamoDB throttles further readers of "
            "a stream. Pass outbox=False to the sagas that publish nothing, or use another table.",
        )
