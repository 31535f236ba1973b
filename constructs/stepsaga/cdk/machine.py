"""`SagaMachine`, the construct that deploys a saga. It connects the parts that the other modules here create."""

from collections.abc import Mapping
from datetime import timedelta
from functools import partial
from typing import Any, Literal

from aws_cdk import Duration, RemovalPolicy, Token, aws_lambda
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_logs as logs
from aws_cdk import aws_s3 as s3
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from stepsaga.cdk import checks, handler_imports, machine_role, monitoring, relay, stages, watchdog
from stepsaga.cdk.alarm_topic import topic_problems
from stepsaga.cdk.bundle import Bundle
from stepsaga.cdk.function import BundledFunction, ParticipantFunction, acknowledge_runtime
from stepsaga.cdk.function_settings import FunctionSettings, Properties
from stepsaga.cdk.grants import Grants
from stepsaga.cdk.identity import stack_of
from stepsaga.cdk.machine_metrics import MachineMetrics
from stepsaga.cdk.machine_triggers import MachineTriggers
from stepsaga.cdk.permissions import DataPermissions, MachinePermissions, key_permissions
from stepsaga.cdk.retention import DEFAULT_REMOVAL_POLICY, RetainedPolicies, retain_for_open_runs
from stepsaga.cdk.state_machines import StateMachines
from stepsaga.cdk.storage import StorageDefaults, allow_log_key, register_saga
from stepsaga.cdk.tasks import TaskRenderer, heartbeat_problems
from stepsaga.compiler import CONTROL, Function, compile_saga
from stepsaga.errors import Problem, SagaError
from stepsaga.language import plan
from stepsaga.language.retry import seconds
from stepsaga.language.steps import caller
from stepsaga.protocol.names import BUS, MACHINE, PARTICIPANT, STAGE
from stepsaga.runtime.outbox import source_of
from stepsaga.saga import Saga


