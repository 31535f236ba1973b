"""The triggers of a saga. Each is a queue, a rule or an API route in front of a function that calls SagaClient."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from aws_cdk import Duration, Stack, Token, aws_lambda
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as targets
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda_event_sources as sources
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from stepsaga.cdk.identity import in_one_stack
from stepsaga.cdk.storage import StorageDefaults
from stepsaga.client.answering import signal_types
from stepsaga.errors import Problem, SagaError
from stepsaga.language.retry import is_duration, seconds
from stepsaga.language.steps import caller
from stepsaga.protocol.wire import Opening
from stepsaga.saga import Saga

if TYPE_CHECKING:
    from aws_cdk import aws_apigateway as rest
    from aws_cdk import aws_apigatewayv2 as http

# API Gateway waits 29 s for an answer. The timeout also fits a queue with the default visibility timeout of 30 s:
# Lambda refuses a queue whose visibility timeout is shorter than the function's timeout.
TIMEOUT = 29
# The seconds of that which a route that waits keeps for a cold start and for reading the output.
_TIME_TO_ANSWER = 4
_DEFAULT_VISIBILITY = 30
_MAX_RECEIVE_COUNT = 5
# Uncapped, Lambda grows to 1,250 pollers, which would crowd out the saga's own functions only to be throttled. Twenty
# that each take 60 ms for a start can use all of StartExecution's 300 a second.
MAX_CONCURRENCY = 20


@dataclass(frozen=True)
class Trigger:
    """The resources of one trigger. Those that it does not have are None.

    Args:
        function: The function that starts the run, or delivers the reply or the signal.
        queue: The queue that feeds the function. An API route has none.
        dead_letter_queue: Where a message goes when its deliveries have failed, if that queue is known.
        rule: The EventBridge rule of an event, reply or signal trigger.
        route: The route of an `HttpApi`, or the method of a `RestApi`.
        status_route: The same for the GET of a route with `wait=`. With IAM authorization, callers need both.
    """

    function: aws_lambda.Function
    queue: sqs.IQueue | None = None
    dead_letter_queue: sqs.IQueue | None = None
    rule: events.Rule | None = None
    route: http.HttpRoute | rest.Method | None = None
    status_route: http.HttpRoute | rest.Method | None = None


def parse_event_path(option: str, path: str) -> list[str]:
    """Split a dotted path such as `detail.order`. `option` names the argument in the error message."""
    if not all(parts := path.split(".")) or path.startswith("$"):
        raise SagaError(Problem(caller(), f"{option}={path!r} must be a path in the event, such as 'detail.order'"))
    return parts


def signals_to_send(saga: Saga, signal: type | None) -> list[type]:
    """Return the types that a signal trigger may send: `signal`, or else all that the saga receives."""
    received = signal_types(saga.plan)
    if not received:
        raise SagaError(Problem(caller(), f"{saga} has no receive(...), so it would refuse every signal"))
    if signal is not None and signal not in received.values():
        raise SagaError(
            Problem(caller(), f"signal={signal!r} must be a type that {saga} receives: {', '.join(received)}")
        )
    return [signal] if signal else list(received.values())


def key_paths(key: str | Sequence[str] | None, opening: Opening) -> list[Sequence[str | int]]:
    """Return the path in an event of each field of a business key, given a signal trigger's `key`."""
    if key is None and opening.key is None:
        raise SagaError(
            Problem(caller(), "the saga names no key; say where the event has it, as in key='detail.order_id'")
        )
    if key is None:
        return [["detail", *path] for path in opening.key_paths]
    paths = [key] if isinstance(key, str) else key
    if len(paths) not in (1, len(opening.key_paths) or 1):
        message = f"key={key!r} must be one path, or one for each field of the saga's key"
        raise SagaError(Problem(caller(), message))
    return [parse_event_path("key", path) for path in paths]


def queue_problems(queue: sqs.IQueue, timeout: float) -> Iterator[str]:
    """Report if the user's queue could not feed a function with this timeout, in seconds."""
    if isinstance(resource := queue.node.default_child, sqs.CfnQueue):
        visibility = Stack.of(queue).resolve(resource.visibility_timeout or _DEFAULT_VISIBILITY)
        if isinstance(visibility, int) and visibility < timeout:
            yield (
                f"the queue hides a message for {visibility} s, and Lambda requires the trigger's {timeout:g} s; "
                "raise its visibility_timeout"
            )


