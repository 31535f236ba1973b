"""Check: which scenarios to run. Points are found by running, so nothing here knows the words of a saga."""

from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import islice
from random import Random

from stepsaga.check.bench import Bench
from stepsaga.check.kinds import RACING, ROUTES, Faults, Point, shuffle, sort_of
from stepsaga.errors import SagaError

# Orders tried with no fault. A fault at which things run at once is tried in one more.
_SHUFFLES = 12
_RANDOM_SCENARIOS = 2_000
# A step with no more items than this meets each single fault at every one.
_FEW_ITEMS = 10


class Search:
    """Runs only the scenarios that it must look into to find the next ones. `known` is how many it has found."""

    def __init__(self, bench: Bench, depth: int, budget: int | None, seed: int, prune: bool) -> None:
        if not isinstance(depth, int) or depth < 0:
            raise SagaError(f"depth={depth!r} must be a number of faults: 0 or more")
        if budget is not None and (not isinstance(budget, int) or budget < 1):
            raise SagaError(f"budget={budget!r} must be a number of scenarios: 1 or more")
        self.known = 1
        self.notes: dict[str, None] = {}
        self._bench = bench
        self._depth = depth
        self._budget = budget
        self._random = Random(seed)
        self._prune = prune
        self._given: set[Faults] = {()}
        self._pairable: set[Faults] = set()
        self._last: dict[tuple[str, tuple[int, ...]], int] = {}
        self._items: defaultdict[str, set[tuple[int, ...]]] = defaultdict(set)

    def explores(self, faults: Faults) -> bool:
        return self._depth > 1 and faults in self._pairable

    def __iter__(self) -> Iterator[Faults]:
        yield ()
        baseline = self._bench.trial((), explores=True)
        if baseline.finding:
            self.notes["The run without faults has a violation, so no faults were tried."] = None
            return
        if baseline.status != "completed":
            ending = f"This input ends {baseline.status} without any fault, on {baseline.error}"
            self.notes[f"{ending}, so later steps are not reached."] = None
        if self._depth < 1:
            return
        singles = self._affordable(self._singles(), "single faults")
        yield from self._bench.ahead(singles, self.explores)
        if self._depth > 1 and self._room() != 0:
            yield from self._bench.ahead(self._affordable(self._pairs(singles), "pairs of faults"), self.explores)
        if self._depth > 2:
            count = _RANDOM_SCENARIOS if self._budget is None else self._budget - self.known
            self.known += count
            self.notes["Scenarios of more than two faults are a random sample."] = None
            yield from islice(self._wander(count), count)

    def _room(self) -> int | None:
        """How many scenarios the next stage may have. A random search keeps a share of the budget."""
        if self._budget is None:
            return None
        return (self._budget - self.known) // (3 if self._depth > 2 else 1)

    def _affordable(self, scenarios: list[Faults], what: str) -> list[Faults]:
        room = self._room()
        if room is not None and room < len(scenarios):
            self.notes[f"The budget allowed {room:,} of {len(scenarios):,} scenarios with {what}."] = None
            # Some were run in order to find the others, and a violation among those must not be lost.
            chosen = sorted(self._random.sample(scenarios, len(scenarios)), key=self._bench.is_failing, reverse=True)
            scenarios = list(filter(set(chosen[:room]).__contains__, scenarios))
        self.known += len(scenarios)
        self._given.update(scenarios)
        return scenarios

    def _singles(self) -> list[Faults]:
        """Each fault at each place, after the plainest faults that lead to that place."""
        found: list[Faults] = []
        covered: set[tuple[str, str]] = set()
        routes: deque[Faults] = deque([()])
        while routes:
            route = routes.popleft()
            trial = self._bench.trial(route, explores=True)
            trail = [] if trial.finding else self._thinned(trial.trail, _FEW_ITEMS)
            points = [point for point in trail if isinstance(point, Point)]
            fresh = [point for point in points if (point.family, point.name) not in covered]
            if not route and any(point.crowded for point in points):
                found += [(shuffle(number),) for number in range(1, _SHUFFLES + 1)]
            leads: list[Faults] = []
            for point in fresh:
                is_first = (point.family, point.name) not in covered
                covered.add((point.family, point.name))
                for kind in point.offer.paired + point.offer.alone * is_first if self._prune else point.offer.kinds:
                    faults = (*route, point.struck_by(kind))
                    found.append(faults)
                    if not self._prune or (kind in point.offer.paired and not self._is_in_the_middle(point)):
                        self._pairable.add(faults)
                    if sort_of(kind) in ROUTES:
                        leads.append(faults)
                    if kind in RACING or (point.crowded and kind in point.offer.paired):
                        found.append((*faults, shuffle(1, faults[-1].at)))
            # The last step's rejection reaches the most compensations.
            leads.reverse()
            routes += sorted(leads, key=lambda faults: ROUTES.index(sort_of(faults[-1].kind)))
        return found

    def _pairs(self, singles: list[Faults]) -> list[Faults]:
        """A second fault at each later point, up to where the run has become like one that is already explored."""
        found = []
        seen = {entry for entry in self._bench.trial(()).trail if isinstance(entry, bytes)}
        for first in sorted(filter(self._pairable.__contains__, singles), key=len):
            trial = self._bench.trial(first, explores=True)
            for entry in [] if trial.finding else self._thinned(trial.trail):
                if isinstance(entry, Point):
                    kinds = entry.offer.paired if self._prune else entry.offer.kinds
                    found += [(*first, entry.struck_by(kind)) for kind in kinds]
                elif self._prune and entry in seen:
                    break
                else:
                    seen.add(entry)
        return [faults for faults in found if faults not in self._given]

    def _wander(self, tries: int) -> Iterator[Faults]:
        """Add one fault after another, each at a point that the run has just shown."""
        random = self._random
        for _ in range(tries):
            faults: Faults = (shuffle(random.randrange(10**6)),) if random.random() < 0.6 else ()
            for _ in range(self._depth):
                trial = self._bench.trial(faults, explores=True)
                if faults not in self._given:
                    self._given.add(faults)
                    yield faults
                points = [entry for entry in self._thinned(trial.trail) if isinstance(entry, Point)]
                if trial.finding or not points:
                    break
                # An early point leaves room for more faults.
                point = points[min(random.randrange(len(points)), random.randrange(len(points)))]
                faults = (*faults, point.struck_by(random.choice(point.offer.kinds)))
            if faults not in self._given:
                self._given.add(faults)
                yield faults

    def _thinned(self, trail: list[Point | bytes], few: int = 0) -> list[Point | bytes]:
        """Keep the first two and the last of the visits to one place, and of a step's items unless it has `few`."""
        if not self._prune:
            return trail
        visits: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        for point in trail:
            if isinstance(point, Point):
                visits[point.family, point.name].append(point.visit)
                self._items[_owner(point)].add(point.item)
                for level, item in enumerate(point.item):
                    loop = _owner(point), point.item[:level]
                    self._last[loop] = max(self._last.get(loop, 0), item)
        return [entry for entry in trail if isinstance(entry, bytes) or self._is_kept(entry, visits, few)]

    def _is_kept(self, point: Point, visits: dict[tuple[str, str], list[int]], few: int) -> bool:
        if len(self._items[_owner(point)]) > few and self._is_in_the_middle(point):
            what = "faults" if few else "pairs of faults"
            self.notes[f"In a for_each, {what} were placed at the first two items and the last."] = None
            return False
        known = visits[point.family, point.name]
        return point.visit in (known[0], known[-1]) or point.visit <= 2

    def _is_in_the_middle(self, point: Point) -> bool:
        return any(1 < item < self._last[_owner(point), point.item[:level]] for level, item in enumerate(point.item))


def _owner(point: Point) -> str:
    return point.step or point.name.partition("[")[0]
