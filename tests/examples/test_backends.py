"""What the sagas rest on. Each test runs on moto and in memory, which also shows that the two agree."""

from decimal import Decimal

import pytest
from moto import mock_aws

from backends import gateway, tables
from backends.gateway import CannotVoid, Card, CardDeclined
from backends.local import holdings, live, rows, seed
from backends.provider import KeyReused
from backends.stock import Article, OutOfStock, Reservation, Stock
from backends.tables import Conflict, TooLate, commit
from checkout.models import Order
from support.memory_tables import memory_tables

stock = Stock("TEST")
FULL = {"available": {"a": 5, "b": 1}, "reserved": {}}


@pytest.fixture(autouse=True, params=["moto", "memory"])
def dynamodb(request, monkeypatch):
    with mock_aws() if request.param == "moto" else memory_tables():
        for table in (stock.articles, stock.reservations, gateway.cards, gateway.payments):
            monkeypatch.setenv(table.variable, table.variable)
            if request.param == "moto":
                tables.client().create_table(
                    TableName=table.name,
                    KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
                    AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
                    BillingMode="PAY_PER_REQUEST",
                )
        seed(stock.articles, Article(id="a", available=5), Article(id="b", available=1))
        seed(gateway.cards, Card(id="card", limit=Decimal(100)))
        yield


def close_card():
    seed(gateway.cards, Card(id="card", status="closed", limit=Decimal(100)))


def test_a_repeat_reserves_and_releases_once():
    assert stock.reserve("k", {"a": 2, "b": 1}) == stock.reserve("k", {"a": 2, "b": 1})
    assert holdings(stock)["available"] == {"a": 3, "b": 0}
    stock.release("undo", original="k")
    stock.release("undo", original="k")
    assert holdings(stock) == FULL


def test_a_release_leaves_other_reservations_alone():
    stock.reserve("first", {"a": 2})
    stock.reserve("second", {"a": 1})
    stock.release("undo", original="first")
    assert holdings(stock)["available"]["a"] == 4
    assert list(live(stock.reservations)) == ["second"]


@pytest.mark.parametrize(("wanted", "short"), [({"a": 1, "b": 2}, "b"), ({"a": 1, "unknown": 1}, "unknown")])
def test_a_shortage_takes_nothing(wanted, short):
    with pytest.raises(OutOfStock, match=f"of {short}$"):
        stock.reserve("k", wanted)
    assert holdings(stock) == FULL


def test_losing_a_race_for_the_last_one_to_another_attempt_is_not_a_rejection(monkeypatch):
    stock.reserve("k", {"b": 1})
    monkeypatch.setattr(stock.reservations, "is_repeat", lambda row: False)
    with pytest.raises(Conflict, match="k, b"):
        stock.reserve("k", {"b": 1})


def test_a_change_to_a_row_that_has_moved_on_is_refused():
    held = stock.reserve("k", {"a": 1})
    stock.release("undo", original="k")
    for stale in (held, Reservation(id="absent", quantities={})):
        with pytest.raises(Conflict, match=stale.id):
            commit(stock.reservations.change(stale, status="released"), stock.articles.add("a", "available", 1))
    assert holdings(stock) == FULL


def test_an_action_that_arrives_after_its_compensation_is_refused():
    stock.release("undo", original="k")
    gateway.void("undo", original="k")
    with pytest.raises(TooLate, match="released"):
        stock.reserve("k", {"a": 1})
    with pytest.raises(TooLate, match="voided"):
        gateway.authorize("k", "card", Decimal(1))
    assert (holdings(stock), live(gateway.payments)) == (FULL, {})


@pytest.mark.parametrize(("card", "amount", "why"), [("card", "100.01", "limit"), ("other", "1", "unknown")])
def test_a_declined_card_holds_nothing(card, amount, why):
    with pytest.raises(CardDeclined, match=why):
        gateway.authorize("k", card, Decimal(amount))
    assert rows(gateway.payments) == {}


def test_a_repeat_gets_the_first_answer_even_after_the_card_is_closed():
    authorization = gateway.authorize("k", "card", Decimal("99.99"))
    assert gateway.find_receipt(authorization) is None
    receipt = gateway.capture("take", authorization)
    close_card()
    assert gateway.authorize("k", "card", Decimal("99.99")) == authorization
    assert gateway.capture("take", authorization) == gateway.find_receipt(authorization) == receipt
    assert receipt.amount == Decimal("99.99")


def test_a_payment_is_captured_or_voided_but_never_both():
    voided, captured = (gateway.authorize(key, "card", Decimal(1)) for key in ("voided", "captured"))
    gateway.void("undo 1", original="voided")
    gateway.capture("take 1", captured)
    with pytest.raises(TooLate):
        gateway.capture("take 2", voided)
    with pytest.raises(CannotVoid, match="captured"):
        gateway.void("undo 2", original="captured")
    assert all(row["status"] == key for key, row in rows(gateway.payments).items())


ONE, TWO = (gateway.Authorization(id=key, card="card", amount=Decimal(1)) for key in ("one", "two"))
REQUESTS = {
    "authorize": lambda key: gateway.authorize(key, "card", Decimal(5)),
    "authorize more": lambda key: gateway.authorize(key, "card", Decimal(6)),
    "capture": lambda key: gateway.capture(key, ONE),
    "capture another": lambda key: gateway.capture(key, TWO),
    "void": lambda key: gateway.void(key, original="one"),
    "void another": lambda key: gateway.void(key, original="two"),
}


@pytest.mark.parametrize("first", REQUESTS)
def test_a_key_replays_its_own_request_and_refuses_every_other(first):
    seed(gateway.payments, ONE, TWO)
    answer = REQUESTS[first]("k")
    before = rows(gateway.payments)
    for other in sorted(REQUESTS.keys() - {first}):
        with pytest.raises(KeyReused, match="key k belongs to another request"):
            REQUESTS[other]("k")
    assert REQUESTS[first]("k") == answer
    assert rows(gateway.payments) == before


def test_an_equal_amount_is_the_same_parameter():
    assert gateway.authorize("k", "card", Decimal("5.90")) == gateway.authorize("k", "card", Decimal("5.9"))


def test_a_repeat_after_the_void_gets_the_first_answer_and_holds_nothing():
    first = gateway.authorize("k", "card", Decimal(1))
    gateway.void("undo", original="k")
    assert (gateway.authorize("k", "card", Decimal(1)), live(gateway.payments)) == (first, {})


def test_a_payment_is_not_captured_again_under_another_key():
    authorization = gateway.authorize("k", "card", Decimal(1))
    gateway.capture("first", authorization)
    with pytest.raises(Conflict, match="k"):
        gateway.capture("second", authorization)


@pytest.mark.parametrize("has_arrived", [True, False])
def test_a_request_cannot_be_undone_under_its_own_key(has_arrived):
    if has_arrived:
        stock.reserve("k", {"a": 1})
    before = rows(stock.reservations)
    with pytest.raises(KeyReused):
        stock.release("k", original="k")
    assert rows(stock.reservations) == before


def test_the_largest_order_fits_in_a_transaction_both_ways():
    most = Order.model_json_schema()["properties"]["quantities"]["maxProperties"]
    seed(stock.articles, *(Article(id=str(n), available=1) for n in range(most)))
    before = holdings(stock)
    stock.reserve("k", {str(n): 1 for n in range(most)})
    stock.release("undo", original="k")
    assert holdings(stock) == before
