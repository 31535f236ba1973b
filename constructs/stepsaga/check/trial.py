"""Check: one scenario, run to its end, healed if it gets stuck, and judged by the promises."""

import inspect
import math
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from greenlet import greenlet

from stepsaga.check import operator, oracle, timeline
from stepsaga.check.evidence import Call, Evidence
from stepsaga.check.findings import Finding
from stepsaga.check.kinds import START, Faults, Point, detail_of, id_of, sort_of
from stepsaga.check.observation import Observation, Part, differences, parts_of
from stepsaga.check.report import Seen
from stepsaga.check.stage import Runaway
from stepsaga.check.subject import Subject
from stepsaga.check.world import SweptWorld
from stepsaga.errors import Refused, SagaError, UnknownRun
from stepsaga.local.runner import LocalRun, LocalRunner
from stepsaga.protocol.records import HEADER
from stepsaga.runtime.code import finished


class SweptRunner(LocalRunner):
    world_class = SweptWorld


@dataclass
class Trial:
    faults: Faults = ()
    unfired: Faults = ()
    status: str = "unfinished"
    healed: str | None = None
    finding: Finding | None = None
    attempts: tuple[Seen, ...] = ()
    moments: tuple[tuple[float, str], ...] = ()
    """What the timeline shows besides the attempts."""
    trail: list[Point | bytes] = field(default_factory=list)
    tasks: int = 0
    error: str | None = None
    """Why the run went back."""
    course: object = None
    """Equal for two completed runs that should leave the same behind."""
    lasting: frozenset[str] = frozenset()
    """The steps given up whose effects stay: those with no compensation, and requests that were answered "no"."""
    before: Observation | None = None
    after: Observation | None = None
    changes: list[tuple[Call, list[Part]]] = field(default_factory=list)
    """If the trial spied: which call changed which parts of the observation."""

    @property
    def ending(self) -> str:
        return self.healed or self.status


class Running:
    """`explores` keeps the points that the run passes. `spies` observes after every call."""

    def __init__(self, subject: Subject, key: str, faults: Faults, explores: bool, spies: bool) -> None:
        self._subject = subject
        self._key = key
        self._faults = faults
        self._explores = explores
        self._spies = spies
        self._trial = Trial()
        self._seen: Observation = {}
        self._moments: list[tuple[float, str]] = []

    def run(self, limit: float = math.inf) -> Trial:
        subject, trial = self._subject, self._trial
        seeds = [detail_of(f.kind) for f in self._faults if f.at == START and sort_of(f.kind) == "Shuffle"]
        seed = int(seeds[0]) if seeds and seeds[0].isdigit() else None
        with SweptRunner(subject.target, seed=seed, **subject.runner_options) as runner:
            world = runner.world
            assert isinstance(world, SweptWorld)
            if subject.setup:
                subject.setup()
            if subject.observe and (self._spies or not self._faults):
                trial.before = self._seen = parts_of(subject.observe())
            evidence, began = Evidence(subject, self._spy), world.clock.now
            redeploy = partial(runner.deploy, subject.target)
            world.arm(evidence, self._key, self._faults, explores=self._explores, limit=limit, redeploy=redeploy)
            attempts = world.trace(self._key).attempts
            run = self._judged(world)
            if run and not trial.finding and not world.stage.unfired and world.rival is None:
                trial.after = parts_of(subject.observe()) if subject.observe else None
                trial.finding = self._invariant(run)
            fired = world.stage.fired
            trial.faults, trial.unfired = tuple(fault for _, fault in fired), world.stage.unfired
            trial.trail, trial.tasks = world.stage.trail, world.deliveries
            trial.attempts = tuple(timeline.seen(attempt, began, subject) for attempt in attempts)
            others = [(at, str(fault)) for at, fault in fired if fault.role not in ("action", "compensation")]
            trial.moments = tuple((at - began, text) for at, text in (*others, *self._moments))
        return trial

    def _spy(self, call: Call | None) -> None:
        if self._spies and call and self._subject.observe:
            # In a thread of its own, or a local stack would take its calls for those of the handler.
            now = parts_of(greenlet(self._subject.observe).switch())
            self._trial.changes.append((call, differences(self._seen, now)))
            self._seen = now

    def _judged(self, world: SweptWorld) -> LocalRun | None:
        trial = self._trial
        try:
            world.begin()
            run = self._settle(world)
            if run and not trial.finding:
                trial.finding = next(self._findings(world, run), None)
            return run
        except Runaway:
            trial.finding = Finding("unfinished", "", "the run goes on and on")
        except Exception as error:
            cause = error.__cause__ or error
            if isinstance(cause, SagaError) and not isinstance(cause, Refused | UnknownRun):
                error.add_note(f"In the scenario: {id_of(self._faults)}")
                raise
            frame = traceback.extract_tb(cause.__traceback__)[-1]
            trial.finding = Finding("crashed", frame.name, f"{cause!r} at {frame.filename}:{frame.lineno}")
        return None

    def _settle(self, world: SweptWorld) -> LocalRun | None:
        """Let time run out, and play the operator for as long as the faults account for a stuck run."""
        trial, evidence, judged = self._trial, world.evidence, 0
        while True:
            world.run()
            if HEADER not in evidence.items and not any(each.effects for each in evidence.instances.values()):
                trial.status = "not begun"
                # Only an execution that is started directly, and then meets a fault, may leave no run behind.
                kinds = [fault.kind for _, fault in world.stage.fired]
                if "StartDirectly" not in kinds[:-1]:
                    trial.finding = Finding("unfinished", "", "the run was started, and is not in the journal")
                return None
            world.afterwards()
            run = world.look_at(self._key)
            trial.status, trial.healed = (trial.status, run.status) if evidence.healed else (run.status, None)
            self._moments.append((world.clock.now if run.stuck_on else math.inf, f"the run is {run.status}"))
            if not run.settled:
                trial.finding = Finding("unfinished", "", f"nothing is left to happen, and the run is {run.status}")
            elif run.stuck_on:
                faults = tuple(fault for _, fault in world.stage.fired[judged:])
                trial.finding, judged = next(oracle.judge_stuck(evidence, run, faults), None), judged + len(faults)
            if trial.finding or not run.stuck_on:
                return run
            operator.heal(world)
            self._moments.append((world.clock.now, "the faults are lifted, and the run is resumed"))

    def _findings(self, world: SweptWorld, run: LocalRun) -> Iterator[Finding]:
        evidence, trial = world.evidence, self._trial
        faults = tuple(fault for _, fault in world.stage.fired)
        path = oracle.walk(evidence, run, faults)
        kept = [i for i in evidence.instances.values() if i not in path.taken and i.effects]
        left = frozenset(i.label for i in kept if not i.needs_undo and not i.step.node.step.read_only)
        trial.course, trial.lasting = tuple(path.choices), left
        trial.error = run.failure.error if run.failure else None
        yield from oracle.judge_ended(evidence, run, faults, path)
        if world.unstable_events:
            yield Finding("outbox", "", "an event has another id when it is relayed again")
        if world.rival is not None:
            yield from oracle.judge_lock(evidence, run, world.look_at(world.rival))

    def _invariant(self, run: LocalRun) -> Finding | None:
        invariant = self._subject.invariant
        if invariant is None:
            return None
        try:
            holds = finished(invariant, invariant(run) if inspect.signature(invariant).parameters else invariant())
        except AssertionError as error:
            line = traceback.extract_tb(error.__traceback__)[-1].line or ""
            return Finding("invariant", line, f"after a {run.status} run: {str(error) or line}")
        return None if holds is None or holds else Finding("invariant", "", f"it is false after a {run.status} run")
