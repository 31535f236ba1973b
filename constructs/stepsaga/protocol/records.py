"""Protocol: the items of the progress table. Users keep them, so every later release must read them.

docs/formats.md describes the table. The attribute names here are the stored names, and cannot change.

Times are milliseconds since the epoch. A stored value is JSON text, or a reference to it: `s3:` and the key of an
object, or `item:` and the sort key of an item in the same partition.
"""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self, TypedDict, dataclass_transform

from pydantic import BaseModel, ConfigDict

from stepsaga.errors import SagaError
from stepsaga.protocol.codec import EMPTY
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.keys import numbered_id
from stepsaga.protocol.store import Item
from stepsaga.protocol.table_keys import SHARDS, list_name, record_name
from stepsaga.protocol.transitions import NO_EFFECT as NO_EFFECT
from stepsaga.protocol.transitions import RunEvent, RunStatus, StepEvent, StepStatus, next_run_status, next_step_status

FORMAT = 1
_KEPT_FAILURES = 10


def check_format(found: object, what: str) -> None:
    """Raise if `found`, the format of a stored item or a dead letter, is not the one that this release reads."""
    if found != FORMAT:
        raise SagaError(f"{what} has format {found!r}, and this stepsaga reads format {FORMAT}; upgrade it")


class Stuck(BaseModel):
    """Why and since when a run is stuck, and whether its dead letter is known to have been sent."""

    model_config = ConfigDict(defer_build=True)

    failure: Failure
    at: int
    sent: bool = False


@dataclass_transform(kw_only_default=True)
class _Fields:
    """An item's attributes. Every default is falsy, stays on the class, and is not stored.

    This is not a pydantic model, because a local run copies dozens of items and that took a fifth of its time.
    Attributes that it does not know are kept, since a run's pinned code rewrites items that a newer client wrote.
    """

    _has_default: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls) -> None:
        cls._has_default = frozenset(dir(cls))

    def __init__(self, **fields: Any) -> None:
        self.__dict__ = fields

    @classmethod
    def parse(cls, item: Item) -> Self:
        if item.get("format") != FORMAT:
            check_format(item.get("format"), "a journal item")
        stored = object.__new__(cls)
        stored.__dict__ = item.copy()
        if "failure" in item:
            stored.__dict__["failure"] = Failure.model_validate(item["failure"])
        if "stuck" in item:
            stored.__dict__["stuck"] = Stuck.model_validate(item["stuck"])
        return stored

    def item(self) -> Item:
        item, has_default = self.__dict__.copy(), self._has_default
        for name, value in self.__dict__.items():
            if not value and name in has_default:
                del item[name]
        if "failure" in item:
            item["failure"] = item["failure"].model_dump(mode="json", exclude_defaults=True)
        if "stuck" in item:
            item["stuck"] = item["stuck"].model_dump(mode="json", exclude_defaults=True)
        item["format"] = FORMAT
        return item

    def replace(self, **changes: Any) -> Self:
        return self._with(changes)

    def _with(self, changes: dict[str, Any]) -> Self:
        changed = object.__new__(type(self))
        changed.__dict__ = self.__dict__ | changes
        return changed


class Stored(_Fields):
    """An item of the progress table."""

    v: str | None = None
    """The version, which is unique to the write that stored the item. None until it is stored."""


