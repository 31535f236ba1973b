"""A client works with a definition that an older or a newer release has deployed."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from stepsaga import Refused, SagaError, ref, wait, when
from stepsaga.client import SagaClient, versions
from stepsaga.pictures import as_mermaid, as_svg, as_text, run_page
from stepsaga.protocol import sources
from stepsaga.protocol.wire import DEFINITION_VERSION, DESCRIBING_STATE, deployment_of
from stepsaga.runtime import watchdog
from stepsaga.testing import LocalRunner
from support.every_word import every_word
from support.tally import ORDER, Declined, Order, Receipt, Shop, lines, saga

# What the first release compiled from `every_word`. A wait's label is only shown, and is in words now.
_STORED = Path(__file__).with_name("definition_of_first_release.json").read_text("utf-8")
RELEASED = json.loads(_STORED.replace("0:00:05", "5 seconds"))


class Describing:
    """A runner's backend, with another definition's account of the version that the runner deployed first."""

    def __init__(self, runner, definition):
        self._backend = runner.client.backend
        described = deployment_of(definition)
        self.deployment = described.replace(at=self._backend.deployment.at, express="none")

    def version(self, name):
        found = self._backend.version(name)
        return self.deployment if found.at == self.deployment.at else found

    def __getattr__(self, name):
        return getattr(self._backend, name)


def described_in(definition):
    return definition["States"][DESCRIBING_STATE]["Arguments"]["Payload"]["call"]["deployment"]


def test_a_definition_of_the_first_release_has_the_same_structure_as_todays():
    old, new = deployment_of(RELEASED), deployment_of(every_word(Shop()).definition())
    assert (old.version, old.is_from_newer_release, old.at, old.opening.key) == (1, False, new.at, ["id"])
    assert [(n.kind, n.primitive, n.name) for n in old.outline.walk()] == [
        (n.kind, n.primitive, n.name) for n in new.outline.walk()
    ]
    for draw in (as_text, as_mermaid, as_svg):
        assert draw(old.outline) == draw(new.outline)


def test_a_run_of_the_first_release_is_abandoned_only_once_it_is_stuck():
    runner = LocalRunner(saga(*Shop().steps("ab")))
    client = SagaClient(Describing(runner, RELEASED))
    runner.start(ORDER, fail={"b": Declined(), "undo_a": OSError()})
    with pytest.raises(Refused, match="whose steps would go on starting; cancel it"):
        client.abandon("o-1", note="written off")
    assert runner.finish("o-1").status == "stuck"
    assert client.abandon("o-1", note="written off").status == "abandoned"


@pytest.mark.parametrize("version", [1, DEFINITION_VERSION])
def test_prune_finds_the_functions_of_a_definition_of_each_release(version):
    definition = RELEASED if version == 1 else every_word(Shop()).definition()
    arn = "arn:aws:lambda:us-east-1:123456789012:function:{}:3".format
    text = json.dumps(definition).replace("${Control}", arn("control")).replace("${Participant_shop}", arn("shop"))
    described = {"definition": text, "creationDate": None, "roleArn": "role"}
    states = SimpleNamespace(describe_state_machine=lambda **_: described)
    found = versions.describe(SimpleNamespace(client=lambda _: states), "machine")
    assert (found.deployment.version, found.uses.own_functions) == (version, {arn("control"), arn("shop")})


def test_todays_definition_has_all_that_the_first_release_reads():
    def holds(new, old):
        if isinstance(old, dict):
            return all(key == "json_schema" or holds(new[key], old[key]) for key in old)
        return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old

    assert holds(described_in(every_word(Shop()).definition()), described_in(RELEASED))


@pytest.mark.parametrize(
    ("limit", "obstacles"),
    [(1, []), (2, ["the run decided on ref(Order).total > 1, and the condition is now ref(Order).total > 2"])],
)
def test_a_run_can_move_off_a_version_of_the_first_release(limit, obstacles):
    runner = LocalRunner(every_word(Shop()))
    client = SagaClient(Describing(runner, RELEASED))
    assert runner.run(lines(2), fail={"z": Declined()}).status == "stuck"
    runner.deploy(every_word(Shop(), limit))
    assert client.obstacles_to_move("o-1") == obstacles


def test_stored_sources_are_read_and_written_as_the_first_release_wrote_them():
    written = [
        {"keys": ["a", "b"], "values": [{"path": ["id", 0], "of": {"input": None}}, {"literal": "1"}]},
        {"array": [{"result": "a", "depth": 0}, {"mark": "input of n", "depth": 0}, {"item": "loop", "depth": 1}]},
        {"each": "for_each a", "depth": 0, "of": {"result": "a", "depth": 1}},
        {"first": [{"unless": {"mark": "attempt a", "depth": 0}, "of": {"own": None}}, {"reply": None}]},
        {"array": [{"failure": []}, {"context": None}, {"context": "run"}, {"key_for": "refund"}]},
    ]
    read = [sources.Source.parse(each) for each in written]
    assert [source.data() for source in read] == written
    assert not [unknown for source in read for unknown in source.find(sources.UnknownSource)]


def approval(shop):
    return saga(shop.step("a"), wait(5), when(ref(Order).total > 1, shop.callback("ask")), shop.step("z"))


def a_higher_version(described):
    described["version"] += 1


def unknown_words(described):
    _, pause, choice, _ = described["outline"]["children"]
    pause.update(kind="hibernate", made_of="hibernation", until="spring")
    choice.update(kind="race", made_of="contest")
    described["region"] = "moon-1"


def an_unknown_source(described):
    described["outline"]["children"][2]["condition"]["left"] = {"weather": "today"}


def an_unknown_condition(described):
    described["outline"]["children"][2]["condition"] = {"test": "matches", "pattern": "x"}


@pytest.fixture(params=[a_higher_version, unknown_words, an_unknown_source, an_unknown_condition])
def newer(request, shop):
    """A runner, and a client to which its saga looks newer."""
    definition = approval(shop).definition()
    request.param(described_in(definition))
    definition["States"]["a"]["Arguments"]["call"]["op"] = "levitate"
    shop.participant.steps.clear()
    runner = LocalRunner(approval(shop))
    return runner, SagaClient(Describing(runner, definition))


@pytest.fixture
def shop():
    return Shop()


def test_a_newer_saga_is_started_answered_listed_cancelled_and_drawn(newer, shop):
    runner, client = newer
    client.start(ORDER)
    runner.advance(60)
    assert client.reply(shop.token, Receipt(of="ann")) == "accepted"
    client.start({"id": "o-2"})
    runner.advance(60)
    client.cancel("o-2")
    runner.advance(60)
    assert {run.key: run.status for run in client.list()} == {"o-1": "completed", "o-2": "compensated"}
    run = client.status("o-1")
    assert run.as_json()["results"]["ask"] == {"of": "ann"}
    for picture in (as_text(run.outline), as_mermaid(run.outline), as_svg(run.outline), run_page(run)):
        assert all(node.kind in picture for node in run.outline.children[1:3]) and "ask" in picture


def test_the_watchdog_recovers_a_run_of_a_newer_saga(newer):
    runner, client = newer
    client.start(ORDER)
    runner.advance(60)
    execution = client.status("o-1").execution
    detail = {"name": execution, "status": "FAILED", "input": json.dumps(ORDER)}
    watchdog.on_status_event(client.backend, detail)
    assert client.status("o-1").execution != execution


def test_a_run_of_a_newer_saga_is_resumed_but_not_moved(newer, shop):
    runner, client = newer
    fail = {"ask": Declined(), "undo_a": [OSError()] * 15}
    assert runner.run(ORDER, fail=fail).status == "stuck"
    runner.deploy(approval(Shop()))
    with pytest.raises(Refused, match="a newer release of stepsaga compiled one of the two versions; upgrade"):
        client.resume("o-1", code="latest")
    client.resume("o-1")
    assert runner.finish("o-1").status == "compensated"


def test_an_output_from_an_unknown_source_is_refused_and_the_status_says_so(shop, monkeypatch):
    runner = LocalRunner(saga(shop.step("a"), output=ref("a")))
    runner.run(ORDER)
    monkeypatch.delitem(sources.Source._by_tag, "result")
    run = runner.client.status("o-1")
    with pytest.raises(SagaError, match="only a newer release of stepsaga can read this value; upgrade"):
        _ = run.output
    assert (run.as_json()["status"], "upgrade stepsaga" in run.as_json()["output"]) == ("completed", True)
    assert "upgrade stepsaga" in run_page(run)
