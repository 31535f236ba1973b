"""Faults: the interceptor that names each fault point of a run, and lets the fault that is due there strike."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from random import Random
from typing import TYPE_CHECKING, Any, TypeVar

from stepsaga.asl import Execution, TaskError
from stepsaga.client import Run, SagaClient
from stepsaga.errors import SagaError
from stepsaga.local.backend import LocalBackend
from stepsaga.local.effects.watcher import EffectWatcher
from stepsaga.local.faults import inside, offers
from stepsaga.local.faults.base import START, Fault, Offer, Shuffle
from stepsaga.local.faults.executions import Rival
from stepsaga.local.faults.journal import JournalConditions, WriteFaultInjector
from stepsaga.local.faults.points import (
    CallFault,
    DeliveryFault,
    EndFault,
    LaunchFault,
    LetterFault,
    ReplyFault,
    StartFault,
    StateFault,
    WriteFault,
)
from stepsaga.local.faults.run import FaultedRun, FaultsGiven, Tally
from stepsaga.local.faults.scenario import ScenarioTracker
from stepsaga.local.faults.signal_sender import offer_signal
from stepsaga.local.faults.writes import LongOutage
from stepsaga.local.interceptors import DeadLetterSend, ExecutionEnd, ExecutionStart, Interceptor, Proceed, StateEntry
from stepsaga.local.invocation import FunctionCall, TaskInvocation
from stepsaga.local.trace import Attempt
from stepsaga.protocol.failure import label_of
from stepsaga.protocol.store import Unavailable
from stepsaga.protocol.table_keys import run_id

if TYPE_CHECKING:
    from stepsaga.local.runner import LocalRunner

F = TypeVar("F", bound=Fault)


class FaultInjector(Interceptor):
    """Serves `fail=` and `replies=` for all the runs of one runner. It intercepts nothing until a run has either."""

    def __init__(self, runner: LocalRunner, backend: LocalBackend) -> None:
        self.runner = runner
        self.backend = backend
        self.runs: dict[str, FaultedRun] = {}
        self.journal_down_until = 0.0
        self.latency: Random | None = None
        """Once a Shuffle has struck, it draws the time that each request to the journal takes."""
        self._journal_conditions = JournalConditions(self)
        self._write_faults = WriteFaultInjector(self)
        self._added: list[Interceptor] = []

    # What the runner asks for.

    def start(
        self, input: Any, key: str | None, fail: FaultsGiven, replies: Mapping[str, Any] | None, **options: Any
    ) -> str:
        """Begin a run that meets these faults and replies, and return its `short_id`. `options` go to the client."""
        run = None if fail is None and not replies else FaultedRun(self, input, fail, replies)
        if run and run.scenario:
            if any(options.values()):
                raise SagaError("a scenario of check repeats a plain start, so it takes no again= or metadata=")
            return self.start_run(run, key)
        begun = self.runner.client.start(input, key=key, **options)
        if run:
            self._add(run, run_id(begun.id))
        else:
            self.runs.pop(run_id(begun.id), None)
        return begun.short_id

    def start_run(self, run: FaultedRun, key: str | None, stored_key: str | None = None) -> str:
        """Begin this run. A caller that knows the key under which it will be stored saves time by passing it."""
        if run.scenario is None:
            return self._add(run, self.runner.client.start(run.input, key=key).key)
        # A scenario's faults can strike the start itself, so its run must be known by its key beforehand.
        made_up = self.backend.token()  # It is always drawn, so that `check` and `run` go on to the same tokens.
        if key is None and run.traits.plan.key is None:
            key = made_up
        self._add(run, stored_key or self.key_of(run.input, key))
        run.scenario.shuffle_from(START)
        fault = run.scenario.meet("start", START, offers.at_start(run.other_runs))
        try:
            if isinstance(fault, StartFault):
                fault.at_start(run)
                return run.key
            stored_key = run.start_by_client()
        except Exception:
            del self.runs[run.key]
            raise
        return self._add(self.runs.pop(run.key), stored_key)

    def inject(self, begun: Run, fail: FaultsGiven, replies: Mapping[str, Any] | None) -> None:
        self._add(FaultedRun(self, begun.input, fail, replies), run_id(begun.id))

    def key_of(self, input: Any, key: str | None) -> str:
        """Return the key that the client gives a run with this input, by starting it where nothing ever runs."""
        saga, release = self.runner.client.saga, self.backend.versions.latest
        assert saga is not None
        scratch = LocalBackend(saga.name, {}, None)
        scratch.deploy(saga, release)
        return SagaClient(scratch, saga=saga).start(input, key=key).key

    def _add(self, run: FaultedRun, key: str) -> str:
        run.key = key
        self.runs[key] = run
        planned = [*(run.by_step.faults if run.by_step else ()), *(each.fault for each in run.unfired_by_place)]
        needed: list[Interceptor] = [self]
        if any(isinstance(fault, Shuffle | LongOutage) for fault in planned):
            needed.append(self._journal_conditions)
        if any(isinstance(fault, WriteFault) for fault in planned) or (run.scenario and run.scenario.explores):
            needed.append(self._write_faults)
        # Each is added only once a run needs it, so that other runs do not pay for its hooks.
        if missing := [interceptor for interceptor in needed if interceptor not in self._added]:
            self._added += missing
            self.backend.intercept(faults=missing)
        return key

    def finish(self, key: str) -> Tally:
        """Once the clock has run out, lift a run's faults and return which of them struck."""
        run = self.runs.get(key)
        if run is None:
            return Tally([], [])
        while run.late_requests:
            run.late_requests.pop(0).set()
            self.backend.run()
        header = self.backend.stored_header(key) if run.scenario else None
        is_stuck = header is not None and "stuck" in header
        if run.scenario and header and header["status"] in ("completed", "compensated") and not is_stuck:
            self._at_end(run, run.scenario)
            is_stuck = "stuck" in (self.backend.stored_header(key) or ())
        self.journal_down_until = 0
        if run.scenario and is_stuck:
            # The scenario may have more faults for after the resume.
            run.scenario.lasting.clear()
            tally, run.by_step = run.tally(), None
            return tally
        for later in run.later_runs:
            self.runs.pop(later, None)
        self.runs.pop(run.rival or key, None)
        self.runs.pop(run.other.key if run.other else key, None)
        self.runs.pop(key, None)
        if run.scenario:
            self.latency = None
        return run.tally()

    def _at_end(self, run: FaultedRun, scenario: ScenarioTracker) -> None:
        if not run.has_ended:
            run.has_ended = True
            offer = offers.at_end(run.can_have_rival, run.other_runs if run.other is None else ())
            if isinstance(fault := scenario.meet("end", "end", offer), EndFault):
                fault.at_end(run)
                self.backend.run()

    def shuffle(self, shuffle: Shuffle, at: str) -> None:
        self.latency = Random(f"{shuffle.seed}{at}")
        if at == START:
            self.backend.clock.reseed(shuffle.seed)

    # The fault points.

    def on_state(self, entry: StateEntry) -> None:
        # A Task's point is met at each delivery. Other states take no time, so a fault there is one at the next.
        run = self.runs.get(entry.run) if entry.state in entry.release.traits.wait_states else None
        if run and (fault := self._fault_at_state(run, entry, "", ())):
            fault.at_state(run, entry)

    def _fault_at_state(
        self, run: FaultedRun, entry: StateEntry, step: str, index: tuple[int, ...]
    ) -> StateFault | None:
        if not (run.scenario and run.scenario.is_listening):
            return None
        header = self.backend.stored_header(run.key)
        can_cancel = header is None or header["status"] in ("running", "committing")
        offer = offers.at_state(entry.express, can_cancel, run.can_have_rival)
        place = f"state {label_of(entry.state, index)}"
        fault = run.scenario.meet("state", place, offer, "state", step, index, f"state {entry.state}")
        return fault if isinstance(fault, StateFault) else None

    def deliver(self, invocation: TaskInvocation, proceed: Proceed[TaskInvocation, Any]) -> Any:
        run = self.runs.get(invocation.run)
        if run is None:
            return proceed(invocation)
        offer_signal(run, invocation)
        scenario = run.scenario if run.scenario and run.scenario.has_more else None
        if scenario is None and run.by_step is None:
            return proceed(invocation)
        if scenario and scenario.explores and run.is_concurrent():
            run.began_concurrently.add(invocation)
        if scenario or (run.by_step and StateFault in run.by_step.points):
            self._before_delivery(run, invocation)
        fault: Fault | None = _by_step(run, DeliveryFault, invocation)
        if scenario:
            fault = _meet_task(scenario, "delivery", offers.at_delivery(invocation), invocation) or fault
        if not isinstance(fault, DeliveryFault):
            return proceed(invocation)
        invocation.fault = fault
        if invocation.site is None:
            return fault.at_delivery(run, invocation, proceed)
        attempt = invocation.new_attempt(invocation.site.role)
        attempt.fault = fault
        try:
            return fault.at_delivery(run, invocation, proceed)
        except TaskError as error:
            attempt.error = error
            raise
        finally:
            attempt.ended = run.clock.now

    def _before_delivery(self, run: FaultedRun, invocation: TaskInvocation) -> None:
        entry = StateEntry(run.key, invocation.execution.top, invocation.state, invocation.release, invocation.express)
        fault = self._fault_at_state(run, entry, invocation.step, invocation.index)
        if fault is None and (fault := _by_step(run, StateFault, invocation)):
            if isinstance(fault, Rival) and not run.can_have_rival:
                raise SagaError("Rival needs a saga whose lock can be shared by runs with different business keys")
            invocation.fault = fault
        if fault:
            fault.at_state(run, entry)
            if fault.ends_execution:
                raise TaskError("States.Aborted")  # Nobody hears this: the execution ended before it sent the call.

    def call(self, call: FunctionCall, proceed: Proceed[FunctionCall, Any]) -> Any:
        invocation, attempt = call.invocation, call.attempt
        run = self.runs.get(invocation.run)
        if run is None or attempt.role == "probe":
            return proceed(call)
        fault: Fault | None = _by_step(run, CallFault, invocation) if run.by_step else None
        # A direct call that is late has used up the timeout on which the promises rest.
        is_late_direct = invocation.is_direct and isinstance(invocation.fault, DeliveryFault)
        if run.scenario and run.scenario.has_more and not is_late_direct:
            offer = offers.at_call(attempt.traits, attempt.role == "action", not run.has_begun_work(attempt))
            fault = _meet_task(run.scenario, "call", offer, invocation) or fault
            if invocation in run.began_concurrently:
                run.scenario.mark_concurrent()
            if fault is None and not attempt.traits.external:
                fault, proceed = _meet_inside(run, run.scenario, call, proceed)
        asks = attempt.role == "action" and attempt.traits.node.reply_within is not None
        if not attempt.traits.can_be_undone:
            proceed = partial(run.note_try_later, proceed)
        if fault is None and not asks:
            return proceed(call)

        def call_and_answer(call: FunctionCall) -> Any:
            result = proceed(call)
            self._answer(run, attempt)
            return result

        inner = call_and_answer if asks else proceed
        if not isinstance(fault, CallFault):
            return inner(call)
        attempt.fault = fault
        return fault.at_call(run, call, inner)

    def _answer(self, run: FaultedRun, attempt: Attempt) -> None:
        """A callback step has sent its token out."""
        fault: Fault | None = None
        if run.by_step:
            fault = run.by_step.take(ReplyFault, attempt.step, "action", attempt.index)
        if run.scenario:
            # A step that asks again is answered in the same way, until the faults are lifted.
            place = f"reply to {attempt.label}"
            if place not in run.asked:
                run.asked.add(place)
                offer = offers.at_reply(attempt.traits)
                run.scenario.meet("reply", place, offer, "reply", attempt.step, attempt.index, always_lasts=True)
            fault = lasting.fault if (lasting := run.scenario.lasting.get(("reply", place))) else fault
        if isinstance(fault, ReplyFault):
            fault.at_reply(run, attempt, run.answer_for(attempt))
        elif run.has_answer_for(attempt):
            run.reply(attempt, run.answer_for(attempt))

    def start_execution(
        self, start: ExecutionStart, proceed: Proceed[ExecutionStart, Execution | None]
    ) -> Execution | None:
        run = self.runs.get(start.run)
        fault = run and run.scenario and run.scenario.meet("launch", "StartExecution", offers.at_launch(start.express))
        return fault.at_launch(start, proceed) if isinstance(fault, LaunchFault) else proceed(start)

    def end_execution(self, end: ExecutionEnd, proceed: Proceed[ExecutionEnd, None]) -> None:
        run = self.runs.get(end.run)
        if run is None or end.execution not in run.unnoticed:
            proceed(end)

    def send_dead_letter(self, send: DeadLetterSend, proceed: Proceed[DeadLetterSend, None]) -> None:
        run = self.runs.get(send.letter.run)
        if run is None or run.scenario is None:
            return proceed(send)
        fault = run.scenario.meet("letter", "dead letter", offers.AT_LETTER)
        if run.clock.now < run.queue_down_until:
            raise Unavailable("injected")
        return fault.at_letter(run, send, proceed) if isinstance(fault, LetterFault) else proceed(send)


