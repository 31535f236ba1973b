"""Compiler: its output. CDK, the local runner, the pictures and the cost model read this and nothing else."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from stepsaga.compiler.emit import as_text, emit
from stepsaga.compiler.states import Block, states_in
from stepsaga.language.steps import Participant
from stepsaga.protocol.wire import Deployment

CONTROL = "Control"
"""The placeholder of the function that serves every state that is not a participant's."""

CONTROL_TIMEOUT = 120
"""In seconds. The function's own timeout is longer if it waits for an existing Lambda."""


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
    is_direct: bool = False
    """Whether a state calls it by itself."""
    is_invoked: bool = False
    """Whether the control function invokes it. Steps with other timeouts may call one function in both ways."""


class Site(NamedTuple):
    """A state that calls the user's code."""

    step: str
    role: Literal["action", "compensation", "probe"]
    call: str
    """The name of the function, or of the external target."""
    external: bool
    timeout: int
    """For how many seconds the caller waits. For an existing Lambda, the caller may be the control function."""
    is_direct: bool = False
    """Whether the state calls an external target by itself, and not through one of our functions."""
    probe: "Site | None" = None
    """The existing Lambda that the state may call as the action's probe."""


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

    @cached_property
    def timeouts(self) -> dict[str, int]:
        """For how many seconds each Task waits for what it invokes, apart from the answer to a task token of ours."""
        waits = {name: site.timeout for name, site in self.sites.items()}
        found = {name: state.get("TimeoutSeconds") for name, state in states_in(self.definition)}
        return {
            name: each if isinstance(each, int) else waits.get(name, CONTROL_TIMEOUT) for name, each in found.items()
        }

    @property
    def calls(self) -> list[Site]:
        """The sites, with their external probes."""
        return [call for site in self.sites.values() for call in (site, site.probe) if call]

    def text(self, partition: str, note: str) -> str:
        """Return the definition as it is deployed.

        Args:
            partition: The partition in the ARNs of service integrations, or a placeholder for it.
            note: Text to add to the machine's comment.
        """
        return as_text(emit(f"{self.definition['Comment']}. {note}", self.states, partition))
