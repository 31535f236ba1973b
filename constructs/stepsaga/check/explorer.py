"""Check: the interceptor around a scenario's faults. It ends endless runs, and leaves digests in the trail."""

from typing import Any

from stepsaga.asl import Execution
from stepsaga.check.digest import digest
from stepsaga.check.evidence import Evidence
from stepsaga.local.faults.run import FaultedRun
from stepsaga.local.faults.scenario import ScenarioTracker
from stepsaga.local.interceptors import Interceptor, Proceed, StateEntry
from stepsaga.local.invocation import TaskInvocation
from stepsaga.protocol.records import HEADER

_MOST_IDLE_SCANS = 1_000


class Runaway(BaseException):
    """The run shows no sign of ending. It is no Exception, so that no handler catches it."""


class Explorer(Interceptor):
    """`tasks` counts the deliveries so far."""

    def __init__(
        self, run: FaultedRun, scenario: ScenarioTracker, evidence: Evidence, most_tasks: float, wants_digests: bool
    ) -> None:
        self.tasks = 0
        self._run = run
        self._scenario = scenario
        self._evidence = evidence
        self._most_tasks = most_tasks
        self._wants_digests = wants_digests
        self._idle_scans = 0
        self._just_entered: set[tuple[Execution, str]] = set()

    def scan(self, until: int, proceed: Proceed[int, None]) -> None:
        run = self._run
        is_idle = not run.running_executions and run.rival is None and run.clock.now > run.injector.journal_down_until
        self._idle_scans += is_idle
        if self._idle_scans > _MOST_IDLE_SCANS:
            raise Runaway
        proceed(until)

    def on_state(self, entry: StateEntry) -> None:
        if self._wants_digests and entry.run == self._run.key:
            self._just_entered.add((entry.execution, entry.state))

    def deliver(self, invocation: TaskInvocation, proceed: Proceed[TaskInvocation, Any]) -> Any:
        self.tasks += 1
        if self.tasks > self._most_tasks:
            raise Runaway
        # A retry gets no digest, because its count of attempts is in the execution, where no digest sees it.
        if self._wants_digests and (entered := (invocation.execution.top, invocation.state)) in self._just_entered:
            self._just_entered.remove(entered)
            if self._scenario.is_exploring:
                self._leave_digest(invocation)
        return proceed(invocation)

    def _leave_digest(self, invocation: TaskInvocation) -> None:
        """Add a digest if this invocation is all that is going on, so that the digest says all that will follow."""
        run, backend, execution = self._run, self._run.backend, invocation.execution
        drives = self._evidence.items.get(HEADER, {}).get("execution") == execution.name
        # The watchdog does nothing about a run whose own execution is at work, so its threads do not count then.
        is_alone = run.clock.threads - backend.watchdog.threads * drives == 1 and run.running_executions == 1
        is_healthy = max(run.injector.journal_down_until, run.queue_down_until) <= run.clock.now
        is_top_level = invocation.state in invocation.release.compiled.definition["States"]
        if is_alone and is_healthy and is_top_level and not run.injector.latency:
            express_time = backend.now() if invocation.express else None
            more = invocation.state, drives, execution.redrive_count, run.rival, backend.versions.deploys, express_time
            lasting = self._scenario.lasting
            self._scenario.trail.append(digest(self._evidence, backend.now(), invocation.input, lasting, more))
