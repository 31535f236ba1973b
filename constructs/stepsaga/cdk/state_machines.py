"""Constructs: the state machines, their role, and a retained version for each definition."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jsii
from aws_cdk import Aws, IResolveContext, IStringProducer, Lazy, RemovalPolicy, Stack, Stage
from aws_cdk import aws_iam as iam
from aws_cdk import aws_logs as logs
from aws_cdk import aws_stepfunctions as sfn
from constructs import Construct, IValidation
from pydantic_core import to_json

from stepsaga.cdk.findings import acknowledge
from stepsaga.compiler import Compiled
from stepsaga.compiler.states import as_text
from stepsaga.protocol.names import TAG

HASH_LENGTH = 32

# A template has 1 MB for everything. Past this much in one stack, definitions go as assets.
_INLINE_BYTES = 400_000
_inlined: Counter[Stack] = Counter()


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:HASH_LENGTH]


@jsii.implements(IStringProducer, IValidation)
class _Hash:
    """Computed late, since a function's version is named after whatever is done to the function until synthesis."""

    def __init__(self, stack: Stack, text_hash: str, substitutions: Mapping[str, str]) -> None:
        self._stack = stack
        self._parts = [text_hash, dict(substitutions)]
        self._final: str | None = None

    def _compute(self) -> str:
        return digest(self._stack.resolve(self._parts))

    def produce(self, context: IResolveContext) -> str:
        return self._final or self._compute()

    def validate(self) -> list[str]:
        """Aspects have run and references between stacks are settled, so nothing can change it now."""
        self._final = self._compute()
        return []


class StateMachines:
    """`substitutions` has every placeholder but `${Definition}`, `${Express}` and `${Partition}`."""

    def __init__(
        self,
        scope: Construct,
        compiled: Compiled,
        substitutions: Mapping[str, str],
        *,
        role: iam.IRole,
        log_group: logs.ILogGroup | None,
        express: bool,
        tracing: bool,
        removal_policy: RemovalPolicy,
    ) -> None:
        stack = Stack.of(scope)
        text = as_text(compiled.definition)
        text = text.replace('"Resource":"arn:aws:states:::', '"Resource":"arn:${Partition}:states:::')
        text_hash = hashlib.sha256(text.encode()).hexdigest()[:HASH_LENGTH]
        producer = _Hash(stack, text_hash, substitutions)
        scope.node.add_validation(producer)
        self.hash = Lazy.uncached_string(producer)
        self.substitutions = {**substitutions, "Partition": Aws.PARTITION, "Definition": self.hash, "Express": "none"}

        errors = sfn.LogOptions(destination=log_group, level=sfn.LogLevel.ERROR, include_execution_data=False)

        def machine(id: str, kind: sfn.StateMachineType) -> sfn.StateMachine:
            created = sfn.StateMachine(
                scope,
                id,
                state_machine_type=kind,
                definition_body=_body(stack, text, text_hash),
                definition_substitutions=self.substitutions,
                role=role,
                logs=errors if log_group else None,
                tracing_enabled=tracing or None,
                removal_policy=removal_policy,
            )
            acknowledge(
                created, "SF1", "Events can quote business data. The progress table records every step of every run."
            )
            if not tracing:
                acknowledge(created, "SF2", "X-Ray is billed per trace, so it is left to tracing=True.")
            return created

        self.express = machine("Express", sfn.StateMachineType.EXPRESS) if express else None
        if self.express:
            self.substitutions["Express"] = self.express.state_machine_arn
        self.standard = machine("Machine", sfn.StateMachineType.STANDARD)
        resource = self.standard.node.default_child
        assert isinstance(resource, sfn.CfnStateMachine)
        resource.tags.set_tag(TAG, compiled.deployment.at.saga)

        self.version = sfn.CfnStateMachineVersion(
            scope,
            "Version",
            state_machine_arn=self.standard.state_machine_arn,
            state_machine_revision_id=self.standard.state_machine_revision_id,
            description=self.hash,
        )
        self.version.apply_removal_policy(RemovalPolicy.RETAIN)
        self.version.override_logical_id(stack.resolve(self.version.logical_id)[: 255 - HASH_LENGTH] + self.hash)


def _body(stack: Stack, text: str, text_hash: str) -> sfn.DefinitionBody:
    size = len(to_json(text))
    if _inlined[stack] + size <= _INLINE_BYTES:
        _inlined[stack] += size
        return sfn.DefinitionBody.from_string(text)
    stage = Stage.of(stack)
    assert stage is not None
    file = Path(stage.outdir, f"stepsaga.{text_hash}.asl.json")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")
    return sfn.DefinitionBody.from_file(str(file))
