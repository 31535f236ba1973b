"""Template reading: the account and Region that stacks are deployed to, and the ARNs and URLs that follow from them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AwsEnvironment:
    """An account and a Region.

    Args:
        account: The account's ID.
        region: The Region's name.
    """

    account: str
    region: str

    @property
    def partition(self) -> str:
        """The partition that the Region belongs to, as it appears in an ARN."""
        if self.region.startswith("cn-"):
            return "aws-cn"
        return "aws-us-gov" if self.region.startswith("us-gov") else "aws"

    def arn(self, service: str, resource: str) -> str:
        """Return the ARN of a regional resource.

        Args:
            service: The service's prefix, such as "dynamodb".
            resource: The part after the account, such as "table/orders".
        """
        return f"arn:{self.partition}:{service}:{self.region}:{self.account}:{resource}"

    def queue_url(self, name: str) -> str:
        """Return the URL of an SQS queue.

        Args:
            name: The queue's name.
        """
        return f"https://sqs.{self.region}.amazonaws.com/{self.account}/{name}"
