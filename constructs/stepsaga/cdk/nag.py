"""Acknowledges the findings of cdk-nag's AwsSolutions pack that are part of the design, each with its reason."""

from collections.abc import Mapping

import jsii
from aws_cdk import Acknowledgment, Validations
from constructs import IConstruct, IValidation

from stepsaga.cdk.identity import stack_of
from stepsaga.cfn.intrinsics import SymbolicResolver

# Writes a CloudFormation value in the way that cdk-nag writes it in the id of a finding.
_as_in_finding_id = SymbolicResolver(reference="<{}>", export="{}").resolve


def acknowledge(scope: IConstruct, rule: str, reason: str) -> None:
    """Acknowledge a rule for everything under `scope`. This is a feature of CDK, so cdk-nag need not be installed."""
    acknowledge_all(scope, {rule: reason})


def acknowledge_all(scope: IConstruct, reasons: Mapping[str, str]) -> None:
    """Acknowledge several rules at once. `reasons` maps each rule to the reason for it."""
    rules = [Acknowledgment(id=f"AwsSolutions-{rule}", reason=reason) for rule, reason in reasons.items()]
    Validations.of(scope).acknowledge(*rules)


@jsii.implements(IValidation)
class WildcardAcknowledgments:
    """Acknowledges wildcards one ARN at a time, so that a wildcard in one of the user's own grants is still reported.

    Args:
        scope: The construct whose validation, during synthesis, acknowledges the ARNs once more in their final form.
    """

    def __init__(self, scope: IConstruct) -> None:
        self._reasons: dict[IConstruct, dict[str, str]] = {}
        self._acknowledged: set[tuple[IConstruct, str]] = set()
        scope.node.add_validation(self)

    def explain(self, scope: IConstruct, reasons: Mapping[str, str]) -> None:
        """Acknowledge wildcards in the policies under `scope`. `reasons` maps each ARN to the reason for it."""
        known = self._reasons.setdefault(scope, {})
        if new := {arn: reason for arn, reason in reasons.items() if arn not in known}:
            known.update(new)
            self._acknowledge(scope, new)

    def validate(self) -> list[str]:
        """Acknowledge every ARN again. One from another stack becomes an import only now, during synthesis."""
        for scope, reasons in self._reasons.items():
            self._acknowledge(scope, reasons)
        return []

    def _acknowledge(self, scope: IConstruct, reasons: Mapping[str, str]) -> None:
        new: dict[str, str] = {}
        for arn, reason in zip(
            map(_as_in_finding_id, stack_of(scope).resolve(list(reasons))), reasons.values(), strict=True
        ):
            if (scope, arn) not in self._acknowledged:
                self._acknowledged.add((scope, arn))
                new[f"IAM5[Resource::{arn}]"] = reason
        if new:
            acknowledge_all(scope, new)
