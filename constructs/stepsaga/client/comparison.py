"""Client: comparing what a run has recorded with the outline of a version that it might move to."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from stepsaga.journal.admission import digest
from stepsaga.journal.inbox import SIGNAL_PREFIX
from stepsaga.journal.journal import Journal
from stepsaga.journal.values import KEPT, chunk_name
from stepsaga.protocol.records import Record, SignalItem, ValueItem
from stepsaga.protocol.table_keys import finished_mark, mark_name, positions, record_name
from stepsaga.protocol.wire import DEADLINE, Deployment, Outline, kept_name
from stepsaga.serialization import unset
from stepsaga.serialization.evolution import field_names, misfit

_NO_RESULT = '{"type":"null"}'


class _Progress(NamedTuple):
    """How far the run has come in one part of a saga."""

    pending: str | None = None
    """The first step or word in it that is still to be done."""
    passed: str | None = None
    """One that the run has done or decided."""
    ends: bool = False
    """Whether the path leads to an `end`."""
    may_end: str | None = None
    """A word in it that is still to be decided, and one of whose paths has an `end`."""
    unsettled: str | None = None
    """A step in it that may have had an effect, and is not done."""


class Comparison:
    """Follows a run's journal through the outline of one version, as a replay would, and notes what does not fit.

    Args:
        journal: The run's journal.
        records: Its step records, by sort key.
        marks: Its decisions, by sort key.
        own: The version that the run is on, or None if that is deleted.
        version: The version to compare it with, under the names that the run uses now.
    """

    def __init__(
        self,
        journal: Journal,
        records: dict[str, Record],
        marks: dict[str, ValueItem],
        own: Deployment | None,
        version: Deployment,
    ) -> None:
        self._journal, self._records, self._marks = journal, records, marks
        self._header = header = journal.header
        self._own, self._version = own, version
        self._before = {node.name: node for node in named_nodes(own.outline)} if own else {}
        self._is_forward = not header.is_rolling_back and not header.closed
        self._visited: set[str] = set()
        self._found: list[str] = []

    def differences(self) -> list[str]:
        """List what the run has recorded that would have another meaning in the version, or none."""
        header, version = self._header, self._version
        self._check_value("the input", header.input, version.opening.input.json_schema)
        if self._is_forward and version.opening.forward_only != (header.status == "committing" and not header.pivot):
            self._found.append("forward_only has changed")
        if version.opening.keeps_sent_input and self._has_lost_sent_input():
            self._found.append(
                "a payload is now the input as it was sent, which the run has not kept; give that step a payload="
            )
        self._follow(version.outline, "", self._is_forward)
        self._check_pending_signals()
        steps = {step.name: step for step in version.outline.steps()}
        for record in self._records.values():
            self._found += self._record_differences(record, steps.get(record.step))
        # A `receive` that has only begun to wait has decided nothing, so it may go.
        deadlines = {kept_name(DEADLINE, node.name) for node in self._before.values() if node.signal}
        decided = {name for name in self._marks if name.split("#")[1] not in deadlines}
        for name in sorted(decided - self._visited) if self._is_forward else ():
            self._found.append(f"the run has recorded '{name.split('#')[1]}', which is no longer on its path")
        if self._own:
            begun = {record.step for record in self._records.values() if record.may_have_effect}
            swapped = _order(self._own.outline, begun) & {(b, a) for a, b in _order(version.outline, begun)}
            self._found += [f"{a} ran before {b}, and now comes after it" for a, b in sorted(swapped)]
        return self._found

    def _has_lost_sent_input(self) -> bool:
        header, own = self._header, self._own
        # In 0.1.0 every default payload was the model's form of the input, so its runs lose nothing by a move.
        if not own or own.version == 1 or own.opening.keeps_sent_input or header.sent_input:
            return False
        as_model = unset.parse(self._journal.fetch(header.input))
        return len(header.digests) > 1 and digest(unset.only_set(as_model)) not in header.digests

    def _check_pending_signals(self) -> None:
        schemas = {node.signal: node.json_schema for node in self._version.outline.walk() if node.signal}
        for name, item in self._journal.query(SignalItem, SIGNAL_PREFIX).items() if self._is_forward else ():
            if not item.taken_at and not item.failure:
                if (signal := name.split("#")[1]) not in schemas:
                    self._found.append(f"the run holds a {signal} signal, which is no longer received")
                self._check_value(f"a {signal} signal", item.value, schemas.get(signal))

    def _record_differences(self, record: Record, step: Outline | None) -> Iterator[str]:
        header, name = self._header, record.step
        if (known := step or self._before.get(name)) and known.notice:
            return  # Nothing reads it or undoes it, so it may change or go.
        is_pivot = record.name == header.pivot and self._is_forward
        if step is None:
            if record.may_have_effect or is_pivot:
                yield f"{name} has run, and is no longer a step; if it was renamed, add renamed_from={name!r}"
            return
        before = self._before.get(name)
        if self._is_forward and record.status in ("rejected", "compensated") and before and before.phase != step.phase:
            yield f"{name} is recorded as {record.status}, and has moved past the pivot, where it would have to succeed"
        if is_pivot and step.phase != "pivot":
            yield f"{name} is the run's pivot, and is no longer the pivot"
        is_committed = header.status in ("committing", "completed") or record.name == header.pivot
        if record.may_have_effect and step.phase != "before" and not is_committed:
            yield f"{name} ran before the pivot, and no longer comes before it"
        # An operator may resolve a step that the run has not reached, so such a record may be on no path yet.
        # Only the run's own version can tell whether that was so before.
        if record.may_have_effect and record.name not in self._visited and (record.attempts or self._own):
            yield f"{name} has run, and is no longer on the path that the run has taken"
        if not record.attempts and step.depth != len(positions(record.index)):
            yield f"{name} was resolved, and has moved into or out of a for_each"
        if record.may_have_effect and (record.status == "undoing" or self._may_go_back):
            if record.rank and not step.compensation:
                yield f"{name} may have to be compensated, and no longer has a compensation"
            elif step.compensation and not record.rank:
                yield f"{name} ran without a compensation, so its new one would be passed over"
        if record.result is not None:
            self._check_value(f"the result of {name}", record.result, self._result_schema(step))
        else:
            yield from self._unsettled_differences(record, step)

    @property
    def _may_go_back(self) -> bool:
        pivot = self._records.get(self._header.pivot or "")
        return not self._header.closed and not (pivot and pivot.status == "done")

    def _unsettled_differences(self, record: Record, step: Outline) -> Iterator[str]:
        """Compare a step whose outcome is unknown, or whose result may still arrive from the run's own version."""
        before = self._before.get(record.step)
        if before and record.may_have_effect and _kind_of(before) != _kind_of(step):
            yield f"the outcome of {record.step} is open, and it has become another kind of step; resolve it first"
        if record.secret and not step.callback:
            yield f"{record.step} has sent out a reply token, and is no longer a callback; give the new step a new name"
        is_running = record.lease > self._journal.now()
        coming = record.reply_schema or (before.json_schema if before and is_running else None)
        schema = self._result_schema(step)
        if coming and schema and (lost := field_names(coming) - field_names(schema)):
            yield f"a result of {record.step} may still arrive, and its type no longer has the field {min(lost)!r}"

    def _result_schema(self, step: Outline) -> str | None:
        return step.json_schema if step.returns else _NO_RESULT

    def _check_value(self, what: str, stored: str | None, schema: str | None) -> None:
        if (
            schema
            and stored is not None
            and (problem := misfit(self._journal.fetch(stored), schema, self._version.fields_in_refs))
        ):
            self._found.append(f"{what} does not fit its new type: {problem}")

    def _mark(self, word: str, index: str) -> str | None:
        self._visited.add(name := mark_name(word, index))
        return self._marks[name].value if name in self._marks else None

    def _follow(self, node: Outline, index: str, replayed: bool) -> _Progress:
        """Follow one node. With `replayed` the run will pass it going forward, and do whatever is not recorded."""
        for position, name in enumerate(kept_name(prefix, node.name) for prefix in node.kept_prefixes):
            self._check_value(f"the {name}", self._mark(name, index), None if position else node.json_schema)
        match node.primitive:
            case "step":
                return self._step(node, index)
            case "sequence":
                return self._in_order((self._follow(child, index, replayed) for child in node.children), replayed)
            case "parallel":
                return _together([self._follow(child, index, replayed) for child in node.children])
            case "group":
                return self._follow(node.children[0], index, replayed)._replace(ends=False)
            case "end":
                return _Progress(ends=True)
        decision = self._mark(node.name, index)
        if node.primitive == "guard" and decision in (None, KEPT):
            body = self._follow(node.children[0], index, replayed)
            return self._in_order(iter([body, _Progress(passed=node.name) if decision else _undecided(node)]), replayed)
        if decision is None:
            return _undecided(node)
        inside = _Progress()
        if node.primitive == "loop":
            inside = self._loop(node, index, int(decision), replayed)
        elif node.primitive == "control" and node.children:
            inside = self._path(node, int(decision), index, replayed)
        elif node.primitive == "guard":
            self._abandoned(node, index)
            inside = self._path(node, int(decision) + 1, index, replayed)
        return inside._replace(passed=inside.passed or node.name)

    def _abandoned(self, guard: Outline, index: str) -> None:
        """Follow the body of an attempt that has taken another path. A replay undoes or skips every step in it."""
        self._follow(guard.children[0], index, replayed=False)
        if before := self._before.get(guard.name):
            added = {s.name for s in guard.children[0].steps()} - {s.name for s in before.children[0].steps()}
            for record in self._records.values() if added else ():
                if record.step in added and record.may_have_effect:
                    self._found.append(f"{record.step} has run, and is now in '{guard.name}', which the run has left")

    def _step(self, step: Outline, index: str) -> _Progress:
        self._visited.add(name := record_name(step.name, index))
        if (record := self._records.get(name)) is None:
            return _Progress(pending=step.name)
        is_done = record.status == "done"
        is_passed = (is_done and record.attempts) or name == self._header.pivot or record.lease > self._journal.now()
        unsettled = step.name if record.may_have_effect and not is_done else None
        return _Progress(None if is_done else step.name, step.name if is_passed else None, unsettled=unsettled)

    def _in_order(self, parts: Iterator[_Progress], replayed: bool) -> _Progress:
        whole = _Progress()
        for part in parts:
            if replayed and whole.pending and part.passed:
                self._found.append(f"{whole.pending} comes before {part.passed}, which the run has already reached")
            if replayed and whole.may_end and part.unsettled:
                self._found.append(f"'{whole.may_end}' may end the run before {part.unsettled}, whose outcome is open")
            whole = _together([whole, part])
            if part.ends:
                return whole._replace(ends=True)
        return whole

    def _path(self, word: Outline, number: int, index: str, replayed: bool) -> _Progress:
        """Follow the path that a `when` or an `attempt` has chosen. The journal holds only the path's number."""
        if number >= len(word.children):
            self._found.append(f"the path that the run took in '{word.name}' is gone")
            return _Progress()
        path, before = word.children[number], self._before.get(word.name)
        if replayed and before:
            others = {step.name for i, other in enumerate(before.children) if i != number for step in other.steps()}
            if _decides_on_something_else(before, word):
                self._found.append(f"the run decided on {before.label}, and the condition is now {word.label}")
            elif before.children[number].label != path.label or others & {step.name for step in path.steps()}:
                self._found.append(f"the path that the run took in '{word.name}' is now another; add new paths last")
        return self._follow(path, index, replayed)

    def _loop(self, loop: Outline, index: str, count: int, replayed: bool) -> _Progress:
        if replayed and (before := self._before.get(loop.name)) and _decides_on_something_else(before, loop):
            self._found.append(f"the run has stored the items of {before.label}, and the loop is now over {loop.label}")
        for chunk in self._journal.query(ValueItem, chunk_name(loop.name, index, 0).removesuffix("0#")).values():
            for item in unset.parse(self._journal.fetch(chunk.value or "[]")):
                self._check_value(f"an item of '{loop.name}'", unset.dump(item), loop.json_schema)
        items = []
        for item in (f"{index}{number}#" for number in range(count)):
            body = self._follow(loop.children[0], item, replayed)
            finished = _Progress(
                passed=f"the end of '{loop.name}'" if self._mark(finished_mark(loop.name), item) else None
            )
            items.append(self._in_order(iter([body, finished]), replayed))
        return _together(items)


