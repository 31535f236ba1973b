"""Local stack: what is known of a SagaMachine once its app is synthesized. Runners share it."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from stepsaga.compiler import Site
from stepsaga.compiler.states import states_in
from stepsaga.errors import SagaError
from stepsaga.journal.aws import AwsBackend, unqualified
from stepsaga.local.offline import halt
from stepsaga.local.release import Release, filled
from stepsaga.local.stack import MissingGrant, delivery, host, policy
from stepsaga.local.stack.demands import Demand, Demands
from stepsaga.local.stack.functions import LambdaFunction, assets_in
from stepsaga.local.stack.resources import Resources, owner_of, progress_table
from stepsaga.local.stack.tasks import Task
from stepsaga.local.stack.template import Place, Templates

_ANYWHERE = Place("123456789012", "us-east-1")
_WRITES_WITH_A_NEW_KEY = ("sqs:SendMessage", "sns:Publish", "s3:PutObject")
_READS_WITH_THE_KEY = ("dynamodb:", "sqs:SendMessage", "sqs:ReceiveMessage", "sns:Publish", "s3:GetObject")


def _synthesize(machine: Any) -> tuple[Templates, Path]:
    from aws_cdk import NestedStack, Stack, Stage, Token  # Already imported by whoever made the machine.

    stage, home = Stage.of(machine), Stack.of(machine)
    assert stage is not None
    # Forced, because the app may have grown since it was last synthesized.
    folder = Path(stage.synth(force=True, skip_validation=True).directory)
    artifacts = json.loads((folder / "manifest.json").read_bytes())["artifacts"]
    files = {
        artifact["properties"].get("stackName", id): folder / artifact["properties"]["templateFile"]
        for id, artifact in artifacts.items()
        if artifact["type"] == "aws:cloudformation:stack"
    }
    nested = {}
    for inner in stage.node.find_all() if any(folder.glob("*.nested.template.json")) else ():
        if isinstance(inner, NestedStack) and (parent := inner.nested_stack_parent) and inner.nested_stack_resource:
            id = parent.resolve(inner.nested_stack_resource.logical_id)
            nested[folder / parent.template_file, id] = folder / inner.template_file
    account = _ANYWHERE.account if Token.is_unresolved(home.account) else home.account
    region = _ANYWHERE.region if Token.is_unresolved(home.region) else home.region
    return Templates(Place(account, region), files, nested), folder


class Blueprint:
    def __init__(self, machine: Any) -> None:
        self.machine = machine
        self.templates, self._folder = _synthesize(machine)
        templates, place = self.templates, self.templates.place
        self.place = place
        self.arn: str = self.resolve(machine.state_machine.state_machine_arn, machine)
        deployed = {resource.arn: resource for resource in templates.of_type("AWS::StepFunctions::StateMachine")}
        self.other_machines = deployed.keys() - {self.arn}
        self.role: str = deployed[self.arn].get("RoleArn")
        self.values: dict[str, str] = deployed[self.arn].get("DefinitionSubstitutions")

        self.roles = policy.roles_of(templates)
        named = {arn for role in self.roles.values() for own in role.statements if own.allows for arn in own.resources}
        self.resources = Resources(templates, named)
        self.table = place.arn("dynamodb", f"table/{self.values['Table']}")
        self.resources.steps.setdefault(self.table, [progress_table(self.values["Table"])])
        self.demands = Demands(place, self.resources.partition_keys)

        assets = assets_in(self._folder)
        functions = (LambdaFunction(resource, assets) for resource in templates.of_type("AWS::Lambda::Function"))
        self._functions = {function.arn: function for function in functions}
        self.own = {name: self._functions[unqualified(self.values[name])] for name in machine.compiled.functions}
        """The participants' functions and the control function, by placeholder."""
        self.watchdog = self._functions[self.resolve(machine.watchdog.function_arn, machine)]
        nearby = (function for function in self._functions.values() if function.stack is self.watchdog.stack)
        bound = filter(None, map(self.function, self.values.values()))
        everyone = [*self._functions.values(), *nearby, *bound, *self.own.values()]
        self.variables = {name: value for function in everyone for name, value in function.settings.items()}
        """For code outside any function. Where functions disagree, those nearest to this machine have their way."""
        self.routes = delivery.Routes(self)

        states = dict(states_in(machine.compiled.definition))
        self.tasks: dict[Site, tuple[Task, dict[str, Any]]] = {
            site: (Task.parse(states[name]["Resource"]), filled(states[name], self.values))
            for name, site in machine.compiled.sites.items()
            if site.external
        }
        self.is_distributed = any(
            state.get("ItemProcessor", {}).get("ProcessorConfig", {}).get("Mode") == "DISTRIBUTED"
            for state in states.values()
        )
        self.release: Callable[[int], Release] = cache(self._release)
        self.dry_backend: Callable[[str | None], AwsBackend] = cache(self._dry_backend)

    def resolve(self, value: Any, scope: Any) -> Any:
        """A value with CDK's tokens in it, as the stack of `scope` sees it."""
        from aws_cdk import Stack

        stack = Stack.of(scope)
        try:
            return self.templates.by_file[self._folder / stack.template_file].resolve(stack.resolve(value))
        except KeyError as error:
            raise SagaError(
                f"{error} was not in the stack of {scope.node.path} when this machine was first run; "
                "build the whole app first, and name a construct of the stack that holds it"
            ) from None

    def function(self, name: str) -> LambdaFunction | None:
        """By its name or ARN, with or without a version."""
        arn = name if name.startswith("arn:") else self.place.arn("lambda", f"function:{name}")
        return self._functions.get(unqualified(arn))

    def _release(self, number: int) -> Release:
        compiled = self.machine.compiled
        functions = {name: replace(own, timeout=self.own[name].timeout) for name, own in compiled.functions.items()}
        values = {name: value for name, value in self.values.items() if name not in functions}
        return Release(replace(compiled, functions=functions), number, values)

    def _dry_backend(self, role: str | None) -> AwsBackend:
        definition = filled(self.machine.compiled.definition, self.values)
        return host.dry_backend(self.arn, definition, partial(self.check, role))

    def check(self, role: str | None, service: str, operation: str, request: dict[str, Any]) -> None:
        if role in self.roles:
            for demand in self.demands.of(service, operation, request):
                self.require(role, demand)

    def require(self, role: str | None, demand: Demand) -> None:
        """Halts the run with MissingGrant. A role that the app only imports is given the benefit of the doubt."""
        if (known := self.roles.get(role or "")) is None:
            return
        for needed in (demand, *self._for_encryption(demand)):
            if why := known.refusal(needed):
                where = f" on {needed.resource}" if needed.resource else ""
                users = ", ".join(function.name for function in self._functions.values() if function.role == role)
                who = f"the role {known.name}" + (f" (of {users})" if users else "")
                halt(MissingGrant(f"{who} may not call {needed.action}{where}: {why}; grant it in the CDK app"))

    def _for_encryption(self, demand: Demand) -> Iterator[Demand]:
        keys = self.resources.encryption_keys
        if keys and (key := keys.get(owner_of(demand.resource or ""))):
            if demand.action.startswith(_WRITES_WITH_A_NEW_KEY):
                yield Demand("kms:GenerateDataKey", key)
            if demand.action.startswith(_READS_WITH_THE_KEY):
                yield Demand("kms:Decrypt", key)


blueprint_of = cache(Blueprint)
"""jsii keeps every construct alive in any case."""
