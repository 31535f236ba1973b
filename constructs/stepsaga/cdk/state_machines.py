"""Creates a saga's state machines, and a retained state machine version for each definition."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from aws_cdk import Aws, RemovalPolicy, Stack, Stage
from aws_cdk import aws_iam as iam
from aws_cdk import aws_logs as logs
from aws_cdk import aws_stepfunctions as sfn
from constructs import Construct
from pydantic_core import to_json

from stepsaga.cdk.hashes import HASH_LENGTH, late_digest
from stepsaga.cdk.identity import stack_of
from stepsaga.cdk.nag import acknowledge_all
from stepsaga.cdk.stages import enclosing_names
from stepsaga.compiler import Compiled
from stepsaga.protocol.names import STAGE_TAG, TAG, WITHIN_TAG

# CloudFormation allows 1 MB for a whole template. Once a stack has this many bytes of inline definitions,
# further ones are uploaded as assets.
_INLINE_BYTES = 400_000
_LONGEST_TAG = 256
_inlined_bytes: Counter[Stack] = Counter()


class StateMachines:
    """Creates the Standard state machine, its version and, if wanted, an Express one with the same definition.

    Args:
        scope: The parent construct.
        compiled: The compiled saga.
        substitutions: The value of every placeholder in `compiled` except `${Definition}` and `${Express}`.
        stage: The name of this deployment of the saga.
        role: The role of both state machines.
        policy_listing: The end of the definition's comment, which names the saga's inline policies.
        log_group: Where executions log their errors, or None for no logging.
        express: Whether to create the Express state machine.
        tracing: Whether to turn on X-Ray.
        removal_policy: What happens to the state machines when they leave the stack.
    """

    def __init__(
        self,
        scope: Construct,
        compiled: Compiled,
        substitutions: Mapping[str, str],
        *,
        stage: str,
        role: iam.IRole,
        policy_listing: str,
        log_group: logs.ILogGroup | None,
        express: bool,
        tracing: bool,
        removal_policy: RemovalPolicy,
    ) -> None:
        stack = stack_of(scope)
        text = compiled.text(partition="${Partition}", note="${Policies}")
        text_hash = hashlib.sha256(text.encode()).hexdigest()[:HASH_LENGTH]
        # Runs are pinned to this hash. It covers the logical IDs of the Lambda versions, and so the functions.
        definition_hash = late_digest(scope, lambda: [text_hash, dict(substitutions)])
        self.substitutions = {
            **substitutions,
            "Partition": Aws.PARTITION,
            "Policies": policy_listing,
            "Definition": definition_hash,
            "Express": "none",
            **({"ExpressVersion": "none"} if express else {}),
        }

        errors = sfn.LogOptions(destination=log_group, level=sfn.LogLevel.ERROR, include_execution_data=False)

        def machine(id: str, kind: sfn.StateMachineType) -> sfn.StateMachine:
            created = sfn.StateMachine(
                scope,
                id,
                state_machine_type=kind,
                definition_body=_definition_body(stack, text, text_hash),
                definition_substitutions=self.substitutions,
                role=role,
                logs=errors if log_group else None,
                tracing_enabled=tracing or None,
                removal_policy=removal_policy,
            )
            reasons = {"SF1": "Events can quote business data. The progress table records every step of every run."}
            if not tracing:
                reasons["SF2"] = "X-Ray is billed per trace, so it is left to tracing=True."
            acknowledge_all(created, reasons)
            return created

        self.express = machine("Express", sfn.StateMachineType.EXPRESS) if express else None
        if self.express:
            self.substitutions["Express"] = self.express.state_machine_arn
            self.substitutions["ExpressVersion"] = _version(scope, "ExpressVersion", self.express, definition_hash).ref
        self.standard = machine("Machine", sfn.StateMachineType.STANDARD)
        resource = self.standard.node.default_child
        assert isinstance(resource, sfn.CfnStateMachine)
        tags = resource.tags
        tags.set_tag(TAG, compiled.deployment.at.saga)
        tags.set_tag(STAGE_TAG, stage)
        tags.set_tag(WITHIN_TAG, " ".join(enclosing_names(scope))[:_LONGEST_TAG].strip())
        _version(scope, "Version", self.standard, definition_hash)


def _version(scope: Construct, id: str, machine: sfn.StateMachine, definition_hash: str) -> sfn.CfnStateMachineVersion:
    version = sfn.CfnStateMachineVersion(
        scope,
        id,
        state_machine_arn=machine.state_machine_arn,
        state_machine_revision_id=machine.state_machine_revision_id,
        description=definition_hash,
    )
    version.apply_removal_policy(RemovalPolicy.RETAIN)
    # With the hash in its logical ID, each definition is a new resource, and the old version is left in place.
    version.override_logical_id(stack_of(scope).resolve(version.logical_id)[: 255 - HASH_LENGTH] + definition_hash)
    return version


def _definition_body(stack: Stack, text: str, text_hash: str) -> sfn.DefinitionBody:
    size = len(to_json(text))
    if _inlined_bytes[stack] + size <= _INLINE_BYTES:
        _inlined_bytes[stack] += size
        return sfn.DefinitionBody.from_string(text)
    stage = Stage.of(stack)
    assert stage is not None
    file = Path(stage.outdir, f"stepsaga.{text_hash}.asl.json")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")
    return sfn.DefinitionBody.from_file(str(file))
