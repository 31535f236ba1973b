"""A signal ends the wait of a callback step that names it in `interrupted_by`."""

from datetime import timedelta

import pytest
from pydantic import BaseModel, field_validator

from stepsaga import (
    Context,
    External,
    Interrupted,
    ReplyTimeout,
    Retry,
    SagaError,
    Step,
    attempt,
    end,
    for_each,
    parallel,
    pivot,
    receive,
    ref,
)
from stepsaga.client.signals import send
from stepsaga.journal.journal import Journal
from stepsaga.testing import LocalRunner, check, faults
from support.full_sweep import FULL_SWEEP
from support.tally import ORDER, Order, Receipt, Shop, lines, runner, saga

HOUR = 3_600
YES = Receipt(of="yes")
on_both_machines = pytest.mark.parametrize("express", [False, True])


class Paid(BaseModel):
    cents: int = 1

    @field_validator("cents")
    @classmethod
    def is_positive(cls, cents):
        assert cents > 0
        return cents


class Moved(BaseModel):
    pass


def unless_paid(shop, body=None, **options):
    ask = shop.callback("ask", 9 * HOUR, interrupted_by=Paid, **options)
    paid = receive(Paid, within=60, then=[shop.step("book"), end("paid")], otherwise=[])
    return attempt(body(ask) if body else ask, on={Interrupted: paid, ReplyTimeout: end("unanswered")})


def waiting(*steps, input=ORDER, **options):
    local = runner(*steps, **options)
    local.client.start(input)
    local.advance(2 * HOUR)
    return local


def outcome_soon_after_paying(local):
    assert local.client.signal("o-1", Paid()) == "accepted"
    local.advance(10)
    return local.client.status("o-1").outcome


@on_both_machines
def test_the_signal_ends_the_wait_at_once_and_cancels_the_reminders(express):
    shop = Shop()
    reminders = {timedelta(hours=hours): shop.step(f"after_{hours}", no_undo="a mail") for hours in (1, 5)}
    local = waiting(unless_paid(shop, reminders=reminders), shop.step("suspend"), express=express)
    assert [str(wait) for wait in local.client.status("o-1").waiting] == ["the reply to ask, or the signal Paid"]
    assert outcome_soon_after_paying(local) == "paid"
    local.advance(10 * HOUR)
    assert shop.log == ["ask", "after_1", "-ask", "book"]


@on_both_machines
@pytest.mark.parametrize("seed", range(8))
def test_a_step_is_interrupted_although_another_branch_takes_the_signal_first(express, seed):
    shop = Shop()
    ask = shop.callback("ask", 9 * HOUR, interrupted_by=Paid)
    asking = attempt(ask, shop.step("suspend"), on={Interrupted: receive(Paid, within=1, otherwise=[])})
    local = waiting(parallel(asking, receive(Paid, within=9 * HOUR, otherwise=[])), express=express, seed=seed)
    local.client.signal("o-1", Paid())
    local.advance(120)
    assert (local.client.status("o-1").status, shop.log) == ("completed", ["ask", "-ask"])


@on_both_machines
def test_a_signal_that_a_validator_refuses_interrupts_nothing(express):
    shop = Shop()
    local = waiting(unless_paid(shop), express=express)
    # This is what a client does that has only the schema.
    backend = local.client.backend
    assert send(backend, Journal(backend, "shop", "o-1"), "Paid", '{"cents":-5}') == "accepted"
    local.advance(HOUR)
    run = local.client.status("o-1")
    assert ([wait.kind for wait in run.waiting], run.signals[0].failure.step) == (["reply"], "ask")
    assert outcome_soon_after_paying(local) == "paid"


@on_both_machines
@pytest.mark.parametrize(
    ("ending", "interval"),
    [("signal", 20), ("reply", 20), ("signal", 10 * HOUR), ("reply", 10 * HOUR), ("timeout", 10 * HOUR)],
)
def test_a_reminder_that_is_between_retries_is_cancelled_and_does_not_hold_the_wait_up(express, ending, interval):
    shop = Shop()
    nudge = shop.step("nudge", no_undo="a mail", retry=Retry(attempts=2, interval=interval, jitter=False))
    local = runner(unless_paid(shop, reminders={timedelta(hours=1): nudge}), express=express)
    local.start(ORDER, fail={"nudge": [OSError("the mail server is down")]})
    local.advance(HOUR + 1)
    for _ in range(60):  # A parked run's timer may be a minute late.
        local.advance(not any(attempt.step == "nudge" for attempt in local.trace("o-1").attempts))
    if ending == "signal":
        local.client.signal("o-1", Paid())
    elif ending == "reply":
        local.client.reply(shop.token, YES)
    local.advance(8 * HOUR + 60 if ending == "timeout" else 60)
    assert (local.client.status("o-1").status, "nudge" in shop.log) == ("completed", False)


@on_both_machines
def test_a_signal_that_came_before_the_request_interrupts_it(express):
    shop = Shop()
    local = waiting(shop.callback("first", 9 * HOUR), unless_paid(shop), express=express)
    local.client.signal("o-1", Paid())
    local.client.reply(shop.token, YES)
    local.advance(10)
    assert local.client.status("o-1").outcome == "paid"


