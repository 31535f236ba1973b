"""Check: what one run was seen to do, from which the oracle judges it.

Many things share an instant on the virtual clock, so order is given by moments: places in one sequence, from 1.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from stepsaga.errors import TryLater
from stepsaga.journal.inbox import SIGNAL_PREFIX
from stepsaga.language.context import Context
from stepsaga.local.trace import Attempt, SentReply
from stepsaga.local.traits import SagaTraits, StepTraits
from stepsaga.protocol.failure import label_of
from stepsaga.protocol.store import Item, Write
from stepsaga.protocol.table_keys import HEADER, positions
from stepsaga.protocol.wire import DEADLINE, kept_name


@dataclass(eq=False)
class Call:
    """One time that a user's function or a stub really ran. Under a fault, an attempt may have none, or two."""

    attempt: Attempt
    at: int
    release: str
    """The version of the state machine that made the call."""
    failure: Literal["rejected", "failed"] | None = None
    """How the function itself failed, or DynamoDB for its writes. An injected fault never counts."""
    error: str = ""
    """The name of the error that the function itself raised, or that its reply stands for."""
    recorded: int = 0
    """The moment at which its success was stored, or 0."""
    commits: int = 0
    """How often its `ctx.write`s were applied."""
    is_ours: bool = True
    """Whether it belongs to the run that is judged, and not to a rival or a second run."""

    @cached_property
    def context(self) -> Context:
        return self.attempt.context

    @property
    def rejected(self) -> bool:
        return self.failure == "rejected"

    @property
    def postponed(self) -> bool:
        return isinstance(self.attempt.error, TryLater)

    @property
    def succeeded(self) -> bool:
        return self.failure is None and (self.commits > 0 or not self.context.writes)


@dataclass(eq=False)
class Instance:
    """One step, or one item of a step."""

    step: StepTraits
    index: tuple[int, ...]
    actions: list[Call] = field(default_factory=list)
    undos: list[Call] = field(default_factory=list)
    strays: list[Call] = field(default_factory=list)
    """The calls that came after the run had stopped waiting. No promise covers them, and only their effects count."""
    replies: list[SentReply] = field(default_factory=list)
    stored: dict[str, int] = field(default_factory=dict)
    """The moment at which its record first had each status."""
    status: str = ""
    has_result: bool = False
    has_late_result: bool = False
    """Whether its record notes a success, such as the answer to a task token, that a rollback did not wait for."""
    resolved: bool = False
    undone_by_hand: bool = False
    """Whether the operator has undone a late success that has no compensation."""

    @property
    def label(self) -> str:
        return label_of(self.step.node.name, self.index)

    @property
    def effects(self) -> list[Call]:
        """The calls of its action that may have changed something."""
        if self.step.exactly_once:
            return [call for call in self.actions if call.recorded or call.commits]
        # Where nothing could undo them, a rejection speaks for the calls before it that raised TryLater.
        rejections = () if self.step.can_be_undone else (call.at for call in self.actions if call.rejected)
        rejected_at = max(rejections, default=0)
        return [call for call in self.actions if not call.rejected and not (call.postponed and call.at < rejected_at)]

    @property
    def pinned_calls(self) -> list[Call]:
        """The calls that must come from the run's pinned version. An exactly-once call counts only if it commits."""
        return [*(self.effects if self.step.exactly_once else self.actions), *self.undos]

    @property
    def has_effect(self) -> bool:
        """Whether its action may have changed something, and was not a request that was rejected in time."""
        answers = [reply.success for reply in self.replies if reply.delivery != "late"]
        return bool(self.effects) and (any(answers) or not answers)

    @property
    def succeeded_late(self) -> bool:
        return any(reply.success and reply.delivery == "late" for reply in self.replies)

    @property
    def needs_undo(self) -> bool:
        undo = self.step.node.compensation
        is_excused = undo and undo.outcomes and undo.outcomes.needs_result and not self.has_result
        return undo is not None and self.has_effect and not is_excused

    @property
    def done_at(self) -> int:
        """The moment at which its action first succeeded, or 0."""
        if self.step.node.reply_within:
            return next((reply.at for reply in self.replies if reply.success), 0)
        # A call that raised may still have had its effect, and a probe then finds it.
        probed = self.step.node.probe is not None
        return next((c.at for c in self.effects if c.succeeded or (probed and not c.postponed)), 0)

    @property
    def undone_at(self) -> int:
        """The moment at which its compensation first succeeded, or 0."""
        return next((call.at for call in self.undos if call.succeeded), 0)


