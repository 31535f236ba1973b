"""Check: runs one scenario of a saga to its end, heals the run if it gets stuck, and judges it by the promises."""

import inspect
import math
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from greenlet import greenlet

from stepsaga.check import operator, oracle, timeline
from stepsaga.check.baseline import judge_without_faults
from stepsaga.check.digest import DigestTaker
from stepsaga.check.evidence import Call, Evidence
from stepsaga.check.observation import Changes, Observation, changes_between, parts_of
from stepsaga.check.options import RunOptions
from stepsaga.check.recorder import Recorder
from stepsaga.check.report import Seen
from stepsaga.check.runaway import Runaway, RunawayGuard
from stepsaga.check.system import Finding, Trial
from stepsaga.errors import Refused, SagaError, UnknownRun
from stepsaga.local.faults import StartDirectly, offers
from stepsaga.local.faults.base import Faults, Offer, id_of
from stepsaga.local.faults.other_run import OtherRun
from stepsaga.local.faults.run import FaultedRun
from stepsaga.local.faults.scenario import ScenarioTracker
from stepsaga.local.runner import LocalRun, LocalRunner
from stepsaga.local.trace import events_in
from stepsaga.local.user_calls import result_of, run_async
from stepsaga.protocol import signals
from stepsaga.protocol.failure import label_of
from stepsaga.protocol.table_keys import EVENT_PREFIX, HEADER
from stepsaga.runtime.code import finished


@dataclass
class SagaTrial(Trial):
    """What one scenario of a saga showed."""

    status: str = "unfinished"
    healed: str | None = None
    attempts: tuple[Seen, ...] = ()
    moments: tuple[tuple[float, str], ...] = ()
    """What the timeline shows besides the attempts."""
    tasks: int = 0
    error: str | None = None
    """Why the run went back."""
    decisions: object = None
    """The branch and loop decisions that the run took."""
    never_undone: frozenset[str] = frozenset()
    """The abandoned steps whose effects stay: those with no compensation, and requests that were rejected."""
    left_behind: frozenset[str] = frozenset()
    """Those of them whose action lost its answer, and which are not marked `no_undo`."""
    other: str | None = None
    """The status of the second run, if the scenario has one, or `refused` if it could not start."""
    invariant_beside_other: Finding | bool = False
    """With a second run, how the invariant was broken, or else whether it could be tried and held."""
    invariant_returned: bool | None = None
    """Whether the invariant returned a value, as opposed to None. It is None if the invariant did not return."""
    before: Observation | None = None
    after: Observation | None = None
    wrong_areas: frozenset[str] = frozenset()
    """The named entries of the observation that it left wrong, which tell one cause from another."""
    changes: list[tuple[Call, Changes]] = field(default_factory=list)
    """With `observe_each_call`, which call changed which parts of the observation."""

    @property
    def ending(self) -> str:
        return self.healed or self.status


