"""Connects the outbox relay to the progress table's stream and to the event bus."""

from typing import Any

from aws_cdk import Annotations, Duration, aws_lambda
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda_event_sources as sources
from aws_cdk import aws_sqs as sqs

from stepsaga.cdk.function import BundledFunction
from stepsaga.cdk.nag import acknowledge
from stepsaga.cdk.storage import register_saga
from stepsaga.protocol.table_keys import EVENT_PREFIX, HEADER, partition_of
from stepsaga.runtime.outbox import source_of

TIMEOUT = 900
_MAX_STREAM_READERS = 2


def connect(
    relay: BundledFunction,
    saga: str,
    table: dynamodb.ITable,
    bus: events.IEventBus,
    failures: sqs.IQueue,
    lifecycle_events: bool,
) -> None:
    """Feed the relay the saga's events from the table's stream, and allow it to publish them.

    Args:
        relay: The relay function.
        saga: The saga's name.
        table: The progress table.
        bus: The bus to publish to.
        failures: The queue that gets the stream positions of events that the relay gave up on.
        lifecycle_events: Whether the relay also gets changes to the runs' headers.
    """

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
            # A stream keeps records for 24 hours. Giving up after 12 leaves an operator 12 more to read them.
            max_record_age=Duration.hours(12),
            on_failure=sources.SqsDlq(failures),
        )
    )
    acknowledge(relay.wrapper, "IAM5[Resource::*]", "dynamodb:ListStreams cannot be limited to a resource.")
    if failures.encryption_master_key:
        for action in ("kms:GenerateDataKey*", "kms:ReEncrypt*"):
            acknowledge(
                relay.wrapper, f"IAM5[Action::{action}]", "CDK's grant to send to a queue, on that queue's key."
            )
    relay.add_to_role_policy(
        iam.PolicyStatement(
            actions=["events:PutEvents"],
            resources=[bus.event_bus_arn],
            conditions={"StringEquals": {"events:source": source_of(saga)}},
        )
    )
    relay.require_endpoints(["events:PutEvents"])
    if len(register_saga(table, "Relays", saga).node.children) > _MAX_STREAM_READERS:
        Annotations.of(relay).add_warning_v2(
            "stepsaga:streamReaders",
            f"More than {_MAX_STREAM_READERS} sagas relay events from one table, and DynamoDB throttles further "
            "readers of a stream. Pass outbox=False to the sagas that publish nothing, or use another table.",
        )
