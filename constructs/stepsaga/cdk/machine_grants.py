"""The `grant_*` methods of `SagaMachine`, and the proxy functions behind the narrow ones."""

from collections.abc import Sequence
from functools import reduce

from aws_cdk import aws_iam as iam

from stepsaga.cdk import proxies
from stepsaga.cdk.machine_base import MachineBase
from stepsaga.cdk.permissions import Permission
from stepsaga.journal.host import ProxyKind


def _as_one(grants: Sequence[iam.Grant]) -> iam.Grant:
    """Combine grants for the user. It takes a call to CDK for each, so those that nobody reads are left apart."""
    return reduce(iam.Grant.combine, grants)


class MachineGrants(MachineBase):
    """The part of `SagaMachine` that lets others start, read, answer and operate runs."""

    def grant_start(self, grantee: iam.IGrantable) -> iam.Grant:
        """Allow `SagaClient.start`, `status` and `wait`, and starting the state machine directly.

        Args:
            grantee: The role, function or user. It can begin runs and read them, and cannot change one.
        """
        if self._grants.has_journal(grantee):
            return _as_one(self._grant_directly("start", grantee))
        return self._grant_by_proxy("start", grantee, [*self._on_data.read_values, *self._on_machine.start])

    def grant_read(self, grantee: iam.IGrantable) -> iam.Grant:
        """Allow `SagaClient.status`, `wait` and `list`.

        Args:
            grantee: The role, function or user.
        """
        data, machine = self._on_data, self._on_machine
        permissions = [*data.read, *data.list_runs, *machine.describe, *machine.describe_executions]
        return _as_one(self._grants.add_without_cycle(grantee, permissions))

    def grant_reply(self, grantee: iam.IGrantable) -> iam.Grant:
        """Allow `SagaClient.reply` and `reject`, including starting the execution that compensates a late reply.

        Args:
            grantee: The role, function or user. It can answer a step whose token it has, and cannot read any run.
        """
        if self._grants.has_journal(grantee):
            return _as_one(self._grant_directly("reply", grantee))
        return self._grant_by_proxy("reply", grantee, [])

    def grant_signal(self, grantee: iam.IGrantable) -> iam.Grant:
        """Allow `SagaClient.signal`.

        Args:
            grantee: The role, function or user. It can send any run the signals that it receives, and cannot read one.
        """
        if self._grants.has_journal(grantee):
            return _as_one(self._grant_directly("signal", grantee))
        return self._grant_by_proxy("signal", grantee, [])

    def grant_operate(self, grantee: iam.IGrantable) -> iam.Grant:
        """Allow everything that `SagaClient` does, consuming dead letters, and finding the saga by its name.

        Args:
            grantee: The role, function or user. It gets write access to all of this saga's runs.
        """
        data, machine = self._on_data, self._on_machine
        on_data = [*data.read_write, *data.list_runs, *data.erase, *data.consume_dead_letters]
        on_machine = [*machine.start, *machine.recover, *machine.describe_executions, *machine.find_by_name]
        return _as_one(self._grants.add_without_cycle(grantee, [*on_data, *on_machine]))

    def _grant_directly(self, kind: ProxyKind, grantee: iam.IGrantable) -> list[iam.Grant]:
        """Let one of our own functions start or answer runs by writing the journal itself."""
        machine = self._on_machine
        on_machine = [*machine.describe, *machine.start] if kind == "start" else machine.recover
        return self._grants.add_without_cycle(grantee, [*self._on_data.read_write, *on_machine])

    def _grant_by_proxy(self, kind: ProxyKind, grantee: iam.IGrantable, besides: Sequence[Permission]) -> iam.Grant:
        """Let a grantee invoke a proxy function, which is created for the first one."""
        if kind not in self._proxies:
            function = self._proxies[kind] = self._add_function(
                self,
                f"{kind.title()}Proxy",
                proxies.HANDLERS[kind],
                proxies.TIMEOUT,
                self._settings.for_built_in("proxy"),
                environment=self._client_environment,
                function_name=proxies.announce(self, self.state_machine, kind),
            )
            self._grant_directly(kind, function)
            self._grants.add_without_cycle(function, self._on_data.read_uploads)
        invoke = Permission(["lambda:InvokeFunction"], [self._proxies[kind].function_arn])
        on_machine = [*self._on_machine.describe, *self._on_machine.find_proxies]
        return _as_one(self._grants.add_without_cycle(grantee, [invoke, *on_machine, *self._on_data.upload, *besides]))
