"""The constructs for a saga's Lambda functions. Each function has an IAM role of its own."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from aws_cdk import Duration, RemovalPolicy, aws_lambda
from aws_cdk import aws_iam as iam
from aws_cdk import aws_logs as logs
from constructs import Construct, IConstruct

from stepsaga.cdk import handler_imports
from stepsaga.cdk.bundle import Bundle
from stepsaga.cdk.function_settings import Properties, merge_properties, property_problems
from stepsaga.cdk.identity import stack_of
from stepsaga.cdk.missing_imports import Entries
from stepsaga.cdk.nag import acknowledge
from stepsaga.cdk.network import EndpointCheck
from stepsaga.cdk.retention import DEFAULT_REMOVAL_POLICY, retain_for_open_runs, retain_version, tag_for_pruning
from stepsaga.cdk.storage import StorageDefaults, allow_log_key
from stepsaga.errors import Problem, SagaError
from stepsaga.language.retry import seconds
from stepsaga.language.step_checks import DEFAULT_TIMEOUT
from stepsaga.language.steps import Participant, caller
from stepsaga.protocol.names import MODULES, PARTICIPANT

_MEMORY_MB = 256
_VPC_ACCESS = "service-role/AWSLambdaVPCAccessExecutionRole"


def acknowledge_runtime(scope: IConstruct) -> None:
    """Tell cdk-nag why the functions under `scope` keep their runtime when a later one exists."""
    acknowledge(scope, "L1", "The runtime is the one that the bundle's wheels were installed for.")


@cache
def _lambda_service() -> iam.IPrincipal:
    return iam.ServicePrincipal("lambda.amazonaws.com")


class BundledFunction(aws_lambda.Function):
    """A function that runs one of stepsaga's handlers. Its role can write to its own log group and to no other.

    Args:
        scope: The parent construct.
        id: The construct's id.
        bundle: The code, which also sets the runtime and the architecture.
        handler: The handler's name relative to `stepsaga.runtime`, such as `relay.handler`.
        properties: Other properties of `aws_lambda.Function`. They must include `log_group`.
    """

    def __init__(self, scope: Construct, id: str, *, bundle: Bundle, handler: str, properties: Properties) -> None:
        # The role must exist before the function, so both are children of a wrapper construct. CDK leaves the id
        # "Default" out of logical IDs, so the function's logical ID is the one that the wrapper would have.
        wrapper = Construct(scope, id)
        # Without this flag, a deploy that changes only a layer would publish no new version of the function.
        wrapper.node.set_context("@aws-cdk/aws-lambda:recognizeLayerVersion", True)
        given = merge_properties({"memory_size": _MEMORY_MB}, properties)
        if given.keys().isdisjoint({"logging_format", "log_format", "system_log_level"}):
            # Lambda's START, END and REPORT lines would be half of the log bill, so they are turned off.
            quiet = aws_lambda.SystemLogLevel.WARN
            given = {"logging_format": aws_lambda.LoggingFormat.JSON, "system_log_level_v2": quiet, **given}
        if "role" not in given:
            role = given["role"] = iam.Role(wrapper, "Role", assumed_by=_lambda_service())
            tag_for_pruning(role)
            if "vpc" in given:
                role.add_managed_policy(iam.ManagedPolicy.from_aws_managed_policy_name(_VPC_ACCESS))
                finding = f"IAM4[Policy::arn:<AWS::Partition>:iam::aws:policy/{_VPC_ACCESS}]"
                acknowledge(role, finding, "Lambda manages the function's network interfaces through this policy.")
        super().__init__(
            wrapper,
            "Default",
            code=bundle.code(scope),
            handler=f"stepsaga.runtime.{handler}",
            runtime=bundle.runtime,
            architecture=bundle.architecture,
            **given,
        )
        self.wrapper = wrapper
        self.bundle = bundle
        self._modules: set[str] = set()
        self._import_check = handler_imports.ImportCheck(self, stack_of(scope), bundle)
        group: logs.ILogGroup = given["log_group"]
        group.grant_write(self)
        allow_log_key(self, group)
        self._endpoints = EndpointCheck(self, given["vpc"]) if "vpc" in given else None
        if given.get("tracing") not in (None, aws_lambda.Tracing.DISABLED):
            acknowledge(wrapper, "IAM5[Resource::*]", "X-Ray's actions cannot be limited to a resource.")

    def add_modules(self, modules: Entries) -> None:
        """Make the function import these modules of the user's when it starts, and check what they import."""
        self._import_check.add(modules)
        if not self._modules.issuperset(modules):
            self._modules.update(modules)
            self.add_environment(MODULES, " ".join(sorted(self._modules)))

    def require_endpoints(self, actions: Iterable[str]) -> None:
        """Have synthesis check that the function's network lets it call these IAM actions."""
        if self._endpoints:
            self._endpoints.require(actions)

    def version_arn(self) -> str:
        """Publish a version of the function and return its ARN. It is retained until `stepsaga prune` removes it."""
        version = self.current_version
        retain_version(version)
        return version.function_arn


class ParticipantFunction(BundledFunction):
    """A participant's function that is defined outside any SagaMachine, for example by a package that publishes a saga.

    Pass it to `SagaMachine(participants=...)`. It must be in the same stack as every saga that uses it.

    Args:
        scope: The parent construct.
        id: The construct's id.
        participant: The participant whose steps the function runs.
        bundle: The code that holds those steps, usually `Bundle.package(...)`.
        removal_policy: What happens to the function, its role and its log group when they leave the stack. Open runs
            need them, so they are retained by default.
        **properties: Properties of `aws_lambda.Function`, except `code`, `handler`, `runtime` and `architecture`. By
            default the function has 256 MB, a log group of its own and the longest timeout of the participant's steps.

    Raises:
        SagaError: A property is wrong, or the function could not import a step from the bundle.
    """

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        participant: Participant,
        bundle: Bundle,
        removal_policy: RemovalPolicy = DEFAULT_REMOVAL_POLICY,
        **properties: Any,
    ) -> None:
        steps = list(participant.steps.values())
        problems = [Problem(caller(), message) for message in property_problems("ParticipantFunction", properties)]
        if problems := [*problems, *handler_imports.step_problems(participant, steps, bundle)]:
            raise SagaError(*problems)
        policies = [step.policy for step in steps]
        policies += [step.functions.compensation_policy for step in steps if step.functions.compensation]
        longest = max((seconds(policy.timeout or DEFAULT_TIMEOUT) for policy in policies), default=DEFAULT_TIMEOUT)
        own = {"environment": {PARTICIPANT: participant.name}}
        given = merge_properties({"timeout": Duration.seconds(longest)}, properties, own)
        if "log_group" not in given:
            storage = StorageDefaults(None, removal_policy)
            given["log_group"] = storage.log_group(Construct(scope, f"{id}Logs"), "Default", participant.name)
        super().__init__(scope, id, bundle=bundle, handler="function.handler", properties=given)
        self.participant = participant
        self.add_modules(handler_imports.modules_for(steps, {}, bundle))
        retain_for_open_runs(self.wrapper, removal_policy)
        acknowledge_runtime(self.wrapper)
