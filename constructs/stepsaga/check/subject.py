"""Check: the saga under test, and what its description says about each step."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from pydantic_core import to_jsonable_python

from stepsaga.asl import TaskError
from stepsaga.errors import Rejected
from stepsaga.language import plan, words
from stepsaga.language.plan import StepNode
from stepsaga.language.saga import Saga
from stepsaga.language.steps import External, ParticipantStep, Step
from stepsaga.local.stubs import Stub, example
from stepsaga.serialization.shapes import dig


class InjectedError(Exception):
    """Stands for any exception that a function might raise."""


@dataclass(eq=False)
class Described:
    """One step."""

    node: StepNode
    caught: list[str] = field(default_factory=list)
    """The errors named by the attempts around it."""
    job: bool = False
    """A `.sync` task, which only its binding shows."""

    @cached_property
    def external(self) -> Step | None:
        return self.node.step if isinstance(self.node.step, Step) else None

    @cached_property
    def exactly_once(self) -> bool:
        return isinstance(self.node.step, ParticipantStep) and bool(self.node.step.options.get("exactly_once"))

    @cached_property
    def repeatable(self) -> bool:
        return self.external is None or self.external.idempotent

    def is_rejection(self, error: BaseException | None) -> bool:
        if self.external:
            return (error.error if isinstance(error, TaskError) else type(error).__name__) in self.external.rejects
        return isinstance(error, Rejected)


@dataclass
class Subject:
    target: Any
    """A Saga or a SagaMachine."""
    input: Any
    setup: Callable[[], object] | None = None
    observe: Callable[[], object] | None = None
    invariant: Callable[..., object] | None = None
    stubs: Mapping[str, Stub] | None = None
    replies: Mapping[str, Any] | None = None
    express: bool = False
    payloads: Literal["inline", "journal"] = "inline"
    wants_digests: bool = field(default=True, metadata={"is_option": False})
    """Only a pruned search for pairs reads them, and each takes time in proportion to the run so far."""

    @property
    def runner_options(self) -> dict[str, Any]:
        return {"stubs": self.stubs, "express": self.express, "payloads": self.payloads}

    @cached_property
    def saga(self) -> Saga:
        saga: Saga = getattr(self.target, "saga", self.target)
        return saga

    @cached_property
    def steps(self) -> dict[str, Described]:
        steps = {node.name: Described(node) for node in plan.steps_in(self.saga.plan.body)}
        for node in plan.walk(self.saga.plan.body):
            if isinstance(node, plan.AttemptNode):
                for step in plan.steps_in(node.body):
                    caught = steps[step.name].caught
                    caught += [name for names in node.errors for name in names if name not in caught]
        return steps

    @cached_property
    def has_pivot(self) -> bool:
        return any(step.node.phase != "before" for step in self.steps.values())

    @cached_property
    def reads_failure(self) -> bool:
        """Whether a compensation is told why the run went back."""
        undos = [step.node.compensation for step in self.steps.values() if step.node.compensation]
        return any(
            "'failure'" in repr(undo.arguments) or not isinstance(undo.target, External | None) for undo in undos
        )

    @cached_property
    def _classes(self) -> dict[str, type[Exception]]:
        return {"Rejected": Rejected, "InjectedError": InjectedError} | {c.__name__: c for c in _named(self.saga)}

    def error(self, step: Described, name: str) -> Exception:
        """An error of this name, as the step would raise it."""
        if step.external:
            return TaskError(name, "injected")
        # A user's exception may want arguments, so this one only takes its name and its place among the classes.
        plain = {"__init__": Exception.__init__, "__str__": Exception.__str__}
        error: Exception = type(name, (self._classes.get(name, Exception),), plain)("injected")
        return error

    def reply(self, step: str, label: str) -> Any:
        given = self.replies or {}
        return next((given[name] for name in (label, step) if name in given), self._harmless_replies[step])

    @cached_property
    def _harmless_replies(self) -> dict[str, Any]:
        return {name: example(step.node.returns) for name, step in self.steps.items() if step.node.reply_within}

    @cached_property
    def plain_input(self) -> Any:
        return to_jsonable_python(self.input, by_alias=True, round_trip=True)

    @cached_property
    def rival_input(self) -> Any:
        """The input of another run that wants the same lock, or None if there can be none."""
        saga, rival = self.saga.plan, to_jsonable_python(self.plain_input)
        if saga.lock is None or saga.key is None:
            return rival if saga.lock else None
        key = dig(rival, saga.key)
        if not isinstance(key, str | int) or saga.key in _paths(saga.lock):
            return None
        dig(rival, saga.key[:-1])[saga.key[-1]] = key + 1 if isinstance(key, int) else key[:-1] + "01"[key[-1:] == "0"]
        return rival


def _named(item: object) -> Iterator[type[Exception]]:
    """The exception classes that a description's attempts name. A plan keeps only their names."""
    if isinstance(item, type) and issubclass(item, Exception):
        yield item
    inside: Any = ()
    if isinstance(item, Saga):
        inside = item.steps
    elif isinstance(item, words.Word):
        inside = vars(item).values()
    elif isinstance(item, Mapping):
        inside = item.items()
    elif isinstance(item, list | tuple):
        inside = item
    for part in inside:
        yield from _named(part)


def _paths(source: Any) -> Iterator[list[str | int]]:
    if isinstance(source, dict) and "path" in source:
        yield list(source["path"])
    elif isinstance(source, dict | list | tuple):
        for inner in source.values() if isinstance(source, dict) else source:
            yield from _paths(inner)
