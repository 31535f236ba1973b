"""Command line: connects to a deployed saga, and builds suggested commands that connect to it in the same way."""

import os
from dataclasses import dataclass
from typing import Any

import boto3
from botocore.config import Config

from stepsaga.cli.output import quoted
from stepsaga.client import SagaClient
from stepsaga.client.discovery import find_machine
from stepsaga.errors import SagaError
from stepsaga.journal.aws import AwsBackend


class Session:
    """A boto3 session made from `--profile`, `--region` and `--endpoint-url`. The endpoint applies to every client."""

    def __init__(self, profile: str | None, region: str | None, endpoint_url: str | None) -> None:
        # The AWS CLI and the CDK read AWS_REGION, but boto3 does not.
        self._session = boto3.Session(profile_name=profile, region_name=region or os.environ.get("AWS_REGION") or None)
        self._endpoint_url = endpoint_url

    def client(self, service: Any, **options: Any) -> Any:
        if self._endpoint_url:
            # For StartSyncExecution, boto3 would put "sync-" before the host name that the user gave.
            options["config"] = Config(inject_host_prefix=False).merge(options.get("config") or Config())
        try:
            return self._session.client(service, endpoint_url=self._endpoint_url, **options)
        except ValueError as error:
            raise SagaError(f"{error}; check --endpoint-url and --region") from None


@dataclass(frozen=True)
class Deployed:
    """A connection to a deployed saga."""

    client: SagaClient
    backend: AwsBackend
    name: str
    """The SAGA argument as the user typed it."""
    flags: tuple[str, ...] = ()
    """The AWS options that the user gave, which every suggested command repeats."""

    def command(self, verb: str, *arguments: str, options: tuple[str, ...] = ()) -> str:
        """Return a `stepsaga` command for this saga that can be pasted into a POSIX shell.

        The arguments are quoted, and go after `--` if one begins with a dash, so that a business key is never read as
        shell syntax or as an option.
        """
        given, flags = [self.name, *arguments], [*options, *self.flags]
        words = [*flags, "--", *given] if any(word.startswith("-") for word in given) else [*given, *flags]
        return " ".join(["stepsaga", verb, *map(quoted, words)])


def connect(saga: str, profile: str | None, region: str | None, endpoint_url: str | None) -> Deployed:
    """Find a deployed saga and connect to it.

    Args:
        saga: The saga's name, its state machine's ARN, or `module:name`. With `module:name`, the saga's own models
            validate inputs and replies.
        profile: The AWS profile, or None for the default.
        region: The AWS Region, or None for the default. An ARN's own Region takes precedence.
        endpoint_url: A URL for every AWS request, or None for AWS's own endpoints.
    """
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
