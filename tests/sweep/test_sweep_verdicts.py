"""When `check` says ok it is true: no false pass, no false alarm, and a word about what it could not see."""

import json
import warnings
from collections import Counter, defaultdict
from datetime import timedelta
from decimal import Decimal
from types import SimpleNamespace

import pytest
from pydantic import BaseModel

from stepsaga import Context, External, Participant, Rejected, Saga, SagaError, Step, for_each, pivot, ref, when
from stepsaga.check import CheckWarning
from stepsaga.check.observation import differences, parts_of
from stepsaga.compiler import compile_saga
from stepsaga.pictures import check_page
from stepsaga.testing import Interceptor, check

ORDER = {"id": "o-1"}


class Order(BaseModel):
    id: str
    gift: bool = False
    guests: list[str] = []


class Ledger:
    """A fake service. Each of its calls is atomic, and it refuses a key that was voided."""

    def __init__(self):
        self.reset()

    def reset(self):
        self.entries, self.voided = {}, set()

    def book(self, key, entry):
        if key not in self.voided:
            self.entries.setdefault(key, entry(self) if callable(entry) else entry)

    def void(self, key):
        self.voided.add(key)
        self.entries.pop(key, None)

    def remove(self, key):
        self.entries.pop(key, None)


def booking(ledger, name, entry, undo="void"):
    """Return a step that books an entry. `undo` names the ledger's method that undoes it, or is `keep` or `forget`."""

    def action(ctx: Context) -> None:
        ledger.book(ctx.idempotency_key, entry)

    def compensation(ctx: Context) -> None:
        if undo != "forget":
            getattr(ledger, undo)(ctx.idempotency_key)

    step = Participant(name).step(action, name=name, **({"no_undo": "it stays"} if undo == "keep" else {}))
    if undo != "keep":
        step.compensation(compensation)
    return step


def saga_of(*steps):
    def ship() -> None: ...

    return Saga("shop", input=Order, key="id", steps=[*steps, pivot(Participant("post").step(ship))])


def raising(error):
    def price() -> None:
        raise error

    return Participant("prices").step(price, read_only=True)


def misshapen() -> int:
    return "much"


def broken_condition(order: Order) -> bool:
    return order.guests[0] == "ann"


@pytest.mark.parametrize(
    ("step", "told"),
    [
        (raising(ConnectionError("the fake is down")), "price: ConnectionError: the fake is down"),
        (Participant("p").step(misshapen, read_only=True), "misshapen: InvalidResult"),
        (when(broken_condition, raising(Rejected())), "IndexError"),
    ],
)
def test_a_run_that_breaks_without_faults_fails_the_check(step, told):
    (violation,) = check(saga_of(step), ORDER).violations
    assert (violation.rule, violation.scenario) == ("fails-without-faults", "no faults")
    assert told in violation.message


def test_an_input_that_is_rejected_is_no_violation_and_leaves_steps_unreached():
    report = check(saga_of(raising(Rejected("sold out"))), ORDER)
    assert (report.ok, report.unreached) == (True, ["ship"])


