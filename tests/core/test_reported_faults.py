"""Kinds of fault that users of other saga tools and samples have reported."""

from stepsaga import Retry, parallel, pivot, wait
from stepsaga.protocol.store import Unavailable
from stepsaga.testing import faults
from stepsaga.testing.interceptors import WriteItems
from support.interceptors import hooks
from support.tally import ORDER, Declined, Receipt, Shop, runner, saga

STUCK = {"b": Declined(), "undo_a": OSError()}


def test_a_run_that_fails_after_a_deploy_is_undone_by_its_own_code(shop):
    local, newer = runner(shop.step("a"), wait(600), shop.step("b")), Shop()
    local.start(ORDER)
    local.advance(1)
    local.deploy(saga(newer.step("a")))
    local.client.cancel("o-1")
    assert (local.finish("o-1").status, shop.log, newer.log) == ("compensated", ["a", "-a"], [])


def test_a_compensation_that_keeps_crashing_does_not_vanish(shop):
    run = runner(*shop.steps("ab")).run(ORDER, fail={"b": Declined(), "undo_a": faults.CrashBeforeEffect()})
    assert (run.dead_letters[0].stuck_on.error, run.dead_letters[0].owed[0].step) == ("Runtime.ExitError", "a")


def test_a_compensation_that_cannot_even_be_invoked_leaves_the_run_going_back(shop):
    local = runner(*shop.steps("ab"))
    run = local.run(ORDER, fail={"b": faults.Throttle(), "undo_b": faults.Throttle()})
    assert (run.dead_letters[0].direction, run.failure.step) == ("back", "b")


def test_a_caught_error_does_not_replace_the_data_that_the_undo_needs(shop):
    runner(*shop.steps("ab")).run(ORDER, fail={"b": Declined("x" * 50_000)})
    assert shop.undone_with == [Receipt(of="a")]


def test_a_number_in_a_text_field_fails_and_does_not_hang(shop):
    @shop.participant.step(read_only=True)
    def look() -> Receipt:
        return {"of": 7}

    run = runner(shop.step("a"), look).run(ORDER)
    assert (run.status, run.transitions) == ("compensated", 5)


def test_an_undo_after_a_stop_waits_for_the_write_in_flight(shop):
    runner(*shop.steps("ab")).run(ORDER, fail={"b": faults.Stop()})
    assert shop.log == ["a", "b", "-b", "-a"]


def test_an_invocation_that_arrives_after_the_rollback_does_nothing(shop):
    run = runner(*shop.steps("ab")).run(ORDER, fail={"b": faults.Late()})
    assert (run.status, shop.log) == ("compensated", ["a", "-a"])


def test_a_journal_outage_delays_the_rollback_and_does_not_lose_it(shop):
    local = runner(shop.step("a"), wait(10), shop.step("b"))
    clock = local.clock
    down = range(int(clock.now) + 5, int(clock.now) + 86_400)

    def flaky(request, proceed):
        if isinstance(request, WriteItems) and int(clock.now) in down:
            raise Unavailable("DynamoDB is down")
        return proceed(request)

    local.intercept(hooks(store=flaky))
    run = local.run(ORDER, fail={"b": Declined()})
    assert (run.status, shop.log) == ("compensated", ["a", "-a"])


def test_a_sibling_cannot_commit_after_the_rollback(shop):
    a, b, c = shop.steps("abc")
    runner(parallel(a, [b, c])).run(ORDER, fail={"a": Declined(), "b": [faults.Timeout()]})
    assert shop.log == ["b", "-b"]


def test_a_throttled_refund_is_retried(shop):
    local = runner(shop.step("a", undo_retry=Retry(attempts=1)), shop.step("b"))
    assert local.run(ORDER, fail={"b": Declined(), "undo_a": [faults.Throttle()] * 8}).status == "compensated"


def test_a_handler_that_dies_after_its_claim_does_not_hold_the_step_for_ever(shop):
    run = runner(shop.step("a", retry=Retry(attempts=2))).run(ORDER, fail={"a": [faults.CrashBeforeEffect()]})
    assert (run.status, shop.log) == ("completed", ["a"])


def test_a_cancel_during_the_rollback_does_not_cancel_the_undos(shop):
    run = runner(*shop.steps("abc")).run(ORDER, fail={"c": Declined(), "undo_b": faults.Cancel()})
    assert (run.failure.error, shop.log, len(run.executions)) == ("Declined", ["a", "b", "-b", "-a"], 1)


def test_timeouts_use_up_the_attempts_however_many_executions_there_are(shop):
    local = runner(pivot(shop.step("a", retry=Retry(attempts=3))))
    local.start(ORDER, fail={"a": faults.Timeout()})
    local.advance(45)
    local.trace("o-1").executions[0].stop()
    assert (local.finish("o-1").status, shop.log) == ("stuck", ["a", "a", "a"])