def _decides_on_something_else(before: Outline, now: Outline) -> bool:
    """Tell whether a word's condition, or the list that a loop runs over, differs between two versions."""
    old, new = (node.condition or node.items or node.signal for node in (before, now))
    # A predicate function has only its label, and so has every word in version 1 of definitions.
    return old != new if old and new else before.label != now.label


def _together(parts: list[_Progress]) -> _Progress:
    return _Progress(
        next((part.pending for part in parts if part.pending), None),
        next((part.passed for part in parts if part.passed), None),
        may_end=next((part.may_end for part in parts if part.may_end), None),
        unsettled=next((part.unsettled for part in parts if part.unsettled), None),
    )


def _undecided(word: Outline) -> _Progress:
    has_end = any(node.primitive == "end" for node in word.walk())
    return _Progress(pending=word.name, may_end=word.name if has_end else None)


def named_nodes(outline: Outline) -> list[Outline]:
    """List the steps and words that can have items in the journal."""
    return [node for node in outline.walk() if node.primitive not in ("sequence", "parallel", "end")]


def _kind_of(step: Outline) -> tuple[bool, bool, bool]:
    return step.participant is None, step.callback, step.exactly_once


def _order(outline: Outline, among: set[str]) -> set[tuple[str, str]]:
    """Return each pair of these steps of which the first must end before the second begins."""
    pairs: set[tuple[str, str]] = set()
    for sequence in (node for node in outline.walk() if node.kind == "sequence"):
        parts = [[step.name for step in child.steps() if step.name in among] for child in sequence.children]
        pairs |= {(a, b) for first, later in combinations(filter(None, parts), 2) for a in first for b in later}
    return pairs
