"""Client: the marks by which a deployed resource is known to be stepsaga's, and to be in its stack or left behind."""

from collections.abc import Mapping
from typing import NamedTuple

from botocore.exceptions import ClientError

from stepsaga.journal.aws import Clients
from stepsaga.journal.aws_errors import code_of

STACK_TAG = "aws:cloudformation:stack-id"
"""CloudFormation sets this tag, which stays on a retained resource. Nobody else can set it."""
ROLE_TAG = "stepsaga:stack-id"
"""The same for the roles that stepsaga creates, since CloudFormation does not tag roles."""
POLICY_LIST = "Policies:"
"""In a definition's `Comment`, this word is followed by the names of its inline policies, separated by spaces."""
NONCE_VARIABLE = "STEPSAGA_NONCE"
"""In a Lambda version's environment, the name of an SSM parameter that is in the stack while the version is."""
LOG_PREFIX = "/aws/vendedlogs/states/stepsaga"
"""Begins the name of each log group that stepsaga creates. The account's CloudWatch Logs resource policy has a small
size limit, and a group under this prefix needs no entry of its own there for Step Functions to write to it."""
DELETED = ("DELETE_COMPLETE", "DELETE_SKIPPED")
"""The statuses of a resource that its stack has given up."""

_LOGICAL_ID_TAG = "aws:cloudformation:logical-id"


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


def has_left_its_stack(client: Clients, physical_id: str, tags: Mapping[str, str]) -> bool:
    """Return whether CloudFormation says that a resource was retained, and is no longer part of its stack.

    Args:
        client: Gives the boto3 client of a service.
        physical_id: What `Ref` gives for the resource.
        tags: The resource's tags.
    """
    if STACK_TAG not in tags:
        return False
    try:
        found = client("cloudformation").describe_stack_resource(
            StackName=tags[STACK_TAG], LogicalResourceId=tags[_LOGICAL_ID_TAG]
        )["StackResourceDetail"]
    except ClientError as error:
        if code_of(error) not in ("ValidationError", "AccessDenied"):
            raise
        # CloudFormation has no other code for a stack or a logical ID that does not exist.
        return code_of(error) == "ValidationError"
    return found["ResourceStatus"] in DELETED or found.get("PhysicalResourceId", physical_id) != physical_id
