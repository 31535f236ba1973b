"""A word that is made of primitives is compiled, run, drawn, swept and moved with no change to any other module."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import pytest

from stepsaga import SagaError, for_each, pivot, ref
from stepsaga.compiler import compile_saga
from stepsaga.journal.journal import Journal
from stepsaga.language.plan import ControlNode, PauseUntilWoken, Perform
from stepsaga.language.resolver import Word
from stepsaga.language.scope import Value
from stepsaga.pictures import as_mermaid, as_text
from stepsaga.protocol import signals
from stepsaga.protocol.operations import Sleep, WordOperation
from stepsaga.protocol.records import ValueItem, mark_name
from stepsaga.protocol.sources import Constant, Decision
from stepsaga.protocol.wire import kept_name
from stepsaga.runtime.decisions import choose_path, decide_once
from stepsaga.runtime.dispatch import perform
from stepsaga.testing import check
from support.tally import ORDER, Declined, Line, Order, Shop, lines, runner, saga


@pytest.fixture(scope="module")
def sample():
    """The word that CONTRIBUTING.md adds."""
    page = (Path(__file__).parents[2] / "CONTRIBUTING.md").read_text("utf-8")
    section = page.partition("## Adding a word")[2].partition("\n## ")[0]
    module = sys.modules["contributed"] = ModuleType("contributed")
    exec("".join(re.findall(r"^```python\n(.*?)^```", section, re.MULTILINE | re.DOTALL)), vars(module))
    yield module.sample
    del sys.modules["contributed"]


@pytest.mark.parametrize(("percent", "log"), [(100, ["a", "-z", "-a"]), (0, ["b", "-z", "-b"])])
def test_a_new_word_runs_and_is_compensated(sample, percent, log):
    shop = Shop()
    run = runner(sample(percent, *shop.steps("ab")), shop.step("z")).run(ORDER, fail={"z": OSError()})
    assert (run.status, shop.log) == ("compensated", log)


def test_a_new_word_is_checked_and_drawn(sample):
    with pytest.raises(SagaError, match=r"sample\(101\) must be a whole number"):
        saga(sample(101, Shop().step("a")))
    outline = compile_saga(saga(sample(30, *Shop().steps("ab")))).deployment.outline
    assert [line.split("  undo")[0] for line in as_text(outline).splitlines()] == [
        "sample 30%",
        "├─ then",
        "│  └─ a",
        "└─ otherwise",
        "   └─ b",
    ]
    assert '{{"sample 30#37;"}}' in as_mermaid(outline)


def test_a_new_word_is_swept(sample):
    report = check(saga(for_each(ref(Order).lines, sample(100, *Shop().steps("ab")))), lines(1))
    assert not report.violations, report
    assert any("Draw sample a" in str(fault) for result in report.results for fault in result.faults)


def test_a_run_keeps_the_decision_of_a_new_word_when_it_moves(sample):
    def steps(percent):
        shop = Shop()
        return pivot(shop.step("p")), sample(percent, *shop.steps("ab")), shop.step("z")

    local = runner(*steps(100))
    assert local.run(ORDER, fail={"z": Declined()}).status == "stuck"
    local.deploy(saga(*steps(100)))
    assert local.client.obstacles_to_move("o-1") == []
    local.deploy(saga(*steps(0)))
    assert local.client.obstacles_to_move("o-1") == ["the run decided on 100%, and the condition is now 0%"]


# A word that pauses until it is woken, keeps a value for later steps, and has a path for when nothing comes.


class WatchInbox(WordOperation, tag="watch inbox"):
    pass


class TakeFromInbox(WordOperation, tag="take from inbox"):
    pass


@perform.register(WatchInbox)
def watch(operation, invocation):
    invocation.journal.store_once("token", ValueItem(value=invocation.event["token"]))
    if invocation.journal.read(ValueItem, "inbox")[0]:
        raise signals.Done


@perform.register(TakeFromInbox)
def take(operation, invocation):
    (sent,) = invocation.journal.read(ValueItem, "inbox")
    name = mark_name(kept_name("line of", operation.name), invocation.index)
    kept = decide_once(invocation, name, lambda: sent.value if sent else "null")
    choose_path(invocation, operation.name, lambda: int(kept == "null"))


@dataclass(frozen=True, eq=False)
class Expect(Word):
    then: object
    otherwise: object
    kind: type = Line

    def lower(self, resolver, place):
        name, title = resolver.name_word("expect", self, place)
        value = Value(self.kind, Decision(kept_name("line of", name), place.depth), name, self)
        paths, afters = zip(
            resolver.sequence(self.then, place.with_values(value), "then"),
            resolver.sequence(self.otherwise, place, "otherwise"),
            strict=True,
        )
        stages = [
            Perform(
                f"Time {name}",
                "Records the deadline.",
                Sleep(name=kept_name("deadline of", name), until=Constant("3600")),
            ),
            PauseUntilWoken(f"Await {name}", "Waits for a line.", WatchInbox(name=name)),
            Perform(f"Take {name}", "Records the line.", TakeFromInbox(name=name)),
        ]
        node = ControlNode(
            word="expect",
            name=name,
            title=title,
            stages=stages,
            paths=paths,
            keeps=["line of", "deadline of"],
            kept_type=self.kind,
        )
        return node, resolver.join(self, place, afters)


@pytest.mark.parametrize(("is_sent", "results"), [(True, {"pack": "tea"}), (False, {"give_up": "nothing"})])
def test_a_new_word_can_wait_to_be_woken_and_hand_on_a_value(is_sent, results):
    shop = Shop()

    @shop.participant.step(read_only=True)
    def pack(line: Line) -> str:
        return line.sku

    @shop.participant.step(read_only=True)
    def give_up() -> str:
        return "nothing"

    local = runner(Expect(pack, give_up))
    local.client.start(ORDER)
    local.advance(60)
    if is_sent:
        journal = Journal(local.client.backend, "shop", "o-1")
        journal.store_once("inbox", ValueItem(value='{"sku":"tea"}'))
        local.client.backend.wake(journal.read(ValueItem, "token")[0].value)
    run = local.finish("o-1")
    assert (run.status, run.results) == ("completed", results)
    assert ((run.ended_at - run.started_at).total_seconds() < 3_600) == is_sent


def test_what_a_new_word_keeps_must_fit_the_version_that_a_run_moves_to():
    def steps(kind):
        shop = Shop()
        return pivot(shop.step("p")), Expect((), (), kind), shop.step("z")

    local = runner(*steps(Line))
    local.start(ORDER, fail={"z": Declined()})
    Journal(local.client.backend, "shop", "o-1").store_once("inbox", ValueItem(value='{"sku":"tea"}'))
    assert local.finish("o-1").status == "stuck"
    local.deploy(saga(*steps(Line)))
    assert local.client.obstacles_to_move("o-1") == []
    local.deploy(saga(*steps(Order)))
    (obstacle,) = local.client.obstacles_to_move("o-1")
    assert obstacle.startswith("the line of expect does not fit its new type")


def test_express_refuses_a_new_word_that_waits_for_a_token():
    with pytest.raises(SagaError, match="expect waits for a task token, which an Express machine cannot run"):
        compile_saga(saga(Expect(Shop().step("a"), ())), express=True)
