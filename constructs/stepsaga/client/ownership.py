"""Client: finding out whether a deployed resource is in its stack or was left behind."""

from collections.abc import Mapping

from botocore.exceptions import ClientError

from stepsaga.journal.aws import Clients
from stepsaga.journal.aws_errors import code_of

STACK_TAG = "aws:cloudformation:stack-id"
"""CloudFormation sets this tag, which stays on a retained resource. Nobody else can set it."""
DELETED = ("DELETE_COMPLETE", "DELETE_SKIPPED")
"""The statuses of a resource that its stack has given up."""

_LOGICAL_ID_TAG = "aws:cloudformation:logical-id"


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
