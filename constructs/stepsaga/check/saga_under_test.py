"""Check: a saga as a system under test. It runs a scenario, and compares its effects with the run it should match."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from stepsaga.check.comparison import Comparison
from stepsaga.check.observation import Observation, Part, describe, differences
from stepsaga.check.options import RunOptions
from stepsaga.check.system import Finding
from stepsaga.check.trial import SagaTrial, TrialRun
from stepsaga.errors import SagaError
from stepsaga.local.faults.base import FaultPoint, Faults
from stepsaga.local.interceptors import Interceptor
from stepsaga.protocol import signals

NOT_REPEATABLE = (
    "pass a setup= that resets everything the saga's functions change, and keep random values and the time of day "
    "out of what observe= returns and of what decides the saga's path"
)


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
        self._comparison = Comparison(self._measure)
        self._blamed: dict[object, tuple[str, str]] = {}
        with options.new_runner() as runner:
            # This refuses an input or a reply that cannot work, before any scenario is run.
            self._key = runner.start(options.input, replies=options.replies)

    def run(self, faults: Faults, explore: bool) -> SagaTrial:
        trial = self._run(faults, explore) if faults else self.baseline
        finding = trial.finding or (None if trial.unfired else self._compare(trial))
        return replace(trial, finding=finding, after=None)

    @cached_property
    def baseline(self) -> SagaTrial:
        """The run without faults. It is made twice, because nothing can be judged unless runs repeat."""
        first, again = (TrialRun(self._options, self._key, (), True, self._wants_digests).run() for _ in range(2))
        for one, other in ((first.before, again.before), (first.after, again.after)):
            if one is not None and other is not None and (parts := differences(one, other)):
                raise SagaError(f"two runs without faults differ: {describe(parts, one, other)}; {NOT_REPEATABLE}")
        if _points(first) != _points(again):
            raise SagaError(f"two runs without faults took different steps; {NOT_REPEATABLE}")
        return first

    def _run(self, faults: Faults, explore: bool = False, observe_each_call: bool = False) -> SagaTrial:
        most_tasks = (2_000 + 50 * self.baseline.tasks) * max(len(faults), 1)
        run = TrialRun(self._options, self._key, faults, explore, self._wants_digests, observe_each_call)
        return run.run(most_tasks)

    def _compare(self, trial: SagaTrial) -> Finding | None:
        baseline = self.baseline
        is_healthy = baseline.status == "completed" and not any(attempt.error for attempt in baseline.attempts)
        is_harmless = all(injection.fault.harmless for injection in trial.faults)
        a_call_failed = any(attempt.error and not attempt.fault for attempt in trial.attempts)
        if is_healthy and is_harmless and not a_call_failed and trial.error not in (None, signals.DEADLINE_EXCEEDED):
            return Finding("wrong-ending", "", f"the run went back on {trial.error}, though no call failed")
        reference = self._reference(trial) if trial.after is not None and trial.ending == "completed" else None
        expected = baseline.before if trial.ending == "compensated" else reference.after if reference else None
        if expected is None or trial.after is None:
            return None
        parts, expected = self._comparison.wrong_parts(trial, expected, reference)
        return self._blame(trial, parts, expected, trial.after) if parts else None

    def _reference(self, trial: SagaTrial) -> SagaTrial | None:
        """Return a run that completed by the same path, with no faults but those that lead there."""
        route = tuple(each for each in trial.faults if each.fault.route is not None and each.role != "compensation")
        candidate = self.baseline
        if candidate.decisions != trial.decisions or candidate.ending != "completed":
            if route not in self._references:
                self._references[route] = trial if route == trial.faults else self._run(route)
            candidate = self._references[route]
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
    return [entry for entry in trial.trail if isinstance(entry, FaultPoint)]