class SagaMachine(MachineTriggers, MachineMetrics):
    """Deploys a saga with its state machine, functions, storage, watchdog, alarms and roles.

    docs/construct.md lists the resources and their defaults.

    Args:
        scope: The parent construct.
        id: The construct's id. Changing it replaces the table and every other resource.
        saga: The saga to deploy.
        stage: The name by which metrics, events, alarms and `--stage` tell this deployment of the saga from the others
            in its account and Region. The default is the stack's name.
        retention: How long after its end a closed run is erased, as a CDK Duration or a timedelta. By default every
            run is kept. Open and stuck runs always are.
        bundle: The code of the participants. It is not needed if every step is external or runs in `participants`.
        bindings: A CDK function or task for the name of each `External`.
        functions: Properties of `aws_lambda.Function`, by participant name or for `control`, `watchdog`, `relay`,
            `trigger` or `proxy`. They override `function_defaults`, except that `environment` is added to it.
        function_defaults: Properties of `aws_lambda.Function` for every function. `timeout` applies only to
            participants.
        participants: Functions that already exist, by participant name, to use instead of creating them.
        table: Your own progress table, such as a `ProgressTable` that several sagas share.
        dead_letter_queue: Your own standard queue for the dead letters of stuck runs.
        bucket: Your own bucket for values that are too large for the table.
        encryption_key: A KMS key for the table, bucket, queues and log group that this construct creates. Its policy
            must trust the account's IAM policies. It does not encrypt execution history.
        role: Your own role for the state machines.
        log_group: Your own log group for all functions.
        payloads: `"inline"` passes the input and recent results through the state machine. `"journal"` keeps business
            data out of execution history and dead letters.
        express: Whether to add an Express state machine, on which `SagaClient.start` then starts runs. A run that
            must wait is parked, and holds no execution. The Standard state machine finishes any run that outlives
            its Express execution.
        outbox: Whether to create the relay that sends the events of `ctx.publish`. It needs a table with a stream.
        event_bus: The bus that the relay sends to and that triggers listen on. The default is the default bus.
        lifecycle_events: Whether the relay also sends an event when a run starts, completes, is compensated or gets
            stuck.
        alarm_topic: An SNS topic that every alarm notifies.
        dashboard: Whether to create a CloudWatch dashboard.
        tracing: Whether to turn on X-Ray for the state machines and functions.
        execution_logs: Whether the state machines log their errors to the log group. A logged cause can quote
            business data.
        removal_policy: What happens to the resources that hold data or that open runs call, when they leave the stack.
            By default they are retained, unless the deploy that created them rolls back. `RETAIN` keeps them even
            then, and `DESTROY` is for throwaway stacks.

    Attributes:
        stage: The stage that was given, or else the default.
        state_machine: The Standard state machine.
        express_machine: The Express state machine, or None.
        control: The function that serves branches and rollbacks, and invokes existing Lambdas.
        watchdog: The function that recovers interrupted runs. Events that it could not handle go to `watchdog_queue`.
        relay: The function that publishes the outbox, or None. If there is one, it has a failure queue, `relay_queue`.
        alarms: The CloudWatch alarms by name.
        dashboard: The CloudWatch dashboard, or None.
        table, bucket, dead_letter_queue, log_group, role, event_bus: The resource that was given, or else the default.

    Raises:
        SagaError: The saga could not work as given. The error lists every problem, and nothing has been created.
    """

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        saga: Saga,
        stage: str | None = None,
        retention: Duration | timedelta | None = None,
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
        removal_policy: RemovalPolicy = DEFAULT_REMOVAL_POLICY,
    ) -> None:
        where, stack = caller(), stack_of(scope)
        if not isinstance(saga, Saga):
            raise SagaError(Problem(where, f"saga= takes a Saga, not {saga!r}; stepsaga.load('module:name') gives one"))
        self.saga = saga
        self.stage = stages.stage_for(scope, id, saga.name, stage)
        self.payloads = payloads
        self.lifecycle_events = lifecycle_events
        self._steps = checks.steps_by_participant(saga)
        self._settings = FunctionSettings(function_defaults or {}, functions or {}, [p.name for p in self._steps])
        bindings, participants = bindings or {}, participants or {}
        has_outbox = outbox and (table is None or table.table_stream_arn is not None)

        messages = [
            *checks.binding_problems(saga, bindings),
            *checks.function_problems(saga, stack, bundle, self._settings, participants),
            *checks.resource_problems(saga, table, dead_letter_queue, has_outbox),
            *topic_problems(alarm_topic),
            *stages.stage_problems(scope, saga.name, self.stage),
        ]
        kept_for = _seconds_of(retention)
        if retention is not None and kept_for is None:
            messages.append(f"retention={retention!r} must be a second or more, such as Duration.days(365)")
        if (event_bus or lifecycle_events) and not has_outbox:
            messages.append("event_bus= and lifecycle_events= need the outbox: a table with a stream, and outbox=True")
        renderer = TaskRenderer(stack, express)
        try:
            bound = {name: target for name, target in bindings.items() if checks.is_target(target)}
            # `stepsaga cost` compiles the saga again, to price the kind of machine that is not deployed.
            self._compile = partial(
                compile_saga,
                saga,
                stage=stages.in_definition(self.stage),
                retention=kept_for,
                bindings=bound,
                payloads=payloads,
                outbox=has_outbox,
                render=renderer,
            )
            self.compiled = self._compile(express=express)
        except SagaError as error:
            problems = error.problems
        else:
            problems = [*checks.code_problems(saga, self.compiled, where, bundle, self._settings, participants)]
            messages += heartbeat_problems(self.compiled)
            messages += machine_role.quota_problems(stack, self.compiled, role, self._settings)
        if problems := [*(Problem(where, message) for message in (*messages, *renderer.problems)), *problems]:
            raise SagaError(*problems)

        super().__init__(scope, id)
        self._bundle = bundle or Bundle()
        self._storage = storage = StorageDefaults(encryption_key, removal_policy)
        self._tracing = tracing
        self._proxies = {}
        self._policies = RetainedPolicies(self, removal_policy)
        self._grants = Grants(self, self.compiled, self._policies)
        acknowledge_runtime(self)
        self._at = self.compiled.deployment.at.replace(stage=self.stage)
        self._alarms = monitoring.Alarms(self, self._at, alarm_topic)
        self.alarms: Mapping[str, cloudwatch.Alarm] = self._alarms.by_name
        # These ids are part of logical IDs. Changing one would give every deployed saga a new, empty resource.
        self.table = table or storage.table(self, "Table")
        self.bucket = bucket or storage.bucket(self, "Bucket")
        self.dead_letter_queue = dead_letter_queue or storage.dead_letter_queue(self, "DeadLetters")
        self.log_group = log_group or storage.log_group(self, "Logs", saga.name)
        self.role = role or machine_role.new_role(
            self, "Role", removal_policy, self._policies, execution_logs or tracing
        )
        stages.register_stage(self, saga.name, self.stage)
        register_saga(self.table, "Sagas", saga.name)
        self._on_data = DataPermissions(saga.name, self.table, self.bucket, self.dead_letter_queue)

        self._called = {name: self._add_called_function(f, participants) for name, f in self.compiled.functions.items()}
        self.control: aws_lambda.Function = self._called[CONTROL]
        self._add_state_machines(renderer.substitutions, express, execution_logs)
        self._alarms.on_stuck(self.dead_letter_queue)
        self._add_watchdog()
        self.relay: aws_lambda.Function | None = None
        self.event_bus = event_bus or events.EventBus.from_event_bus_name(self, "DefaultBus", "default")
        if has_outbox:
            self._add_relay()
        self.dashboard = self._add_dashboard() if dashboard else None

    def function(self, participant: str) -> aws_lambda.Function:
        """Return a participant's function, to grant it access or to give it environment variables.

        Args:
            participant: The participant's name.
        """
        for name, needed in self.compiled.functions.items():
            if needed.participant and needed.participant.name == participant:
                return self._called[name]
        known = ", ".join(p.name for p in self._steps) or "none"
        raise SagaError(Problem(caller(), f"{self.saga} has no participant {participant!r}; it has {known}"))

    def event_pattern(self, *detail_types: str) -> events.EventPattern:
        """Return a pattern that matches the events of this stage of the saga, and those of no other.

        Args:
            *detail_types: Only events of these types, such as `Saga Stuck`. By default, all.
        """
        return events.EventPattern(
            source=[source_of(self.saga.name)], detail_type=list(detail_types) or None, detail={"stage": [self.stage]}
        )

    def _add_called_function(self, needed: Function, supplied: Mapping[str, ParticipantFunction]) -> BundledFunction:
        """Set up a participant's function or the control function. It is created unless the user supplied it."""
        participant, given, data = needed.participant, self._settings.for_called(needed), self._on_data
        function: BundledFunction | None = supplied.get(participant.name) if participant else None
        has_outside_role = function is not None or "role" in given
        if function is None:
            id = f"Participant-{participant.name}" if participant else "Control"
            environment = {PARTICIPANT: participant.name} if participant else {}
            function = self._add_function(self, id, "function.handler", needed.timeout, given, environment=environment)
            retain_for_open_runs(function.wrapper, self._storage.removal_policy)
        steps = self._steps[participant] if participant else []
        function.add_modules(handler_imports.modules_for(steps, needed.needs, function.bundle))
        permissions = data.read_write if participant else [*data.read_write, *data.send_dead_letters]
        if self.saga.plan.lock and not participant:
            permissions += data.leave_lock_queues
        self._grants.add(function, permissions, function.role if has_outside_role else None)
        self._grants.called_functions.append(function)
        return function

    def _add_state_machines(self, task_values: Mapping[str, str], express: bool, execution_logs: bool) -> None:
        removal_policy, externals = self._storage.removal_policy, self.compiled.externals.values()
        substitutions = {
            "Table": self.table.table_name,
            "Bucket": self.bucket.bucket_name,
            "Queue": self.dead_letter_queue.queue_url,
            "Logs": self.log_group.log_group_name,
            **{name: function.version_arn() for name, function in self._called.items()},
            **{target.placeholder: target.bound.function_arn for target in externals if not target.is_task},
            **task_values,
            **({"Stage": self.stage} if Token.is_unresolved(self.stage) else {}),
        }
        calls = machine_role.allow_calls(self, self.compiled, self.role, self._called, self._policies, self._grants)
        if execution_logs:
            allow_log_key(self.role, self.log_group)
        machines = StateMachines(
            self,
            self.compiled,
            substitutions,
            stage=self.stage,
            role=self.role,
            policy_listing=self._policies.listing,
            log_group=self.log_group if execution_logs else None,
            express=express,
            tracing=self._tracing,
            removal_policy=removal_policy,
        )
        self.state_machine, self.express_machine = machines.standard, machines.express
        for machine in filter(None, (machines.standard, machines.express)):
            machine.node.add_dependency(*calls)
        # A client reads the definition only once. With the definition's hash in a function's environment, a deploy
        # that changes the definition replaces the function's instances.
        self._client_environment = {
            MACHINE: machines.standard.state_machine_arn,
            "STEPSAGA_DEFINITION": machines.substitutions["Definition"],
        }
        self._on_machine = MachinePermissions(machines.standard, machines.express)
        if self.saga.plan.lock:
            self._grants.add_without_cycle(self.control, self._on_machine.wake_for_lock)
        if any(isinstance(node, plan.LoopNode) and node.distributed for node in plan.walk(self.saga.plan.body)):
            # The state machine depends on its role's default policy, so that policy cannot name the state machine.
            policy = self._policies.attach(self, "DistributedMap", self.role)
            self._grants.add(policy, self._on_machine.run_distributed_map)

    def _add_watchdog(self) -> None:
        queue = self.watchdog_queue = self._storage.dead_letter_queue(self, "WatchdogFailures")
        self._storage.allow_service("events.amazonaws.com")
        given = self._settings.for_built_in("watchdog")
        self.watchdog: aws_lambda.Function = self._add_function(
            self,
            "Watchdog",
            "watchdog_function.handler",
            watchdog.TIMEOUT,
            given,
            environment=self._client_environment,
            dead_letter_queue=queue,
        )
        data, machine = self._on_data, self._on_machine
        on_data = [*data.read_write, *data.list_runs, *data.erase, *data.send_dead_letters]
        # A role that the user gave may be shared with a function that the state machine calls.
        grant = self._grants.add_without_cycle if "role" in given else self._grants.add
        grant(self.watchdog, [*on_data, *machine.recover, *machine.describe_executions])
        if self._storage.key:
            self._grants.add(self.watchdog, key_permissions(self._storage.key, write=True))
        watchdog.connect(self, self.state_machine, self.watchdog, queue)
        if self.express_machine:
            watchdog.allow_helpers(self.watchdog)
        self._alarms.on_watchdog(self.watchdog)
        self._alarms.on_messages("WatchdogFailures", queue, "an event could not be handled by the watchdog.")

    def _add_relay(self) -> None:
        queue = self.relay_queue = self._storage.dead_letter_queue(self, "RelayFailures")
        given = self._settings.for_built_in("relay")
        environment = {BUS: self.event_bus.event_bus_arn, STAGE: self.stage}
        function = self._add_function(self, "Relay", "relay.handler", relay.TIMEOUT, given, environment=environment)
        self.relay = function
        relay.connect(function, self.saga.name, self.table, self.event_bus, queue, self.lifecycle_events)
        self._alarms.on_relay(function, given.get("log_group", self.log_group))
        self._alarms.on_messages("RelayFailures", queue, "the relay gave up on events, which were not published.")

    def _add_dashboard(self) -> cloudwatch.Dashboard:
        shown: dict[str, aws_lambda.IFunction] = {
            needed.participant.name if needed.participant else "Control": self._called[placeholder]
            for placeholder, needed in self.compiled.functions.items()
        }
        shown |= {"Watchdog": self.watchdog} | ({"Relay": self.relay} if self.relay else {})
        return monitoring.dashboard(self, self._at, shown, self.dead_letter_queue, self.log_group, self._alarms)


def _seconds_of(retention: object) -> int | None:
    """Return a retention in seconds, or None if it is not valid. A bare number is not, as it may have meant days."""
    if isinstance(retention, Duration) and not retention.is_unresolved():
        retention = timedelta(milliseconds=retention.to_milliseconds(integral=False))
    return seconds(retention) if isinstance(retention, timedelta) and retention >= timedelta(seconds=1) else None
