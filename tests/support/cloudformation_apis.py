"""The AWS APIs that `prune` and the search for a saga call, answered from the CloudFormation model's account."""

from functools import cache, partial
from types import SimpleNamespace

import botocore.session
from botocore import xform_name
from botocore.exceptions import ClientError
from botocore.validate import validate_parameters

from support.cloudformation import FUNCTION, LOG_GROUP, MACHINE, definition_text

_TAGGED_TYPES = {"states:stateMachine": MACHINE, "lambda:function": FUNCTION, "logs:log-group": LOG_GROUP}


@cache
def _input_shapes(service):
    model = botocore.session.get_session().get_service_model(service)
    return {xform_name(name): model.operation_model(name).input_shape for name in model.operation_names}


def _error(code):
    return ClientError({"Error": {"Code": code}}, "operation")


class _Client:
    def __init__(self, apis, service):
        self._apis, self._service = apis, service

    def __getattr__(self, operation):
        return partial(self._call, operation)

    def _call(self, operation, **request):
        validate_parameters(request, _input_shapes(self._service)[operation])
        return getattr(self._apis, operation)(**request)

    def get_paginator(self, operation):
        return SimpleNamespace(paginate=lambda **request: [self._call(operation, **request)])


class Apis:
    """Stands in for a boto3 session. Open runs are known by their executions; the index of runs is empty."""

    def __init__(self, account):
        self.account = account
        self.running = {}
        """The state machine version of each running execution, by the execution's name."""
        self.logged = set()
        """The log groups that hold events."""

    def client(self, service, config=None):
        return _Client(self, service)

    def _get(self, name, code="ResourceNotFoundException"):
        if resource := self.account.find(name):
            return resource
        raise _error(code)

    def _role(self, name):
        return self._get(name, "NoSuchEntity")

    def get_resources(self, TagFilters, ResourceTypeFilters):
        ((wanted,), (kind,)) = TagFilters, ResourceTypeFilters
        found = [r for r in self.account.of_type(_TAGGED_TYPES[kind]) if wanted["Key"] in r.tags]
        found = [r for r in found if "Values" not in wanted or r.tags[wanted["Key"]] in wanted["Values"]]
        return {"ResourceTagMappingList": [{"ResourceARN": r.arn, "Tags": _tags(r)} for r in found]}

    def describe_stacks(self, StackName):
        stack = self.account.stacks[StackName]
        return {"Stacks": [{"StackName": "Shop", "StackStatus": stack.status, "CreationTime": stack.changed}]}

    def list_stack_resources(self, StackName):
        return {"StackResourceSummaries": [_summary(*each) for each in self.account.stacks[StackName].members.items()]}

    def describe_stack_resource(self, StackName, LogicalResourceId):
        if resource := self.account.stacks[StackName].members.get(LogicalResourceId):
            return {"StackResourceDetail": _summary(LogicalResourceId, resource)}
        raise _error("ValidationError")

    def query(self, **request):
        return {"Items": []}

    def describe_state_machine(self, stateMachineArn):
        found = self._get(stateMachineArn, "StateMachineDoesNotExist")
        properties = found.state or found.properties
        return {
            "definition": definition_text(properties),
            "roleArn": properties["RoleArn"],
            "type": properties["StateMachineType"],
            "creationDate": found.created,
        }

    def describe_state_machine_for_execution(self, executionArn):
        return self.describe_state_machine(self.running[executionArn].arn)

    def list_tags_for_resource(self, resourceArn):
        return {"tags": [{"key": key, "value": value} for key, value in self._get(resourceArn).tags.items()]}

    def list_state_machine_versions(self, stateMachineArn):
        versions = reversed(self.account.versions(self._get(stateMachineArn)))
        return {"stateMachineVersions": [{"stateMachineVersionArn": version.arn} for version in versions]}

    def list_state_machine_aliases(self, stateMachineArn):
        return {"stateMachineAliases": []}

    def list_executions(self, stateMachineArn, **filters):
        own = {name: version for name, version in self.running.items() if version.parent.arn == stateMachineArn}
        return {"executions": [{"name": n, "executionArn": n, "startDate": v.created} for n, v in own.items()]}

    def delete_state_machine(self, stateMachineArn):
        self.account.delete(self._get(stateMachineArn))

    def delete_state_machine_version(self, stateMachineVersionArn):
        self.account.delete(self._get(stateMachineVersionArn))

    def get_function_configuration(self, FunctionName):
        found = self._get(FunctionName)
        return found.state or found.properties

    def list_versions_by_function(self, FunctionName):
        return {
            "Versions": [
                {
                    **version.state,
                    "Version": version.arn.rpartition(":")[2],
                    "LastModified": version.created.isoformat(),
                }
                for version in self.account.versions(self._get(FunctionName))
            ]
        }

    def list_aliases(self, FunctionName):
        self._get(FunctionName)
        return {"Aliases": []}

    def delete_function(self, FunctionName, Qualifier=None):
        self.account.delete(self._get(f"{FunctionName}:{Qualifier}" if Qualifier else FunctionName))

    def list_role_tags(self, RoleName):
        return {"Tags": _tags(self._role(RoleName))}

    def list_role_policies(self, RoleName):
        return {"PolicyNames": list(self._role(RoleName).state)}

    def list_attached_role_policies(self, RoleName):
        return {"AttachedPolicies": []}

    def get_role_policy(self, RoleName, PolicyName):
        return {"PolicyDocument": self._role(RoleName).state[PolicyName]}

    def delete_role_policy(self, RoleName, PolicyName):
        del self._role(RoleName).state[PolicyName]

    def delete_role(self, RoleName):
        self.account.delete(self._role(RoleName))

    def filter_log_events(self, logGroupName, limit):
        return {"events": [{}] if logGroupName in self.logged else []}

    def delete_log_group(self, logGroupName):
        self.account.delete(self._get(logGroupName))


def _tags(resource):
    return [{"Key": key, "Value": value} for key, value in resource.tags.items()]


def _summary(logical_id, resource):
    return {
        "LogicalResourceId": logical_id,
        "PhysicalResourceId": resource.id,
        "ResourceType": resource.type,
        "ResourceStatus": "CREATE_COMPLETE",
    }
