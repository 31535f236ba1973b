"""Compiler: its output. CDK, the local runner, the pictures and the cost model read this and nothing else."""

from dataclasses import dataclass, field
from typing import Any, Literal

from stepsaga.compiler.emit import as_text, emit
from stepsaga.compiler.states import Block
from stepsaga.language.steps import Participant
from stepsaga.protocol.wire import Deployment

CONTROL = "Control"
"""The placeholder of the function that serves every state that is not a participant's."""


@dataclass
class Function:
    """One of our Lambda functions."""

    placeholder: str
    participant: Participant | None
    timeout: int = 0
    """The longest that one of its states waits for it, in seconds."""
    needs: dict[str, Any] = field(default_factory=dict)
    """The types and predicates that its states name. A type that it cannot import is checked by schema."""


@dataclass(frozen=True)
class ExternalTarget:
    """An existing function or task. `bound` is None if nothing has been bound to it."""

    placeholder: str
    bound: Any
    is_task: bool


@dataclass(frozen=True)
class Site:
    """A state that calls the user's code."""

    step: str
    role: Literal["action", "compensation"]
    call: str
    """The name of the function, or of the external target."""
    external: bool
    timeout: int


@dataclass(frozen=True)
class Compiled:
    """A compiled saga."""

    definition: dict[str, Any]
    """Has `${Table}`, `${Bucket}`, `${Queue}`, `${Logs}`, `${Express}`, `${Definition}` and one for each function."""
    deployment: Deployment
    functions: dict[str, Function]
    """By placeholder."""
    externals: dict[str, ExternalTarget]
    """By name."""
    sites: dict[str, Site]
    """By state name."""
    states: Block = field(repr=False)
    """The typed states that `definition` was emitted from."""

    def text(self, partition: str, note: str) -> str:
        """Return the definition as it is deployed.

        Args:
            partition: The partition in the ARNs of service integrations, or a placeholder for it.
            note: Text to add to the machine's comment.
        """
        return as_text(emit(f"{self.definition['Comment']}. {note}", self.states, partition))
