"""Check: the journal's store, with faults at its writes and, on demand, a latency that mixes up racing calls."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial

from stepsaga.check.evidence import Call, Evidence
from stepsaga.check.kinds import Offer
from stepsaga.check.stage import Stage
from stepsaga.errors import Rejected
from stepsaga.local.faults import Crash
from stepsaga.protocol.failure import label_of
from stepsaga.protocol.records import HEADER
from stepsaga.protocol.store import Conflict, EffectRefused, Entry, Item, Store, Unavailable, Window, Write

# Longer than the retriers of any state keep trying.
_LONG_OUTAGE = 7_200
_LATE = 3_600
# A few of these outlast a call of a user's function, and most are far shorter.
_LONGEST_LATENCY = 0.04
_ABSORBED = ("WriteRefused", "WriteReplyLost")


@cache
def _offer(in_invocation: bool, is_call_record: bool, crowded: bool) -> Offer:
    # With nothing else under way, the retry that follows a refusal or a lost reply leaves no trace of it.
    paired, alone = (("WriteReplyLost", "SlowWrite"), ("WriteRefused",)) if crowded else ((), _ABSORBED)
    if not in_invocation:
        return Offer((*paired, "Outage"), alone)
    rare = ("CrashBeforeWrite", "LateWrite", "LongOutage")
    # Around a step's own record, these leave what CrashBeforeEffect, CrashAfterEffect, LostReply or Throttle does.
    midway = ("Outage", "CrashAfterWrite")
    return Offer(paired, alone + midway, rare) if is_call_record else Offer(paired + midway, alone, rare)


class DisturbedStore:
    def __init__(self, inner: Store, partition: str, stage: Stage, evidence: Evidence) -> None:
        self.inner = inner
        self.down_until = 0.0
        self._partition = partition
        self._stage = stage
        self._clock = stage.clock
        self._evidence = evidence
        self._struck: dict[str, str | None] = {}
        """By version, which a write's retries share."""

    def _reach(self) -> None:
        if self._stage.latency and self._clock.inside:
            self._clock.sleep(self._stage.latency.random() ** 4 * _LONGEST_LATENCY)
        if self._clock.now < self.down_until:
            raise Unavailable("injected outage")

    def read(self, keys: Sequence[tuple[str, str]]) -> list[Item | None]:
        self._reach()
        return self.inner.read(keys)

    def query(self, partition: str, prefix: str) -> dict[str, Item]:
        self._reach()
        return self.inner.query(partition, prefix)

    def listed(self, window: Window) -> list[Entry]:
        self._reach()
        return self.inner.listed(window)

    def put_blob(self, key: str, text: str) -> None:
        self._reach()
        self.inner.put_blob(key, text)

    def get_blob(self, key: str) -> str:
        self._reach()
        return self.inner.get_blob(key)

    def write(self, partition: str, writes: Sequence[Write], effects: Sequence[Item] = ()) -> None:
        self._reach()
        dispatch, call = self._clock.doing
        apply = partial(self._apply, partition, writes, effects, call)
        name, item = next(((w.name, w.item) for w in writes if w.item), ("", None))
        if item is None or (partition != self._partition and name != "lock") or (self._clock.inside and self._rivals):
            return apply()
        if item["v"] in self._struck:
            kind = "Outage" if self._struck[item["v"]] == "Outage" else None
        elif self._stage.is_listening:
            kind = self._struck[item["v"]] = self._meet(name, item, dispatch is not None)
        else:
            kind = None

        match kind:
            case None:
                return apply()
            case "SlowWrite":
                self._clock.sleep(min(3, dispatch.time_left / 4) if dispatch else 3)
                return apply()
            case "WriteReplyLost" | "CrashAfterWrite":
                _unheard(apply)
            case "LateWrite":
                self._clock.spawn(partial(_unheard, apply), _LATE)
            case "LongOutage":
                self.down_until = self._clock.now + _LONG_OUTAGE
        raise Crash if kind in ("CrashBeforeWrite", "CrashAfterWrite", "LateWrite") else Unavailable("injected")

    @property
    def _rivals(self) -> bool:
        """Whether this is an invocation of the other run that wants the lock."""
        dispatch = self._clock.doing.dispatch
        return dispatch is not None and not self._partition.endswith(f"#run#{dispatch.run}")

    def _meet(self, name: str, item: Item, in_invocation: bool) -> str | None:
        kind, *parts = name.split("#")
        start = next((i for i, part in enumerate(parts) if not part.isdigit()), len(parts))
        word, index = "".join(parts[start : start + 1]), tuple(map(int, parts[start + 1 : -1]))
        if kind == "step":
            word = item["step"]
            what = f"{label_of(word, index)} {item['status']}"
        elif name == HEADER:
            what = f"header {'stuck' if 'stuck' in item else item['status']}"
        else:
            # The last number of a chunk of items is its own, and not that of an item.
            index = index[:-1] if kind == "items" else index
            what = f"{kind} {label_of(word, index)}".strip()
        is_call_record = in_invocation and kind == "step" and item["status"] != "fenced"
        offer = _offer(in_invocation, is_call_record, self._clock.inside and self._stage.is_crowded())
        step = word if word in self._evidence.subject.steps else ""
        label = f"write {what}" if in_invocation else f"outside write {what}"
        return self._stage.meet("write", label, offer, "journal", step, index)

    def _apply(self, partition: str, writes: Sequence[Write], effects: Sequence[Item], call: Call | None) -> None:
        try:
            self.inner.write(partition, writes, effects)
        except EffectRefused as refused:
            if call:
                known = refused.position is not None
                call.raised = call.context.writes[refused.position or 0].otherwise if known else refused
                call.failed, call.rejected = True, isinstance(call.raised, Rejected)
            raise
        if partition == self._partition:
            self._evidence.written(writes, effects, call)
        elif call and any(write.item and write.item.get("status") == "done" for write in writes):
            call.recorded = self._evidence.next_moment()
        if effects:
            self._evidence.on_effect(call)


def _unheard(apply: partial[None]) -> None:
    with suppress(Conflict, EffectRefused):
        apply()
