"""Client: which versions of a saga are still needed, and removing the others."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from botocore.exceptions import ClientError

from stepsaga.client.client import SagaClient
from stepsaga.client.discovery import machines, pages
from stepsaga.client.run import Run
from stepsaga.compiler.states import states_in
from stepsaga.journal.aws import AwsBackend, unqualified
from stepsaga.journal.dynamodb import code_of
from stepsaga.protocol.wire import Deployment, deployment_of

# The index lags, an Express execution cannot be listed, and a failed deploy rolls back to the version before it.
GRACE = timedelta(hours=1)
_FUNCTION = re.compile(r"arn:[\w-]+:lambda:[\w-]+:\d+:function:[\w.-]+(?::[\w$-]+)?")


class Version(NamedTuple):
    """A published version of a state machine, or the machine as it is now."""

    arn: str
    created: datetime
    deployment: Deployment
    functions: frozenset[str]
    """The ARN of every function that it names."""
    own: frozenset[str]
    """Those that stepsaga deployed, as opposed to existing Lambdas."""

    @property
    def definition(self) -> str:
        return self.deployment.at.definition


@dataclass(frozen=True)
class Pruning:
    machines: list[str]
    """The state machine versions to remove."""
    functions: list[str]
    """The Lambda versions that only they call."""
    kept: dict[str, str]
    """Why each other state machine version stays."""


def describe(backend: AwsBackend, arn: str) -> Version:
    found = backend.client("stepfunctions").describe_state_machine(stateMachineArn=arn)
    definition = json.loads(found["definition"])
    functions = frozenset(_FUNCTION.findall(found["definition"]))
    return Version(arn, found["creationDate"], deployment_of(definition), functions, frozenset(_own(definition)))


def published(backend: AwsBackend) -> list[Version]:
    """Newest first."""
    return sorted((describe(backend, arn) for arn in backend.versions()), key=lambda v: -int(_split(v.arn)[1]))


def every_run(client: SagaClient, status: str | None, **filters: Any) -> Iterator[Run]:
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
            users[run.definition or current].add(run.key)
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


def plan_pruning(backend: AwsBackend, grace: timedelta = GRACE) -> Pruning:
    versions, current = published(backend), describe(backend, backend.machine)
    users, aliased = in_use(backend), set(_aliased_machines(backend))
    kept: dict[str, str] = {}
    for version, successor in zip(versions, [None, *versions], strict=False):
        if successor is None or version.definition == current.definition:
            kept[version.arn] = "current"
        elif needing := users.get(version.definition):
            others = f" and {len(needing) - 1:,} more" if len(needing) > 1 else ""
            kept[version.arn] = f"needed by {min(needing)!r}{others}"
        elif version.arn in aliased:
            kept[version.arn] = "has an alias"
        elif datetime.now(UTC) - successor.created < grace:
            kept[version.arn] = "replaced too recently"

    unused = [version for version in versions if version.arn not in kept]
    # Only what a removed version names is a candidate, so a deploy under way never loses what it has published.
    functions = {arn for version in unused for arn in version.own if _split(arn)[1].isdigit()}
    functions -= current.functions.union(*(version.functions for version in versions if version.arn in kept))
    if functions:
        functions -= set(_called_by_other_sagas(backend))
        functions -= {arn for name in {_split(f)[0] for f in functions} for arn in _aliased_functions(backend, name)}
    return Pruning([version.arn for version in unused], sorted(functions), kept)


def remove(backend: AwsBackend, pruning: Pruning) -> Iterator[str]:
    """Yields each ARN once it is gone. Functions go first, since a prune that is cut short finds them by machine."""
    for arn in pruning.functions:
        name, number = _split(arn)
        try:
            backend.client("lambda").delete_function(FunctionName=name, Qualifier=number)
        except ClientError as error:
            if code_of(error) != "ResourceNotFoundException":
                raise
        yield arn
    for arn in pruning.machines:
        backend.client("stepfunctions").delete_state_machine_version(stateMachineVersionArn=arn)
        yield arn


def _split(arn: str) -> tuple[str, str]:
    """The ARN without its qualifier, and the qualifier."""
    return unqualified(arn), "".join(arn.split(":")[7:])


def _own(definition: dict[str, Any]) -> Iterator[str]:
    for _, state in states_in(definition):
        match state:
            case {"Arguments": {"FunctionName": str(function), "Payload": {"call": {"op": _}}}}:
                yield function


def _called_by_other_sagas(backend: AwsBackend) -> Iterator[str]:
    """Every version of theirs counts. Pruning the last saga that names a shared function's version removes it."""
    for machine in machines(backend.client):
        if machine.arn != backend.machine:
            other = AwsBackend(machine.arn)
            other.client = backend.client
            for arn in (other.machine, *other.versions()):
                text = backend.client("stepfunctions").describe_state_machine(stateMachineArn=arn)["definition"]
                yield from _FUNCTION.findall(text)


def _aliased_machines(backend: AwsBackend) -> Iterator[str]:
    states = backend.client("stepfunctions")
    # A machine has at most 100 aliases, which is one page.
    for alias in states.list_state_machine_aliases(stateMachineArn=backend.machine)["stateMachineAliases"]:
        routes = states.describe_state_machine_alias(stateMachineAliasArn=alias["stateMachineAliasArn"])
        yield from (route["stateMachineVersionArn"] for route in routes["routingConfiguration"])


def _aliased_functions(backend: AwsBackend, function: str) -> Iterator[str]:
    try:
        for alias in pages(backend.client("lambda"), "list_aliases", "Aliases", FunctionName=function):
            weighted = alias.get("RoutingConfig", {}).get("AdditionalVersionWeights", {})
            yield from (f"{function}:{number}" for number in (alias["FunctionVersion"], *weighted))
    except ClientError as error:
        if code_of(error) != "ResourceNotFoundException":
            raise
