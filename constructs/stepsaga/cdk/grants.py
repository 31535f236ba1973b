"""Puts a saga's permissions into IAM policies, without creating a dependency cycle in the template."""

from collections.abc import Sequence
from typing import cast

from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda
from constructs import Construct, IConstruct

from stepsaga.cdk.function import BundledFunction
from stepsaga.cdk.identity import in_one_stack, is_same
from stepsaga.cdk.nag import WildcardAcknowledgments
from stepsaga.cdk.permissions import Permission
from stepsaga.cdk.retention import RetainedPolicies
from stepsaga.compiler import Compiled


def _require_endpoints(grantee: iam.IGrantable, permissions: Sequence[Permission]) -> None:
    if isinstance(grantee, BundledFunction):
        grantee.require_endpoints(action for permission in permissions for action in permission.actions)


def _is_construct(principal: object) -> bool:
    # `isinstance` would miss an imported role, which Python knows only by its interface.
    try:
        return principal is not None and Construct.is_construct(principal)
    except RuntimeError:  # For a policy's principal CDK answers undefined, which jsii refuses.
        return False


class Grants:
    """Grants permissions on behalf of one SagaMachine, and explains their wildcards to cdk-nag.

    Args:
        scope: The SagaMachine.
        compiled: The compiled saga, which lists the external functions and tasks that the state machine calls.
        policies: Creates the policies that are separate from a role's default policy.
    """

    def __init__(self, scope: Construct, compiled: Compiled, policies: RetainedPolicies) -> None:
        self._scope = scope
        self._policies = policies
        self.wildcards = WildcardAcknowledgments(scope)
        targets = compiled.externals.values()
        self._has_tasks = any(target.is_task for target in targets)
        self.called_functions: list[aws_lambda.IFunction] = [t.bound for t in targets if not t.is_task]
        """The functions that the state machine calls. The SagaMachine adds its own as it creates them."""
        self._external_functions = len(self.called_functions)

    def add(
        self, grantee: iam.IGrantable, permissions: Sequence[Permission], principal: object = None
    ) -> list[iam.Grant]:
        """Add permissions to the grantee's default policy, and return a grant for each.

        Args:
            grantee: Who gets the permissions.
            permissions: What is allowed.
            principal: The role that owns the policy, if it is outside the SagaMachine. cdk-nag's findings must be
                acknowledged on the construct that holds the policy.
        """
        _require_endpoints(grantee, permissions)
        is_outside = _is_construct(principal)
        reasons = {arn: p.wildcard_reason for p in permissions for arn in p.resources if arn.endswith("*")}
        self.wildcards.explain(cast(IConstruct, principal) if is_outside else self._scope, reasons)
        return [
            iam.Grant.add_to_principal(
                grantee=grantee, actions=p.actions, resource_arns=p.resources, conditions=p.conditions
            )
            for p in permissions
        ]

    def add_without_cycle(self, grantee: iam.IGrantable, permissions: Sequence[Permission]) -> list[iam.Grant]:
        """Grant permissions that name the state machine, to a grantee that the state machine might call.

        The state machine depends on each function that it calls, and a function depends on its role's default policy.
        That policy therefore cannot name the state machine, so such a role gets a separate one.
        """
        principal = grantee.grant_principal
        role = self._role_if_called(principal)
        if role is None:
            return self.add(grantee, permissions, principal)
        id = f"Grants-{role.node.addr[-8:]}"
        policy = self._scope.node.try_find_child(id) or self._policies.attach(self._scope, id, role)
        assert isinstance(policy, iam.Policy)
        _require_endpoints(grantee, permissions)
        return self.add(policy, permissions)

    def has_journal(self, grantee: iam.IGrantable) -> bool:
        """Return whether the grantee has the role of one of the saga's own functions that write its journal."""
        principal = grantee.grant_principal
        roles = [function.role for function in self.called_functions[self._external_functions :]]
        return _is_construct(principal) and any(role and is_same(role, cast(IConstruct, principal)) for role in roles)

    def _role_if_called(self, principal: object) -> iam.IRole | None:
        """Return the principal as a role if a function that the state machine calls may be using it."""
        if not _is_construct(principal):
            return None
        construct = cast(IConstruct, principal)
        # A CDK task does not reveal which function it calls, so any role in this stack may be that function's.
        if self._has_tasks and isinstance(construct, iam.Role) and in_one_stack(construct, self._scope):
            return construct
        return next((role for f in self.called_functions if (role := f.role) and is_same(role, construct)), None)
