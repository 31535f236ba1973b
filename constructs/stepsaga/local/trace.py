"""Local runs: what was seen to happen, apart from anything that the journal says."""

from dataclasses import dataclass, field
from typing import Any

from stepsaga.asl import Execution
from stepsaga.journal.dead_letters import DeadLetter
from stepsaga.language.context import Context
from stepsaga.protocol.failure import label_of
from stepsaga.runtime.code import Role


@dataclass
class Attempt:
    """One try at a user's function or a stub. Times are seconds on the virtual clock."""

    step: str
    index: tuple[int, ...]
    role: Role
    call: str
    started: float
    ended: float | None = None
    ran: bool = False
    """Whether the user's code was entered."""
    arguments: Any = None
    result: Any = None
    error: BaseException | None = None
    fault: object = None
    idempotency_key: str | None = None
    """None for an external call."""
    reply_token: str = ""
    found: bool = False
    """Whether it is a probe that found its action's effect."""

    @property
    def context(self) -> Context:
        """The one that the function was given, or else an empty one."""
        given = self.arguments.values() if self.idempotency_key else ()
        return next((value for value in given if isinstance(value, Context)), None) or Context()

    @property
    def label(self) -> str:
        return label_of(self.step, self.index)


@dataclass
class Trace:
    """Of one run."""

    attempts: list[Attempt] = field(default_factory=list)
    executions: list[Execution] = field(default_factory=list)
    dead_letters: list[DeadLetter] = field(default_factory=list)
    compensated: list[str] = field(default_factory=list)
    events: list[dict[str, Any]] = field(default_factory=list)
    """What the relay would send: `source`, `type`, and the fields of the detail."""
    logs: list[dict[str, Any]] = field(default_factory=list)
