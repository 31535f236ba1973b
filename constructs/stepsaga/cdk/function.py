"""Constructs: the Lambda functions, each with a role of its own."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from aws_cdk import Duration, MissingRemovalPolicies, RemovalPolicy, aws_lambda
from aws_cdk import aws_iam as iam
from aws_cdk import aws_logs as logs
from constructs import Construct, IConstruct

from stepsaga.cdk import code
from stepsaga.cdk.bundle import Bundle
from stepsaga.cdk.findings import acknowledge
from stepsaga.cdk.storage import Keeping
from stepsaga.errors import Problem, SagaError
from stepsaga.language.resolve_step import DEFAULT_TIMEOUT
from stepsaga.language.retry import seconds
from stepsaga.language.steps import Participant, caller
from stepsaga.protocol.names import MODULES, PARTICIPANT

Properties = Mapping[str, Any]
"""Keyword arguments of CDK's `aws_lambda.Function`."""

_MEMORY = 256
_FROM_THE_BUNDLE = ("code", "handler", "runtime", "architecture")
_VPC_ACCESS = "service-role/AWSLambdaVPCAccessExecutionRole"
_NEEDED_BY_OPEN_RUNS = [
    "AWS::Lambda::Function",
    "AWS::IAM::Role",
    "AWS::IAM::Policy",
    "AWS::IAM::ManagedPolicy",
    "AWS::EC2::SecurityGroup",
]


def keep_for_open_runs(scope: IConstruct, policy: RemovalPolicy) -> None:
    """An aspect, because a role's policy appears only with its first grant."""
    MissingRemovalPolicies.of(scope).apply(policy, apply_to_resource_types=_NEEDED_BY_OPEN_RUNS)


def acknowledge_runtime(scope: IConstruct) -> None:
    acknowledge(scope, "L1", "The runtime is the one that the bundle's wheels were installed for.")


@cache
def _lambda_service() -> iam.IPrincipal:
    return iam.ServicePrincipal("lambda.amazonaws.com")


@cache
def _known_properties() -> list[str]:
    return sorted(inspect.signature(aws_lambda.FunctionProps.__init__).parameters.keys() - {"self"})


def property_faults(label: str, properties: Properties) -> Iterator[str]:
    for name in properties:
        if name in _FROM_THE_BUNDLE:
            yield f"{label} cannot set {name}, which comes from the bundle; see the options of Bundle(...)"
        elif name not in _known_properties():
            yield f"{label} has {name!r}, which is not a property of aws_lambda.Function; correct or remove it"
    if not isinstance(properties.get("timeout") or Duration.seconds(1), Duration):
        yield f"{label} needs a CDK Duration as its timeout, such as Duration.seconds(60)"


def timeout_faults(label: str, timeout: object, needed: int) -> Iterator[str]:
    if isinstance(timeout, Duration) and not timeout.is_unresolved() and timeout.to_seconds() < needed:
        yield (
            f"{label} has a timeout of {timeout.to_seconds():g} s, but one of its calls may take {needed} s; "
            "raise it, leave it out, or lower that step's timeout="
        )


def merged(*layers: Properties) -> dict[str, Any]:
    """Later layers win. Environment variables add up."""
    environment = {name: value for layer in layers for name, value in (layer.get("environment") or {}).items()}
    given = {name: value for layer in layers for name, value in layer.items() if value is not None}
    return {**given, "environment": environment}


class BundledFunction(aws_lambda.Function):
    """Runs one of the runtime's handlers. Its role can write to its log group and to no other."""

    def __init__(self, scope: Construct, id: str, *, bundle: Bundle, handler: str, properties: Properties) -> None:
        # The role must exist before the function. A child named Default leaves no trace in a logical ID.
        home = Construct(scope, id)
        # Without this flag a change to a layer alone publishes no new version.
        home.node.set_context("@aws-cdk/aws-lambda:recognizeLayerVersion", True)
        given = merged({"memory_size": _MEMORY}, properties)
        if given.keys().isdisjoint({"logging_format", "log_format", "system_log_level"}):
            # Lambda's START, END and REPORT lines would be half of the log bill.
            quiet = aws_lambda.SystemLogLevel.WARN
            given = {"logging_format": aws_lambda.LoggingFormat.JSON, "system_log_level_v2": quiet, **given}
        if "role" not in given:
            role = given["role"] = iam.Role(home, "Role", assumed_by=_lambda_service())
            if "vpc" in given:
                role.add_managed_policy(iam.ManagedPolicy.from_aws_managed_policy_name(_VPC_ACCESS))
                finding = f"IAM4[Policy::arn:<AWS::Partition>:iam::aws:policy/{_VPC_ACCESS}]"
                acknowledge(role, finding, "Lambda manages the function's network interfaces through this policy.")
        super().__init__(
            home,
            "Default",
            code=bundle.code(scope),
            handler=f"stepsaga.runtime.{handler}",
            runtime=bundle.runtime,
            architecture=bundle.architecture,
            **given,
        )
        self.home = home
        self.bundle = bundle
        self._modules: set[str] = set()
        group: logs.ILogGroup = given["log_group"]
        group.grant_write(self)
        if given.get("tracing") not in (None, aws_lambda.Tracing.DISABLED):
            acknowledge(home, "IAM5[Resource::*]", "X-Ray's actions cannot be limited to a resource.")

    def add_modules(self, modules: Iterable[str]) -> None:
        """Have the function import these when it starts."""
        if not self._modules.issuperset(modules := set(modules)):
            self._modules |= modules
            self.add_environment(MODULES, " ".join(sorted(self._modules)))

    def pinned_arn(self) -> str:
        """The ARN of the version being deployed, which stays until it is pruned."""
        version = self.current_version
        version.apply_removal_policy(RemovalPolicy.RETAIN)
        return version.function_arn


class ParticipantFunction(BundledFunction):
    """A participant's function that is defined apart from any saga, as a package that publishes one does.

    Hand it to `SagaMachine(participants=...)`. `properties` are those of `aws_lambda.Function`.
    """

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        participant: Participant,
        bundle: Bundle,
        removal_policy: RemovalPolicy = RemovalPolicy.RETAIN,
        **properties: Any,
    ) -> None:
        steps = list(participant.steps.values())
        problems = [Problem(caller(), fault) for fault in property_faults("ParticipantFunction", properties)]
        if problems := [*problems, *code.check_steps(participant, steps, bundle)]:
            raise SagaError(*problems)
        policies = [step.policy for step in steps]
        policies += [step.functions.compensation_policy for step in steps if step.functions.compensation]
        longest = max((seconds(policy.timeout or DEFAULT_TIMEOUT) for policy in policies), default=DEFAULT_TIMEOUT)
        own = {"environment": {PARTICIPANT: participant.name}}
        given = merged({"timeout": Duration.seconds(longest)}, properties, own)
        if "log_group" not in given:
            keeping, home = Keeping(None, removal_policy), Construct(scope, f"{id}Logs")
            given["log_group"] = keeping.log_group(home, "Default", participant.name)
        super().__init__(scope, id, bundle=bundle, handler="function.handler", properties=given)
        self.participant = participant
        self.add_modules(code.modules_for(steps, {}, bundle))
        keep_for_open_runs(self.home, removal_policy)
        acknowledge_runtime(self.home)
