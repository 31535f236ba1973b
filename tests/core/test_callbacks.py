import json
from base64 import urlsafe_b64encode

import pytest

from stepsaga import Context, InvalidInput, ReplyTimeout, UnknownRun, attempt, end, for_each, pivot, ref
from stepsaga.client import SagaClient
from stepsaga.journal.replies import parse_token
from support.tally import ORDER, Declined, Order, Receipt, lines, runner

YES = Receipt(of="yes")


def waiting(shop, *steps):
    local = runner(*steps)
    local.start(ORDER)
    local.advance(10)
    return local


def test_a_reply_is_the_result(shop):
    run = runner(shop.callback("ask"), shop.step("b"), output=ref("ask")).run(ORDER, replies={"ask": YES})
    assert (run.status, run.output, shop.log) == ("completed", YES, ["ask", "b"])


def test_a_rejection_is_a_definite_no(shop):
    local = waiting(shop, shop.step("a"), shop.callback("ask"))
    assert local.client.reject(shop.token, "TooDear", "over budget") == "accepted"
    run = local.finish("o-1")
    assert (run.compensated, str(run.failure)) == (["a"], "ask: TooDear: over budget")


def test_no_reply_in_time_compensates_the_request(shop):
    run = runner(shop.callback("ask", within=600)).run(ORDER)
    assert (run.failure.error, shop.undone_with) == ("ReplyTimeout", [None])
    assert 600 <= (run.ended_at - run.started_at).total_seconds() < 605


def test_each_item_has_its_own_reply(shop):
    local = runner(for_each(ref(Order).lines, shop.callback("ask")), output=ref("ask"))
    assert local.run(lines(2), replies={"ask": YES, "ask[1]": {"of": "other"}}).output == [YES, Receipt(of="other")]


def test_the_first_reply_holds(shop):
    local = waiting(shop, shop.callback("ask"))
    deliveries = [local.client.reply(shop.token, YES), local.client.reply(shop.token, {"of": "other"})]
    run = local.finish("o-1")
    assert [*deliveries, local.client.reject(shop.token)] == ["accepted", "duplicate", "duplicate"]
    assert (run.status, run.results) == ("completed", {"ask": YES})


def test_a_reply_may_come_before_the_function_returns(shop):
    @shop.participant.step(callback=True, reply=Receipt, reply_within=3600, read_only=True)
    def ask(ctx: Context) -> None:
        local.client.reply(ctx.reply_token, YES)

    local = runner(ask)
    run = local.run(ORDER)
    assert (run.results, (run.ended_at - run.started_at).total_seconds() < 1) == ({"ask": YES}, True)


@pytest.mark.parametrize("typed", [True, False])
def test_a_reply_that_does_not_fit_is_refused_and_can_be_sent_again(shop, typed):
    local = waiting(shop, shop.callback("ask"))
    client = local.client if typed else SagaClient(local.client.backend)
    with pytest.raises(InvalidInput, match="of"):
        client.reply(shop.token, {"of": 7})
    assert client.reply(shop.token, {"of": "yes"}) == "accepted"


def test_a_token_cannot_be_made_from_what_is_public(shop):
    local = waiting(shop, shop.callback("ask"))
    assert len(parse_token(shop.token)[3]) >= 22
    for token in (urlsafe_b64encode(json.dumps(["o-1", "ask", "", s]).encode()).decode() for s in (None, "", "guess")):
        with pytest.raises(UnknownRun, match="no step has issued"):
            local.client.reply(token, YES)
    with pytest.raises(UnknownRun, match="not a reply token"):
        local.client.reply("nonsense é", YES)


def test_a_token_survives_recovery(shop):
    local = waiting(shop, pivot(shop.step("a")), shop.callback("ask"))
    local.trace("o-1").executions[0].stop()
    local.advance(10)
    local.client.reply(shop.token, YES)
    run = local.finish("o-1")
    assert (run.status, shop.log, len(run.executions)) == ("completed", ["a", "ask"], 2)
    assert (run.ended_at - run.started_at).total_seconds() < 30


@pytest.mark.parametrize("ending", ["timeout", "cancel"])
def test_a_late_success_is_recorded_and_compensated_and_reopens_nothing(shop, ending):
    local = waiting(shop, shop.callback("ask"), shop.step("b"))
    if ending == "cancel":
        local.client.cancel("o-1")
    ended = local.finish("o-1").ended_at
    assert [local.client.reply(shop.token, YES), local.client.status("o-1").status] == ["late", "compensated"]
    local.finish("o-1")
    assert local.client.reply(shop.token, YES) == "late"
    run = local.finish("o-1")
    assert (shop.log, shop.undone_with) == (["ask", "-ask", "-ask"], [None, YES])
    assert (run.status, run.ended_at, run.steps[0].notes[-1].kind) == ("compensated", ended, "late reply")


def test_a_cancel_ends_the_waiting_execution(shop):
    local = waiting(shop, shop.callback("ask"))
    local.client.cancel("o-1")
    local.advance(10)
    assert [execution.status for execution in local.trace("o-1").executions] == ["FAILED", "FAILED"]


def test_a_late_success_of_an_abandoned_step_is_compensated_after_the_run_completed(shop):
    local = runner(shop.step("a"), attempt(shop.callback("ask"), on={ReplyTimeout: end("expired")}))
    assert local.run(ORDER).outcome == "expired"
    local.client.reply(shop.token, YES)
    run = local.finish("o-1")
    assert (run.status, run.settled, shop.log) == ("completed", True, ["a", "ask", "-ask", "-ask"])


def test_a_reply_that_a_rollback_overtakes_reaches_the_compensation(shop):
    local = waiting(shop, shop.callback("ask"), shop.step("b"))
    local.client.reply(shop.token, YES)
    local.client.cancel("o-1")
    assert (local.finish("o-1").status, shop.undone_with) == ("compensated", [YES])


@pytest.mark.parametrize("first", [{}, {"ask": Declined()}])
def test_after_the_pivot_a_resume_asks_again(shop, first):
    local = runner(pivot(shop.step("a")), shop.callback("ask"))
    assert local.run(ORDER, replies=first).status == "stuck"
    local.client.resume("o-1")
    local.advance(10)
    assert local.client.reply(shop.token, YES) == "accepted"
    assert (local.finish("o-1").status, shop.log) == ("completed", ["a", "ask", "ask"])


def test_after_the_pivot_a_resume_takes_the_reply_that_came_late(shop):
    local = runner(pivot(shop.step("a")), shop.callback("ask"), output=ref("ask"))
    local.run(ORDER)
    assert (local.client.reply(shop.token, YES), local.finish("o-1").status) == ("late", "stuck")
    local.client.resume("o-1")
    assert (local.finish("o-1").output, shop.log) == (YES, ["a", "ask"])
