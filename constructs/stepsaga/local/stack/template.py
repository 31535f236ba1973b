"""Local stack: synthesized templates, with names and ARNs filled in as a deploy would."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

UNKNOWN = re.compile(r"unknown-[0-9a-f]{8}")
"""Stands in for a value that only a deploy knows, such as another app's export or an SSM parameter."""

# By type: the property that names a resource, its ARN after the partition, and what Ref gives.
_KINDS = {
    "AWS::DynamoDB::Table": ("TableName", "dynamodb:{place}:table/{name}", "name"),
    "AWS::DynamoDB::GlobalTable": ("TableName", "dynamodb:{place}:table/{name}", "name"),
    "AWS::SQS::Queue": ("QueueName", "sqs:{place}:{name}", "url"),
    "AWS::S3::Bucket": ("BucketName", "s3:::{name}", "name"),
    "AWS::SNS::Topic": ("TopicName", "sns:{place}:{name}", "arn"),
    "AWS::Events::EventBus": ("Name", "events:{place}:event-bus/{name}", "name"),
    "AWS::Lambda::Function": ("FunctionName", "lambda:{place}:function:{name}", "name"),
    "AWS::StepFunctions::StateMachine": ("StateMachineName", "states:{place}:stateMachine:{name}", "arn"),
    "AWS::IAM::Role": ("RoleName", "iam::{account}:role/{name}", "name"),
    "AWS::IAM::User": ("UserName", "iam::{account}:user/{name}", "name"),
    "AWS::IAM::ManagedPolicy": ("ManagedPolicyName", "iam::{account}:policy/{name}", "arn"),
    "AWS::KMS::Key": ("", "kms:{place}:key/{name}", "name"),
    "AWS::Kinesis::Stream": ("Name", "kinesis:{place}:stream/{name}", "name"),
    "AWS::SecretsManager::Secret": ("Name", "secretsmanager:{place}:secret:{name}-AbCdEf", "arn"),
    "AWS::SSM::Parameter": ("Name", "ssm:{place}:parameter/{name}", "name"),
    "AWS::Logs::LogGroup": ("LogGroupName", "logs:{place}:log-group:{name}:*", "name"),
}
_LONGEST_NAME = 58


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _unknown(*about: Any) -> str:
    return f"unknown-{_digest(repr(about))}"


@dataclass(frozen=True)
class Place:
    """The one account and Region in which everything is kept."""

    account: str
    region: str

    @property
    def partition(self) -> str:
        return {"cn-": "aws-cn"}.get(self.region[:3], "aws-us-gov" if self.region.startswith("us-gov") else "aws")

    def arn(self, service: str, resource: str) -> str:
        return f"arn:{self.partition}:{service}:{self.region}:{self.account}:{resource}"

    def queue_url(self, name: str) -> str:
        return f"https://sqs.{self.region}.amazonaws.com/{self.account}/{name}"


class Resource:
    def __init__(self, template: Template, id: str, body: dict[str, Any]) -> None:
        self.template = template
        self.id = id
        self.type: str = body["Type"]
        self._given: dict[str, Any] = body.get("Properties", {})
        self._naming, self._arn, self._ref = _KINDS.get(self.type, ("", "", "name"))

    def get(self, name: str, default: Any = None) -> Any:
        """A property. Each is resolved by itself, because a resource may refer to its own name."""
        found = self.template.resolve(self._given.get(name))
        return default if found is None else found

    @cached_property
    def name(self) -> str:
        if given := self.get(self._naming):
            return str(given)
        name = f"{self.template.name}-{self.id}"
        if len(name) > _LONGEST_NAME:
            name = f"{name[: _LONGEST_NAME - 9]}-{_digest(name)}"
        if self.get("FifoQueue") or self.get("FifoTopic"):
            return f"{name}.fifo"
        return name.lower() if self.type == "AWS::S3::Bucket" else name

    @cached_property
    def arn(self) -> str:
        place = self.template.app.place
        if self.type in ("AWS::Lambda::Version", "AWS::Lambda::Alias"):
            function = place.arn("lambda", f"function:{self.get('FunctionName').rpartition(':')[2]}")
            return f"{function}:{self.get('Name', 1)}"
        if self.type == "AWS::StepFunctions::StateMachineVersion":
            return f"{self.get('StateMachineArn')}:1"
        if not self._arn:
            return _unknown(self.template.name, self.id)
        where = f"{place.region}:{place.account}"
        return f"arn:{place.partition}:" + self._arn.format(
            place=where, account=place.account, name=self.name.lstrip("/")
        )

    @property
    def ref(self) -> str:
        if self._ref == "url":
            return self.template.app.place.queue_url(self.name)
        return self.arn if self._ref == "arn" or not self._arn else self.name

    def attribute(self, name: str) -> Any:
        if self.nested:
            return self.nested.output(name.removeprefix("Outputs."))
        if name == "StreamArn":
            return f"{self.arn}/stream/2000-01-01T00:00:00.000"
        if name.endswith("Arn"):
            return self.arn
        if name in ("Name", self._naming):
            return self.name
        known = {"QueueUrl": self.ref, "Version": "1", "Value": self.get("Value")}
        return known.get(name) or _unknown(self.template.name, self.id, name)

    @cached_property
    def nested(self) -> Template | None:
        file = self.template.app.nested_files.get((self.template.file, self.id))
        return Template(self.template.app, self.name, file, self) if file else None


