"""Keeps what open runs need when it leaves the stack, in such a way that it can also come back.

A retained resource goes on existing, and CloudFormation refuses to create its twin: an inline policy whose name is on
the role already, or a Lambda version like one that was published before. A revert, or the retry of a deploy that rolled
back, would ask for just that. So each gets a nonce, a value that is new whenever the resource enters the stack.
"""

from collections.abc import Sequence

import jsii
from aws_cdk import (
    AspectPriority,
    Aspects,
    Aws,
    Fn,
    IAspect,
    IResolveContext,
    IStringProducer,
    Lazy,
    MissingRemovalPolicies,
    RemovalPolicy,
    Stack,
    aws_lambda,
)
from aws_cdk import aws_iam as iam
from aws_cdk import aws_ssm as ssm
from constructs import Construct, IConstruct

from stepsaga.cdk.hashes import late_digest
from stepsaga.client.ownership import NONCE_VARIABLE, POLICY_LIST, ROLE_TAG, PolicyName

DEFAULT_REMOVAL_POLICY = RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE
"""Plain `RETAIN` would also keep everything that a failed first deploy had created."""

_NEEDED_BY_OPEN_RUNS = [
    "AWS::Lambda::Function",
    "AWS::IAM::Role",
    "AWS::IAM::Policy",
    "AWS::IAM::ManagedPolicy",
    "AWS::EC2::SecurityGroup",
]


def stack_uuid() -> str:
    """Return a token for the part of the stack's ID that differs when a stack is deleted and created again."""
    return Fn.select(2, Fn.split("/", Aws.STACK_ID))


def retain_for_open_runs(scope: IConstruct, policy: RemovalPolicy) -> None:
    """Apply the removal policy to the functions, roles, policies and security groups under `scope`.

    This uses an aspect, because a role's default policy is created only when the role gets its first grant.
    """
    MissingRemovalPolicies.of(scope).apply(policy, apply_to_resource_types=_NEEDED_BY_OPEN_RUNS)


def tag_for_pruning(role: iam.Role) -> None:
    """Mark a role as stepsaga's, so that `prune` may delete it once it has left the stack."""
    resource = role.node.default_child
    assert isinstance(resource, iam.CfnRole)
    resource.tags.set_tag(ROLE_TAG, Aws.STACK_ID)


def retain_version(version: aws_lambda.Version) -> None:
    """Retain a function's version until `prune` removes it. That holds in a rollback too, as a run may be on it."""
    version.apply_removal_policy(RemovalPolicy.RETAIN)
    function = version.node.scope
    resource = function.node.default_child if function else None
    # Only `current_version`, which is a child of its function, is published again when the function changes.
    if isinstance(resource, aws_lambda.CfnFunction) and not version.node.try_find_child("Nonce"):
        # An override is not among the raw properties, so the hash does not depend on the nonce that it names.
        nonce = _new_nonce(version, late_digest(version, lambda: resource._cfn_properties))
        resource.add_property_override(f"Environment.Variables.{NONCE_VARIABLE}", nonce)


def _new_nonce(scope: Construct, suffix: str = "") -> str:
    """Return a token that gets a new value whenever `scope` enters the stack, or `suffix` changes.

    CloudFormation has no random function, but it gives a parameter without a name a random one. A parameter is free.
    """
    parameter = ssm.CfnParameter(scope, "Nonce", type="String", value="stepsaga uses only this parameter's name.")
    # The generated name contains the logical ID, and must fit into the 128 characters of a policy's name.
    parameter.override_logical_id(f"Nonce{scope.node.addr[-12:]}{suffix}")
    return parameter.ref


@jsii.implements(IAspect, IStringProducer)
class RetainedPolicies:
    """Names the inline policies of one saga that stay on their role when they leave the stack, and lists them.

    Args:
        scope: The SagaMachine.
        removal_policy: What happens to a policy when it leaves the stack.
    """

    def __init__(self, scope: Construct, removal_policy: RemovalPolicy) -> None:
        self._owner = f"stepsaga-{stack_uuid()}-{scope.node.addr[-8:]}"
        self._removal_policy = removal_policy
        self._names: list[str] = []
        self.listing = Lazy.uncached_string(self)
        """A token for the end of the definition's comment. It tells `prune` which policies that version needs."""

    def attach(
        self, scope: Construct, id: str, role: iam.IRole, statements: Sequence[iam.PolicyStatement] = ()
    ) -> iam.Policy:
        """Attach a new inline policy to a role, separate from the role's default policy."""
        policy = iam.Policy(scope, id, statements=list(statements))
        # A role made with `without_policy_updates` declines this call. Passing `roles=` would override that.
        role.attach_inline_policy(policy)
        policy.apply_removal_policy(self._removal_policy)
        self.visit(policy)
        return policy

    def include_default_policy(self, role: iam.Role) -> None:
        """Name a role's default policy too. It exists only while the role has a grant, such as that for tracing."""
        Aspects.of(role).add(self, priority=AspectPriority.MUTATING)

    def visit(self, node: IConstruct) -> None:
        """Name a construct, if it is a policy that is attached to a role."""
        resource = node.node.default_child
        if (
            isinstance(node, iam.Policy)
            and isinstance(resource, iam.CfnPolicy)
            and Stack.of(node).resolve(resource.roles)
        ):
            resource.policy_name = name = str(PolicyName(self._owner, node.node.addr[-12:], _new_nonce(node)))
            self._names.append(name)

    def produce(self, context: IResolveContext) -> str:
        """Return the value of `listing`."""
        return " ".join([POLICY_LIST, *self._names])
