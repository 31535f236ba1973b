"""Preflight: compares two templates, and says in words which resources and permissions the new one takes away."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from stepsaga.cfn.iam import IDENTITY_POLICY_TYPES, IdentityPolicies, Permission
from stepsaga.cfn.intrinsics import SymbolicResolver, referenced_names
from stepsaga.cli.preflight.stacks import Resources, StackChange

# A change to one of these properties makes CloudFormation create a new resource and remove the old one.
_REPLACED_BY = {
    "AWS::DynamoDB::GlobalTable": ("TableName", "KeySchema"),
    "AWS::DynamoDB::Table": ("TableName", "KeySchema"),
    "AWS::IAM::Role": ("RoleName", "Path"),
    "AWS::Lambda::Alias": ("FunctionName", "Name"),
    "AWS::Lambda::Function": ("FunctionName", "PackageType"),
    "AWS::Lambda::Version": ("FunctionName", "CodeSha256", "Description"),
    "AWS::S3::Bucket": ("BucketName",),
    "AWS::SQS::Queue": ("QueueName", "FifoQueue"),
    "AWS::StepFunctions::StateMachine": ("StateMachineName", "StateMachineType"),
    "AWS::StepFunctions::StateMachineVersion": ("StateMachineArn", "StateMachineRevisionId", "Description"),
}
# Open runs can go on using these types after they have left the stack, if they are retained. That is not true of a
# retained table or state machine, because the watchdog then looks only at the new one.
_USABLE_IF_RETAINED = ("AWS::Lambda::", "AWS::IAM::", "AWS::StepFunctions::StateMachineVersion")
_RETAINED = ("Retain", "RetainExceptOnCreate")

_resolve = SymbolicResolver().resolve


class _RoleAccess(NamedTuple):
    """What one template says about a role."""

    allowed: list[Permission]
    denied: list[Permission]
    external_policies: set[str]


def losses(change: StackChange, logical_id: str) -> Iterator[str]:
    """Describe what a run that uses a resource would lose: the resource, its role, or a permission of that role.

    Args:
        change: The change to the stack that holds the resource.
        logical_id: The resource's logical ID in the deployed template.
    """
    if removal := _removal(change, logical_id):
        yield removal
    properties = change.before[logical_id].get("Properties", {})
    match properties.get("Role") or properties.get("RoleArn"):
        # A published version keeps the role that it had, whichever one the new template gives the resource.
        case {"Fn::GetAtt": [str(role), "Arn"]} if role in change.before:
            if removal := _removal(change, role):
                yield removal
            else:
                yield from _lost_permissions(change, role)


def _removal(change: StackChange, name: str, usable_if_retained: tuple[str, ...] = _USABLE_IF_RETAINED) -> str | None:
    """Describe how the deploy removes or replaces a resource, or return None if runs can still use it afterwards."""
    before, after = change.before[name], change.after.get(name)
    kind = before["Type"]
    if after is None or after["Type"] != kind:
        verb, policy = "removes", before.get("DeletionPolicy")
    elif any(_property(before, key) != _property(after, key) for key in _REPLACED_BY.get(kind, ())):
        verb, policy = "replaces", after.get("UpdateReplacePolicy")
    else:
        return None
    return None if policy in _RETAINED and kind.startswith(usable_if_retained) else f"{verb} {name} ({kind})"


def _lost_permissions(change: StackChange, role: str) -> Iterator[str]:
    # A role or a policy that is retained goes on granting what it did.
    retained = {name: each for name, each in change.before.items() if each.get("DeletionPolicy") in _RETAINED}
    before, after = _access(change.before, role), _access(retained | change.after, role)
    still_allowed, newly_denied = set(after.allowed), set(after.denied) - set(before.denied)
    lost_actions: dict[str, list[str]] = {}
    for permission in dict.fromkeys(before.allowed):
        kept = permission in still_allowed or any(other.includes(permission) for other in still_allowed)
        if not kept or any(denial.matches(permission) or permission.matches(denial) for denial in newly_denied):
            lost_actions.setdefault(permission.resource, []).append(permission.action)
        # A permission on a resource shows that the role's code uses it, so losing the resource is a loss too.
        for name in change.before.keys() & referenced_names(permission.resource):
            if removal := _removal(change, name, usable_if_retained=(change.before[name]["Type"],)):
                yield removal
    for resource, actions in lost_actions.items():
        yield f"takes {', '.join(dict.fromkeys(actions))} on {resource} from {role}"
    for policy in sorted(before.external_policies - after.external_policies):
        yield f"detaches {policy} from {role}"


def _access(resources: Resources, role: str) -> _RoleAccess:
    policies = IdentityPolicies(
        {
            _resolve({"Ref": name}): _resolve(resource.get("Properties", {}))
            for name, resource in resources.items()
            if resource["Type"] in IDENTITY_POLICY_TYPES
        }
    )
    properties = _resolve(resources[role].get("Properties", {}))
    access = _RoleAccess([], [], set(policies.external(properties)))
    for statement in policies.statements(_resolve({"Ref": role}), properties):
        (access.allowed if statement.allows else access.denied).extend(statement.permissions())
    return access


def _property(resource: dict[str, Any], name: str) -> Any:
    return resource.get("Properties", {}).get(name)
