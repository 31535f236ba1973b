"""Template reading: an app's synthesized templates, with names and ARNs filled in as a deploy would fill them in."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from stepsaga.cfn.assembly import read_json
from stepsaga.cfn.environment import AwsEnvironment
from stepsaga.cfn.intrinsics import Resolver

UNKNOWN = re.compile(r"unknown-[0-9a-f]{8}")
"""Matches the stand-in for a value that only a deploy knows, such as another app's export or an SSM parameter."""


class _Naming(NamedTuple):
    """How CloudFormation names the resources of one type."""

    name_property: str = ""
    arn_format: str = ""
    """The ARN after its partition. `{where}` stands for the Region and the account."""
    ref: Literal["name", "arn", "url"] = "arn"


_NAMING = {
    "AWS::DynamoDB::Table": _Naming("TableName", "dynamodb:{where}:table/{name}", "name"),
    "AWS::DynamoDB::GlobalTable": _Naming("TableName", "dynamodb:{where}:table/{name}", "name"),
    "AWS::SQS::Queue": _Naming("QueueName", "sqs:{where}:{name}", "url"),
    "AWS::S3::Bucket": _Naming("BucketName", "s3:::{name}", "name"),
    "AWS::SNS::Topic": _Naming("TopicName", "sns:{where}:{name}", "arn"),
    "AWS::Events::EventBus": _Naming("Name", "events:{where}:event-bus/{name}", "name"),
    "AWS::Lambda::Function": _Naming("FunctionName", "lambda:{where}:function:{name}", "name"),
    "AWS::StepFunctions::StateMachine": _Naming("StateMachineName", "states:{where}:stateMachine:{name}", "arn"),
    "AWS::IAM::Role": _Naming("RoleName", "iam::{account}:role/{name}", "name"),
    "AWS::IAM::User": _Naming("UserName", "iam::{account}:user/{name}", "name"),
    "AWS::IAM::ManagedPolicy": _Naming("ManagedPolicyName", "iam::{account}:policy/{name}", "arn"),
    "AWS::KMS::Key": _Naming("", "kms:{where}:key/{name}", "name"),
    "AWS::Kinesis::Stream": _Naming("Name", "kinesis:{where}:stream/{name}", "name"),
    "AWS::SecretsManager::Secret": _Naming("Name", "secretsmanager:{where}:secret:{name}-AbCdEf", "arn"),
    "AWS::SSM::Parameter": _Naming("Name", "ssm:{where}:parameter/{name}", "name"),
    "AWS::Logs::LogGroup": _Naming("LogGroupName", "logs:{where}:log-group:{name}:*", "name"),
}
# A generated name must fit every type. A bucket's name has at most 63 characters, and ".fifo" may be appended.
_LONGEST_NAME = 58


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _stand_in(*identity: Any) -> str:
    return f"unknown-{_digest(json.dumps(identity))}"


class Resource:
    """One resource of a template.

    Args:
        template: The template that defines it.
        logical_id: Its logical ID in that template.
        body: Its entry in the template's `Resources`.
    """

    def __init__(self, template: Template, logical_id: str, body: dict[str, Any]) -> None:
        self.template = template
        self.logical_id = logical_id
        self.type: str = body["Type"]
        self.unresolved_properties: dict[str, Any] = body.get("Properties", {})
        self._naming = _NAMING.get(self.type, _Naming())

    def get(self, name: str, default: Any = None) -> Any:
        """Resolve one property. The others are left alone, because they may refer to this resource's own name.

        Args:
            name: The property's name.
            default: What to return if the resource does not set the property.
        """
        value = self.template.resolve(self.unresolved_properties.get(name))
        return default if value is None else value

    @property
    def properties(self) -> dict[str, Any]:
        """All of its properties, resolved."""
        resolved: dict[str, Any] = self.template.resolve(self.unresolved_properties)
        return resolved

    @cached_property
    def name(self) -> str:
        """The name that the template gives it, or else one made from the stack's name and the logical ID."""
        if given := self.get(self._naming.name_property):
            return str(given)
        name = f"{self.template.name}-{self.logical_id}"
        if len(name) > _LONGEST_NAME:
            name = f"{name[: _LONGEST_NAME - 9]}-{_digest(name)}"
        if self.get("FifoQueue") or self.get("FifoTopic"):
            return f"{name}.fifo"
        return name.lower() if self.type == "AWS::S3::Bucket" else name

    @cached_property
    def arn(self) -> str:
        """Its ARN, or a stand-in if we do not know the format for its type. Every version has the number 1."""
        aws = self.template.app.environment
        if self.type in ("AWS::Lambda::Version", "AWS::Lambda::Alias"):
            function = aws.arn("lambda", f"function:{self.get('FunctionName').rpartition(':')[2]}")
            return f"{function}:{self.get('Name', 1)}"
        if self.type == "AWS::StepFunctions::StateMachineVersion":
            return f"{self.get('StateMachineArn')}:1"
        if not self._naming.arn_format:
            return _stand_in(self.template.name, self.logical_id)
        parts = {"where": f"{aws.region}:{aws.account}", "account": aws.account, "name": self.name.lstrip("/")}
        return f"arn:{aws.partition}:{self._naming.arn_format.format(**parts)}"

    @property
    def ref(self) -> str:
        """What `Ref` gives for it."""
        if self._naming.ref == "url":
            return self.template.app.environment.queue_url(self.name)
        return self.arn if self._naming.ref == "arn" else self.name

    def attribute(self, name: str) -> Any:
        """Return what `Fn::GetAtt` gives for it.

        Args:
            name: The attribute's name.
        """
        if self.nested:
            return self.nested.output(name.removeprefix("Outputs."))
        if name == "StreamArn":
            return f"{self.arn}/stream/2000-01-01T00:00:00.000"
        if name.endswith("Arn"):
            return self.arn
        if name in ("Name", self._naming.name_property):
            return self.name
        known = {"QueueUrl": self.ref, "Version": "1", "Value": self.get("Value")}
        return known.get(name) or _stand_in(self.template.name, self.logical_id, name)

    @cached_property
    def nested(self) -> Template | None:
        """Its own template, if it is a nested stack."""
        file = self.template.app.nested_files.get((self.template.file, self.logical_id))
        return Template(self.template.app, self.name, file, self) if file else None


