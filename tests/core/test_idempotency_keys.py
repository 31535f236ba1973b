"""Keys are a run's own, and an attempt of unknown outcome is repeated only while that is safe."""

from datetime import timedelta
from uuid import UUID

import pytest

from stepsaga import Context, External, Retry, Step, pivot
from stepsaga.testing import faults
from support.tally import ORDER, Declined, Receipt, Shop, runner

ONCE = Retry(attempts=1)


def keys_of(local, input=ORDER):
    run = local.run(input)
    return {run.steps[0].idempotency_key, *(event["id"] for event in run.events)}


def publishing():
    def announce(ctx: Context) -> None:
        ctx.publish({}, type="Done")

    return Shop().participant.step(announce, no_undo="it is news")


def test_keys_and_event_ids_are_repeatable_in_local_runs():
    assert keys_of(runner(publishing())) == keys_of(runner(publishing()))


def test_keys_and_event_ids_differ_between_stacks_and_after_a_business_key_is_reused():
    local = runner(publishing())
    first = keys_of(local)
    local.forget("o-1")
    others = [
        keys_of(local),
        keys_of(runner(publishing(), seed=1)),
        keys_of(runner(publishing()), {**ORDER, "total": 5}),
    ]
    assert len(first.union(*others)) == 4 * len(first) == 16


def test_the_key_that_status_shows_is_the_one_that_was_sent(shop):
    run = runner(*shop.steps("ab")).run(ORDER, fail={"b": Declined()})
    assert [ctx.idempotency_key for ctx in shop.contexts] == [run.steps[0].idempotency_key] * 2


def test_key_for_gives_each_purpose_a_key_of_its_own_that_never_changes():
    ctx = Context(idempotency_key="k")
    assert len({ctx.key_for("refund"), ctx.key_for("void"), Context(idempotency_key="l").key_for("refund")}) == 3
    assert str(UUID(ctx.key_for("refund"))) == "c18b95bd-4e69-40a2-8e0c-900b26ed354e"


def paying_over_a_weekend(shop, step, pause=timedelta(days=3)):
    local = runner(pivot(step))
    assert local.run(ORDER, fail={"pay": faults.CrashAfterEffect()}).status == "stuck"
    local.advance(pause)
    local.client.resume("o-1")
    return local, local.finish("o-1")


@pytest.mark.parametrize(("verdict", "log"), [("done", ["pay"]), ("not_done", ["pay", "pay"])])
def test_an_old_attempt_of_unknown_outcome_needs_a_verdict(shop, verdict, log):
    local, run = paying_over_a_weekend(shop, shop.step("pay", retry=ONCE))
    assert (run.stuck_on.error, shop.log) == ("IdempotencyKeyExpired", ["pay"])
    assert "resolve the step" in run.dead_letters[-1].stuck_on.cause
    local.client.resolve("o-1", "pay", verdict, note="looked", **({"result": {"of": "x"}} if verdict == "done" else {}))
    local.client.resume("o-1")
    assert (local.finish("o-1").status, shop.log) == ("completed", log)


def test_after_a_verdict_the_key_has_its_whole_lifetime_again(shop):
    local = runner(pivot(shop.step("pay", retry=Retry(attempts=2))))
    local.start(ORDER, fail={"pay": [OSError()] * 3})
    local.advance(timedelta(days=3))
    local.client.resolve("o-1", "pay", "not_done", note="looked")
    local.client.resume("o-1")
    assert local.finish("o-1").status == "completed"


@pytest.mark.parametrize(
    ("options", "pause", "status"),
    [
        ({}, timedelta(hours=23), "completed"),
        ({}, timedelta(hours=25), "stuck"),
        ({"key_lifetime": timedelta(days=7)}, timedelta(days=3), "completed"),
        ({"key_lifetime": timedelta(minutes=10)}, timedelta(hours=1), "stuck"),
        ({"key_lifetime": timedelta.max}, timedelta(days=900), "completed"),
        ({"read_only": True}, timedelta(days=3), "completed"),
    ],
)
def test_a_step_says_how_long_its_key_lasts(shop, options, pause, status):
    assert paying_over_a_weekend(shop, shop.step("pay", retry=ONCE, **options), pause)[1].status == status


def test_an_idempotent_existing_lambda_has_the_same_limit(shop):
    step = Step("pay", action=External("pay"), idempotent=True, retry=ONCE)
    assert paying_over_a_weekend(shop, step)[1].stuck_on.error == "IdempotencyKeyExpired"


def test_before_the_pivot_an_expired_key_turns_the_run_back(shop):
    step = shop.step("a", retry=Retry(interval=timedelta(days=2), jitter=False))
    run = runner(step).run(ORDER, fail={"a": [faults.CrashAfterEffect()]})
    assert (run.status, run.failure.error, shop.log) == ("compensated", "IdempotencyKeyExpired", ["a", "-a"])


def probed(shop, answer, **options):
    step = shop.step("pay", retry=options.pop("retry", Retry()))
    step.probe(**options)(lambda: answer)
    return step


def test_a_probe_stands_in_for_the_verdict(shop):
    _, run = paying_over_a_weekend(shop, probed(shop, Receipt(of="found"), retry=ONCE))
    assert (run.status, run.results, shop.log) == ("completed", {"pay": Receipt(of="found")}, ["pay"])


@pytest.mark.parametrize(
    ("voids_key", "as_pivot", "status", "log"),
    [
        (False, False, "compensated", ["hold", "-pay", "-hold"]),
        (False, True, "stuck", ["hold"]),
        (True, False, "compensated", ["hold", "-hold"]),
        (True, True, "compensated", ["hold", "-hold"]),
    ],
)
def test_only_a_probe_that_voids_the_key_proves_that_nothing_happened(shop, voids_key, as_pivot, status, log):
    pay = probed(shop, None, voids_key=voids_key)
    run = runner(shop.step("hold"), pivot(pay) if as_pivot else pay).run(
        ORDER, fail={"pay": [TimeoutError(), Declined()]}
    )
    assert (run.status, shop.log) == (status, log)
