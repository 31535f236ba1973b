"""Business keys of several fields, a start's metadata, and answers that name a run and a step."""

from decimal import Decimal

import pytest
from pydantic import BaseModel

from stepsaga import InvalidInput, KeyConflict, Refused, SagaError, UnknownRun, for_each, ref, wait
from stepsaga.client import SagaClient
from stepsaga.journal.admission import admit
from stepsaga.testing import LocalRunner
from support.tally import ORDER, Declined, Order, Receipt, lines, runner, saga

YES = Receipt(of="yes")


class Period(BaseModel):
    month: int


class Bill(BaseModel):
    tenant: str
    period: Period
    rate: Decimal = Decimal(1)
    note: str = ""


BILL = {"tenant": "a/b%2F", "period": {"month": 3}, "rate": "1.50"}


def billing(shop, key=("tenant", "period.month", "rate")):
    return saga(*shop.steps("ab"), input=Bill, key=key)


@pytest.mark.parametrize("has_model", [True, False])
def test_a_key_of_several_fields_is_found_by_its_values_or_its_text(shop, has_model):
    local = LocalRunner(billing(shop))
    client = local.client if has_model else SagaClient(local.client.backend)
    key = client.start(BILL).key
    assert key == "a%2Fb%252F/3/1.5"
    for spelling in (key, ("a/b%2F", 3, Decimal("1.500")), ["a/b%2F", "3", "1.5"], "a%2Fb%252F/3/1.50"):
        assert client.status(spelling).key == key
    assert client.start(BILL | {"rate": "1.5"}, key=("a/b%2F", 3, "1.5")).key == key
    with pytest.raises(KeyConflict):
        client.start(BILL | {"note": "other"})
    with pytest.raises(UnknownRun):
        client.status("a")
    with pytest.raises(
        InvalidInput, match=r"has 3 fields, so \('a', 3\) must be a tuple of \(tenant, period.month, rate"
    ):
        client.status(("a", 3))


def test_fields_never_run_into_each_other(shop):
    client = LocalRunner(billing(shop, ["tenant", "note"])).client
    pairs = [("a/b", "c"), ("a", "b/c"), ("a%2Fb", "c"), ("", "a/b/c")]
    assert len({client.start(BILL | {"tenant": tenant, "note": note}).key for tenant, note in pairs}) == 4


def test_such_a_key_is_tried_again(shop):
    local = LocalRunner(billing(shop))
    local.run(BILL, fail={"b": Declined()})
    local.start(BILL, again=True)
    run = local.finish(("a/b%2F", 3, "1.5"))
    assert (run.number, run.status) == (2, "completed")


def test_the_watchdog_finds_such_a_key_in_a_status_event(shop):
    local = LocalRunner(saga(shop.step("a"), wait(600), input=Bill, key=["tenant", "period.month"]))
    execution = local.start_execution(BILL | {"tenant": "z"}, key="z/3")
    local.advance(5)
    execution.stop()
    local.advance(10)
    assert local.client.status(("z", 3)).status == "compensated"


def test_a_client_that_knows_only_single_keys_begins_no_run(shop):
    opening = LocalRunner(billing(shop)).compiled.deployment.opening.replace(key_fields=())
    with pytest.raises(InvalidInput, match="several fields, which needs a newer stepsaga"):
        admit(opening, Bill(**BILL).model_dump_json(), Bill)


@pytest.mark.parametrize(
    ("key", "message"),
    [([], "at least one field"), (["tenant", "tenant"], "each only once"), (["tenant", "period"], "text or a number")],
)
def test_fields_that_make_no_key_are_refused(shop, key, message):
    with pytest.raises(SagaError, match=message):
        billing(shop, key)


@pytest.mark.parametrize("options", [{}, {"payloads": "journal"}, {"express": True}])
def test_metadata_is_stored_and_is_no_part_of_the_input(shop, options):
    local, metadata = runner(*shop.steps("ab"), **options), {"traceparent": "00-é-${x}", "tries": [1, 2.5, None]}
    local.client.start(ORDER, metadata=metadata)
    assert local.client.start(ORDER, metadata={"traceparent": "other"}).metadata == metadata
    run = local.run(ORDER, fail={"b": Declined()})
    assert (run.status, run.metadata, run.as_json()["metadata"]) == ("compensated", metadata, metadata)
    assert local.run(ORDER, again=True).metadata == {}


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ("text", "is a str; give a dict"),
        ({1: "a"}, "a key that is not text"),
        ({"a": Decimal(1)}, "Decimal is not JSON"),
        ({"a": float("nan")}, "plain JSON"),
        ({"a": "\ud800"}, "plain JSON"),
        ({"a": "é" * 1_021}, "has 2,050 bytes of JSON, and the limit is 2,048"),
    ],
)
def test_metadata_that_cannot_be_stored_begins_no_run(shop, metadata, message):
    client = runner(shop.step("a")).client
    with pytest.raises(InvalidInput, match=message):
        client.start(ORDER, metadata=metadata)
    assert not client.list()


def test_an_operator_answers_by_run_and_step(shop):
    local = runner(shop.step("a"), wait(60), for_each(ref(Order).lines, shop.callback("ask")), shop.callback("last"))
    client = local.client
    local.start(lines(1))
    with pytest.raises(Refused, match=r"ask\[0\] of run 'o-1' has not asked for a reply"):
        client.reply("o-1", YES, step="ask", index=[0])
    local.advance(90)
    with pytest.raises(SagaError, match="has no callback step 'a'; it has ask, last"):
        client.reply("o-1", YES, step="a")
    with pytest.raises(SagaError, match="needs that many item numbers"):
        client.reply("o-1", YES, step="ask")
    with pytest.raises(InvalidInput, match="does not fit what ask expects"):
        client.reply("o-1", 3, step="ask", index=[0])
    assert [client.reply("o-1", YES, step="ask", index=[0]), client.reply(shop.token, YES)] == ["accepted", "duplicate"]
    local.advance(5)
    assert client.reject("o-1", "Denied", "no", step="last") == "accepted"
    run = local.finish("o-1")
    assert (run.status, run.failure.error, run.results["ask"]) == ("compensated", "Denied", [YES])
