"""Pruning: the kinds of resource that it deletes, and the API calls that delete them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from botocore.exceptions import ClientError

from stepsaga.client.discovery import pages
from stepsaga.client.versions import qualifier
from stepsaga.journal.aws import Clients, unqualified
from stepsaga.journal.aws_errors import code_of

Kind = Literal[
    "inline policy", "role", "Lambda version", "function", "log group", "state machine version", "state machine"
]
"""In the order of removal. Each is found through later ones, so a prune that is cut short can be repeated."""


class Removal(NamedTuple):
    """A resource to delete.

    Args:
        kind: What it is.
        name: The name of a role or a log group, `role/policy` for an inline policy, and otherwise the ARN.
    """

    kind: Kind
    name: str


@contextmanager
def unless_gone() -> Iterator[None]:
    """Leave the block quietly if Lambda, IAM or CloudWatch Logs says that a resource does not exist."""
    try:
        yield
    except ClientError as error:
        if code_of(error) not in ("ResourceNotFoundException", "NoSuchEntity"):
            raise


def remove(client: Clients, removal: Removal) -> None:
    """Delete a resource, unless it is gone already.

    Args:
        client: Gives the boto3 client of a service.
        removal: The resource.
    """
    name = removal.name
    with unless_gone():
        match removal.kind:
            case "inline policy":
                role, policy = name.split("/", 1)
                client("iam").delete_role_policy(RoleName=role, PolicyName=policy)
            case "role":
                _delete_role(client, name)
            case "Lambda version":
                client("lambda").delete_function(FunctionName=unqualified(name), Qualifier=qualifier(name))
            case "function":
                client("lambda").delete_function(FunctionName=name)
            case "log group":
                client("logs").delete_log_group(logGroupName=name)
            case "state machine version":
                client("stepfunctions").delete_state_machine_version(stateMachineVersionArn=name)
            case "state machine":
                client("stepfunctions").delete_state_machine(stateMachineArn=name)


def _delete_role(client: Clients, role: str) -> None:
    # IAM refuses to delete a role that has policies.
    iam = client("iam")
    for policy in list(pages(iam, "list_role_policies", "PolicyNames", RoleName=role)):
        iam.delete_role_policy(RoleName=role, PolicyName=policy)
    for attached in list(pages(iam, "list_attached_role_policies", "AttachedPolicies", RoleName=role)):
        iam.detach_role_policy(RoleName=role, PolicyArn=attached["PolicyArn"])
    iam.delete_role(RoleName=role)
