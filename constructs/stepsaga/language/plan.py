"""The model: a description once it is checked, with every name, parameter and default resolved."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from stepsaga.language.retry import Retry
from stepsaga.language.steps import ParticipantStep, Step
from stepsaga.protocol.sources import Phase, Source

if TYPE_CHECKING:
    from stepsaga.language.scope import Scope


@dataclass(frozen=True)
class Predicate:
    """A condition as plain data, or a user's function with its arguments."""

    test: Source | None = None
    function: Callable[..., Any] | None = None
    arguments: dict[str, Source] = field(default_factory=dict)
    text: str = ""


@dataclass(frozen=True)
class Call:
    """An action or a compensation."""

    name: str
    retry: Retry
    timeout: int | None
    arguments: dict[str, Source]
    """A function's parameters, or `payload` for an external target."""
    target: object = None
    """An `External`, or the CDK function or task that stands in its place."""
    scope: Scope | None = None
    """What the refs inside a CDK task can name."""


@dataclass(eq=False)
class StepNode:
    name: str
    step: ParticipantStep[..., Any] | Step
    phase: Phase
    returns: Any
    action: Call
    compensation: Call | None
    probe: dict[str, Source] | None = None
    reply_within: int | None = None
    rejected_when: Predicate | None = None
    failed_when: Predicate | None = None


@dataclass(eq=False)
class SequenceNode:
    nodes: list[Node]
    undo_order: list[Node]
    compensate_after: dict[Node, list[Node]] = field(default_factory=dict)
    """For each node that has the option, the earlier nodes that it waits for, directly or through others."""


@dataclass(eq=False)
class ParallelNode:
    name: str
    branches: list[SequenceNode]


@dataclass(eq=False)
class LoopNode:
    name: str
    items: Source
    item_type: Any
    in_s3: bool
    body: SequenceNode
    max_concurrency: int
    distributed: bool
    text: str


@dataclass(eq=False)
class WhenNode:
    name: str
    condition: Predicate
    then: SequenceNode
    otherwise: SequenceNode


@dataclass(eq=False)
class AttemptNode:
    name: str
    body: SequenceNode
    errors: list[list[str]]
    paths: list[SequenceNode]


@dataclass(eq=False)
class NestedNode:
    name: str
    input: Source | None
    """None when the parent already has a value of the input's type."""
    input_type: Any
    body: SequenceNode


@dataclass(eq=False)
class WaitNode:
    name: str
    until: Source
    is_time: bool
    text: str


@dataclass(eq=False)
class EndNode:
    outcome: str
    output: Source | None


Node = StepNode | ParallelNode | LoopNode | WhenNode | AttemptNode | NestedNode | WaitNode | EndNode


@dataclass(frozen=True)
class Plan:
    name: str
    input: Any
    key: list[str | int] | None
    body: SequenceNode
    output: Source | None
    output_type: Any
    forward_only: bool
    deadline: int | None
    lock: Source | None
    lock_wait: int
    holds_order: bool
    committed: frozenset[Node]
    """The nodes that come after the pivot."""
    earlier_names: dict[str, list[str]]
    """What each renamed step or nested saga, and each word that is named after one, was called in earlier deploys."""

    @cached_property
    def returns(self) -> dict[str, Any]:
        """The type of each step's result, by the step's name."""
        return {node.name: node.returns for node in steps_in(self.body)}


def input_mark(nested: str) -> str:
    """The name under which a nested saga's input is recorded. No word can have it."""
    return f"input of {nested}"


def children(node: Node) -> list[SequenceNode]:
    """The sequences inside a node, in the order in which they could run."""
    match node:
        case ParallelNode():
            return node.branches
        case WhenNode():
            return [node.then, node.otherwise]
        case AttemptNode():
            return [node.body, *node.paths]
        case LoopNode() | NestedNode():
            return [node.body]
    return []


def walk(root: Node | SequenceNode) -> Iterator[Node]:
    if isinstance(root, SequenceNode):
        for node in root.nodes:
            yield from walk(node)
    else:
        yield root
        for child in children(root):
            yield from walk(child)


def steps_in(root: Node | SequenceNode) -> list[StepNode]:
    return [node for node in walk(root) if isinstance(node, StepNode)]