VIEWS = {
    "total": lambda entries: sum(entries),
    "float": lambda entries: 1000.1 - sum(entry / 100 for entry in entries),
    "decimal": lambda entries: {"paid": Decimal(sum(entries)) / 100},
    "list": list,
    "rows": lambda entries: [{"account": "a-1", "paid": sum(entries), "has fee": 1 in entries}],
    "text": lambda entries: "".join(f"{entry};" for entry in entries),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("order", [1, -1], ids=["fee first", "charge first"])
@pytest.mark.parametrize("undo", ["void", "forget"])
def test_a_step_with_no_undo_excuses_only_its_own_contribution(view, order, undo):
    ledger = Ledger()
    saga = saga_of(*[booking(ledger, "fee", 1, "keep"), booking(ledger, "charge", 500, undo)][::order])
    report = check(
        saga, ORDER, setup=ledger.reset, observe=lambda: VIEWS[view](ledger.entries.values()), only="Reject at ship"
    )
    assert [violation.rule for violation in report.violations] == ["not-restored"] * (undo == "forget"), report


def test_what_one_scenario_excuses_is_not_excused_in_the_next():
    service, ledger = Participant("desk"), Ledger()

    @service.step(callback=True, reply=Order, reply_within=timedelta(days=1))
    def approve(ctx: Context) -> None:
        ledger.book(ctx.idempotency_key, 1)

    @approve.compensation
    def withdraw(reply: Order | None, ctx: Context) -> None:
        if reply:
            ledger.void(ctx.idempotency_key)

    saga = saga_of(booking(Ledger(), "mail", 0, "keep"), approve)
    report = check(saga, ORDER, setup=ledger.reset, observe=lambda: len(ledger.entries))
    failing = {result.id for result in report.results if result.violation}
    assert "NoReply at reply to approve" in failing
    assert "RejectReply at reply to approve" not in failing


@pytest.mark.parametrize("judge", ["observe", "invariant"])
def test_two_bugs_in_one_compensation_are_two_violations(judge):
    world = Counter()
    saga = saga_of(Step("take", action=External("take"), compensation=External("free")))
    stubs = {"take": lambda _: world.update(seats=-1), "free": lambda _: world.update(seats=1)}
    judges = {"observe": world.copy, "invariant": lambda: world["seats"] <= 0}
    report = check(saga, ORDER, stubs=stubs, setup=world.clear, **{judge: judges[judge]})
    attempts = {result.id: result.attempts for result in report.results}
    ran = [{a.call for a in attempts[found.scenario] if a.ran and a.step == "take"} for found in report.violations]
    assert {"free"} in ran
    assert {"take", "free"} in ran


def test_a_step_that_leaves_another_thing_wrong_for_another_input_has_two_violations():
    service, cards, vouchers = Participant("till"), Ledger(), Ledger()

    @service.step
    def pay(order: Order, ctx: Context) -> None:
        (vouchers if order.gift else cards).book(ctx.idempotency_key, len(order.id))

    @pay.compensation
    def refund() -> None: ...

    report = check(
        saga_of(pay),
        inputs=[ORDER, {"id": "o-22"}, ORDER | {"gift": True}],
        setup=lambda: (cards.reset(), vouchers.reset()),
        observe=lambda: {"cards": cards.entries, "vouchers": vouchers.entries},
    )
    assert [violation.input for violation in report.violations if violation.rule == "not-restored"] == [0, 2]


def test_one_bug_that_many_scenarios_show_is_one_violation():
    ledger = Ledger()
    saga = saga_of(booking(ledger, "reserve", 1), booking(ledger, "charge", 500, "forget"))
    report = check(saga, ORDER, setup=ledger.reset, observe=lambda: list(ledger.entries.values()))
    assert [violation.rule for violation in report.violations].count("not-restored") == 1, report


class Fake:
    def __init__(self, **held):
        self.held, self.owner = held, self


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        (Counter(), Counter(tea=0), True),
        (defaultdict(float), defaultdict(float, tea=0.1 + 0.2 - 0.3), True),
        (0.01, 0.01 - 0.1 + 0.1, True),
        ([{"paid": 0.3}], [{"paid": 0.1 + 0.2}], True),
        (19.99, 19.99 + 1e6 - 1e6, True),
        (float("nan"), float("nan"), True),
        ([Fake(a=1)], [Fake(a=1)], True),
        (SimpleNamespace(a=[1, 2]), SimpleNamespace(a=[2, 1]), True),
        (Fake(a=1), Fake(a=2), False),
        (Counter(), Counter(tea=-1), False),
        ({}, {"seat": 0}, False),
        (99_000_000_000.00, 99_000_000_000.01, False),
        (0.5, 0.50000001, False),
        (Decimal("1.00000000001"), Decimal(1), False),
    ],
)
def test_which_observations_count_as_the_same(one, other, same):
    assert (differences(parts_of(one), parts_of(other)) == []) is same


def seating(give, **options):
    service, ledger = Participant("seats"), Ledger()

    @service.step
    def seat(guest: str, ctx: Context) -> None:
        ledger.book(ctx.idempotency_key, lambda _: (guest, give(guest, dict(ledger.entries.values()), ctx)))

    @seat.compensation
    def unseat(ctx: Context) -> None:
        ledger.void(ctx.idempotency_key)

    return Saga("seats", input=Order, key="id", steps=[for_each(ref(Order).guests, seat, **options)]), ledger


def first_free(_, seats, ctx):
    return min(set(range(99)) - set(seats.values()))


@pytest.mark.parametrize(
    "view",
    [dict, list, lambda pairs: {seat: guest for guest, seat in pairs}, lambda pairs: {f"{g} in {s}" for g, s in pairs}],
    ids=["by guest", "rows", "by seat", "text"],
)
def test_seats_that_go_by_arrival_order_are_no_violation(view):
    saga, ledger = seating(first_free)
    order = ORDER | {"guests": ["ann", "bob", "cy"]}
    report = check(saga, order, setup=ledger.reset, observe=lambda: view(ledger.entries.values()), budget=80)
    assert report.ok, report