class Header(Stored):
    """The one item that says where a run as a whole stands. `protocol.transitions` has its changes of status."""

    run: str
    status: RunStatus
    input: str
    sent_input: str | None = None
    """The input as its caller sent it, if an external call is sent that and it is not `input` less the defaults."""
    digests: Sequence[str]
    """Hashes of the input as given and as validated. A start that matches one of them is a duplicate."""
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
    search: Sequence[str] = ()
    """A hash for each field of the input under which the run can be found. See `journal.search`."""
    erased_at: int | None = None
    """Set in the tombstone that takes the place of an erased run's header. See `journal.tombstones`."""
    deadline: int | None = None
    pivot: str | None = None
    """The sort key of the pivot's record, once that has been claimed."""
    first_step: str | None = None
    """A next-step hint: the stored name of the first step, if that may be claimed without a look at the header."""
    failure: Failure | None = None
    """Why the run rolled back."""
    ended_at: int | None = None
    outcome: str | None = None
    output: str | None = None
    """The source of the run's output, as JSON."""
    stuck: Stuck | None = None
    episode: int = 0
    """How often the run has been resumed or cancelled while stuck. Each episode has its own attempts and letter."""
    owing: int = 0
    """How many late successes may be owed a compensation, so that the run is not finished even when it has had its
    ending. It is true, and no number, if an older release has stored one of them. See `journal.late`."""
    lates: int = 0
    """How many notes of late successes the run has."""
    only_late: bool = False
    """The rollback has compensated everything but late successes."""
    gates: int = 0
    """How many gates the claims in its loops are spread over. See `journal.gates`."""
    needs_lock: bool = False
    """The run may not hold the saga's lock, because a late reply has reopened it or an operator has moved it."""
    recoveries: int = 0
    """How many executions have been started after the first."""
    parked_after: int = 0
    """How many executions the run had had when it was last parked. See `is_parked`."""
    wakes: int = 0
    """How many replies and signals have come while it was not parked. An execution that misses one may not park it."""
    stalls: int = 0
    """How many of the watchdog's recoveries in a row have changed nothing."""
    progress: str | None = None
    """A hash of the run's records at the last recovery, by which the watchdog notices a stall."""
    seal: str | None = None
    """A hash of the header as a client first stored it, by which an execution tells a forged one in its input."""
    metadata: str | None = None
    """What the start was given besides the input, such as a trace context, as the JSON text of an object."""
    latest: int = 0
    """In the first run under a business key, the number of the last that `again=True` has set out to begin."""
    abandoned: str | None = None
    """The operator's note. An abandoned run is also stuck, which is what keeps it from starting a call."""

    @property
    def closed(self) -> bool:
        """Whether the run has had its ending. A late reply may still make it owe a compensation."""
        return self.status in ("completed", "compensated")

    @property
    def is_rolling_back(self) -> bool:
        return self.status in ("compensating", "compensated")

    @property
    def is_unstarted(self) -> bool:
        """Whether the header is as a client wrote it, with no execution at work yet."""
        return self.definition is None and not self.recoveries and self.status in ("running", "committing")

    @property
    def is_parked(self) -> bool:
        """Whether the run is waiting with no execution, until `check_at` or until it is woken or recovered."""
        return self.parked_after == self.recoveries + 1 and not self.stuck and not self.finished

    @property
    def finished(self) -> bool:
        """Whether the run has had its ending and owes nothing."""
        return not self.owing and self.closed

    @property
    def is_abandoned(self) -> bool:
        """Whether an operator has ended the run for good. It is not `finished`, since it keeps what it owed."""
        return self.stuck is not None and self.abandoned is not None

    @property
    def short_id(self) -> str:
        """What names this run to a client: the business key, or a numbered id if the key has several runs."""
        return numbered_id(self.run, 1) if self.latest else self.run

    @property
    def key_salt(self) -> str:
        """The salt in the run's idempotency keys."""
        return self.salt if self.salted or self.definition is None else ""

    @property
    def state(self) -> str:
        """The status as users see it."""
        if self.stuck:
            return "abandoned" if self.is_abandoned else "stuck"
        return self.status

    def after(self, event: RunEvent, **changes: Any) -> Self:
        """Return the header with the status that follows an event, and with these other changes."""
        changes["status"] = next_run_status(self.status, event)
        return self._with(changes)

    def without_stuck_flag(self, **changes: Any) -> Self:
        """Return the header of the run set going again. If it was stuck, this begins a new episode."""
        return self.replace(stuck=None, episode=self.episode + bool(self.stuck), **changes)

    def place_in_index(self, saga: str) -> Item:
        """Return the attributes that put the header in the table's index."""
        shard = zlib.crc32(self.run.encode()) % SHARDS
        # A stuck run stays among the open ones until its dead letter is known to be sent.
        if self.stuck.sent if self.stuck else self.finished:
            return {"listed": list_name(saga, self.state, shard), "due": self.started_at}
        return {"listed": list_name(saga, "open", shard), "due": self.check_at}


RemarkKind = Literal["failed", "undo failed", "resolved", "late reply", "undo skipped"]


class Remark(TypedDict):
    """Something that happened to a step, beyond its start and its end."""

    at: int
    kind: RemarkKind
    text: str


