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


class ServiceCall(NamedTuple):
    """The API call that a Task state makes.

    Attributes:
        service: The service's name in boto3, or "" if the task is not an SDK operation.
        operation: The operation's name in the API. If there is no service, it is the IAM action, or "" if unknown.
        errors: The prefix that Step Functions gives the call's error names, or "" if moto cannot carry the call out.
    """

    service: str
    operation: str
    errors: str

    @classmethod
    def parse(cls, resource: str) -> "ServiceCall":
        """Work out the call from a Task state.

        Args:
            resource: The state's `Resource`, such as "arn:aws:states:::sqs:sendMessage".
        """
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
        """Convert a state's arguments to boto3's parameters. An operation that boto3 does not know has none.

        Args:
            client: A boto3 client of the service.
            arguments: The state's evaluated `Arguments`.
        """
        model = client.meta.service_model
        if self.operation not in model.operation_names:
            return {}
        parameters: dict[str, Any] = _to_sdk(arguments or {}, model.operation_model(self.operation).input_shape)
        return parameters

    def carry_out(self, client: Any, arguments: Any) -> Any:
        """Make the call, and return its result or raise its TaskError as Step Functions would.

        Args:
            client: A boto3 client of the service.
            arguments: The state's evaluated `Arguments`.
        """
        try:
            reply = getattr(client, xform_name(self.operation))(**self.request(client, arguments))
        except ParamValidationError as error:
            raise TaskError("States.Runtime", str(error)) from None
        except ClientError as error:
            name = error.response["Error"]["Code"].rpartition(".")[2].removesuffix("Exception")
            raise TaskError(f"{self.errors}.{name}Exception", str(error)) from None
        del reply["ResponseMetadata"]
        return _from_sdk(reply, client.meta.service_model.operation_model(self.operation).output_shape)


def _to_sdk(value: Any, shape: Any) -> Any:
    """Convert arguments. Step Functions spells every name in PascalCase, and takes JSON where the SDK takes text."""
    match shape and shape.type_name, value:
        case "structure", dict() if not shape.is_document_type:
            own = {name.lower(): name for name in shape.members}
            named = {own.get(name.lower(), name): inner for name, inner in value.items()}
            return {name: _to_sdk(inner, shape.members.get(name)) for name, inner in named.items()}
        case "map", dict():
            return {name: _to_sdk(inner, shape.value) for name, inner in value.items()}
        case "list", list():
            return [_to_sdk(inner, shape.member) for inner in value]
        case "string" | "blob", _ if not isinstance(value, str):
            return json.dumps(value, separators=(",", ":"))
    return value


def _from_sdk(value: Any, shape: Any) -> Any:
    match shape and shape.type_name:
        case "structure" if not shape.is_document_type:
            return {n[0].upper() + n[1:]: _from_sdk(inner, shape.members.get(n)) for n, inner in value.items()}
        case "map":
            return {name: _from_sdk(inner, shape.value) for name, inner in value.items()}
        case "list":
            return [_from_sdk(inner, shape.member) for inner in value]
    return to_jsonable_python(value.read() if hasattr(value, "read") else value)