@pytest.mark.parametrize(
    ("give", "at_once"),
    [
        (lambda guest, seats, ctx: first_free(guest, seats, ctx) + (ctx.attempt > 1), 2),
        (lambda guest, seats, ctx: len(guest) * (1 + sum(seats.values())), 2),
        # The seats are swapped, but a run without faults in the same order would not have swapped them.
        (lambda guest, seats, ctx: 1 - sum(seats.values()) if seats else int(ctx.attempt > 1), 1),
    ],
    ids=["a seat is skipped", "a price depends on the order", "a retry swaps them"],
)
def test_a_real_difference_is_not_put_down_to_arrival_order(give, at_once):
    saga, ledger = seating(give, max_concurrency=at_once)
    order, only = ORDER | {"guests": ["ann", "bo"]}, "CrashBeforeEffect at seat[0]"
    report = check(saga, order, setup=ledger.reset, observe=lambda: dict(ledger.entries.values()), only=only)
    assert [violation.rule for violation in report.violations] == ["wrong-effect"]


def gift_shop(undo="void"):
    ledger = Ledger()
    saga = saga_of(when(ref(Order).gift, booking(ledger, "wrap", 5, undo)), booking(ledger, "charge", 500))
    return saga, {"setup": ledger.reset, "observe": lambda: list(ledger.entries.values())}


def test_a_branch_that_no_input_takes_is_named_and_fails_a_strict_check():
    saga, hooks = gift_shop()
    with pytest.warns(CheckWarning, match=r"no violations, 2 unreached \(wrap, undo wrap\)"):
        report = check(saga, ORDER, **hooks)
    assert (report.ok, report.unreached) == (True, ["wrap", "undo wrap"])
    strict = check(saga, ORDER, **hooks, strict=True, budget=5)
    assert (strict.ok, strict.violations) == (False, [])
    assert json.loads(json.dumps(strict.as_json()))["unreached"] == ["wrap", "undo wrap"]
    page = check_page(strict, compile_saga(saga).deployment.outline)
    assert "fails a strict check" in page
    assert "2 unreached (wrap, undo wrap)" in page


def test_several_inputs_make_one_report_and_a_violation_names_its_own():
    inputs = [ORDER, ORDER | {"gift": True}]
    saga, hooks = gift_shop()
    with warnings.catch_warnings(action="error"):
        report = check(saga, inputs=inputs, **hooks, strict=True)
    assert (report.ok, {result.input for result in report.results}) == (True, {0, 1}), report
    assert "of 2 inputs" in report.summary

    saga, hooks = gift_shop("forget")
    setup, observe = hooks.values()
    (violation,) = check(saga, inputs=inputs, setup=setup, observe=observe, fail_fast=True).violations
    assert (violation.input, eval(violation.reproduce).violations[0].message) == (1, violation.message)


def test_an_object_without_a_name_is_left_to_fill_in_in_the_line_to_paste():
    saga, hooks = gift_shop("forget")
    (violation,) = check(saga, ORDER | {"gift": True}, **hooks, interceptors=[Interceptor()], fail_fast=True).violations
    assert "interceptors=[...]" in violation.reproduce


def test_a_request_that_lands_after_its_compensation_is_a_risk():
    saga, hooks = gift_shop("remove")
    with pytest.warns(CheckWarning, match="no violations, 1 risk"):
        report = check(saga, ORDER | {"gift": True}, **hooks)
    (risk,) = report.risks
    assert (report.ok, risk.rule, report.as_json()["risks"][0]["rule"]) == (True, "late-request", "late-request")
    assert "risk of late-request" in str(report)
    assert "risk of late-request" in check_page(report, compile_saga(saga).deployment.outline)
    assert not check(saga, ORDER | {"gift": True}, **hooks, only=risk.scenario, strict=True)


def test_a_strict_check_must_look_at_something():
    report = check(saga_of(), ORDER, strict=True)
    assert (report.ok, report.gaps) == (False, ["no observe or invariant"])
    assert check(saga_of(), ORDER, strict=True, invariant=lambda: True)


def test_a_stub_that_does_nothing_leaves_its_call_unreached():
    saga = saga_of(Step("book", action=External("book"), compensation=External("cancel")))
    report = check(saga, ORDER, stubs={"book": lambda _: {}}, budget=5)
    assert report.unreached == ["undo book"]
    assert "stood in for undo book (cancel)" in str(report)
    assert "The verdict on book holds for your stubs" in str(report)


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({}, "needs the saga's input"),
        ({"inputs": ORDER}, "must be a list"),
        ({"inputs": [ORDER, ORDER], "only": "Reject at ship"}, "of one input"),
    ],
)
def test_inputs_that_cannot_work_are_refused(options, told):
    with pytest.raises(SagaError, match=told):
        check(saga_of(), **options)
