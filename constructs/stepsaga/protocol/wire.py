"""Protocol: what a definition says about its saga, for the runtime, the client and the journal's rules to read.

A client may be older or newer than the definition that it reads, so these classes only ever gain fields with defaults.
"""

import json
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Self, get_args

from pydantic_core import to_json

from stepsaga.protocol.codec import EMPTY, Wire
from stepsaga.protocol.conditions import Condition, UnknownCondition
from stepsaga.protocol.keys import KEY_LIFETIME
from stepsaga.protocol.records import check_format
from stepsaga.protocol.sources import Source, UnknownSource

DESCRIBING_STATE = "Send dead letter"
"""The state whose arguments describe the deployment, so that a machine's ARN is all that a client needs."""

DEFINITION_VERSION = 3
"""Raise this when an older client could no longer judge whether a run may move to or from a new definition.

Version 2 salts idempotency keys, follows renamed steps, and describes the type of each stored value. Version 3 has
signals, notices and TryLater. The format of stored items has a number of its own, `records.FORMAT`.
"""

Phase = Literal["before", "pivot", "after"]
"""Where a step stands in relation to the pivot."""

Primitive = Literal["sequence", "step", "control", "parallel", "loop", "guard", "group", "end"]
"""The kinds of node that every word is made of. `language.plan` describes each."""

Notice = Literal["reminder", "on_compensated"]
"""The kinds of step that only tell someone. A notice is never undone, and the run goes on the same way if it fails."""

SIGNAL, DEADLINE = "signal of", "deadline of"
"""The prefixes of the names under which a `receive` stores the signal that it took, and the end of its time."""

NESTED_INPUT = "input of"
"""The prefix of the name under which a nested saga's input is stored."""

# Version 1 of definitions names only the word.
_PRIMITIVES_IN_VERSION_1 = {
    "when": "control",
    "wait": "control",
    "for_each": "loop",
    "attempt": "guard",
    "saga": "group",
}


class Placeholder(str):
    """Text such as `${Table}`, which CloudFormation replaces. `quoted` leaves it alone."""


class Address(Wire):
    """Where a saga keeps its runs, and the settings that every invocation needs."""

    saga: str
    table: str
    bucket: str
    definition: str
    """The hash of the definition, which runs are pinned to."""
    private: bool = False
    """With payloads="journal", business data stays out of the execution and the dead letters."""
    outbox: bool = True
    has_lock: bool = False
    parks: bool = False
    """With express=True, a run that must wait for long ends its execution."""
    compact: bool = False
    """The saga is too large for each call to have a Wait state, so a call that must wait is polled or parked."""
    stage: str = ""
    """Tells this deployment's metrics and events from those of the same saga in other stacks."""


class Shape(Wire):
    """A type. A function that has the type's module finds it by name, and any other uses the JSON Schema."""

    name: str
    json_schema: str


class KeyField(Wire):
    """The path in the input of one field of a business key. asl-validator refuses a plain list of lists."""

    path: Sequence[str | int]


class LoopSize(Wire):
    """What it takes to count a loop's items before it runs."""

    name: str
    items: Source
    events: int
    """History events per item, without those of the loops inside."""
    distributed: bool = False
    only_if: Sequence[Condition] = ()
    """The conditions on the way to it."""
    inner: Sequence["LoopSize"] = ()
    """Those of the loops inside whose items are known as early as its own."""


class Opening(Wire):
    """What it takes to begin a run."""

    input: Shape
    key: Sequence[str | int] | None = None
    """The path of the business key in the input."""
    deadline: int | None = None
    """In seconds from the run's start."""
    forward_only: bool = False
    key_fields: Sequence[KeyField] = ()
    """The fields of a business key that has several."""
    search: Mapping[str, Sequence[str | int]] = EMPTY
    """The path in the input of each field that runs can be found by."""
    keeps_sent_input: bool = False
    """An external call is sent the input as the run's caller wrote it."""
    loops: Sequence[LoopSize] = ()
    """The loops whose items are known from the input."""

    def with_key(self, paths: Sequence[Sequence[str | int]]) -> Self:
        """Return this with a business key that is made of the fields at these paths."""
        if len(paths) < 2:
            return self.replace(key=paths[0] if paths else None)
        # An older client knows only `key`. It finds nothing at this path, and so begins no run under a wrong key.
        return self.replace(key=["several fields, which needs a newer stepsaga"], key_fields=[*map(KeyField, paths)])

    @property
    def key_paths(self) -> list[Sequence[str | int]]:
        """The path of each field of the business key. Empty if the saga names no key."""
        return [field.path for field in self.key_fields] or ([] if self.key is None else [self.key])


