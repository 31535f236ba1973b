"""Check: chooses which scenarios to run. It finds the fault points by running, and knows nothing about sagas."""

from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import islice
from random import Random
from typing import Any

from stepsaga.check.scenarios import ScenarioRunner
from stepsaga.check.system import Likeness
from stepsaga.errors import SagaError
from stepsaga.local.faults.base import START, FaultPoint, Faults, Injection, Shuffle

# How many orders are tried with no fault. A fault at which things run at once is tried in one more order.
_SHUFFLES = 12
_RANDOM_SCENARIOS = 2_000
# A step with no more items than this meets each single fault at every item.
_FEW_ITEMS = 10


class Search:
    """Yields scenarios. It runs only those that it must look into to find the next ones.

    Args:
        runner: Runs the system under test.
        depth: How many faults at a time. Single faults and pairs are exhaustive, and more are a random sample.
        budget: The most scenarios to yield.
        seed: Picks the samples.
        prune: Whether to leave out scenarios that are much like others.
        likeness: Says which scenarios are alike, if the system has such.

    Attributes:
        known: How many scenarios it has found so far.
        notes: Sentences about what it left out, as an ordered set.
    """

    def __init__(
        self,
        runner: ScenarioRunner[Any],
        depth: int = 1,
        budget: int | None = None,
        seed: int = 0,
        prune: bool = True,
        likeness: Likeness | None = None,
    ) -> None:
        if not isinstance(depth, int) or depth < 0:
            raise SagaError(f"depth={depth!r} must be a number of faults: 0 or more")
        if budget is not None and (not isinstance(budget, int) or budget < 1):
            raise SagaError(f"budget={budget!r} must be a number of scenarios: 1 or more")
        self.known = 1
        self.notes: dict[str, None] = {}
        self._runner = runner
        self._can_shuffle = runner.system.can_shuffle
        self._depth = depth
        self._budget = budget
        self._random = Random(seed)
        self._prune = prune
        self._likeness = likeness if prune else None
        self._listed: list[Faults] = [()]
        """The single faults and pairs so far, with those that were left out because others stood in for them."""
        self._yielded: set[Faults] = {()}
        self._pairable: set[Faults] = set()
        self._items: defaultdict[str, set[tuple[int, ...]]] = defaultdict(set)
        self._last_item: dict[tuple[str, tuple[int, ...]], int] = {}

    def explores(self, faults: Faults) -> bool:
        """Return whether this scenario's trail will be needed, so that it is not run a second time to get it."""
        return self._depth > 1 and faults in self._pairable

    def __iter__(self) -> Iterator[Faults]:
        yield ()
        if self._runner.trial((), explore=True).finding:
            self.notes["The run without faults has a violation, so no faults were tried."] = None
            return
        if self._depth < 1:
            return
        yield from self._stage(self._singles(), "single faults")
        if self._depth > 1 and self._room() != 0:
            pairs = self._pairs()
            # Finding them ran some single faults that were left out, and a violation among those must not be lost.
            failing = [faults for faults in self._listed if self._runner.is_known_to_fail(faults)]
            yield from self._counted([faults for faults in failing if faults not in self._yielded])
            yield from self._stage(pairs, "pairs of faults")
        if self._depth > 2:
            count = _RANDOM_SCENARIOS if self._budget is None else self._budget - self.known
            self.known += count
            self.notes["Scenarios of more than two faults are a random sample."] = None
            yield from islice(self._random_walks(count), count)

    def _stage(self, scenarios: list[Faults], what: str) -> Iterator[Faults]:
        chosen = self._within_budget(scenarios, what)
        self._listed += chosen
        # A sample may lack the scenarios that would stand in for those left out.
        if len(chosen) < len(scenarios):
            self._likeness = None
        for batch in self._likeness.batches(chosen, self._runner.trial) if self._likeness else [chosen]:
            yield from self._counted(batch)

    def _counted(self, scenarios: list[Faults]) -> Iterator[Faults]:
        self.known += len(scenarios)
        self._yielded.update(scenarios)
        return self._runner.in_parallel(scenarios, self.explores)

    def _room(self) -> int | None:
        """Return how many scenarios the next stage may have. A random search keeps a share of the budget."""
        if self._budget is None:
            return None
        return (self._budget - self.known) // (3 if self._depth > 2 else 1)

    def _within_budget(self, scenarios: list[Faults], what: str) -> list[Faults]:
        room = self._room()
        if room is not None and room < len(scenarios):
            self.notes[f"The budget allowed {room:,} of {len(scenarios):,} scenarios with {what}."] = None
            # Some were run in order to find the others, and a violation among those must not be lost.
            shuffled = self._random.sample(scenarios, len(scenarios))
            chosen = set(sorted(shuffled, key=self._runner.is_known_to_fail, reverse=True)[:room])
            scenarios = [faults for faults in scenarios if faults in chosen]
        return scenarios

    def _singles(self) -> list[Faults]:
        """Return each fault at each place, after the plainest faults that lead to that place."""
        found: list[Faults] = []
        covered: set[tuple[str, str]] = set()
        routes: deque[Faults] = deque([()])
        while routes:
            route = routes.popleft()
            trial = self._runner.trial(route, explore=True)
            trail = [] if trial.finding else self._thinned(trial.trail, _FEW_ITEMS)
            points = [point for point in trail if isinstance(point, FaultPoint)]
            if self._can_shuffle and not route and any(point.concurrent for point in points):
                found += [(Injection(Shuffle(number), START),) for number in range(1, _SHUFFLES + 1)]
            from_here: list[Faults] = []
            for point in [point for point in points if (point.layer, point.place) not in covered]:
                from_here += self._singles_at(route, point, (point.layer, point.place) not in covered)
                covered.add((point.layer, point.place))
            found += from_here
            # Later points come first, because the last step's rejection reaches the most compensations.
            onward = [faults for faults in reversed(from_here) if faults[-1].fault.route is not None]
            routes += sorted(onward, key=lambda faults: faults[-1].fault.route or 0)
        return found

    def _singles_at(self, route: Faults, point: FaultPoint, is_first_visit: bool) -> Iterator[Faults]:
        offer = point.offer
        for fault in offer.paired + offer.alone * is_first_visit if self._prune else offer.faults:
            faults, is_paired = (*route, point.struck_by(fault)), fault in offer.paired
            yield faults
            if not self._prune or (is_paired and not self._is_in_the_middle(point)):
                self._pairable.add(faults)
            if self._can_shuffle and (fault.races or (point.concurrent and is_paired)):
                yield *faults, Injection(Shuffle(1), point.place, point.visit)

    def _pairs(self) -> list[Faults]:
        """Return a second fault at each later point, up to where the run has become like one that is explored."""
        found = []
        seen = {entry for entry in self._runner.trial(()).trail if isinstance(entry, bytes)}
        firsts = sorted((faults for faults in self._listed if faults in self._pairable), key=len)
        # Of runs that become alike, the one that is explored must be one whose pairs are not left out.
        for first in sorted(firsts, key=self._likeness.may_repeat) if self._likeness else firsts:
            trial = self._runner.trial(first, explore=True)
            for entry in [] if trial.finding else self._thinned(trial.trail):
                if isinstance(entry, FaultPoint):
                    offered = entry.offer.paired if self._prune else entry.offer.faults
                    found += [(*first, entry.struck_by(fault)) for fault in offered]
                elif self._prune and entry in seen:
                    break
                else:
                    seen.add(entry)
        listed = set(self._listed)
        return [faults for faults in found if faults not in listed]

    def _random_walks(self, walks: int) -> Iterator[Faults]:
        """Add one fault after another, each at a point that the run has just shown."""
        random = self._random
        for _ in range(walks):
            is_shuffled = self._can_shuffle and random.random() < 0.6
            faults: Faults = (Injection(Shuffle(random.randrange(10**6)), START),) if is_shuffled else ()
            for _ in range(self._depth):
                trial = self._runner.trial(faults, explore=True)
                yield from self._if_new(faults)
                points = [entry for entry in self._thinned(trial.trail) if isinstance(entry, FaultPoint)]
                if trial.finding or not points:
                    break
                # An early point leaves room for more faults.
                point = points[min(random.randrange(len(points)), random.randrange(len(points)))]
                faults = (*faults, point.struck_by(random.choice(point.offer.faults)))
            yield from self._if_new(faults)

    def _if_new(self, faults: Faults) -> Iterator[Faults]:
        if faults not in self._yielded:
            self._yielded.add(faults)
            yield faults

    def _thinned(self, trail: list[FaultPoint | bytes], few: int = 0) -> list[FaultPoint | bytes]:
        """Keep the first two and the last of the visits to a place, and of a step's items unless it has only `few`."""
        if not self._prune:
            return trail
        visits: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        for point in trail:
            if isinstance(point, FaultPoint):
                visits[point.layer, point.place].append(point.visit)
                self._items[_owner(point)].add(point.index)
                for level, item in enumerate(point.index):
                    loop = _owner(point), point.index[:level]
                    self._last_item[loop] = max(self._last_item.get(loop, 0), item)
        return [entry for entry in trail if isinstance(entry, bytes) or self._is_kept(entry, visits, few)]

    def _is_kept(self, point: FaultPoint, visits: dict[tuple[str, str], list[int]], few: int) -> bool:
        if len(self._items[_owner(point)]) > few and self._is_in_the_middle(point):
            what, loop = "faults" if few else "pairs of faults", self._runner.system.loop_name
            self.notes[f"In a {loop}, {what} were placed at the first two items and the last."] = None
            return False
        known = visits[point.layer, point.place]
        return point.visit in (known[0], known[-1]) or point.visit <= 2

    def _is_in_the_middle(self, point: FaultPoint) -> bool:
        index = point.index
        return any(1 < item < self._last_item[_owner(point), index[:level]] for level, item in enumerate(index))


def _owner(point: FaultPoint) -> str:
    """Return a name that is the same for this point in every item of its loops."""
    return point.step or point.repeats_of or point.place
