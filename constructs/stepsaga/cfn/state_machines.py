"""Template reading: the definition that a deploy would give a state machine."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stepsaga.cfn.assembly import assets_in
from stepsaga.cfn.intrinsics import SymbolicResolver
from stepsaga.errors import SagaError

_PLACEHOLDER = re.compile(r"\$\{(\w+)\}")


class _DeployedResolver(SymbolicResolver):
    """Gives the physical ID of a resource that is deployed already, and a name for everything else."""

    def __init__(self, physical_ids: Mapping[str, str]) -> None:
        super().__init__()
        self._physical_ids = physical_ids

    def _ref(self, name: str) -> str:
        return self._physical_ids.get(name) or super()._ref(name)

    def _unknown(self, call: dict[str, Any]) -> str:
        # The result becomes part of a JSON string, so it must have no quotes.
        return "unknown"


def state_machine_definition(
    resource: Mapping[str, Any], assembly: Path, physical_ids: Mapping[str, str]
) -> dict[str, Any]:
    """Read a state machine's definition, with its `DefinitionSubstitutions` applied.

    A value that only the deploy will know, such as the ARN of a new Lambda version, is replaced with a stand-in.

    Args:
        resource: The `AWS::StepFunctions::StateMachine` resource of a synthesized template. Its definition may be
            inline, joined from parts, or in an asset file.
        assembly: The folder that holds the template.
        physical_ids: The physical IDs of the stack's deployed resources, by logical ID.

    Raises:
        SagaError: If the assembly does not hold the definition as JSON.
    """
    properties = _DeployedResolver(physical_ids).resolve(resource.get("Properties", {}))
    match properties:
        case {"DefinitionString": str(text)}:
            pass
        case {"DefinitionS3Location": {"Key": key}} if (file := assets_in(assembly).get(key)) and file.is_file():
            text = file.read_text(encoding="utf-8")
        case _:
            raise SagaError(f"the new definition is neither in the template nor among the assets in {assembly}")
    substitutions = properties.get("DefinitionSubstitutions", {})
    text = _PLACEHOLDER.sub(lambda placeholder: str(substitutions.get(placeholder[1], placeholder[0])), text)
    try:
        definition: dict[str, Any] = json.loads(text)
    except ValueError as error:
        raise SagaError(f"the new definition is not valid JSON ({error})") from None
    return definition
