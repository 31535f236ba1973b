"""Constructs: a saga with everything that it needs to run."""

import json
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, Literal, cast

from aws_cdk import Duration, RemovalPolicy, Stack, aws_lambda
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_logs as logs
from aws_cdk import aws_s3 as s3
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs
from constructs import Construct, IConstruct

from stepsaga.cdk import access, checks, code, machine_role, monitoring, relay, storage, triggers, watchdog
from stepsaga.cdk.bundle import Bundle
from stepsaga.cdk.findings import Wildcards
from stepsaga.cdk.function import (
    BundledFunction,
    ParticipantFunction,
    Properties,
    acknowledge_runtime,
    keep_for_open_runs,
    merged,
)
from stepsaga.cdk.identity import in_one_stack, is_same
from stepsaga.cdk.state_machines import StateMachines
from stepsaga.cdk.tasks import TaskRenderer
from stepsaga.cdk.triggers import Trigger
from stepsaga.compiler import CONTROL, Function, compile_saga
from stepsaga.errors import Problem, SagaError
from stepsaga.language import plan
from stepsaga.language.saga import Saga
from stepsaga.language.steps import caller
from stepsaga.protocol.names import BUS, MACHINE, PARTICIPANT, TRIGGER
from stepsaga.runtime import metrics


class SagaMachine(Construct):
    """Deploys a saga. Raises SagaError, listing every problem, if it could not work. See docs/construct.md."""

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        saga: Saga,
        bundle: Bundle | None = None,
        bindings: Mapping[str, Any] | None = None,
        functions: Mapping[str, Properties] | None = None,
        function_defaults: Properties | None = None,
        participants: Mapping[str, ParticipantFunction] | None = None,
        table: dynamodb.ITable | None = None,
        dead_letter_queue: sqs.IQueue | None = None,
        bucket: s3.IBucket | None = None,
        encryption_key: kms.IKey | None = None,
        role: iam.IRole | None = None,
        log_group: logs.ILogGroup | None = None,
        payloads: Literal["inline", "journal"] = "inline",
        express: bool = False,
        outbox: bool = True,
        event_bus: events.IEventBus | None = None,
        lifecycle_events: bool = False,
        alarm_topic: sns.ITopic | None = None,
        dashboard: bool = False,
        tracing: bool = False,
        execution_logs: bool = False,
        removal_policy: RemovalPolicy = RemovalPolicy.RETAIN,
    ) -> None:
        where, stack = caller(), Stack.of(scope)
        if not isinstance(saga, Saga):
            raise SagaError(Problem(where, f"saga= takes a Saga, not {saga!r}; stepsaga.load('module:name') gives one"))
        self.saga = saga
        self.payloads = payloads
        self.lifecycle_events = lifecycle_events
        self._defaults = function_defaults or {}
        self._overrides = functions or {}
        self._steps = checks.steps_by_participant(saga)
        bindings, participants = bindings or {}, participants or {}
        has_outbox = outbox and (table is None or table.table_stream_arn is not None)

        faults = [
            *checks.binding_faults(saga, bindings),
            *checks.function_faults(saga, stack, bundle, self._defaults, self._overrides, participants),
        ]
        if table:
            faults += [*storage.table_faults(table, has_outbox), *checks.sharing_faults(saga, table)]
        if dead_letter_queue and dead_letter_queue.fifo:
            faults.append("dead_letter_queue= is a FIFO queue; give a standard one")
        if (event_bus or lifecycle_events) and not has_outbox:
            faults.append("event_bus= and lifecycle_events= need the outbox: a table with a stream, and outbox=True")
        renderer = TaskRenderer(stack)
        try:
            bound = {name: target for name, target in bindings.items() if checks.is_target(target)}
            self.compiled = compile_saga(
                saga, bindings=bound, payloads=payloads, outbox=has_outbox, express=express, render=renderer
            )
        except SagaError as error:
            problems = error.problems
        else:
            timeouts = {name: self._given(f).get("timeout") for name, f in self.compiled.functions.items()}
            problems = [*checks.code_problems(saga, self.compiled, where, bundle, timeouts, participants)]
            faults += machine_role.quota_faults(stack, self.compiled) if role is None else ()
        if problems := [*(Problem(where, fault) for fault in (*faults, *renderer.faults)), *problems]:
            raise SagaError(*problems)

        super().__init__(scope, id)
        self._bundle = bundle or Bundle()
        self._keeping = keeping = storage.Keeping(encryption_key, removal_policy)
        self._tracing = tracing
        self._wildcards = Wildcards(self)
        acknowledge_runtime(self)
        self._alarms = monitoring.Alarms(self, saga.name, alarm_topic)
        self.alarms: Mapping[str, cloudwatch.Alarm] = self._alarms.by_name
        # These ids are in the logical IDs of resources that hold data. Another id is a new, empty resource.
        self.table = table or keeping.table(self, "Table")
        self.bucket = bucket or keeping.bucket(self, "Bucket")
        self.dead_letter_queue = dead_letter_queue or keeping.dead_letter_queue(self, "DeadLetters")
        self.log_group = log_group or keeping.log_group(self, "Logs", saga.name)
        self.role = role or machine_role.new_role(self, "Role", removal_policy, execution_logs or tracing)
        storage.note_on(self.table, "Sagas", saga.name)
        self._data = access.DataAccess(saga.name, self.table, self.bucket, self.dead_letter_queue)

        self._functions = {name: self._callee(f, participants) for name, f in self.compiled.functions.items()}
        self.control: aws_lambda.Function = self._functions[CONTROL]
        self._add_machines(renderer.substitutions, express, execution_logs)
        self._alarms.on_stuck()
        self._alarms.on_messages("DeadLetters", self.dead_letter_queue, "a dead letter says what a stuck run owes.")
        self._add_watchdog()
        self.relay: aws_lambda.Function | None = None
        self.event_bus = event_bus or events.EventBus.from_event_bus_name(self, "DefaultBus", "default")
        if has_outbox:
            self._add_relay()
        self.dashboard = self._new_dashboard() if dashboard else None

    def _given(self, function: Function) -> dict[str, Any]:
        """The properties that the user gave a function that the machine calls."""
        if function.participant:
            return merged(self._defaults, self._overrides.get(function.participant.name, {}))
        return self._given_own("control")

    def _given_own(self, kind: str) -> dict[str, Any]:
        is_taken = any(participant.name == kind for participant in self._steps)
        # A default timeout is meant for steps, and would cut a sweep or a rollback short.
        return merged({**self._defaults, "timeout": None}, {} if is_taken else self._overrides.get(kind, {}))

    def _new_function(
        self, scope: Construct, id: str, handler: str, timeout: int, given: Properties, **own: Any
    ) -> BundledFunction:
        standard = {
            "timeout": Duration.seconds(timeout),
            "log_group": self.log_group,
            "tracing": aws_lambda.Tracing.ACTIVE if self._tracing else None,
        }
        return BundledFunction(scope, id, bundle=self._bundle, handler=handler, properties=merged(standard, given, own))

    def _callee(self, needed: Function, brought: Mapping[str, ParticipantFunction]) -> BundledFunction:
        participant = needed.participant
        function: BundledFunction | None = brought.get(participant.name) if participant else None
        if function is None:
            id = f"Participant-{participant.name}" if participant else "Control"
            environment = {PARTICIPANT: participant.name} if participant else {}
            function = self._new_function(
                self, id, "function.handler", needed.timeout, self._given(needed), environment=environment
            )
            keep_for_open_runs(function.home, self._keeping.removal_policy)
        steps = self._steps[participant] if participant else []
        function.add_modules(code.modules_for(steps, needed.needs, function.bundle))
        permissions = self._data.write if participant else [*self._data.write, *self._data.send_letters]
        is_inside = function not in brought.values() and "role" not in self._given(needed)
        self._allow(function, permissions, None if is_inside else function.role)
        return function

    def _add_machines(self, task_values: Mapping[str, str], express: bool, execution_logs: bool) -> None:
        removal_policy, externals = self._keeping.removal_policy, self.compiled.externals.values()
        substitutions = {
            "Table": self.table.table_name,
            "Bucket": self.bucket.bucket_name,
            "Queue": self.dead_letter_queue.queue_url,
            "Logs": self.log_group.log_group_name,
            **{name: function.pinned_arn() for name, function in self._functions.items()},
            **{target.placeholder: target.bound.function_arn for target in externals if not target.is_task},
            **task_values,
        }
        calls = machine_role.Calls(self, "Calls", self.role, removal_policy)
        for function in self._functions.values():
            calls.allow_versions(function)
        for target in {target.bound: target for target in externals}.values():
            calls.allow_target(target)
        reason = "Open runs call the earlier versions that they started on."
        self._wildcards.explain(self, dict.fromkeys(calls.versions, reason))
        machines = StateMachines(
            self,
            self.compiled,
            substitutions,
            role=self.role,
            log_group=self.log_group if execution_logs else None,
            express=express,
            tracing=self._tracing,
            removal_policy=removal_policy,
        )
        self.state_machine, self.express_machine = machines.standard, machines.express
        self.substitutions: Mapping[str, str] = machines.substitutions
        """What stands in each placeholder of the definition."""
        for machine in filter(None, (machines.standard, machines.express)):
            machine.node.add_dependency(calls)
        self._machines = access.MachineAccess(machines.standard, machines.standard.state_machine_name, machines.express)
        if any(isinstance(node, plan.LoopNode) and node.distributed for node in plan.walk(self.saga.plan.body)):
            # The machine depends on its role's own policy, which therefore cannot name it.
            policy = access.attached_policy(self, "DistributedMap", self.role, removal_policy)
            self._allow(policy, self._machines.distribute)

    def _client_environment(self) -> dict[str, str]:
        # A client reads the definition once. With the hash here, a deploy replaces the instances that hold the old one.
        arn, hash = self.state_machine.state_machine_arn, self.substitutions["Definition"]
        return {MACHINE: arn, "STEPSAGA_DEFINITION": hash}

    def _add_watchdog(self) -> None:
        queue = self.watchdog_queue = self._keeping.dead_letter_queue(self, "WatchdogFailures")
        self._keeping.allow_service("events.amazonaws.com")
        self.watchdog: aws_lambda.Function = self._new_function(
            self,
            "Watchdog",
            "watchdog_function.handler",
            watchdog.TIMEOUT,
            self._given_own("watchdog"),
            environment=self._client_environment(),
            dead_letter_queue=queue,
        )
        data, machines = self._data, self._machines
        allow = self._grant if "role" in self._given_own("watchdog") else self._allow
        allow(self.watchdog, [*data.write, *data.list, *data.send_letters, *machines.recover, *machines.watch])
        if self._keeping.key:
            self._allow(self.watchdog, access.using_key(self._keeping.key, write=True))
        watchdog.watch(self, self.state_machine, self.watchdog, queue)
        self._alarms.on_watchdog(self.watchdog)
        self._alarms.on_messages("WatchdogFailures", queue, "an event could not be handled by the watchdog.")

    def _add_relay(self) -> None:
        queue = self.relay_queue = self._keeping.dead_letter_queue(self, "RelayFailures")
        environment = {BUS: self.event_bus.event_bus_arn}
        function = self.relay = self._new_function(
            self, "Relay", "relay.handler", relay.TIMEOUT, self._given_own("relay"), environment=environment
        )
        relay.relay_events(function, self.saga.name, self.table, self.event_bus, queue, self.lifecycle_events)
        self._alarms.on_relay(function)
        self._alarms.on_messages("RelayFailures", queue, "the relay gave up on events, which were not published.")

    def _new_dashboard(self) -> cloudwatch.Dashboard:
        shown: dict[str, aws_lambda.IFunction] = {n.removeprefix("Participant_"): f for n, f in self._functions.items()}
        shown |= {"Watchdog": self.watchdog} | ({"Relay": self.relay} if self.relay else {})
        return monitoring.dashboard(self, self.saga.name, shown, self.dead_letter_queue, self.log_group, self._alarms)

    def function(self, participant: str) -> aws_lambda.Function:
        """The function of a participant, to grant it access and give it environment variables."""
        for name, needed in self.compiled.functions.items():
            if needed.participant and needed.participant.name == participant:
                return self._functions[name]
        known = ", ".join(p.name for p in self._steps) or "none"
        raise SagaError(Problem(caller(), f"{self.saga} has no participant {participant!r}; it has {known}"))

    def grant_start(self, grantee: iam.IGrantable) -> iam.Grant:
        """Allow `SagaClient.start`, `status` and `wait`, and starting the state machine directly."""
        return self._grant(grantee, [*self._data.write, *self._machines.describe, *self._machines.start])

    def grant_read(self, grantee: iam.IGrantable) -> iam.Grant:
        """Allow `status`, `wait` and `list`."""
        data, machines = self._data, self._machines
        return self._grant(grantee, [*data.read, *data.list, *machines.describe, *machines.watch])

    def grant_reply(self, grantee: iam.IGrantable) -> iam.Grant:
        """Allow `reply` and `reject`. A late reply starts the execution that compensates it."""
        return self._grant(grantee, [*self._data.write, *self._machines.recover])

    def grant_operate(self, grantee: iam.IGrantable) -> iam.Grant:
        """Allow everything that `SagaClient` does, and taking dead letters from the queue."""
        data, machines = self._data, self._machines
        permissions = [*data.write, *data.list, *data.take_letters, *machines.start, *machines.recover, *machines.watch]
        return self._grant(grantee, [*permissions, *machines.find])

    def _grant(self, grantee: iam.IGrantable, permissions: Sequence[access.Permission]) -> iam.Grant:
        """A function depends on its role's policy. If the machine may call it, that policy cannot name the machine."""
        principal = grantee.grant_principal
        role = self._role_of_a_callee(principal)
        if role is None:
            return reduce(iam.Grant.combine, self._allow(grantee, permissions, principal))
        id = f"Grants-{role.node.addr[-8:]}"
        policy = self.node.try_find_child(id) or access.attached_policy(self, id, role, self._keeping.removal_policy)
        assert isinstance(policy, iam.Policy)
        return reduce(iam.Grant.combine, self._allow(policy, permissions))

    def _role_of_a_callee(self, principal: object) -> iam.IRole | None:
        if not Construct.is_construct(principal):
            return None
        holder, targets = cast(IConstruct, principal), self.compiled.externals.values()
        # A task does not tell which function it calls.
        if isinstance(holder, iam.Role) and any(target.is_task for target in targets) and in_one_stack(holder, self):
            return holder
        callees = [*self._functions.values(), *(target.bound for target in targets if not target.is_task)]
        return next((role for callee in callees if (role := callee.role) and is_same(role, holder)), None)

    def _allow(
        self, grantee: iam.IGrantable, permissions: Sequence[access.Permission], holder: object = None
    ) -> list[iam.Grant]:
        """`holder` has the policy, if this construct does not."""
        is_outside = holder is not None and Construct.is_construct(holder)
        self._wildcards.explain(cast(IConstruct, holder) if is_outside else self, access.wildcards(permissions))
        return access.grant(grantee, permissions)

    def metric(self, name: str, **options: Any) -> cloudwatch.Metric:
        """One of the saga's own metrics. `options` are those of `cloudwatch.Metric`, such as `period`."""
        return monitoring.saga_metric(self.saga.name, name, **options)

    def metric_completed(self, **options: Any) -> cloudwatch.Metric:
        return self.metric(metrics.OUTCOMES["completed"], **options)

    def metric_compensated(self, **options: Any) -> cloudwatch.Metric:
        return self.metric(metrics.OUTCOMES["compensated"], **options)

    def metric_stuck(self, **options: Any) -> cloudwatch.Metric:
        return self.metric(metrics.OUTCOMES["stuck"], **options)

    def metric_duration(self, **options: Any) -> cloudwatch.Metric:
        """Milliseconds from a run's start to its close, over all of its executions."""
        return self.metric(metrics.DURATION, **options)

    def metric_dead_letters(self, **options: Any) -> cloudwatch.Metric:
        return self.dead_letter_queue.metric_approximate_number_of_messages_visible(**options)

    def add_queue_trigger(self, queue: sqs.IQueue | None = None, *, id: str = "Queue") -> Trigger:
        """Start a run for each message, whose body is the input. Without `queue`, one is created."""
        timeout = self._given_own("trigger").get("timeout")
        faults = triggers.queue_faults(queue, timeout.to_seconds() if timeout else triggers.TIMEOUT) if queue else ()
        if problems := [Problem(caller(), fault) for fault in faults]:
            raise SagaError(*problems)
        scope, function = self._new_trigger(id, "from_queue")
        return self._watched(id, triggers.consume(scope, function, queue, self._keeping))

    def add_event_trigger(
        self,
        id: str,
        *,
        event_pattern: events.EventPattern,
        event_bus: events.IEventBus | None = None,
        input: str = "detail",
    ) -> Trigger:
        """Start a run for each matching event. `input` is the path of the run's input in the event."""
        scope, function = self._new_trigger(id, "from_events", input=triggers.path_of("input", input))
        bus = event_bus or self.event_bus
        return self._watched(id, triggers.subscribe(scope, function, bus, event_pattern, self._keeping))

    def add_reply_trigger(
        self,
        id: str,
        *,
        event_pattern: events.EventPattern,
        event_bus: events.IEventBus | None = None,
        token: str = "detail.reply_token",
        value: str = "detail",
        rejects: Sequence[str] = (),
    ) -> Trigger:
        """Answer a callback step with each matching event. One whose detail type is in `rejects` says "no"."""
        paths = {"token": triggers.path_of("token", token), "value": triggers.path_of("value", value)}
        refusals = [rejects] if isinstance(rejects, str) else list(rejects)
        scope, function = self._new_trigger(id, "from_replies", **paths, rejects=refusals)
        bus = event_bus or self.event_bus
        return self._watched(id, triggers.subscribe(scope, function, bus, event_pattern, self._keeping))

    def add_api_route(self, api: Any, path: str, *, authorizer: Any = None, id: str = "Api") -> Trigger:
        """Start a run for each POST to a path of an `HttpApi` or a `RestApi`. Authorization is by IAM by default."""
        scope, function = self._new_trigger(id, "from_api")
        return triggers.route(scope, function, api, path, authorizer)

    def _new_trigger(self, id: str, handler: str, **settings: Any) -> tuple[Construct, BundledFunction]:
        if self.node.try_find_child(f"Trigger-{id}"):
            raise SagaError(Problem(caller(), f"{self.saga} already has a trigger {id!r}; give this one another id="))
        scope = Construct(self, f"Trigger-{id}")
        environment = self._client_environment() | ({TRIGGER: json.dumps(settings)} if settings else {})
        given = self._given_own("trigger")
        function = self._new_function(
            scope, "Function", f"trigger.{handler}", triggers.TIMEOUT, given, environment=environment
        )
        if handler == "from_replies":
            self.grant_reply(function)
        else:
            model = {self.compiled.deployment.opening.input.name: self.saga.input}
            function.add_modules(code.modules_for([], model, self._bundle))
            self.grant_start(function)
        return scope, function

    def _watched(self, id: str, trigger: Trigger) -> Trigger:
        if trigger.dead_letter_queue:
            meaning = f"the trigger {id} gave up on a message."
            self._alarms.on_messages(f"Trigger-{id}", trigger.dead_letter_queue, meaning)
        return trigger
