"""Template reading: IAM policy statements, the roles that they are attached to, and what they match.

The local stack asks whether a statement applies to a request. Preflight asks whether one permission includes another.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from stepsaga.cfn.template import UNKNOWN

IDENTITY_POLICY_TYPES = ("AWS::IAM::Policy", "AWS::IAM::ManagedPolicy", "AWS::IAM::RolePolicy", "AWS::IAM::UserPolicy")

_EVALUATED_CONDITION_KEYS = ("dynamodb:leadingkeys", "events:source")
_STRING_OPERATOR = re.compile(r"(ForAllValues:|ForAnyValue:)?String(Not)?(Equals|Like)(IfExists)?")


def as_list(value: Any) -> list[Any]:
    """Return a policy element as a list.

    Args:
        value: A list, a single value, which IAM accepts in place of a list, or None for a missing element.
    """
    return value if isinstance(value, list) else [] if value is None else [value]


@lru_cache(maxsize=4096)
def _wildcards(*patterns: str, ignore_case: bool = False) -> re.Pattern[str]:
    """Compile patterns with IAM's `*` and `?`. A value that only a deploy knows matches anything."""
    expressions = (re.escape(UNKNOWN.sub("*", text)).replace(r"\*", ".*").replace(r"\?", ".") for text in patterns)
    return re.compile("|".join(expressions), re.DOTALL | (re.IGNORECASE if ignore_case else 0))


def action_matches(action: str, *patterns: str) -> bool:
    """Say whether an action matches any of the patterns. IAM ignores case in actions, though not in resources.

    Args:
        action: An action such as "dynamodb:PutItem".
        *patterns: Actions from a statement, which may have wildcards.
    """
    return bool(_wildcards(*patterns, ignore_case=True).fullmatch(action))


class IamRequest(NamedTuple):
    """One question that IAM is asked. A single API call may raise several.

    Attributes:
        action: The IAM action.
        resource: The resource's ARN, or None if we cannot tell it, in which case only the action is checked.
        condition_value: The item's partition key or the event's source. The condition keys `dynamodb:LeadingKeys` and
            `events:source` are compared with it.
    """

    action: str
    resource: str | None
    condition_value: str | None = None


class Permission(NamedTuple):
    """One action on one resource, taken from a statement. Both may have wildcards.

    Attributes:
        action: The action, as the statement writes it.
        resource: The resource, as the statement writes it.
        restrictions: The statement's `Condition`, `NotAction` and `NotResource` as JSON, or "" if it has none.
    """

    action: str
    resource: str
    restrictions: str

    def matches(self, other: Permission) -> bool:
        """Say whether this permission's action and resource match the other's, whatever their restrictions.

        Args:
            other: The permission whose action and resource are matched against this one's patterns.
        """
        return action_matches(other.action, self.action) and bool(_wildcards(self.resource).fullmatch(other.resource))

    def includes(self, other: Permission) -> bool:
        """Say whether this permission allows all that the other does. Restrictions must be absent or the same.

        Args:
            other: The permission that may be the narrower one.
        """
        return self.restrictions in ("", other.restrictions) and self.matches(other)


