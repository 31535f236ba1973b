import shlex
from pathlib import Path

import pytest

from stepsaga.cli import output
from support.command_line import stepsaga

SAGA = """
from pydantic import BaseModel
from stepsaga import Context, Participant, Saga

bank, charges = Participant("bank"), {}

class Order(BaseModel):
    id: str

@bank.step
def charge(ctx: Context) -> None:
    charges[KEY] = 10

@charge.compensation
def refund(ctx: Context) -> None:
    charges.pop(ctx.idempotency_key, None)

pay = Saga("pay", input=Order, key="id", steps=[charge])
setup, observe = charges.clear, lambda: sum(charges.values())
"""
CHECK = ["check", "bank.py:pay", "--input", "order.json"]


@pytest.fixture
def write():
    Path("pyproject.toml").write_text('[tool.stepsaga.sagas.pay]\nlocal = "bank"')
    return lambda key: Path("bank.py").write_text(SAGA.replace("KEY", key))


def test_a_correct_saga_passes_with_progress_and_a_page(write, monkeypatch):
    write("ctx.idempotency_key")
    monkeypatch.setattr(output, "_QUIET_SECONDS", 0)
    done, deeper = (
        stepsaga(*CHECK, "--json", "--html", "check.html"),
        stepsaga(*CHECK, "--depth", "2", "--budget", "9", "--json"),
    )
    assert (done.code, done.json["ok"], deeper.code) == (0, True, 0)
    assert (deeper.json["depth"], deeper.json["scenarios"]) == (2, 9)
    assert f"{done.json['scenarios']} of {done.json['scenarios']} scenarios" in done.err
    assert "CrashAfterEffect" in Path("check.html").read_text(encoding="utf-8")


def test_a_violation_fails_and_its_line_reproduces_it_alone(write):
    write("ctx.attempt")
    done = stepsaga(*CHECK)
    assert done.code == 1
    line = done.out.partition("Reproduce: stepsaga ")[2].partition("\n")[0]
    again = stepsaga(*shlex.split(line), "--json")
    assert (again.code, again.json["scenarios"]) == (1, 1)
    assert again.json["violations"][0]["message"] in done.out


def test_a_scenario_that_does_not_exist_is_a_mistake(write):
    write("ctx.idempotency_key")
    assert stepsaga(*CHECK, "--only", "Nonsense at all").code == 2


GIFTS = """
import os, sys
from pydantic import BaseModel
from stepsaga import Participant, Saga, ref, when

class Order(BaseModel):
    gift: bool

def wrap() -> None:
    sys.audit("socket.getaddrinfo", os.environ["WRAPPER"], 443)  # Only the event. Nothing is looked up.

gifts = Saga("gifts", input=Order, steps=[when(ref(Order).gift, Participant("p").step(wrap, read_only=True))])
invariant = lambda: True
"""


@pytest.fixture
def gifts():
    Path("gifts.py").write_text(GIFTS)
    Path("plain.json").write_text('{"gift": false}')
    Path("gift.json").write_text('{"gift": true}')

    def command(*arguments, settings="", verb="check"):
        Path("pyproject.toml").write_text(f'[tool.stepsaga.sagas.gifts]\nlocal = "gifts"\n{settings}')
        return stepsaga(verb, "gifts.py:gifts", *arguments)

    return command


def test_strict_fails_on_an_unreached_step_until_an_input_reaches_it(gifts):
    lenient = gifts("-i", "plain.json", "--json")
    assert (lenient.code, lenient.json["unreached"], lenient.json["risks"]) == (0, ["wrap"], [])
    assert gifts("-i", "plain.json", "--strict").code == gifts("-i", "plain.json", settings="strict = true").code == 1
    assert gifts("-i", "plain.json", "--no-strict", settings="strict = true").code == 0
    assert gifts("-i", "plain.json", "-i", "gift.json", "--strict", "--env", "WRAPPER=localhost").code == 0
    settings = 'inputs = ["plain.json", "gift.json"]\nstrict = true\nenv = { WRAPPER = "localhost" }'
    done = gifts("--json", settings=settings)
    assert (done.code, done.json["inputs"], done.json["strict"]) == (0, 2, True)


@pytest.mark.parametrize("verb", ["run", "check", "cost"])
def test_another_host_is_refused_unless_it_is_allowed(gifts, verb):
    given = "-i", "gift.json", "--env", "WRAPPER=wrap.invalid"
    refused = gifts(*given, verb=verb)
    assert (refused.code, "tried to reach wrap.invalid" in refused.err) == (2, True)
    assert gifts(*given, "--allow-host", "wrap.invalid", verb=verb).code == 0
    assert gifts(*given, settings='allow_hosts = ["wrap.invalid"]', verb=verb).code == 0


@pytest.mark.parametrize("settings", ['strict = "yes"', 'allow_hosts = "a"', "env = 1", "stritc = true"])
def test_a_setting_of_the_wrong_kind_is_a_mistake(gifts, settings):
    done = gifts("-i", "plain.json", settings=settings)
    assert (done.code, "[tool.stepsaga.sagas.gifts]" in done.err) == (2, True)


def test_fail_fast_stops_at_the_first_violation(write):
    write("ctx.attempt")
    whole, fast = stepsaga(*CHECK, "--json").json, stepsaga(*CHECK, "--fail-fast", "--json").json
    assert (len(fast["violations"]), fast["scenarios"] < whole["scenarios"]) == (1, True)
