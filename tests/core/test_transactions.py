"""Locks, exactly-once steps and the outbox."""

from datetime import timedelta

import pytest
from pydantic import BaseModel

from stepsaga import Context, Rejected, pivot, ref, wait
from stepsaga.journal.dynamodb import DynamoStore
from stepsaga.testing import faults
from support.interceptors import on_store
from support.tally import ORDER, Declined, Order, runner


def locked(shop, **options):
    return runner(shop.step("a"), wait(30), shop.step("b"), lock=ref(Order).total, **options)


def spans(shop):
    return [(ctx.run, ctx.step) for ctx in shop.contexts]


@pytest.mark.parametrize("fail", [{}, {"b": Declined()}, {"b": faults.Stop()}])
def test_one_run_at_a_time_however_the_first_ends(shop, fail):
    local = locked(shop)
    local.start({"id": "first"}, fail=fail)
    local.start({"id": "second"})
    local.start({"id": "other", "total": 1})
    assert local.finish("second").status == "completed"
    order = [run for run, _ in spans(shop)]
    assert order.index("other") < max(i for i, run in enumerate(order) if run == "first") < order.index("second")


def test_the_lock_is_held_while_stuck_and_waited_for_up_to_a_limit(shop):
    local = locked(shop, lock_wait=timedelta(minutes=10))
    local.run({"id": "first"}, fail={"b": Declined(), "undo_a": OSError()})
    run = local.run({"id": "second"})
    assert (run.status, str(run.failure)) == ("compensated", "lock: LockTimeout: run first still holds the lock")
    assert 600 <= (run.ended_at - run.started_at).total_seconds() < 620
    local.client.resume("first")
    assert local.run({"id": "third"}).status == "completed"


@pytest.mark.parametrize(
    "lock", [ref(Order).total, [ref(Order).total, "x"], {"a b": ref(Order).total}], ids=["ref", "list", "dict"]
)
def test_equal_entities_share_a_lock(shop, lock):
    local = runner(shop.step("a"), wait(30), shop.step("b"), lock=lock)
    local.start({"id": "first", "total": "59.90"})
    local.start({"id": "second", "total": "59.9"})
    local.finish("second")
    assert [run for run, _ in spans(shop)] == ["first", "first", "second", "second"]


class OutOfStock(Rejected):
    pass


class Taken(BaseModel):
    count: int


@pytest.fixture(params=["memory", "dynamodb"])
def stock(request, shop, aws):
    """A runner that takes one of two items in stock, and a function that says how many are left."""
    key = {"pk": "stock", "sk": "tea"}
    aws("dynamodb").put_item(TableName="progress", Item={"pk": {"S": "stock"}, "sk": {"S": "tea"}, "n": {"N": "2"}})

    def add(count, **more):
        values = {":n": count, **({":least": -count} if count < 0 else {})}
        update = {"TableName": "progress", "Key": key, "UpdateExpression": "ADD n :n"}
        return {"Update": {**update, "ExpressionAttributeValues": values, **more}}

    @shop.participant.step(exactly_once=True)
    def take(order: Order, ctx: Context) -> None:
        shop.log.append("take")
        ctx.write(add(-int(order.total), ConditionExpression="n >= :least"), otherwise=OutOfStock("tea"))

    @take.compensation
    def put_back(order: Order, ctx: Context) -> None:
        ctx.write(add(int(order.total)))

    local = runner(take, shop.step("b"))
    if request.param == "dynamodb":
        local.intercept(on_store(DynamoStore(aws, "progress", "progress")))
    typed = {name: {"S": value} for name, value in key.items()}
    return local, lambda: int(aws("dynamodb").get_item(TableName="progress", Key=typed)["Item"]["n"]["N"])


@pytest.mark.parametrize("fault", [faults.CrashAfterEffect(), faults.LostReply(), faults.Duplicate(), faults.Late()])
def test_writes_that_are_not_idempotent_happen_exactly_once(stock, fault):
    local, left = stock
    assert (local.run({"id": "kept", "total": 1}, fail={"take": [fault]}).status, left()) == ("completed", 1)
    run = local.run({"id": "undone", "total": 1}, fail={"b": Declined(), "put_back": [fault]})
    assert (run.status, left()) == ("compensated", 1)