@on_both_machines
def test_a_reply_or_a_timeout_that_comes_first_holds(express):
    shop = Shop()
    local = waiting(unless_paid(shop), shop.callback("next"), express=express)
    local.client.reply(shop.token, YES)
    local.advance(10)
    assert (local.client.signal("o-1", Paid()), shop.log) == ("late", ["ask", "next"])
    assert waiting(unless_paid(Shop()), express=express).finish("o-1").outcome == "unanswered"


@on_both_machines
def test_a_signal_of_another_type_does_not_interrupt(express):
    shop = Shop()
    local = waiting(unless_paid(shop), receive(Moved, within=60), express=express)
    assert local.client.signal("o-1", Moved()) == "accepted"
    local.advance(HOUR)
    assert [wait.kind for wait in local.client.status("o-1").waiting] == ["reply"]


def test_a_reply_after_the_interruption_is_late_and_is_compensated():
    shop = Shop()
    local = waiting(unless_paid(shop))
    token = shop.token
    assert outcome_soon_after_paying(local) == "paid"
    assert local.client.reply(token, YES) == "late"
    local.advance(HOUR)
    assert (local.client.status("o-1").status, shop.undone_with) == ("completed", [None, YES])


@on_both_machines
def test_one_signal_interrupts_every_item_of_a_loop(express):
    shop = Shop()
    local = waiting(unless_paid(shop, lambda ask: for_each(ref(Order).lines, ask)), input=lines(3), express=express)
    assert outcome_soon_after_paying(local) == "paid"
    assert sorted(shop.log) == ["-ask[0]", "-ask[1]", "-ask[2]", "ask[0]", "ask[1]", "ask[2]", "book"]


@on_both_machines
def test_a_run_that_was_open_at_a_deploy_is_interrupted_by_its_own_version(express):
    old, new = Shop(), Shop()
    local = waiting(unless_paid(old), express=express)
    local.deploy(saga(new.callback("ask")))
    assert (outcome_soon_after_paying(local), new.log) == ("paid", [])


def test_an_existing_lambda_can_be_interrupted():
    options = {"callback": True, "reply_within": 9 * HOUR, "interrupted_by": Paid, "no_undo": "a mail"}
    ask = Step("ask", action=External("ask"), payload={"token": ref(Context).reply_token}, **options)
    paid = receive(Paid, within=60, then=end("paid"))
    local = waiting(attempt(ask, on={Interrupted: paid}), stubs={"ask": lambda _: {}})
    assert outcome_soon_after_paying(local) == "paid"


SWEPT = {
    "before the pivot": lambda shop: [shop.step("a"), unless_paid(shop), pivot(shop.step("b"))],
    "after the pivot": lambda shop: [pivot(shop.step("a")), unless_paid(shop)],
    "beside a step": lambda shop: [unless_paid(shop, lambda ask: parallel(ask, shop.step("a")))],
    "in a loop": lambda shop: [unless_paid(shop, lambda ask: for_each(ref(Order).lines, ask))],
}


@pytest.mark.search
@on_both_machines
@pytest.mark.parametrize("shape", SWEPT)
def test_the_promises_hold_under_faults(shape, express):
    report = check(saga(*SWEPT[shape](Shop())), lines(2), express=express, budget=None if FULL_SWEEP else 120)
    assert not report.violations


@pytest.mark.parametrize("fault", [faults.Interrupt, faults.ReplyAfterInterrupt])
def test_the_fault_is_given_by_the_steps_name(fault):
    shop = Shop()
    assert runner(unless_paid(shop)).run(ORDER, fail={"ask": fault}).outcome == "paid"
    with pytest.raises(SagaError, match="no step with interrupted_by= named 'ask'; it has: none"):
        LocalRunner(saga(shop.callback("ask"))).run(ORDER, fail={"ask": fault})


@pytest.mark.parametrize(
    "around",
    [
        lambda ask: [ask, receive(Paid, within=60)],
        lambda ask: attempt(ask, on={ReplyTimeout: receive(Paid, within=60)}),
        lambda ask: attempt(ask, on={Interrupted: receive(Moved, within=60)}),
        lambda ask: attempt(attempt(ask, on={Exception: []}), on={Interrupted: receive(Paid, within=60)}),
    ],
)
def test_an_interruption_must_lead_to_a_receive_of_its_signal(around):
    with pytest.raises(SagaError, match=r"write attempt\(ask, on=\{Interrupted: receive\(Paid, \.\.\.\)\}\)"):
        saga(around(Shop().callback("ask", interrupted_by=Paid)))


def test_the_option_takes_one_class_and_only_on_a_callback():
    with pytest.raises(SagaError, match="must be the class of one signal"):
        saga(Shop().callback("ask", interrupted_by=Paid | Moved))
    with pytest.raises(SagaError, match="is not a callback"):
        saga(Shop().step("a", interrupted_by=Paid))