class Template(Resolver):
    """The template of one stack.

    Args:
        app: All templates of the app, for references between stacks.
        name: The stack's name.
        file: The template's file.
        parent: For a nested stack, the resource that stands for it in its parent's template.
    """

    def __init__(self, app: AppTemplates, name: str, file: Path, parent: Resource | None = None) -> None:
        self.app = app
        self.name = name
        self.file = file
        self._parent = parent
        self._body = read_json(file)
        self.resources = {key: Resource(self, key, body) for key, body in self._section("Resources").items()}

    def with_nested(self) -> Iterator[Template]:
        """List this template and those of the stacks nested in it, at any depth."""
        yield self
        for resource in self.resources.values():
            if resource.nested:
                yield from resource.nested.with_nested()

    def output(self, name: str) -> Any:
        """Resolve one of the stack's outputs.

        Args:
            name: The output's logical ID.
        """
        return self.resolve(self._body["Outputs"][name]["Value"])

    def exports(self) -> dict[str, str]:
        """Map the name of each export to the logical ID of its output."""
        outputs = self._section("Outputs").items()
        return {self.resolve(output["Export"]["Name"]): name for name, output in outputs if "Export" in output}

    def _ref(self, name: str) -> Any:
        if name in self.resources:
            return self.resources[name].ref
        aws = self.app.environment
        pseudo_parameters = {
            "AWS::AccountId": aws.account,
            "AWS::Region": aws.region,
            "AWS::Partition": aws.partition,
            "AWS::URLSuffix": "amazonaws.com",
            "AWS::StackName": self.name,
        }
        if name in pseudo_parameters:
            return pseudo_parameters[name]
        if self._parent and name in (passed := self._parent.unresolved_properties.get("Parameters", {})):
            return self._parent.template.resolve(passed[name])
        parameter = self._section("Parameters").get(name, {})
        # The default of an SSM parameter type is the name of a parameter, not its value.
        return None if "SSM" in parameter.get("Type", "") else parameter.get("Default")

    def _attribute(self, logical_id: str, name: str) -> Any:
        return self.resources[logical_id].attribute(name)

    def _export(self, name: str) -> Any:
        if name not in self.app.exports:
            return None
        template, output = self.app.exports[name]
        return template.output(output)

    def _stack_output(self, stack: str, name: str) -> Any:
        return self.app.stacks[stack].output(name) if stack in self.app.stacks else None

    def _unknown(self, call: dict[str, Any]) -> str:
        return _stand_in(call)

    def _dynamic_reference(self, text: str) -> str:
        return _stand_in(text)

    def _section(self, name: str) -> Mapping[str, Any]:
        section: Mapping[str, Any] = self._body.get(name, {})
        return section


class AppTemplates:
    """The templates of one app, as if all of its stacks were deployed to one account and Region.

    Args:
        environment: That account and Region.
        files: The template file of each top-level stack, by the stack's name.
        nested_files: The template file of each nested stack, by its parent's file and its logical ID there.
    """

    def __init__(
        self, environment: AwsEnvironment, files: Mapping[str, Path], nested_files: Mapping[tuple[Path, str], Path]
    ) -> None:
        self.environment = environment
        self.nested_files = nested_files
        self.stacks = {name: Template(self, name, file) for name, file in files.items()}
        self.by_file = {inner.file: inner for stack in self.stacks.values() for inner in stack.with_nested()}
        self.exports: dict[str, tuple[Template, str]] = {}
        for template in self.by_file.values():
            self.exports |= {name: (template, output) for name, output in template.exports().items()}

    def of_type(self, *types: str) -> list[Resource]:
        """List the resources of all stacks that have one of these types.

        Args:
            *types: Resource types, such as "AWS::SQS::Queue".
        """
        resources = (resource for template in self.by_file.values() for resource in template.resources.values())
        return [resource for resource in resources if resource.type in types]