class Ending(Wire):
    """How a run completes."""

    outcome: str | None = None
    output: Source | None = None


class Backoff(Wire):
    """The delays between the attempts of a call, in seconds, where no Retry of a state keeps to them."""

    interval: int
    rate: float
    cap: int
    jitter: bool

    def delay(self, failures: int, seed: str | None) -> int:
        """Return the delay after this many failures. The same seed gives the same jitter."""
        longest = min(self.interval * self.rate ** min(max(failures - 1, 0), 64), self.cap)
        return max(1, round(longest * (random.Random(seed).random() if self.jitter else 1)))


class StepRules(Wire):
    """What the journal's rules need to know about one action or compensation."""

    name: str
    attempts: int = 1
    rank: int = 0
    """The step's place in the compensation chain, counted from the end. 0 if it has no compensation."""
    phase: Phase = "before"
    guards: Mapping[str, int] = EMPTY
    """The enclosing attempts and their loop depths. Once one is decided, the step cannot be claimed."""
    next_step: str | None = None
    """The next-step hint for the step's record: the step that may be claimed without a look at the header."""
    after: Mapping[str, int] = EMPTY
    """The steps that must be compensated before this one, each with the loop depth that the two share."""
    key_lifetime: int | None = KEY_LIFETIME
    """For how many seconds an attempt of unknown outcome may be repeated. None if there is no limit."""
    give_up_after: int | None = None
    """For how many seconds the call may raise TryLater, if the step says so."""
    backoff: Backoff | None = None
    """Set if the run may be parked between two attempts, so that the journal must time them."""
    notice: Notice | None = None
    repeatable: bool = True
    job: bool = False
    """A `.sync` task, which may outlive its timeout."""


class Outline(Wire):
    """A saga's structure, or one node of it, for pictures, dead letters and the check of a move."""

    kind: str
    """`sequence`, `step`, or the word as users write it. Show this, but act on `primitive`."""
    name: str = ""
    made_of: str = ""
    """The primitive, if its name is not `kind`."""
    label: str = ""
    """For people: what leads into a sequence, or a word's argument, such as the condition of a `when`."""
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
    condition: Condition | None = None
    """What a word decides on, if that is a condition on refs."""
    items: Source | None = None
    """What a loop runs over."""
    keeps: Sequence[str] = ()
    """For each thing that the word stores besides its decision, the prefix that `kept_name` puts before its name."""
    json_schema: str | None = None
    """Of a step's result, of a loop's items, or of the first thing that the word keeps."""
    same_type_as: str | None = None
    """Only in a definition: the earlier node that has this node's `json_schema`, which is written once."""
    signal: str | None = None
    """The name of the type that a `receive` waits for."""
    interrupted_by: str | None = None
    """The name of the type of signal that ends a callback step's wait."""
    earlier_names: Sequence[str] = ()
    children: Sequence["Outline"] = ()
    notice: Notice | None = None
    """What kind of notice this step is. A reminder's `label` says when it is due."""
    notices: Sequence["Outline"] = ()
    """The reminders of a callback step or a `receive`. For the whole saga, its `on_compensated` step."""

    @property
    def primitive(self) -> str:
        """One of `Primitive`, unless a newer release wrote the outline."""
        return self.made_of or _PRIMITIVES_IN_VERSION_1.get(self.kind, self.kind)

    @property
    def kept_prefixes(self) -> Sequence[str]:
        """As `keeps`, which version 1 of definitions does not have."""
        return self.keeps or ([NESTED_INPUT] if self.kind == "saga" else [])

    def walk(self) -> Iterator["Outline"]:
        """Yield this node and all nodes inside it, in the order of the description."""
        yield self
        # Reminders come before the paths that follow the wait, and `on_compensated` after the saga's steps.
        for child in (*self.children, *self.notices) if self.kind == "sequence" else (*self.notices, *self.children):
            yield from child.walk()

    def steps(self) -> list["Outline"]:
        """List the steps in this node."""
        return [node for node in self.walk() if node.kind == "step"]


