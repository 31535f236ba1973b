"""Check: the function that users call, and the same sweep as scenarios that run one by one."""

import gc
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

from stepsaga.check.bench import Bench
from stepsaga.check.kinds import Faults, id_of, parse
from stepsaga.check.paste import line_to_paste
from stepsaga.check.report import Report, Result, Violation
from stepsaga.check.search import Search
from stepsaga.check.subject import Subject
from stepsaga.local.stubs import Stub


@dataclass
class Scenario:
    id: str
    _run: Callable[[], Result]

    @cached_property
    def result(self) -> Result:
        """Runs it, unless finding the other scenarios already has."""
        return self._run()


class Sweep:
    """Takes the arguments of `check`, after the caller's variables, which name them in the line to paste."""

    def __init__(
        self,
        names: Mapping[str, Any],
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
        subject = Subject(saga, input, wants_digests=prune and depth != 1, **options)
        self.bench = Bench(subject, partial(line_to_paste, subject, names), workers)
        self.search = Search(self.bench, depth, budget, seed or 0, prune)
        self._only: list[Faults] = [] if only is None else [parse(only)]

    def __iter__(self) -> Iterator[Scenario]:
        for faults in self._only or self.search:
            yield Scenario(id_of(faults), partial(self.bench.result, faults, self.search.explores(faults)))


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
) -> Report:
    """Run a Saga or a SagaMachine under every fault, `depth` at a time, and report the promises that break.

    `setup` resets the world before each scenario, `observe` reads it, and `invariant` may take the run.
    `budget` is the most scenarios to run, and `only` the id of the one to run. `fail_fast` stops at a violation.
    `progress` is given how many scenarios are done, and how many are known so far.
    `workers` runs scenarios in that many processes at once, for a world that is all in this process's memory.
    """
    began, caller = time.perf_counter(), sys._getframe(1)
    world = {"setup": setup, "observe": observe, "invariant": invariant, "stubs": stubs, "replies": replies}
    options: dict[str, Any] = {**world, "express": express, "payloads": payloads, "workers": workers}
    names = {**caller.f_globals, **caller.f_locals}
    sweep = Sweep(names, saga, input, depth=depth, budget=budget, seed=seed, prune=prune, only=only, **options)
    report = Report(sweep.bench.subject.saga.name, depth)
    causes: dict[tuple[str, str], Violation] = {}
    with _seldom_collecting():
        for scenario in sweep:
            report.results.append(scenario.result)
            if scenario.result.violation:
                finding, violation = sweep.bench.shrunk(scenario.result.faults)
                if finding[:2] not in causes or len(violation.faults) < len(causes[finding[:2]].faults):
                    causes[finding[:2]] = violation
            if progress:
                progress(report.scenarios, sweep.search.known)
            if fail_fast and causes:
                break
    report.violations, report.notes = list(causes.values()), list(sweep.search.notes)
    if observe is None and invariant is None:
        report.notes.append("Without observe= or invariant=, what the functions leave behind was not looked at.")
    elif only is None and sweep.bench.sees_nothing:
        report.notes.append("A completed run changed nothing that observe= returns; check that it reads the effects.")
    report.seconds = time.perf_counter() - began
    return report
