"""One seed: a saga, its later versions, one or two runs, and the judgement of what they left behind."""

import zlib
from contextlib import suppress
from functools import partial
from random import Random

from pydantic import BaseModel

from stepsaga import (
    Context,
    External,
    Participant,
    Retry,
    Saga,
    SagaError,
    Step,
    attempt,
    for_each,
    parallel,
    pivot,
    ref,
    when,
)
from stepsaga.protocol.keys import key_and_number, numbered_id
from stepsaga.protocol.table_keys import run_id
from stepsaga.testing import LocalRunner
from support.interleaving.chaos import Chaos
from support.interleaving.designs import ITEMS, Designer, StepDesign, never_undone, paths, steps_in
from support.interleaving.operator import Operator
from support.interleaving.provider import DAY, Effect, Provider

_TWICE = Retry(attempts=2)


class Input(BaseModel):
    id: str
    account: str = "shared"
    items: list[int] = list(ITEMS)
    yes: bool = True


class Case:
    """With `more_verbs`, people also abandon runs and start them again. With `express`, runs start on Express."""

    def __init__(self, seed, more_verbs=False, express=False):
        self._more_verbs = more_verbs
        self._random = random = Random(seed)
        self.designs = {}
        """By version."""
        self.stubs = {}
        """For the existing Lambdas of all versions. `Chaos` calls them, as `stubs=` takes only the latest's names."""
        self.options = {"on_compensation_failure": random.choice(["hold", "hold", "continue"])}
        self.options |= {"lock": ref(Input).account} if random.random() < 0.25 else {}
        self.options |= {"deadline": random.choice([2, 90])} if random.random() < 0.1 else {}
        self.provider, self.chaos = Provider(self), Chaos(self, random)
        self._designer = Designer(random)
        self._design = self._designer.first()
        payloads = random.choice(["inline", "inline", "journal"])
        self._runner = LocalRunner(
            self._saga(self._design), express=express, payloads=payloads, seed=seed, interceptors=[self.chaos]
        )
        self.client, self.clock = self._runner.client, self._runner.clock
        self._began = self.clock.now
        self._remember_design()

    @property
    def elapsed(self):
        return self.clock.now - self._began

    def _remember_design(self):
        self.designs[self.client.backend.deployment.at.definition] = self._design

    def deploy(self):
        design = self._designer.changed(self._design)
        with suppress(SagaError):  # The change may make no valid saga.
            self._runner.deploy(self._saga(design))
            self._design = design
            self._remember_design()
            self.provider.tell(f"deploy {design}")

    def _saga(self, design):
        steps = self._sequence(design.steps, Participant("provider"))
        steps = [pivot(step) if position == design.pivot else step for position, step in enumerate(steps)]
        return Saga("case", input=Input, key="id", steps=steps, **self.options)

    def _sequence(self, sequence, participant):
        return [self._node(node, participant) for node in sequence]

    def _node(self, node, participant):
        if isinstance(node, StepDesign):
            return self._external(node) if "external" in node.kind else self._step(node, participant)
        parts = [self._sequence(part, participant) for part in node.parts]
        match node.kind:
            case "parallel":
                return parallel(*parts)
            case "for_each":
                return for_each(ref(Input).items, parts[0])
            case "when":
                return when(ref(Input).yes, *parts)
        return attempt(parts[0], on=dict(zip(node.errors, parts[1:], strict=True)))

    def _step(self, design, participant):
        provider, kind = self.provider, design.kind

        def effect_of(ctx):
            return Effect(self.chaos.invocation.run, design.effect, ctx.index)

        def action(ctx: Context) -> str:
            effect = effect_of(ctx)
            if kind == "once":
                ctx.write({"Put": effect})
            elif kind == "callback":
                provider.ask(effect, ctx.idempotency_key, ctx.reply_token)
            else:
                provider.act(effect, ctx.idempotency_key, kind)
            return ctx.idempotency_key

        def compensation(result: str | None, ctx: Context) -> None:
            effect = effect_of(ctx)
            if kind == "once":
                ctx.write({"Delete": effect})
            else:
                provider.compensate(effect, ctx.idempotency_key, has_result=kind != "callback" or bool(result))

        def probe(ctx: Context) -> str | None:
            return provider.probe(effect_of(ctx), ctx.idempotency_key)

        options = {
            "once": {"exactly_once": True},
            "callback": {"callback": True, "reply": str, "reply_within": 60},
            "no undo": {"no_undo": "it may stay"},
        }.get(kind, {})
        step = participant.step(action, name=design.name, renamed_from=design.renamed_from, retry=_TWICE, **options)
        if kind != "no undo":
            step.compensation(retry=_TWICE)(compensation)
        if kind == "probed":
            step.probe(probe)
        return step

    def _external(self, design):
        def call(verb, invocation, payload):
            verb(Effect(invocation.run, design.effect, invocation.index), payload["key"])
            return payload["key"]

        action, compensation = f"do_{design.effect}", f"undo_{design.effect}"
        self.stubs[action] = partial(call, partial(self.provider.act, kind=design.kind))
        self.stubs[compensation] = partial(call, self.provider.compensate)
        timeout = 900 if zlib.crc32(action.encode()) % 2 else 20  # The longer one makes it a direct call.
        return Step(
            design.name,
            renamed_from=design.renamed_from,
            action=External(action),
            compensation=External(compensation),
            returns=str,
            payload={"key": ref(Context).idempotency_key},
            rejects=["Rejected"],
            idempotent=design.kind != "external",
            retry=None if design.kind == "external" else _TWICE,
            compensation_retry=_TWICE,
            timeout=timeout,
            compensation_timeout=timeout,
        )

    def run(self):
        random, chaos, operator = self._random, self.chaos, Operator(self, self._random)
        keys = ["A", "B"] if "lock" in self.options else ["A"]

        def operate(key):
            chaos.insist(self.client.start, {"id": key})
            if self._more_verbs and random.random() < 0.5:
                self.clock.spawn(partial(operator.abandon, key), random.choice([1, 1, 30, 600]) * random.random())
            while chaos.is_on:
                self.clock.sleep(chaos.lasts / 5 * random.random() ** 2)
                operator.visit(random.choice(self.runs_under(key)) if self._more_verbs else key)
                if self._more_verbs and random.random() < 0.3:
                    # A second caller has the same idea, and either may die.
                    self.clock.spawn(partial(operator.start_again, key), random.random() / 10)
                    operator.start_again(key)

        with self._runner:
            for key in keys:
                self.clock.spawn(partial(operate, key), random.choice([1, 200]) * random.random())
                for _ in range(random.choice([0, 2, 6])):
                    delay = min(random.choice([2, 20, 600]), chaos.lasts) * random.random()
                    self.clock.spawn(partial(chaos.meddle, key, {"id": key}), delay)
            self._runner.advance(DAY / 2)
            for _ in range(12):
                for run in self.runs_under(*keys):
                    if self.status(run).status == "stuck":
                        self._require_letter(run)
                        self.clock.spawn(partial(operator.mend, run))
                self._runner.advance(4 * DAY)
            for run in self.runs_under(*keys):
                self._judge(run)
            for key in keys:
                is_found = run_id(self.client.status(key).id) == self.runs_under(key)[-1]
                self.provider.require(is_found, "a key does not find its latest run")
        return self

    def runs_under(self, *keys):
        """The stored ids of the runs under these business keys, oldest first."""
        return [run for run in self.chaos.headers if key_and_number(run)[0] in keys]

    def id_of(self, stored):
        key, number = key_and_number(stored)
        return numbered_id(key, number or 1)

    def status(self, stored):
        return self.client.status(self.id_of(stored))

    def _require_letter(self, stored):
        episodes = [letter.episode for letter in self._runner.trace(self.id_of(stored)).dead_letters]
        self.provider.require(self.status(stored).episode in episodes, "a run is stuck without a dead letter")

    def _judge(self, stored):
        provider, run = self.provider, self.status(stored)
        provider.seen["later runs"] += run.number > 1
        provider.seen[run.status] += 1
        provider.require(run.settled and run.status != "stuck", f"the run never finished: {run!r}, {run.stuck_on}")
        live = {(effect.what, effect.index) for effect in +provider.live if effect.run == stored}
        every_step = [step for design in self.designs.values() for step in steps_in(design.steps)]
        may_stay = {step.effect for step in every_step if step.kind == "no undo"}
        provider.require((stored in provider.abandoned) == (run.status == "abandoned"), "an abandoned run went on")
        if run.status == "abandoned":
            no_effect = ("released", "rejected", "compensated")
            names = {(step.step, step.index) for step in run.steps if step.status not in no_effect}
            on_record = {(step.effect, index) for step in every_step for name, index in names if name == step.name}
            hidden = {each for each in live - on_record if each[0] not in may_stay}
            provider.require(not hidden, f"the run is abandoned, and has no record of {hidden}")
            if self.chaos.headers[stored]["stuck"]["failure"]["error"] != "Saga.Abandoned":
                self._require_letter(stored)
        elif run.status == "compensated":
            left = {each for each in live if each[0] not in may_stay}
            provider.require(not left, f"the run is compensated, and has left {left}")
        elif run.status == "completed":
            design = self.designs[self.chaos.endings[stored]["definition"]]
            done = {(step.step, step.index) for step in run.steps if step.status == "done"}
            taken = {(step.effect, index) for step in every_step for name, index in done if name == step.name}
            late = {(effect.what, effect.index) for effect in provider.late if effect.run == stored} - taken
            extra = {
                each for each in live if each[0] in may_stay or (each[0] in never_undone(design) and each not in late)
            }
            fits = any(path <= live <= path | extra for path in paths(design.steps))
            provider.require(fits, f"the run is completed, and {sorted(live)} is no path through it")
