"""Protocol: the marks that the constructs put on resources, by which `prune` knows them to be stepsaga's."""

from typing import NamedTuple

ROLE_TAG = "stepsaga:stack-id"
"""On the roles that stepsaga creates, the ID of their stack. CloudFormation gives other resources such a tag itself."""
POLICY_LIST = "Policies:"
"""In a definition's `Comment`, this word is followed by the names of its inline policies, separated by spaces."""
NONCE_VARIABLE = "STEPSAGA_NONCE"
"""In a Lambda version's environment, the name of an SSM parameter that is in the stack while the version is."""
LOG_PREFIX = "/aws/vendedlogs/states/stepsaga"
"""Begins the name of each log group that stepsaga creates. The account's CloudWatch Logs resource policy has a small
size limit, and a group under this prefix needs no entry of its own there for Step Functions to write to it."""


class PolicyName(NamedTuple):
    """The parts of the name of a retained inline policy.

    Args:
        owner: Identifies the SagaMachine and its stack.
        purpose: Identifies what the policy allows. It is the same in every deploy that has the policy.
        nonce: Differs each time that the policy enters the stack.
    """

    owner: str
    purpose: str
    nonce: str

    def __str__(self) -> str:
        return ".".join(self)

    @classmethod
    def parse(cls, name: str) -> "PolicyName | None":
        """Split a policy's `name`, or return None if it does not have three parts."""
        return cls(*parts) if len(parts := name.split(".", 2)) == 3 else None
