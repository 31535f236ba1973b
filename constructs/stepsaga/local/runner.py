"""Local runs: the definition that CDK deploys, with the real handlers, on a simulator."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

from stepsaga.client import Run
from stepsaga.errors import SagaError
from stepsaga.journal.journal import Journal
from stepsaga.language.retry import Duration
from stepsaga.language.saga import Saga
from stepsaga.lazy import is_machine
from stepsaga.local.events import events_in
from stepsaga.local.release import release_of
from stepsaga.local.script import Script
from stepsaga.local.stubs import Stub
from stepsaga.local.world import World
from stepsaga.protocol.records import partition_of, run_id

if TYPE_CHECKING:
    from stepsaga.cdk import SagaMachine
    from stepsaga.local.stack.stack import LocalStack


class LocalRun(Run):
    """A run, and what the runner saw of it."""

    def __init__(self, world: World, key: str, unfired: list[str]) -> None:
        saga, journal = world.client.saga, Journal(world, world.deployment.at.saga, key)
        super().__init__(journal, world.deployment.outline, saga)
        if not journal.header.finished:
            _ = self._records  # A resume would change them.
        trace = world.release_trace(key) if journal.header.finished else world.trace(key)
        self.attempts = list(trace.attempts)
        self.executions = list(trace.executions)
        self.dead_letters = list(trace.dead_letters)
        self._changes = list(trace.changes)
        self.logs = list(trace.logs)
        self.transitions = sum(execution.transitions for execution in trace.executions)
        """States entered plus retries, over all of the run's executions."""
        self.unfired = unfired
        """The names in `fail` with a fault that the run never reached."""
        self._compensated = list(trace.compensated)

    @cached_property
    def events(self) -> list[dict[str, Any]]:
        """What the outbox holds, lifecycle events included: `source`, `type`, and the fields of the detail."""
        return events_in(self._changes)

    @cached_property
    def compensated(self) -> list[str]:
        return self._compensated or super().compensated


class LocalRunner:
    """Keeps its journal between runs. `seed` picks one of the orders in which things due at once can happen.

    Given a SagaMachine, it runs inside that machine's stack, on moto, until it is closed. See docs/local-stack.md.
    """

    world_class = World

    def __init__(
        self,
        saga: Saga | SagaMachine,
        *,
        stubs: Mapping[str, Stub] | None = None,
        express: bool = False,
        payloads: Literal["inline", "journal"] = "inline",
        seed: int | None = None,
        journal: Literal["memory", "dynamodb"] = "memory",
    ) -> None:
        if journal not in ("memory", "dynamodb"):
            raise SagaError(f"journal={journal!r} must be 'memory' or 'dynamodb'")
        self.world = self.world_class(stubs or {}, seed)
        self.client = self.world.client
        """Operates this runner's runs. They advance in `client.wait`, `advance` and `finish`."""
        self._express = express
        self._payloads = payloads
        self._on_dynamodb = journal == "dynamodb"
        self._releases = 0
        try:
            self.deploy(saga)
        except BaseException:
            self.close()
            raise

    @property
    def stack(self) -> LocalStack:
        """The machine's stack: `resolve`, `client_as`, `invoke` and `unused_grants`."""
        if self.world.stack is None:
            raise SagaError("this runner was given a Saga, which has no stack; give it the SagaMachine")
        return self.world.stack

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Drop whatever is still under way, and release moto and the environment."""
        self.world.close()

    def deploy(self, saga: Saga | SagaMachine) -> None:
        """Make another version of the saga the latest. Open runs stay pinned to theirs."""
        if not is_machine(saga) and not isinstance(saga, Saga):
            raise SagaError(f"LocalRunner takes a Saga or a SagaMachine, not {saga!r}")
        if self._releases and is_machine(saga) != bool(self.world.stack):
            raise SagaError("a runner deploys either Sagas or SagaMachines; give it the kind that it began with")
        if not isinstance(saga, Saga):
            self._deploy_machine(saga)
        elif self._on_dynamodb:
            raise SagaError("journal='dynamodb' needs a progress table; give the SagaMachine instead of the Saga")
        else:
            self.world.deploy(saga, release_of(saga, self._releases + 1, self._express, self._payloads))
        self._releases += 1

    def _deploy_machine(self, machine: SagaMachine) -> None:
        # These import boto3 and moto, which a plain Saga never needs.
        from stepsaga.local.stack.blueprint import blueprint_of
        from stepsaga.local.stack.stack import LocalStack

        if (self._express and not machine.express_machine) or self._payloads not in ("inline", machine.payloads):
            raise SagaError("a SagaMachine runs as it is deployed; set express= and payloads= on the machine")
        blueprint, world = blueprint_of(machine), self.world
        release = blueprint.release(self._releases + 1)
        world.stack = world.stack or LocalStack(world, blueprint, self._on_dynamodb)
        world.machine_path = machine.node.path
        world.stack.deploy(blueprint, release)
        world.deploy(machine.saga, release)

    def run(
        self,
        input: Any,
        *,
        fail: Mapping[str, Any] | None = None,
        replies: Mapping[str, Any] | None = None,
        key: str | None = None,
    ) -> LocalRun:
        """Run to the end. Raises InvalidInput or KeyConflict if the run cannot begin.

        `fail` maps an action's or a compensation's name, with `[n]` for one item, to an exception or a fault.
        `replies` maps a callback step's name to its reply, or to an exception that rejects it.
        """
        return self.finish(self.start(input, fail=fail, replies=replies, key=key))

    def start(
        self,
        input: Any,
        *,
        fail: Mapping[str, Any] | None = None,
        replies: Mapping[str, Any] | None = None,
        key: str | None = None,
    ) -> str:
        """Begin a run without letting time pass, and return its key. The faults last until `finish`."""
        script = Script(self.world.latest.compiled, fail, replies)
        key = self.client.start(input, key=key).key
        self.world.scripts[key] = script
        return key

    def advance(self, time: Duration) -> None:
        self.world.sleep(time.total_seconds() if isinstance(time, timedelta) else time)

    def finish(self, key: str) -> LocalRun:
        """Let time pass until nothing is left to happen, late calls included."""
        self.world.run()
        script = self.world.scripts.pop(run_id(key), None)
        return LocalRun(self.world, run_id(key), script.unfired() if script else [])

    def forget(self, key: str) -> None:
        """Drop a finished run's journal, so that memory stays flat and its key can be used again."""
        partition = partition_of(self.world.deployment.at.saga, run_id(key))
        if self._on_dynamodb:
            self.stack.table.forget(partition)
        self.world.memory.forget(partition)
        self.world.forgotten += 1
