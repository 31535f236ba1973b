"""Journal: what the compiler writes into a definition for the runtime and the client to read."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json

from stepsaga.protocol.keys import KEY_LIFETIME
from stepsaga.protocol.records import check_format
from stepsaga.protocol.sources import Phase, Source

# The state whose arguments describe the deployment, so that a machine's ARN is all that a client needs.
DESCRIBING_STATE = "Send dead letter"
# Version 2 salts idempotency keys, follows renamed steps, and describes the type of each stored value.
DEFINITION_VERSION = 2
_MAY_NEED_QUOTING = re.compile(rb'""|{%|\${')

Op = Literal[
    "act", "undo", "begin", "review", "listen", "collect",
    "pass", "lock", "choose", "plan", "sleep", "keep", "divert",
    "roll_back", "plan_undo", "finish", "stuck",
]  # fmt: skip


class Wire(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Address(Wire):
    """Where a saga keeps its runs."""

    saga: str
    table: str
    bucket: str
    definition: str
    private: bool = False
    """payloads="journal": business data stays out of the execution and the dead letters."""
    outbox: bool = True
    has_lock: bool = False


class Shape(Wire):
    """A type: the user's own where a function has its module, or else its JSON Schema."""

    name: str
    json_schema: str


class Opening(Wire):
    """What it takes to begin a run."""

    input: Shape
    key: list[str | int] | None = None
    deadline: int | None = None
    forward_only: bool = False


class Test(Wire):
    condition: Source | None = None
    function: str | None = None
    args: dict[str, Source] = Field(default_factory=dict)


class StepRules(Wire):
    """What the journal's rules need to know about one call of a step."""

    name: str
    attempts: int = 1
    rank: int = 0
    phase: Phase = "before"
    guards: dict[str, int] = Field(default_factory=dict)
    """The enclosing attempts and their loop depths. Once one is decided, the step cannot be claimed."""
    door: str | None = None
    after: dict[str, int] = Field(default_factory=dict)
    """The steps that must be compensated before this one, each with the loop depth that the two share."""
    key_lifetime: int | None = KEY_LIFETIME
    """For how many seconds an attempt of unknown outcome may be repeated. None if there is no limit."""
    repeatable: bool = True
    job: bool = False
    """A `.sync` task, which may outlive its timeout."""


class Backoff(Wire):
    interval: int
    rate: float
    cap: int
    jitter: bool


class ExternalCall(Wire):
    step: StepRules
    undo: bool = False
    lease: int = 0
    payload: Source | None = None
    refs: dict[str, Source] = Field(default_factory=dict)
    returns: Shape | None = None
    rejects: list[str] = Field(default_factory=list)
    rejected_when: Test | None = None
    failed_when: Test | None = None
    backoff: Backoff | None = None


class Binding(Wire):
    """A nested saga's input, or a note that an item is finished."""

    name: str
    source: Source
    shape: Shape | None = None


class Path(Wire):
    """Of an attempt."""

    errors: list[str]


class Ending(Wire):
    outcome: str | None = None
    output: Source | None = None


class Loop(Wire):
    most: int | None = None
    """For a Distributed Map, whose items have histories of their own."""
    events: int = 0
    """History events per item, without those of the loops inside."""
    among: int = 1
    """How many loops share the history that is left at this level."""
    last: str
    """The prefix of the journal item that shows an item to be finished."""
    s3_items: Shape | None = None


class Outline(Wire):
    """A saga's structure, for pictures, dead letters and operators."""

    kind: Literal["sequence", "step", "parallel", "for_each", "when", "attempt", "saga", "wait", "end"]
    name: str = ""
    label: str = ""
    """What leads into a sequence, or the condition of a `when`."""
    children: list["Outline"] = Field(default_factory=list)
    participant: str | None = None
    action: str | None = None
    compensation: str | None = None
    no_undo: str | None = None
    phase: Phase = "before"
    rank: int = 0
    depth: int = 0
    returns: bool = False
    callback: bool = False
    exactly_once: bool = False
    json_schema: str | None = None
    """Of a step's result, of a loop's items, or of an input that is built for a nested saga."""
    earlier_names: list[str] = Field(default_factory=list)

    def walk(self) -> Iterator["Outline"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def steps(self) -> list["Outline"]:
        return [node for node in self.walk() if node.kind == "step"]


class Deployment(Wire):
    version: int = 1
    at: Address
    queue: str
    express: str
    """The Express machine's ARN, or "none"."""
    logs: str
    """The log group's name."""
    opening: Opening
    outline: Outline


class Call(Wire):
    """The fixed half of an invocation's payload. The other half is the state's input."""

    format: int
    op: Op
    at: Address
    settles: ExternalCall | None = None
    """An external call that ended just before, and whose success this invocation records first."""
    binds: list[Binding] = Field(default_factory=list)
    ends: Ending | None = None

    step: StepRules | None = None
    function: str | None = None
    """The name under which the participant knows the step."""
    args: dict[str, Source] = Field(default_factory=dict)
    probe: dict[str, Source] | None = None
    keep: bool = False
    """A later step reads the result, so it is worth carrying along."""
    reply_within: int | None = None
    reply_schema: str | None = None
    irreversible: bool = False
    local: bool = False
    """Part of an attempt's own undo, which leaves the header alone."""
    rank: int = 0
    external: ExternalCall | None = None

    name: str = ""
    test: Test | None = None
    source: Source | None = None
    is_time: bool = False
    patience: int = 0
    loop: Loop | None = None
    steps: list[str] = Field(default_factory=list)
    paths: list[Path] = Field(default_factory=list)
    deployment: Deployment | None = None


def deployment_of(definition: dict[str, Any]) -> Deployment:
    """Read a deployed definition. Text that looks like an expression was stored as a string literal."""
    call = definition["States"][DESCRIBING_STATE]["Arguments"]["Payload"]["call"]
    check_format(call["format"], "the state machine")
    return Deployment.model_validate(_unquoted(call["deployment"]))


def quoted(value: Any) -> Any:
    """Keep users' text from being read as JSONata by Step Functions or as a substitution by CloudFormation."""
    if not _MAY_NEED_QUOTING.search(to_json(value)):
        return value
    if isinstance(value, dict):
        return {key: quoted(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [quoted(inner) for inner in value]
    # Empty text is harmless, but asl-validator refuses it.
    if isinstance(value, str) and (not value or "{%" in value or "${" in value):
        return f"{{% {literal(value)} %}}"
    return value


def literal(text: str) -> str:
    """Text as a JSONata string that neither Step Functions nor CloudFormation looks into."""
    return json.dumps(text).replace("$", "\\u0024").replace("%", "\\u0025")


def _unquoted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unquoted(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_unquoted(inner) for inner in value]
    return json.loads(value[2:-2]) if isinstance(value, str) and value.startswith("{%") else value
