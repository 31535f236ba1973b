"""A second run before, around and after the first: the bugs that only it shows, and correct sagas over shared data."""

from collections import Counter
from types import SimpleNamespace

import pytest
from pydantic import BaseModel, field_validator

from stepsaga import Context, Participant, Rejected, Saga, SagaError, for_each, ref
from stepsaga.testing import LocalRunner, check, faults
from support.one_step import ORDER, Order, saga_of, sweep

SCENARIOS = {"before": "OtherRunBefore at start", "around": "OtherRunAround at start", "after": "OtherRunAfter at end"}
world = SimpleNamespace()


def setup():
    vars(world).update(balance=100, stock=1, held={}, seats={}, voided=set(), fees=0, undo_log={})


def observe():
    return world.balance, world.stock, sorted(world.held.values()), sorted(world.seats.values()), world.fees


def failing(action, compensation, **options):
    """When the second run must come to show a violation."""
    hooks = {"setup": setup, "observe": observe, **options}
    reports = {when: sweep(action, compensation, only=name, **hooks) for when, name in SCENARIOS.items()}
    assert {each.rule for report in reports.values() for each in report.violations} <= {"not-isolated"}
    assert not any(report.risks for report in reports.values())
    return {when for when, report in reports.items() if report.violations}


def debit(order: Order, ctx: Context) -> None:
    if ctx.idempotency_key not in world.held:
        world.undo_log[ctx.idempotency_key] = world.balance
        world.held[ctx.idempotency_key] = order.cents
        world.balance -= order.cents


def credit(ctx: Context) -> None:
    world.balance += world.held.pop(ctx.idempotency_key, 0)


def restore(ctx: Context) -> None:
    if world.held.pop(ctx.idempotency_key, None):
        world.balance = world.undo_log[ctx.idempotency_key]


def hold_for_customer(order: Order) -> None:
    world.held[order.customer] = order.cents


def release_for_customer(order: Order) -> None:
    world.held.pop(order.customer, None)


def test_a_customer_id_used_as_the_key():
    assert failing(hold_for_customer, release_for_customer) == {"around", "after"}


def test_other_gives_the_second_run_an_input_of_its_own():
    assert failing(hold_for_customer, release_for_customer, other={"id": "o-2", "customer": "bob"}) == set()
    with pytest.raises(SagaError, match="the first run's business key"):
        failing(debit, credit, other=ORDER)


def test_a_scenarios_faults_carry_the_other_input_through_workers_to_a_local_run():
    class Mine(Order):
        pass

    report = sweep(debit, restore, setup=setup, observe=observe, other=Mine(id="o-2", cents=7), workers=2)
    (violation,) = (each for each in report.violations if each.rule == "not-isolated")
    setup()
    LocalRunner(saga_of(debit, credit)).run(ORDER, fail=violation.faults)
    assert sorted(world.undo_log.values()) == [93, 100]


def test_an_undo_that_restores_a_snapshot():
    assert failing(debit, restore) == {"around"}
    setup()
    run = LocalRunner(saga_of(debit, restore)).run(ORDER, fail=SCENARIOS["around"])
    assert (run.status, run.faults, world.balance) == ("completed", [faults.OtherRunAround()], 100)


def test_an_invariant_counts_only_if_it_allows_for_a_compensated_run():
    def conserved():
        return world.balance + sum(world.held.values()) == 100

    def only_one_run_was_seen():
        (_,) = world.undo_log

    assert failing(debit, restore, observe=None, invariant=conserved) == {"around"}
    for invariant in (conserved, only_one_run_was_seen, lambda: len(world.undo_log) == 1):
        assert failing(debit, credit, observe=None, invariant=invariant) == set()


def test_an_undo_that_wipes_the_data_of_other_runs():
    def wipe() -> None:
        world.balance += sum(world.held.values())
        world.held.clear()

    assert failing(debit, wipe) == {"around", "after"}


