"""Cost: a local world in which calls take the assumed time, and everything billable is counted."""

from typing import Any

from pydantic_core import to_json

from stepsaga.asl import Execution, TaskError
from stepsaga.asl.execution import EXPRESS_SECONDS
from stepsaga.compiler.states import states_in
from stepsaga.cost.prices import Assumptions
from stepsaga.cost.store import MeteredStore
from stepsaga.cost.usage import LOG_EVENT_BYTES, Usage, chunks
from stepsaga.local.dispatch import CALL_SECONDS, Dispatch
from stepsaga.local.faults import Fault
from stepsaga.local.release import Release
from stepsaga.local.runner import LocalRunner
from stepsaga.local.world import World
from stepsaga.protocol import signals
from stepsaga.protocol.records import EVENT_PREFIX, HEADER
from stepsaga.protocol.store import Entry, Item, Window
from stepsaga.protocol.wire import Deployment
from stepsaga.runtime import outbox, watchdog

# An exception that leaves a handler, which is how ours steer the state machine, logs a traceback and a report.
_TRACEBACK_BYTES = 1_000
_SCHEDULES_PER_MONTH = 730 * 60


class _RunStore(MeteredStore):
    def listed(self, window: Window) -> list[Entry]:
        # All runs share the watchdog's queries, which are in `schedule_usage`.
        return self._store.listed(window)


class MeteredWorld(World):
    """Counts nothing until `meter` is called."""

    _deployment: Deployment | None = None

    def meter(self, assumed: Assumptions, *, express: bool = False, lifecycle_events: bool = False) -> None:
        """`express` says where runs start, whichever kind of machine was deployed."""
        self._deployment = self.latest.deployment.model_copy(update={"express": "express" if express else "none"})
        self._usage = Usage()
        self._assumed = assumed
        self._lifecycle_events = lifecycle_events
        self._executions: list[tuple[Execution, bool]] = []
        self._child_starts = _child_starts(self.latest.compiled.definition)
        self.store = _RunStore(self.memory, self._usage, assumed, self._wait)

    @property
    def deployment(self) -> Deployment:
        return self._deployment or super().deployment

    @property
    def round_trips(self) -> float:
        return self._usage.round_trips

    def usage(self) -> Usage:
        """What has been counted. An execution's share is known only once it has ended."""
        usage = self._usage + Usage()
        for execution, express in self._executions:
            if express:
                usage.add_express_execution(self._ms_between(execution.started_at, execution.stopped_at))
            else:
                usage.transitions += execution.transitions + self._assumed.start_end_transitions
        return usage

    def schedule_usage(self) -> Usage:
        """Each run's share of the watchdog's schedule, which looks for overdue runs every minute."""
        usage, store = Usage(), self.store
        self.store = MeteredStore(self.memory, usage, self._assumed, self._wait)
        watchdog.sweep(self, until=self.now())
        self.store = store
        usage.add_invocation(usage.round_trips * self._assumed.request_ms, self._assumed.platform_logs)
        return usage * (_SCHEDULES_PER_MONTH / self._assumed.runs_per_month)

    def _invoked(self, ms: float, is_ours: bool = True) -> None:
        self._usage.add_invocation(ms, self._assumed.platform_logs or not is_ours)

    def _wait(self, ms: float) -> None:
        if self.clock.inside:
            self.clock.sleep(ms / 1000)

    def _ms_between(self, start: float, end: float | None = None) -> float:
        # The clock's floats are good to about a microsecond, and an error must not round a duration up.
        return round(((end or self.clock.now) - start) * 1000, 1)

    def launch(self, release: Release, run: str, name: str, input: Any, express: bool = False) -> Execution:
        execution = super().launch(release, run, name, input, express)
        self._executions.append((execution, express))
        if express:
            self.clock.call_later(EXPRESS_SECONDS, execution.time_out)
        answer = execution.answer

        def metered(state: str, resource: str, arguments: Any) -> Any:
            began, site = self.clock.now, release.compiled.sites.get(state)
            try:
                return answer(state, resource, arguments)
            except TaskError:
                self._usage.log_bytes += _TRACEBACK_BYTES * (":lambda:" in resource)
                raise
            finally:
                if ":lambda:" in resource:
                    self._invoked(self._ms_between(began), is_ours=not (site and site.external))
                self._wait(self._assumed.task_ms)

        execution.answer = metered
        return execution

    def fault(self, dispatch: Dispatch, on_delivery: bool) -> Fault | None:
        if not on_delivery:
            self._wait(self._assumed.work_ms - CALL_SECONDS * 1000)
        return super().fault(dispatch, on_delivery)

    def log(self, line: dict[str, Any]) -> None:
        self._usage.log_bytes += len(to_json(line)) + 1 + LOG_EVENT_BYTES
        super().log(line)

    def send_letter(self, queue: str, body: str) -> None:
        self._usage.sqs_requests += chunks(len(body.encode()))
        super().send_letter(queue, body)

    def read_object(self, bucket: str, key: str) -> bytes:
        self._usage.s3_gets += 1
        return super().read_object(bucket, key)

    def on_state(self, run: str, execution: Execution, state: str) -> None:
        self._usage.transitions += state in self._child_starts
        super().on_state(run, execution, state)

    def on_end(self, run: str, execution: Execution) -> None:
        if execution.status != "SUCCEEDED" and execution.error != signals.COMPENSATED:
            self._invoked(self._assumed.work_ms)  # The watchdog's; the status event itself is free.
        super().on_end(run, execution)

    def on_change(self, partition: str, name: str, old: Item | None, new: Item) -> None:
        # Lambda reads a stream for free. The relay is taken to get one record at a time, which is its dearest.
        if name.startswith(EVENT_PREFIX) or (name == HEADER and self._lifecycle_events):
            events = list(outbox.events_of(partition, name, old, new))
            self._usage.events += sum(chunks(len("".join(event).encode())) for event in events)
            self._invoked(self._assumed.request_ms)
        super().on_change(partition, name, old, new)

    def _sweep(self) -> None:
        began = self.clock.now
        super()._sweep()
        self._usage.lambda_ms += self._ms_between(began)


class MeteredRunner(LocalRunner):
    world_class = MeteredWorld
    world: MeteredWorld


def _child_starts(definition: dict[str, Any]) -> set[str]:
    """The first states of Distributed Maps' items, each of which is billed a transition for its start."""
    processors = [state["ItemProcessor"] for _, state in states_in(definition) if state["Type"] == "Map"]
    return {inner["StartAt"] for inner in processors if inner["ProcessorConfig"]["Mode"] == "DISTRIBUTED"}