def test_a_condition_that_fails_is_a_rejection(stock):
    local, left = stock
    run = local.run({"id": "o-1", "total": 3})
    assert (str(run.failure), run.compensated, left()) == ("take: OutOfStock: tea", [], 2)


def test_an_exactly_once_step_that_never_committed_is_not_compensated(stock):
    local, left = stock
    assert (local.run({"id": "o-1", "total": 1}, fail={"take": faults.CrashAfterEffect()}).compensated, left()) == (
        [],
        2,
    )


def test_a_recorded_exactly_once_step_is_not_run_by_a_retry(stock, shop):
    stock[0].run({"id": "o-1", "total": 1}, fail={"take": [faults.LostReply()]})
    assert shop.log == ["take", "b"]


@pytest.mark.parametrize(
    ("options", "otherwise", "as_pivot", "status", "log"),
    [
        ({}, None, False, "compensated", ["charge", "refund"]),
        ({}, None, True, "stuck", ["charge"]),
        ({}, OutOfStock(), False, "compensated", ["charge"]),
        ({"exactly_once": True}, None, False, "compensated", ["charge"]),
        ({"exactly_once": True}, None, True, "compensated", ["charge"]),
    ],
)
def test_after_other_effects_a_failed_condition_is_no_rejection(shop, aws, options, otherwise, as_pivot, status, log):
    @shop.participant.step(**options)
    def charge(ctx: Context) -> None:
        shop.log.append("charge")
        check = {"TableName": "progress", "Key": {"pk": "a", "sk": "b"}, "ConditionExpression": "attribute_exists(pk)"}
        ctx.write({"ConditionCheck": check}, otherwise=otherwise)

    charge.compensation(lambda: shop.log.append("refund"))
    run = runner(pivot(charge) if as_pivot else charge).run(ORDER)
    assert (run.status, run.failure.error, shop.log) == (status, "OutOfStock" if otherwise else "ConditionFailed", log)


def test_a_write_that_dynamodb_refuses_says_why(shop, aws):
    @shop.participant.step(exactly_once=True, read_only=True)
    def put(ctx: Context) -> None:
        ctx.write({"Put": {"TableName": "progress", "Item": {"pk": "a", "sk": "b", "price": 1.5}}})

    assert "Float types are not supported" in runner(put).run(ORDER).failure.cause


def _publishing(shop):
    @shop.participant.step
    def take(ctx: Context) -> None:
        ctx.publish(Taken(count=ctx.attempt))

    @take.compensation
    def put_back(ctx: Context) -> None:
        ctx.publish({"count": 0}, type="Returned")

    return runner(take, shop.step("b"))


def test_only_the_attempt_that_is_recorded_publishes(shop):
    run = _publishing(shop).run(ORDER, fail={"take": [faults.CrashAfterEffect()], "b": Declined("private")})
    assert [(event["type"], event["data"]) for event in run.events] == [
        ("Saga Started", {}),
        ("Taken", {"count": 2}),
        ("Returned", {"count": 0}),
        ("Saga Compensated", {"step": "b", "error": "Declined"}),
    ]
    assert len({event["id"] for event in run.events}) == 4


def test_lifecycle_events_follow_the_header(shop):
    local = runner(*shop.steps("ab"))
    local.run(ORDER, fail={"b": Declined(), "undo_a": OSError()})
    local.client.resume("o-1")
    assert [e["type"] for e in local.finish("o-1").events] == ["Saga Started", "Saga Stuck", "Saga Compensated"]


def test_logs_carry_the_place_and_metrics_count_an_ending_once(shop):
    local = runner(*shop.steps("ab"))
    local.start_execution(ORDER, key="o-1", name="duplicate")
    run = local.run(ORDER, fail={"b": [OSError("private")]})
    line = next(line for line in run.logs if "OSError" in line.get("result", ""))
    assert {key: line[key] for key in ("saga", "run", "step", "attempt")} == {
        "saga": "shop",
        "run": "o-1",
        "step": "b",
        "attempt": 1,
    }
    assert ([line["Completed"] for line in run.logs if "_aws" in line], "private" in repr(run.logs)) == ([1], False)
