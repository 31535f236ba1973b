from decimal import Decimal

import pytest

from backends import gateway
from backends.local import rows, seed
from checkout.local import observe
from checkout.orders import order_book
from checkout.shipping import Route, routes
from stepsaga import Context, InvalidInput
from stepsaga.testing import check, faults
from support.examples import CHECKOUT, published

pytestmark = pytest.mark.xdist_group("examples")

ORDER = CHECKOUT.input
STEPS = ["create_order", "reserve_inventory", "authorize_payment", "arrange_shipment"]
NOWHERE = {"address": {"street": "1 Example Street", "postcode": "00000"}}


@pytest.fixture
def runner():
    yield from CHECKOUT.runner()


def set_card(status):
    seed(gateway.cards, gateway.Card(id="card-1", status=status, limit=Decimal(500)))


def payments():
    return [(payment["status"], payment.get("amount")) for payment in rows(gateway.payments).values()]


def start_and_wait_to_ship(runner):
    seed(routes, Route(id="10115", status="suspended"))
    key = runner.start(ORDER)
    runner.advance(5)
    return key


def test_an_order_is_paid_shipped_and_confirmed_in_one_transition_a_step(runner):
    run = runner.run(ORDER)
    assert (run.status, run.transitions) == ("completed", 6)
    assert list(observe()["shipments"]) == [run.output.id]
    assert observe()["warehouse"]["available"] == {"kettle": 9, "mug": 38}
    assert payments() == [("captured", "59.90")]
    assert order_book.get("o-1001").history == ["placed", "confirmed"]
    assert published(run) == ["OrderPlaced", "OrderConfirmed"]


@pytest.mark.parametrize(
    ("change", "position", "error"),
    [
        ({"quantities": {"mug": 1, "kettle": 11}}, 2, "OutOfStock"),
        ({"total": "500.01"}, 3, "CardDeclined"),
        (NOWHERE, 4, "Undeliverable"),
    ],
)
def test_a_refused_order_is_undone_and_keeps_its_history(runner, change, position, error):
    before = observe()
    run = runner.run(ORDER | change)
    assert (run.status, run.failure.step, run.failure.error) == ("compensated", STEPS[position - 1], error)
    assert run.compensated == STEPS[: position - 1][::-1]
    assert run.transitions <= 2 * position + 2
    assert observe() == before
    assert order_book.get("o-1001").history == ["placed", f"cancelled: {error}"]
    assert published(run) == ["OrderPlaced", "OrderCancelled"]


def test_a_rollback_leaves_another_order_alone(runner):
    runner.run(ORDER)
    before = observe()
    assert runner.run(ORDER | NOWHERE | {"order_id": "o-2"}).status == "compensated"
    assert observe() == before


def test_a_hold_whose_result_was_lost_is_voided(runner):
    run = runner.run(ORDER, fail={"authorize_payment": faults.CrashAfterEffect()})
    assert run.status == "compensated"
    assert "authorize_payment" not in run.results
    assert payments() == [("voided", "59.90")]


@pytest.fixture
def one_key(monkeypatch):
    """The void is sent with the key of the authorization."""
    key_for = Context.key_for
    monkeypatch.setattr(
        Context, "key_for", lambda ctx, purpose: ctx.idempotency_key if purpose == "void" else key_for(ctx, purpose)
    )


def test_a_void_that_reuses_the_key_of_the_authorization_is_refused(runner, one_key):
    run = runner.run(ORDER | NOWHERE)
    assert (run.status, run.stuck_on.step, run.stuck_on.error) == ("stuck", "authorize_payment", "KeyReused")
    assert payments() == [("authorized", "59.90")]


def test_check_reports_a_void_that_reuses_the_key(one_key):
    report = check(CHECKOUT.machine, ORDER, **CHECKOUT.hooks, only="Reject at arrange_shipment")
    assert not report.ok
    assert "KeyReused" in str(report)


def test_the_probe_finds_a_capture_whose_result_was_lost(runner):
    run = runner.run(ORDER, fail={"capture_payment": [faults.CrashAfterEffect()]})
    assert run.status == "completed"
    assert [attempt.role for attempt in run.attempts if attempt.step == "capture_payment"] == ["action", "probe"]
    assert run.results["capture_payment"].amount == Decimal("59.90")


def test_a_suspended_route_is_waited_for(runner):
    key = start_and_wait_to_ship(runner)
    seed(routes, Route(id="10115"))
    assert runner.finish(key).status == "completed"
    assert payments() == [("captured", "59.90")]


def test_a_closed_card_account_leaves_the_run_stuck_until_it_is_reopened(runner):
    before = observe()
    key = start_and_wait_to_ship(runner)
    set_card("closed")
    seed(routes, Route(id="10115"))
    run = runner.finish(key)
    assert (run.status, run.failure.error, run.stuck_on.error) == ("stuck", "CardDeclined", "CannotVoid")
    [letter] = run.dead_letters
    assert [owed.call for owed in letter.owed] == ["void_authorization", "release_inventory", "cancel_order"]

    set_card("open")
    runner.client.resume(key)
    assert runner.finish(key).status == "compensated"
    assert observe() == before


@pytest.mark.parametrize("change", [{"total": "-1"}, {"total": "0.001"}, {"quantities": {"mug": -1}}])
def test_an_order_that_would_create_money_or_goods_is_refused(runner, change):
    with pytest.raises(InvalidInput, match=next(iter(change))):
        runner.run(ORDER | change)
    assert rows(order_book) == {}
