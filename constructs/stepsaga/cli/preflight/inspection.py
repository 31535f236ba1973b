"""Preflight: finds the resources that open runs need, and asks which of them a deploy would take away."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from stepsaga.cfn.assembly import SynthesizedStack, stacks_in
from stepsaga.cli.preflight.losses import losses
from stepsaga.cli.preflight.moves import check_moves
from stepsaga.cli.preflight.report import AffectedSaga, Loss, Report
from stepsaga.cli.preflight.stacks import StackChange, stack_changes
from stepsaga.client import discovery, versions
from stepsaga.errors import SagaError
from stepsaga.journal.aws import AwsBackend, clients
from stepsaga.protocol.names import TAG

_ResourceIndex = dict[str, list[tuple[StackChange, str]]]
"""For each physical ID, the stacks that hold the resource, with its logical ID in each."""


def inspect(folder: Path, names: Sequence[str], session: Any) -> Report:
    """Compare a synthesized app with what is deployed. Nothing in the account is changed.

    Args:
        folder: The cloud assembly that `cdk synth` wrote.
        names: The stacks that are about to be deployed. If it is empty, all of them are.
        session: The boto3 session for the account and Region to look at.
    """
    stacks, client, report = _selected_stacks(folder, names), clients(session), Report()
    cloudformation = client("cloudformation")
    account, region = client("sts").get_caller_identity()["Account"], cloudformation.meta.region_name
    if not any(stack.is_for(account, region) for stack in stacks):
        raise SagaError(f"no stack to compare is for account {account} in {region}; pass --profile or --region")

    changes: list[StackChange] = []
    for stack in stacks:
        if stack.is_for(account, region):
            changes += (found := list(stack_changes(cloudformation, stack.name, stack.template)))
            report.stacks[stack.name] = "compared" if found else "not deployed yet"
        else:
            report.stacks.setdefault(stack.name, f"not compared, as it is for {stack.account} in {stack.region}")

    index: _ResourceIndex = defaultdict(list)
    for change in changes:
        for logical_id, physical_id in change.physical_ids.items():
            if logical_id in change.before:
                index[physical_id].append((change, logical_id))
    # Every saga in the account and Region is looked at, because one in another app may call a function of this one.
    for arn in sorted({*_saga_machines(changes), *(machine.arn for machine in discovery.machines(client))}):
        backend = AwsBackend(arn, session)
        if arn in index or not index.keys().isdisjoint(_physical_ids(versions.describe(backend, arn))):
            _inspect_saga(backend, index, report)
    return report


def _selected_stacks(folder: Path, names: Sequence[str]) -> list[SynthesizedStack]:
    if not (folder / "manifest.json").is_file():
        raise SagaError(f"{folder} holds no synthesized app; run `cdk synth`, or name its output with --app")
    stacks = list(stacks_in(folder))
    if unknown := set(names) - {stack.name for stack in stacks}:
        raise SagaError(f"{folder} has no stack {min(unknown)!r}; it has {', '.join(s.name for s in stacks)}")
    return [stack for stack in stacks if not names or stack.name in names]


def _inspect_saga(backend: AwsBackend, index: _ResourceIndex, report: Report) -> None:
    saga, runs_by_definition = backend.deployment.at.saga, versions.in_use(backend)
    open_runs: set[str] = set().union(*runs_by_definition.values())
    report.sagas.append(affected := AffectedSaga(saga, backend.machine, len(open_runs)))
    if not open_runs:
        return
    for change, logical_id in index.get(backend.machine, ()):
        check_moves(backend, change, logical_id, affected)
    needed_by: dict[str, set[str]] = defaultdict(set, {backend.machine: open_runs})
    for version in (versions.describe(backend, backend.machine), *versions.published(backend)):
        for physical_id in _physical_ids(version) if version.definition in runs_by_definition else ():
            needed_by[physical_id] |= runs_by_definition[version.definition]
    lost: dict[tuple[str, str], set[str]] = defaultdict(set)
    for physical_id, runs in needed_by.items():
        for change, logical_id in index.get(physical_id, ()):
            for loss in losses(change, logical_id):
                lost[change.stack, loss] |= runs
    report.losses += [Loss(saga, stack, loss, sorted(runs)) for (stack, loss), runs in sorted(lost.items())]


def _physical_ids(version: versions.Version) -> set[str]:
    """Return the physical IDs of the resources that a state machine version uses."""
    deployment = version.deployment
    # The physical ID of a function is its name, while that of its version or alias is an ARN.
    names = (arn.split(":")[6] for arn in version.uses.functions)
    return {version.arn, deployment.at.table, deployment.at.bucket, deployment.queue, *version.uses.functions, *names}


def _saga_machines(changes: Sequence[StackChange]) -> Iterator[str]:
    """List the sagas' Standard state machines in the deployed templates. A search by tag misses very new ones."""
    for change in changes:
        for logical_id, resource in change.before.items():
            properties = resource.get("Properties", {})
            if (
                resource["Type"] == "AWS::StepFunctions::StateMachine"
                and logical_id in change.physical_ids
                and properties.get("StateMachineType") != "EXPRESS"
                and any(tag["Key"] == TAG for tag in properties.get("Tags", ()))
            ):
                yield change.physical_ids[logical_id]
