"""Check: a saga as a system under test. It runs a scenario, and compares its effects with the run it should match."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

from stepsaga.check import detours, isolation
from stepsaga.check.comparison import Comparison
from stepsaga.check.observation import Observation, Part, areas_of, describe, differences
from stepsaga.check.options import RunOptions
from stepsaga.check.system import Finding
from stepsaga.check.trial import SagaTrial, TrialRun
from stepsaga.errors import SagaError
from stepsaga.local.faults import LateRequest, OtherRunBefore
from stepsaga.local.faults.base import START, FaultPoint, Faults, Injection, Offer
from stepsaga.local.interceptors import Interceptor
from stepsaga.protocol import signals

NOT_REPEATABLE = (
    "pass a setup= that resets everything the saga's functions change, and keep random values and the time of day "
    "out of what observe= returns and of what decides the saga's path"
)
_OTHER_RUN_FIRST = (Injection(OtherRunBefore(), START),)
_ABOUT_EFFECTS = ("not-restored", "wrong-effect", "invariant")


class SagaUnderTest:
    """Implements `SystemUnderTest`.

    Args:
        options: How to run and judge a scenario.
        wants_digests: Whether trails have digests. Only a pruned search for pairs reads them, and each one takes time
            in proportion to the run so far.
    """

    can_shuffle = True
    loop_name = "for_each"

    def __init__(self, options: RunOptions, wants_digests: bool) -> None:
        self._options = options
        self._wants_digests = wants_digests
        self._references: dict[Faults, SagaTrial] = {}
        self._inside_offers: dict[str, Offer] = {}
        self._comparison = Comparison(self._measure)
        self._blamed: dict[object, tuple[str, str]] = {}
        with options.new_runner() as runner:
            # This refuses an input or a reply that cannot work, before any scenario is run.
            self._key = runner.start(options.input, replies=options.replies)

    def run(self, faults: Faults, explore: bool) -> SagaTrial:
        trial = self._run(faults, explore) if faults else self.baseline
        finding = trial.finding or (None if trial.unfired else self._compare(trial))
        if finding and finding.rule in _ABOUT_EFFECTS:
            finding = self._as_risk(trial, finding)
        return replace(trial, finding=finding, after=None)

    def _as_risk(self, trial: SagaTrial, finding: Finding) -> Finding:
        """What a request does when it lands after its compensation is up to the service that gets it."""
        late = next((each for each in trial.faults if isinstance(each.fault, LateRequest)), None)
        if late is None:
            return finding
        message = f"if a request of {late.step} lands after its compensation, then {finding.message}"
        return Finding("late-request", late.step, message, risk=True)

    @cached_property
    def baseline(self) -> SagaTrial:
        """The run without faults. It is made twice, because nothing can be judged unless runs repeat."""
        # A function may do more the first time, such as make a client, so the second run's points inside it are kept.
        first, again = (
            TrialRun(self._options, self._key, (), True, self._wants_digests, inside_offers=offers).run()
            for offers in ({}, self._inside_offers)
        )
        for one, other in ((first.before, again.before), (first.after, again.after)):
            if one is not None and other is not None and (parts := differences(one, other)):
                raise SagaError(f"two runs without faults differ: {describe(parts, one, other)}; {NOT_REPEATABLE}")
        if _points(first) != _points(again):
            raise SagaError(f"two runs without faults took different steps; {NOT_REPEATABLE}")
        return first if first.finding else again

    def _run(self, faults: Faults, explore: bool = False, observe_each_call: bool = False) -> SagaTrial:
        most_tasks = (2_000 + 50 * self.baseline.tasks) * max(len(faults), 1)
        run = TrialRun(
            self._options, self._key, faults, explore, self._wants_digests, observe_each_call, self._inside_offers
        )
        trial = run.run(most_tasks)
        # An invariant that asserts always returns None. From one that gives verdicts, None is a no.
        if self.baseline.invariant_returned and trial.invariant_returned is False and not trial.other:
            message = f"it returned None after a {trial.ending} run; return a bool from every path, or only assert"
            trial.finding = trial.finding or Finding("invariant", "", message)
        return trial

    def _compare(self, trial: SagaTrial) -> Finding | None:
        baseline = self.baseline
        measure = partial(self._measure, trial.faults, ())
        if trial.other:
            return self._beside_other_run(trial)
        is_healthy = baseline.status == "completed" and not any(attempt.error for attempt in baseline.attempts)
        is_harmless = all(injection.fault.harmless for injection in trial.faults)
        a_call_failed = any(attempt.error and not attempt.fault for attempt in trial.attempts)
        if is_healthy and is_harmless and not a_call_failed and trial.error not in (None, signals.DEADLINE_EXCEEDED):
            return Finding("wrong-ending", "", f"the run went back on {trial.error}, though no call failed")
        reference = self._reference(trial) if trial.after is not None and trial.ending == "completed" else None
        expected = baseline.before if trial.ending == "compensated" else reference.after if reference else None
        if expected is not None and trial.after is not None:
            parts, expected = self._comparison.wrong_parts(trial, expected, reference)
            trial.wrong_areas = areas_of(parts)
            if parts:
                return self._blame(trial, parts, expected, trial.after)
        lost_answer = reference and detours.judge_lost_answer(trial, baseline, reference, measure)
        return lost_answer or self._after_passing_fault(trial)

    def _beside_other_run(self, trial: SagaTrial) -> Finding | None:
        if len(trial.faults) > 1:
            return None
        is_made_up = self._options.other is None
        finding = isolation.judge(trial, self.baseline, partial(self._measure, trial.faults, ()), is_made_up)
        # A compensation that fails to undo its own action is no matter of two runs, and simpler scenarios show it.
        in_turn = partial(self._measure, _OTHER_RUN_FIRST, ())
        if finding and is_made_up and self._options.observe and not isolation.is_undone_alone(in_turn()):
            return None
        return finding or isolation.judge_by_invariant(trial, in_turn)

    def _after_passing_fault(self, trial: SagaTrial) -> Finding | None:
        """Judge a scenario that has one passing fault, besides any that lead to its place and any that are harmless."""
        route = tuple(each for each in trial.faults if each.fault.route is not None)
        rest = [each for each in trial.faults if each not in route and not each.fault.harmless]
        if len(rest) != 1 or not rest[0].fault.passes or not any(a.error and not a.fault for a in trial.attempts):
            return None
        return detours.judge_passing_fault(trial, self._by_route(route, trial) if route else self.baseline)

    def _by_route(self, route: Faults, trial: SagaTrial) -> SagaTrial:
        if route not in self._references:
            self._references[route] = trial if route == trial.faults else self._run(route)
        return self._references[route]

    def _reference(self, trial: SagaTrial) -> SagaTrial | None:
        """Return a run that completed by the same path, with no faults but those that lead there."""
        plain = (replace(each, fault=each.fault.without_effect or each.fault) for each in trial.faults)
        route = tuple(each for each in plain if each.fault.route is not None and each.role != "compensation")
        candidate = self.baseline
        if candidate.decisions != trial.decisions or candidate.ending != "completed":
            candidate = self._by_route(route, trial)
        return candidate if candidate.decisions == trial.decisions and candidate.ending == "completed" else None

    def _measure(self, faults: Faults, interceptors: Sequence[Interceptor]) -> SagaTrial:
        """Run a scenario once more, with more interceptors, and observe after each call."""
        options = replace(self._options, interceptors=[*interceptors, *self._options.interceptors])
        return TrialRun(options, self._key, faults, False, False, observe_each_call=True).run()

    def _blame(self, trial: SagaTrial, parts: list[Part], expected: Observation, found: Observation) -> Finding:
        """Run the scenario once more, observing after every call, to find which calls changed these parts."""
        known = trial.ending, frozenset(parts), frozenset(a.step for a in trial.attempts if a.rejected and a.ran)
        if known not in self._blamed:
            changes = self._run(trial.faults, observe_each_call=True).changes
            calls = [call for call, changed in changes if set(changed) & set(parts)]
            rejecting = [call for call in calls if call.rejected and call.attempt.role == "action"]
            rule = "wrong-effect" if trial.ending == "completed" else "not-restored"
            steps = ", ".join(dict.fromkeys(call.attempt.step for call in rejecting or calls))
            self._blamed[known] = "rejected-with-effect" if rejecting else rule, steps
        rule, steps = self._blamed[known]
        changed_by = f" (changed by {steps})" if steps else ""
        return Finding(rule, steps, f"after a {trial.ending} run, {describe(parts, expected, found)}{changed_by}")


def _points(trial: SagaTrial) -> list[FaultPoint]:
    return [entry for entry in trial.trail if isinstance(entry, FaultPoint) and entry.layer != "inside"]
