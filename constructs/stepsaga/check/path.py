"""Check: compares the order of a run's calls with the order in which its saga was described."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stepsaga.check.evidence import Evidence, Instance
from stepsaga.check.system import Finding
from stepsaga.journal.values import KEPT
from stepsaga.language import plan
from stepsaga.language.plan import Node, SequenceNode
from stepsaga.protocol.table_keys import mark_name

Index = tuple[int, ...]


class Moment(NamedTuple):
    """A moment, with what happened then for a finding's message."""

    at: float
    what: str = ""
    step: str = ""


class Span(NamedTuple):
    """The first and the last moment of one part of a saga, either on the way forward or during the rollback."""

    first: Moment = Moment(math.inf)
    last: Moment = Moment(0)


def _together(spans: Iterable[Span]) -> Span:
    spans = [Span(), *spans]
    return Span(min(span.first for span in spans), max(span.last for span in spans))


class PathWalk:
    """Walks the plan along the decisions that the run first wrote, and notes calls that are missing or misplaced."""

    def __init__(self, evidence: Evidence, may_be_passed: frozenset[Instance]) -> None:
        """`may_be_passed` are steps whose compensation may have given up, so that the others did not wait for it."""
        self.findings: list[Finding] = []
        self.taken: set[Instance] = set()
        self.given_up: set[Instance] = set()
        """The steps in the body of an attempt that took another path."""
        self.choices: list[tuple[str, Index, int]] = []
        self._evidence = evidence
        self._may_be_passed = may_be_passed

    def _decision(self, word: str, index: Index) -> int | None:
        value = self._evidence.decisions.get(mark_name(word, "".join(f"{i}#" for i in index)))
        return None if value is None else int(value)

    def _items(self, loop: plan.LoopNode, index: Index) -> Iterator[Index]:
        return ((*index, item) for item in range(self._decision(loop.name, index) or 0))

    def _in_turn(self, spans: Iterable[Span], rule: str) -> Span:
        """Join spans that must follow one another, and report under this rule any that began too early."""
        whole = Span()
        for span in spans:
            if span.first.at < whole.last.at:
                self.findings.append(Finding(rule, span.first.step, f"{span.first.what} before {whole.last.what}"))
            whole = _together([whole, span])
        return whole

    def backward(self, node: Node | SequenceNode, index: Index = (), seen: set[Instance] | None = None) -> Span:
        """Walk the compensations of a part of the saga, and add the steps that it passes to `seen`."""
        match node:
            case SequenceNode():
                self._hold_back(node, index)
                return self._in_turn((self.backward(inner, index, seen) for inner in node.undo_order), "out-of-order")
            case plan.StepNode():
                instance = self._evidence.instances.get((node.name, index))
                if instance and seen is not None:
                    seen.add(instance)
                return self._undoing(instance) if instance else Span()
            case plan.LoopNode():
                return _together(self.backward(node.body, item, seen) for item in self._items(node, index))
            case plan.GuardNode() if self._decision(node.name, index) not in (None, int(KEPT)):
                # The attempt undid its body before it took the other path, so only the end of that counts here.
                body = Span(last=self.backward(node.body, index, seen).last)
                return _together([body, *(self.backward(path, index, seen) for path in node.paths)])
        return _together(self.backward(inner, index, seen) for inner in node.children)

    def _hold_back(self, sequence: SequenceNode, index: Index) -> None:
        """`compensate_after` holds even where the chain goes on past a compensation that gives up."""

        def inside(nodes: Iterable[Node]) -> list[Instance]:
            names = {step.name for node in nodes for step in plan.steps_in(node)}
            known = self._evidence.instances.items()
            return [each for (name, item), each in known if name in names and item[: len(index)] == index]

        for node, others in sequence.compensate_after.items():
            awaited = [each for each in inside(others) if each.needs_undo]
            for waiting in inside([node]):
                if not self._may_be_passed.isdisjoint(awaited):
                    self._may_be_passed |= {waiting}
                for other in awaited if waiting.undos and waiting.step.caught == [] else ():
                    if waiting.undos[0].at < (other.undone_at or math.inf):
                        message = f"the compensation of {waiting.label} ran before {other.label} was compensated"
                        self.findings.append(Finding("out-of-order", waiting.step.node.name, message))

    def _undoing(self, instance: Instance) -> Span:
        label, name, span = instance.label, instance.step.node.name, Span()
        if instance.undos:
            span = Span(first=Moment(instance.undos[0].at, f"the compensation of {label} ran", name))
        if instance.needs_undo:
            undone = Moment(instance.undone_at or math.inf, f"{label} was compensated")
            return span if instance in self._may_be_passed else Span(span.first, undone)
        effects = instance.effects
        return Span(span.first, Moment(effects[-1].at, f"the action {label}")) if effects else span

    def forward(self, sequence: SequenceNode, index: Index = ()) -> tuple[Span, bool]:
        """Walk a sequence of a completed run. Return its span, and whether it met an `end`."""
        spans, ended = [], False
        for node in sequence.nodes:
            span, ended = self._node(node, index)
            spans.append(span)
            if ended:
                break
        return self._in_turn(spans, "incomplete"), ended

    def _node(self, node: Node, index: Index) -> tuple[Span, bool]:
        match node:
            case plan.StepNode():
                return self._doing(self._evidence.of(node.name, index)), False
            case plan.ParallelNode():
                return _together(self.forward(branch, index)[0] for branch in node.branches), False
            case plan.GroupNode():
                return self.forward(node.body, index)[0], False
            case plan.ControlNode(paths=[]) | plan.EndNode():
                return Span(), isinstance(node, plan.EndNode)
        choice = self._decision(node.name, index)
        if choice is None:
            self.findings.append(Finding("incomplete", node.name, f"the run completed without passing {node.name}"))
            return Span(), False
        self.choices.append((node.name, index, choice))
        if isinstance(node, plan.LoopNode):
            return _together(self.forward(node.body, item)[0] for item in self._items(node, index)), False
        if isinstance(node, plan.ControlNode):
            return self.forward(node.paths[choice], index)
        assert isinstance(node, plan.GuardNode)
        if choice == int(KEPT):
            return self.forward(node.body, index)
        undone = Span(last=self.backward(node.body, index, self.given_up).last)
        span, ended = self.forward(node.paths[choice], index)
        return self._in_turn([undone, span], "out-of-order"), ended

    def _doing(self, instance: Instance) -> Span:
        label, name = instance.label, instance.step.node.name
        self.taken.add(instance)
        if not instance.done_at or not instance.actions:
            self.findings.append(Finding("incomplete", name, f"the run completed, but {label} never succeeded"))
            return Span()
        if instance.undos:
            self.findings.append(Finding("incomplete", name, f"the run completed, but {label} was compensated"))
        return Span(Moment(instance.actions[0].at, f"{label} ran", name), Moment(instance.done_at, f"{label} was done"))