class Evidence:
    """The calls, replies and writes of one run.

    Args:
        traits: What the description says about the saga.
        next_moment: Returns the next number of the runner's sequence.
        on_effect: Called whenever a call may have changed the user's data.
    """

    def __init__(
        self, traits: SagaTraits, next_moment: Callable[[], int], on_effect: Callable[[Call | None], None]
    ) -> None:
        self.traits = traits
        self.on_effect = on_effect
        self.next_moment = next_moment
        self.instances: dict[tuple[str, tuple[int, ...]], Instance] = {}
        self.calls: list[Call] = []
        self.rival_calls: list[Call] = []
        self.items: dict[str, Item] = {}
        """The run's partition, rebuilt from the writes that were applied."""
        self.decisions: dict[str, Any] = {}
        """Each decision as it was first written, such as the branch of a `when` or the number of a loop's items."""
        self.endings: dict[str, int] = {}
        """The moment at which the header first had each closed status."""
        self.claimed_while_stuck: list[str] = []
        """The steps that were claimed between a dead letter and the resume."""
        self.signals_missed: list[str] = []
        """Each `receive` that timed out while the run held its signal, or that took one that the run did not hold."""
        self._signal_of = {
            name: node.signal
            for node in traits.receives.values()
            for name in (node.name, kept_name(DEADLINE, node.name))
        }
        self._signals_held: Counter[str | None] = Counter()
        self._is_reported_stuck = False
        self.cancelled = False
        self.healed = 0
        """The moment at which the run was last healed, or 0."""

    def of(self, step: str, index: tuple[int, ...]) -> Instance:
        key = step, index
        return self.instances.get(key) or self.instances.setdefault(key, Instance(self.traits.steps[step], index))

    def _note_claim_while_stuck(self, name: str, item: Item) -> None:
        before = self.items.get(name, {})
        if any(item.get(count, 0) > before.get(count, 0) for count in ("attempts", "undos", "lease")):
            self.claimed_while_stuck.append(item["step"])

    def _count_signals(self, name: str, item: Item) -> None:
        kind, _, rest = name.partition("#")
        subject, held = rest.partition("#")[0], self._signals_held
        if name.startswith(SIGNAL_PREFIX):
            held[subject] += (name not in self.items) - ("failure" in item)
        elif kind == "mark" and (signal := self._signal_of.get(subject)):
            is_taken, is_timeout = item.get("value") == "0", item.get("value") == "1" or "failure" in item
            if (is_taken and not held[signal]) or (is_timeout and held[signal]):
                self.signals_missed.append(subject)
            held[signal] -= is_taken

    def called(self, call: Call) -> None:
        instance = self.of(call.attempt.step, call.attempt.index)
        (instance.actions if call.attempt.role == "action" else instance.undos).append(call)
        self.calls.append(call)

    def replied(self, replies: Iterable[SentReply]) -> None:
        for reply in replies:
            self.of(reply.attempt.step, reply.attempt.index).replies.append(reply)

    def written(self, writes: Sequence[Write], effects: Sequence[Item], call: Call | None) -> None:
        """Note a write that was applied. `call` is the last call that the writing invocation made."""
        now = self.next_moment()
        if call and effects:
            call.commits += 1
        for name, _, item in writes:
            if item is None:
                continue
            is_record = name.startswith("step#")
            if is_record and self._is_reported_stuck:
                self._note_claim_while_stuck(name, item)
            if self._signal_of:
                self._count_signals(name, item)
            self.items[name] = item
            if is_record:
                instance = self.of(item["step"], positions(item.get("index", "")))
                instance.status = item["status"]
                instance.has_result = "result" in item
                instance.has_late_result |= "late" in item
                instance.stored.setdefault(instance.status, now)
                if call and item["status"] in ("done", "waiting", "compensated"):
                    call.recorded = now
            elif name.startswith("mark#"):
                self.decisions.setdefault(name, item.get("value"))
            elif name == HEADER:
                self._is_reported_stuck = "stuck" in item and bool(item["stuck"].get("sent"))
                if item["status"] in ("completed", "compensated"):
                    self.endings.setdefault(item["status"], now)
