"""What the parts of `SagaMachine` share: its resources, its settings and the way to create a function."""

from functools import cache
from typing import Any

from aws_cdk import Duration, aws_lambda
from aws_cdk import aws_events as events
from aws_cdk import aws_logs as logs
from aws_cdk import aws_sqs as sqs
from aws_cdk import aws_stepfunctions as sfn
from constructs import Construct

from stepsaga.cdk import monitoring
from stepsaga.cdk.bundle import Bundle
from stepsaga.cdk.function import BundledFunction
from stepsaga.cdk.function_settings import FunctionSettings, Properties, merge_properties
from stepsaga.cdk.grants import Grants
from stepsaga.cdk.permissions import DataPermissions, MachinePermissions
from stepsaga.cdk.storage import StorageDefaults
from stepsaga.compiler import Compiled
from stepsaga.journal.host import ProxyKind
from stepsaga.protocol.wire import Address
from stepsaga.saga import Saga


@cache
def _duration(seconds: int) -> Duration:
    return Duration.seconds(seconds)


class MachineBase(Construct):
    """The attributes that `SagaMachine` sets, and that its grants, triggers and metrics use."""

    saga: Saga
    compiled: Compiled
    state_machine: sfn.StateMachine
    dead_letter_queue: sqs.IQueue
    log_group: logs.ILogGroup
    event_bus: events.IEventBus
    _alarms: monitoring.Alarms
    _at: Address
    """The saga's name and its stage, as a template spells them."""
    _bundle: Bundle
    _client_environment: dict[str, str]
    """The environment variables of a function that uses `SagaClient`."""
    _grants: Grants
    _on_data: DataPermissions
    _on_machine: MachinePermissions
    _proxies: dict[ProxyKind, BundledFunction]
    _settings: FunctionSettings
    _storage: StorageDefaults
    _tracing: bool

    def _add_function(
        self, scope: Construct, id: str, handler: str, timeout: int, given: Properties, **required: Any
    ) -> BundledFunction:
        """Create a function. The user's properties, `given`, override the defaults but not those in `required`."""
        defaults = {
            "timeout": _duration(timeout),
            "log_group": self.log_group,
            "tracing": aws_lambda.Tracing.ACTIVE if self._tracing else None,
        }
        properties = merge_properties(defaults, given, required)
        return BundledFunction(scope, id, bundle=self._bundle, handler=handler, properties=properties)
