"""Check: the local world, with a fault point at everything that AWS or another party could get wrong."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple, TypeVar

from stepsaga.asl import Execution, TaskError
from stepsaga.check import calls
from stepsaga.check.digest import digest
from stepsaga.check.evidence import Evidence, Reply
from stepsaga.check.kinds import START, Faults, Offer, detail_of, sort_of
from stepsaga.check.stage import CountingClock, Doing, Runaway, Stage
from stepsaga.check.store import DisturbedStore
from stepsaga.compiler.states import states_in
from stepsaga.errors import InvalidInput, Refused, UnknownRun
from stepsaga.local.dispatch import Dispatch
from stepsaga.local.faults import Fault
from stepsaga.local.release import Release
from stepsaga.local.runner import LocalRun
from stepsaga.local.stubs import Stub
from stepsaga.local.trace import Attempt
from stepsaga.local.world import World
from stepsaga.protocol.failure import label_of
from stepsaga.protocol.records import EVENT_PREFIX, FORMAT, HEADER, partition_of
from stepsaga.protocol.store import Item, Store, Unavailable
from stepsaga.runtime import outbox

T = TypeVar("T")

# Longer than any lease, so that the watchdog has finished the run by then.
_REDRIVE_AFTER = 6 * 3_600
# Before the watchdog has heard of the stop.
_AT_ONCE = 0.9
_MOST_IDLE_TICKS = 1_000


@cache
def _at_a_state(express: bool, may_cancel: bool, may_contend: bool) -> Offer:
    paired = ("SecondExecution", *["Cancel"] * may_cancel, *["Rival"] * may_contend)
    # A cancel that comes too late changes nothing.
    alone = ("Redeploy", *["Cancel"] * (not may_cancel))
    if express:
        return Offer(("Lost", *paired), alone)
    return Offer(("Stop", *paired), ("StopUnnoticed", "Lost", "Redrive", *alone), ("RedriveAtOnce",))


class Undisturbed(NamedTuple):
    """The sweep's own view of the journal."""

    store: Store
    now: Any
    token: Any
    salt: Any


