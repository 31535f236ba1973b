"""What follows from an answer that is lost or late: a repeat that fails, an attempt's other path, a late request."""

import sqlite3
from contextlib import closing

import pytest

from stepsaga import Context, External, Participant, Rejected, Retry, Saga, Step, attempt, end
from stepsaga.testing import LocalRunner, check
from support.one_step import ORDER, Order, causes, saga_of, sweep


class NoAnswer(Exception):
    pass


class Declined(Rejected):
    pass


@pytest.mark.parametrize(
    ("insert", "attempts", "found"),
    [
        ("insert", 3, {"needless-rollback"}),
        ("insert", 1, set()),
        ("insert or ignore", 3, set()),
    ],
)
def test_a_passing_fault_must_not_turn_a_run_back_while_attempts_are_left(insert, attempts, found):
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        db.execute("create table orders(key primary key)")

        def create(ctx: Context) -> None:
            db.execute(f"{insert} into orders values (?)", [ctx.idempotency_key])

        def drop(ctx: Context) -> None:
            db.execute("delete from orders where key = ?", [ctx.idempotency_key])

        report = sweep(
            create, drop, {"retry": Retry(attempts=attempts)}, setup=lambda: db.execute("delete from orders")
        )
    assert causes(report).keys() == found
    assert ("CrashAfterEffect at act" in {result.id for result in report.results if result.violation}) == bool(found)


def test_a_repeat_that_is_rejected_must_not_take_the_other_path():
    names = set()

    @Participant("shop").step
    def register(order: Order) -> None:
        if order.id in names:
            raise Declined("taken")
        names.add(order.id)

    @register.compensation
    def unregister(order: Order) -> None:
        names.discard(order.id)

    saga = Saga("s", input=Order, key="id", steps=[attempt(register, on={Declined: [end("taken")]})])
    (violation,) = check(saga, ORDER, setup=names.clear).violations
    assert violation.rule == "needless-rollback"
    assert "took another path" in violation.message


def test_a_step_on_an_attempts_other_path_must_bear_a_repeat_too():
    sent, shop = set(), Participant("shop")

    @shop.step(read_only=True)
    def look() -> None: ...

    @shop.step(no_undo="it is mail")
    def apologize(order: Order) -> None:
        assert order.id not in sent
        sent.add(order.id)

    saga = Saga("s", input=Order, key="id", steps=[attempt(look, on={Declined: [apologize]})])
    report = check(saga, ORDER, setup=sent.clear, only="Raise(Declined) at look + CrashAfterEffect at apologize")
    assert causes(report).keys() == {"needless-rollback"}


def dunning(error, path, key=lambda ctx: ctx.idempotency_key, **options):
    paid, shop = set(), Participant("shop")

    @shop.step(**options)
    def collect(ctx: Context) -> None:
        paid.add(key(ctx))

    paths = {"again": [collect.using(name="again")], "nothing": []}
    saga = Saga("s", input=Order, key="id", forward_only=True, steps=[attempt(collect, on={error: paths[path]})])
    return check(saga, ORDER, setup=paid.clear, observe=paid.copy)


@pytest.mark.parametrize(
    ("error", "scenario"),
    [(NoAnswer, "RaiseAfterEffect(NoAnswer) at collect"), (Exception, "FailAfterEffect at collect")],
)
def test_a_lost_answer_and_the_other_path_pay_twice(error, scenario):
    assert causes(dunning(error, "again")) == {"both-paths": scenario}


@pytest.mark.parametrize(
    ("error", "path", "options"),
    [
        (Declined, "again", {}),
        (NoAnswer, "nothing", {}),
        (NoAnswer, "again", {"key": lambda ctx: ctx.run}),
        (NoAnswer, "again", {"no_undo": "a second reminder does no harm"}),
    ],
    ids=["a rejection", "best effort", "one key for both paths", "declared"],
)
def test_other_paths_that_are_safe(error, path, options):
    report = dunning(error, path, **options)
    assert (causes(report), report.risks) == ({}, [])


def test_an_undo_that_needs_the_lost_result_shows_on_the_other_path():
    paid = set()

    @Participant("shop").step
    def charge(ctx: Context) -> str:
        paid.add(ctx.idempotency_key)
        return ctx.idempotency_key

    @charge.compensation
    def refund(key: str | None) -> None:
        paid.discard(key)

    saga = Saga("s", input=Order, key="id", steps=[attempt(charge, on={NoAnswer: [charge.using(name="again")]})])
    report = check(saga, ORDER, setup=paid.clear, observe=paid.copy, only="RaiseAfterEffect(NoAnswer) at charge")
    assert causes(report).keys() == {"wrong-effect"}


@pytest.mark.parametrize("voids", [False, True])
def test_a_request_that_lands_after_its_compensation_is_a_risk(voids):
    ledger = {}

    def charge(ctx: Context) -> None:
        ledger.setdefault(ctx.idempotency_key, 30)

    def refund(ctx: Context) -> None:
        ledger.update({ctx.idempotency_key: 0}) if voids else ledger.pop(ctx.idempotency_key, None)

    report = sweep(charge, refund, setup=ledger.clear, observe=lambda: sum(ledger.values()))
    assert report.violations == []
    assert [(risk.rule, risk.scenario) for risk in report.risks] == [("late-request", "LateRequest at act")] * (
        not voids
    )

    ledger.clear()
    assert LocalRunner(saga_of(charge, refund)).run(ORDER, fail="LateRequest at act").status == "compensated"
    assert sum(ledger.values()) == (0 if voids else 30)


class Queue:
    """As much of a CDK task that waits for a token as the compiler reads."""

    def to_state_json(self):
        return {
            "Type": "Task",
            "QueryLanguage": "JSONata",
            "Resource": "arn:aws:states:::sqs:sendMessage.waitForTaskToken",
            "Arguments": {"MessageBody": {"token": "{% $states.context.Task.Token %}"}},
        }


@pytest.mark.parametrize("voids", [False, True])
def test_the_worker_of_a_task_token_acts_after_the_timeout(voids):
    held = {}
    step = Step("reserve", action=Queue(), compensation=External("release"), timeout=60)
    stubs = {
        "reserve": lambda _: held.setdefault("seat", 1),
        "release": lambda _: held.update(seat=0) if voids else held.clear(),
    }
    saga = Saga("s", input=Order, key="id", steps=[step])
    hooks = {"setup": held.clear, "observe": lambda: sum(held.values())}
    report = check(saga, ORDER, stubs=stubs, **hooks, only="Late at reserve")
    assert report.results[0].status == "compensated"
    assert causes(report) == ({} if voids else {"not-restored": "Late at reserve"})
