"""Client: finding a deployed saga by its name, through the tag that SagaMachine gives its state machine."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from botocore.exceptions import ClientError

from stepsaga.errors import SagaError
from stepsaga.journal.aws import Clients, clients
from stepsaga.journal.dynamodb import code_of
from stepsaga.protocol.names import TAG


class UnknownSaga(SagaError, LookupError):
    """No saga of this name is deployed in the account and Region."""


class Machine(NamedTuple):
    saga: str
    arn: str


def find_machine(name: str, session: Any = None) -> str:
    """The ARN for a SagaClient. Raises UnknownSaga, or SagaError if the saga is deployed more than once."""
    client = clients(session)
    found = [machine.arn for machine in machines(client, name)]
    if len(found) > 1:
        raise SagaError("\n  ".join([f"{name!r} is deployed {len(found)} times; give one ARN in its place:", *found]))
    if not found:
        region = client("stepfunctions").meta.region_name
        others = ", ".join(sorted({machine.saga for machine in _tagged(client, None)} - {name})) or "none"
        raise UnknownSaga(f"no saga named {name!r} is deployed in {region} of this account; deployed there: {others}")
    return found[0]


def machines(client: Clients, name: str | None = None) -> list[Machine]:
    """The Standard machine of every saga in the account and Region, or of those with one name."""
    return sorted(machine for machine in _tagged(client, name) if _is_standard(client, machine.arn))


def pages(client: Any, operation: str, field: str, **request: Any) -> Iterator[Any]:
    for page in client.get_paginator(operation).paginate(**request):
        yield from page[field]


def _tagged(client: Clients, name: str | None) -> Iterator[Machine]:
    # ListStateMachines has no tags, and asking for each machine's is throttled to one a second.
    for found in pages(
        client("resourcegroupstaggingapi"),
        "get_resources",
        "ResourceTagMappingList",
        TagFilters=[{"Key": TAG} if name is None else {"Key": TAG, "Values": [name]}],
        ResourceTypeFilters=["states:stateMachine"],
    ):
        yield Machine(next(tag["Value"] for tag in found["Tags"] if tag["Key"] == TAG), found["ResourceARN"])


def _is_standard(client: Clients, arn: str) -> bool:
    try:
        machine = client("stepfunctions").describe_state_machine(stateMachineArn=arn)
    except ClientError as error:
        # Tags outlive their resource for a while.
        if code_of(error) == "StateMachineDoesNotExist":
            return False
        # One that we may not see still counts, or an operator would be led to its namesake in another stage.
        if code_of(error) == "AccessDeniedException":
            return True
        raise
    return not (machine["type"] == "EXPRESS" or machine.get("status") == "DELETING")