class Deployment(Wire):
    """All that a client needs to know about one version of a deployed saga."""

    at: Address
    queue: str
    """The URL of the dead-letter queue."""
    express: str
    """The Express machine's ARN, or "none"."""
    logs: str
    """The log group's name."""
    opening: Opening
    outline: Outline
    version: int = 1
    """The `DEFINITION_VERSION` of the release that compiled it."""
    fields_in_refs: Sequence[str] = ()
    """The name of every field that a ref reads."""
    express_version: str = "none"
    """The ARN of the Express machine's version with this definition, on which a parked run goes on, or "none"."""
    lock: Source | None = None
    """The entity that a run locks, so that erasing a run can find its lock. `lock_schema` is its JSON Schema."""
    lock_schema: str | None = None
    retention: int | None = None
    """How many seconds after its end a closed run is erased. None keeps it."""

    @classmethod
    def parse(cls, data: Mapping[str, Any]) -> Self:
        deployment = super().parse(data)
        schemas = {node.name: node.json_schema for node in deployment.outline.walk() if node.json_schema}

        def with_schemas(node: Outline) -> Outline:
            schema = schemas[node.same_type_as] if node.same_type_as else node.json_schema
            return node.replace(json_schema=schema, same_type_as=None, children=list(map(with_schemas, node.children)))

        return deployment.replace(outline=with_schemas(deployment.outline))

    def data(self) -> dict[str, Any]:
        first_with: dict[str, str] = {}

        def without_repeats(node: Outline) -> Outline:
            if node.json_schema and (first := first_with.setdefault(node.json_schema, node.name)) != node.name:
                node = node.replace(json_schema=None, same_type_as=first)
            return node.replace(children=list(map(without_repeats, node.children))) if node.children else node

        return Wire.data(self.replace(outline=without_repeats(self.outline)))

    @property
    def is_from_newer_release(self) -> bool:
        """Whether it has parts that this release can show, but cannot reason about."""
        return (
            self.version > DEFINITION_VERSION
            or any(node.primitive not in get_args(Primitive) for node in self.outline.walk())
            or bool(self.outline.find((UnknownSource, UnknownCondition)))
        )


def kept_name(prefix: str, word: str) -> str:
    """Return the name under which the word called `word` stores a value, such as `input of deposit`."""
    return f"{prefix} {word}"


def deployment_of(definition: dict[str, Any]) -> Deployment:
    """Read what a deployed definition says about its saga.

    Args:
        definition: The state machine's definition, from this release or any other.

    Raises:
        SagaError: The saga stores its runs in a format that this release cannot read.
    """
    call = definition["States"][DESCRIBING_STATE]["Arguments"]["Payload"]["call"]
    check_format(call["format"], "the state machine")
    return Deployment.parse(_unquoted(call["deployment"]))


def quoted(value: Any) -> Any:
    """Keep users' text from being read as JSONata by Step Functions, or as a substitution by CloudFormation.

    Args:
        value: Plain JSON. Each text in it that could be misread becomes an expression that gives that text.
    """
    text = to_json(value).decode()
    if not ('""' in text or "{%" in text or "${" in text):
        return value
    if isinstance(value, Placeholder):
        return f"{value}"
    if isinstance(value, dict):
        return {key: quoted(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [quoted(inner) for inner in value]
    # Empty text is harmless, but asl-validator refuses it.
    if isinstance(value, str) and (not value or "{%" in value or "${" in value):
        escaped = json.dumps(value).replace("$", "\\u0024").replace("%", "\\u0025")
        return f"{{% {escaped} %}}"
    return value


def _unquoted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unquoted(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_unquoted(inner) for inner in value]
    return json.loads(value[2:-2]) if isinstance(value, str) and value.startswith("{%") else value
