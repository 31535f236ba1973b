"""Whatever `check` reports can be given to `fail=`, and does the same there."""

import pytest

from stepsaga import SagaError, UnknownRun
from stepsaga.testing import check, faults
from support.random_sagas import INPUT, Built
from support.tally import ORDER, Declined, Shop, runner, saga

SAGAS = {
    "line": (["two effects", "once", ("pivot", "plain")], {}),
    "callback beside an external call": ([("parallel", ["external"], ["callback"])], {}),
    "loop, wait and attempt": (
        [("each", 2, 2, False, ["plain"]), ("wait", 9), ("attempt", ["one try"], "Declined", [])],
        {},
    ),
    "express with a lock": (["plain"], {"express": True, "lock": True}),
}
STEPLESS = (
    "Shuffle StartDirectly StartAgain StartRefused StartReplyLost StartTwice LetterRefused LetterReplyLost QueueDown"
    " OtherRunBefore OtherRunAround OtherRunAfter AnotherTry"
    " Signal NoSignal EarlySignal LastMomentSignal LateSignal DuplicateSignal"
)
NEED_AN_OPTION = {"Interrupt", "ReplyAfterInterrupt"}
NAMES = [name for name in faults.__all__ if name != "Fault"]


def story(attempts, began=0):
    return [(a.step, a.index, a.role, a.ran, a.outcome, round(a.started - began, 3)) for a in attempts]


def assert_repeated(built, result, given):
    built.ledger.clear()
    with built.runner() as local:
        began = local.clock.now
        if result.status == "not begun":
            with pytest.raises(UnknownRun):
                local.run(INPUT, fail=given)
            return
        run = local.run(INPUT, fail=given)
        assert run.status == result.status, result.id
        # Once the run is stuck, `check` plays the operator, and a local run leaves that to its caller.
        seen = result.attempts[: len(run.attempts)] if result.healed else result.attempts
        assert story(run.attempts, began) == story(seen), result.id
        assert [a.fault and a.fault.name for a in run.attempts] == [a.fault for a in seen], result.id
        assert not run.unfired or result.healed, result.id


@pytest.mark.search
@pytest.mark.check_itself
@pytest.mark.parametrize("name", SAGAS)
def test_every_scenario_is_repeated_by_its_faults_and_by_its_id(name):
    shape, options = SAGAS[name]
    built = Built(shape, **options)
    results = built.check().results + built.check(depth=3, budget=150, prune=False).results
    for number, result in enumerate(results):
        assert_repeated(built, result, result.id if number % 2 else result.faults)
    assert {type(each.fault).__name__ for result in results for each in result.faults} <= set(NAMES)


@pytest.mark.search
@pytest.mark.check_itself
def test_every_fault_is_one_that_check_tries():
    built = Built([("parallel", [("attempt", ["callback"], "Declined", [])], ["plain"])], lock=True)
    results = built.check(prune=False).results + Built(["plain"], express=True).check().results
    results += Built([("attempt", ["two effects"], "Broken", []), "external"]).check().results
    results += (
        Built([("receive", [], None), ("receive", [], []), "plain", ("interrupted", ["read only"], [])]).check().results
    )
    assert {each.fault.kind for result in results for each in result.faults} == set(NAMES)


def test_a_fault_for_after_the_resume_waits_for_it():
    local = runner(*Shop().steps("ab"))
    run = local.run(ORDER, fail="Reject at b + Fail at undo a + StartRefused at StartExecution #2")
    assert (run.status, run.unfired) == ("stuck", ["StartRefused at StartExecution #2"])
    local.client.resume("o-1")
    run = local.finish("o-1")
    assert (run.status, run.unfired, len(run.executions)) == ("compensated", [], 2)


@pytest.mark.parametrize("key", ["id", None])
def test_one_runner_repeats_a_scenario_for_several_runs(key):
    shop = Shop()
    local = runner(*shop.steps("ab"), key=key)
    for number in range(3):
        run = local.run({"id": str(number)}, fail="StartDirectly at start + SecondExecution at state b + Reject at b")
        assert (len(run.executions), run.unfired) == (2, [])
    assert len(local.client.list()) == 3


