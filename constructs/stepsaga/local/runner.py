"""Local runs: `LocalRunner`, which runs the definition that CDK deploys, with the real handlers, on a simulator."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from copy import deepcopy
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

from stepsaga.asl import Execution
from stepsaga.client import Run, SagaClient
from stepsaga.compiler import Compiled
from stepsaga.errors import SagaError
from stepsaga.journal import reruns
from stepsaga.journal.journal import Journal
from stepsaga.language.description import SagaDescription
from stepsaga.language.retry import Duration
from stepsaga.lazy import is_machine
from stepsaga.local import stand_ins
from stepsaga.local.backend import LocalBackend
from stepsaga.local.faults.injector import FaultInjector
from stepsaga.local.faults.run import FaultsGiven, Tally
from stepsaga.local.interceptors import ExecutionStart, Interceptor
from stepsaga.local.processes.programs import Program
from stepsaga.local.release import release_of
from stepsaga.local.storage import JournalDump, check_dump
from stepsaga.local.stubs import Stub
from stepsaga.local.surroundings import SurroundedBackend, Surroundings
from stepsaga.local.trace import Trace, events_in
from stepsaga.protocol.keys import key_and_number, numbered_id
from stepsaga.protocol.store import Item
from stepsaga.protocol.table_keys import HEADER, partition_of, run_id
from stepsaga.saga import Saga

if TYPE_CHECKING:
    from stepsaga.cdk import SagaMachine
    from stepsaga.local.stack.stack import LocalStack


class LocalRun(Run):
    """A run as the client shows it, together with what the runner saw of it. `run` and `finish` return one.

    Attributes:
        attempts: Every try at an action, a compensation, a probe or a stub, in the order in which they began.
        executions: The run's executions. Each recovery, cancel or resume starts another.
        transitions: How many states were entered or retried, over all of those executions.
        dead_letters: The letters that were sent because the run was stuck.
        logs: The lines that stepsaga's handlers logged.
        faults: The faults of `fail` that struck.
        unfired: The names in `fail`, and the faults of a scenario, that the run never reached.
        not_run: The existing Lambdas and tasks that were called but not run, each with what answered in its place:
            `stub` for your stub, or `default` for the one that does nothing.
    """

    def __init__(self, backend: LocalBackend, saga: SagaDescription | None, key: str, tally: Tally) -> None:
        journal = Journal(backend, backend.saga, key)
        super().__init__(journal, backend, saga)
        if not journal.header.finished:
            _ = self._records  # Read them now, since a resume would change them.
        trace = backend.take_trace(key) if journal.header.finished else backend.trace(key)
        self.attempts = list(trace.attempts)
        self.executions = list(trace.executions)
        self.transitions = sum(execution.transitions for execution in trace.executions)
        self.dead_letters = list(trace.dead_letters)
        self.logs = list(trace.logs)
        self.faults, self.unfired = tally
        self.not_run = stand_ins.not_run_in(self.attempts) if backend.stand_ins else {}
        self._changes = list(trace.changes)
        self._seen_compensated = list(trace.compensated)

    def __repr__(self) -> str:
        return super().__repr__()[:-1] + (f"; not run: {', '.join(self.not_run)}>" if self.not_run else ">")

    @cached_property
    def events(self) -> list[dict[str, Any]]:
        """What the outbox holds, lifecycle events included: `source`, `type`, and the fields of the detail."""
        return events_in(self._changes)

    @cached_property
    def compensated(self) -> list[str]:
        """The steps whose compensation ran, in that order."""
        seen = self._seen_compensated
        if seen and any(change.name == HEADER and change.old is None for change in self._changes):
            return seen
        # The run began before this trace did, so only the journal knows its earliest compensations.
        recorded = super().compensated
        return recorded[: max(len(recorded) - len(seen), 0)] + seen


class LocalRunner:
    """Runs a saga on this computer, on a virtual clock, and keeps its journal between runs.

    Args:
        saga: A Saga, or a SagaMachine. A machine runs inside its stack, on moto, until the runner is closed.
        stubs: For each external step or target by name, a function that takes its payload and returns its answer,
            or the `Command` or `NodeHandler` that runs its real code.
        express: Whether runs start on an Express machine, as on `SagaMachine`.
        payloads: `journal` keeps business data out of executions and dead letters, as on `SagaMachine`.
        seed: Picks another of the orders in which things that are due at once can happen.
        journal: `dynamodb` keeps a machine's journal on moto's progress table, and takes up the runs that are there.
        interceptors: They watch or change what happens. The first is the outermost, inside the faults of `fail=`.
        env: Environment variables for the saga's functions. They override those that the stack gives each function.
        allow_hosts: The names or IP addresses that the saga's functions may connect to, besides loopback.

    Attributes:
        client: A SagaClient for this runner's runs. They move on in `client.wait`, `advance` and `finish`.
        clock: The virtual clock. It has `now`, `spawn(function, delay)`, `inside` and, for its threads, `sleep`.
    """

    def __init__(
        self,
        saga: Saga | SagaMachine,
        *,
        stubs: Mapping[str, Stub | Program] | None = None,
        express: bool = False,
        payloads: Literal["inline", "journal"] = "inline",
        seed: int | None = None,
        journal: Literal["memory", "dynamodb"] = "memory",
        interceptors: Iterable[Interceptor] = (),
        env: Mapping[str, str] | None = None,
        allow_hosts: Iterable[str] = (),
    ) -> None:
        if journal not in ("memory", "dynamodb"):
            raise SagaError(f"journal={journal!r} must be 'memory' or 'dynamodb'")
        self.backend = SurroundedBackend(_saga_of(saga).name, stubs or {}, seed, Surroundings(env, allow_hosts))
        """This and `fault_injector` are for stepsaga's own packages. Tests use interceptors and the controls below."""
        self.client = SagaClient(self.backend)
        self.clock = self.backend.clock
        self.fault_injector = FaultInjector(self, self.backend)
        self._express = express
        self._payloads = payloads
        self._on_dynamodb = journal == "dynamodb"
        try:
            self.deploy(saga)
            self.intercept(*interceptors)
            self.backend.take_up_changes()
        except BaseException:
            self.close()
            raise

    @property
    def stack(self) -> LocalStack:
        """The machine's stack, with `resolve`, `client_as`, `invoke` and `unused_grants`."""
        if self.backend.stack is None:
            raise SagaError("this runner was given a Saga, which has no stack; give it the SagaMachine")
        return self.backend.stack

    @property
    def compiled(self) -> Compiled:
        """The compiler's output for the latest deploy."""
        return self.backend.versions.latest.compiled

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Drop whatever is still under way, and release moto and the environment."""
        self.backend.close()

    def run(
        self,
        input: Any,
        *,
        fail: FaultsGiven = None,
        replies: Mapping[str, Any] | None = None,
        key: str | None = None,
        again: bool = False,
        metadata: Mapping[str, Any] | None = None,
    ) -> LocalRun:
        """Run the saga until nothing is left to happen.

        Args:
            input: The run's input, as a model or as plain JSON.
            fail: The faults to inject. A dict maps the name of an action or a compensation, with `[n]` for one item,
                to an exception, a fault, or a list with one of those or None for each attempt. A scenario's id or
                its `faults`, from a report of `check`, repeat that scenario. A list may mix these forms.
            replies: For each callback step by name, its reply, or an exception that rejects it.
            key: The business key, for a saga that names none.
            again: As for `SagaClient.start`: begin another run if the last one under the key was compensated.
            metadata: As for `SagaClient.start`: what steps read as `ctx.metadata`.

        Raises:
            InvalidInput: The input does not fit the saga's model.
            KeyConflict: The business key belongs to a run with other input.
        """
        return self.finish(self.start(input, fail=fail, replies=replies, key=key, again=again, metadata=metadata))

    def start(
        self,
        input: Any,
        *,
        fail: FaultsGiven = None,
        replies: Mapping[str, Any] | None = None,
        key: str | None = None,
        again: bool = False,
        metadata: Mapping[str, Any] | None = None,
    ) -> str:
        """Begin a run without letting time pass, and return its key, or its id if the key has several runs.

        It takes the arguments of `run`. The faults and replies last until `finish`.
        """
        return self.fault_injector.start(input, key, fail, replies, again=again, metadata=metadata)

    def inject(self, key: str, *, fail: FaultsGiven = None, replies: Mapping[str, Any] | None = None) -> None:
        """Give faults and replies to a run that has already begun, such as one that you are about to resume.

        Args:
            key: The run's business key.
            fail: As for `run`. It replaces what the run was given before, and lasts until `finish`.
            replies: As for `run`.
        """
        self.fault_injector.inject(self.client.status(key), fail, replies)

    def advance(self, time: Duration) -> None:
        """Let some time pass.

        Args:
            time: Seconds, or a timedelta.
        """
        self.backend.sleep(time.total_seconds() if isinstance(time, timedelta) else time)

    def finish(self, key: object) -> LocalRun:
        """Let time pass until nothing is left to happen, late calls included, and lift the run's faults.

        Args:
            key: The business key of the run to return.
        """
        run = self._run_id(key)
        self.backend.run()
        finished = LocalRun(self.backend, self.client.saga, run, self.fault_injector.finish(run))
        if self.backend.warns_if_not_run and "default" in finished.not_run.values():
            warnings.warn(" ".join(stand_ins.describe(finished.not_run)), stand_ins.NotRunWarning, stacklevel=2)
        return finished

    def forget(self, key: object) -> None:
        """Delete the journals of a key's finished runs, so that memory stays flat and the key can be used again.

        Args:
            key: The run's business key.
        """
        first, last = key_and_number(self._run_id(key))
        for number in range(last or 1, 1, -1):
            self.backend.forget(run_id(numbered_id(first, number)))
        self.backend.forget(run_id(first))

    def _run_id(self, key: object) -> str:
        """Return the stored id of the latest run with this business key, or of the run with this id."""
        if not isinstance(key, str):
            return run_id(self.client.status(key).id)
        run = run_id(key)
        if not (self.backend.stored_header(run) or {}).get("latest") or key_and_number(key)[1]:
            return run
        return reruns.latest(self.backend.direct_journal(run)).run

    # Upgrades.

    def deploy(self, saga: Saga | SagaMachine, stubs: Mapping[str, Stub | Program] | None = None) -> None:
        """Make another version of the saga the latest. Open runs stay pinned to their own.

        Args:
            saga: A Saga or a SagaMachine, whichever kind the runner began with, with the same name.
            stubs: Stubs for the external calls that this version adds.
        """
        backend, described = self.backend, _saga_of(saga)
        if backend.versions.deploys and is_machine(saga) != bool(backend.stack):
            raise SagaError("a runner deploys either Sagas or SagaMachines; give it the kind that it began with")
        if described.name != backend.saga:
            raise SagaError(f"{described.name!r} is not a version of the saga {backend.saga!r}; keep the saga's name")
        if stubs:
            backend.add_stubs(stubs)
        if not isinstance(saga, Saga):
            self._deploy_machine(saga)
        elif self._on_dynamodb:
            raise SagaError("journal='dynamodb' needs a progress table; give the SagaMachine instead of the Saga")
        else:
            backend.deploy(saga, release_of(saga, backend.versions.deploys + 1, self._express, self._payloads))
        self.client.saga = described
        self.deployed = saga
        """The Saga or SagaMachine of the latest deploy."""

    def _deploy_machine(self, machine: SagaMachine) -> None:
        # These import boto3 and moto, which a plain Saga never needs.
        from stepsaga.local.stack.blueprint import blueprint_of
        from stepsaga.local.stack.stack import LocalStack

        if (self._express and not machine.express_machine) or self._payloads not in ("inline", machine.payloads):
            raise SagaError("a SagaMachine runs as it is deployed; set express= and payloads= on the machine")
        backend = self.backend
        blueprint = blueprint_of(machine, backend.surroundings.env)
        release = blueprint.release(backend.versions.deploys + 1)
        if backend.stack is None:
            backend.stack = LocalStack(backend, self.client, blueprint, self._on_dynamodb)
        backend.machine_path = blueprint.path
        backend.stack.deploy(blueprint, release)
        backend.deploy(machine.saga, release)

    def delete_version(self, name: str) -> None:
        """Delete a version of the state machine, as pruning does.

        Args:
            name: The `definition` of a run that is pinned to it.
        """
        self.backend.versions.delete(name)

    def dump(self) -> JournalDump:
        """Return a copy of everything in the journal, as plain JSON that `load` takes."""
        storage = self.backend.storage
        return {"items": deepcopy(storage.all_items()), "objects": dict(storage.all_objects())}

    def load(self, dump: JournalDump) -> None:
        """Take up the runs of another runner. The saga that this runner began with stands for their version.

        Args:
            dump: What that runner's `dump` returned. None of its runs may be in this journal yet.
        """
        check_dump(dump, self.backend.saga)
        self.backend.load(deepcopy(dump))

    # Controls for tests.

    def intercept(self, *interceptors: Interceptor, around_faults: bool = False) -> None:
        """Add interceptors, which see everything from now on.

        Args:
            interceptors: Each goes inside those that were added before it.
            around_faults: By default they see only what the faults of `fail=` let through. This puts them around those.
        """
        for interceptor in interceptors:
            if not isinstance(interceptor, Interceptor):
                raise SagaError(f"an interceptor is an instance of a subclass of Interceptor, not {interceptor!r}")
            interceptor.attach(self)
        if interceptors:
            self.backend.intercept(outer=interceptors) if around_faults else self.backend.intercept(inner=interceptors)

    def start_execution(self, input: Any, *, key: str, name: str = "console") -> Execution:
        """Start a Standard execution of the latest version as the console would, with no client and no checks.

        Args:
            input: The execution's input, as plain JSON.
            key: The business key of the run in whose trace the execution belongs.
            name: The execution's name, which is also the business key if the saga names none.
        """
        execution = self.backend.launch(ExecutionStart(run_id(key), name, input, self.backend.versions.latest, False))
        if execution is None:
            raise SagaError(f"there already is an execution named {name!r}; pass another name")
        return execution

    def trace(self, key: object) -> Trace:
        """Return the `attempts`, `executions`, `dead_letters` and `logs` of a run that is still open, as they grow.

        Args:
            key: The run's business key.
        """
        return self.backend.trace(self._run_id(key))

    def stored_items(self, key: object) -> dict[str, Item]:
        """Return a copy of a run's items by name, as docs/formats.md describes them. No interceptor sees this read.

        Args:
            key: The run's business key.
        """
        return deepcopy(self.backend.storage.partition(partition_of(self.backend.saga, self._run_id(key))))


def _saga_of(given: Saga | SagaMachine) -> Saga:
    if not isinstance(given, Saga) and not is_machine(given):
        raise SagaError(f"LocalRunner takes a Saga or a SagaMachine, not {given!r}")
    return given if isinstance(given, Saga) else given.saga
