"""A success that comes too late is compensated, taken on a resume, or reported. It is never dropped."""

import pytest

from stepsaga import Refused, ReplyTimeout, attempt, end, pivot, ref, wait
from stepsaga.testing import faults
from support.tally import ORDER, Declined, Order, Receipt, runner

YES = Receipt(of="yes")


def transfer_or_card(shop):
    return attempt(shop.callback("transfer", within=60), on={ReplyTimeout: shop.step("card")})


@pytest.mark.parametrize("reply_after", [120, 1_200])
@pytest.mark.parametrize(("fail", "status"), [({}, "completed"), ({"ship": Declined()}, "compensated")])
def test_an_abandoned_path_is_compensated_whichever_way_the_pivot_goes(shop, reply_after, fail, status):
    local = runner(transfer_or_card(shop), wait(600), pivot(shop.step("ship")))
    local.start(ORDER, fail=fail)
    local.advance(reply_after)
    assert local.client.reply(shop.token, YES) == "late"
    run = local.finish("o-1")
    assert (run.status, run.settled, run.owed, run.dead_letters) == (status, True, [], [])
    assert shop.undone_with.count(YES) == 1


def test_a_step_that_was_resolved_as_not_done_is_compensated_after_all(shop):
    local = runner(shop.callback("ask", within=60), shop.step("b"))
    local.run(ORDER, fail={"undo_ask": faults.Throttle()})
    local.client.resolve("o-1", "ask", "not_done", note="nothing yet")
    local.client.resume("o-1")
    assert (local.finish("o-1").status, shop.undone_with) == ("compensated", [])
    local.client.reply(shop.token, YES)
    assert (local.finish("o-1").status, shop.undone_with) == ("compensated", [YES])


def holding_and_reopened(shop, **options):
    """Run A has been compensated, run B holds the lock, and A's late success comes."""
    local = runner(shop.callback("ask", within=60), wait(600), lock=ref(Order).total, **options)
    local.run({"id": "A"})
    token = shop.token
    local.start({"id": "B"}, replies={"ask": Receipt(of="B")})
    local.advance(5)
    local.client.reply(token, YES)
    local.advance(100)
    assert YES not in shop.undone_with
    return local


def test_a_reopened_run_waits_for_its_lock(shop):
    local = holding_and_reopened(shop, lock_wait=3_600)
    assert (local.finish("A").status, local.finish("B").status, shop.undone_with[-1]) == (
        "compensated",
        "completed",
        YES,
    )


def test_a_reopened_run_that_cannot_get_its_lock_is_reported(shop):
    local = holding_and_reopened(shop, lock_wait=120)
    run = local.finish("A")
    assert (run.stuck_on.error, run.dead_letters[0].owed[0].result) == ("Saga.Locked", {"of": "yes"})
    local.client.resume("A")
    assert (local.finish("A").status, shop.undone_with[-1]) == ("compensated", YES)


def stuck_on_the_pivot(shop):
    local = runner(shop.step("hold"), pivot(shop.callback("transfer", within=60)))
    assert local.run(ORDER).status == "stuck"
    return local


def test_a_pivot_whose_late_success_is_recorded_only_goes_forward(shop):
    local = stuck_on_the_pivot(shop)
    local.client.resolve("o-1", "transfer", "not_done", note="nothing at the bank yet")
    assert local.client.reply(shop.token, YES) == "late"
    with pytest.raises(Refused, match="cannot be cancelled"):
        local.client.cancel("o-1")
    with pytest.raises(Refused, match="a reply has said that transfer succeeded"):
        local.client.resolve("o-1", "transfer", "not_done", note="again")
    local.advance(3 * 86_400)
    local.client.resume("o-1")
    run = local.finish("o-1")
    assert (run.status, run.results["transfer"], shop.log) == ("completed", YES, ["hold", "transfer"])


def undone_by_hand(local, step):
    run = local.finish("o-1")
    (owed,) = [owed for owed in run.dead_letters[-1].owed if owed.needs == "compensation" and not owed.call]
    assert (run.status, run.stuck_on.error, owed.step, owed.result) == ("stuck", "LateSuccess", step, {"of": "yes"})
    with pytest.raises(Refused, match="undo it"):
        local.client.resume("o-1")
    local.client.resolve("o-1", step, "compensated", note="sent back")
    local.client.resume("o-1")
    return local.finish("o-1")


@pytest.mark.parametrize("reply_after", [0, 600])
def test_a_pivot_that_succeeds_after_a_cancel_is_reported(shop, reply_after):
    local = stuck_on_the_pivot(shop)
    local.client.resolve("o-1", "transfer", "not_done", note="nothing at the bank yet")
    local.client.cancel("o-1")
    local.advance(reply_after)
    assert local.client.reply(shop.token, YES) == "late"
    run = undone_by_hand(local, "transfer")
    assert (run.status, shop.log) == ("compensated", ["hold", "transfer", "-hold"])


@pytest.mark.parametrize("reply_after", [120, 1_200])
def test_after_the_pivot_a_success_on_an_abandoned_path_is_reported(shop, reply_after):
    local = runner(pivot(shop.step("ship")), transfer_or_card(shop), wait(600))
    local.start(ORDER)
    local.advance(reply_after)
    assert local.client.reply(shop.token, YES) == "late"
    assert (undone_by_hand(local, "transfer").status, shop.log) == ("completed", ["ship", "transfer", "card"])


def test_a_step_that_is_declared_harmless_only_gets_a_note(shop):
    ask = shop.callback("ask", within=60, no_undo="it is a mail")
    local = runner(pivot(shop.step("ship")), attempt(ask, on={ReplyTimeout: end("unanswered")}))
    local.run(ORDER)
    local.client.reply(shop.token, YES)
    run = local.finish("o-1")
    assert (run.status, run.steps[-1].notes[-1].kind) == ("completed", "late reply")


def test_late_replies_add_little_to_a_record_and_a_success_still_counts(shop):
    local = runner(shop.callback("ask", within=60))
    local.run(ORDER)
    assert {local.client.reject(shop.token, f"No{n}" * 300) for n in range(500)} == {"late"}
    local.client.reply(shop.token, YES)
    notes = local.finish("o-1").steps[0].notes
    assert (sum(len(note.text) for note in notes) < 1_000, shop.undone_with) == (True, [None, YES])


def test_a_success_after_an_operators_verdict_is_noted_once(shop):
    local = stuck_on_the_pivot(shop)
    local.client.resolve("o-1", "transfer", "done", note="paid by hand", result={"of": "hand"})
    local.client.resume("o-1")
    assert [local.client.reply(shop.token, YES) for _ in range(2)] == ["late", "late"]
    run = local.finish("o-1")
    noted = [note.text for note in run.steps[-1].notes if note.kind == "late reply"]
    assert (run.results["transfer"].of, noted) == ("hand", ['succeeded with {"of":"yes"}'])


def test_a_verdict_cannot_replace_a_late_result(shop):
    local = stuck_on_the_pivot(shop)
    local.client.reply(shop.token, YES)
    with pytest.raises(Refused, match="a reply has given transfer its result"):
        local.client.resolve("o-1", "transfer", "done", note="paid by hand", result={"of": "hand"})
