"""Local runs: everything around a saga that AWS would be, on one virtual clock."""

from __future__ import annotations

import json
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from stepsaga.asl import Execution, InvalidToken, Simulator
from stepsaga.asl.clock import Clock, Timer
from stepsaga.client import DeadLetter, SagaClient
from stepsaga.compiler import Site
from stepsaga.errors import SagaError
from stepsaga.journal.admission import digest
from stepsaga.journal.host import Backend
from stepsaga.journal.memory import MemoryStore
from stepsaga.language.saga import Saga
from stepsaga.local import stubs as stubbing
from stepsaga.local.dispatch import Dispatch
from stepsaga.local.events import StreamedTrace
from stepsaga.local.faults import Fault
from stepsaga.local.offline import offline
from stepsaga.local.release import Release
from stepsaga.local.script import Script
from stepsaga.local.trace import Attempt
from stepsaga.protocol.records import EVENT_PREFIX, HEADER, run_id, saga_and_run
from stepsaga.protocol.store import Item, Store, Unavailable
from stepsaga.protocol.wire import Deployment
from stepsaga.runtime import watchdog

if TYPE_CHECKING:
    from stepsaga.journal.aws import Clients
    from stepsaga.local.stack.stack import LocalStack

_SCHEDULE = 60
_EVENT_DELAY = 1.0


