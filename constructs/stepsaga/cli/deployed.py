"""Command line: reaching a deployed saga, and writing commands that reach it the same way."""

import os
from dataclasses import dataclass
from typing import Any

import boto3

from stepsaga.cli.output import quoted
from stepsaga.client import SagaClient
from stepsaga.client.discovery import find_machine
from stepsaga.errors import SagaError
from stepsaga.journal.aws import AwsBackend


class Session:
    """A boto3 session whose clients all go to one endpoint, if one is given."""

    def __init__(self, profile: str | None, region: str | None, endpoint_url: str | None) -> None:
        # The AWS CLI and the CDK read AWS_REGION, and boto3 does not.
        self._session = boto3.Session(profile_name=profile, region_name=region or os.environ.get("AWS_REGION") or None)
        self._endpoint_url = endpoint_url

    def client(self, service: Any, **options: Any) -> Any:
        try:
            return self._session.client(service, endpoint_url=self._endpoint_url, **options)
        except ValueError as error:
            raise SagaError(f"{error}; check --endpoint-url and --region") from None


@dataclass(frozen=True)
class Deployed:
    client: SagaClient
    backend: AwsBackend
    name: str
    """As it was typed."""
    flags: tuple[str, ...] = ()

    def command(self, verb: str, *arguments: str, options: tuple[str, ...] = ()) -> str:
        """A line for a POSIX shell, in which a business key is only ever a business key."""
        given, flags = [self.name, *arguments], [*options, *self.flags]
        words = [*flags, "--", *given] if any(word.startswith("-") for word in given) else [*given, *flags]
        return " ".join(["stepsaga", verb, *map(quoted, words)])


def connect(saga: str, profile: str | None, region: str | None, endpoint_url: str | None) -> Deployed:
    """`saga` is a name, a state machine's ARN, or `module:name` to have the saga's own models check the data."""
    given = {"--profile": profile, "--region": region, "--endpoint-url": endpoint_url}
    flags = tuple(word for flag, value in given.items() if value for word in (flag, value))
    described = None
    if saga.startswith("arn:"):
        backend = AwsBackend(saga, Session(profile, "".join(saga.split(":")[3:4]), endpoint_url))
    else:
        if ":" in saga:
            from stepsaga.cli.target import load_target

            described = load_target(saga).saga
        session = Session(profile, region, endpoint_url)
        backend = AwsBackend(find_machine(described.name if described else saga, session), session)
    if backend.deployment.express == backend.machine:
        raise SagaError(f"{saga} is the Express machine; give the saga's name, or its Standard machine's ARN")
    return Deployed(SagaClient(backend, saga=described), backend, saga, flags)
