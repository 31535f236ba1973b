"""The methods of `SagaMachine` that add triggers. `triggers.py` and `api_routes.py` create their resources."""

import json
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from aws_cdk import Duration
from aws_cdk import aws_events as events
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from stepsaga.cdk import handler_imports, triggers
from stepsaga.cdk.function import BundledFunction
from stepsaga.cdk.machine_grants import MachineGrants
from stepsaga.cdk.triggers import Trigger
from stepsaga.errors import Problem, SagaError
from stepsaga.language.steps import caller
from stepsaga.protocol.codec import EMPTY
from stepsaga.protocol.names import TRIGGER


class MachineTriggers(MachineGrants):
    """The part of `SagaMachine` that starts, answers or signals runs from queues, events and API routes."""

    def add_queue_trigger(
        self, queue: sqs.IQueue | None = None, *, id: str = "Queue", max_concurrency: int = triggers.MAX_CONCURRENCY
    ) -> Trigger:
        """Start a run for each message in a queue. The message's body is the run's input.

        Args:
            queue: Your own queue. By default one is created. If yours has no dead-letter queue and is not imported,
                it gets one.
            id: A name that no other trigger of this saga has.
            max_concurrency: The most invocations of the trigger's function at once, from 2 to 1,000.
        """
        triggers.check_concurrency(max_concurrency)
        seconds = self._trigger_timeout
        if queue and (problems := [Problem(caller(), text) for text in triggers.queue_problems(queue, seconds)]):
            raise SagaError(*problems)
        scope, function = self._add_trigger_function(id, "from_queue")
        return self._with_alarm(id, triggers.from_queue(scope, function, queue, self._storage, max_concurrency))

    def add_event_trigger(
        self,
        id: str,
        *,
        event_pattern: events.EventPattern,
        event_bus: events.IEventBus | None = None,
        input: str = "detail",
        max_concurrency: int = triggers.MAX_CONCURRENCY,
    ) -> Trigger:
        """Start a run for each EventBridge event that matches a pattern.

        Args:
            id: A name that no other trigger of this saga has.
            event_pattern: The events that start a run.
            event_bus: The bus to listen on. The default is the saga's `event_bus`.
            input: The dotted path of the run's input in the event, such as `detail.order`.
            max_concurrency: The most invocations of the trigger's function at once, from 2 to 1,000.
        """
        triggers.check_concurrency(max_concurrency)
        scope, function = self._add_trigger_function(id, "from_events", input=triggers.parse_event_path("input", input))
        bus = event_bus or self.event_bus
        return self._with_alarm(
            id, triggers.from_events(scope, function, bus, event_pattern, self._storage, max_concurrency)
        )

    def add_reply_trigger(
        self,
        id: str,
        *,
        event_pattern: events.EventPattern,
        event_bus: events.IEventBus | None = None,
        token: str = "detail.reply_token",
        value: str = "detail",
        rejects: Sequence[str] = (),
        max_concurrency: int = triggers.MAX_CONCURRENCY,
    ) -> Trigger:
        """Answer a callback step with each EventBridge event that matches a pattern.

        Args:
            id: A name that no other trigger of this saga has.
            event_pattern: The events that are answers.
            event_bus: The bus to listen on. The default is the saga's `event_bus`.
            token: The dotted path of the step's reply token in the event.
            value: The dotted path of the reply in the event. The token is removed from the reply.
            rejects: The detail types that reject the step. The detail type becomes the name of the error.
            max_concurrency: The most invocations of the trigger's function at once, from 2 to 1,000.
        """
        triggers.check_concurrency(max_concurrency)
        paths = {"token": triggers.parse_event_path("token", token), "value": triggers.parse_event_path("value", value)}
        rejecting_types = [rejects] if isinstance(rejects, str) else list(rejects)
        scope, function = self._add_trigger_function(id, "from_replies", **paths, rejects=rejecting_types)
        bus = event_bus or self.event_bus
        return self._with_alarm(
            id, triggers.from_events(scope, function, bus, event_pattern, self._storage, max_concurrency)
        )

    def add_signal_trigger(
        self,
        id: str,
        *,
        event_pattern: events.EventPattern,
        event_bus: events.IEventBus | None = None,
        signal: type | None = None,
        key: str | Sequence[str] | None = None,
        value: str = "detail",
        signal_id: str | None = None,
        max_concurrency: int = triggers.MAX_CONCURRENCY,
    ) -> Trigger:
        """Send a run a signal for each EventBridge event that matches a pattern.

        An event for an unknown run, or one that its run will not take, is tried five times and then dead-lettered.

        Args:
            id: A name that no other trigger of this saga has.
            event_pattern: The events that are signals.
            event_bus: The bus to listen on. The default is the saga's `event_bus`.
            signal: The signal's type. By default the event's detail type is the type's name.
            key: The dotted path of the run's business key in the event, or a path for each of its fields. By default
                the event's `detail` has the key where the saga's input does.
            value: The dotted path of the signal in the event.
            signal_id: The dotted path of what tells a new signal from a repeat. By default that is its whole value.
            max_concurrency: The most invocations of the trigger's function at once, from 2 to 1,000.
        """
        triggers.check_concurrency(max_concurrency)
        received = triggers.signals_to_send(self.saga, signal)
        models = {self.saga.plan.code.shape(model).name: model for model in received}
        scope, function = self._add_trigger_function(
            id,
            "from_signals",
            models,
            type=signal and signal.__name__,
            key=triggers.key_paths(key, self.compiled.deployment.opening),
            value=triggers.parse_event_path("value", value),
            id=None if signal_id is None else triggers.parse_event_path("signal_id", signal_id),
            models=list(models),
        )
        bus = event_bus or self.event_bus
        return self._with_alarm(
            id, triggers.from_events(scope, function, bus, event_pattern, self._storage, max_concurrency)
        )

    def add_api_route(
        self,
        api: Any,
        path: str,
        *,
        authorizer: Any = None,
        wait: Duration | timedelta | float | None = None,
        id: str = "Api",
    ) -> Trigger:
        """Start a run for each POST request to a path. The request's body is the run's input.

        Args:
            api: An `HttpApi` or a `RestApi`.
            path: The path of the route, such as `/orders`.
            authorizer: An authorizer for that kind of API. By default callers need IAM authorization.
            wait: How long a request waits for its run to end, up to 25 seconds. It is then answered with the output or
                the rejection. Otherwise it gets a 202 with the location of a GET route, which has the same authorizer.
                By default a request gets a 202 at once, and there is no GET route.
            id: A name that no other trigger of this saga has.
        """
        from stepsaga.cdk import api_routes  # It is slow to load, and most apps have no route.

        settings = {} if wait is None else {"wait": triggers.seconds_to_wait(wait, path, self._trigger_timeout)}
        scope, function = self._add_trigger_function(id, "from_api", **settings)
        return api_routes.from_api(scope, function, api, path, authorizer, with_status=wait is not None)

    @property
    def _trigger_timeout(self) -> float:
        timeout: Duration | None = self._settings.for_built_in("trigger").get("timeout")
        return timeout.to_seconds() if timeout else triggers.TIMEOUT

    def _add_trigger_function(
        self, id: str, handler: str, needs: Mapping[str, Any] = EMPTY, /, **settings: Any
    ) -> tuple[Construct, BundledFunction]:
        """Create a trigger's parent construct and its function.

        `needs` has the types that the handler checks values by, besides the input's, and `settings` reach the handler
        in its environment.
        """
        if self.node.try_find_child(f"Trigger-{id}"):
            raise SagaError(Problem(caller(), f"{self.saga} already has a trigger {id!r}; give this one another id="))
        scope = Construct(self, f"Trigger-{id}")
        environment = self._client_environment | ({TRIGGER: json.dumps(settings)} if settings else {})
        given = self._settings.for_built_in("trigger")
        function = self._add_function(
            scope, "Function", f"trigger.{handler}", triggers.TIMEOUT, given, environment=environment
        )
        if handler == "from_replies":
            self._grant_directly("reply", function)
        else:
            models = {self.compiled.deployment.opening.input.name: self.saga.input, **needs}
            function.add_modules(handler_imports.modules_for([], models, self._bundle))
            self._grant_directly("signal" if handler == "from_signals" else "start", function)
        return scope, function

    def _with_alarm(self, id: str, trigger: Trigger) -> Trigger:
        if trigger.dead_letter_queue:
            meaning = f"the trigger {id} gave up on a message."
            self._alarms.on_messages(f"Trigger-{id}", trigger.dead_letter_queue, meaning)
        return trigger
