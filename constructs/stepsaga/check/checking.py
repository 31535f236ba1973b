"""Check: the function that users call, and the same sweep as separate scenarios for the pytest plugin."""

import gc
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

from stepsaga.check import timeline
from stepsaga.check.findings import MEANINGS
from stepsaga.check.options import RunOptions
from stepsaga.check.paste import line_to_paste
from stepsaga.check.report import Report, Result, Violation
from stepsaga.check.saga_under_test import NOT_REPEATABLE, SagaUnderTest
from stepsaga.check.scenarios import ScenarioRunner
from stepsaga.check.search import Search
from stepsaga.check.trial import SagaTrial
from stepsaga.errors import SagaError
from stepsaga.local.faults.base import Faults, id_of
from stepsaga.local.faults.names import parse_scenario
from stepsaga.local.interceptors import Interceptor
from stepsaga.local.stubs import Stub


@dataclass
class Scenario:
    """One scenario of a sweep, which a test that is marked `check_saga` takes as its argument.

    Attributes:
        id: The scenario's faults and their places, which `check(only=...)` and `LocalRunner.run(fail=...)` take.
    """

    id: str
    _run: Callable[[], Result]

    @cached_property
    def result(self) -> Result:
        """How the scenario ended. It is run now, unless finding the other scenarios has already run it."""
        return self._run()


class Sweep:
    """Takes the caller's variables, whose names the line to paste uses, and then the arguments of `check`."""

    def __init__(
        self,
        variables: Mapping[str, Any],
        saga: Any,
        input: Any,
        *,
        depth: int = 1,
        budget: int | None = None,
        seed: int | None = 0,
        prune: bool = True,
        only: str | None = None,
        workers: int = 1,
        **options: Any,
    ) -> None:
        self.options = RunOptions(saga, input, **options)
        self._variables = variables
        self._system = SagaUnderTest(self.options, wants_digests=prune and depth != 1)
        self.runner = ScenarioRunner(self._system, workers)
        self.search = Search(self.runner, depth, budget, seed or 0, prune)
        self._only: list[Faults] = [] if only is None else [parse_scenario(only)]

    def __iter__(self) -> Iterator[Scenario]:
        for faults in self._only or self.search:
            yield Scenario(id_of(faults), partial(self._result, faults, self.search.explores(faults)))

    def _result(self, faults: Faults, explore: bool) -> Result:
        trial, name = self.runner.trial(faults, explore), id_of(faults)
        if trial.unfired and not trial.finding:
            raise SagaError(
                f"the run never came to {id_of(trial.unfired)} in the scenario {name!r}; "
                f"if the saga and its input are as they were when that was found, {NOT_REPEATABLE}"
            )
        violation = self.violation(trial) if trial.finding else None
        return Result(name, trial.faults, trial.status, trial.healed, violation, trial.attempts)

    def violation(self, trial: SagaTrial) -> Violation:
        assert trial.finding is not None
        rule, message = trial.finding.rule, trial.finding.message
        name, lines = id_of(trial.faults), timeline.lines(trial.attempts, trial.moments)
        reproduce = line_to_paste(self.options, self._variables, name)
        return Violation(rule, message, MEANINGS[rule], name, trial.faults, lines, reproduce)

    def notes(self) -> Iterator[str]:
        """Yield sentences about what the sweep did not cover."""
        baseline = self._system.baseline
        if not self._only and baseline.status != "completed" and not self.runner.trial(()).finding:
            ending = f"This input ends {baseline.status} without any fault, on {baseline.error}"
            yield f"{ending}, so later steps are not reached."
        yield from self.search.notes
        is_unchanged = baseline.before is not None and baseline.before == baseline.after
        if self.options.observe is None and self.options.invariant is None:
            yield "Without observe= or invariant=, what the functions leave behind was not looked at."
        elif not self._only and baseline.status == "completed" and is_unchanged:
            yield "A completed run changed nothing that observe= returns; check that it reads the effects."


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Each scenario leaves a little cyclic garbage, and a process that has loaded CDK has a large heap to walk."""
    thresholds = gc.get_threshold()
    gc.set_threshold(50_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def check(
    saga: Any,
    input: Any,
    *,
    setup: Callable[[], object] | None = None,
    observe: Callable[[], object] | None = None,
    invariant: Callable[..., object] | None = None,
    stubs: Mapping[str, Stub] | None = None,
    replies: Mapping[str, Any] | None = None,
    depth: int = 1,
    express: bool = False,
    payloads: Literal["inline", "journal"] = "inline",
    budget: int | None = None,
    seed: int = 0,
    prune: bool = True,
    fail_fast: bool = False,
    progress: Callable[[int, int], object] | None = None,
    only: str | None = None,
    workers: int = 1,
    interceptors: Sequence[Interceptor] = (),
    other: Any = None,
    worker_setup: Callable[[int], object] | None = None,
) -> Report:
    """Run a saga under every fault that it can meet, and report the promises that break.

    Args:
        saga: A Saga or a SagaMachine.
        input: The input of every run.
        setup: Resets whatever the saga's functions change. It is called before each scenario.
        observe: Returns the state that matters, without histories, random ids or times.
        invariant: Any other rule, tried after each run. It may take the run, and may return a bool or assert.
        stubs: As for `LocalRunner`.
        replies: As for `LocalRunner.run`. A callback step with no entry gets the least reply that fits.
        depth: How many faults at a time. 1 and 2 are exhaustive, and 3 or more adds 2,000 random scenarios.
        express: As for `LocalRunner`.
        payloads: As for `LocalRunner`.
        budget: The most scenarios to run, besides a few for each step that find the places.
        seed: Picks the random scenarios, and those that fit the budget.
        prune: Whether to leave out scenarios that are much like others.
        fail_fast: Whether to stop at the first violation.
        progress: Called after each scenario with how many are done, and how many are known so far.
        only: The id of the one scenario to run.
        workers: How many forked processes run scenarios. They must not share a file or a database.
        interceptors: As for `LocalRunner`. The same ones are attached to each scenario's runner.
        other: The input of the second run, which some scenarios start before or during the first. By default it is
            the first run's input under another business key.
        worker_setup: Called once in each worker process, with the worker's number, before its scenarios. Use it to
            give each worker a database of its own.

    Raises:
        SagaError: A fault failed to strike, or two runs without faults differ. `setup` is the usual cause.
    """
    began, caller = time.perf_counter(), sys._getframe(1)
    sweep = Sweep(
        {**caller.f_globals, **caller.f_locals},
        saga,
        input,
        setup=setup,
        observe=observe,
        invariant=invariant,
        stubs=stubs,
        replies=replies,
        express=express,
        payloads=payloads,
        interceptors=interceptors,
        other=other,
        worker_setup=worker_setup,
        depth=depth,
        budget=budget,
        seed=seed,
        prune=prune,
        only=only,
        workers=workers,
    )
    report = Report(sweep.options.saga.name, depth)
    causes: dict[tuple[str, str], SagaTrial] = {}
    with _seldom_collecting():
        for scenario in sweep:
            report.results.append(scenario.result)
            if scenario.result.violation:
                shrunk = sweep.runner.shrink(scenario.result.faults)
                assert shrunk.finding is not None
                cause = shrunk.finding.rule, shrunk.finding.step
                if cause not in causes or len(shrunk.faults) < len(causes[cause].faults):
                    causes[cause] = shrunk
            if progress:
                progress(report.scenarios, sweep.search.known)
            if fail_fast and causes:
                break
    report.violations, report.notes = [sweep.violation(trial) for trial in causes.values()], list(sweep.notes())
    report.seconds = time.perf_counter() - began
    return report
