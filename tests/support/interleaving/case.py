"""One seed: a saga, its later versions, one or two runs, and the judgement of what they left behind."""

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
    def __init__(self, seed):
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
        self._runner = LocalRunner(self._saga(self._design), payloads=payloads, seed=seed, interceptors=[self.chaos])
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

        def action(ctx: Context) -> str:
            effect = Effect(ctx.run, design.effect, ctx.index)
            if kind == "once":
                ctx.write({"Put": effect})
            elif kind == "callback":
                provider.ask(effect, ctx.idempotency_key, ctx.reply_token)
            else:
                provider.act(effect, ctx.idempotency_key, kind)
            return ctx.idempotency_key

        def compensation(result: str | None, ctx: Context) -> None:
            effect = Effect(ctx.run, design.effect, ctx.index)
            if kind == "once":
                ctx.write({"Delete": effect})
            else:
                provider.compensate(effect, ctx.idempotency_key, has_result=kind != "callback" or bool(result))

        def probe(ctx: Context) -> str | None:
            return provider.probe(Effect(ctx.run, design.effect, ctx.index), ctx.idempotency_key)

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
        def call(verb, payload):
            verb(Effect(payload["run"], design.effect, self.chaos.invocation.index), payload["key"])
            return payload["key"]

        action, compensation = f"do_{design.effect}", f"undo_{design.effect}"
        self.stubs[action] = partial(call, partial(self.provider.act, kind=design.kind))
        self.stubs[compensation] = partial(call, self.provider.compensate)
        return Step(
            design.name,
            renamed_from=design.renamed_from,
            action=External(action),
            compensation=External(compensation),
            returns=str,
            payload={"run": ref(Context).run, "key": ref(Context).idempotency_key},
            rejects=["Rejected"],
            idempotent=design.kind != "external",
            retry=_TWICE,
            compensation_retry=_TWICE,
            timeout=20,
            compensation_timeout=20,
        )

    def run(self):
        random, chaos, operator = self._random, self.chaos, Operator(self, self._random)
        keys = ["A", "B"] if "lock" in self.options else ["A"]

        def operate(key):
            chaos.insist(self.client.start, {"id": key})
            while chaos.is_on:
                self.clock.sleep(chaos.lasts / 5 * random.random() ** 2)
                operator.visit(key)

        with self._runner:
            for key in keys:
                self.clock.spawn(partial(operate, key), random.choice([1, 200]) * random.random())
                for _ in range(random.choice([0, 2, 6])):
                    delay = min(random.choice([2, 20, 600]), chaos.lasts) * random.random()
                    self.clock.spawn(partial(chaos.meddle, key, {"id": key}), delay)
            self._runner.advance(DAY / 2)
            for _ in range(12):
                for key in keys:
                    if self.client.status(key).status == "stuck":
                        self._require_letter(key)
                        self.clock.spawn(partial(operator.mend, key))
                self._runner.advance(4 * DAY)
            for key in keys:
                self._judge(self.client.status(key))
        return self

    def _require_letter(self, key):
        episodes = [letter.episode for letter in self._runner.trace(key).dead_letters]
        self.provider.require(self.client.status(key).episode in episodes, "a run is stuck without a dead letter")

    def _judge(self, run):
        provider = self.provider
        provider.seen[run.status] += 1
        provider.require(run.settled and run.status != "stuck", f"the run never finished: {run!r}, {run.stuck_on}")
        live = {(effect.what, effect.index) for effect in +provider.live if effect.run == run.key}
        every_step = [step for design in self.designs.values() for step in steps_in(design.steps)]
        may_stay = {step.effect for step in every_step if step.kind == "no undo"}
        if run.status == "compensated":
            left = {each for each in live if each[0] not in may_stay}
            provider.require(not left, f"the run is compensated, and has left {left}")
        elif run.status == "completed":
            design = self.designs[self.chaos.endings[run.key]["definition"]]
            done = {(step.step, step.index) for step in run.steps if step.status == "done"}
            taken = {(step.effect, index) for step in every_step for name, index in done if name == step.name}
            late = {(effect.what, effect.index) for effect in provider.late if effect.run == run.key} - taken
            extra = {
                each for each in live if each[0] in may_stay or (each[0] in never_undone(design) and each not in late)
            }
            fits = any(path <= live <= path | extra for path in paths(design.steps))
            provider.require(fits, f"the run is completed, and {sorted(live)} is no path through it")