class Record(Stored):
    """Where one step stands, or one item of a step in a loop. `protocol.transitions` has its changes of status."""

    step: str
    status: StepStatus
    index: str = ""
    rank: int = 0
    """Its place in the compensation chain, counted from the end. 0 if it has no compensation."""
    lease: int = 0
    """Until when the attempt that claimed it may be running."""
    result: str | None = None
    failure: Failure | None = None
    uncertain: bool = False
    """Whether an attempt before the present one may have had an effect."""
    attempts: int = 0
    undos: int = 0
    """How often its compensation has been claimed."""
    tries: int = 0
    """Attempts, at the action or else at the compensation, that count against this episode's budget."""
    refusals: int = 0
    """Throttled or delayed external calls in this episode, which did not count as attempts."""
    polls: int = 0
    """How often the action or the compensation has raised TryLater."""
    retry_at: int | None = None
    """When the call that has just raised TryLater is to be made again."""
    give_up_at: int | None = None
    """When that call fails, if it is still raising TryLater in this episode."""
    safe_to_repeat: bool = False
    """The last failure allows another attempt even at an external call that is not idempotent."""
    claimant: str | None = None
    """For a direct call: a hash that tells which visit to which state made the claim."""
    recoveries: int = 0
    """For a direct call: the header's `recoveries` when it was claimed."""
    spent: bool = False
    """The last failure is not worth repeating in this episode."""
    episode: int = 0
    door: str | None = None
    """The stored name of the next-step hint. See `next_step`."""
    started_at: int | None = None
    first_sent_at: int | None = None
    """When the idempotency key was sent anew, after earlier attempts that had no effect. Else see `started_at`."""
    ended_at: int | None = None
    undone_at: int | None = None
    remarks: Sequence[Remark] = ()
    secret: str | None = None
    """For a callback step: the part of its reply token that cannot be guessed."""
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
        changes["status"] = next_step_status(self.status, event)
        if self.retry_at:
            changes.setdefault("retry_at", None)
        return self._with(changes)

    @property
    def name(self) -> str:
        """The record's sort key."""
        return record_name(self.step, self.index)

    @property
    def next_step(self) -> str | None:
        """The step that follows this one, and that may be claimed without a look at the header."""
        return self.door

    @property
    def owed(self) -> bool:
        """Whether a rollback must still compensate the step."""
        return self.status == "undoing" or (self.rank > 0 and self.may_have_effect)

    @property
    def may_have_effect(self) -> bool:
        """Whether the action may have had an effect that has not been compensated."""
        return self.status not in NO_EFFECT and self.status != "compensated"

    @property
    def is_placeholder(self) -> bool:
        """Whether it was written only to block a claim, for a step that has not begun."""
        return self.status in ("fenced", "released") and not self.attempts and not self.remarks

    @property
    def was_undo_skipped(self) -> bool:
        """Whether the step counts as compensated although its compensation was not called."""
        if not self.remarks:
            return False
        return any(remark["kind"] == "undo skipped" and remark["at"] == self.undone_at for remark in self.remarks)

    def with_remark(self, remark: Remark, **changes: Any) -> Self:
        """Return the record with one more remark. Old failures make room, and an operator's note stays."""
        failures = [r for r in self.remarks if r["kind"].endswith("failed")]
        oldest = failures[0] if len(failures) >= _KEPT_FAILURES else None
        return self.replace(remarks=[*(r for r in self.remarks if r is not oldest), remark], **changes)


class ValueItem(Stored):
    """An item that holds one value: a decision, a reply, a call's events or a lock's holder.

    A decision, such as the branch that a `when` took, is stored once, so that a replay goes the same way.
    """

    value: str | None = None
    failure: Failure | None = None
    salt: str = ""
    """For events: the salt of their run."""
    episode: int = 0
    """For the deadline of a `receive`: the episode in which it ran out."""


class Listener(Stored):
    """The task tokens that wait for one answer. A duplicate execution has a token too, and any one may be stopped."""

    value: str = ""
    """The latest token."""
    execution: str = ""
    """The execution that it belongs to."""
    others: Sequence[Sequence[str]] = ()
    """Pairs of another execution and its latest token."""

    @property
    def task_tokens(self) -> list[str]:
        return [self.value, *(token for _, token in self.others)]


class Inbox(Stored):
    """The signals of one type that a run holds. Every sender and every `receive` that decides rewrites it."""

    pending: Sequence[str] = ()
    """The ids of the signals that no `receive` has taken, oldest first."""
    listeners: Sequence[str] = ()
    """The sort keys of the task tokens of the `receive`s that are waiting."""
    watchers: Mapping[str, bool] = EMPTY
    """The same for each waiting step that this signal interrupts, with whether a `receive` has since taken one."""


class SignalItem(Stored):
    """A signal that a run has accepted. It stays once it is taken, so that a repeat is known as one."""

    value: str
    sent_at: int
    taken_at: int | None = None
    failure: Failure | None = None
    """Why the `receive` passed it over: the sender checked it by its schema, and it does not fit the model."""
