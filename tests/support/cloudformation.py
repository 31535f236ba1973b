"""A model of how CloudFormation creates, updates, rolls back and deletes a stack, in an account that is in memory.

It follows these rules, and takes the stricter reading where sources differ:

- Resources are created and updated in the order of their dependencies, and deleted in the reverse order.
- An update deletes nothing until all else has succeeded. Its cleanup then follows the old template's `DeletionPolicy`
  for what was removed, and the new one's `UpdateReplacePolicy` for what was replaced.
- A rollback restores what was updated, and deletes what was created unless its `DeletionPolicy` is plain `Retain`.
- A generated name is new each time. A given name must be free, and so must an inline policy's name on its role.
- Lambda refuses a version that is like any existing version of the function.
- A role has 10,240 characters for inline policies, and cannot be deleted while it has any.
- Versions go with their function or state machine. CloudFormation's tags stay on a retained resource; roles get none.
"""

import graphlib
import itertools
import json
import re
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime

from stepsaga.cfn.intrinsics import Resolver

WHERE = "us-east-1:111111111111"
FUNCTION, FUNCTION_VERSION = "AWS::Lambda::Function", "AWS::Lambda::Version"
MACHINE, MACHINE_VERSION = "AWS::StepFunctions::StateMachine", "AWS::StepFunctions::StateMachineVersion"
ROLE, POLICY, LOG_GROUP = "AWS::IAM::Role", "AWS::IAM::Policy", "AWS::Logs::LogGroup"

_NAME_PROPERTIES = {FUNCTION: "FunctionName", LOG_GROUP: "LogGroupName", ROLE: "RoleName"}
_REPLACED_BY = {kind: [name] for kind, name in _NAME_PROPERTIES.items()} | {
    FUNCTION_VERSION: ["FunctionName", "Description"],
    MACHINE_VERSION: ["StateMachineArn", "StateMachineRevisionId", "Description"],
}
_ARNS = {
    FUNCTION: f"arn:aws:lambda:{WHERE}:function:{{}}",
    MACHINE: f"arn:aws:states:{WHERE}:stateMachine:{{}}",
    ROLE: "arn:aws:iam::111111111111:role/{}",
    LOG_GROUP: f"arn:aws:logs:{WHERE}:log-group:{{}}",
}
_PSEUDO_PARAMETERS = {"AWS::Partition": "aws", "AWS::Region": "us-east-1", "AWS::AccountId": "111111111111"}


class DeployFailed(Exception):
    pass


@dataclass(eq=False)
class Resource:
    type: str
    id: str
    """The physical ID."""
    arn: str
    properties: dict
    tags: dict = field(default_factory=dict)
    parent: "Resource | None" = None
    """The function or state machine of a version."""
    state: dict = field(default_factory=dict)
    """A role's inline policies by name, or the properties that a version's parent had."""
    revision: int = 0
    created: datetime = field(default_factory=lambda: datetime.now(UTC))


class Account:
    def __init__(self):
        self.resources = {}
        self.stacks = {}
        self._numbers = itertools.count(1)

    def of_type(self, *types):
        return [resource for resource in self.resources.values() if resource.type in types]

    def find(self, id_or_arn):
        return self.resources.get(id_or_arn) or next((r for r in self.resources.values() if r.arn == id_or_arn), None)

    def versions(self, parent):
        return [resource for resource in self.resources.values() if resource.parent is parent]

    def create(self, kind, logical_id, properties, tags):
        number = next(self._numbers)
        if kind in (FUNCTION_VERSION, MACHINE_VERSION):
            parent = self.find(properties.get("FunctionName") or properties["StateMachineArn"])
            if kind == FUNCTION_VERSION and any(other.state == parent.properties for other in self.versions(parent)):
                raise DeployFailed(f"{logical_id}: a version for this Lambda function exists")
            arn = f"{parent.arn}:{number}"
            resource = Resource(kind, arn, arn, properties, parent=parent, state=parent.properties)
        else:
            name = properties.get(_NAME_PROPERTIES.get(kind)) or f"CFN-{logical_id[:50]}-{number:012}"
            if name in self.resources:
                raise DeployFailed(f"{logical_id}: {kind} already exists")
            arn = _ARNS.get(kind, f"arn:aws:other:{WHERE}:{{}}").format(name)
            resource = Resource(kind, arn if kind == MACHINE else name, arn, {}, {} if kind == ROLE else tags)
            self.update(resource, properties)
        self.resources[resource.id] = resource
        return resource

    def update(self, resource, properties):
        if resource.type == POLICY:
            self._put_policy(resource.properties, properties)
        own_tags = {key: value for key, value in resource.tags.items() if key.startswith("aws:")}
        resource.tags = own_tags | {tag["Key"]: tag["Value"] for tag in properties.get("Tags", ())}
        resource.properties, resource.revision = properties, next(self._numbers)

    def delete(self, resource):
        if resource.type == ROLE and resource.state:
            raise DeployFailed(f"{resource.id}: cannot delete entity, must delete policies first")
        if resource.type == POLICY:
            self._put_policy(resource.properties, {})
        for gone in (resource, *self.versions(resource)):
            self.resources.pop(gone.id, None)

    def _put_policy(self, old, new):
        before, after = ({(role, p["PolicyName"]) for role in p.get("Roles", ())} for p in (old, new))
        for role, name in after:
            assert re.fullmatch(r"[\w+=,.@-]{1,128}", name), name
            policies = self.resources[role].state
            if name in policies and (role, name) not in before:
                raise DeployFailed(f"the policy {name} already exists on the role {role}")
            documents = (policies | {name: new["PolicyDocument"]}).values()
            if sum(len(json.dumps(document, separators=(",", ":"))) for document in documents) > 10_240:
                raise DeployFailed(f"maximum policy size of 10240 bytes exceeded for role {role}")
            policies[name] = new["PolicyDocument"]
        for role, name in before - after:
            del self.resources[role].state[name]


