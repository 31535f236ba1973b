"""Runs that want one lock wait in a queue, and the holder wakes the first."""

import json
from contextlib import suppress
from datetime import timedelta
from itertools import groupby
from random import Random

import pytest

from stepsaga import Refused, ref, wait
from stepsaga.pictures.waits import describe_waits
from stepsaga.testing import check
from stepsaga.testing.interceptors import DeleteItems, Unavailable
from support.interceptors import hooks
from support.rules import replaced, returning
from support.tally import ORDER, Declined, Order, Receipt, Shop, runner, saga

DAY = 86_400
YES = Receipt(of="yes")
STUCK = {"b": Declined(), "undo_a": OSError()}
on_both = pytest.mark.parametrize("express", [False, True], ids=["standard", "express"])


def locked(*steps, **options):
    return runner(*steps, lock=ref(Order).total, **options)


def queued(shop, *waiters, **options):
    """The run `holder` has the lock and waits for a reply. The others come one by one, and are answered at once."""
    local = locked(shop.step("a"), shop.callback("ask", within=2 * DAY), **{"lock_wait": DAY, **options})
    local.start({"id": "holder"})
    local.advance(1)
    for id in waiters:
        local.start({"id": id}, replies={"ask": YES})
        local.advance(1)
    return local, shop.token


def turns(shop):
    return [ctx.run for ctx in shop.contexts if ctx.step == "a"]


def statuses(local, *ids):
    return [local.client.status(id).status for id in ids]


def entries(local):
    items = [
        item for partition, held in local.dump()["items"].items() if "#lock#" in partition for item in held.items()
    ]
    return [item["value"] for name, item in items if name != "lock"]


def burst(runs, express):
    """Return each run's transitions and requests to the table."""
    shop, requests = Shop(), []
    local = locked(*shop.steps("ab"), express=express)
    local.intercept(hooks(store=lambda request, proceed: requests.append(request) or proceed(request)))
    ids = [str(number) for number in range(runs)]
    for id in ids:
        local.start({"id": id})
    local.advance(runs * 0.05)
    count, executions = len(requests), [each for id in ids for each in local.trace(id).executions]
    assert (turns(shop), set(statuses(local, *ids)), entries(local)) == (ids, {"completed"}, [])
    return sum(execution.transitions for execution in executions) / runs, count / runs


@on_both
def test_a_burst_is_served_in_order_and_a_run_costs_the_same_however_many_wait(express):
    assert burst(300, express) == pytest.approx(burst(30, express), rel=0.05)


@on_both
def test_a_long_lock_wait_does_not_slow_the_queue(shop, express):
    local, token = queued(shop, "z", "y", "x", express=express)
    local.advance(20_000)
    local.client.reply(token, YES)
    local.advance(10)
    assert (turns(shop), statuses(local, "x")) == (["holder", "z", "y", "x"], ["completed"])
    assert sum(execution.transitions for execution in local.trace("x").executions) < 40


def test_a_run_that_waits_on_express_holds_no_execution(shop):
    local, token = queued(shop, "next", express=True)
    assert [execution.error for execution in local.trace("next").executions] == ["Saga.Parked"]
    local.client.reply(token, YES)
    assert local.finish("next").status == "completed"


@on_both
def test_status_says_that_a_run_waits_for_the_lock_and_until_when(shop, express):
    local, token = queued(shop, "next", express=express)
    run = local.client.status("next")
    assert [(each.kind, each.until - run.started_at) for each in run.waiting] == [("lock", timedelta(days=1))]
    assert describe_waits(run)[0].startswith("It waits for the lock until ")
    assert [each.kind for each in local.client.status("holder").waiting] == ["reply"]
    local.client.reply(token, YES)
    assert local.finish("next").waiting == []


