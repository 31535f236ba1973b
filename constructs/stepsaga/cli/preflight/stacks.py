"""Preflight: pairs each synthesized stack with the stack that is deployed under its name."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from botocore.exceptions import ClientError

from stepsaga.cfn.assembly import nested_template, read_json
from stepsaga.client.discovery import pages
from stepsaga.errors import SagaError
from stepsaga.journal.aws_errors import code_of

Resources = dict[str, dict[str, Any]]
"""The `Resources` section of a template: each resource by its logical ID."""


@dataclass(frozen=True)
class StackChange:
    """A deployed stack, and what the deploy is about to make of it.

    Args:
        stack: The stack's name, or its ARN if it is nested.
        before: The resources of the deployed template.
        after: The resources of the synthesized template.
        physical_ids: The physical ID of each deployed resource, by its logical ID.
        template: The synthesized template's file, or None if the deploy removes the stack.
    """

    stack: str
    before: Resources
    after: Resources
    physical_ids: dict[str, str]
    template: Path | None = None


def stack_changes(cloudformation: Any, stack: str, template: Path | None) -> Iterator[StackChange]:
    """List the change to a stack, then the changes to the stacks nested in it. A stack that is not deployed has none.

    Args:
        cloudformation: A boto3 client of CloudFormation.
        stack: The stack's name or ARN.
        template: The synthesized template's file, or None if the deploy removes the stack.
    """
    try:
        deployed = cloudformation.get_template(StackName=stack, TemplateStage="Original")["TemplateBody"]
    except ClientError as error:
        # CloudFormation has no error code for a missing stack, but the name is all that can be invalid in this call.
        if code_of(error) == "ValidationError":
            return
        raise
    if not isinstance(deployed, dict):
        raise SagaError(f"the deployed template of {stack} is not JSON, so it cannot be compared with the app's")
    summaries = pages(cloudformation, "list_stack_resources", "StackResourceSummaries", StackName=stack)
    change = StackChange(
        stack,
        deployed.get("Resources", {}),
        read_json(template).get("Resources", {}) if template else {},
        {each["LogicalResourceId"]: each["PhysicalResourceId"] for each in summaries if each.get("PhysicalResourceId")},
        template,
    )
    yield change
    for name, resource in change.before.items():
        if resource["Type"] == "AWS::CloudFormation::Stack" and name in change.physical_ids:
            nested = nested_template(template, change.after[name]) if template and name in change.after else None
            yield from stack_changes(cloudformation, change.physical_ids[name], nested)