class SweptWorld(World):
    clock: CountingClock

    def __init__(self, stubs: Mapping[str, Stub], seed: int | None) -> None:
        super().__init__(stubs, seed)
        self.clock = CountingClock(seed)
        self.executions: dict[Execution, tuple[Release, bool]] = {}
        """Those of the run under test, each with its release and whether it is an Express one."""
        self.rival: str | None = None
        self.unstable_events = False
        self.deliveries = 0
        self._idle_ticks = 0
        self._is_over = False
        self._watchers = 0
        """Threads of the watchdog's."""
        self._entered: set[tuple[Execution, str]] = set()
        self._unnoticed: set[Execution] = set()
        self._asked: set[str] = set()

    def arm(
        self,
        evidence: Evidence,
        key: str,
        faults: Faults,
        *,
        explores: bool,
        limit: float,
        redeploy: Callable[[], None],
    ) -> None:
        """`limit` is how many tasks the run may take before it counts as endless."""
        self.evidence, self.subject, self.key = evidence, evidence.subject, key
        self.stage = Stage(faults, self.clock, explores, self._is_crowded)
        self.undisturbed = Undisturbed(self.store, self.now, self.token, self.salt)
        partition = partition_of(self.subject.saga.name, key)
        self.store = self._disturbed = DisturbedStore(self.store, partition, self.stage, evidence)
        self._limit = limit
        self._redeploy = redeploy

    def salt(self, input_digest: str) -> str:
        # What `observe` returns may hold idempotency keys, so every scenario must have the same ones.
        return "check"

    def look_at(self, key: str) -> LocalRun:
        """Once time has run out, which ends an outage too."""
        self._disturbed.down_until = 0
        return LocalRun(self, key, [])

    def is_express(self, execution: Execution) -> bool:
        return self.executions[execution][1]

    def _running(self) -> int:
        return sum(execution.status == "RUNNING" for execution in self.executions)

    def _is_crowded(self) -> bool:
        return self.clock.under_way > 1 or self._running() > 1

    # What people and other services do. They keep trying while the journal is down.

    def insist(self, request: Callable[[], T]) -> T:
        doing, self.clock.doing = self.clock.doing, Doing()
        try:
            while True:
                with suppress(Unavailable):
                    return request()
                self.sleep(max(self._disturbed.down_until - self.clock.now, 1))
        finally:
            self.clock.doing = doing

    def begin(self) -> None:
        subject = self.subject
        if self.stage.meet("start", START, Offer((), ("StartDirectly",))):
            self.start_directly(self.key, self.key if subject.saga.key is None else "direct", subject.plain_input)
        else:
            self._start_by_client()

    def afterwards(self) -> None:
        """What may come when a run has ended, and must leave it as it is."""
        if self.evidence.endings and "stuck" not in self.evidence.items[HEADER] and not self._is_over:
            self._is_over = True
            rivals = ["Rival"] * (self.subject.rival_input is not None and self.rival is None)
            kind = self.stage.meet("end", "end", Offer((), ("Cancel", "StartAgain", *rivals)))
            if kind == "StartAgain":
                self._start_by_client()
                self.launch(self.latest, self.key, "again", {"stepsaga": FORMAT, "run": self.key})
            elif kind:
                self.clock.spawn(self.cancel if kind == "Cancel" else self._start_rival)
            self.run()

    def _start_by_client(self) -> None:
        self.insist(partial(self.client.start, self.subject.input, key=None if self.subject.saga.key else self.key))

    def cancel(self) -> None:
        with suppress(Refused, UnknownRun):
            self.insist(partial(self.client.cancel, self.key))
            self.evidence.cancelled = True

    def _start_rival(self) -> None:
        key = None if self.subject.saga.key else "rival"
        with suppress(InvalidInput):
            self.rival = self.insist(partial(self.client.start, self.subject.rival_input, key=key)).key

    def asked(self, run: str, attempt: Attempt) -> None:
        step, name = self.subject.steps[attempt.step], f"reply to {attempt.label}"
        if run == self.key and name not in self._asked:
            self._asked.add(name)
            named = [f"RejectReply({error})" for error in step.caught if error != "ReplyTimeout"]
            offer = Offer(("NoReply", "RejectReply", *named, "LateReply", "DuplicateReply"), ("EarlyReply",))
            if kind := self.stage.meet("reply", name, offer, "reply", attempt.step, attempt.index):
                self.stage.lasting["reply", name] = kind
        kind = self.stage.lasting.get(("reply", name), "") if run == self.key else ""
        answer = self.subject.reply(attempt.step, attempt.label)
        if sort_of(kind) == "RejectReply":
            answer = self.subject.error(step, detail_of(kind) or "Rejected")
        late = (step.node.reply_within or 0) + 3_600
        delays: dict[str, list[float]] = {
            "NoReply": [],
            "LateReply": [late],
            "DuplicateReply": [0.5, 0.5, late],
            "EarlyReply": [0],
        }
        for delay in delays.get(kind, [0.5]):
            self.clock.spawn(partial(self._reply, run, attempt, answer), delay)
        if kind == "EarlyReply":
            self.clock.sleep(0.1)

    def _reply(self, run: str, attempt: Attempt, answer: Any) -> None:
        at, success = self.evidence.next_moment(), not isinstance(answer, Exception)
        verb = self.client.reply if success else self.client.reject
        delivery = self.insist(partial(verb, attempt.reply_token, answer))
        if run == self.key:
            self.evidence.of(attempt.step, attempt.index).replies.append(Reply(at, success, delivery))

    # Step Functions, SQS and EventBridge.

    def launch(self, release: Release, run: str, name: str, input: Any, express: bool = False) -> Execution:
        execution = super().launch(release, run, name, input, express)
        if run == self.key:
            self.executions[execution] = release, express
        return execution

    def start(self, target: str, name: str, input: dict[str, Any]) -> None:
        self._start(partial(super().start, target, name, input), input, ("StartRefused", "StartReplyLost"))

    def start_express(self, name: str, input: dict[str, Any], *, wait: bool) -> None:
        self._start(partial(super().start_express, name, input, wait=wait), input, ("StartRefused", "StartTwice"))

    def _start(self, start: Callable[[], None], input: dict[str, Any], kinds: tuple[str, ...]) -> None:
        kind = self.stage.meet("launch", "StartExecution", Offer(kinds)) if input["run"] == self.key else None
        for _ in range({"StartRefused": 0, "StartTwice": 2}.get(kind or "", 1)):
            start()
        if kind in ("StartRefused", "StartReplyLost"):
            raise Unavailable("injected")

    def send_letter(self, queue: str, body: str) -> None:
        kind = self.stage.meet("letter", "dead letter", Offer(("LetterRefused", "LetterReplyLost", "QueueDown")))
        if kind == "QueueDown":
            self.stage.lasting["letter", ""] = kind
            self.clock.spawn(partial(self.stage.lasting.pop, ("letter", ""), None), _REDRIVE_AFTER)
        if kind != "LetterRefused" and ("letter", "") not in self.stage.lasting:
            super().send_letter(queue, body)
            if kind is None:
                return
        raise Unavailable("injected")

    def on_end(self, run: str, execution: Execution) -> None:
        if execution not in self._unnoticed:
            threads = self.clock.threads
            super().on_end(run, execution)
            self._watchers += self.clock.threads - threads

    def _notify(self, detail: dict[str, Any]) -> None:
        super()._notify(detail)
        self._watchers -= 1

    def on_change(self, partition: str, name: str, old: Item | None, new: Item) -> None:
        super().on_change(partition, name, old, new)
        if name.startswith(EVENT_PREFIX):
            # The relay may be given one change twice, and consumers tell the repeat by its id.
            first, again = (list(outbox.events_of(partition, name, old, new)) for _ in range(2))
            self.unstable_events |= first != again

    def _sweep(self) -> None:
        self._idle_ticks += not self._running() and self.rival is None and self.clock.now > self._disturbed.down_until
        if self._idle_ticks > _MOST_IDLE_TICKS:
            raise Runaway
        self._watchers += 1
        super()._sweep()
        self._watchers -= 1

    def on_state(self, run: str, execution: Execution, state: str) -> None:
        super().on_state(run, execution, state)
        if run == self.key and self.stage.is_listening:
            self._entered.add((execution, state))
            if state in _waits(self.executions[execution][0]):
                self._at_state(execution, state, "", ())

    def fault(self, dispatch: Dispatch, on_delivery: bool) -> Fault | None:
        if not on_delivery:
            return calls.at_call(self, dispatch)
        self.clock.doing = Doing(dispatch)
        self.deliveries += 1
        if self.deliveries > self._limit:
            raise Runaway
        if dispatch.run != self.key or not (self.stage.is_listening or self.stage.lasting):
            return None
        execution = dispatch.execution.top
        if (execution, dispatch.state) in self._entered:
            self._entered.remove((execution, dispatch.state))
            if self.stage.exploring and self.subject.wants_digests:
                self._leave_digest(dispatch)
        if self._at_state(execution, dispatch.state, calls.step_of(dispatch), dispatch.index):
            raise TaskError("States.Aborted")  # Nobody hears this: the execution ended before it sent the call.
        return calls.at_delivery(self, dispatch)

    def _leave_digest(self, dispatch: Dispatch) -> None:
        execution = dispatch.execution
        drives = self.evidence.items.get(HEADER, {}).get("execution") == execution.name
        # The watchdog has nothing to do about a run whose driver is at work.
        is_alone = self.clock.threads - self._watchers * drives == 1 and self._running() == 1
        is_calm = is_alone and self._disturbed.down_until <= self.clock.now and not self.stage.latency
        if is_calm and dispatch.state in dispatch.release.compiled.definition["States"]:
            given = execution.task_input if dispatch.is_external else dispatch.arguments["Payload"]["state"]
            express_time = self.now() if self.is_express(execution) else None
            more = dispatch.state, drives, execution.redrive_count, self.rival, len(self.releases), express_time
            self.stage.trail.append(digest(self.evidence, self.now(), given, self.stage.lasting, more))

    def _at_state(self, execution: Execution, state: str, step: str, index: tuple[int, ...]) -> bool:
        """Returns whether the execution was ended."""
        release, express = self.executions[execution]
        may_cancel = self.evidence.items.get(HEADER, {}).get("status", "running") in ("running", "committing")
        offer = _at_a_state(express, may_cancel, self.subject.rival_input is not None and self.rival is None)
        kind = self.stage.meet("state", f"state {label_of(state, index)}", offer, "state", step, index)
        match kind:
            case "Stop" | "StopUnnoticed" | "Redrive" | "RedriveAtOnce":
                if kind == "StopUnnoticed":
                    self._unnoticed.add(execution)
                execution.stop()
                if kind.startswith("Redrive"):
                    self.clock.spawn(partial(_redrive, execution), _REDRIVE_AFTER if kind == "Redrive" else _AT_ONCE)
                return True
            case "Lost" | "Redeploy":
                if kind == "Redeploy":
                    self._redeploy()
                execution.time_out()
                return True
            case "Cancel" if state in _waits(release):
                self.clock.spawn(self.cancel)
            case "Cancel":
                self.cancel()
            case "SecondExecution":
                given = execution.input
                is_envelope = isinstance(given, dict) and "stepsaga" in given
                given = given if is_envelope or self.subject.saga.key else {"stepsaga": FORMAT, "run": self.key}
                name = execution.name if express else f"second-{len(self.executions)}"
                self.launch(release, self.key, name, given, express)
            case "Rival":
                self.clock.spawn(self._start_rival)
        return False


def _redrive(execution: Execution) -> None:
    if execution.redrivable:
        execution.redrive()


@lru_cache(maxsize=8)
def _waits(release: Release) -> frozenset[str]:
    """The Wait states. Others that are not tasks take no time, so a fault there is one at the next task."""
    return frozenset(name for name, state in states_in(release.compiled.definition) if state["Type"] == "Wait")
