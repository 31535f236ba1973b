"""Preflight: which resources the open runs need, and which of those a deploy would take."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stepsaga.cli.preflight.losses import losses
from stepsaga.cli.preflight.stacks import Change, changes, synthesized
from stepsaga.client import discovery, versions
from stepsaga.errors import SagaError
from stepsaga.journal.aws import AwsBackend, clients
from stepsaga.pictures.wording import counted
from stepsaga.protocol.names import TAG

_NAMED = 3


@dataclass(frozen=True)
class Loss:
    saga: str
    stack: str
    change: str
    runs: list[str]
    """Business keys, and the names of executions whose run is not known yet."""

    def __str__(self) -> str:
        named = ", ".join(map(repr, self.runs[:_NAMED])) + (", ..." if len(self.runs) > _NAMED else "")
        return f"{self.stack} {self.change}\n  needed by {counted(len(self.runs), 'open run')} of {self.saga}: {named}"


@dataclass
class Outcome:
    stacks: dict[str, str] = field(default_factory=dict)
    """What was done about each stack."""
    sagas: list[dict[str, Any]] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"Stack {name}: {what}" for name, what in self.stacks.items()]
        lines += [f"Saga {saga['saga']}: {counted(saga['open'], 'open run')}" for saga in self.sagas]
        if not self.losses:
            return "\n".join([*lines, "This deploy takes nothing that an open run needs."])
        advice = "Keep these until the runs have ended, or resume or cancel the runs first."
        return "\n".join([*lines, "", *map(str, self.losses), "", advice])


def inspect(folder: Path, names: Sequence[str], session: Any) -> Outcome:
    """`names` are the stacks to be deployed, or empty for all of them."""
    stacks, client, outcome = list(synthesized(folder)), clients(session), Outcome()
    if unknown := set(names) - {stack.name for stack in stacks}:
        raise SagaError(f"{folder} has no stack {min(unknown)!r}; it has {', '.join(s.name for s in stacks)}")
    cloudformation = client("cloudformation")
    here = client("sts").get_caller_identity()["Account"], cloudformation.meta.region_name
    stacks = [stack for stack in stacks if not names or stack.name in names]
    if not any(stack.is_for(*here) for stack in stacks):
        raise SagaError(f"no stack to compare is for account {here[0]} in {here[1]}; pass --profile or --region")

    found: list[Change] = []
    for stack in stacks:
        if stack.is_for(*here):
            found += (own := list(changes(cloudformation, stack.name, stack.template)))
            outcome.stacks[stack.name] = "compared" if own else "not deployed yet"
        else:
            outcome.stacks.setdefault(stack.name, f"not compared, as it is for {stack.account} in {stack.region}")

    places: dict[str, list[tuple[Change, str]]] = defaultdict(list)
    for change in found:
        for name, physical in change.physical.items():
            if name in change.before:
                places[physical].append((change, name))
    # A saga in another app may call a function of this one.
    for arn in sorted({*_sagas_in(found), *(machine.arn for machine in discovery.machines(client))}):
        backend = AwsBackend(arn, session)
        if arn in places or not places.keys().isdisjoint(_uses(versions.describe(backend, arn))):
            _compare(backend, places, outcome)
    return outcome


def _compare(backend: AwsBackend, places: dict[str, list[tuple[Change, str]]], outcome: Outcome) -> None:
    saga, users = backend.deployment.at.saga, versions.in_use(backend)
    outcome.sagas.append({"saga": saga, "machine": backend.machine, "open": len(set().union(*users.values()))})
    if not users:
        return
    needed_by: dict[str, set[str]] = defaultdict(set, {backend.machine: set().union(*users.values())})
    for version in (versions.describe(backend, backend.machine), *versions.published(backend)):
        for physical in _uses(version) if version.definition in users else ():
            needed_by[physical] |= users[version.definition]
    lost: dict[tuple[str, str], set[str]] = defaultdict(set)
    for physical, runs in needed_by.items():
        for change, name in places.get(physical, ()):
            for loss in losses(change, name):
                lost[change.stack, loss] |= runs
    outcome.losses += [Loss(saga, stack, loss, sorted(runs)) for (stack, loss), runs in sorted(lost.items())]


def _uses(version: versions.Version) -> set[str]:
    """Physical IDs. A function's is its name, and that of its version or alias is an ARN."""
    at, functions = version.deployment.at, version.functions
    return {
        version.arn,
        at.table,
        at.bucket,
        version.deployment.queue,
        *functions,
        *(f.split(":")[6] for f in functions),
    }


def _sagas_in(found: Sequence[Change]) -> Iterator[str]:
    """The tag search lags a deploy, so the templates are asked too."""
    for change in found:
        for name, resource in change.before.items():
            properties = resource.get("Properties", {})
            if (
                resource["Type"] == "AWS::StepFunctions::StateMachine"
                and name in change.physical
                and properties.get("StateMachineType") != "EXPRESS"
                and any(tag["Key"] == TAG for tag in properties.get("Tags", ()))
            ):
                yield change.physical[name]
