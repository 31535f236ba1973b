"""Local stack: roles, and whether their policies allow a request."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

from stepsaga.local.stack.demands import JUDGED, Demand
from stepsaga.local.stack.template import UNKNOWN, Resource, Templates

_RESOURCE_POLICIES = ("AWS::SQS::QueuePolicy", "AWS::S3::BucketPolicy", "AWS::SNS::TopicPolicy")
_STRING_TESTS = re.compile(r"(ForAllValues:|ForAnyValue:)?String(Not)?(Equals|Like)(IfExists)?")


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _matcher(patterns: Iterable[str], flags: int = 0) -> re.Pattern[str]:
    wild = (re.escape(UNKNOWN.sub("*", text)).replace(r"\*", ".*").replace(r"\?", ".") for text in patterns)
    return re.compile("|".join(wild), flags | re.DOTALL)


class Grant(NamedTuple):
    """One action of one Allow statement."""

    action: str
    resources: tuple[str, ...]


class Statement:
    def __init__(self, body: dict[str, Any]) -> None:
        self.allows = body["Effect"] == "Allow"
        self.actions = listed(body.get("Action"))
        self.resources = tuple(listed(body.get("Resource")))
        self.body = body
        self._actions = _matcher(self.actions or listed(body.get("NotAction")), re.IGNORECASE)
        self._resources = _matcher(self.resources or listed(body.get("NotResource")))
        self._conditions = [
            (operator, key.lower(), [str(value) for value in listed(values)])
            for operator, tests in body.get("Condition", {}).items()
            for key, values in tests.items()
        ]

    def covers(self, action: str, resource: str | None) -> bool:
        if bool(self._actions.fullmatch(action)) == ("NotAction" in self.body):
            return False
        if resource is None:
            return self.allows or self.resources == ("*",)
        return bool(self._resources.fullmatch(resource)) != ("NotResource" in self.body)

    def holds_for(self, subject: str | None) -> bool:
        """A condition that cannot be judged here counts in the caller's favour."""
        return all(
            _holds(operator, values, subject) if key in JUDGED else self.allows
            for operator, key, values in self._conditions
        )

    def grants_for(self, action: str) -> list[Grant]:
        return [Grant(own, self.resources) for own in self.actions if _matcher([own], re.IGNORECASE).fullmatch(action)]


@cache
def _like(*patterns: str) -> re.Pattern[str]:
    return _matcher(patterns)


def _holds(operator: str, values: list[str], key: str | None) -> bool:
    if operator == "Null":
        return (key is None) == (values[0].lower() == "true")
    if not (test := _STRING_TESTS.fullmatch(operator)):
        return False
    quantifier, negated, kind, if_exists = test.groups()
    if key is None:
        # ForAllValues holds for a request without keys, which is how such a policy lets a Scan through.
        return quantifier == "ForAllValues:" or bool(if_exists) or (bool(negated) and not quantifier)
    return (key in values if kind == "Equals" else bool(_like(*values).fullmatch(key))) != bool(negated)


@dataclass(eq=False)
class Role:
    """A role or a user of the app. `managed` has the ARNs of attached policies that the app does not define."""

    name: str
    statements: list[Statement] = field(default_factory=list)
    managed: list[str] = field(default_factory=list)
    used: set[Grant] = field(default_factory=set)
    _covering: dict[tuple[str, str | None], list[tuple[Statement, list[Grant]]]] = field(
        default_factory=dict, init=False
    )

    def refusal(self, demand: Demand) -> str | None:
        """Why IAM would refuse, if it would."""
        action, resource, key = demand
        covering = self._covering.get((action, resource))
        if covering is None:
            if len(self._covering) > 1000:  # Each S3 key is a resource of its own.
                self._covering.clear()
            covering = [(own, own.grants_for(action)) for own in self.statements if own.covers(action, resource)]
            self._covering[action, resource] = covering
        allowed = False
        for statement, grants in covering:
            if statement.holds_for(key):
                if not statement.allows:
                    return "a Deny statement forbids it"
                allowed = True
                self.used.update(grants)
        if allowed or any(own.allows and own.covers(action, resource) for own in self._from_aws):
            return None
        if any(statement.allows for statement, _ in covering):
            return (
                f"its grant does not cover the {'source' if action.startswith('events:') else 'partition key'} {key!r}"
            )
        return "no policy allows it"

    @cached_property
    def _from_aws(self) -> list[Statement]:
        return [Statement(body) for arn in self.managed for body in _managed_policy(arn)]

    def unused(self) -> list[Grant]:
        grants = (Grant(action, own.resources) for own in self.statements if own.allows for action in own.actions)
        return [grant for grant in grants if grant not in self.used]


@cache
def _aws_policies() -> Any:
    from moto.iam.aws_managed_policies import aws_managed_policies_data  # Megabytes, and seldom needed.

    return json.loads(aws_managed_policies_data)


def _managed_policy(arn: str) -> list[dict[str, Any]]:
    if ":iam::aws:policy/" not in arn:
        return [{"Effect": "Allow", "Action": "*", "Resource": "*"}]  # Imported, so it may allow anything.
    return listed(_aws_policies().get(arn.rpartition("/")[2], {}).get("Document", {}).get("Statement"))


def roles_of(templates: Templates) -> dict[str, Role]:
    """By ARN. A role that the app only imports is absent, because its other policies are unknown."""
    policies = {policy.ref: policy for policy in templates.of_type("AWS::IAM::Policy", "AWS::IAM::ManagedPolicy")}
    attached: dict[str, list[dict[str, Any]]] = {}
    for policy in policies.values():
        for name in policy.get("Roles", []) + policy.get("Users", []):
            attached.setdefault(name, []).extend(_statements(policy))
    for policy in templates.of_type(*_RESOURCE_POLICIES):
        for statement in _statements(policy):
            principal = statement.get("Principal", {})
            for arn in listed(principal if principal == "*" else principal.get("AWS")):
                attached.setdefault(arn, []).append(statement)

    def bodies(owner: Resource) -> Iterator[dict[str, Any]]:
        yield from (
            body for inline in owner.get("Policies", []) for body in listed(inline["PolicyDocument"]["Statement"])
        )
        yield from (body for name in (owner.name, owner.arn) for body in attached.get(name, ()))
        yield from (body for body in attached.get("*", ()) if "Condition" not in body)
        for arn in policies.keys() & owner.get("ManagedPolicyArns", []):
            yield from _statements(policies[arn])

    return {
        owner.arn: Role(
            owner.name,
            [Statement(body) for body in bodies(owner)],
            [arn for arn in owner.get("ManagedPolicyArns", []) if arn not in policies],
        )
        for owner in templates.of_type("AWS::IAM::Role", "AWS::IAM::User")
    }


def _statements(policy: Resource) -> list[dict[str, Any]]:
    return listed(policy.get("PolicyDocument")["Statement"])
