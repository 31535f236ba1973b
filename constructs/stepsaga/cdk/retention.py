"""Keeps what open runs need when it leaves the stack."""

from collections.abc import Sequence

from aws_cdk import RemovalPolicy
from aws_cdk import aws_iam as iam
from constructs import Construct


class RetainedPolicies:
    """Creates the inline policies of one saga that stay on their role when they leave the stack.

    Args:
        removal_policy: What happens to a policy when it leaves the stack.
    """

    def __init__(self, removal_policy: RemovalPolicy) -> None:
        self._removal_policy = removal_policy

    def attach(
        self, scope: Construct, id: str, role: iam.IRole, statements: Sequence[iam.PolicyStatement] = ()
    ) -> iam.Policy:
        """Attach a new inline policy to a role, separate from the role's default policy."""
        policy = iam.Policy(scope, id, statements=list(statements))
        # A role made with `without_policy_updates` declines this call. Passing `roles=` would override that.
        role.attach_inline_policy(policy)
        policy.apply_removal_policy(self._removal_policy)
        return policy