@on_both
@pytest.mark.parametrize("verb", ["cancel", "abandon", "forget"])
@pytest.mark.parametrize("who", ["holder", "first"])
def test_the_queue_moves_on_when_an_operator_ends_a_run(shop, express, verb, who):
    local, token = queued(shop, "first", "second", express=express)
    if verb == "forget":
        local.forget(who)
    else:
        getattr(local.client, verb)(who, **({"note": "by hand"} if verb == "abandon" else {}))
    if who == "first":
        local.client.reply(token, YES)
    # A run that is deleted from the table wakes nobody, so the others find out when they next look.
    local.advance(400 if (verb, who) == ("forget", "holder") else 5)
    assert (statuses(local, "second"), entries(local)) == (["completed"], [])
    assert ("first" in turns(shop)) == (who == "holder")


@on_both
def test_a_run_that_is_cancelled_in_the_queue_ends_at_once(shop, express):
    local, _ = queued(shop, "first", express=express)
    local.client.cancel("first")
    local.advance(5)
    assert (statuses(local, "first"), entries(local)) == (["compensated"], [])
    assert "RUNNING" not in [execution.status for execution in local.trace("first").executions]


@on_both
@pytest.mark.parametrize(("limit", "error"), [("lock_wait", "LockTimeout"), ("deadline", "Saga.DeadlineExceeded")])
def test_a_run_leaves_the_queue_when_its_time_is_up(shop, express, limit, error):
    local = locked(*shop.steps("ab"), express=express, **{"lock_wait": DAY, limit: 600})
    local.run({"id": "holder"}, fail=STUCK)
    run = local.run({"id": "next"})
    assert (run.status, run.failure.error, entries(local)) == ("compensated", error, [])
    assert 600 <= (run.ended_at - run.started_at).total_seconds() < 665


@on_both
def test_a_run_that_cannot_go_back_is_stuck_and_waits_anew_when_it_is_resumed(shop, express):
    local = locked(shop.step("a", no_undo="harmless"), wait(900), express=express, forward_only=True)
    local.start({"id": "holder"})
    local.advance(1)
    local.start({"id": "next"})
    local.advance(800)
    assert (local.client.status("next").stuck_on.error, entries(local)) == ("LockTimeout", [])
    local.client.resume("next")
    assert (local.finish("next").status, turns(shop)) == ("completed", ["holder", "next"])


@on_both
def test_a_reopened_run_takes_its_place_at_the_back(shop, express):
    local = locked(shop.step("a"), shop.callback("ask", within=60), wait(30), express=express)
    local.run({"id": "late"})
    token = shop.token
    for id in ("holder", "first"):
        local.start({"id": id}, replies={"ask": YES})
        local.advance(1)
    local.client.reply(token, YES)
    local.advance(1)
    assert [each.kind for each in local.client.status("late").waiting] == ["lock"]
    local.start({"id": "last"}, replies={"ask": YES})
    local.advance(95)
    assert [ctx.run for ctx in shop.contexts if ctx.step == "ask"][-4:] == ["holder", "first", "late", "last"]
    assert (statuses(local, "late", "last"), entries(local)) == (["compensated", "completed"], [])


@on_both
def test_a_run_of_a_new_version_is_woken_by_a_holder_of_the_old(shop, express):
    local, token = queued(shop, "old", express=express)
    local.deploy(saga(Shop().step("z"), lock=ref(Order).total))
    local.start({"id": "new"})
    local.advance(1)
    local.client.reply(token, YES)
    local.advance(3)
    assert statuses(local, "old", "new") == ["completed", "completed"]


@on_both
@pytest.mark.parametrize(("is_other_version", "within"), [(False, 220), (True, 70)])
def test_a_holder_that_wakes_nobody_only_delays_the_queue(shop, express, is_other_version, within):
    local, token = queued(shop, express=express, lock_wait=300)
    if is_other_version:
        local.deploy(saga(shop.step("a"), lock=ref(Order).total))
    for id in ("first", "second"):
        local.start({"id": id}, **({} if is_other_version else {"replies": {"ask": YES}}))
    local.advance(1)
    with replaced("journal.lock_queue.pass_on", returning(None)):
        local.client.reply(token, YES)
        local.advance(5)
    assert statuses(local, "holder", "first") == ["completed", "running"]
    local.advance(within)
    assert (turns(shop), statuses(local, "second")) == (["holder", "first", "second"], ["completed"])


