"""Journal: what is stored. Users keep these items, so every later release must read them (docs/formats.md).

Times are milliseconds since the epoch. A value is JSON text, or says where that text is:
`s3:` and the key of an object, or `item:` and the name of an item in the same partition.
"""

import hashlib
import zlib
from collections.abc import Sequence
from typing import Any, Literal, Self, TypedDict, dataclass_transform

from pydantic import BaseModel, ConfigDict

from stepsaga.errors import SagaError
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.store import Item
from stepsaga.protocol.transitions import NO_EFFECT as NO_EFFECT
from stepsaga.protocol.transitions import RunEvent, RunStatus, StepEvent, StepStatus, next_run_status, next_step_status

FORMAT = 1
HEADER = "header"
EVENT_PREFIX = "event#"
# One list of open runs would be a hot index key, which throttles writes to the table itself.
SHARDS = 8
_LONGEST_RUN_ID = 512
_KEPT_FAILURES = 10


def check_format(found: object, what: str) -> None:
    if found != FORMAT:
        raise SagaError(f"{what} has format {found!r}, and this stepsaga reads format {FORMAT}; upgrade it")


class Stuck(BaseModel):
    model_config = ConfigDict(defer_build=True)

    failure: Failure
    at: int
    sent: bool = False


_NESTED: list[tuple[str, type[BaseModel]]] = [("failure", Failure), ("stuck", Stuck)]


@dataclass_transform(kw_only_default=True)
class _Fields:
    """An item's fields as attributes. Every default is falsy, stays on the class, and is not stored.

    This is no pydantic model, because a local run copies dozens of them and spent a fifth of its time on that.
    Fields that it does not know are kept, as pinned code rewrites items that a newer client has touched.
    """

    def __init__(self, **fields: Any) -> None:
        self.__dict__ = fields

    @classmethod
    def parse(cls, item: Item) -> Self:
        check_format(item.get("format"), "a journal item")
        stored = object.__new__(cls)
        stored.__dict__ = item.copy()
        for name, model in _NESTED:
            if name in item:
                setattr(stored, name, model.model_validate(item[name]))
        return stored

    def item(self) -> Item:
        kind = type(self)
        item = {name: value for name, value in vars(self).items() if value or not hasattr(kind, name)}
        for name, _ in _NESTED:
            if name in item:
                item[name] = item[name].model_dump(mode="json", exclude_defaults=True)
        item["format"] = FORMAT
        return item

    def replace(self, **changes: Any) -> Self:
        changed = object.__new__(type(self))
        changed.__dict__ = self.__dict__ | changes
        return changed


class Stored(_Fields):
    v: str | None = None
    """None until it is stored."""


class Header(Stored):
    """One per run. `running -> [committing ->] completed`, or `-> compensating -> compensated`."""

    run: str
    status: RunStatus
    input: str
    digests: Sequence[str]
    """Of the input as given and as validated. A start that matches either is a duplicate."""
    started_at: int
    check_at: int
    """When the watchdog should look at the run, if it is still open."""
    execution: str
    """The name of the execution that drives the run."""
    definition: str | None = None
    """The version that the run is pinned to. None until its first execution pins it."""
    repinned: bool = False
    """Whether an operator has moved the run to another version."""
    moved_from: Sequence[str] = ()
    """The versions that it was moved away from, oldest first."""
    renames: Sequence[Sequence[str]] = ()
    """Pairs of a name in a version that the run was moved to, and the name under which its items are stored."""
    salt: str = ""
    """Tells this run from any other with the same business key. Empty in runs from before there were salts."""
    salted: bool = False
    """Whether its idempotency keys include the salt. Set by the runtime that pins it, as older ones ignore salts."""
    deadline: int | None = None
    pivot: str | None = None
    failure: Failure | None = None
    ended_at: int | None = None
    outcome: str | None = None
    output: str | None = None
    """The source of the run's output, as JSON."""
    stuck: Stuck | None = None
    episode: int = 0
    """How often the run has come unstuck. Each episode has its own attempts and its own dead letter."""
    owing: bool = False
    """A reply came after its step was compensated, so the compensation is owed again."""
    needs_lock: bool = False
    """A late reply has reopened the run, and another run may have taken the saga's lock since it closed."""
    recoveries: int = 0
    stalls: int = 0
    progress: str | None = None

    @property
    def closed(self) -> bool:
        return self.status in ("completed", "compensated")

    @property
    def is_rolling_back(self) -> bool:
        return self.status in ("compensating", "compensated")

    @property
    def is_unstarted(self) -> bool:
        """Whether it is as a client opened it, with no execution at work yet."""
        return self.definition is None and not self.recoveries and self.status in ("running", "committing")

    @property
    def finished(self) -> bool:
        return self.closed and not self.owing

    @property
    def key_salt(self) -> str:
        """The salt in the run's idempotency keys."""
        return self.salt if self.salted or self.definition is None else ""

    @property
    def state(self) -> str:
        """The status as users see it."""
        return "stuck" if self.stuck else self.status

    def after(self, event: RunEvent, **changes: Any) -> Self:
        """Return the header with the status that follows an event, and with these other changes."""
        return self.replace(status=next_run_status(self.status, event), **changes)

    def without_stuck_flag(self, **changes: Any) -> Self:
        return self.replace(stuck=None, episode=self.episode + bool(self.stuck), **changes)

    def place_in_index(self, saga: str) -> Item:
        shard = zlib.crc32(self.run.encode()) % SHARDS
        # A stuck run stays among the open ones until its dead letter is known to be sent.
        if self.stuck.sent if self.stuck else self.finished:
            return {"listed": list_name(saga, self.state, shard), "due": self.started_at}
        return {"listed": list_name(saga, "open", shard), "due": self.check_at}