class Statement:
    """One statement of a policy.

    Args:
        body: The statement's JSON, with its intrinsic functions resolved.
    """

    def __init__(self, body: dict[str, Any]) -> None:
        self.body = body
        self.allows = body["Effect"] == "Allow"
        self.actions: list[str] = as_list(body.get("Action"))
        self.resources: tuple[str, ...] = tuple(as_list(body.get("Resource")))

    def covers(self, action: str, resource: str | None) -> bool:
        """Say whether the statement is about this action and resource, leaving its conditions aside.

        Args:
            action: The request's action.
            resource: The request's resource. If it is None, any Allow covers it, but only a Deny on "*" does.
        """
        if action_matches(action, *(self.actions or as_list(self.body.get("NotAction")))) == ("NotAction" in self.body):
            return False
        if resource is None:
            return self.allows or self.resources == ("*",)
        patterns = self.resources or as_list(self.body.get("NotResource"))
        return bool(_wildcards(*patterns).fullmatch(resource)) != ("NotResource" in self.body)

    def conditions_hold(self, value: str | None) -> bool:
        """Say whether the statement's conditions hold. One that we cannot evaluate counts in the caller's favour.

        Args:
            value: The request's `condition_value`.
        """
        return all(
            _condition_holds(operator, expected, value) if key in _EVALUATED_CONDITION_KEYS else self.allows
            for operator, key, expected in self._conditions
        )

    def permissions(self) -> Iterator[Permission]:
        """List each pair of an action and a resource that the statement allows or denies."""
        # `NotAction` and `NotResource` are read as "*" with a restriction, since they narrow it as a condition does.
        limits = {key: self.body[key] for key in ("Condition", "NotAction", "NotResource") if key in self.body}
        restrictions = json.dumps(limits, sort_keys=True) if limits else ""
        for action in self.actions or ["*"]:
            for resource in self.resources or ["*"]:
                yield Permission(action, resource, restrictions)

    @cached_property
    def _conditions(self) -> list[tuple[str, str, list[str]]]:
        return [
            (operator, key.lower(), [str(value) for value in as_list(values)])
            for operator, tests in self.body.get("Condition", {}).items()
            for key, values in tests.items()
        ]


def _condition_holds(operator: str, expected: list[str], value: str | None) -> bool:
    if operator == "Null":
        return (value is None) == (expected[0].lower() == "true")
    if not (parts := _STRING_OPERATOR.fullmatch(operator)):
        return False
    quantifier, negated, comparison, if_exists = parts.groups()
    if value is None:
        # ForAllValues holds for a request without keys, which is how such a policy lets a Scan through.
        return quantifier == "ForAllValues:" or bool(if_exists) or (bool(negated) and not quantifier)
    found = value in expected if comparison == "Equals" else bool(_wildcards(*expected).fullmatch(value))
    return found != bool(negated)


def statements_in(policy: Any) -> list[Statement]:
    """List the statements of a policy. Parts that could not be resolved, and so are text, are left out.

    Args:
        policy: The resolved properties of a policy resource, or one entry of a role's `Policies`.
    """
    match policy:
        case {"PolicyDocument": {"Statement": statements}}:
            return [Statement(body) for body in as_list(statements) if isinstance(body, dict)]
    return []


class IdentityPolicies:
    """Finds the policies that apply to a role or a user.

    Args:
        policies: The resolved properties of each resource of the `IDENTITY_POLICY_TYPES`, by what `Ref` gives for it.
    """

    def __init__(self, policies: Mapping[str, Mapping[str, Any]]) -> None:
        self._policies = policies
        self._by_identity: defaultdict[str, list[Mapping[str, Any]]] = defaultdict(list)
        for policy in policies.values():
            for key in ("Roles", "Users", "RoleName", "UserName"):
                for name in as_list(policy.get(key)):
                    self._by_identity[name].append(policy)

    def statements(self, name: str, properties: Mapping[str, Any]) -> list[Statement]:
        """List the statements of an identity's inline policies and of the known policies that are attached to it.

        Args:
            name: What `Ref` gives for the role or the user.
            properties: Its resolved properties.
        """
        managed = [self._policies[arn] for arn in as_list(properties.get("ManagedPolicyArns")) if arn in self._policies]
        policies = (*as_list(properties.get("Policies")), *self._by_identity.get(name, ()), *managed)
        return [statement for policy in policies for statement in statements_in(policy)]

    def external(self, properties: Mapping[str, Any]) -> list[str]:
        """List the ARNs of an identity's managed policies that are defined elsewhere, such as those of AWS.

        Args:
            properties: The resolved properties of the role or the user.
        """
        return [arn for arn in as_list(properties.get("ManagedPolicyArns")) if arn not in self._policies]