def check_concurrency(most: int) -> None:
    """Raise unless Lambda accepts this as the most invocations that a queue may cause at once."""
    if not Token.is_unresolved(most) and most not in range(2, 1_001):
        raise SagaError(Problem(caller(), f"max_concurrency={most!r} must be a whole number from 2 to 1,000"))


def from_queue(
    scope: Construct, function: aws_lambda.Function, queue: sqs.IQueue | None, storage: StorageDefaults, most: int
) -> Trigger:
    """Feed up to `most` invocations at once from a queue. If none is given, one is made with a dead-letter queue."""
    if queue is None:
        assert function.timeout is not None
        # Six times the timeout is Lambda's advice: it leaves room to repeat a throttled invocation.
        visibility = Duration.seconds(6 * function.timeout.to_seconds())
        failures = storage.dead_letter_queue(scope, "Failures")
        redrive = sqs.DeadLetterQueue(queue=failures, max_receive_count=_MAX_RECEIVE_COUNT)
        queue = storage.queue(scope, "Queue", visibility_timeout=visibility, dead_letter_queue=redrive)
    function.add_event_source(sources.SqsEventSource(queue, report_batch_item_failures=True, max_concurrency=most))
    return Trigger(function, queue, _ensure_dead_letter_queue(queue, storage))


def _ensure_dead_letter_queue(queue: sqs.IQueue, storage: StorageDefaults) -> sqs.IQueue | None:
    """Return the queue's dead-letter queue, and add one if it has none and is not imported.

    Without one, a message that cannot start a run would be delivered again until it expires, and then be lost.
    """
    resource = queue.node.default_child
    if not isinstance(queue, sqs.Queue) or not isinstance(resource, sqs.CfnQueue):
        return None
    if queue.dead_letter_queue or resource.redrive_policy:
        return queue.dead_letter_queue.queue if queue.dead_letter_queue else None
    # The new queue goes in the same stack as the user's queue. That stack must not come to depend on the saga's, so
    # the saga's key is used only if it is in that stack too.
    own = storage if in_one_stack(storage.key or queue, queue) else StorageDefaults(None, storage.removal_policy)
    failures = own.dead_letter_queue(queue, "Failures", fifo=queue.fifo or None)
    resource.redrive_policy = {"deadLetterTargetArn": failures.queue_arn, "maxReceiveCount": _MAX_RECEIVE_COUNT}
    return failures


def from_events(
    scope: Construct,
    function: aws_lambda.Function,
    bus: events.IEventBus,
    pattern: Any,
    storage: StorageDefaults,
    most: int,
) -> Trigger:
    """Feed a function the events that match a pattern, through a new queue."""
    queued = from_queue(scope, function, None, storage, most)
    assert queued.queue is not None
    # Given an encrypted queue, CDK would open the queue and its key to the rules of every account. It leaves an
    # imported queue alone. The key already allows this account's rules, for the watchdog's queue.
    imported = sqs.Queue.from_queue_arn(scope, "Target", queued.queue.queue_arn)
    target = targets.SqsQueue(imported, dead_letter_queue=queued.dead_letter_queue)
    rule = events.Rule(scope, "Rule", event_bus=bus, event_pattern=pattern, targets=[target])
    from_the_rule = iam.PolicyStatement(
        principals=[iam.ServicePrincipal("events.amazonaws.com")],
        actions=["sqs:SendMessage"],
        resources=[queued.queue.queue_arn],
        conditions={"ArnEquals": {"aws:SourceArn": rule.rule_arn}},
    )
    queued.queue.add_to_resource_policy(from_the_rule)
    return Trigger(function, queued.queue, queued.dead_letter_queue, rule)


def seconds_to_wait(wait: Any, path: str, timeout: float) -> int:
    """Return the `wait` of the API route at `path` in whole seconds. `timeout` is that of the route's function."""
    given = wait.to_milliseconds() / 1000 if isinstance(wait, Duration) else wait
    longest = int(min(timeout, TIMEOUT)) - _TIME_TO_ANSWER
    if isinstance(given, bool) or not is_duration(given, longest):
        message = f"wait={given!r} must be a time from 1 to {longest} seconds, so that the function can still answer"
        raise SagaError(Problem(caller(), message))
    if path.endswith("+}"):
        message = (
            f"wait= adds a route below {path!r}, which API Gateway does not allow; use a path with no greedy variable"
        )
        raise SagaError(Problem(caller(), message))
    return seconds(given)
