"""Local stack: a Task state's call to a service, made with boto3 as Step Functions would make it."""

import json
from functools import cache
from typing import Any, NamedTuple

from botocore import xform_name
from botocore.exceptions import ClientError, ParamValidationError
from botocore.session import Session
from pydantic_core import to_jsonable_python

from stepsaga.asl import TaskError

# The optimized integrations that moto can carry out, and the prefixes of their errors.
_OPTIMIZED = {"dynamodb": "DynamoDB", "sqs": "SQS", "sns": "SNS", "events": "EventBridge"}
_SERVICES = {"sfn": "stepfunctions", "states": "stepfunctions", "eventbridge": "events", "cloudwatchlogs": "logs"}
_SDK_ERRORS = {"dynamodb": "DynamoDb", "events": "EventBridge"}
_WITHOUT_SDK = {"http": "states:InvokeHTTPEndpoint", "apigateway": "execute-api:Invoke"}


@cache
def _sdk_names() -> dict[str, str]:
    return {name.replace("-", ""): name for name in Session().get_available_services()} | _SERVICES


class Task(NamedTuple):
    service: str
    """boto3's name for it, or "" if the task is no SDK operation."""
    operation: str
    """Without a service, the IAM action, if we know it."""
    errors: str
    """The prefix of its errors' names, or "" if it cannot be carried out here."""

    @classmethod
    def parse(cls, resource: str) -> "Task":
        call, _, pattern = resource.partition(":::")[2].partition(".")
        *kind, name, action = call.split(":") if call else ("", "")
        if not kind and name in _WITHOUT_SDK:
            return cls("", _WITHOUT_SDK[name], "")
        if not (service := _sdk_names().get(name)):
            return cls("", "", "")
        errors = _SDK_ERRORS.get(service, name.title()) if kind else _OPTIMIZED.get(name, "")
        # moto runs no executions, and nothing here would answer a task token.
        runnable = not pattern and service not in ("lambda", "stepfunctions")
        return cls(service, action[0].upper() + action[1:], errors if runnable else "")

    def request(self, client: Any, arguments: Any) -> dict[str, Any]:
        model = client.meta.service_model
        if self.operation not in model.operation_names:
            return {}
        fitted: dict[str, Any] = _fitted(arguments or {}, model.operation_model(self.operation).input_shape)
        return fitted

    def carry_out(self, client: Any, arguments: Any) -> Any:
        try:
            reply = getattr(client, xform_name(self.operation))(**self.request(client, arguments))
        except ParamValidationError as error:
            raise TaskError("States.Runtime", str(error)) from None
        except ClientError as error:
            name = error.response["Error"]["Code"].rpartition(".")[2].removesuffix("Exception")
            raise TaskError(f"{self.errors}.{name}Exception", str(error)) from None
        del reply["ResponseMetadata"]
        return _capitalized(reply, client.meta.service_model.operation_model(self.operation).output_shape)


def _fitted(value: Any, shape: Any) -> Any:
    """Step Functions spells every parameter in PascalCase, and takes JSON where the SDK takes its text."""
    match shape and shape.type_name, value:
        case "structure", dict() if not shape.is_document_type:
            own = {name.lower(): name for name in shape.members}
            named = {own.get(name.lower(), name): inner for name, inner in value.items()}
            return {name: _fitted(inner, shape.members.get(name)) for name, inner in named.items()}
        case "map", dict():
            return {name: _fitted(inner, shape.value) for name, inner in value.items()}
        case "list", list():
            return [_fitted(inner, shape.member) for inner in value]
        case "string" | "blob", _ if not isinstance(value, str):
            return json.dumps(value, separators=(",", ":"))
    return value


def _capitalized(value: Any, shape: Any) -> Any:
    match shape and shape.type_name:
        case "structure" if not shape.is_document_type:
            return {n[0].upper() + n[1:]: _capitalized(inner, shape.members.get(n)) for n, inner in value.items()}
        case "map":
            return {name: _capitalized(inner, shape.value) for name, inner in value.items()}
        case "list":
            return [_capitalized(inner, shape.member) for inner in value]
    return to_jsonable_python(value.read() if hasattr(value, "read") else value)
