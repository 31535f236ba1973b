"""Masks a template for snapshot tests, so that it stays the same when only the code in its assets changes."""

import json
import re
from collections.abc import Mapping
from typing import Any

from aws_cdk import Stack, assertions

from stepsaga.cdk.hashes import HASH_LENGTH

_MASK = "HASH"
_ASSET = re.compile(r"\b[0-9a-f]{64}(?=\.\w)")
# Versions, and the nonces of Lambda versions, have a hash at the end of their logical IDs.
_HASHED_TYPES = ("AWS::Lambda::Version", "AWS::StepFunctions::StateMachineVersion", "AWS::SSM::Parameter")


def snapshot(stack: Stack | assertions.Template) -> dict[str, Any]:
    """Return a stack's template, with `HASH` in place of each asset's hash and of the hashes in version names.

    Inline state machine definitions are parsed from JSON, so that a change to one shows as a short diff. The runtime of
    a bundle's functions is masked too, because by default it follows the Python that runs the test.

    Args:
        stack: The stack to synthesize, or a template that is already synthesized.
    """
    template = (assertions.Template.from_stack(stack) if isinstance(stack, Stack) else stack).to_json()
    _mask_bundle_runtimes(template)
    text = _ASSET.sub(_MASK, json.dumps(template))
    for name, resource in template.get("Resources", {}).items():
        if resource["Type"] in _HASHED_TYPES and re.fullmatch("[0-9a-f]+", suffix := name[-HASH_LENGTH:]):
            text = text.replace(suffix, _MASK)
    masked: dict[str, Any] = json.loads(text)
    for resource in masked.get("Resources", {}).values():
        # This resource holds the version of CDK, and so changes with every upgrade.
        if resource["Type"] == "AWS::CDK::Metadata":
            resource["Properties"] = {}
        if isinstance(definition := resource.get("Properties", {}).get("DefinitionString"), str):
            resource["Properties"]["DefinitionString"] = json.loads(definition)
    return masked


def _mask_bundle_runtimes(template: Mapping[str, Any]) -> None:
    resources = template.get("Resources", {}).values()
    functions = [resource["Properties"] for resource in resources if resource["Type"] == "AWS::Lambda::Function"]
    bundles = [it["Code"] for it in functions if str(it.get("Handler")).startswith("stepsaga.")]
    for function in functions:
        if function["Code"] in bundles:
            function["Runtime"] = "PYTHON"
