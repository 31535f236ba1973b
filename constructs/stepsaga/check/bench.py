"""Check: running scenarios, comparing each with the run that it should resemble, and shrinking the ones that fail."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

from stepsaga.check import timeline, workers
from stepsaga.check.findings import MEANINGS, Finding
from stepsaga.check.kinds import HARMLESS, ROUTES, Faults, id_of, sort_of
from stepsaga.check.observation import Observation, Part, describe, differences
from stepsaga.check.report import Result, Violation
from stepsaga.check.subject import Subject
from stepsaga.check.trial import Running, Trial
from stepsaga.compiler.states import states_in
from stepsaga.errors import SagaError
from stepsaga.local.runner import LocalRunner
from stepsaga.local.script import Script
from stepsaga.protocol import signals

_NOT_REPEATABLE = (
    "pass a setup= that resets everything the saga's functions change, and keep random values and the time of day "
    "out of what observe= returns and of what decides the saga's path"
)


class Bench:
    """`reproduce` gives the line to paste for a scenario's id."""

    def __init__(self, subject: Subject, reproduce: Callable[[str], str], processes: int) -> None:
        workers.check_count(processes)
        self._workers = processes
        self.subject = subject
        self._reproduce = reproduce
        self._trials: dict[str, Trial] = {}
        self._explored: set[str] = set()
        self._references: dict[str, Trial] = {}
        self._lasting_parts: set[Part] = set()
        """What steps with no compensation were seen to change."""
        self._blamed: dict[object, tuple[str, str]] = {}
        with LocalRunner(subject.target, **subject.runner_options) as runner:
            compiled = runner.world.latest.compiled
            Script(compiled, replies=subject.replies)  # Refuses a name that is no callback's.
            for name, state in states_in(compiled.definition):
                if ".sync" in state.get("Resource", "") and compiled.sites[name].role == "action":
                    subject.steps[compiled.sites[name].step].job = True
            self._key = runner.client.start(subject.input, key=None if subject.saga.key else "check").key

    @cached_property
    def _baseline(self) -> Trial:
        first, again = (Running(self.subject, self._key, (), True, False).run() for _ in range(2))
        for one, other in ((first.before, again.before), (first.after, again.after)):
            if one is not None and other is not None and (parts := differences(one, other)):
                raise SagaError(f"two runs without faults differ: {describe(parts, one, other)}; {_NOT_REPEATABLE}")
        if [p for p in first.trail if not isinstance(p, bytes)] != [p for p in again.trail if not isinstance(p, bytes)]:
            raise SagaError(f"two runs without faults took different steps; {_NOT_REPEATABLE}")
        return first

    @property
    def sees_nothing(self) -> bool:
        """Whether `observe` is the same after a run that completed as before it."""
        run = self._baseline
        return run.status == "completed" and run.before is not None and run.before == run.after

    def _run(self, faults: Faults, explores: bool = False, spies: bool = False) -> Trial:
        limit = (2_000 + 50 * self._baseline.tasks) * max(len(faults), 1)
        return Running(self.subject, self._key, faults, explores, spies).run(limit)

    def trial(self, faults: Faults, explores: bool = False) -> Trial:
        name = id_of(faults)
        if name not in self._trials or (explores and name not in self._explored):
            trial = self._run(faults, explores) if faults else self._baseline
            finding = trial.finding or (None if trial.unfired else self._compare(trial))
            self._keep(name, explores, replace(trial, finding=finding, after=None))
        return self._trials[name]

    def _keep(self, name: str, explored: bool, trial: Trial) -> None:
        self._trials[name] = trial
        if explored:
            self._explored.add(name)

    def ahead(self, scenarios: list[Faults], explores: Callable[[Faults], bool]) -> Iterator[Faults]:
        """The same scenarios. If there are workers, each has been run by the time that it comes."""
        if self._workers == 1:
            yield from scenarios
            return
        trials = workers.spread(lambda faults: self.trial(faults, explores(faults)), scenarios, self._workers)
        for faults, trial in zip(scenarios, trials, strict=True):
            if trial and id_of(faults) not in self._explored:
                self._keep(id_of(faults), explores(faults), trial)
            yield faults

    def is_failing(self, faults: Faults) -> bool:
        """Whether it has been run, and broke a promise."""
        trial = self._trials.get(id_of(faults))
        return trial is not None and trial.finding is not None

    def _compare(self, trial: Trial) -> Finding | None:
        baseline = self._baseline
        calm = baseline.status == "completed" and not any(attempt.error for attempt in baseline.attempts)
        harmless = all(sort_of(fault.kind) in HARMLESS for fault in trial.faults)
        failed = any(attempt.error and not attempt.fault for attempt in trial.attempts)
        if calm and harmless and not failed and trial.error not in (None, signals.DEADLINE_EXCEEDED):
            return Finding("wrong-ending", "", f"the run went back on {trial.error}, though no call failed")
        reference = self._reference(trial) if trial.after is not None and trial.ending == "completed" else None
        expected = baseline.before if trial.ending == "compensated" else reference.after if reference else None
        if expected is None or trial.after is None:
            return None
        parts = differences(expected, trial.after)
        if parts and (trial.lasting or (reference and reference.lasting)):
            parts = self._without_lasting(parts, [trial, *([reference] if reference else [])])
        return self._blame(trial, parts, expected, trial.after) if parts else None

    def _reference(self, trial: Trial) -> Trial | None:
        """A run that completed by the same path, with no fault but those that lead there."""
        routes = tuple(f for f in trial.faults if sort_of(f.kind) in ROUTES and f.role != "compensation")
        candidate = self._baseline
        if candidate.course != trial.course or candidate.ending != "completed":
            if id_of(routes) not in self._references:
                self._references[id_of(routes)] = trial if routes == trial.faults else self._run(routes)
            candidate = self._references[id_of(routes)]
        is_alike = candidate.course == trial.course and candidate.ending == "completed"
        return candidate if is_alike else None

    def _without_lasting(self, parts: list[Part], trials: list[Trial]) -> list[Part]:
        """Leave out what steps that are never undone have changed."""
        for trial in trials:
            if not self._lasting_parts.issuperset(parts):
                for call, changed in self._run(trial.faults, spies=True).changes:
                    if call.attempt.label in trial.lasting:
                        self._lasting_parts.update(changed)
        return [part for part in parts if part not in self._lasting_parts]

    def _blame(self, trial: Trial, parts: list[Part], expected: Observation, found: Observation) -> Finding:
        """Run the scenario once more, observing after every call, to find which calls changed these parts."""
        known = trial.ending, frozenset(parts), tuple(sorted({a.step for a in trial.attempts if a.rejected and a.ran}))
        if known not in self._blamed:
            calls = [call for call, changed in self._run(trial.faults, spies=True).changes if set(changed) & set(parts)]
            rejecting = [call for call in calls if call.rejected and call.attempt.role == "action"]
            rule = "wrong-effect" if trial.ending == "completed" else "not-restored"
            steps = ", ".join(dict.fromkeys(call.attempt.step for call in rejecting or calls))
            self._blamed[known] = "rejected-with-effect" if rejecting else rule, steps
        rule, steps = self._blamed[known]
        changed_by = f" (changed by {steps})" if steps else ""
        return Finding(rule, steps, f"after a {trial.ending} run, {describe(parts, expected, found)}{changed_by}")

    def result(self, faults: Faults, explores: bool = False) -> Result:
        trial = self.trial(faults, explores)
        if trial.unfired and not trial.finding:
            raise SagaError(
                f"the run never came to {id_of(trial.unfired)} in the scenario {id_of(faults)!r}; "
                f"if the saga and its input are as they were when that was found, {_NOT_REPEATABLE}"
            )
        return Result(id_of(faults), trial.faults, trial.status, trial.healed, self._violation(trial), trial.attempts)

    def _violation(self, trial: Trial) -> Violation | None:
        if trial.finding is None:
            return None
        rule, _, message = trial.finding
        name, lines = id_of(trial.faults), timeline.lines(trial.attempts, trial.moments)
        return Violation(rule, message, MEANINGS[rule], name, trial.faults, lines, self._reproduce(name))

    def shrunk(self, faults: Faults) -> tuple[Finding, Violation]:
        """Drop one fault after another, for as long as the same rule is broken."""
        trial = self.trial(faults)
        assert trial.finding is not None
        for position in range(len(faults)):
            rest = faults[:position] + faults[position + 1 :]
            # Without the fault that caused a retry, the next one belongs at the first attempt.
            for fewer in dict.fromkeys((rest, tuple(replace(f, at=f.at.partition(" #")[0]) for f in rest))):
                other = self.trial(fewer)
                if other.finding and not other.unfired and other.finding.rule == trial.finding.rule:
                    return self.shrunk(fewer)
        violation = self._violation(trial)
        assert violation is not None
        return trial.finding, violation
