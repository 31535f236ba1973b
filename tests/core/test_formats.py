"""What a release stored must open in every later one. Add a file for each format, and never change one."""

import json
from pathlib import Path

import pytest

from stepsaga import Retry, SagaError, for_each, ref, when
from stepsaga.client import DeadLetter
from support.tally import Order, Receipt, Shop, lines, runner

STORED = Path(__file__).with_name("stored_format_1.json")


def described(shop):
    b = shop.step("b", undo_retry=Retry(attempts=2))
    return runner(when(ref(Order).total > 1, shop.callback("ask")), b, shop.step("c"))


@pytest.fixture
def stored():
    return json.loads(STORED.read_text("utf-8"))


def restored(shop, stored):
    local = described(shop)
    local.load(stored)
    return local


def test_a_stuck_run_of_format_1_is_read_and_finished(shop, stored):
    local = restored(shop, stored)
    (run,) = local.client.list("stuck")
    assert (run.input, str(run.failure), str(run.stuck_on)) == (
        Order(**lines(40)),
        "c: Declined: no",
        "b: OSError: down",
    )
    local.client.resume("o-1", code="latest")
    assert local.finish("o-1").status == "compensated"
    assert shop.undone_with == [Receipt(of="b"), Receipt(of="x" * 8100)]
    assert [ctx.idempotency_key for ctx in shop.contexts] == [
        owed["idempotency_key"] for owed in stored["letter"]["owed"]
    ]


def test_a_letter_of_format_1_is_read(stored):
    letter = DeadLetter.parse(json.dumps(stored["letter"]))
    assert [(owed.step, owed.result, owed.result_at) for owed in letter.owed] == [
        ("b", {"of": "b"}, None),
        ("ask", None, next(iter(stored["objects"]))),
    ]


def test_a_newer_format_is_refused(shop, stored):
    stored["items"]["shop#run#o-1"]["step#b#"]["format"] = 2
    with pytest.raises(SagaError, match="has format 2, and this stepsaga reads format 1"):
        _ = restored(shop, stored).client.status("o-1").steps
    with pytest.raises(SagaError, match="a dead letter has format 2"):
        DeadLetter.parse(json.dumps({**stored["letter"], "format": 2}))


def test_a_field_from_a_later_release_survives_a_rewrite(shop, stored):
    stored["items"]["shop#run#o-1"]["header"]["added_later"] = ["kept"]
    local = restored(shop, stored)
    local.client.resume("o-1")
    local.finish("o-1")
    assert local.stored_items("o-1")["header"]["added_later"] == ["kept"]


def test_a_letter_too_long_for_a_message_still_lists_everything():
    shop = Shop()
    b = shop.step("b", undo_retry=Retry(attempts=1))
    local = runner(for_each(ref(Order).lines, shop.step("a")), b)
    (letter,) = local.run(lines(1_200), fail={"b": OSError(), "undo_b": OSError()}).dead_letters
    assert (letter.owed, len(json.loads(local.dump()["objects"][letter.owed_at]))) == ([], 1_201)