@on_both
def test_a_lock_that_is_freed_just_before_a_run_begins_to_wait_is_not_slept_through(shop, express):
    local, token = queued(shop, express=express)

    def deliver(invocation, proceed):
        if invocation.state in ("Await lock", "Park") and invocation.run == "next":
            local.clock.sleep(3)
        return proceed(invocation)

    local.intercept(hooks(deliver=deliver))
    local.start({"id": "next"}, replies={"ask": YES})
    local.advance(1)
    local.client.reply(token, YES)
    local.advance(10)
    assert statuses(local, "holder", "next") == ["completed", "completed"]


def test_a_wake_that_is_throttled_is_sent_again(shop):
    local, token = queued(shop, "next")
    local.client.reply(token, YES)
    refusals = [Unavailable("ThrottlingException")] * 2

    def wake(task_token, proceed):
        if refusals:
            raise refusals.pop()
        proceed(task_token)

    local.intercept(hooks(wake=wake))
    local.advance(10)
    assert (refusals, statuses(local, "holder", "next")) == ([], ["completed", "completed"])


def test_erasing_a_run_takes_an_entry_that_it_left_in_the_queue(shop):
    local, _ = queued(shop, "gone")
    is_down = True

    def store(request, proceed):
        if is_down and isinstance(request, DeleteItems):
            raise Unavailable("no answer")
        return proceed(request)

    local.intercept(hooks(store=store))
    local.client.abandon("gone", note="by hand")
    assert entries(local) == ["gone"]
    is_down = False
    local.client.erase("gone")
    assert entries(local) == []
    local.advance(5)
    assert "gone" not in json.dumps({key: items for key, items in local.dump()["items"].items() if "#lock#" in key})


@on_both
def test_a_second_run_under_a_key_waits_like_any_other(shop, express):
    local = locked(shop.step("a"), wait(30), express=express)
    local.start(ORDER)
    local.advance(1)
    local.client.cancel("o-1")
    local.finish("o-1")
    local.start({"id": "holder"})
    local.client.start(ORDER, again=True)
    local.advance(1)
    assert [each.kind for each in local.client.status("o-1").waiting] == ["lock"]
    local.advance(61)
    assert (turns(shop)[-2:], statuses(local, "o-1")) == (["holder", "o-1"], ["completed"])


@on_both
def test_the_queue_keeps_the_promises_under_faults(shop, express):
    report = check(saga(shop.step("a"), shop.step("b"), lock=ref(Order).total), ORDER, express=express, depth=1)
    assert not report.violations


def race(seed, express):
    """Six runs arrive while every request takes a random time. Some are rejected, cancelled or started twice."""
    shop, random = Shop(), Random(seed)
    local = locked(*shop.steps("ab"), express=express, lock_wait=DAY)

    def slowly(request, proceed):
        if local.clock.inside:
            local.clock.sleep(random.choice([0, 0.001, 0.02, 0.2]))
        return proceed(request)

    local.intercept(hooks(store=slowly, wake=slowly, deliver=slowly))
    ids = [f"o-{number}" for number in range(6)]
    for position, id in enumerate(ids, 1):
        local.start({"id": id}, fail=random.choice([{}, {}, {"b": Declined()}]))
        if random.random() < 0.3:
            local.start_execution({"stepsaga": 1, "run": id}, key=id, name=f"duplicate-{id}")
        local.advance(random.choice([0, 0.1, 1, 3]))
        if random.random() < 0.3:
            with suppress(Refused):
                local.client.cancel(random.choice(ids[:position]))
    # This is over before any run looks again by itself, so a wake that is lost leaves one waiting.
    local.advance(200)
    assert (set(statuses(local, *ids)) <= {"completed", "compensated"}, entries(local)) == (True, [])
    holders = [run for run, _ in groupby(ctx.run for ctx in shop.contexts)]
    assert len(holders) == len(set(holders))


@on_both
def test_no_wake_is_lost_and_no_two_runs_overlap_however_requests_interleave(express):
    for seed in range(20):
        race(seed, express)