def _by_step(run: FaultedRun, point: type[F], invocation: TaskInvocation) -> F | None:
    site = invocation.site
    if site is None or run.by_step is None or point not in run.by_step.points:
        return None
    # A list has one entry for each attempt, so an invocation that has met one does not take the next.
    return run.by_step.take(point, site.step, site.role, invocation.index, invocation.fault is None)


def _meet_inside(
    run: FaultedRun, scenario: ScenarioTracker, call: FunctionCall, proceed: Proceed[FunctionCall, Any]
) -> tuple[Fault | None, Proceed[FunctionCall, Any]]:
    """Return the fault that is due inside a function, and how to call it. Only a call can show its points."""
    invocation, attempt = call.invocation, call.attempt
    place = _place_of(attempt.role, attempt.label)
    if not scenario.is_exploring:
        planned = tuple(each.fault for each in scenario.unfired if isinstance(each.fault, inside.InsideFault))
        return _meet_task(scenario, "inside", Offer((), planned), invocation), proceed
    if place in run.inside_offers or ("inside", place) in scenario.lasting:
        return _meet_task(scenario, "inside", run.inside_offers.get(place, Offer(())), invocation), proceed

    def watch(call: FunctionCall) -> Any:
        watcher = EffectWatcher(call.function)
        try:
            return proceed(replace(call, function=watcher.run))
        finally:
            run.inside_offers[place] = inside.offer_at(watcher.points, attempt)
            _meet_task(scenario, "inside", run.inside_offers[place], invocation)

    return None, watch


def _place_of(role: str, label: str) -> str:
    return label if role == "action" else f"undo {label}"


def _meet_task(scenario: ScenarioTracker, layer: str, offer: Offer, invocation: TaskInvocation) -> Fault | None:
    site, index = invocation.site, invocation.index
    if site is None:
        state = f"state {invocation.state}"
        return scenario.meet(layer, label_of(state, index), offer, "state", invocation.step, index, state)
    place = _place_of(site.role, label_of(site.step, index))
    return scenario.meet(layer, place, offer, site.role, site.step, index)
