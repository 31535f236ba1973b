"""What a run may and may not do around an operator's verbs."""

import pytest

from stepsaga import Refused, Retry, Saga, SagaError, attempt, end, for_each, pivot, ref, when
from stepsaga.testing import faults
from support.tally import ORDER, Declined, Order, lines, runner

BY_HAND = {"note": "by hand", "result": {"of": "hand"}}


def test_resolving_an_items_last_step_skips_no_other(shop):
    local = runner(
        pivot(shop.step("debit")), for_each(ref(Order).lines, shop.steps(["pay", "tell"]), max_concurrency=1)
    )
    local.run(lines(3), fail={"pay[1]": OSError()})
    with pytest.raises(SagaError, match="has no item 3"):
        local.client.resolve("o-1", "tell", "done", index=[3], **BY_HAND)
    local.client.resolve("o-1", "tell", "done", index=[1], **BY_HAND)
    local.client.resume("o-1")
    assert (local.finish("o-1").status, shop.log[3:]) == ("completed", ["pay[1]", "pay[2]", "tell[2]"])


@pytest.mark.parametrize("payloads", ["inline", "journal"])
@pytest.mark.parametrize(
    ("steps", "unreachable"),
    [
        (lambda s: [pivot(s.step("a")), s.step("b")], "b"),
        (lambda s: [pivot(s.step("a")), when(ref(Order).total > 1, s.step("b"))], "b"),
        (lambda s: [pivot(s.step("a")), for_each(ref(Order).lines, s.step("b"))], "b"),
        (lambda s: s.steps("az"), "undo_a"),
    ],
)
@pytest.mark.parametrize("delay", [0, 3_600])
def test_a_stuck_run_starts_nothing_for_a_late_invocation_or_a_duplicate_start(
    shop, steps, unreachable, payloads, delay
):
    local = runner(*steps(shop), payloads=payloads)
    # The last invocation that Step Functions gives up on arrives after the run is stuck.
    lost = [faults.Late(by=10**7)] * 14 + [faults.Late(by=delay + 1)]
    local.start(lines(1), fail={unreachable: lost, **({"z": Declined()} if unreachable == "undo_a" else {})})
    assert local.client.wait("o-1").status == "stuck"
    local.start_execution(lines(1), key="o-1", name="duplicate")
    assert (local.finish("o-1").status, shop.log) == ("stuck", ["a"])
    local.client.resume("o-1")
    assert (local.finish("o-1").status != "stuck", len(shop.log)) == (True, 2)


@pytest.mark.parametrize("payloads", ["inline", "journal"])
@pytest.mark.parametrize("stopped_at", ["a", "b"])
@pytest.mark.parametrize("is_reused", [False, True])
def test_a_redrive_of_a_deleted_run_does_nothing(shop, payloads, stopped_at, is_reused):
    local = runner(*shop.steps("ab"), shop.callback("ask"), payloads=payloads)
    stopped = local.run(ORDER, fail={stopped_at: faults.Stop()}).executions[0]
    local.forget("o-1")
    shop.log.clear()
    if is_reused:
        local.start({**ORDER, "total": 999}, fail={"a": [OSError()]})
    stopped.redrive()
    local.advance(100)
    assert stopped.error == "Saga.Superseded" or not is_reused
    assert (shop.log, [run.status for run in local.client.list()]) == (
        (["a", "b", "ask"], ["running"]) if is_reused else ([], [])
    )


def test_a_very_late_invocation_of_a_deleted_run_does_nothing(shop):
    local = runner(shop.step("a"), shop.step("b", retry=Retry(attempts=1)))
    local.start(ORDER, fail={"b": faults.Late()})
    assert local.client.wait("o-1").status == "compensated"
    local.forget("o-1")
    local.advance(7_200)
    assert shop.log == ["a", "-a"]


def test_a_callback_can_be_resolved_before_it_has_begun(shop):
    local = runner(pivot(shop.step("a")), shop.step("b"), shop.callback("ask"), output=ref("ask"))
    local.run(ORDER, fail={"b": Declined()})
    local.client.resolve("o-1", "ask", "done", **BY_HAND)
    local.client.resume("o-1")
    assert (local.finish("o-1").output.of, shop.log) == ("hand", ["a", "b"])


@pytest.mark.parametrize("nested", [False, True])
def test_a_chain_that_goes_on_past_a_failure_keeps_to_compensate_after(shop, nested):
    first, goods, charge, z = shop.steps(["first", "goods", "charge", "z"])
    charge = Saga("n", input=Order, steps=[charge]) if nested else charge
    local = runner(first, goods, charge.using(compensate_after=goods), z, on_compensation_failure="continue")
    run = local.run(ORDER, fail={"z": Declined(), "undo_goods": OSError()})
    assert (run.stuck_on.step, run.compensated) == ("goods", ["first"])
    local.client.resume("o-1")
    assert local.finish("o-1").compensated == ["first", "goods", "n.charge" if nested else "charge"]


@pytest.mark.parametrize(
    "steps",
    [
        lambda s: [pivot(s.step("a")), s.step("y")],
        lambda s: [pivot(s.step("p")), s.step("a"), when(ref(Order).total > 1, s.step("y"))],
        lambda s: [pivot(s.step("p")), when(ref(Order).total > 1, s.step("a"), s.step("y"))],
        lambda s: [pivot(s.step("p")), attempt(s.step("a"), on={Declined: s.step("y")})],
        lambda s: [pivot(s.step("p")), s.step("a"), when(ref(Order).total > 1, end("early")), s.step("y")],
    ],
)
def test_a_step_that_the_run_may_never_reach_cannot_be_resolved(shop, steps):
    local = runner(*steps(shop))
    local.run(ORDER, fail={"a": OSError()})
    with pytest.raises(Refused, match=r"may never reach y|may take a path without y"):
        local.client.resolve("o-1", "y", "done", **BY_HAND)


def test_a_step_on_the_path_that_was_chosen_can_be_resolved_before_it_has_begun(shop):
    local = runner(pivot(shop.step("p")), when(ref(Order).total > 1, shop.steps("ay"), end("early")))
    local.run(ORDER, fail={"a": Declined()})
    local.client.resolve("o-1", "y", "done", **BY_HAND)
    local.client.resume("o-1")
    assert (local.finish("o-1").status, shop.log) == ("completed", ["p", "a"])


@pytest.mark.parametrize("options", [{}, {"forward_only": True}])
def test_a_rejection_after_an_unknown_outcome_takes_no_other_way_of_paying(shop, options):
    first = shop.step("ship") if options else pivot(shop.step("ship"))
    local = runner(first, attempt(shop.step("wallet"), on={Declined: shop.step("card")}), **options)
    run = local.run(ORDER, fail={"wallet": [faults.CrashAfterEffect(), Declined()]})
    assert (run.status, run.stuck_on.step, shop.log) == ("stuck", "wallet", ["ship", "wallet"])
    local.client.resolve("o-1", "wallet", "done", **BY_HAND)
    local.client.resume("o-1")
    assert (local.finish("o-1").status, shop.log) == ("completed", ["ship", "wallet"])
