"""Constructs: what would not deploy, or not run once deployed. Everything is found before anything is created."""

from collections.abc import Iterator, Mapping
from typing import Any

from aws_cdk import Stack
from aws_cdk import aws_dynamodb as dynamodb

from stepsaga.cdk import code
from stepsaga.cdk.bundle import Bundle
from stepsaga.cdk.function import ParticipantFunction, Properties, property_faults, timeout_faults
from stepsaga.cdk.identity import in_one_stack
from stepsaga.cdk.storage import is_noted_on
from stepsaga.compiler import Compiled
from stepsaga.errors import Problem
from stepsaga.language.plan import steps_in
from stepsaga.language.saga import Saga
from stepsaga.language.steps import External, Participant, ParticipantStep, Step

OWN_FUNCTIONS = ("control", "watchdog", "relay", "trigger")
"""Their keys in `functions=`. A participant with such a name takes the key."""


def steps_by_participant(saga: Saga) -> dict[Participant, list[ParticipantStep[..., Any]]]:
    found: dict[Participant, list[ParticipantStep[..., Any]]] = {}
    for node in steps_in(saga.plan.body):
        if isinstance(node.step, ParticipantStep):
            found.setdefault(node.step.participant, []).append(node.step)
    return found


def is_target(bound: object) -> bool:
    return not isinstance(bound, str) and (hasattr(bound, "function_arn") or hasattr(bound, "to_state_json"))


def binding_faults(saga: Saga, bindings: Mapping[str, Any]) -> Iterator[str]:
    calls = [call for node in steps_in(saga.plan.body) for call in (node.action, node.compensation) if call]
    wanted = sorted({call.name for call in calls if isinstance(call.target, External)})
    for name in wanted:
        if name not in bindings:
            yield f"External({name!r}) is not bound; add bindings={{{name!r}: a function or a task}}"
        elif not is_target(bindings[name]):
            yield (
                f"bindings[{name!r}] is {bindings[name]!r}, not a CDK function or task; "
                "for an ARN, use aws_lambda.Function.from_function_arn(...)"
            )
    # A step after the pivot may declare a compensation that this saga never calls.
    steps = [node.step for node in steps_in(saga.plan.body) if isinstance(node.step, Step)]
    declared = {t.name for step in steps for t in (step.action, step.compensation) if isinstance(t, External)}
    for name in sorted(bindings.keys() - declared):
        yield f"bindings has {name!r}, which no step calls; remove it, or use one of: {', '.join(wanted) or 'none'}"


def function_faults(
    saga: Saga,
    stack: Stack,
    bundle: Bundle | None,
    defaults: Properties,
    functions: Mapping[str, Properties],
    brought: Mapping[str, ParticipantFunction],
) -> Iterator[str]:
    participants = {participant.name: participant for participant in steps_by_participant(saga)}
    yield from property_faults("function_defaults", defaults)
    if "function_name" in defaults:
        yield "function_defaults cannot give every function one function_name; set it in functions="
    for name, properties in functions.items():
        if name not in (*participants, *OWN_FUNCTIONS):
            known = ", ".join(dict.fromkeys([*participants, *OWN_FUNCTIONS]))
            yield f"functions has {name!r}, which is not a function of this saga; it has {known}"
        elif name in brought:
            yield f"{name!r} is in both functions and participants; give its properties to its ParticipantFunction"
        yield from property_faults(f"functions[{name!r}]", properties)
    for name, function in brought.items():
        if name not in participants:
            yield f"participants has {name!r}, which has no step here; the saga has {', '.join(participants) or 'none'}"
        elif not isinstance(function, ParticipantFunction) or function.participant is not participants[name]:
            yield f"participants[{name!r}] must be a ParticipantFunction(participant=...) of the saga's own {name!r}"
        elif not in_one_stack(function, stack):
            yield (
                f"participants[{name!r}] is in another stack, which could not publish a new version while this one "
                "imports the old; create the ParticipantFunction in the saga's stack"
            )
    if bundle is None and (unbundled := [name for name in participants if name not in brought]):
        yield f"the code of {', '.join(unbundled)} is not given; pass bundle=Bundle('the folder that holds it')"


def code_problems(
    saga: Saga,
    compiled: Compiled,
    where: str,
    bundle: Bundle | None,
    timeouts: Mapping[str, object],
    brought: Mapping[str, ParticipantFunction],
) -> Iterator[Problem]:
    """`timeouts` holds what the user set, by placeholder."""
    steps = steps_by_participant(saga)
    for function in compiled.functions.values():
        participant, timeout, holder = function.participant, timeouts[function.placeholder], bundle
        label = f"the function of {participant.name!r}" if participant else "the control function"
        if participant and isinstance(given := brought.get(participant.name), ParticipantFunction):
            timeout, holder = given.timeout, given.bundle
        elif participant and bundle:
            yield from code.check_steps(participant, steps[participant], bundle)
        if holder or not participant:
            yield from code.check_needs(label, where, function.needs, holder or Bundle())
        yield from (Problem(where, fault) for fault in timeout_faults(label, timeout, function.timeout))


def sharing_faults(saga: Saga, table: dynamodb.ITable) -> Iterator[str]:
    if is_noted_on(table, "Sagas", saga.name):
        yield (
            f"another SagaMachine keeps a saga named {saga.name!r} in this table, and each would recover the "
            "other's runs; rename one saga, or give it a table of its own"
        )
