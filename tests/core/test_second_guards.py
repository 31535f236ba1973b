"""An external call stays safe if one of the assumptions in docs/evidence.md is false."""

import pytest

from stepsaga import External, Step
from stepsaga.compiler import external
from stepsaga.testing import faults
from support.tally import ORDER, runner

BOOK = Step("book", action=External("reserve"), compensation=External("cancel"))


def stubs(calls, error=None):
    def reserve(_):
        calls.append("reserve")
        if error:
            raise error

    return {"reserve": reserve, "cancel": lambda _: calls.append("cancel")}


@pytest.mark.parametrize(
    "broken",
    [
        pytest.param({"timeout_while_claimed": lambda timeout: timeout}, id="the timeout is not evaluated again"),
        pytest.param({"_NOT_REDRIVEN": "true", "_ENTERED_IN_TIME": "true"}, id="the context is as it was"),
        pytest.param({"_IN_TIME": "true"}, id="the time is as it was"),
    ],
)
def test_a_redrive_makes_no_call_after_the_compensation(monkeypatch, broken):
    for name, value in broken.items():
        monkeypatch.setattr(external, name, value)
    calls = []
    local = runner(BOOK, stubs=stubs(calls))
    local.run(ORDER, fail={"book": faults.Stop()}).executions[0].redrive()
    assert (local.finish("o-1").status, calls) == ("compensated", ["reserve", "cancel"])


def test_a_failed_call_is_compensated_even_if_its_catch_has_a_later_entered_time(monkeypatch):
    monkeypatch.setattr(external, "_ENTERED_IN_TIME", "false")
    calls = []
    run = runner(BOOK, stubs=stubs(calls, OSError())).run(ORDER)
    assert (run.status, calls) == ("compensated", ["reserve", "cancel"])