class Template:
    def __init__(self, app: Templates, name: str, file: Path, parent: Resource | None = None) -> None:
        self.app = app
        self.name = name
        self.file = file
        self._parent = parent
        self._body = json.loads(file.read_bytes())
        self.resources = {id: Resource(self, id, body) for id, body in self._body.get("Resources", {}).items()}

    def family(self) -> Iterator[Template]:
        yield self
        for resource in self.resources.values():
            if resource.nested:
                yield from resource.nested.family()

    def output(self, name: str) -> Any:
        return self.resolve(self._body["Outputs"][name]["Value"])

    def exports(self) -> dict[str, str]:
        """The name of each export, and of its output."""
        outputs = self._body.get("Outputs", {}).items()
        return {self.resolve(output["Export"]["Name"]): name for name, output in outputs if "Export" in output}

    def resolve(self, value: Any) -> Any:
        if isinstance(value, list):
            return [found for found in map(self.resolve, value) if found is not None]
        if isinstance(value, str) and "{{resolve:" in value:
            return _unknown(value)
        if not isinstance(value, dict):
            return value
        if len(value) == 1 and ((name := next(iter(value))) == "Ref" or name.startswith("Fn::")):
            return self._call(name, value[name])
        return {key: found for key, inner in value.items() if (found := self.resolve(inner)) is not None}

    def _call(self, function: str, given: Any) -> Any:
        if function == "Fn::If":
            return self.resolve(given[1] if self._holds({"Condition": given[0]}) else given[2])
        match function, self.resolve(given):
            case "Ref", name:
                return self._ref(name)
            case "Fn::GetAtt", [id, name]:
                return self.resources[id].attribute(name)
            case "Fn::Join", [separator, list(parts)]:
                return separator.join(map(str, parts))
            case "Fn::Split", [separator, text]:
                return text.split(separator)
            case "Fn::Select", [position, list(parts)] if int(position) < len(parts):
                return parts[int(position)]
            case "Fn::Sub", str(text):
                return self._substitute(text, {})
            case "Fn::Sub", [text, values]:
                return self._substitute(text, values)
            case "Fn::FindInMap", [mapping, key, name, *_] if key in self._body["Mappings"][mapping]:
                return self.resolve(self._body["Mappings"][mapping][key].get(name))
            case "Fn::ImportValue", name if name in self.app.exports:
                template, output = self.app.exports[name]
                return template.output(output)
            case "Fn::GetStackOutput", {"StackName": stack, "OutputName": output} if stack in self.app.stacks:
                return self.app.stacks[stack].output(output)
        return _unknown(function, given)

    def _holds(self, condition: Any) -> bool:
        match condition:
            case {"Condition": name}:
                return self._holds(self._body["Conditions"][name])
            case {"Fn::Equals": [left, right]}:
                return bool(self.resolve(left) == self.resolve(right))
            case {"Fn::Not": [inner]}:
                return not self._holds(inner)
            case {"Fn::And": parts}:
                return all(map(self._holds, parts))
            case {"Fn::Or": parts}:
                return any(map(self._holds, parts))
        return bool(condition)

    def _substitute(self, text: str, values: dict[str, Any]) -> str:
        def value(found: re.Match[str]) -> str:
            id, _, attribute = found[1].partition(".")
            if found[1] in values:
                return str(values[found[1]])
            return str(self.resources[id].attribute(attribute) if attribute else self._ref(id))

        return re.sub(r"\$\{([^!}][^}]*)\}", value, text).replace("${!", "${")

    def _ref(self, name: str) -> Any:
        if name in self.resources:
            return self.resources[name].ref
        place = self.app.place
        pseudo = {
            "AWS::AccountId": place.account,
            "AWS::Region": place.region,
            "AWS::Partition": place.partition,
            "AWS::URLSuffix": "amazonaws.com",
            "AWS::StackName": self.name,
            "AWS::NoValue": None,
        }
        if name in pseudo:
            return pseudo[name]
        if self._parent and name in (passed := self._parent._given.get("Parameters", {})):
            return self._parent.template.resolve(passed[name])
        parameter = self._body.get("Parameters", {}).get(name, {})
        return parameter["Default"] if "Default" in parameter and "SSM" not in parameter["Type"] else _unknown(name)


class Templates:
    """Of one app. `nested_files` gives a nested stack's file by its parent's file and its logical ID there."""

    def __init__(self, place: Place, files: dict[str, Path], nested_files: dict[tuple[Path, str], Path]) -> None:
        self.place = place
        self.nested_files = nested_files
        self.stacks = {name: Template(self, name, file) for name, file in files.items()}
        self.by_file = {inner.file: inner for stack in self.stacks.values() for inner in stack.family()}
        self.exports: dict[str, tuple[Template, str]] = {}
        for template in self.by_file.values():
            self.exports |= {name: (template, output) for name, output in template.exports().items()}

    def of_type(self, *types: str) -> list[Resource]:
        return [found for inner in self.by_file.values() for found in inner.resources.values() if found.type in types]
