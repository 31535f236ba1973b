"""Journal: what a run's decisions say about the parts of its saga that it may still come to."""

import math
from collections.abc import Iterator, Mapping

from stepsaga.journal.journal import Journal
from stepsaga.journal.values import KEPT
from stepsaga.protocol.records import ValueItem
from stepsaga.protocol.store import Item
from stepsaga.protocol.table_keys import mark_name
from stepsaga.protocol.wire import DEADLINE, Outline, kept_name


class Decisions:
    """The decisions that a run has stored, which are read once unless `marks` already holds them."""

    def __init__(self, journal: Journal, marks: Mapping[str, Item] | None = None) -> None:
        self._header = journal.header
        found = journal.query_items("mark#") if marks is None else marks
        self._marks: dict[str, ValueItem | None] = {name: ValueItem.parse(item) for name, item in found.items()}

    def _mark(self, name: str) -> ValueItem | None:
        return self._marks.get(name)

    def of(self, word: str, index: str) -> str | None:
        """Return the decision of a word at a loop position, or None if it has made none."""
        mark = self._mark(mark_name(word, index))
        return mark.value if mark else None

    def deadline_of(self, receive: Outline, index: str) -> ValueItem | None:
        """Return the item that holds the end of a `receive`'s time, once it has begun to wait."""
        return self._mark(mark_name(kept_name(DEADLINE, receive.name), index))

    def entered(self, node: Outline, index: str = "") -> Iterator[tuple[Outline, str]]:
        """Yield each node with its loop position, except those on a path that is undecided, not taken or given up."""
        yield node, index
        for child, inner in self._decided_children(node, index) or ():
            yield from self.entered(child, inner)

    def most_signals(self, node: Outline, signal: str, index: str = "", after: float = 0, at_end: float = 0) -> float:
        """Return how many more signals of one type the run can take at most, from the start of `node` on.

        Args:
            node: A part of the saga.
            signal: The name of the type.
            index: The loop position.
            after: How many it can take after the node.
            at_end: How many it can take after an `end` in the node.
        """

        def count(child: Outline, after: float, index: str = index) -> float:
            return self.most_signals(child, signal, index, after, at_end)

        decided, children = self._decided_children(node, index), node.children
        match node.primitive:
            case "end":
                return at_end
            case "sequence":
                for child in reversed(children):
                    after = count(child, after)
                return after
            case "group":
                return self.most_signals(children[0], signal, index, after, after)
            case "loop" if decided is None:
                return math.inf if count(children[0], 0, f"{index}0#") else after
            case "parallel" | "loop":
                return after + sum(count(child, 0, inner) for child, inner in decided or ())
            case "guard" if self.of(node.name, index) is None:
                return count(children[0], max(after, *(count(path, after) for path in children[1:])))
        if decided is not None or not children:
            return count(decided[0][0], after) if decided else after
        paths = [count(path, after) for path in children]
        if node.signal and self._has_failed(node, index):
            return 0
        return max([paths[0] + (node.signal == signal), *paths[1:]])

    def _has_failed(self, receive: Outline, index: str) -> bool:
        """Whether a `receive` has run out of time for good. If that left the run stuck, a resume lets it wait again."""
        deadline, header = self.deadline_of(receive, index), self._header
        return bool(deadline and deadline.failure and deadline.episode == header.episode and not header.stuck)

    def _decided_children(self, node: Outline, index: str) -> list[tuple[Outline, str]] | None:
        """List the children that the run goes into, with their loop positions. None if that is still to be decided."""
        is_deciding = node.children and node.primitive in ("guard", "control", "loop")
        if not is_deciding:
            return [(child, index) for child in node.children]
        decision = self.of(node.name, index)
        if node.primitive == "guard":
            return [(node.children[0 if decision in (None, KEPT) else int(decision or 0) + 1], index)]
        if decision is None:
            return None
        if node.primitive == "loop":
            return [(node.children[0], f"{index}{item}#") for item in range(int(decision))]
        return [(node.children[int(decision)], index)]


class SampledDecisions(Decisions):
    """Decisions that are read as they are needed, in order to find room for one more signal after `ahead` others.

    A loop's items begin in order, so its room is at its end. Only two items are looked at: the last, and the one that
    lies `ahead` before it. Those between them are taken to have as much room as the one of the two that has less.
    """

    def __init__(self, journal: Journal, ahead: int) -> None:
        super().__init__(journal, {})
        self._journal = journal
        self._ahead = ahead

    def _mark(self, name: str) -> ValueItem | None:
        if name not in self._marks:
            (self._marks[name],) = self._journal.read(ValueItem, name)
        return self._marks[name]

    def most_signals(self, node: Outline, signal: str, index: str = "", after: float = 0, at_end: float = 0) -> float:
        """Return how many more signals the run can take, counting only the last items of each loop."""
        if node.primitive != "loop" or not (count := int(self.of(node.name, index) or 0)):
            return super().most_signals(node, signal, index, after, at_end)
        first = max(count - 1 - self._ahead, 0)
        each = min(self.most_signals(node.children[0], signal, f"{index}{item}#") for item in (first, count - 1))
        return after + each * (count - first)
