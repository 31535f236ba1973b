"""Pruning: finds the functions, roles, inline policies and log groups that a stack retained and that no run needs.

A resource is a candidate only if it is marked as stepsaga's and CloudFormation no longer lists it in the stack.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from botocore.exceptions import ClientError

from stepsaga.client.discovery import pages, tagged
from stepsaga.client.ownership import DELETED, STACK_TAG
from stepsaga.client.removals import Removal, unless_gone
from stepsaga.client.versions import Uses
from stepsaga.errors import Refused
from stepsaga.journal.aws import AwsBackend, Clients, unqualified
from stepsaga.journal.aws_errors import code_of
from stepsaga.protocol.marks import LOG_PREFIX, ROLE_TAG, PolicyName

_HANDLER = "stepsaga.runtime.function.handler"
# A definition that does not list its policies had them named after their logical IDs, which begin like the role's.
_MACHINE_ROLE = re.compile(r"(\w+)Role[0-9A-F]{8}")
_UNLISTED_POLICY = r"(Calls[0-9a-f]{12}|DistributedMap|RoleDefaultPolicy)[0-9A-F]{8}"


class Stack(NamedTuple):
    """The CloudFormation stack that created a state machine.

    Args:
        id: The stack's ARN.
        changed: When it was last deployed, or when it was deleted.
        members: The physical IDs of the resources that are in it now.
        roles: The logical ID of each role among them, by the role's name.
    """

    id: str
    changed: datetime
    members: set[str]
    roles: dict[str, str]


def stack_of(backend: AwsBackend) -> Stack | None:
    """Read the stack of the backend's state machine, or return None if CloudFormation did not create the machine.

    Raises:
        Refused: The stack is being deployed, or may yet roll back.
    """
    states, cloudformation = backend.client("stepfunctions"), backend.client("cloudformation")
    tags = states.list_tags_for_resource(resourceArn=backend.machine)["tags"]
    if not (id := next((tag["value"] for tag in tags if tag["key"] == STACK_TAG), None)):
        return None
    try:
        (stack,) = cloudformation.describe_stacks(StackName=id)["Stacks"]
    except ClientError as error:
        # CloudFormation forgets a stack 90 days after its deletion, and has no error code for a missing one.
        if code_of(error) != "ValidationError":
            raise
        return Stack(id, states.describe_state_machine(stateMachineArn=backend.machine)["creationDate"], set(), {})
    if not (status := stack["StackStatus"]).endswith("_COMPLETE"):
        raise Refused(f"the stack {stack['StackName']} is {status}, and may need any version; prune when it is done")
    changed = stack.get("DeletionTime") or stack.get("LastUpdatedTime") or stack["CreationTime"]
    if status == "DELETE_COMPLETE":
        return Stack(id, changed, set(), {})
    resources = pages(cloudformation, "list_stack_resources", "StackResourceSummaries", StackName=id)
    present = {each.get("PhysicalResourceId"): each for each in resources if each["ResourceStatus"] not in DELETED}
    roles = {
        name: each["LogicalResourceId"] for name, each in present.items() if each["ResourceType"] == "AWS::IAM::Role"
    }
    return Stack(id, changed, set(present), roles)


class Leftovers:
    """What a stack has left behind.

    Args:
        client: Gives the boto3 client of a service.
        stack: The saga's stack.
        released: What the saga's versions that are about to be removed use.
        needed: What its other versions use, the current one first. It is empty if the state machine itself goes.
        elsewhere: What all versions of the other sagas in the account and Region use.

    Attributes:
        kept: Why a resource that no run needs stays all the same. `removals` fills it in.
    """

    def __init__(
        self, client: Clients, stack: Stack, released: list[Uses], needed: list[Uses], elsewhere: list[Uses]
    ) -> None:
        self._client = client
        self._stack = stack
        self._released = released
        self._needed = needed
        self._staying = [*needed, *elsewhere]
        self.kept: dict[str, str] = {}

    def removals(self) -> list[Removal]:
        """List the resources that can be deleted."""
        functions = dict(self._unused_functions())
        old_versions = {arn for uses in self._released for arn in uses.own_functions}
        role_arns = {uses.role for uses in self._released}
        role_arns |= {found["Role"] for found in (*functions.values(), *self._configurations(old_versions))}
        roles = list(self._unused_roles(role_arns))
        return [
            *(Removal("inline policy", name) for name in self._unused_policies(roles)),
            *(Removal("role", name) for name in roles),
            *(Removal("function", arn) for arn in functions),
            *(Removal("log group", name) for name in self._unused_log_groups()),
        ]

    def _left_behind(self, kind: str) -> Iterator[tuple[str, str]]:
        """List the ARN and the name of each function or log group that was in the stack and is no longer."""
        for arn in sorted(tagged(self._client, kind, STACK_TAG, self._stack.id)):
            if (name := arn.split(":")[6]) not in self._stack.members:
                yield arn, name

    def _configurations(self, functions: Iterable[str]) -> Iterator[dict[str, Any]]:
        for arn in functions:
            with unless_gone():
                yield self._client("lambda").get_function_configuration(FunctionName=arn)

    @cached_property
    def _staying_functions(self) -> list[dict[str, Any]]:
        """The configuration of each Lambda version that stays. A version keeps the role and log group that it had."""
        return list(self._configurations({arn for uses in self._staying for arn in uses.own_functions}))

    def _unused_functions(self) -> Iterator[tuple[str, dict[str, Any]]]:
        called = {unqualified(arn) for uses in self._staying for arn in uses.functions}
        for arn, _ in self._left_behind("lambda:function"):
            for found in self._configurations({arn} - called):
                if found.get("Handler") != _HANDLER:
                    continue
                if self._client("lambda").list_aliases(FunctionName=arn)["Aliases"]:
                    self.kept[arn] = "has an alias"
                else:
                    yield arn, found

    def _unused_roles(self, arns: set[str]) -> Iterator[str]:
        candidates = {
            arn for arn in arns - {uses.role for uses in self._staying} if _name(arn) not in self._stack.members
        }
        if candidates:
            candidates -= {found["Role"] for found in (*self._staying_functions, *self._configurations(self.kept))}
        for role in sorted(map(_name, candidates)):
            with unless_gone():
                if self._is_own_role(role):
                    yield role
                else:
                    self.kept[role] = "this role is not tagged as stepsaga's"

    def _is_own_role(self, role: str) -> bool:
        return {"Key": ROLE_TAG, "Value": self._stack.id} in self._client("iam").list_role_tags(RoleName=role)["Tags"]

    def _unused_policies(self, removed_roles: list[str]) -> Iterator[str]:
        # A grant that names the state machine may be in a separate policy on any role of the stack.
        roles = self._stack.roles.keys() | {_name(uses.role) for uses in (*self._released, *self._needed)}
        for role in sorted(roles.difference(removed_roles)):
            with unless_gone():
                names = list(pages(self._client("iam"), "list_role_policies", "PolicyNames", RoleName=role))
                unused = [*self._unused_listed_policies(role, names), *self._unused_unlisted_policies(role, names)]
                yield from (f"{role}/{name}" for name in unused)

    @cached_property
    def _owners(self) -> set[str]:
        return {policy.owner for uses in (*self._released, *self._needed) for policy in uses.policies or ()}

    def _unused_listed_policies(self, role: str, names: list[str]) -> Iterator[str]:
        present = {policy for policy in map(PolicyName.parse, names) if policy and policy.owner in self._owners}
        listed = {policy for uses in self._needed for policy in uses.policies or ()}
        # Each revert adds a copy of a policy, and only one of equal copies is kept. So where a listed policy is gone,
        # another with its purpose may be standing in for it.
        replaced = {policy.purpose for policy in listed - present}
        may_need_any = any(uses.policies is None for uses in self._needed)
        wanted = {policy for policy in present if may_need_any or policy in listed or policy.purpose in replaced}
        yield from map(str, sorted(present - wanted))

        current = (self._needed[0].policies or ()) if self._needed else ()
        copies, documents = Counter(policy.purpose for policy in wanted), set()
        for policy in sorted(wanted, key=lambda policy: (policy not in current, policy)):
            if copies[policy.purpose] > 1:
                found = self._client("iam").get_role_policy(RoleName=role, PolicyName=str(policy))
                if (document := (policy.purpose, json.dumps(found["PolicyDocument"], sort_keys=True))) in documents:
                    yield str(policy)
                documents.add(document)

    def _unused_unlisted_policies(self, role: str, names: list[str]) -> list[str]:
        path = _MACHINE_ROLE.fullmatch(self._stack.roles.get(role, ""))
        users = [uses for uses in self._staying if _name(uses.role) == role]
        if not path or not users or any(uses.policies is None for uses in users):
            return []
        found = [name for name in names if re.fullmatch(path[1] + _UNLISTED_POLICY, name)]
        return found if found and self._is_own_role(role) else []

    def _unused_log_groups(self) -> Iterator[str]:
        for _, name in self._left_behind("logs:log-group"):
            if not name.startswith(f"{LOG_PREFIX}/"):
                continue
            if any(found.get("LoggingConfig", {}).get("LogGroup") == name for found in self._staying_functions):
                continue
            with unless_gone():
                # A page may be empty before the search is over, so only a last page proves that there is nothing.
                page = self._client("logs").filter_log_events(logGroupName=name, limit=1)
                if page["events"] or page.get("nextToken"):
                    self.kept[name] = "this log group may hold events that have not expired"
                else:
                    yield name


def _name(role_arn: str) -> str:
    return role_arn.rpartition("/")[2]