def test_a_violation_is_repeated():
    shop, paid = Shop(), []

    @shop.participant.step(no_undo="it is a test")
    def pay() -> None:
        paid.append(1)

    violation = check(saga(pay), ORDER, setup=paid.clear, observe=paid.copy, fail_fast=True).violations[0]
    for given in (violation.faults, violation.scenario):
        paid.clear()
        assert (runner(pay).run(ORDER, fail=given).status, paid) == ("completed", [1, 1])


def by_step(name, target="ask", **more):
    shop = Shop()
    local = runner(shop.step("a"), shop.callback("ask"), shop.step("c"), lock="everything")
    fault = getattr(faults, name)("Declined") if name.startswith("Raise") else getattr(faults, name)
    return local.run(ORDER, fail={target: fault, **more}, replies={"ask": {"of": "yes"}}), shop


@pytest.mark.parametrize("name", sorted(set(NAMES) - set(STEPLESS.split()) - NEED_AN_OPTION))
def test_a_fault_that_applies_to_a_step_strikes_it_by_name(name):
    run, _ = by_step(name)
    assert (run.unfired, run.settled) == ([], True)
    if "Reply" not in name or name in ("LostReply", "WriteReplyLost"):
        run, _ = by_step(name, "undo_a", c=Declined())
        assert (run.unfired, run.settled) == ([], True)


@pytest.mark.parametrize(
    ("name", "error", "log", "executions"),
    [
        ("Reject", "Rejected", ["a", "-a"], 1),
        ("FailAfterEffect", "InjectedError", ["a", "ask", "ask", "ask", "-ask", "-a"], 1),
        ("NoReply", "ReplyTimeout", ["a", "ask", "-ask", "-a"], 1),
        ("RejectReply", "Rejected", ["a", "ask", "-a"], 1),
        ("WriteReplyLost", None, ["a", "ask", "c"], 1),
        ("CrashAfterWrite", "Runtime.ExitError", ["a", "-ask", "-a"], 1),
        ("StopUnnoticed", "Saga.Stopped", ["a", "-a"], 2),
        ("Redeploy", None, ["a", "ask", "c"], 2),
    ],
)
def test_a_fault_by_name_does_what_it_says(name, error, log, executions):
    run, shop = by_step(name)
    assert (run.failure and run.failure.error, shop.log, len(run.executions)) == (error, log, executions)


def test_a_list_has_one_entry_for_each_attempt_whatever_their_kinds():
    shop = Shop()
    entries = [faults.Outage, faults.CrashAfterWrite, faults.Throttle, faults.CrashAfterEffect]
    run = runner(shop.step("a")).run(ORDER, fail={"a": entries})
    assert (run.status, run.unfired, shop.log, run.steps[0].attempts) == ("completed", [], ["a", "a"], 3)


def test_faults_by_step_and_by_place_mix():
    given = [{"b": Declined(), "undo_a": OSError()}, "LetterReplyLost at dead letter"]
    run = runner(*Shop().steps("ab")).run(ORDER, fail=given)
    assert (run.status, len(run.dead_letters), run.unfired) == ("stuck", 2, [])


@pytest.mark.parametrize(
    ("given", "told"),
    [
        *(({"a": getattr(faults, name)}, f"{name}.* does not strike a step") for name in STEPLESS.split()),
        ({"a": faults.Raise}, "takes exceptions and faults"),
        ({"a": faults.Rival}, "Rival needs a saga whose lock"),
        ("Explode at a", "there is no fault 'Explode'"),
        ("Raise at a", "there is no fault 'Raise'"),
        ("a", "is not a scenario's id"),
        (faults.Stop(), "takes a dict by step"),
        ([OSError()], "takes a dict by step"),
    ],
)
def test_what_cannot_work_is_refused(given, told):
    with pytest.raises(SagaError, match=told):
        runner(Shop().step("a")).run(ORDER, fail=given)
