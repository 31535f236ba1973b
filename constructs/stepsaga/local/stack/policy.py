"""Local stack: the app's roles, and whether their policies allow a request."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

from stepsaga.cfn.iam import (
    IDENTITY_POLICY_TYPES,
    IamRequest,
    IdentityPolicies,
    Statement,
    action_matches,
    as_list,
    statements_in,
)
from stepsaga.cfn.template import AppTemplates

_RESOURCE_POLICY_TYPES = ("AWS::SQS::QueuePolicy", "AWS::S3::BucketPolicy", "AWS::SNS::TopicPolicy")
# Each S3 key is a resource of its own, so a role's cache of matching statements needs a bound.
_MAX_CACHED_REQUESTS = 1000


class Grant(NamedTuple):
    """One action of one Allow statement.

    Attributes:
        action: The action, as the statement writes it.
        resources: All resources of the statement.
    """

    action: str
    resources: tuple[str, ...]


@dataclass(eq=False)
class Role:
    """A role or a user that the app defines.

    Args:
        name: Its name.
        statements: The statements that the app's templates apply to it.
        managed: The ARNs of the attached policies that the app does not define.
        used: The grants that have allowed a request so far.
    """

    name: str
    statements: list[Statement] = field(default_factory=list)
    managed: list[str] = field(default_factory=list)
    used: set[Grant] = field(default_factory=set)
    _cache: dict[tuple[str, str | None], list[tuple[Statement, list[Grant]]]] = field(default_factory=dict, init=False)

    def refusal(self, request: IamRequest) -> str | None:
        """Return why IAM would refuse a request, or None if it would allow it. Grants that allow it count as used.

        Args:
            request: What IAM is asked.
        """
        action, resource, value = request
        covering = self._covering(action, resource)
        allowed = False
        for statement, grants in covering:
            if statement.conditions_hold(value):
                if not statement.allows:
                    return "a Deny statement forbids it"
                allowed = True
                self.used.update(grants)
        if allowed or any(managed.allows and managed.covers(action, resource) for managed in self._managed_statements):
            return None
        if any(statement.allows for statement, _ in covering):
            what = "source" if action.startswith("events:") else "partition key"
            return f"its grant does not cover the {what} {value!r}"
        return "no policy allows it"

    def unused(self) -> list[Grant]:
        """List the grants that no request has needed so far."""
        return [grant for each in self.statements if each.allows for grant in _grants(each) if grant not in self.used]

    def _covering(self, action: str, resource: str | None) -> list[tuple[Statement, list[Grant]]]:
        """List the statements about this action and resource, each with those of its grants that match the action."""
        covering = self._cache.get((action, resource))
        if covering is None:
            if len(self._cache) > _MAX_CACHED_REQUESTS:
                self._cache.clear()
            covering = self._cache[action, resource] = [
                (statement, [grant for grant in _grants(statement) if action_matches(action, grant.action)])
                for statement in self.statements
                if statement.covers(action, resource)
            ]
        return covering

    @cached_property
    def _managed_statements(self) -> list[Statement]:
        return [Statement(body) for arn in self.managed for body in _managed_policy(arn)]


def _grants(statement: Statement) -> list[Grant]:
    return [Grant(action, statement.resources) for action in statement.actions]


@cache
def _aws_managed_policies() -> Any:
    # The import is late because the module has megabytes of data and is seldom needed.
    from moto.iam.aws_managed_policies import aws_managed_policies_data

    return json.loads(aws_managed_policies_data)


def _managed_policy(arn: str) -> list[dict[str, Any]]:
    if ":iam::aws:policy/" not in arn:
        # We cannot read a customer managed policy that the app only imports, so it may allow anything.
        return [{"Effect": "Allow", "Action": "*", "Resource": "*"}]
    return as_list(_aws_managed_policies().get(arn.rpartition("/")[2], {}).get("Document", {}).get("Statement"))


def roles_of(templates: AppTemplates) -> dict[str, Role]:
    """Return the app's roles and users by ARN. Those that it only imports are absent, as their policies are unknown.

    Args:
        templates: The app's templates.
    """
    policies = IdentityPolicies({each.ref: each.properties for each in templates.of_type(*IDENTITY_POLICY_TYPES)})
    by_principal: defaultdict[str, list[Statement]] = defaultdict(list)
    for policy in templates.of_type(*_RESOURCE_POLICY_TYPES):
        for statement in statements_in(policy.properties):
            principal = statement.body.get("Principal", {})
            for arn in as_list(principal if principal == "*" else principal.get("AWS")):
                by_principal[arn].append(statement)
    # A statement for every principal that has a condition is meant for some callers, and we cannot tell which.
    for_everyone = [statement for statement in by_principal["*"] if "Condition" not in statement.body]

    roles = {}
    for identity in templates.of_type("AWS::IAM::Role", "AWS::IAM::User"):
        properties = identity.properties
        statements = [*policies.statements(identity.name, properties), *by_principal[identity.arn], *for_everyone]
        roles[identity.arn] = Role(identity.name, statements, policies.external(properties))
    return roles
