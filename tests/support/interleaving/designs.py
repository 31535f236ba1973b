"""Sagas as plain data: drawing one, changing it as a deploy might, and listing the effects that complete it."""

from copy import deepcopy
from dataclasses import dataclass, field
from itertools import count, product

KINDS = ["plain", "plain", "probed", "callback", "callback", "once", "external", "idempotent external", "no undo"]
ITEMS = (0, 1)


@dataclass
class StepDesign:
    effect: int
    """Names what the step does. It stays the same when the step is renamed."""
    kind: str
    name: str
    renamed_from: tuple[str, ...] = ()

    def __repr__(self):
        return f"{self.name}:{self.kind}{list(self.renamed_from) or ''}"


@dataclass
class Word:
    kind: str
    """parallel, for_each, when or attempt. An attempt has its body and then one part for each of `errors`."""
    parts: list[list]
    errors: list[str] = field(default_factory=list)


@dataclass
class Design:
    steps: list
    pivot: int | None
    """The position of the pivot among the steps."""


class Designer:
    def __init__(self, random):
        self._random = random
        self._numbers = count(1)

    def step(self):
        number = next(self._numbers)
        return StepDesign(number, self._random.choice(KINDS), f"s{number}")

    def _sequence(self, depth, in_loop=False):
        return [self._node(depth, in_loop) for _ in range(self._random.randint(1, 2))]

    def _node(self, depth, in_loop):
        kind = self._random.choice(["step"] * 4 + ["parallel", "for_each", "when", "attempt", "attempt"])
        if kind == "step" or not depth or (kind == "for_each" and in_loop):
            return self.step()
        parts = [
            self._sequence(depth - 1, in_loop or kind == "for_each") for _ in range(1 if kind == "for_each" else 2)
        ]
        return Word(kind, parts, [self._random.choice(["Exception", "Rejected", "ReplyTimeout"])] * (kind == "attempt"))

    def first(self):
        before = self._sequence(self._random.choice([0, 1, 2]))
        if self._random.random() < 0.3:
            return Design(before, None)
        return Design([*before, self.step(), *self._sequence(1), self.step()], len(before))

    def changed(self, design):
        """Return the design with one change, which may or may not be safe for the runs that are open."""
        design, random = deepcopy(design), self._random
        sequence = random.choice(list(_sequences(design.steps)))
        position = random.randrange(len(sequence))
        node, pivot = sequence[position], None if design.pivot is None else design.steps[design.pivot]
        match random.choice(["rename", "rename", "careless rename", "add", "remove", "swap", "wrap", "pivot", "path"]):
            case "rename" | "careless rename" as change if isinstance(node, StepDesign):
                node.renamed_from = (*node.renamed_from, node.name) if change == "rename" else ()
                node.name = f"s{node.effect}_{next(self._numbers)}"
            case "add":
                sequence.insert(position + random.randint(0, 1), self.step())
            case "remove" if len(sequence) > 1 and node is not pivot:
                del sequence[position]
            case "swap":
                sequence[position - 1], sequence[position] = node, sequence[position - 1]
            case "wrap" if node is not pivot:
                sequence[position] = Word("when", random.sample([[node], []], 2))
            case "pivot":
                pivot = random.choice([None, *(each for each in design.steps if isinstance(each, StepDesign))])
            case "path" if isinstance(node, Word) and node.kind == "attempt":
                place = random.randint(0, len(node.errors))
                node.errors.insert(place, f"Other{next(self._numbers)}")
                node.parts.insert(place + 1, [self.step()])
        design.pivot = next((i for i, each in enumerate(design.steps) if each is pivot), None)
        return design


def _sequences(sequence):
    if sequence:
        yield sequence
    for node in sequence:
        for part in node.parts if isinstance(node, Word) else ():
            yield from _sequences(part)


def steps_in(sequence):
    return [node for each in _sequences(sequence) for node in each if isinstance(node, StepDesign)]


def paths(sequence, index=()):
    """List, for each way through a sequence, the effects that it has, as pairs of an effect and an item."""
    return _joined(_paths_through(node, index) for node in sequence)


def _paths_through(node, index):
    if isinstance(node, StepDesign):
        return [{(node.effect, index)}]
    match node.kind:
        case "parallel":
            return _joined(paths(part, index) for part in node.parts)
        case "for_each":
            return _joined(paths(node.parts[0], (item,)) for item in ITEMS)
        case "when":
            return paths(node.parts[0], index)  # The condition always holds.
    return [path for part in node.parts for path in paths(part, index)]


def _joined(choices):
    return [set().union(*chosen) for chosen in product(*choices)]


def never_undone(design):
    """List the effects that a completed run may leave off its path: after the pivot, an attempt undoes nothing."""
    after = [] if design.pivot is None else design.steps[design.pivot :]
    attempts = [
        node for each in _sequences(after) for node in each if isinstance(node, Word) and node.kind == "attempt"
    ]
    return {step.effect for node in attempts for step in steps_in(node.parts[0])}
