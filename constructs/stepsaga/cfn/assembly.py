"""Template reading: finds the stacks, templates and assets in a cloud assembly, the folder that `cdk synth` writes."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from stepsaga.errors import SagaError


class SynthesizedStack(NamedTuple):
    """A top-level stack of a cloud assembly.

    Attributes:
        name: The name under which the stack is deployed.
        account: Its account, or "unknown-account" if it can be deployed to any.
        region: Its Region, or "unknown-region" if it can be deployed to any.
        template: Its template file.
    """

    name: str
    account: str
    region: str
    template: Path

    def is_for(self, account: str, region: str) -> bool:
        """Say whether the stack can be deployed to an account and Region.

        Args:
            account: The account's ID.
            region: The Region's name.
        """
        return self.account in (account, "unknown-account") and self.region in (region, "unknown-region")


def read_json(file: Path) -> dict[str, Any]:
    """Read a manifest, a template or a state machine definition.

    Args:
        file: A file of the assembly that holds one JSON object.

    Raises:
        SagaError: If the file is missing or holds something else.
    """
    advice = "run `cdk synth` again"
    try:
        content = json.loads(file.read_bytes())
    except OSError as error:
        raise SagaError(f"{file} cannot be read ({error.strerror}); {advice}") from None
    except ValueError as error:
        raise SagaError(f"{file} is not valid JSON ({error}); {advice}") from None
    if not isinstance(content, dict):
        raise SagaError(f"{file} does not hold a JSON object; {advice}")
    return content


def stacks_in(assembly: Path) -> Iterator[SynthesizedStack]:
    """List the top-level stacks of an assembly and of the stages inside it.

    Args:
        assembly: The assembly's folder. Each stage has a folder of its own inside it.
    """
    for artifact_id, artifact in read_json(assembly / "manifest.json").get("artifacts", {}).items():
        properties = artifact.get("properties", {})
        if artifact["type"] == "cdk:cloud-assembly":
            yield from stacks_in(assembly / properties["directoryName"])
        elif artifact["type"] == "aws:cloudformation:stack":
            account, _, region = artifact["environment"].removeprefix("aws://").partition("/")
            name = properties.get("stackName", artifact_id)
            yield SynthesizedStack(name, account, region, assembly / properties["templateFile"])


def assets_in(assembly: Path) -> dict[str, Path]:
    """Map the S3 key of each file asset to the local file or folder that a deploy uploads under that key.

    Args:
        assembly: The folder that holds the templates which use the assets.
    """
    return {
        destination["objectKey"]: assembly / asset["source"]["path"]
        for manifest in assembly.glob("*.assets.json")
        for asset in read_json(manifest).get("files", {}).values()
        if "path" in asset["source"]  # Other assets are built by a command during the deploy.
        for destination in asset["destinations"].values()
    }


def nested_template(parent: Path, resource: Mapping[str, Any]) -> Path:
    """Find the template file of a nested stack.

    Args:
        parent: The template file of the parent stack.
        resource: The nested stack's `AWS::CloudFormation::Stack` resource in that template.
    """
    file: str | None = resource.get("Metadata", {}).get("aws:asset:path")
    if file is None:
        raise SagaError(f"{parent} does not say where its nested templates are; synthesize with --asset-metadata")
    return parent.parent / file