class World:
    """The runtime's Host and Backend. Its hooks are where a sweep watches and disturbs a run."""

    def __init__(self, stubs: Mapping[str, stubbing.Stub], seed: int | None) -> None:
        self.clock = Clock(seed=seed)
        self.memory = MemoryStore(self.apply_writes, self.on_change)
        self.store: Store = self.memory
        self.client = SagaClient(self)
        self.releases: dict[str, Release] = {}
        self.scripts: dict[str, Script] = {}
        self.traces: dict[str, StreamedTrace] = {}
        self.stack: LocalStack | None = None
        """Set for a SagaMachine."""
        self._sagas: dict[str, Saga] = {}
        self._stubs = stubs
        self._unstubbed: dict[tuple[str, Site], stubbing.Stub] = {}
        self.machine_path = ""
        """The SagaMachine's path in its app, which stands for the stack."""
        self.forgotten = 0
        """How many runs have been deleted. A business key that is used again gets other idempotency keys by it."""
        self._seed = seed or 0
        self._random = random.Random(seed or 0)
        self._standard: dict[str, Execution] = {}
        self._simulators: set[Simulator] = set()
        self._open: dict[str, float] = {}
        self._tick: tuple[float, Timer] | None = None
        self._closed = False

    def deploy(self, saga: Saga, release: Release) -> None:
        stubbing.check_names(saga.plan, release.compiled, self._stubs)
        self.latest = self.releases[release.name] = release
        self.client.saga = self._sagas[release.name] = saga

    def trace(self, run: str) -> StreamedTrace:
        return self.traces.get(run) or self.traces.setdefault(run, StreamedTrace())

    def release_trace(self, run: str) -> StreamedTrace:
        """Hand over the trace of a finished run, and keep nothing of it but its journal."""
        trace = self.traces.pop(run, None) or StreamedTrace()
        for execution in trace.executions:
            self._standard.pop(execution.name, None)
        return trace

    def run(self, until: float | None = None) -> None:
        with self.guard():
            self.clock.run(until)

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Around anything that runs the user's code."""
        with offline(), self.stack.in_force() if self.stack else nullcontext():
            yield

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        try:
            with self.guard():
                self.clock.close()
        finally:
            if self.stack:
                self.stack.close()

    @cached_property
    def _clients(self) -> Clients:
        from stepsaga.journal.aws import clients  # Only sagas that use AWS need boto3.

        return self.stack.client if self.stack else clients()

    @property
    def _watchdog(self) -> Backend:
        return self.stack.host(self.stack.blueprint.watchdog.role) if self.stack else self

    # What the runtime asks for.

    @property
    def deployment(self) -> Deployment:
        return self.latest.deployment

    def now(self) -> int:
        return round(self.clock.now * 1000)

    def token(self) -> str:
        return f"{self._random.getrandbits(88):022x}"

    def salt(self, input_digest: str) -> str:
        return digest([self._seed, self.machine_path, self.forgotten, input_digest])[:16]

    def sleep(self, seconds: float) -> None:
        self.clock.sleep(seconds) if self.clock.inside else self.run(self.clock.now + seconds)

    def log(self, line: dict[str, Any]) -> None:
        self.trace(line["run"]).logs.append(line)

    def send_letter(self, queue: str, body: str) -> None:
        letter = DeadLetter.parse(body)
        self.trace(letter.run).dead_letters.append(letter)

    def read_object(self, bucket: str, key: str) -> bytes:
        from stepsaga.journal.aws import read_object

        return read_object(self._clients("s3"), bucket, key)

    def apply_writes(self, effects: Sequence[Item]) -> None:
        from stepsaga.journal.dynamodb import transact

        transact(self._clients("dynamodb"), [], [], effects)

    def version(self, definition: str | None) -> Deployment | None:
        name = self.locate(definition)
        return self.releases[name].deployment if name else None

    def locate(self, definition: str | None) -> str | None:
        return self.latest.name if definition is None else definition if definition in self.releases else None

    def start(self, target: str, name: str, input: dict[str, Any]) -> None:
        if name not in self._standard:
            self._standard[name] = self.launch(self.releases[target], input["run"], name, input)

    def start_express(self, name: str, input: dict[str, Any], *, wait: bool) -> None:
        self.launch(self.latest, input["run"], name, input, express=True)

    def execution_status(self, name: str) -> str | None:
        return self._standard[name].status if name in self._standard else None

    def wake(self, task_token: str) -> None:
        for simulator in self._simulators:
            with suppress(InvalidToken):
                simulator.send_task_success(task_token, {})

    # Step Functions, Lambda and EventBridge.

    def launch(self, release: Release, run: str, name: str, input: Any, express: bool = False) -> Execution:
        simulator = (express and release.express) or release.standard
        self._simulators.add(simulator)
        if self.stack:
            self.stack.on_launch()

        def answer(state: str, resource: str, arguments: Any) -> Any:
            return Dispatch(self, release, run, execution, state, resource, arguments).answer()

        execution = simulator.start(
            input,
            clock=self.clock,
            name=name,
            tasks=answer,
            on_state=partial(self.on_state, run),
            on_end=None if express else partial(self.on_end, run),
        )
        self.trace(run).executions.append(execution)
        return execution

    def start_directly(self, run: str, name: str, input: Any) -> Execution:
        """Start an execution as the console would, with the input as it is and no client."""
        execution = self._standard[name] = self.launch(self.latest, run_id(run), name, input)
        return execution

    def fault(self, dispatch: Dispatch, on_delivery: bool) -> Fault | None:
        script = self.scripts.get(dispatch.run)
        return script.fault(dispatch, on_delivery) if script else None

    def stub(self, site: Site, release: Release) -> stubbing.Stub:
        if given := stubbing.given_for(site, self._stubs):
            return given
        if (key := (release.name, site)) not in self._unstubbed:
            real = self.stack.target(site, release) if self.stack else None
            self._unstubbed[key] = real or stubbing.harmless(site, self._sagas[release.name].plan)
        return self._unstubbed[key]

    def asked(self, run: str, attempt: Attempt) -> None:
        """A callback step has sent its token out. Answer a second later, if the script has an answer."""
        replies = self.scripts[run].replies if run in self.scripts else {}
        for name in [name for name in (attempt.label, attempt.step) if name in replies][:1]:
            verb = self.client.reject if isinstance(replies[name], Exception) else self.client.reply
            self.clock.spawn(partial(verb, attempt.reply_token, replies[name]), 1.0)

    def on_state(self, run: str, execution: Execution, state: str) -> None:
        """A state is about to begin."""

    def on_end(self, run: str, execution: Execution) -> None:
        if execution.status != "SUCCEEDED":
            detail = {"name": execution.name, "status": execution.status, "error": execution.error}
            self.clock.spawn(partial(self._notify, {**detail, "input": json.dumps(execution.input)}), _EVENT_DELAY)

    def _notify(self, detail: dict[str, Any]) -> None:
        with suppress(Unavailable):
            watchdog.on_status_event(self._watchdog, detail)

    def on_change(self, partition: str, name: str, old: Item | None, new: Item) -> None:
        """The table's stream."""
        if name == HEADER:
            self._schedule(new)
        elif new.get("undone_at") and new["status"] == "compensated" and old and old["status"] == "undoing":
            self.trace(saga_and_run(partition)[1]).compensated.append(new["step"])
        if name == HEADER or name.startswith(EVENT_PREFIX):
            self.trace(saga_and_run(partition)[1]).changes.append((partition, name, old, new))
        if self.stack:
            self.stack.delivery.on_change(partition, name, old, new)

    def _schedule(self, header: Item) -> None:
        """The watchdog's schedule. Ticks at which nothing is due are skipped, so that the clock can run out."""
        if "#open#" in header["listed"]:
            self._open[header["run"]] = header["due"] / 1000
            self._arm(header["due"] / 1000)
        elif self._open.pop(header["run"], None) and not self._open and self._tick:
            self._tick[1].cancel()
            self._tick = None

    def _arm(self, due: float) -> None:
        at = math.ceil(max(due, self.clock.now + 1) / _SCHEDULE) * _SCHEDULE
        if self._tick is None or at < self._tick[0]:
            if self._tick:
                self._tick[1].cancel()
            self._tick = at, self.clock.call_later(at - self.clock.now, partial(self.clock.spawn, self._sweep))

    def _sweep(self) -> None:
        self._tick = None
        try:
            watchdog.sweep(self._watchdog, until=self.now() + (_SCHEDULE - 5) * 1000)
        except (Unavailable, SagaError) as error:
            if not isinstance(error.__cause__ or error, Unavailable):
                raise
        if self._open:
            self._arm(min(self._open.values()))
