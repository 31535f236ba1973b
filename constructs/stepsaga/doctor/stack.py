"""Doctor: creates and deletes the throwaway stack."""

import json
from contextlib import suppress
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from stepsaga.doctor.template import Json, resources_in
from stepsaga.doctor.waiting import Inconclusive, wait_for
from stepsaga.journal.aws_errors import code_of

_DELETION_SECONDS = 600
_POLL_SECONDS = 2
# If the SDK has repeated a request whose answer was lost, these say that the first one went through.
_ALREADY_CREATED = ("AlreadyExistsException", "TokenAlreadyExistsException")


class ThrowawayStack:
    """One CloudFormation stack, which this object alone creates and deletes.

    Args:
        cloudformation: The boto3 client.
        name: A name that no other stack has.
        template: Its template.

    Attributes:
        left: What may exist in the account now, each as a type and a name. It is empty before `create`, and after
            a `delete` that succeeded.
    """

    def __init__(self, cloudformation: Any, name: str, template: Json) -> None:
        self._client = cloudformation
        self._name = name
        self._template = template
        self._resources = resources_in(template)
        self._itself = f"AWS::CloudFormation::Stack {name}"
        self.left: list[str] = []

    @property
    def contents(self) -> list[str]:
        """The stack and its resources, each as a type and a name."""
        return [self._itself, *self._resources.values()]

    def create(self, seconds: float) -> dict[str, str]:
        """Create the stack, and return its outputs. Raises Inconclusive if CloudFormation fails or is too slow.

        Args:
            seconds: How long to wait for it.
        """
        # This comes first, because a request that is interrupted or gets no answer may still have arrived.
        self.left = self.contents
        try:
            # A rollback would only delay the deletion, which follows in any case.
            self._client.create_stack(
                StackName=self._name,
                TemplateBody=json.dumps(self._template),
                Capabilities=["CAPABILITY_NAMED_IAM"],
                DisableRollback=True,
            )
        except ClientError as error:
            if code_of(error) not in _ALREADY_CREATED:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] < 500:
                    self.left = []
                raise

        def settled() -> Json | None:
            stack = self._describe()
            return stack if stack and stack["StackStatus"] != "CREATE_IN_PROGRESS" else None

        stack = wait_for("the stack to be created", settled, seconds, _POLL_SECONDS)
        if stack["StackStatus"] != "CREATE_COMPLETE":
            raise Inconclusive(f"the stack was not created: {self._first_failure('CREATE_FAILED', stack)}")
        return {output["OutputKey"]: output["OutputValue"] for output in stack["Outputs"]}

    def delete(self) -> None:
        """Delete the stack and wait until it is gone. If this raises anything, `left` says what remains."""
        if not self.left:
            return

        def settled() -> Json | None:
            stack = self._describe() or {"StackStatus": "DELETE_COMPLETE"}
            return stack if stack["StackStatus"] in ("DELETE_COMPLETE", "DELETE_FAILED") else None

        try:
            self._client.delete_stack(StackName=self._name)
            stack = wait_for("the stack to be deleted", settled, _DELETION_SECONDS, _POLL_SECONDS)
            if stack["StackStatus"] == "DELETE_FAILED":
                raise Inconclusive(self._first_failure("DELETE_FAILED", stack))
        except (Inconclusive, ClientError):
            # If AWS will not list the resources either, all of them may be left.
            with suppress(BotoCoreError, ClientError):
                self.left = [self._itself, *self._not_deleted()]
            raise
        self.left = []

    def _describe(self) -> Json | None:
        try:
            stack: Json = self._client.describe_stacks(StackName=self._name)["Stacks"][0]
        except ClientError as error:
            # CloudFormation has no more specific code for a stack that does not exist.
            if code_of(error) == "ValidationError":
                return None
            raise
        return stack

    def _not_deleted(self) -> list[str]:
        resources = self._client.describe_stack_resources(StackName=self._name)["StackResources"]
        return [self._resources[r["LogicalResourceId"]] for r in resources if r["ResourceStatus"] != "DELETE_COMPLETE"]

    def _first_failure(self, status: str, stack: Json) -> str:
        # Events are listed newest first, and the later failures are mostly resources that were cancelled.
        pages = self._client.get_paginator("describe_stack_events").paginate(StackName=self._name)
        failures = [event for event in pages.search("StackEvents[]") if event["ResourceStatus"] == status]
        if not failures:
            return f"its status is {stack['StackStatus']}"
        return f"{failures[-1]['LogicalResourceId']}: {failures[-1].get('ResourceStatusReason', status)}"
