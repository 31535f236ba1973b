"""Lets CloudWatch alarms publish to the user's SNS topic. An alarm that may not publish fails without a sign."""

from collections.abc import Iterator

import jsii
from aws_cdk import Annotations, Aspects, Aws, IAspect, Stack
from aws_cdk import aws_iam as iam
from aws_cdk import aws_sns as sns
from constructs import IConstruct

from stepsaga.cfn.intrinsics import SymbolicResolver

_CLOUDWATCH = "cloudwatch.amazonaws.com"


def topic_problems(topic: sns.ITopic | None) -> Iterator[str]:
    """Report a topic that no alarm could publish to."""
    if topic and (key := topic.master_key):
        arn = SymbolicResolver().resolve(Stack.of(key).resolve(key.key_arn))
        if arn.endswith(":alias/aws/sns"):
            yield (
                "alarm_topic= is encrypted with the key alias/aws/sns, which CloudWatch cannot be allowed to use; "
                "give the topic a kms.Key of your own"
            )


def allow_alarms(scope: IConstruct, topic: sns.ITopic) -> None:
    """Allow the account's alarms to publish to a topic and to use its key. `scope` gets a warning if that fails."""
    Aspects.of(topic).add(_AllowInTopicPolicy(topic))
    if key := topic.master_key:
        statement = _for_alarms(["kms:Decrypt", "kms:GenerateDataKey*"], "*")
        if not key.add_to_resource_policy(statement).statement_added:
            Annotations.of(scope).add_warning_v2(
                "stepsaga:alarmTopicKey",
                f"The key of alarm_topic= is imported. Alarms are not delivered unless its policy allows {_CLOUDWATCH} "
                "kms:Decrypt and kms:GenerateDataKey*. If it does, acknowledge this warning.",
            )


def _for_alarms(actions: list[str], resource: str) -> iam.PolicyStatement:
    # The alarms' ARNs would make the topic's stack depend on the saga's, which already depends on it.
    return iam.PolicyStatement(
        principals=[iam.ServicePrincipal(_CLOUDWATCH)],
        actions=actions,
        resources=[resource],
        conditions={"StringEquals": {"aws:SourceAccount": Aws.ACCOUNT_ID}},
    )


@jsii.implements(IAspect)
class _AllowInTopicPolicy:
    """Adds to the topic's policy, if it has one by the time of synthesis, for example because of `enforce_ssl`.

    Any policy replaces SNS's default one, which allows alarms. So creating a policy for a topic that has none is not
    needed, and would lock out the topic's other publishers.
    """

    def __init__(self, topic: sns.ITopic) -> None:
        self._topic = topic

    def visit(self, node: IConstruct) -> None:
        if isinstance(node, sns.TopicPolicy):
            self._topic.add_to_resource_policy(_for_alarms(["sns:Publish"], self._topic.topic_arn))
