"""Keeps what open runs need when it leaves the stack, in such a way that it can also come back.

A retained resource goes on existing, and CloudFormation refuses to create its twin: an inline policy whose name is on
the role already, or a Lambda version like one that was published before. A revert, or the retry of a deploy that rolled
back, would ask for just that. So each gets a nonce, a value that is new whenever the resource enters the stack.
"""

from collections.abc import Sequence
from functools import cache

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
    Tags,
    aws_lambda,
)
from aws_cdk import aws_iam as iam
from aws_cdk import aws_ssm as ssm
from constructs import Construct, IConstruct

from stepsaga.cdk.hashes import digest
from stepsaga.protocol.marks import NONCE_VARIABLE, POLICY_LIST, ROLE_TAG, PolicyName

DEFAULT_REMOVAL_POLICY = RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE
"""Plain `RETAIN` would also keep everything that a failed first deploy had created."""

_STACK_ID = Aws.STACK_ID
_NEEDED_BY_OPEN_RUNS = [
    "AWS::Lambda::Function",
    "AWS::IAM::Role",
    "AWS::IAM::Policy",
    "AWS::IAM::ManagedPolicy",
    "AWS::EC2::SecurityGroup",
]


@cache
def stack_uuid() -> str:
    """Return a token for the part of the stack's ID that differs when a stack is deleted and created again."""
    return Fn.select(2, Fn.split("/", _STACK_ID))


def retain_for_open_runs(scope: IConstruct, policy: RemovalPolicy) -> None:
    """Apply the removal policy to the functions, roles, policies and security groups under `scope`.

    This uses an aspect, because a role's default policy is created only when the role gets its first grant.
    """
    MissingRemovalPolicies.of(scope).apply(policy, apply_to_resource_types=_NEEDED_BY_OPEN_RUNS)


def tag_for_pruning(role: iam.Role) -> None:
    """Mark a role as stepsaga's, so that `prune` may delete it once it has left the stack."""
    Tags.of(role).add(ROLE_TAG, _STACK_ID, include_resource_types=["AWS::IAM::Role"])


def retain_version(version: aws_lambda.Version) -> None:
    """Retain a function's version until `prune` removes it. That holds in a rollback too, as a run may be on it."""
    version.apply_removal_policy(RemovalPolicy.RETAIN)
    node = version.node
    parent = node.scope
    resource = parent.node.default_child if parent else None
    # Only `current_version`, which is a child of its function, is published again when the function changes.
    if isinstance(resource, aws_lambda.CfnFunction) and not node.try_find_child("Nonce"):
        nonce = _new_nonce(version)
        resource.add_property_override(f"Environment.Variables.{NONCE_VARIABLE}", nonce.ref)
        Aspects.of(nonce).add(_RenewWithFunction(nonce, resource, node.addr))


def _new_nonce(scope: Construct) -> ssm.CfnParameter:
    """Create a resource whose `ref` has a new value whenever its logical ID enters the stack.

    CloudFormation has no random function, but it gives a parameter without a name a random one. A parameter is free.
    """
    return ssm.CfnParameter(scope, "Nonce", type="String", value="stepsaga uses only this parameter's name.")


@jsii.implements(IAspect)
class _RenewWithFunction:
    """Derives a nonce's logical ID from a function's properties, which the user can change until synthesis."""

    def __init__(self, nonce: ssm.CfnParameter, function: aws_lambda.CfnFunction, address: str) -> None:
        self._nonce = nonce
        self._function = function
        self._address = address

    def visit(self, node: IConstruct) -> None:
        # An override is not among the raw properties, so the hash does not depend on the nonce itself.
        properties = self._function.stack.resolve(self._function._cfn_properties)
        self._nonce.override_logical_id(f"Nonce{self._address[-12:]}{digest(properties)}")


@jsii.implements(IAspect, IStringProducer)
class RetainedPolicies:
    """Names the inline policies of one saga that stay on their role when they leave the stack, and lists them.

    Args:
        scope: The SagaMachine.
        removal_policy: What happens to a policy when it leaves the stack.
    """

    def __init__(self, scope: Construct, removal_policy: RemovalPolicy) -> None:
        self._address = scope.node.addr
        self._owner = f"stepsaga-{stack_uuid()}-{self._address[-8:]}"
        self._removal_policy = removal_policy
        self._names: list[str] = []
        self._accepts_policies: dict[iam.IRole, bool] = {}
        self.listing = Lazy.uncached_string(self)
        """A token for the end of the definition's comment. It tells `prune` which policies that version needs."""

    def attach(
        self, scope: Construct, id: str, role: iam.IRole, statements: Sequence[iam.PolicyStatement] = ()
    ) -> iam.Policy:
        """Attach a new inline policy to a role, apart from its default policy. `id` must be unique in the saga."""
        policy = iam.Policy(scope, id, statements=list(statements))
        # A role made with `without_policy_updates` declines this call. Passing `roles=` would override that.
        role.attach_inline_policy(policy)
        policy.apply_removal_policy(self._removal_policy)
        resource = policy.node.default_child
        assert isinstance(resource, iam.CfnPolicy)
        if role not in self._accepts_policies:
            self._accepts_policies[role] = bool(resource.stack.resolve(resource.roles))
        if self._accepts_policies[role]:
            self._name(resource, id)
        return policy

    def include_default_policy(self, role: iam.Role) -> None:
        """Name a role's default policy too. It exists only while the role has a grant, such as that for tracing."""
        Aspects.of(role).add(self, priority=AspectPriority.MUTATING)

    def visit(self, node: IConstruct) -> None:
        """Name `node`, if it is a policy of the role that `include_default_policy` was given."""
        # Aspects run again when an app is synthesized a second time.
        if isinstance(node, iam.CfnPolicy) and not node.node.try_find_child("Nonce"):
            self._name(node, node.node.path)

    def produce(self, context: IResolveContext) -> str:
        """Return the value of `listing`."""
        return " ".join([POLICY_LIST, *self._names])

    def _name(self, policy: iam.CfnPolicy, id: str) -> None:
        purpose, nonce = digest([self._address, id])[:12], _new_nonce(policy)
        # The generated name contains the logical ID, and must fit into the 128 characters of a policy's name.
        nonce.override_logical_id(f"Nonce{purpose}")
        policy.policy_name = name = str(PolicyName(self._owner, purpose, nonce.ref))
        self._names.append(name)
