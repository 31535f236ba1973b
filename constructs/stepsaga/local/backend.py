"""Local runs: stands in for Step Functions, Lambda, DynamoDB, SQS and EventBridge, on one virtual clock."""

from __future__ import annotations

import hashlib
import random
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from copy import copy
from functools import cached_property, partial
from itertools import count
from typing import TYPE_CHECKING, Any

from greenlet import getcurrent

from stepsaga.asl import Execution, InvalidToken, Simulator
from stepsaga.asl.clock import Clock, Signal
from stepsaga.compiler import Site
from stepsaga.errors import SagaError
from stepsaga.journal.dead_letters import DeadLetter
from stepsaga.journal.host import Proxy, ProxyKind
from stepsaga.journal.invoking import LambdaRequest
from stepsaga.journal.journal import Journal
from stepsaga.language.description import SagaDescription
from stepsaga.local import stubs as stubbing
from stepsaga.local.existing_lambda import invoke_lambda
from stepsaga.local.halting import halting
from stepsaga.local.interceptors import (
    DeadLetterSend,
    ExecutionEnd,
    ExecutionStart,
    Interceptor,
    ItemChange,
    S3Object,
    StateEntry,
    chain,
    hooks_of,
    overridden,
)
from stepsaga.local.invocation import FunctionCall, TaskInvocation
from stepsaga.local.processes import programs
from stepsaga.local.release import Release
from stepsaga.local.stand_ins import StandIn
from stepsaga.local.storage import JournalDump, MemoryStorage, Storage, past_times
from stepsaga.local.store import RequestStore, StoreRequest, WriteRequestStore
from stepsaga.local.trace import Attempt, Trace
from stepsaga.local.versions import Versions
from stepsaga.local.watchdog import WatchdogRules
from stepsaga.protocol.records import Record
from stepsaga.protocol.store import Item, Store, Write, object_prefix
from stepsaga.protocol.table_keys import EVENT_PREFIX, HEADER, partition_of, run_id, saga_and_run
from stepsaga.protocol.wire import Deployment

if TYPE_CHECKING:
    from stepsaga.journal.aws import Clients
    from stepsaga.local.stack.stack import LocalStack
    from stepsaga.local.surroundings import Surroundings

_runner_numbers = count(1)


