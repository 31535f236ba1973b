"""Doctor: the throwaway stack as a plain CloudFormation template, which needs neither CDK nor a bootstrap stack."""

import json
from importlib.resources import files
from typing import Any

from stepsaga.doctor.definition import definition

Json = dict[str, Any]

# Step Functions requires these on every resource before it accepts a machine that logs.
_LOG_DELIVERY = [
    *(f"logs:{verb}LogDelivery" for verb in ("Create", "Get", "Update", "Delete")),
    *("logs:ListLogDeliveries", "logs:PutResourcePolicy", "logs:DescribeResourcePolicies", "logs:DescribeLogGroups"),
]
_NAME_PROPERTIES = ("TableName", "RoleName", "FunctionName", "StateMachineName", "LogGroupName")


def log_group_name(name: str) -> str:
    """Return the name of the log group. With this prefix, it takes no room of its own in the log delivery policy.

    Args:
        name: The stack's name.
    """
    return f"/aws/vendedlogs/states/{name}"


def template(name: str, *, logs: bool) -> Json:
    """Return the template. Every resource is named after the stack, so a leftover can be named without asking AWS.

    Args:
        name: The stack's name.
        logs: Whether the Standard machine logs its errors, as a saga with `execution_logs=True` does.
    """

    def arn(service: str, resource: str) -> Json:
        return {"Fn::Sub": f"arn:${{AWS::Partition}}:{service}:${{AWS::Region}}:${{AWS::AccountId}}:{resource}"}

    machine = f"stateMachine:{name}"
    # The function may not write logs, because Lambda would create a log group that outlives the stack.
    function_may = [
        _allow(["dynamodb:UpdateItem"], arn("dynamodb", f"table/{name}")),
        _allow(["states:SendTaskSuccess"], arn("states", machine), arn("states", f"{machine}/*")),
    ]
    machines_may = [
        _allow(["lambda:InvokeFunction"], arn("lambda", f"function:{name}")),
        _allow(["states:StartExecution"], arn("states", machine)),
        _allow(["states:DescribeExecution", "states:StopExecution"], arn("states", f"execution:{name}/*")),
        *([_allow(_LOG_DELIVERY, "*")] if logs else []),
    ]
    resources = {
        "Table": _resource(
            "DynamoDB::Table",
            TableName=name,
            BillingMode="PAY_PER_REQUEST",
            AttributeDefinitions=[{"AttributeName": "pk", "AttributeType": "S"}],
            KeySchema=[{"AttributeName": "pk", "KeyType": "HASH"}],
        ),
        "FunctionRole": _role(f"{name}-function", "lambda", function_may),
        "Function": _resource(
            "Lambda::Function",
            FunctionName=name,
            Runtime="python3.13",
            Handler="index.handler",
            Code={"ZipFile": files("stepsaga.doctor").joinpath("function.py").read_text(encoding="utf-8")},
            MemorySize=512,
            Timeout=20,
            Role={"Fn::GetAtt": ["FunctionRole", "Arn"]},
            Environment={"Variables": {"TABLE": {"Ref": "Table"}}},
        ),
        "MachineRole": _role(f"{name}-machines", "states", machines_may),
        "Standard": _machine(name, "STANDARD"),
        "Express": _machine(f"{name}-express", "EXPRESS"),
    }
    if logs:
        resources["Logs"] = _resource("Logs::LogGroup", LogGroupName=log_group_name(name), RetentionInDays=1)
        resources["Standard"]["Properties"]["LoggingConfiguration"] = {
            "Level": "ERROR",
            "IncludeExecutionData": False,
            "Destinations": [{"CloudWatchLogsLogGroup": {"LogGroupArn": {"Fn::GetAtt": ["Logs", "Arn"]}}}],
        }
    return {
        "Description": "A throwaway stack of stepsaga doctor. Nothing depends on it, and it is safe to delete.",
        "Resources": resources,
        "Outputs": {kind: {"Value": {"Ref": kind}} for kind in ("Standard", "Express")},
    }


def resources_in(template: Json) -> dict[str, str]:
    """Return each resource's type and name as one text, by its logical ID.

    Args:
        template: What `template` returned.
    """
    return {
        logical_id: f"{resource['Type']} {resource['Properties'][key]}"
        for logical_id, resource in template["Resources"].items()
        for key in _NAME_PROPERTIES
        if key in resource["Properties"]
    }


def _resource(kind: str, **properties: Any) -> Json:
    return {"Type": f"AWS::{kind}", "Properties": properties}


def _allow(actions: list[str], *resources: Json | str) -> Json:
    return {"Effect": "Allow", "Action": actions, "Resource": list(resources)}


def _role(name: str, service: str, statements: list[Json]) -> Json:
    trust = {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"Service": f"{service}.amazonaws.com"}}
    return _resource(
        "IAM::Role",
        RoleName=name,
        AssumeRolePolicyDocument={"Version": "2012-10-17", "Statement": [trust]},
        Policies=[{"PolicyName": "doctor", "PolicyDocument": {"Version": "2012-10-17", "Statement": statements}}],
    )


def _machine(name: str, kind: str) -> Json:
    return _resource(
        "StepFunctions::StateMachine",
        StateMachineName=name,
        StateMachineType=kind,
        DefinitionString=json.dumps(definition("${Function}", express=kind == "EXPRESS")),
        DefinitionSubstitutions={"Function": {"Fn::GetAtt": ["Function", "Arn"]}},
        RoleArn={"Fn::GetAtt": ["MachineRole", "Arn"]},
    )
