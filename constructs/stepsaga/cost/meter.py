"""Cost: the interceptor that makes calls take their assumed time, and counts everything that AWS would bill."""

from typing import Any

from pydantic_core import to_json

from stepsaga.asl import Execution, TaskError
from stepsaga.compiler.states import states_in
from stepsaga.cost.prices import Assumptions
from stepsaga.cost.store import StoreMeter
from stepsaga.cost.usage import LOG_EVENT_BYTES, Usage, chunks
from stepsaga.local.interceptors import (
    DeadLetterSend,
    ExecutionEnd,
    ExecutionStart,
    Interceptor,
    ItemChange,
    Proceed,
    S3Object,
    StateEntry,
)
from stepsaga.local.invocation import CALL_SECONDS, FunctionCall, TaskInvocation
from stepsaga.local.runner import LocalRunner
from stepsaga.local.store import QueryIndex, RequestStore, StoreRequest
from stepsaga.protocol import signals
from stepsaga.protocol.store import Window
from stepsaga.protocol.table_keys import EVENT_PREFIX, HEADER, SHARDS, list_name
from stepsaga.runtime import outbox

# Our handlers steer the state machine by raising, and each exception makes Lambda log a traceback and a report.
_TRACEBACK_BYTES = 1_000
_SCANS_PER_MONTH = 730 * 60


class Meter(Interceptor):
    """Meters the runs of one runner. Add it around the faults, since a call that is rejected takes time too.

    Args:
        assumed: How long calls take, and how many runs share the watchdog.
        lifecycle_events: Whether the relay publishes the changes of a run's status.
    """

    def __init__(self, assumed: Assumptions, lifecycle_events: bool = False) -> None:
        self._assumed = assumed
        self._lifecycle_events = lifecycle_events
        self._usage = Usage()
        self._store = StoreMeter(self._usage, assumed, self._wait)
        self._executions: list[tuple[Execution, bool]] = []

    def attach(self, runner: LocalRunner) -> None:
        super().attach(runner)
        self._child_starts = _first_states_of_child_executions(runner.compiled.definition)

    def count_start(self) -> None:
        """Count the proxy function's invocation, if the caller needs one. Call this as soon as a run is started."""
        usage, assumed = self._usage, self._assumed
        if assumed.start_by_proxy:
            # The proxy is billed while it writes the journal and calls StartExecution.
            self._invoked(usage.round_trips * assumed.request_ms + usage.s3_puts * assumed.s3_ms + assumed.task_ms)

    def usage(self, key: str) -> Usage:
        """Return what has been counted, with this run's logs. An execution's share is known once it has ended."""
        usage = self._usage + Usage()
        usage.log_bytes += sum(len(to_json(line)) + 1 + LOG_EVENT_BYTES for line in self.runner.trace(key).logs)
        for execution, express in self._executions:
            if express:
                usage.add_express_execution(self._ms_between(execution.started_at, execution.stopped_at))
            else:
                usage.transitions += execution.transitions + self._assumed.start_end_transitions
        return usage

    def schedule_usage(self) -> Usage:
        """Return each run's share of the watchdog's scans, which query the index every minute and find nothing due."""
        usage, backend = Usage(), self.runner.backend
        meter = StoreMeter(usage, self._assumed, self._wait)
        store = RequestStore(lambda request: meter.store(request, lambda same: same.send_to(backend.storage)))
        for shard in range(SHARDS):
            store.listed(Window(list_name(backend.saga, "open", shard), backend.now(), limit=1))
        usage.add_invocation(usage.round_trips * self._assumed.request_ms, self._assumed.platform_logs)
        return usage * (_SCANS_PER_MONTH / self._assumed.runs_per_month)

    def store(self, request: StoreRequest, proceed: Proceed[StoreRequest, Any]) -> Any:
        # All runs share the watchdog's queries of the index, so those are in `schedule_usage`.
        return proceed(request) if isinstance(request, QueryIndex) else self._store.store(request, proceed)

    def start_execution(
        self, start: ExecutionStart, proceed: Proceed[ExecutionStart, Execution | None]
    ) -> Execution | None:
        if execution := proceed(start):
            self._executions.append((execution, start.express))
        return execution

    def deliver(self, invocation: TaskInvocation, proceed: Proceed[TaskInvocation, Any]) -> Any:
        began, is_lambda = self.runner.clock.now, not invocation.is_direct or ":lambda:" in invocation.resource
        try:
            return proceed(invocation)
        except TaskError:
            self._usage.log_bytes += _TRACEBACK_BYTES * is_lambda
            raise
        finally:
            if is_lambda:
                self._invoked(self._ms_between(began), is_ours=not invocation.is_direct)
            self._wait(self._assumed.task_ms)

    def call(self, call: FunctionCall, proceed: Proceed[FunctionCall, Any]) -> Any:
        if call.attempt.role != "probe":
            self._wait(max(self._assumed.work_ms - CALL_SECONDS * 1000, 0))
        if not call.attempt.traits.external or call.invocation.is_direct:
            return proceed(call)
        # The control function is billed for as long as it waits, and the existing Lambda for its own time.
        try:
            return proceed(call)
        except Exception:
            self._usage.log_bytes += _TRACEBACK_BYTES
            raise
        finally:
            self._invoked(self._ms_between(call.attempt.started), is_ours=False)
            self._wait(self._assumed.task_ms)

    def send_dead_letter(self, send: DeadLetterSend, proceed: Proceed[DeadLetterSend, None]) -> None:
        self._usage.sqs_requests += chunks(len(send.body.encode()))
        proceed(send)

    def read_object(self, location: S3Object, proceed: Proceed[S3Object, bytes]) -> bytes:
        self._usage.s3_gets += 1
        return proceed(location)

    def end_execution(self, end: ExecutionEnd, proceed: Proceed[ExecutionEnd, None]) -> None:
        if not end.express and end.execution.status != "SUCCEEDED" and end.execution.error != signals.COMPENSATED:
            self._invoked(self._assumed.work_ms)  # This is the watchdog's invocation. The status event is free.
        proceed(end)

    def scan(self, until: int, proceed: Proceed[int, None]) -> None:
        began = self.runner.clock.now
        proceed(until)
        self._usage.lambda_ms += self._ms_between(began)

    def on_state(self, entry: StateEntry) -> None:
        self._usage.transitions += entry.state in self._child_starts

    def on_change(self, change: ItemChange) -> None:
        # Lambda reads a stream for free. The relay is assumed to get one record at a time, which costs the most.
        if change.name.startswith(EVENT_PREFIX) or (change.name == HEADER and self._lifecycle_events):
            self._usage.events += sum(chunks(len("".join(event).encode())) for event in outbox.events_of(*change))
            self._invoked(self._assumed.request_ms)

    def _invoked(self, ms: float, is_ours: bool = True) -> None:
        self._usage.add_invocation(ms, self._assumed.platform_logs or not is_ours)

    def _wait(self, ms: float) -> None:
        if self.runner.clock.inside:
            self.runner.clock.sleep(ms / 1000)

    def _ms_between(self, start: float, end: float | None = None) -> float:
        # The clock's floats are good to about a microsecond, and that error must not round a duration up.
        return round(((end or self.runner.clock.now) - start) * 1000, 1)


def _first_states_of_child_executions(definition: dict[str, Any]) -> set[str]:
    """Each item of a Distributed Map is a child execution, and its start is billed as a transition."""
    processors = [state["ItemProcessor"] for _, state in states_in(definition) if state["Type"] == "Map"]
    return {inner["StartAt"] for inner in processors if inner["ProcessorConfig"]["Mode"] == "DISTRIBUTED"}