class Stack(Resolver):
    """`watch` is called after every change to a resource."""

    def __init__(self, account, watch=lambda: None):
        self.account, self.watch = account, watch
        self.id = f"arn:aws:cloudformation:{WHERE}:stack/Shop/{uuid.UUID(int=len(account.stacks))}"
        self.status, self.changed = "REVIEW_IN_PROGRESS", datetime.now(UTC)
        self.template, self.members = {}, {}
        account.stacks[self.id] = self

    def deploy(self, template, fail_after=None):
        """Create or update the stack. With `fail_after`, it fails once it has changed that many resources."""
        new, old_members = template["Resources"], dict(self.members)
        created, updated, replaced = [], [], []
        try:
            for name in _in_order(new):
                kind, properties = new[name]["Type"], self.resolve(new[name].get("Properties", {}))
                resource = self.members.get(name)
                if resource and resource.properties == properties:
                    continue
                if resource and all(
                    resource.properties.get(p) == properties.get(p) for p in _REPLACED_BY.get(kind, ())
                ):
                    before = resource.properties
                    self.account.update(resource, properties)
                    updated.append((resource, before))
                else:
                    tags = {"aws:cloudformation:stack-id": self.id, "aws:cloudformation:logical-id": name}
                    self.members[name] = self.account.create(kind, name, properties, tags)
                    created.append(name)
                    replaced += [name] if resource else []
                self.watch()
                if len(created) + len(updated) == fail_after:
                    raise DeployFailed("a resource failed")
        except DeployFailed:
            self._roll_back(new, created, updated, old_members)
            raise
        for name in reversed(_in_order(self.template)):
            if name in replaced:
                self._delete(old_members[name], new[name].get("UpdateReplacePolicy") == "Retain")
            elif name not in new:
                self._delete(self.members.pop(name), "Retain" in self.template[name].get("DeletionPolicy", ""))
        self.template, self.status, self.changed = new, "UPDATE_COMPLETE", datetime.now(UTC)
        return len(created) + len(updated)

    def destroy(self):
        self.deploy({"Resources": {}})
        self.status = "DELETE_COMPLETE"

    def _roll_back(self, new, created, updated, old_members):
        for resource, properties in updated:
            self.account.update(resource, properties)
            self.watch()
        for name in reversed(created):
            self._delete(self.members[name], new[name].get("DeletionPolicy") == "Retain")
        self.members = old_members
        self.status = "UPDATE_ROLLBACK_COMPLETE" if self.template else "ROLLBACK_COMPLETE"

    def _delete(self, resource, is_retained):
        if not is_retained:
            self.account.delete(resource)
            self.watch()

    def _ref(self, name):
        if name in self.members:
            return self.members[name].id
        return {**_PSEUDO_PARAMETERS, "AWS::StackId": self.id, "AWS::StackName": "Shop"}[name]

    def _attribute(self, logical_id, name):
        resource = self.members[logical_id]
        known = {"Arn": resource.arn, "StateMachineRevisionId": str(resource.revision)}
        return known.get(name, f"{resource.arn}/{name}")

    def _export(self, name):
        return None

    def _unknown(self, call):
        raise NotImplementedError(call)


def definition_text(properties):
    values = properties["DefinitionSubstitutions"]
    return re.sub(r"\$\{(\w+)\}", lambda placeholder: values[placeholder[1]], properties["DefinitionString"])


def _in_order(resources):
    def dependencies(resource):
        referenced = re.findall(r'"(?:Ref": |Fn::GetAtt": \[)"(\w+)"', json.dumps(resource.get("Properties")))
        return sorted(resources.keys() & {*referenced, *resource.get("DependsOn", ())})

    graph = {name: dependencies(resource) for name, resource in resources.items()}
    return list(graphlib.TopologicalSorter(graph).static_order())
