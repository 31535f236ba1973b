"""Each of the doctor's tests tells an account where its assumption holds from one where it does not."""

import re

import pytest

from stepsaga.asl import TaskError
from stepsaga.doctor.about_data import ABOUT_LOGS
from stepsaga.doctor.examination import ASSUMPTIONS
from support.command_line import ROOT, stepsaga
from support.doctor_account import aws_error

NAMES = [assumption.name for assumption in [*ASSUMPTIONS, ABOUT_LOGS]]
# For each quirk of the fake account: the assumption that it breaks, and part of what the report must say.
BREAKS = {
    "names lose their prefix": ("error-names", "the catcher for States.ALL got Busy, after 1 call"),
    "callbacks lose the name": ("callback-error-names", "the catcher for States.ALL got Done"),
    "a crash is fatal": ("crash", "ended FAILED with States.Runtime"),
    "an oversized result is fatal": ("oversized-result", "ended FAILED with States.DataLimitExceeded"),
    "a redrive keeps the timeout": ("timeout-after-redrive", "the task succeeded, after 2 calls"),
    "a redrive keeps the count": ("redrive-count", "after the redrive 0"),
    "a redrive keeps the time": ("time-after-redrive", "$millis() had moved by 0 ms"),
    "a missing count is an error": ("express-redrive-count", "the state failed with States.QueryEvaluationError"),
    "a catch has a new entered time": ("entered-time-in-catch", "it had moved by 10"),
    "lambda is ahead": ("clocks", "ahead by between 5000 and"),
    "lambda is behind": ("clocks", "ahead by between -5000 and"),
    "a put returns no item": ("old-item", "PutItem did not return it, and TransactWriteItems returned it"),
    "a transaction returns no item": ("old-item", "PutItem returned it, and TransactWriteItems did not"),
    "data is evaluated": ("data-unchanged", '"text": 2'),
    "integers are rounded": ("data-unchanged", "9007199254740990"),
    "children need another grant": ("reply-to-map-child", "got ClientError"),
    "inputs are logged": ("logs", "the input was logged"),
}


def examined():
    """Return the exit code, and the verdict and the observation for each assumption that was not seen to hold."""
    done = stepsaga("doctor", "--logs", "--yes", "--json")
    findings = done.json["findings"]
    assert [finding["name"] for finding in findings] == NAMES
    return done.code, {f["name"]: (f["verdict"], f["seen"]) for f in findings if f["verdict"] != "held"}


def test_every_assumption_holds_on_the_simulator(account):
    assert examined() == (0, {})


@pytest.mark.parametrize("quirk", BREAKS)
def test_a_quirk_is_blamed_on_its_own_assumption_and_no_other(account_with, quirk):
    account_with(quirk)
    name, words = BREAKS[quirk]
    code, others = examined()
    assert (code, list(others), others[name][0]) == (1, [name], "did not hold")
    assert words in others[name][1]


def test_a_call_that_is_made_despite_a_failing_timeout_is_found(account_with):
    account_with("a failing timeout is ignored")
    assert examined()[1] == {
        "failing-timeout": ("did not hold", "the task succeeded, after 1 call"),
        "timeout-after-redrive": ("did not hold", "the task succeeded, after 2 calls in all"),
    }


def test_a_state_that_never_makes_its_call_does_not_pass_for_a_working_guard(account_with):
    account_with("a timeout cannot be an expression")
    verdicts = {name: verdict for name, (verdict, _) in examined()[1].items()}
    assert verdicts == {"failing-timeout": "did not hold", "timeout-after-redrive": "could not be tested here"}


def test_no_assumption_is_without_a_test_in_which_it_fails():
    assert {name for name, _ in BREAKS.values()} | {"failing-timeout"} == set(NAMES)


def test_a_denied_request_counts_neither_way(account):
    account.failures["redrive_execution"] = [aws_error("AccessDeniedException")] * 3
    code, others = examined()
    assert (code, list(others)) == (8, ["timeout-after-redrive", "redrive-count", "time-after-redrive"])
    assert all(verdict == "could not be tested here" and "AccessDenied" in seen for verdict, seen in others.values())


def test_a_throttled_call_counts_neither_way(account):
    account.failures["invoke"] = [None, TaskError("Lambda.TooManyRequestsException")]
    seen = "Lambda did not run the function: Lambda.TooManyRequestsException"
    assert examined() == (8, {"error-names": ("could not be tested here", seen)})


def test_a_slow_call_says_nothing_about_the_clocks(account_with):
    account_with("calls are slow")
    ((name, (verdict, seen)),) = examined()[1].items()
    assert (name, verdict, "too slow to tell" in seen) == ("clocks", "could not be tested here", True)


def test_a_role_that_takes_a_while_and_an_execution_that_is_not_yet_listed_are_waited_for(account):
    account.failures["invoke"] = [TaskError("Lambda.AWSLambdaException")] * 5
    account.failures["describe_execution"] = [aws_error("ExecutionDoesNotExist")] * 3
    assert examined() == (0, {})


def test_the_manual_lists_every_assumption():
    manual = (ROOT / "docs/evidence.md").read_text(encoding="utf-8")
    assert re.findall(r"^\| `([a-z-]+)` \|", manual, re.MULTILINE) == NAMES
