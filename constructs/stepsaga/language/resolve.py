"""Description to model: walk the words, track what is known at each place, and collect every problem."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from stepsaga.errors import Problem, SagaError
from stepsaga.language import conditions, plan, presence, words
from stepsaga.language.context import S3Items
from stepsaga.language.plan import Node, SequenceNode
from stepsaga.language.refs import Ref
from stepsaga.language.resolve_step import YEAR, Report, check_name, check_storable, reporting, resolve_step
from stepsaga.language.retry import is_duration, seconds
from stepsaga.language.scope import Scope, Value, merge, refs_in
from stepsaga.language.steps import Participant, ParticipantStep, Step
from stepsaga.language.undo_order import with_undo_order
from stepsaga.protocol.sources import Phase, Source
from stepsaga.serialization import types

if TYPE_CHECKING:
    from stepsaga.language.saga import Saga

# More than this cannot fit Step Functions' 1 MB definition. The compiler checks the exact size.
MOST_STEPS = 500
_MOST_INLINE, _MOST_DISTRIBUTED = 40, 10_000

Named = ParticipantStep[..., Any] | Step | words.Nested


@dataclass(frozen=True)
class Place:
    """What holds at one place in a saga."""

    saga: Saga
    scope: Scope
    prefix: str = ""
    earlier_prefixes: tuple[str, ...] = ()
    """What `prefix` was in earlier deploys, if an enclosing nested saga has been renamed."""
    depth: int = 0
    committed: bool = False
    ended: bool = False
    no_pivot: str | None = None
    """The enclosing word in which a pivot cannot be honoured."""
    no_end: str | None = None
    pivot_allowed: bool = True
    """False inside a nested saga that is not wrapped in `pivot`."""


class Resolver:
    def __init__(self, saga: Saga) -> None:
        self.problems: list[Problem] = []
        self._saga = saga
        self._names: Counter[str] = Counter()
        self._steps: dict[str, str] = {}
        self._earlier_names: dict[str, list[str]] = {}
        self._participants: dict[str, Participant] = {}
        self._committed: set[Node] = set()
        self._ends: list[tuple[plan.EndNode, Place]] = []

    def at(self, item: object) -> Report:
        where = getattr(item, "where", self._saga.where)
        return lambda message: self.problems.append(Problem(where, message))

    def resolve(self) -> plan.Plan:
        saga, report = self._saga, self.at(self._saga)
        check_name("saga", saga.name, report)
        check_storable("the input", saga.input, report)
        scope = Scope((Value(saga.input, {"input": None}, "input"),))
        body, after = self.sequence(saga.steps, Place(saga, scope, committed=saga.forward_only))
        if not self._steps and not self.problems:
            report(f"saga {saga.name!r} has no steps; give it at least one")
        if len(self._steps) > MOST_STEPS:
            report(f"{len(self._steps)} steps exceed Step Functions' 1 MB definition; use for_each or split the saga")
        if saga.on_compensation_failure not in ("hold", "continue"):
            report(f"on_compensation_failure={saga.on_compensation_failure!r} must be 'hold' or 'continue'")
        durations = {"deadline": saga.deadline, "lock_wait": saga.lock_wait}
        limits = {name: seconds(d) for name, d in durations.items() if d is not None and is_duration(d, YEAR)}
        for name in durations.keys() - limits.keys():
            if durations[name] is not None:
                report(f"{name}={durations[name]!r} must be between a second and a year")

        self._check_renames()
        output, output_type = self._output(saga, after)
        for node, _ in self._ends:
            node.output = output
        key = lock = None
        with reporting(lambda message: report(f"key: {message}")):
            key = self._key(scope)
        with reporting(lambda message: report(f"lock: {message}")):
            lock = self._lock(scope)
        if self.problems:
            raise SagaError(*self.problems)
        return plan.Plan(
            name=saga.name,
            input=saga.input,
            key=key,
            body=body,
            output=output,
            output_type=types.optional(output_type) if self._ends else output_type,
            forward_only=saga.forward_only,
            deadline=limits.get("deadline"),
            lock=lock,
            lock_wait=limits.get("lock_wait", 0),
            holds_order=saga.on_compensation_failure == "hold",
            committed=frozenset(self._committed),
            earlier_names={name: earlier for name, earlier in self._earlier_names.items() if earlier},
        )

    def _key(self, scope: Scope) -> list[str | int] | None:
        key = self._saga.key
        if key is None:
            return None
        named = key if isinstance(key, Ref) else Ref("input", tuple(str(key).split(".")))
        source, kind = scope.find(named)
        if types.split_optional(kind)[1] or types.has_fields(kind) or (kind is not Any and types.item_type(kind)):
            raise SagaError(f"{key!r} is {types.show(kind)}; name a field that always holds text or a number")
        return list(source.get("path", ()))

    def _lock(self, scope: Scope) -> Source | None:
        if self._saga.lock is None:
            return None
        source = scope.template(self._saga.lock)
        for named in refs_in(self._saga.lock):
            if why := scope.why_missing(named):
                raise SagaError(
                    f"{named!r} is ambiguous: {why}, and the runs without a value would share a lock; "
                    "make the field required, or lock on one that is"
                )
        return source

    def _output(self, saga: Saga, after: Place) -> tuple[Source | None, Any]:
        with reporting(lambda message: self.at(saga)(f"output: {message}")):
            if isinstance(saga.output, Ref):
                return after.scope.find(saga.output)
            if saga.output is not None:
                return after.scope.template(saga.output), Any
        return None, Any

    def sequence(self, given: object, place: Place) -> tuple[SequenceNode, Place]:
        described: list[object] = []
        nodes: list[Node] = []
        for item in _flatten(given):
            if place.ended:
                self.at(item)("this comes after end(...), so it can never run; remove it")
                break
            committed = place.committed
            node, place = self._node(item, place)
            if node is not None:
                if committed:
                    self._committed.add(node)
                described.append(item)
                nodes.append(node)
        return with_undo_order(described, nodes, lambda item, message: self.at(item)(message)), place

    def _node(self, item: object, place: Place) -> tuple[Node | None, Place]:
        report = self.at(item)
        with reporting(report):
            match item:
                case ParticipantStep() | Step():
                    return self._step(item, place, "after" if place.committed else "before")
                case words.Pivot():
                    return self._pivot(item, place)
                case words.Nested():
                    return self._nested(item, place, is_pivot=False)
                case words.Parallel():
                    return self._parallel(item, place)
                case words.ForEach():
                    return self._loop(item, place)
                case words.When():
                    return self._when(item, place)
                case words.Attempt():
                    return self._attempt(item, place)
                case words.Wait():
                    return self._wait(item, place), place
                case words.End():
                    return self._end(item, place), replace(place, ended=True)
            name = getattr(item, "__name__", repr(item))
            report(f"{name} is not a step; decorate a function with @participant.step, or use Step(...)")
        return None, place

    def _step(self, step: ParticipantStep[..., Any] | Step, place: Place, phase: Phase) -> tuple[Node, Place]:
        report = self.at(step)
        name = self._claim_name("step", step, place)
        if isinstance(step, ParticipantStep):
            participant = step.participant
            check_name("participant", participant.name, self.at(participant))
            if self._participants.setdefault(participant.name, participant) is not participant:
                self.at(participant)(f"two participants are named {participant.name!r}; rename or share one")
        node, value = resolve_step(step, name, phase, place.depth, place.scope, report)
        return node, replace(place, scope=place.scope.add(value), committed=phase != "before")

    def _claim_name(self, kind: str, item: Named, place: Place) -> str:
        check_name(kind, item.name, self.at(item), place.prefix)
        for earlier in _renamed_from(item):
            check_name(f"earlier {kind}", earlier, self.at(item))
        name = f"{place.prefix}{item.name}"
        if name in self._steps:
            self.at(item)(
                f"duplicate step name {name!r}, first used at {self._steps[name]}; rename one use with .using(name=...)"
            )
        self._steps[name] = item.where
        self._earlier_names[name] = _earlier_names(item, place)
        return name

    def _check_renames(self) -> None:
        """Two steps that answer to one name would share a record and an idempotency key."""
        owners = {name: name for name in self._steps}
        for name, where in self._steps.items():
            for earlier in self._earlier_names[name]:
                if (owner := owners.setdefault(earlier, name)) != name:
                    message = f"{name!r} is renamed_from {earlier!r}, a name that {owner!r} has too; remove one of them"
                    self.problems.append(Problem(where, message))

    def _word_name(self, word: str, body: object, place: Place) -> str:
        """Named after the first step inside, so that the name survives changes elsewhere in the saga."""
        if first := next(_named_in(body), None):
            names = [f"{word} {name}" for name in (f"{place.prefix}{first.name}", *_earlier_names(first, place))]
        else:
            names = [f"{prefix}{word}" for prefix in (place.prefix, *place.earlier_prefixes)]
        self._names[names[0]] += 1
        number = self._names[names[0]]
        name, *earlier = names if number == 1 else [f"{name} {number}" for name in names]
        self._earlier_names[name] = earlier
        return name

    def _pivot(self, word: words.Pivot, place: Place) -> tuple[Node | None, Place]:
        report = self.at(word)
        if place.no_pivot:
            report(
                f"a pivot inside {place.no_pivot} cannot be honoured, as the rest of it may still fail and "
                f"need undoing; move the pivot after the {place.no_pivot}"
            )
        elif not place.pivot_allowed:
            report(
                f"nested saga {place.saga.name!r} has a pivot, which commits its parent too; "
                "wrap the nested saga in pivot(...)"
            )
        elif place.committed and not place.prefix:
            report("the run already goes only forward here, by an earlier pivot or forward_only; remove this pivot")
        inner = next(_flatten(word.step), None) if not isinstance(word.step, list | tuple) else None
        if isinstance(inner, words.Nested):
            return self._nested(inner, replace(place, no_pivot=None), is_pivot=True)
        if not isinstance(inner, ParticipantStep | Step):
            raise SagaError("pivot takes one step, or one nested saga that has a pivot")
        return self._step(inner, place, "after" if place.committed else "pivot")

    def _nested(self, word: words.Nested, place: Place, is_pivot: bool) -> tuple[Node, Place]:
        saga, report = word.saga, self.at(word)
        name = self._claim_name("nested saga", word, place)
        if saga.lock is not None or saga.deadline is not None:
            report(f"nested saga {name!r} has a lock or a deadline, which belong to a whole run; set it on the parent")
        if saga.forward_only and not place.committed:
            report(f"nested saga {name!r} is forward_only and cannot be undone; put it after the pivot")
        built, source = self._nested_input(word, name, place)
        inner = replace(
            place,
            saga=saga,
            scope=replace(place.scope, values=(Value(saga.input, source, "input"),)),
            prefix=f"{name}.",
            earlier_prefixes=tuple(f"{earlier}." for earlier in self._earlier_names[name]),
            no_end=None,
            pivot_allowed=place.pivot_allowed and (is_pivot or place.committed),
        )
        outer_ends, self._ends = self._ends, []
        body, after = self.sequence(saga.steps, inner)
        ends, self._ends = self._ends, outer_ends
        exits = {p.committed for p in [*(p for _, p in ends), *([] if after.ended else [after])]}
        if is_pivot and False in exits:
            report(
                f"nested saga {name!r} can finish without passing a pivot; remove pivot(...) around it or "
                "give each of its paths one"
            )
        output, kind = self._output(saga, after)
        scope = place.scope
        if output:
            value = Value(kind, output, word.name, saga, by_type=kind is not Any)
            scope = scope.add(value.maybe() if ends else value)
        node = plan.NestedNode(name, built, saga.input, body)
        return node, replace(place, scope=scope, committed=place.committed or True in exits)

    def _nested_input(self, word: words.Nested, name: str, place: Place) -> tuple[Source | None, Source]:
        """How a nested saga's input is built, if it must be, and where its steps then find it."""
        kind, given = word.saga.input, word.input
        stored: Source = {"mark": plan.input_mark(name), "depth": place.depth}
        with reporting(lambda message: self.at(word)(f"the input of nested saga {name!r}: {message}")):
            if given is None:
                if len(found := place.scope.of_type(kind)) != 1:
                    raise SagaError(f"{len(found)} values before it are {types.show(kind)}; pass .using(input=...)")
                return None, found[0].source
            if isinstance(given, dict) and types.has_fields(kind) and issubclass(kind, BaseModel):
                if unknown := given.keys() - kind.model_fields.keys():
                    raise SagaError(f"{types.show(kind)} has no field {min(unknown)!r}")
                if missing := [n for n, f in kind.model_fields.items() if f.is_required() and n not in given]:
                    raise SagaError(f"it lacks {', '.join(missing)}")
                given = {str(types.member(kind, field)[0]): value for field, value in given.items()}
            source = place.scope.template(given, as_models=True)
            if problem := place.scope.misread_ref(given, kind if isinstance(given, Ref) else None):
                raise SagaError(problem)
            return source, stored
        return None, stored

    def _parallel(self, word: words.Parallel, place: Place) -> tuple[Node, Place]:
        name = self._word_name("parallel", word.branches, place)
        inner = replace(place, no_pivot="parallel", no_end="parallel")
        resolved = [self.sequence(branch, inner) for branch in word.branches]
        if not resolved or not all(branch.nodes for branch, _ in resolved):
            self.at(word)("parallel needs branches, each with at least one step")
        added = [value for _, after in resolved for value in _added(place, after)]
        return plan.ParallelNode(name, [b for b, _ in resolved]), replace(place, scope=place.scope.add(*added))

    def _loop(self, word: words.ForEach, place: Place) -> tuple[Node, Place]:
        name, report = self._word_name("for_each", word.body, place), self.at(word)
        if not isinstance(word.items, Ref):
            raise SagaError(f"for_each takes a ref to a list, such as ref(Order).lines, not {word.items!r}")
        items, kind = place.scope.find(word.items)
        if problem := place.scope.misread_ref(word.items):
            report(problem)
        kind = types.split_optional(kind)[0]
        in_s3 = types.has_fields(kind) and S3Items in kind.__mro__
        item = (*kind.__pydantic_generic_metadata__["args"], Any)[0] if in_s3 else types.item_type(kind)
        if item is None:
            raise SagaError(f"for_each needs a list or S3Items, but {word.items!r} is {types.show(kind)}")
        most = _MOST_DISTRIBUTED if word.distributed else _MOST_INLINE
        if not isinstance(word.max_concurrency, int) or not 1 <= word.max_concurrency <= most:
            more = "" if word.distributed else "; for more pass distributed=True"
            report(f"max_concurrency={word.max_concurrency!r} must be 1 to {most:,}{more}")
        if word.distributed and place.depth:
            report("a distributed for_each cannot be inside another for_each; distribute the outer one")
        outer = [replace(v, by_type=False) if v.name == "item" and v.type == item else v for v in place.scope.values]
        current = Value(item, {"item": name, "depth": place.depth}, "item")
        scope = replace(place.scope, values=(*outer, current))
        inner = replace(place, scope=scope, depth=place.depth + 1, no_pivot="for_each", no_end="for_each")
        body, after = self.sequence(word.body, inner)
        if not body.nodes:
            report("for_each needs at least one step")
        lists = [value.each(name, place.depth) for value in _added(inner, after)]
        node = plan.LoopNode(name, items, item, in_s3, body, word.max_concurrency, word.distributed, repr(word.items))
        return node, replace(place, scope=place.scope.add(*lists))

    def _when(self, word: words.When, place: Place) -> tuple[Node, Place]:
        name = self._word_name("when", [word.then, word.otherwise], place)
        condition = plan.Predicate()
        with reporting(self.at(word)):
            condition = conditions.predicate(word.condition, place.scope, self.at(word))

        def path(steps: object, outcome: bool) -> tuple[SequenceNode, Place]:
            present = presence.proven_by(condition.test, outcome) if condition.test else []
            return self.sequence(steps, replace(place, scope=place.scope.knowing(present)))

        then, otherwise = path(word.then, True), path(word.otherwise, False)
        joined = self._join(word, place, [then[1], otherwise[1]])
        return plan.WhenNode(name, condition, then[0], otherwise[0]), joined

    def _attempt(self, word: words.Attempt, place: Place) -> tuple[Node, Place]:
        name, report = self._word_name("attempt", word.body, place), self.at(word)
        if not isinstance(word.on, Mapping):
            raise SagaError("attempt takes each error with its path, as in on={SoldOut: [notify, end('sold out')]}")
        failures = ({"mark": name, "depth": place.depth}, *place.scope.failures)
        scope = replace(place.scope, failures=failures)
        body, kept = self.sequence(word.body, replace(place, scope=scope, no_pivot="attempt", no_end="attempt"))
        if not body.nodes or not word.on:
            report("attempt needs at least one step, and at least one error in on={...}")
        errors = [list(key) if isinstance(key, tuple) else [key] for key in word.on]
        for error in (error for group in errors for error in group):
            if not isinstance(error, str) and not (isinstance(error, type) and issubclass(error, Exception)):
                report(f"attempt cannot match {error!r}; use an exception class or an error's name")
        on_path = replace(place, scope=replace(scope, has_failure=True))
        paths = [self.sequence(path, on_path) for path in word.on.values()]
        names = [[getattr(error, "__name__", str(error)) for error in group] for group in errors]
        unless_undone = [replace(v, source={"unless": failures[0], "of": v.source}) for v in _added(place, kept)]
        kept = replace(place, scope=place.scope.add(*unless_undone))
        joined = self._join(word, place, [kept, *(after for _, after in paths)])
        return plan.AttemptNode(name, body, names, [path for path, _ in paths]), joined

    def _join(self, word: words.Word, place: Place, afters: Sequence[Place]) -> Place:
        """The place after exactly one of several paths."""
        going_on = [after for after in afters if not after.ended]
        if len({after.committed for after in going_on}) > 1:
            self.at(word)(
                "one path here passes a pivot and another does not, so what follows could be neither undone nor "
                "relied on; give every path a pivot, or finish the path that has one with end(...)"
            )
        ended = [value for after in afters if after.ended for value in _added(place, after)]
        scope = place.scope.add(*merge([_added(place, after) for after in going_on], ended))
        scope = replace(scope, present=tuple(presence.proven_by_all([after.scope.present for after in going_on])))
        committed = any(after.committed for after in going_on)
        return replace(place, scope=scope, committed=committed, ended=not going_on)

    def _wait(self, word: words.Wait, place: Place) -> Node:
        name = self._word_name("wait", (), place)
        if isinstance(word.until, Ref):
            source, kind = place.scope.find(word.until)
            if not conditions.compared_as(kind):
                raise SagaError(
                    f"wait needs seconds, a timedelta or a datetime, but {word.until!r} is {types.show(kind)}"
                )
            if problem := place.scope.misread_ref(word.until):
                raise SagaError(problem)
            if why := place.scope.why_missing(word.until):
                raise SagaError(
                    f"wait({word.until!r}) is ambiguous: {why}; to wait only if there is a value, "
                    f"write when({word.until!r} != None, wait({word.until!r}))"
                )
            return plan.WaitNode(name, source, conditions.compared_as(kind) == "time", repr(word.until))
        if not is_duration(word.until, YEAR):
            raise SagaError(f"wait({word.until!r}) must be a ref, or between a second and a year")
        span = seconds(word.until)
        return plan.WaitNode(name, place.scope.template(span), False, str(timedelta(seconds=span)))

    def _end(self, word: words.End, place: Place) -> Node:
        if place.no_end:
            self.at(word)(
                f"end(...) cannot cut {place.no_end} short; move it into a when(...) after the {place.no_end}"
            )
        if not isinstance(word.outcome, str) or not 0 < len(word.outcome) <= 256:
            self.at(word)("end takes the outcome as text of 1 to 256 characters")
        node = plan.EndNode(word.outcome, None)
        self._ends.append((node, place))
        return node


def _renamed_from(item: Named) -> list[str]:
    return list(item.renamed_from) if isinstance(item.renamed_from, list | tuple) else [str(item.renamed_from)]


def _earlier_names(item: Named, place: Place) -> list[str]:
    """List the full names that a step or a nested saga may have had in earlier deploys."""
    prefixes, names = (place.prefix, *place.earlier_prefixes), (item.name, *_renamed_from(item))
    return list(dict.fromkeys(f"{prefix}{name}" for prefix in prefixes for name in names))[1:]


def _added(before: Place, after: Place) -> Sequence[Value]:
    return after.scope.values[len(before.scope.values) :]


def _flatten(given: object) -> Iterator[object]:
    if isinstance(given, list | tuple):
        for item in given:
            yield from _flatten(item)
    elif not isinstance(given, Ref) and hasattr(given, "plan") and hasattr(given, "using"):
        yield given.using()
    else:
        yield given


def _named_in(given: object) -> Iterator[Named]:
    for item in _flatten(given):
        if isinstance(item, ParticipantStep | Step | words.Nested):
            yield item
        elif isinstance(item, words.Word):
            for part in ("step", "branches", "body", "then", "otherwise"):
                yield from _named_in(getattr(item, part, ()))