@pytest.mark.parametrize("refuses", [False, True])
def test_an_undo_that_voids_the_customer_for_later_runs(refuses):
    def charge(order: Order, ctx: Context) -> None:
        if order.customer not in world.voided:
            debit(order, ctx)
        elif refuses:
            raise Rejected("voided")

    def void(order: Order, ctx: Context) -> None:
        world.voided.add(order.customer)
        credit(ctx)

    assert failing(charge, void) == {"before"}


@pytest.mark.parametrize("saga", [{}, {"lock": ref(Order).customer}], ids=["no lock", "lock"])
def test_a_shared_balance_passes(saga):
    assert failing(debit, credit, saga=saga) == set()
    assert failing(debit, credit, saga=saga, other={"id": "o-2", "cents": 7}, express=True) == set()


def test_a_snapshot_is_safe_under_a_lock():
    assert failing(debit, restore, saga={"lock": ref(Order).customer}) == set()


def test_the_last_item_in_stock_goes_to_one_run():
    def reserve(ctx: Context) -> None:
        if ctx.idempotency_key not in world.held:
            if not world.stock:
                raise Rejected("sold out")
            world.held[ctx.idempotency_key] = 1
            world.stock -= 1

    def release(ctx: Context) -> None:
        world.stock += world.held.pop(ctx.idempotency_key, 0)

    assert failing(reserve, release) == set()


@pytest.mark.parametrize("view", [observe, lambda: world.seats], ids=["values", "by order"])
def test_the_later_run_may_get_the_next_seat(view):
    def seat(order: Order) -> None:
        world.seats.setdefault(order.id, min({0, 1} - set(world.seats.values())))

    def unseat(order: Order) -> None:
        world.seats.pop(order.id, None)

    assert failing(seat, unseat, observe=view) == set()


def test_a_no_undo_step_of_the_other_run_excuses_only_itself():
    def fee() -> None:
        world.balance -= 1

    assert failing(debit, credit, saga={"first": fee}) == set()
    assert failing(debit, restore, saga={"first": fee}) == {"around"}


def test_items_that_collide_are_a_risk_unless_other_says_that_runs_share_them():
    class Party(BaseModel):
        id: str
        names: list[str] = ["ada", "bob"]

    @Participant("venue").step
    def seat(name: str) -> None:
        world.seats.setdefault(name, len(world.seats))

    @seat.compensation
    def unseat(name: str) -> None:
        world.seats.pop(name, None)

    saga = Saga("party", input=Party, key="id", steps=[for_each(ref(Party).names, seat)])
    hooks = {"setup": setup, "observe": observe, "only": SCENARIOS["after"]}
    report = check(saga, ORDER, **hooks)
    assert (report.violations, [risk.rule for risk in report.risks]) == ([], ["not-isolated"])
    assert [each.rule for each in check(saga, ORDER, **hooks, other={"id": "o-2"}).violations] == ["not-isolated"]


def test_a_key_that_cannot_be_made_up_is_a_risk():
    class Numbered(BaseModel):
        id: str

        @field_validator("id")
        @classmethod
        def has_its_check_digit(cls, id):
            assert id.endswith("1")
            return id

    step = Participant("shop").step(lambda: None, name="act")
    step.compensation(credit)
    saga = Saga("shop", input=Numbered, key="id", steps=[step])
    (risk,) = check(saga, ORDER, setup=setup, observe=observe, only=SCENARIOS["before"]).risks
    assert "made-up business key" in risk.message


@pytest.mark.parametrize(("options", "count"), [({}, 1), ({"observe": None}, 0), ({"saga": {"key": None}}, 0)])
def test_each_scenario_is_tried_once_where_it_can_be_judged(options, count):
    report = sweep(debit, credit, **{"setup": setup, "observe": observe, **options})
    tried = Counter(result.id for result in report.results if "OtherRun" in result.id)
    assert tried == Counter(dict.fromkeys(SCENARIOS.values(), count))
