"""Client: the versions of a saga's state machine, what each of them uses, and which of them runs still need."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from stepsaga.client.client import SagaClient
from stepsaga.client.discovery import pages
from stepsaga.client.run import Run, StatusFilter
from stepsaga.compiler.states import states_in
from stepsaga.journal.aws import AwsBackend
from stepsaga.protocol.marks import POLICY_LIST, PolicyName
from stepsaga.protocol.wire import Deployment, deployment_of

_FUNCTION = re.compile(r"arn:[\w-]+:lambda:[\w-]+:\d+:function:[\w.-]+(?::[\w$-]+)?")


class Uses(NamedTuple):
    """The resources that a state machine version needs.

    Args:
        functions: The ARN of every function that it names.
        own_functions: Those that stepsaga deployed, as opposed to existing Lambdas.
        role: The ARN of its role.
        policies: Its retained inline policies, or None if its definition does not list them.
    """

    functions: frozenset[str]
    own_functions: frozenset[str]
    role: str
    policies: frozenset[PolicyName] | None


class Version(NamedTuple):
    """A published version of a state machine, or the machine as it is now.

    Args:
        arn: Its ARN.
        created: When it was published.
        deployment: What its definition says about the saga.
        uses: The resources that it needs.
    """

    arn: str
    created: datetime
    deployment: Deployment
    uses: Uses

    @property
    def definition(self) -> str:
        """The hash that its runs are pinned to."""
        return self.deployment.at.definition


def describe(backend: AwsBackend, arn: str) -> Version:
    """Read the backend's state machine, or its version, at `arn`."""
    found = backend.client("stepfunctions").describe_state_machine(stateMachineArn=arn)
    return Version(arn, found["creationDate"], deployment_of(json.loads(found["definition"])), _uses(found))


def published(backend: AwsBackend) -> list[Version]:
    """Read every version of the backend's state machine, newest first."""
    return sorted((describe(backend, arn) for arn in backend.versions()), key=lambda v: -int(qualifier(v.arn)))


def every_run(client: SagaClient, status: StatusFilter | None, **filters: Any) -> Iterator[Run]:
    """List the runs on all pages of `SagaClient.list`, which takes `status` and `filters`."""
    page = client.list(status, limit=100, **filters)
    yield from page
    while page.cursor:
        page = client.list(status, limit=100, cursor=page.cursor, **filters)
        yield from page


def in_use(backend: AwsBackend) -> dict[str, set[str]]:
    """For each definition that is needed, the keys of its open runs and the names of its other executions."""
    current = backend.describe(backend.machine).at.definition
    users: dict[str, set[str]] = defaultdict(set)
    pinned: set[str] = set()

    def read_index() -> None:
        for run in every_run(SagaClient(backend), "open"):
            users[run.definition or current].add(run.short_id)
            if run.definition:
                pinned.add(run.execution)

    read_index()
    # A run that the index does not show yet, or that is not pinned yet, is found by its execution.
    states = backend.client("stepfunctions")
    for found in pages(
        states, "list_executions", "executions", stateMachineArn=backend.machine, statusFilter="RUNNING"
    ):
        if found["name"] not in pinned:
            text = states.describe_state_machine_for_execution(executionArn=found["executionArn"])["definition"]
            users[deployment_of(json.loads(text)).at.definition].add(found["name"])
    # A run that moved within the index while we paged through it may have been passed over.
    read_index()
    return dict(users)


def describe_uses(backend: AwsBackend, arn: str) -> Uses:
    """Read what a state machine or its version at `arn` uses, even if a later release of stepsaga deployed it."""
    return _uses(backend.client("stepfunctions").describe_state_machine(stateMachineArn=arn))


def qualifier(arn: str) -> str:
    """Return the version or alias at the end of a function's or a state machine's `arn`, or "" if it has none."""
    return "".join(arn.split(":")[7:])


def _uses(described: dict[str, Any]) -> Uses:
    definition = json.loads(described["definition"])
    _, is_listed, policies = definition.get("Comment", "").rpartition(POLICY_LIST)
    return Uses(
        frozenset(_FUNCTION.findall(described["definition"])),
        frozenset(_own_functions(definition)),
        described["roleArn"],
        frozenset(filter(None, map(PolicyName.parse, policies.split()))) if is_listed else None,
    )


def _own_functions(definition: dict[str, Any]) -> Iterator[str]:
    for _, state in states_in(definition):
        match state:
            case {"Resource": str(function), "Arguments": {"call": {"op": _}}}:
                yield function
            case {"Arguments": {"FunctionName": str(function), "Payload": {"call": {"op": _}}}}:
                yield function
