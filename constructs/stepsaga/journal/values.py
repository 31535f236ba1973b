"""Runtime: finding the values that a call needs, and deciding conditions on them.

Values stay JSON text until a function is called, so nothing is rounded on the way.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from pydantic_core import to_json

from stepsaga.errors import UnknownValue
from stepsaga.journal import shared_values
from stepsaga.journal.journal import MOST_BYTES, Journal
from stepsaga.language.context import Context
from stepsaga.protocol import conditions, sources
from stepsaga.protocol.conditions import COMPARED_TYPES, Condition
from stepsaga.protocol.records import ValueItem
from stepsaga.protocol.sources import Source
from stepsaga.protocol.table_keys import mark_name, outer, positions, record_name
from stepsaga.serialization import types, unset
from stepsaga.serialization.shapes import dig

NULL = "null"
KEPT = "-1"
"""The decision that is stored for an `attempt` whose body succeeded."""
# A loop's items are stored in chunks, so that no item's step has to read the whole list.
CHUNK = 50
# This much cached text still fits a state's 256 KiB, with its escapes, the header and a loop's item numbers.
_CARRIED_BYTES = 24_000

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def chunk_name(loop: str, index: str, chunk: int) -> str:
    """Return the sort key of chunk number `chunk` of the items of `loop`, at the position `index` in outer loops."""
    return mark_name(loop, f"{index}{chunk}#", "items")


def _name_of(source: sources.StepResult | sources.Decision | sources.LoopItem, index: str) -> str:
    """Return the sort key of the item that holds a value, as it is seen from the loop position `index`."""
    within = outer(index, source.depth)
    if isinstance(source, sources.LoopItem):
        return chunk_name(source.word, within, positions(index)[source.depth] // CHUNK)
    if isinstance(source, sources.StepResult):
        return record_name(source.step, within)
    return mark_name(source.word, within)


def _merged(objects: Sequence[Any]) -> str:
    if not all(isinstance(each, dict | None) for each in objects):
        raise ValueError("**ref(...) names a value that is not a JSON object; give it a key")
    return to_json({key: value for each in filter(None, objects) for key, value in each.items()}).decode()


class Values:
    """The values of one run, as one call sees them.

    Args:
        journal: The run's journal, from which whatever is not cached is read.
        index: The call's position in the loops around it.
        carried: The cache of recent values that travels with the execution, by sort key.
        shares: Whether a call in a loop may store what the other items need too. See `journal.shared_values`.
    """

    def __init__(
        self, journal: Journal, index: str = "", carried: Mapping[str, str] | None = None, shares: bool = False
    ) -> None:
        self._shares = shares and bool(index)
        self._room = math.inf
        self._journal = journal
        self._index = index
        self._known = {**carried} if carried else {}
        self.carried = self._known.copy()
        self.own: str | None = None
        self.reply = NULL

    @cached_property
    def context(self) -> Context:
        """The context of the call. It is an empty one, unless an attempt has set its own."""
        return Context()

    def carry(self, name: str, text: str) -> None:
        """Cache the value `text` under the sort key `name`, for later states too. The oldest values make room."""
        self._known[name] = text
        if len(text) > _CARRIED_BYTES:
            return
        self.carried[name] = text
        excess = sum(map(len, self.carried)) + len("".join(self.carried.values()).encode()) - _CARRIED_BYTES
        while excess > 0:
            oldest = next(iter(self.carried))
            excess -= len(oldest) + len(self.carried.pop(oldest).encode())

    def know(self, name: str, text: str) -> None:
        """Cache the value `text` under the sort key `name`, for this call only."""
        self._known[name] = text

    def arguments(self, function: Callable[..., Any], given: Mapping[str, Source]) -> dict[str, Any]:
        """Return the arguments of `function`, given a source for each. Raises ValueError if one does not fit."""
        hints = types.hints(function)
        found = {}
        for name, source in given.items():
            try:
                is_context = isinstance(source, sources.FromContext) and source.field is None
                found[name] = self.context if is_context else self._argument(hints.get(name, Any), source)
            except ValueError as error:
                raise ValueError(f"parameter {name!r} of {function.__name__}: {types.complaint(error)}") from None
        return found

    def _argument(self, annotation: Any, source: Source) -> Any:
        text = self.text(source)
        try:
            return types.read(annotation, text)
        except ValueError:
            # A default need not fit its field, as in `name: str = None`, and a ref to that field gives the default.
            if isinstance(source, sources.Part):
                *parents, field = source.path
                holder = dig(unset.parse_shared(self.text(source.of)), parents)
                if isinstance(holder, dict) and unset.marked(str(field)) in holder:
                    return types.plain(text)
            raise

    def text(self, source: Source, index: str | None = None) -> str:
        """Return the stored text of `source`, at the loop position `index` or else at the call's own."""
        index = self._index if index is None else index
        shared = self._shared(source) if self._shares and index == self._index else None
        return self._fetch(shared) if shared else self._text(source, index)

    def share(self, source: Source) -> None:
        """Store a value for a loop's items before they begin, so that those which run at once do not all work it out.

        A list that is too long for a small function is left to the items, whose functions may have more memory.
        """
        self._room = MOST_BYTES
        with suppress(ValueError):
            self._shared(source)

    def _shared(self, source: Source) -> str | None:
        """Return the stored value of `source`, if it is worth sharing with the other items of the call's loop."""
        depth = sources.depth_of(source) if isinstance(source, sources.Part | sources.ForAllItems) else None
        if depth is None or depth >= self._index.count("#") or not self._is_costly(source):
            return None
        work_out = partial(self._text, source, self._index)
        return shared_values.stored_once(self._journal, source, self._index, depth, work_out)

    def _is_costly(self, source: Source) -> bool:
        """Return whether finding a value may take more than the read of one item."""
        match source:
            case sources.Part(of=whole):
                return self._is_costly(whole)
            case sources.RunInput():
                value = self._journal.header.input
            case sources.StepResult() | sources.Decision() | sources.LoopItem():
                value = self._reference(_name_of(source, self._index))
            case _:
                return True
        return value.startswith("s3:") and value not in self._known

    def _text(self, source: Source, index: str) -> str:
        match source:
            case sources.RunInput():
                return self._input(self._journal.header.input)
            case sources.SentInput():
                header = self._journal.header
                return unset.without_unset(self._input(header.sent_input or header.input))
            case sources.StepResult() | sources.Decision():
                return self._stored(_name_of(source, index))
            case sources.Part(path=path, of=whole):
                return unset.dump(dig(unset.parse_shared(self.text(whole, index)), path))
            case sources.Constant(text=text):
                return text
            case sources.OwnResult():
                return self._journal.fetch(self.own or NULL)
            case sources.LoopItem(depth=depth):
                chunk = unset.parse_shared(self._stored(_name_of(source, index)))
                return unset.dump(chunk[positions(index)[depth] % CHUNK])
            case sources.ForAllItems(word=loop, depth=depth, of=each):
                return self._each(loop, outer(index, depth), each)
            case sources.UnlessUndone(attempt=mark, of=kept):
                return self.text(kept, index) if self.text(mark, index) == KEPT else NULL
            case sources.FirstPresent(options=options):
                return next((text for option in options if (text := self.text(option, index)) != NULL), NULL)
            case sources.ObjectOf(keys=keys, values=values):
                fields = zip(keys, values, strict=True)
                return "{" + ",".join(f"{to_json(k).decode()}:{self.text(v, index)}" for k, v in fields) + "}"
            case sources.Merged(objects=objects):
                return _merged([types.plain(self.text(each, index)) for each in objects])
            case sources.IfAllPresent(needs=needs, of=value):
                return NULL if any(self.text(each, index) == NULL for each in needs) else self.text(value, index)
            case sources.ArrayOf(members=members):
                return "[" + ",".join(self.text(member, index) for member in members) + "]"
            case sources.CurrentFailure(attempts=attempts):
                return self._failure(attempts, index)
            case sources.FromContext(field=str(field)):
                return to_json(getattr(self.context, field)).decode()
            case sources.DerivedKey(purpose=purpose):
                return to_json(self.context.key_for(purpose)).decode()
            case sources.Reply():
                return self.reply
        raise UnknownValue("only a newer release of stepsaga can read this value; upgrade stepsaga")

    def holds(self, condition: Condition) -> bool:
        """Return whether `condition` is true. Raises ValueError if its values cannot be put in order."""
        match condition:
            case conditions.Both():
                return self.holds(condition.left) and self.holds(condition.right)
            case conditions.Either():
                return self.holds(condition.left) or self.holds(condition.right)
            case conditions.Not():
                return not self.holds(condition.of)
        assert isinstance(condition, conditions.Compare)
        return self._compare(condition)

    def _compare(self, comparison: conditions.Compare) -> bool:
        test = comparison.operator
        left, right = texts = self.text(comparison.left), self.text(comparison.right)
        if NULL in texts:
            return test in ("==", "!=") and bool(_COMPARISONS[test](left, right))
        kind = COMPARED_TYPES.get(comparison.compared_as or "", Any)
        try:
            values = types.read(kind, left), types.read(kind, right)
        except ValueError:
            # What has no declared type may be text where a number was expected, and is then not that number.
            if test not in ("==", "!="):
                raise
            values = left, right
        return bool(_COMPARISONS[test](*values))

    def _input(self, stored: str) -> str:
        if stored.startswith(("s3:", "item:")) and stored not in self._known:
            self.carry(stored, self._fetch(stored))
        return self._known.get(stored, stored)

    def _fetch(self, value: str) -> str:
        return shared_values.fetch_warm(self._journal, value) if self._shares else self._journal.fetch(value)

    def _stored(self, name: str) -> str:
        return self._fetch(self._reference(name))

    def _reference(self, name: str) -> str:
        if name not in self._known:
            self._learn(name, self._journal.read_items(name)[0])
        return self._known[name]

    def _learn(self, name: str, item: dict[str, Any] | None) -> None:
        # A late reply is kept for the compensation alone: the run went on without it.
        self._known[name] = NULL if not item or item.get("late") else item.get("result", item.get("value", NULL))

    def _each(self, loop: str, index: str, each: Source) -> str:
        count = self._stored(mark_name(loop, index))
        if count == NULL:
            return NULL
        for step in {result.step for result in each.find(sources.StepResult) if result.depth > index.count("#")}:
            for item in self._journal.stream(record_name(step, index)):
                self._learn(record_name(step, item.get("index", "")), item)
                self._take_room(item.get("result", ""))
        return "[" + ",".join(self._take_room(self.text(each, f"{index}{n}#")) for n in range(int(count))) + "]"

    def _take_room(self, text: str) -> str:
        self._room -= len(text) / 2  # A result is counted as it is read, and again as it joins its list.
        if self._room < 0:
            raise ValueError("the list is too long to be shared in advance")
        return text

    def _failure(self, attempts: Sequence[sources.Decision], index: str) -> str:
        names = [mark_name(attempt.word, outer(index, attempt.depth)) for attempt in attempts]
        marks = self._journal.read(ValueItem, *names) if names else []
        failure = next((mark.failure for mark in marks if mark and mark.failure), self._journal.header.failure)
        return to_json(failure).decode()
