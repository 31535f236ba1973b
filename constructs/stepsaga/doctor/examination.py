"""Doctor: one whole run. It creates the stack, tests each assumption, and deletes the stack whatever happens."""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from stepsaga.doctor import about_claims, about_data, about_errors
from stepsaga.doctor.assumption import Assumption, Finding, Verdict
from stepsaga.doctor.probes import Probes
from stepsaga.doctor.stack import ThrowawayStack
from stepsaga.doctor.template import template
from stepsaga.doctor.waiting import Inconclusive

ASSUMPTIONS = [*about_errors.ASSUMPTIONS, *about_claims.ASSUMPTIONS, *about_data.ASSUMPTIONS]

_CONFIG = Config(connect_timeout=10, read_timeout=30, retries={"mode": "standard"})
_OBSTACLES = (Inconclusive, BotoCoreError, ClientError)


@dataclass
class Report:
    """What a run of the doctor found.

    Args:
        account: The AWS account's ID.
        region: The Region.
        stack: The throwaway stack's name.
        findings: One for each assumption, including those that were not reached.
        stopped_by: What ended the tests early, or None.
        interrupted: Whether the user pressed Ctrl-C.
        left: What could not be removed or was not seen to go, each as a type and a name.
        left_because: Why that is left, or None.
    """

    account: str
    region: str
    stack: str
    findings: list[Finding] = field(default_factory=list)
    stopped_by: str | None = None
    interrupted: bool = False
    left: list[str] = field(default_factory=list)
    left_because: str | None = None


class Examination:
    """A run of the doctor. Creating this object asks AWS who the caller is, and changes nothing.

    Args:
        session: A boto3 session for the account and the Region.
        logs: Whether to test logging too. Step Functions may then add to the account's log delivery policy in
            CloudWatch Logs. Other services share that policy, so it is not changed back.

    Attributes:
        report: Filled in by `run`. Its `left` is right even if `run` raises an exception.
        contents: What `run` will create, each as a type and a name.
    """

    def __init__(self, session: Any, *, logs: bool = False) -> None:
        self._client = cache(lambda service: session.client(service, config=_CONFIG))
        self._assumptions = [*ASSUMPTIONS, about_data.ABOUT_LOGS] if logs else ASSUMPTIONS
        name = f"stepsaga-doctor-{secrets.token_hex(4)}"
        cloudformation = self._client("cloudformation")
        self._stack = ThrowawayStack(cloudformation, name, template(name, logs=logs))
        self.contents = self._stack.contents
        self.report = Report(
            self._client("sts").get_caller_identity()["Account"], cloudformation.meta.region_name, name
        )

    def run(self, seconds: float, tell: Callable[[str], None]) -> None:
        """Create the stack, test the assumptions and delete the stack. Ctrl-C goes straight to the deletion.

        Args:
            seconds: The time allowed for creating and testing. The deletion has ten minutes of its own.
            tell: Called with a line of progress.
        """
        report = self.report
        try:
            self._create_and_test(time.monotonic() + seconds, tell)
        except _OBSTACLES as error:
            report.stopped_by = str(error)
        except KeyboardInterrupt:
            report.stopped_by, report.interrupted = "the command was interrupted", True
        finally:
            self._delete(tell)
        unreached = self._assumptions[len(report.findings) :]
        report.findings += [_finding(assumption, Verdict.NOT_TESTED, "not reached") for assumption in unreached]

    def _create_and_test(self, deadline: float, tell: Callable[[str], None]) -> None:
        tell(f"Creating {self.report.stack}")
        machines = self._stack.create(deadline - time.monotonic())
        probes = Probes(self._client, self.report.stack, machines, deadline)
        probes.wait_until_ready()
        for assumption in self._assumptions:
            if time.monotonic() >= deadline:
                raise Inconclusive("the time ran out; allow more with --timeout")
            tell(f"Testing {assumption.name}")
            self.report.findings.append(examine(assumption, probes))

    def _delete(self, tell: Callable[[str], None]) -> None:
        report = self.report
        try:
            try:
                tell(f"Deleting {report.stack}")
            finally:
                # Printing fails if the terminal or the pipe has closed, and the stack must go even then.
                self._stack.delete()
        except _OBSTACLES as error:
            report.left_because = str(error)
        except KeyboardInterrupt:
            report.left_because, report.interrupted = "the wait for the deletion was interrupted", True
        finally:
            report.left = self._stack.left


def examine(assumption: Assumption, probes: Probes) -> Finding:
    """Test one assumption. An obstacle, such as a denied request, counts neither for it nor against it.

    Args:
        assumption: What to test.
        probes: The deployed stack.
    """
    try:
        held, seen = assumption.test(probes)
    except _OBSTACLES as error:
        return _finding(assumption, Verdict.NOT_TESTED, str(error))
    return _finding(assumption, Verdict.HELD if held else Verdict.DID_NOT_HOLD, seen)


def _finding(assumption: Assumption, verdict: Verdict, seen: str) -> Finding:
    return Finding(assumption.name, assumption.statement, assumption.promise, verdict, seen)