class LocalBackend:
    """The handlers' Host, and the client's and the watchdog's Backend. Every request passes the interceptors."""

    store: Store
    """The journal as handlers and the client see it. `storage` is the same without the interceptors."""
    surroundings: Surroundings
    """Set for a backend that runs the user's code."""
    simulated = True

    def __init__(self, saga: str, stubs: Mapping[str, Any], seed: int | None) -> None:
        self.saga = saga
        self.number = next(_runner_numbers)
        """Tells this runner from the others of the process."""
        self.clock = Clock(seed=seed)
        self.storage: Storage = MemoryStorage(self._commit_effects, self.on_change)
        self.versions = Versions()
        self.watchdog = WatchdogRules(self, saga)
        self.stack: LocalStack | None = None
        """Set for a SagaMachine."""
        self.next_moment = count(1).__next__
        self.handling: dict[object, tuple[TaskInvocation, Attempt | None]] = {}
        """For each thread that runs a handler, its invocation and its latest attempt."""
        self.fixed_salt: str | None = None
        self.machine_path = ""
        """The SagaMachine's path in its app, which stands for the stack."""
        self._forgotten = 0
        """How many runs have been deleted. It gives a business key that is used again other idempotency keys."""
        self._seed = seed or 0
        self._random = random.Random(self._seed)
        self._stubs = self._new_stubs = stubs
        self._default_stubs: dict[tuple[int, Site], tuple[stubbing.Stub, StandIn | None]] = {}
        self.stand_ins: dict[tuple[int, str, str], StandIn | None] = {}
        """What last answered each external call, by its release's number, its step and its role."""
        self.warns_if_not_run = True
        self._traces: dict[str, Trace] = {}
        self._standard_executions: dict[str, Execution] = {}
        self._simulators: set[Simulator] = set()
        self._interceptors: dict[str, list[Interceptor]] = {"outer": [], "faults": [], "inner": []}
        self._has_let_time_pass = False
        self._is_loading = False
        self._is_closed = False
        self._connect()

    def add_stubs(self, stubs: Mapping[str, Any]) -> None:
        """Take more stubs, for the next deploy. The earlier ones stay, for the runs of earlier versions."""
        self._stubs, self._new_stubs = {**self._stubs, **stubs}, stubs

    def deploy(self, saga: SagaDescription, release: Release) -> None:
        new_stubs, self._new_stubs = self._new_stubs, {}
        stubbing.check_names(saga.plan, release.compiled, new_stubs)
        self.versions.add(saga, release)
        self.deployment: Deployment = self.versions.latest.deployment

    def intercept(self, **layers: Sequence[Interceptor]) -> None:
        """Add interceptors to the layers `outer`, `faults` and `inner`, each inside those that are there."""
        for layer, interceptors in layers.items():
            self._interceptors[layer] += interceptors
        self._connect()

    def _connect(self) -> None:
        """Build each chain once, so that a request which nobody intercepts goes straight to its destination."""
        own = [interceptor for layer in self._interceptors.values() for interceptor in layer]
        hooks = hooks_of(own)
        self.call = chain(hooks["call"], self._run_call)
        self.scan = chain(hooks["scan"], self.watchdog.scan)
        self.watchdog.is_watched = any(
            each.needs_every_scan and overridden(each) & {"scan", "describe_execution"} for each in own
        )
        self._deliver = chain(hooks["deliver"], TaskInvocation.invoke)
        # Reading replies back from JSON is a twentieth of a run. `check` watches deliveries, so it always does that.
        self.trusts_replies = all(each in self._interceptors["faults"] for each in own if "deliver" in overridden(each))
        self._start = chain(hooks["start_execution"], self.launch)
        self._describe = chain(hooks["describe_execution"], self.status_of)
        self._end = chain(hooks["end_execution"], self.watchdog.send_status_event)
        self._send_letter = chain(hooks["send_dead_letter"], self._enqueue)
        self._wake = chain(hooks["wake"], self._send_task_success)
        self._read_object = chain(hooks["read_object"], self._get_object)
        self._request = chain(hooks["store"], self._ask_storage)
        self._state_watchers, self._change_watchers = hooks["on_state"], hooks["on_change"]
        if not hooks["store"]:
            self.store = self.storage
        elif all(interceptor.only_writes for interceptor in own if "store" in overridden(interceptor)):
            self.store = WriteRequestStore(self._send_request, self.storage)
        else:
            self.store = RequestStore(self._send_request)

    def _send_request(self, request: StoreRequest) -> Any:
        request.invocation, request.attempt = self.handling.get(getcurrent(), (None, None))
        return self._request(request)

    def _ask_storage(self, request: StoreRequest) -> Any:
        return request.send_to(self.storage)

    def run(self, until: float | None = None, stop: Callable[[], bool] | None = None) -> None:
        """Let time pass until `until`, until `stop` returns True, or until nothing is left to happen."""
        self.take_up_changes()
        self._has_let_time_pass = True
        if until is not None:
            self.watchdog.schedule_cleanup(until)
        with self.guard():
            self.clock.run(until, stop)

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Keep real AWS out of reach, and put the stack in force. It goes around anything that runs the user's code."""
        with halting(), self.stack.in_force() if self.stack else nullcontext():
            yield

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        try:
            with self.guard():
                self.clock.close()
        finally:
            if self.stack:
                self.stack.close()

    # Traces and stored runs.

    def trace(self, run: str) -> Trace:
        return self._traces.get(run) or self._traces.setdefault(run, Trace())

    def take_trace(self, run: str) -> Trace:
        """Hand over the trace of a finished run. Only its journal is kept, so that memory stays flat."""
        trace = self._traces.pop(run, None) or Trace()
        for execution in trace.executions:
            self._standard_executions.pop(execution.name, None)
        return trace

    def stored_header(self, run: str) -> Item | None:
        """Read a run's header where no interceptor sees it."""
        return self.storage.read([(partition_of(self.saga, run), HEADER)])[0]

    def direct_journal(self, run: str) -> Journal:
        """Return a run's journal, whose requests no interceptor sees."""
        environment = copy(self)
        environment.store = self.storage
        return Journal(environment, self.saga, run)

    def forget(self, run: str) -> None:
        self.storage.forget(partition_of(self.saga, run))
        self.storage.delete_blobs(object_prefix(self.saga, run, self.storage.table))
        self.watchdog.forget(run)
        self._forgotten += 1

    def use_table(self, table: Storage) -> None:
        """Keep the journal in a table that others can write to."""
        self.storage = table
        self.versions.expects_stored_runs = True
        self._connect()

    def load(self, dump: JournalDump) -> None:
        keys = [(partition, name) for partition, items in dump["items"].items() for name in items]
        for (partition, name), item in zip(keys, self.storage.read(keys), strict=True):
            if item:
                raise SagaError(f"the journal already has {name!r} of {partition!r}; load into a new runner")
        self.versions.expects_stored_runs = True
        for key, text in dump["objects"].items():
            self.storage.put_blob(key, text)
        # The relay sent these items' events when they were first written, so the stream must not show them again.
        self._is_loading = True
        try:
            for partition, name in keys:
                self.storage.write(partition, [Write(name, None, dump["items"][partition][name])])
        finally:
            self._is_loading = False
        self._take_up_stored_runs()

    def take_up_changes(self) -> None:
        """Take up any runs that were put in the table with boto3."""
        if self.storage.was_changed_outside():
            self._take_up_stored_runs()

    def _take_up_stored_runs(self) -> None:
        runs = [
            items for partition, items in self.storage.all_items().items() if saga_and_run(partition)[0] == self.saga
        ]
        # Go on from the time at which they were stored, so that no lease looks live and no wait is over by accident.
        times = (time / 1000 for items in runs for item in items.values() for time in past_times(item))
        latest = max(times, default=self.clock.now)
        self.clock.now = max(latest, self.clock.now) if self._has_let_time_pass or self._simulators else latest
        self.watchdog.reset(items[HEADER] for items in runs if "listed" in items.get(HEADER, ()))

    # The Host and Backend protocols.

    def now(self) -> int:
        return round(self.clock.now * 1000)

    def token(self) -> str:
        # Tokens become the versions of writes and the names of executions. Another runner with the same seed draws
        # the same ones, so next to stored runs they are random, as on AWS.
        if self.versions.expects_stored_runs:
            return secrets.token_hex(11)
        return f"{self._random.getrandbits(88):022x}"

    def salt(self, input_digest: str) -> str:
        deleted = self._forgotten + self.watchdog.erasures
        parts = f"{self._seed} {self.machine_path} {deleted} {input_digest}"
        return self.fixed_salt or hashlib.sha256(parts.encode()).hexdigest()[:16]

    def sleep(self, seconds: float) -> None:
        self.clock.sleep(seconds) if self.clock.inside else self.run(self.clock.now + seconds)

    def log(self, line: dict[str, Any]) -> None:
        self.trace(line["run"]).logs.append(line)

    def send_letter(self, queue: str, body: str) -> None:
        self._send_letter(DeadLetterSend(queue, body, DeadLetter.parse(body)))

    def read_object(self, bucket: str, key: str) -> bytes:
        return self._read_object(S3Object(bucket, key))

    def invoke_lambda(self, request: LambdaRequest) -> bytes:
        return invoke_lambda(self, self.handling[getcurrent()][0], request)

    def backend_for(self, machine: str) -> LocalBackend:
        return self

    def version(self, definition: str | None) -> Deployment | None:
        release = self.versions.find(definition)
        return release.deployment if release else None

    def locate(self, definition: str | None) -> str | None:
        release = self.versions.find(definition)
        return release.name if release else None

    def start(self, target: str, name: str, input: dict[str, Any]) -> None:
        release = self.versions.find(target)
        if release is None:
            raise SagaError(f"the version {target!r} was deleted, so no execution of it can start")
        self._start(ExecutionStart(input["run"], name, input, release, False))

    def start_express(self, name: str, input: dict[str, Any], *, wait: float = 0, version: str | None = None) -> None:
        release = self.versions.find(version) or self.versions.latest
        self._start(ExecutionStart(input["run"], name, input, release, True))

    def execution_status(self, name: str) -> str | None:
        return self._describe(name)

    def wake(self, task_token: str) -> None:
        self._wake(task_token)

    def proxy(self, kind: ProxyKind) -> Proxy | None:
        return None

    def in_threads(self, work: Callable[[], None], count: int) -> None:
        def help(done: Signal) -> None:
            work()
            self.watchdog.threads -= 1
            done.set()

        helpers = [Signal(self.clock) for _ in range(count - 1 if self.clock.inside else 0)]
        for done in helpers:
            self.watchdog.threads += 1
            self.clock.spawn(partial(help, done))
        work()
        for done in helpers:
            done.wait()

    # What the services do once a request has passed the interceptors.

    def launch(self, start: ExecutionStart) -> Execution | None:
        """Start an execution. As on AWS, a Standard one whose name is taken does not start."""
        run, release, express = start.run, start.release, start.express
        if not express and start.name in self._standard_executions:
            return None
        simulator = (express and release.express) or release.standard
        self._simulators.add(simulator)
        if self.stack:
            self.stack.on_launch()

        def answer(state: str, resource: str, arguments: Any) -> Any:
            return self._deliver(TaskInvocation(self, start, execution, state, resource, arguments))

        def on_state(execution: Execution, state: str) -> None:
            for watcher in self._state_watchers:
                watcher(StateEntry(run, execution, state, release, express))

        def on_end(execution: Execution) -> None:
            self._end(ExecutionEnd(run, execution, express))

        execution = simulator.start(
            start.input, clock=self.clock, name=start.name, tasks=answer, on_state=on_state, on_end=on_end
        )
        if self.versions.expects_stored_runs:
            # The jitter of retries is drawn from the execution's name, which is now random. Keep it repeatable.
            execution.random = random.Random(self._random.random())
        if not express:
            self._standard_executions[start.name] = execution
        self.trace(run).executions.append(execution)
        return execution

    def stub(self, site: Site, release: Release) -> stubbing.Stub:
        """Return what answers an external call, and note whether that is the call's real target."""
        answer, self.stand_ins[release.number, site.step, site.role] = self.answerer(site, release)
        return answer

    def answerer(self, site: Site, release: Release) -> tuple[stubbing.Stub, StandIn | None]:
        """Choose the user's stub, the stack's own target, or else a harmless stub, and say which is a stand-in."""
        if given := stubbing.given_for(site, self._stubs):
            function = self.stack.bound_function(site, release) if self.stack else None
            if isinstance(given, programs.Program):
                return programs.as_stub(given, self, site, release, function), None
            return given, None if function and function.has_handler(given) else "stub"
        if (key := (release.number, site)) not in self._default_stubs:
            if real := self.stack.target(site, release) if self.stack else None:
                self._default_stubs[key] = partial(programs.call_or_halt, site, real), None
            else:
                self._default_stubs[key] = stubbing.harmless(site, release.traits.plan), "default"
        return self._default_stubs[key]

    def _run_call(self, call: FunctionCall) -> Any:
        if self.stand_ins:
            attempt = call.attempt
            attempt.stand_in = self.stand_ins.get((call.invocation.release.number, attempt.step, attempt.role))
        return call.run()

    def on_change(self, partition: str, name: str, old: Item | None, new: Item) -> None:
        """Act as the table's stream."""
        if self._is_loading:
            return
        if name == HEADER:
            self.watchdog.follow(new)
        elif new.get("undone_at") and old and old["status"] == "undoing":
            record = Record.parse(new)
            if record.status == "compensated" and not record.was_undo_skipped:
                self.trace(saga_and_run(partition)[1]).compensated.append(record.step)
        if name == HEADER or name.startswith(EVENT_PREFIX):
            self.trace(saga_and_run(partition)[1]).changes.append(ItemChange(partition, name, old, new))
        if self.stack:
            self.stack.delivery.on_change(partition, name, old, new)
        for watcher in self._change_watchers:
            watcher(ItemChange(partition, name, old, new))

    def status_of(self, name: str) -> str | None:
        execution = self._standard_executions.get(name)
        return execution.status if execution else None

    def _enqueue(self, send: DeadLetterSend) -> None:
        self.trace(run_id(send.letter.run)).dead_letters.append(send.letter)
        if self.stack:
            self.stack.send_letter(send.queue, send.body)

    def _send_task_success(self, task_token: str) -> None:
        for simulator in self._simulators:
            with suppress(InvalidToken):
                simulator.send_task_success(task_token, {})

    # These import boto3, which only a saga that uses AWS needs.

    @cached_property
    def _clients(self) -> Clients:
        from stepsaga.journal.aws import clients

        return self.stack.client if self.stack else clients()

    def _get_object(self, location: S3Object) -> bytes:
        from stepsaga.journal.aws import read_object

        return read_object(self._clients("s3"), *location)

    def _commit_effects(self, effects: Sequence[Item]) -> None:
        from stepsaga.journal.dynamodb import transact

        transact(self._clients("dynamodb"), [], [], effects)