class TrialRun:
    """Makes one SagaTrial, on a runner of its own and with the same injector as `LocalRunner.run(fail=...)`."""

    def __init__(
        self,
        options: RunOptions,
        key: str,
        faults: Faults,
        explore: bool,
        wants_digests: bool,
        observe_each_call: bool = False,
        inside_offers: dict[str, Offer] | None = None,
    ) -> None:
        self._inside_offers = {} if inside_offers is None else inside_offers
        self._options = options
        self._key = key
        self._faults = faults
        self._scenario = ScenarioTracker(faults, explore)
        self._wants_digests = wants_digests
        self._observe_each_call = observe_each_call
        self._trial = SagaTrial()
        self._last_observed: Observation = {}
        self._moments: list[tuple[float, str]] = []

    def run(self, most_tasks: float = math.inf) -> SagaTrial:
        """Run the scenario. A run that takes more than `most_tasks` tasks counts as endless."""
        options, trial, scenario = self._options, self._trial, self._scenario
        with options.new_runner() as runner:
            if options.setup:
                result_of(options.setup)
            if options.observe and (self._observe_each_call or not self._faults):
                trial.before = self._last_observed = parts_of(result_of(options.observe))
            # What `observe` returns may hold idempotency keys, so every scenario must have the same ones.
            runner.backend.fixed_salt = "check"
            faulted = FaultedRun(runner.fault_injector, options.input, scenario, options.replies)
            faulted.inside_offers, faulted.other_runs = self._inside_offers, self._other_runs(faulted)
            evidence = Evidence(faulted.traits, runner.backend.next_moment, self._after_effect)
            guard = RunawayGuard(faulted, most_tasks)
            digests = [DigestTaker(faulted, scenario, evidence)] if self._wants_digests and scenario.explores else []
            runner.intercept(guard, *digests, around_faults=True)
            runner.intercept(Recorder(self._key, evidence), *options.interceptors)
            began, self._trace = runner.clock.now, runner.trace(self._key)
            run = self._judged(runner, faulted, evidence)
            if run and not trial.finding and not scenario.unfired and faulted.rival is None and not faulted.later_runs:
                trial.after = parts_of(result_of(options.observe)) if options.observe else None
                if any(isinstance(each.fault, OtherRun) for each in scenario.struck):
                    trial.other = self._end_of_other_run(runner, faulted.other)
                    # It was written with one run in mind, so it may raise anything.
                    with suppress(Exception):
                        trial.invariant_beside_other = self._invariant(run) or True
                else:
                    trial.finding = self._invariant(run)
            trial.faults, trial.unfired = scenario.struck, scenario.unfired
            trial.trail, trial.tasks = scenario.trail, guard.tasks
            trial.attempts = tuple(timeline.seen(attempt, began) for attempt in self._trace.attempts)
            others = [(at, str(each)) for at, each in scenario.fired if each.role not in ("action", "compensation")]
            trial.moments = tuple((at - began, text) for at, text in (*others, *self._moments))
        return trial

    def _other_runs(self, faulted: FaultedRun) -> tuple[OtherRun, ...]:
        """Return the faults that start a second run, if one can be made and judged."""
        options, traits = self._options, faulted.traits
        # Without a business key in the input, the same input may well mean the same order.
        has_input = options.other is not None or (traits.plan.key and traits.under_another_key(options.input))
        can_go_back = any(step.can_be_undone for step in traits.steps.values())
        can_judge = options.observe or options.invariant
        return offers.other_runs(options.other) if can_judge and has_input and can_go_back else ()

    def _end_of_other_run(self, runner: LocalRunner, other: FaultedRun | None) -> str:
        if other is None:
            return "refused"
        run = runner.finish(other.key)
        for attempt in run.attempts:
            self._moments.append((attempt.started, f"in the other run, {attempt.call} ran"))
        return run.status

    def _after_effect(self, call: Call | None) -> None:
        if self._observe_each_call and call and self._options.observe:
            # It needs a thread of its own, or a local stack would check its AWS calls against the handler's role.
            now = parts_of(greenlet(result_of).switch(self._options.observe))
            self._trial.changes.append((call, changes_between(self._last_observed, now)))
            self._last_observed = now

    def _judged(self, runner: LocalRunner, faulted: FaultedRun, evidence: Evidence) -> LocalRun | None:
        trial = self._trial
        try:
            run = self._run_to_the_end(runner, faulted, evidence)
            if run and not trial.finding:
                trial.finding = next(self._findings(runner, faulted, evidence, run), None)
            return run
        except Runaway:
            trial.finding = Finding("unfinished", "", "the run goes on and on")
        except Exception as error:
            cause = error.__cause__ or error
            if isinstance(cause, SagaError) and not isinstance(cause, Refused | UnknownRun):
                error.add_note(f"In the scenario: {id_of(self._faults)}")
                raise
            frame = traceback.extract_tb(cause.__traceback__)[-1]
            trial.finding = Finding("crashed", frame.name, f"{cause!r} at {frame.filename}:{frame.lineno}")
        return None

    def _run_to_the_end(self, runner: LocalRunner, faulted: FaultedRun, evidence: Evidence) -> LocalRun | None:
        """Let time run out, and play the operator for as long as the faults account for a stuck run."""
        trial, replies, judged = self._trial, self._trace.replies, 0
        expired: set[tuple[str | None, tuple[int, ...]]] = set()
        runner.fault_injector.start_run(faulted, None, self._key)
        while True:
            try:
                run = runner.finish(self._key)
            except UnknownRun:
                if HEADER in evidence.items or any(each.effects for each in evidence.instances.values()):
                    raise
                self._not_begun()
                return None
            evidence.cancelled = faulted.was_cancelled
            evidence.replied(replies)
            replies.clear()
            trial.status, trial.healed = (trial.status, run.status) if evidence.healed else (run.status, None)
            self._moments.append((runner.clock.now if run.stuck_on else math.inf, f"the run is {run.status}"))
            if run.status == "abandoned":
                trial.finding = next(oracle.judge_abandoned(evidence, run), None)
                return None
            if not run.settled:
                trial.finding = Finding("unfinished", "", f"nothing is left to happen, and the run is {run.status}")
            elif run.stuck_on and not _key_expired_while_stuck(evidence, run, expired):
                faults = self._scenario.struck[judged:]
                trial.finding, judged = next(oracle.judge_stuck(evidence, run, faults), None), judged + len(faults)
            if trial.finding or not run.stuck_on:
                return run
            operator.heal(faulted, evidence)
            self._moments.append((runner.clock.now, "the faults are lifted, and the run is resumed"))

    def _not_begun(self) -> None:
        self._trial.status = "not begun"
        # Only an execution that is started directly, and then meets a fault, may leave no run behind.
        if not any(isinstance(injection.fault, StartDirectly) for injection in self._scenario.struck[:-1]):
            self._trial.finding = Finding("unfinished", "", "the run was started, and is not in the journal")

    def _findings(
        self, runner: LocalRunner, faulted: FaultedRun, evidence: Evidence, run: LocalRun
    ) -> Iterator[Finding]:
        trial, faults = self._trial, self._scenario.struck
        path = oracle.walk(evidence, run, faults)
        abandoned = [each for each in evidence.instances.values() if each not in path.taken]
        abandoned = [each for each in abandoned if each.effects or (each.strays and not each.step.node.compensation)]
        trial.never_undone = frozenset(
            i.label for i in abandoned if not i.needs_undo and not i.step.node.step.read_only
        )
        lost = {label_of(each.step, each.index) for each in faults if each.fault.without_effect}
        trial.left_behind = (trial.never_undone & lost) - {i.label for i in abandoned if i.step.node.step.no_undo}
        trial.decisions = tuple(path.choices)
        trial.error = run.failure.error if run.failure else None
        if not self._faults:
            yield from judge_without_faults(run)
        yield from oracle.judge_ended(evidence, run, faults, path)
        # The relay may be given one change twice, and consumers recognize the repeat by its id.
        published = [change for change in self._trace.changes if change.name.startswith(EVENT_PREFIX)]
        if events_in(published) != events_in(published):
            yield Finding("outbox", "", "an event has another id when it is relayed again")
        if faulted.later_runs:
            yield from oracle.judge_later_runs(evidence, run, [runner.finish(id) for id in sorted(faulted.later_runs)])
        if faulted.rival is not None:
            yield from oracle.judge_lock(evidence, run, runner.finish(faulted.rival))

    def _invariant(self, run: LocalRun) -> Finding | None:
        invariant = self._options.invariant
        if invariant is None:
            return None
        try:
            answer = invariant(run) if inspect.signature(invariant).parameters else invariant()
            holds = finished(invariant, answer, partial(run_async, None))
        except AssertionError as error:
            line = traceback.extract_tb(error.__traceback__)[-1].line or ""
            return Finding("invariant", line, f"after a {run.status} run: {str(error) or line}")
        self._trial.invariant_returned = holds is not None
        return None if holds is None or holds else Finding("invariant", "", f"it is false after a {run.status} run")


def _key_expired_while_stuck(evidence: Evidence, run: LocalRun, seen: set[tuple[str | None, tuple[int, ...]]]) -> bool:
    """Return whether a resumed run asks, for the first time, for a verdict on a step whose key may be forgotten.

    The operator acts once nothing is left to happen, which a late signal can put off for days.
    """
    failure = run.stuck_on
    if not (evidence.healed and failure and failure.error == signals.KEY_EXPIRED):
        return False
    call = failure.step, tuple(failure.index)
    is_new = call not in seen
    seen.add(call)
    return is_new