RemarkKind = Literal["failed", "undo failed", "resolved", "late reply"]


class Remark(TypedDict):
    """Something that happened to a step, beyond its start and its end."""

    at: int
    kind: RemarkKind
    text: str


class Record(Stored):
    """One per step, and per item for a step in a `for_each`."""

    step: str
    status: StepStatus
    index: str = ""
    rank: int = 0
    """Its place in the compensation chain, counted from the end. 0 if it has no compensation."""
    lease: int = 0
    result: str | None = None
    failure: Failure | None = None
    uncertain: bool = False
    attempts: int = 0
    undos: int = 0
    tries: int = 0
    """Attempts, at the action or else at the compensation, that count against this episode's budget."""
    refusals: int = 0
    spent: bool = False
    """The last failure is not worth repeating in this episode."""
    episode: int = 0
    door: str | None = None
    """The next step, which may be claimed without a look at the header. Going back fences it."""
    started_at: int | None = None
    first_sent_at: int | None = None
    """When the idempotency key was sent anew, after earlier attempts that had no effect. Else see `started_at`."""
    ended_at: int | None = None
    undone_at: int | None = None
    remarks: Sequence[Remark] = ()
    secret: str | None = None
    reply_by: int | None = None
    reply_schema: str | None = None
    irreversible: bool = False
    """A callback step from the pivot on, whose effect nothing undoes, and which does not declare that harmless."""
    abandoned: bool = False
    """The enclosing attempt has taken another path, so the run will never take a reply to this step."""
    late: bool = False
    """Its `result` is a success that came after the step had stopped waiting."""

    @classmethod
    def unclaimed(cls, step: str, index: str = "") -> Self:
        """Return the record, not yet stored, of a step that has not begun."""
        return cls(step=step, index=index, status="released")

    def after(self, event: StepEvent, **changes: Any) -> Self:
        """Return the record with the status that follows an event, and with these other changes."""
        return self.replace(status=next_step_status(self.status, event), **changes)

    @property
    def name(self) -> str:
        return record_name(self.step, self.index)

    @property
    def owed(self) -> bool:
        """Whether going back must still compensate it."""
        return self.status == "undoing" or (self.rank > 0 and self.may_have_effect)

    @property
    def may_have_effect(self) -> bool:
        return self.status not in NO_EFFECT and self.status != "compensated"

    @property
    def is_placeholder(self) -> bool:
        """Whether it was written only to block a claim, for a step that has not begun."""
        return self.status in ("fenced", "released") and not self.attempts and not self.remarks

    def with_remark(self, remark: Remark, **changes: Any) -> Self:
        """With one more remark. Old failures make room; what people said is never dropped."""
        failures = [r for r in self.remarks if r["kind"].endswith("failed")]
        oldest = failures[0] if len(failures) >= _KEPT_FAILURES else None
        return self.replace(remarks=[*(r for r in self.remarks if r is not oldest), remark], **changes)


class ValueItem(Stored):
    """Something decided once, so that a replay goes the same way: a branch, a deadline, a reply, a lock."""

    value: str | None = None
    failure: Failure | None = None
    salt: str = ""
    """For events: the salt of their run."""


def run_id(key: str) -> str:
    """The business key itself, unless it is too long for a partition key."""
    data = key.encode()
    if len(data) <= _LONGEST_RUN_ID:
        return key
    return f"{key[:64]}~{hashlib.sha256(data).hexdigest()}"


def partition_of(saga: str, run: str) -> str:
    return f"{saga}#run#{run}"


def saga_and_run(partition: str) -> tuple[str, str]:
    saga, _, run = partition.partition("#run#")
    return saga, run


def list_name(saga: str, state: str, shard: int) -> str:
    return f"{saga}#{state}#{shard}"


# An index is "3#0#" for item 0 of a for_each inside item 3 of another, so that outer ones are prefixes.
def record_name(step: str, index: str) -> str:
    return f"step#{step}#{index}"


def mark_name(word: str, index: str, kind: str = "mark") -> str:
    return f"{kind}#{word}#{index}"


def finished_mark(loop: str) -> str:
    """Return the word under which a loop notes each finished item, if its body does not end with a step."""
    return f"{loop} finished"


def positions(index: str) -> tuple[int, ...]:
    return tuple(map(int, index.split("#")[:-1])) if index else ()


def outer(index: str, depth: int) -> str:
    return "".join(f"{part}#" for part in index.split("#")[:depth])
