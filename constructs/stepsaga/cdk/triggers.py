"""Constructs: the ways in. Each is a queue, a rule or a route in front of a function that calls the client."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from aws_cdk import Duration, Stack, aws_lambda
from aws_cdk import aws_apigateway as rest
from aws_cdk import aws_apigatewayv2 as http
from aws_cdk import aws_apigatewayv2_authorizers as authorizers
from aws_cdk import aws_apigatewayv2_integrations as integrations
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as targets
from aws_cdk import aws_lambda_event_sources as sources
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from stepsaga.cdk.findings import acknowledge
from stepsaga.cdk.identity import in_one_stack
from stepsaga.cdk.storage import Keeping
from stepsaga.errors import Problem, SagaError
from stepsaga.language.steps import caller

# API Gateway waits 29 s, and Lambda refuses a queue that hides a message for less than the function's timeout.
TIMEOUT = 29
_DEFAULT_VISIBILITY = 30
_DELIVERIES = 5


@dataclass(frozen=True)
class Trigger:
    """What a way in consists of. Parts that it does not have are None."""

    function: aws_lambda.Function
    queue: sqs.IQueue | None = None
    dead_letter_queue: sqs.IQueue | None = None
    rule: events.Rule | None = None
    route: http.HttpRoute | rest.Method | None = None


def path_of(option: str, path: str) -> list[str]:
    if not all(parts := path.split(".")) or path.startswith("$"):
        raise SagaError(Problem(caller(), f"{option}={path!r} must be a path in the event, such as 'detail.order'"))
    return parts


def queue_faults(queue: sqs.IQueue, timeout: float) -> Iterator[str]:
    if isinstance(resource := queue.node.default_child, sqs.CfnQueue):
        visibility = Stack.of(queue).resolve(resource.visibility_timeout or _DEFAULT_VISIBILITY)
        if isinstance(visibility, int) and visibility < timeout:
            yield (
                f"the queue hides a message for {visibility} s, and Lambda requires the trigger's {timeout:g} s; "
                "raise its visibility_timeout"
            )


def consume(scope: Construct, function: aws_lambda.Function, queue: sqs.IQueue | None, keeping: Keeping) -> Trigger:
    """Feed a function from a queue. A new one is created if none is given."""
    if queue is None:
        assert function.timeout is not None
        # Six times the timeout is Lambda's advice: it leaves room to repeat a throttled invocation.
        hidden = Duration.seconds(6 * function.timeout.to_seconds())
        failures = keeping.dead_letter_queue(scope, "Failures")
        redrive = sqs.DeadLetterQueue(queue=failures, max_receive_count=_DELIVERIES)
        queue = keeping.queue(scope, "Queue", visibility_timeout=hidden, dead_letter_queue=redrive)
    function.add_event_source(sources.SqsEventSource(queue, report_batch_item_failures=True))
    return Trigger(function, queue, _dead_letters_of(queue, keeping))


def _dead_letters_of(queue: sqs.IQueue, keeping: Keeping) -> sqs.IQueue | None:
    """Without one, a message that cannot start a run would be repeated until it expires, and then be lost."""
    resource = queue.node.default_child
    if not isinstance(queue, sqs.Queue) or not isinstance(resource, sqs.CfnQueue):
        return None
    if queue.dead_letter_queue or resource.redrive_policy:
        return queue.dead_letter_queue.queue if queue.dead_letter_queue else None
    # In the queue's own stack, which must not come to depend on the saga's.
    own = keeping if in_one_stack(keeping.key or queue, queue) else Keeping(None, keeping.removal_policy)
    failures = own.dead_letter_queue(queue, "Failures", fifo=queue.fifo or None)
    resource.redrive_policy = {"deadLetterTargetArn": failures.queue_arn, "maxReceiveCount": _DELIVERIES}
    return failures


def subscribe(
    scope: Construct, function: aws_lambda.Function, bus: events.IEventBus, pattern: Any, keeping: Keeping
) -> Trigger:
    fed = consume(scope, function, None, keeping)
    assert fed.queue is not None
    target = targets.SqsQueue(fed.queue, dead_letter_queue=fed.dead_letter_queue)
    rule = events.Rule(scope, "Rule", event_bus=bus, event_pattern=pattern, targets=[target])
    return Trigger(function, fed.queue, fed.dead_letter_queue, rule)


def route(scope: Construct, function: aws_lambda.Function, api: Any, path: str, authorizer: Any) -> Trigger:
    if not hasattr(api, "rest_api_id"):
        added = http.HttpRoute(
            scope,
            "Route",
            http_api=api,
            route_key=http.HttpRouteKey.with_(path, http.HttpMethod.POST),
            integration=integrations.HttpLambdaIntegration("Integration", function),
            authorizer=authorizer or authorizers.HttpIamAuthorizer(),
        )
        return Trigger(function, route=added)
    method = api.root.resource_for_path(path).add_method(
        "POST",
        rest.LambdaIntegration(function, allow_test_invoke=False),
        authorizer=authorizer,
        authorization_type=None if authorizer else rest.AuthorizationType.IAM,
    )
    if authorizer is None:
        acknowledge(method, "COG4", "Callers are authorized by IAM.")
    return Trigger(function, route=method)
