"""The pytest plugin, through pytest itself."""

import subprocess
import sys

pytest_plugins = ["pytester"]

MODULE = """
import pytest
from support.shop import shop

made = shop({bug!r})

@pytest.mark.check_saga(made.saga, {order}, setup=made.setup, observe=made.observe{more})
def test_shop(scenario):
    assert scenario.result.status in ("completed", "compensated", "stuck")
"""


def run(pytester, *arguments, bug=None, order='{"id": "o-1"}', more=""):
    pytester.makepyfile(MODULE.format(bug=bug, order=order, more=more))
    return pytester.runpytest_inprocess("-v", "--strict-markers", *arguments)


def test_each_scenario_is_a_test_and_a_violation_fails_its_own(pytester):
    result = run(pytester, "-k", "AfterEffect and charge and not undo and not write", bug="not idempotent")
    assert (result.parseoutcomes()["failed"], result.parseoutcomes()["passed"]) == (1, 1)
    result.stdout.fnmatch_lines(
        [
            "*test_shop[[]CrashAfterEffect at charge[]] FAILED*",
            "*test_shop[[]FailAfterEffect at charge[]] PASSED*",
            "wrong-effect: after a completed run*",
            "*Reproduce: check(made.saga, {'id': 'o-1'}, setup=made.setup, observe=made.observe, only='CrashAfter*",
        ]
    )


def test_fail_fast_skips_the_scenarios_after_a_violation(pytester):
    result = run(pytester, "-k", "charge and not undo and not write", bug="not idempotent", more=", fail_fast=True")
    assert (result.parseoutcomes()["failed"], result.parseoutcomes()["skipped"] > 0) == (1, True)


def test_the_depth_can_be_set_for_a_whole_session(pytester):
    run(pytester, "--saga-depth", "0").assert_outcomes(passed=1)


def test_bad_input_is_a_collection_error_that_names_the_field(pytester):
    result = run(pytester, order="{}")
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["*test_shop: the input does not fit Order: id: Field required*"])


def test_starting_pytest_imports_nothing_heavy():
    script = "import sys, stepsaga.testing.plugin; print(*sorted(sys.modules))"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert [name for name in loaded if name.startswith(("stepsaga", "pydantic", "greenlet", "boto"))] == [
        "stepsaga",
        "stepsaga.lazy",
        "stepsaga.testing",
        "stepsaga.testing.plugin",
    ]


GIFTS = """
import pytest
from stepsaga import Participant, Saga, ref, when
from pydantic import BaseModel

class Order(BaseModel):
    gift: bool

def wrap() -> None: ...

saga = Saga("gifts", input=Order, steps=[when(ref(Order).gift, Participant("p").step(wrap, read_only=True))])

@pytest.mark.check_saga(saga, {options})
def test_gifts(scenario): ...
"""


def test_what_the_check_could_not_see_is_a_warning_or_else_a_failure(pytester):
    pytester.makepyfile(GIFTS.format(options="{'gift': False}"))
    told = "*gifts: 1 unreached (wrap), no observe or invariant"
    lenient, strict = (
        pytester.runpytest_inprocess("-k", "faults", "-W", "always::UserWarning", *more)
        for more in ([], ["--saga-strict"])
    )
    assert (lenient.ret, lenient.parseoutcomes()["warnings"], strict.parseoutcomes()["failed"]) == (0, 1, 1)
    lenient.stdout.fnmatch_lines([told])
    strict.stdout.fnmatch_lines([told])


def test_several_inputs_cover_for_each_other(pytester):
    pytester.makepyfile(GIFTS.format(options="inputs=[{'gift': False}, {'gift': True}], invariant=id, strict=True"))
    result = pytester.runpytest_inprocess("-v", "-k", "faults")
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["*test_gifts[[]input 2: no faults[]] PASSED*"])
