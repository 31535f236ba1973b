"""Pruning: decides which of a saga's versions, and which resources that its stack left behind, no run needs."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import get_args

from stepsaga.client import versions
from stepsaga.client.discovery import machines, pages
from stepsaga.client.leftovers import Leftovers, Stack, stack_of
from stepsaga.client.removals import Kind, Removal, unless_gone
from stepsaga.client.versions import Uses, Version, qualifier
from stepsaga.journal.aws import AwsBackend, unqualified
from stepsaga.protocol.marks import NONCE_VARIABLE


@dataclass(frozen=True)
class Pruning:
    """What a prune would do.

    Args:
        removals: The resources to delete, in the order in which to delete them.
        kept: Why each other state machine version stays, and why some resources that were left behind do.
    """

    removals: list[Removal]
    kept: dict[str, str]

    def names(self, kind: Kind) -> list[str]:
        """Return the names of the resources of one `kind` that would be deleted."""
        return [removal.name for removal in self.removals if removal.kind == kind]


def plan_pruning(backend: AwsBackend, grace: timedelta) -> Pruning:
    """Work out what can be deleted. Nothing is changed.

    Args:
        backend: The deployed saga.
        grace: How long a version stays after it was replaced. The index of runs lags, and an Express execution cannot
            be listed.

    Raises:
        Refused: The saga's stack is being deployed, or may yet roll back.
    """
    stack = stack_of(backend)
    published, current = versions.published(backend), versions.describe(backend, backend.machine)
    users, aliased = versions.in_use(backend), set(_aliased_machines(backend))
    is_retired = not (users or aliased) and _is_abandoned(backend, stack, grace)
    # A rollback leaves the stack with an older version than the newest, and a revert repeats a definition.
    same = [version.arn for version in published if version.definition == current.definition]
    current_arns = {*same[:1], *(stack.members if stack else ())}
    kept = {} if is_retired else dict(_kept_versions(published, current_arns, users, aliased, grace))

    unused = [version for version in published if version.arn not in kept]
    staying = [version for version in published if version.arn in kept] + [current] * (not is_retired)
    express = _unused_express_versions(backend, current, unused, staying, set(users), grace)
    # Only a Standard version says which Express machine it had, so it goes last, in case the prune is cut short.
    removals = [Removal("state machine version", arn) for arn in (*express, *(version.arn for version in unused))]
    needed = [version.uses for version in published if version.arn in kept]
    if is_retired:
        unused.append(current)
        both = (current.deployment.express, current.arn)
        removals += [Removal("state machine", arn) for arn in both if arn.startswith("arn:")]
    else:
        needed.insert(0, current.uses)

    released = [version.uses for version in unused]
    elsewhere = list(_uses_of_other_sagas(backend)) if unused or stack else []
    lambda_versions = {arn for uses in released for arn in uses.own_functions if qualifier(arn).isdigit()}
    # A deploy that failed before it published its version can leave a run whose needs are not on record.
    if stack and users.keys() <= {version.definition for version in (current, *published)}:
        lambda_versions.update(_superseded_lambda_versions(backend, stack, current.uses, grace))
        leftovers = Leftovers(backend.client, stack, released, needed, elsewhere)
        removals += leftovers.removals()
        kept |= leftovers.kept
    removals += _uncalled(backend, lambda_versions, [*needed, *elsewhere])
    return Pruning(sorted(removals, key=lambda removal: get_args(Kind).index(removal.kind)), kept)


def _is_abandoned(backend: AwsBackend, stack: Stack | None, grace: timedelta) -> bool:
    """Return whether the state machine has left its stack, and nobody has started it lately."""
    if stack is None or backend.machine in stack.members:
        return False
    latest = backend.client("stepfunctions").list_executions(stateMachineArn=backend.machine, maxResults=1)
    times = [stack.changed, *(execution["startDate"] for execution in latest["executions"])]
    return datetime.now(UTC) - max(times) >= grace


def _kept_versions(
    published: list[Version], current: set[str], users: dict[str, set[str]], aliased: set[str], grace: timedelta
) -> Iterator[tuple[str, str]]:
    for version, successor in zip(published, [None, *published], strict=False):
        if successor is None or version.arn in current:
            yield version.arn, "current"
        elif needing := users.get(version.definition):
            others = f" and {len(needing) - 1:,} more" if len(needing) > 1 else ""
            yield version.arn, f"needed by {min(needing)!r}{others}"
        elif version.arn in aliased:
            yield version.arn, "has an alias"
        elif datetime.now(UTC) - successor.created < grace:
            yield version.arn, "replaced too recently"


def _unused_express_versions(
    backend: AwsBackend,
    current: Version,
    unused: list[Version],
    staying: list[Version],
    in_use: set[str],
    grace: timedelta,
) -> list[str]:
    """List the Express versions that no Standard version which stays would start a parked run on."""
    needed = {"none", *(version.deployment.express_version for version in staying)}
    found = {version.deployment.express_version for version in unused}
    if (machine := current.deployment.express) != "none":
        # A deploy publishes the Express version first, so no Standard version names one from a deploy that failed.
        for arn in set(_backend_for(backend, machine).versions()) - needed - found:
            stray = versions.describe(backend, arn)
            if stray.definition not in in_use and datetime.now(UTC) - stray.created >= grace:
                found.add(arn)
    return sorted(found - needed)


def _superseded_lambda_versions(backend: AwsBackend, stack: Stack, current: Uses, grace: timedelta) -> Iterator[str]:
    """List versions that the stack published and gave up. No state machine version names one from a failed deploy."""
    for function in set(map(unqualified, current.own_functions)):
        with unless_gone():
            for found in pages(
                backend.client("lambda"), "list_versions_by_function", "Versions", FunctionName=function
            ):
                nonce = found.get("Environment", {}).get("Variables", {}).get(NONCE_VARIABLE)
                is_old = datetime.now(UTC) - datetime.fromisoformat(found["LastModified"]) >= grace
                if found["Version"].isdigit() and nonce and nonce not in stack.members and is_old:
                    yield f"{function}:{found['Version']}"


def _uncalled(backend: AwsBackend, lambda_versions: set[str], needed: list[Uses]) -> list[Removal]:
    arns = lambda_versions - {arn for uses in needed for arn in uses.functions}
    arns -= {arn for function in set(map(unqualified, arns)) for arn in _aliased_functions(backend, function)}
    return [Removal("Lambda version", arn) for arn in sorted(arns)]


def _uses_of_other_sagas(backend: AwsBackend) -> Iterator[Uses]:
    """Every version of theirs counts. Pruning the last saga that names a shared function's version removes it."""
    for machine in machines(backend.client):
        if machine.arn != backend.machine:
            other = _backend_for(backend, machine.arn)
            yield from (versions.describe_uses(other, arn) for arn in (other.machine, *other.versions()))


def _backend_for(backend: AwsBackend, machine: str) -> AwsBackend:
    other = AwsBackend(machine)
    other.client = backend.client
    return other


def _aliased_machines(backend: AwsBackend) -> Iterator[str]:
    states = backend.client("stepfunctions")
    # A machine has at most 100 aliases, which is one page.
    for alias in states.list_state_machine_aliases(stateMachineArn=backend.machine)["stateMachineAliases"]:
        routes = states.describe_state_machine_alias(stateMachineAliasArn=alias["stateMachineAliasArn"])
        yield from (route["stateMachineVersionArn"] for route in routes["routingConfiguration"])


def _aliased_functions(backend: AwsBackend, function: str) -> Iterator[str]:
    with unless_gone():
        for alias in pages(backend.client("lambda"), "list_aliases", "Aliases", FunctionName=function):
            weighted = alias.get("RoutingConfig", {}).get("AdditionalVersionWeights", {})
            yield from (f"{function}:{number}" for number in (alias["FunctionVersion"], *weighted))
