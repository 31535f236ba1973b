"""Check: runs each scenario of a system at most once, and shrinks those that fail. Nothing here knows about sagas."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Generic, TypeVar

from stepsaga.check import workers
from stepsaga.check.system import SystemUnderTest, Trial
from stepsaga.local.faults.base import Faults

T = TypeVar("T", bound=Trial)


class ScenarioRunner(Generic[T]):
    """Remembers every trial.

    Args:
        system: What to run.
        processes: How many forked processes `in_parallel` may use. With more than one, trials must be picklable.
        setup: Called in each of those processes with its number, before its scenarios.
        around: Returns a context manager, inside which one scenario is run.
    """

    def __init__(
        self,
        system: SystemUnderTest[T],
        processes: int = 1,
        setup: workers.Setup | None = None,
        around: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        workers.check_count(processes)
        self.system = system
        self._processes = processes
        self._setup = setup
        self._around = around
        self._trials: dict[Faults, T] = {}
        self._explored: set[Faults] = set()

    def trial(self, faults: Faults, explore: bool = False) -> T:
        """Return a scenario's trial. It is run again only if its trail is now wanted and was not kept."""
        if faults not in self._trials or (explore and faults not in self._explored):
            with self._around():
                self._keep(faults, explore, self.system.run(faults, explore))
        return self._trials[faults]

    @property
    def trials(self) -> list[T]:
        """Every trial so far."""
        return list(self._trials.values())

    def _keep(self, faults: Faults, explored: bool, trial: T) -> None:
        self._trials[faults] = trial
        if explored:
            self._explored.add(faults)

    def in_parallel(self, scenarios: list[Faults], explores: Callable[[Faults], bool]) -> Iterator[Faults]:
        """Yield the same scenarios. If there are workers, each has been run by the time that it is yielded."""
        if self._processes == 1:
            yield from scenarios
            return
        trials = workers.spread(
            lambda faults: self.trial(faults, explores(faults)), scenarios, self._processes, self._setup
        )
        for faults, trial in zip(scenarios, trials, strict=True):
            if trial and faults not in self._explored:
                self._keep(faults, explores(faults), trial)
            yield faults

    def is_known_to_fail(self, faults: Faults) -> bool:
        trial = self._trials.get(faults)
        return trial is not None and trial.finding is not None

    def shrink(self, faults: Faults) -> T:
        """Drop one fault after another while the same rule is broken at the same step, and return the last trial."""
        trial = self.trial(faults)
        assert trial.finding is not None
        wanted = trial.finding._replace(message="")
        for position in range(len(faults)):
            rest = faults[:position] + faults[position + 1 :]
            # Without the fault that caused a retry, the next one belongs at the first attempt.
            for fewer in dict.fromkeys((rest, tuple(replace(injection, visit=1) for injection in rest))):
                other = self.trial(fewer)
                if other.finding and not other.unfired and other.finding._replace(message="") == wanted:
                    return self.shrink(fewer)
        return trial
