"""Check: the function that users call, which sweeps each input and makes one report."""

import gc
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from stepsaga.check import causes
from stepsaga.check.reach import Reach
from stepsaga.check.report import CheckWarning, Report, Result
from stepsaga.check.sweep import Scenario, Sweep
from stepsaga.check.trial import SagaTrial
from stepsaga.errors import SagaError
from stepsaga.local.interceptors import Interceptor
from stepsaga.local.processes.programs import Program
from stepsaga.local.stubs import Stub

_NO_INPUT: Any = object()


class Check:
    """A sweep for each input. Takes the caller's variables, as `Sweep` does, and then the arguments of `check`."""

    def __init__(
        self,
        variables: Mapping[str, Any],
        saga: Any,
        input: Any = _NO_INPUT,
        *,
        inputs: Sequence[Any] = (),
        strict: bool = False,
        fail_fast: bool = False,
        budget: int | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(inputs, list | tuple):
            raise SagaError(f"inputs= must be a list with one input for each sweep, not a {type(inputs).__name__}")
        given = list(inputs) if input is _NO_INPUT else [input, *inputs]
        if not given:
            raise SagaError("check needs the saga's input; give it after the saga, or give several as inputs=[...]")
        self._is_one_scenario = options.get("only") is not None
        if self._is_one_scenario and len(given) > 1:
            raise SagaError("only= names a scenario of one input; give just the input that it was found with")
        if isinstance(budget, int) and budget > 0:
            budget = max(budget // len(given), 1)
        self.sweeps = [Sweep(variables, saga, each, n, budget=budget, **options) for n, each in enumerate(given)]
        self.reach = Reach(self.sweeps[0].options)
        self.strict = strict
        self.has_stopped = False
        """Whether `fail_fast` has met a failure."""
        self._fail_fast = fail_fast
        self._depth = options.get("depth", 1)

    def scenarios(self) -> Iterator[tuple[Sweep, Scenario]]:
        return ((sweep, scenario) for sweep in self.sweeps for scenario in sweep)

    def note(self, result: Result) -> None:
        self.has_stopped |= self._fail_fast and bool(result.violation or (self.strict and result.risk))

    def run(self, progress: Callable[[int, int], object] | None) -> Report:
        results, failures = [], []
        for sweep, scenario in self.scenarios():
            results.append(result := scenario.result)
            if result.violation or result.risk:
                failures.append((sweep.runner.shrink(result.faults), sweep))
            if progress:
                progress(len(results), sum(each.search.known for each in self.sweeps))
            self.note(result)
            if self.has_stopped:
                break
        report = self.report(failures)
        report.results = results
        return report

    def report(self, failures: list[tuple[SagaTrial, Sweep]]) -> Report:
        """Make a report without results. Only a whole sweep can tell what is unreached."""
        options = self.sweeps[0].options
        observed = options.observe is not None or options.invariant is not None
        report = Report(options.saga.name, self._depth, observed=observed, strict=self.strict, inputs=len(self.sweeps))
        for trial, sweep in causes.distinct(failures):
            (report.risks if trial.finding and trial.finding.risk else report.violations).append(sweep.violation(trial))
        for sweep in self.sweeps:
            self.reach.add(sweep.runner.trials)
            which = f"Input {sweep.number + 1}: " if len(self.sweeps) > 1 else ""
            report.notes += [which + note for note in sweep.notes()] if sweep.runner.trials else []
        if not observed:
            report.notes.append("Without observe= or invariant=, what the functions leave behind was not looked at.")
        # No faults are tried if the run without them breaks, so nearly everything would be listed.
        is_broken = any(not violation.faults for violation in report.violations)
        if not self.has_stopped and not self._is_one_scenario and not is_broken:
            report.unreached = self.reach.unreached
            report.notes += self.reach.notes() if self._depth else []
        return report


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Each scenario leaves a little cyclic garbage, and a process that has loaded CDK has a large heap to walk."""
    thresholds = gc.get_threshold()
    gc.set_threshold(10_000)  # With much more, the garbage has left the processor's cache by the time it is walked.
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def check(
    saga: Any,
    input: Any = _NO_INPUT,
    *,
    inputs: Sequence[Any] = (),
    strict: bool = False,
    setup: Callable[[], object] | None = None,
    observe: Callable[[], object] | None = None,
    invariant: Callable[..., object] | None = None,
    stubs: Mapping[str, Stub | Program] | None = None,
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
    env: Mapping[str, str] | None = None,
    allow_hosts: Sequence[str] = (),
) -> Report:
    """Run a saga under every fault that it can meet, and report the promises that break.

    Args:
        saga: A Saga or a SagaMachine.
        input: The input of every run.
        inputs: Several inputs, such as one for each branch. Each is swept, and there is one report.
        strict: Whether to fail, and not just warn, if there is a risk, something unreached, or neither `observe` nor
            `invariant`.
        setup: Resets whatever the saga's functions change. It is called before each scenario.
        observe: Returns the state that matters, without histories, random ids or times.
        invariant: Any other rule, tried after each run. It may take the run, and may return a bool or assert.
        stubs: As for `LocalRunner`.
        replies: As for `LocalRunner.run`. A callback step with no entry gets the least reply that fits.
        depth: How many faults at a time. 1 and 2 are exhaustive, and 3 or more adds 2,000 random scenarios.
        express: As for `LocalRunner`.
        payloads: As for `LocalRunner`.
        budget: The most scenarios to run, besides a few for each step that find the places. Inputs share it.
        seed: Picks the random scenarios, and those that fit the budget.
        prune: Whether to leave out scenarios that are much like others.
        fail_fast: Whether to stop at the first violation.
        progress: Called after each scenario with how many are done, and how many are known so far.
        only: The id of the one scenario to run.
        workers: How many forked processes run scenarios. They must not share a file or a database.
        interceptors: As for `LocalRunner`. The same ones are attached to each scenario's runner.
        other: The input of the second run, which some scenarios start before or during the first. By default it is
            the first run's input under another business key.
        worker_setup: Called once in each process, before its scenarios: with 0 in this one, and with 1 to `workers` in
            the workers. Use it to give each a database of its own. A later worker takes over an earlier one's number.
        env: As for `LocalRunner`.
        allow_hosts: As for `LocalRunner`.

    Raises:
        SagaError: A fault failed to strike, or two runs without faults differ. `setup` is the usual cause.
    """
    began, caller = time.perf_counter(), sys._getframe(1)
    whole = Check(
        {**caller.f_globals, **caller.f_locals},
        saga,
        input,
        inputs=inputs,
        strict=strict,
        fail_fast=fail_fast,
        env=env,
        allow_hosts=allow_hosts,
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
    with _seldom_collecting():
        report = whole.run(progress)
    report.seconds = time.perf_counter() - began
    # A test that passes prints no report, so pytest's warnings are where these are seen.
    if report.ok and report.gaps:
        warnings.warn(report.summary, CheckWarning, stacklevel=2)
    return report
