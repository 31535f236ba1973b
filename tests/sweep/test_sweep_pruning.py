"""What a pruned sweep leaves out must change nothing that it finds."""

import pytest
from pydantic import BaseModel

from stepsaga import Context, Participant, Saga
from stepsaga.check.alike import calls_of
from stepsaga.testing import Interceptor, check
from support import one_step
from support.full_sweep import FULL_SWEEP
from support.random_sagas import INPUT, Built
from support.shop import shop

ORDER = {"id": "o-1", "total": 130}
BUGS = ["not idempotent", "refunds twice", "breaks on None", "ignores a lost result", "wrong key"]
# An interceptor could see any difference between two runs, so with one, like steps do not share their faults.
AT_EVERY_STEP = {"interceptors": [Interceptor()]}


class Order(BaseModel):
    id: str


def rules(report):
    return {violation.rule for violation in report.violations}


@pytest.mark.search
@pytest.mark.check_itself
@pytest.mark.parametrize("bug", BUGS if FULL_SWEEP else BUGS[:2])
def test_the_pruned_and_the_full_sweep_find_the_same_planted_bug(bug):
    made = shop(bug, with_pivot=True)
    pruned, full = (check(made.saga, ORDER, setup=made.setup, observe=made.observe, prune=p) for p in (True, False))
    assert rules(pruned) == rules(full) != set()
    assert pruned.scenarios < full.scenarios / 2
    whole = {result.id: (result.status, result.healed, result.attempts) for result in full.results}
    assert all(whole[result.id] == (result.status, result.healed, result.attempts) for result in pruned.results)


@pytest.mark.search
@pytest.mark.check_itself
@pytest.mark.parametrize(
    ("shape", "depth"),
    [
        (["plain", ("pivot", "plain"), "plain", "plain"], 1),
        (["plain", "one try", "one try", "probed"], 1),
        (["read only", "read only", ("parallel", ["plain"], ["callback"])], 1),
        ([("each", 2, 1, False, ["plain"]), "external"], 1),
        ([("attempt", ["plain", "plain"], "Exception", []), "no undo"], 1),
        (["read only", ("pivot", "plain")], 2),
    ],
    ids=str,
)
def test_every_order_of_calls_is_still_made(shape, depth):
    built = Built(shape)
    options = {"setup": built.ledger.clear, "invariant": lambda: True, "stubs": built.stubs, "depth": depth}
    pruned, every = (check(built.saga, INPUT, **options, **more) for more in ({}, AT_EVERY_STEP))
    assert set(map(calls_of, pruned.results)) == set(map(calls_of, every.results))
    assert pruned.scenarios < every.scenarios


def like_steps(count, act, undo):
    service, steps = Participant("service"), []
    for number in range(count):

        def action(ctx: Context) -> None:
            act(ctx)

        def compensation(ctx: Context) -> None:
            undo(ctx)

        compensation.__name__ = f"undo_s{number}"
        steps.append(service.step(action, name=f"s{number}"))
        steps[-1].compensation(compensation)
    return Saga("alike", input=Order, key="id", steps=steps)


@pytest.mark.parametrize("faulty", ["s0", "s3"])
def test_a_bug_at_any_one_of_like_steps_is_found_though_observe_misses_the_state_behind_it(faulty):
    """The provider remembers each key. The faulty step sends another with each attempt, and its undo only the first."""
    remembered, held = set(), set()

    def act(ctx):
        key = ctx.step, ctx.attempt if ctx.step == faulty else 1
        if key not in remembered:
            remembered.add(key)
            held.add(key)

    def setup():
        remembered.clear()
        held.clear()

    saga = like_steps(4, act, lambda ctx: held.discard((ctx.step, 1)))
    report = check(saga, {"id": "o-1"}, setup=setup, observe=lambda: len(held))
    assert {f"CrashAfterEffect at {faulty}", f"FailAfterEffect at {faulty}"} <= {
        result.id for result in report.results if result.violation
    }


@pytest.mark.parametrize("step", ["s0", "s3"])
def test_an_invariant_that_takes_the_run_sees_every_fault_at_every_step(step):
    def invariant(run):
        return not any(each.step == step and each.fault and each.fault.kind == "Throttle" for each in run.attempts)

    report = check(like_steps(4, id, id), {"id": "o-1"}, invariant=invariant, fail_fast=True)
    assert [violation.scenario for violation in report.violations] == [f"Throttle at {step}"]


def test_a_fault_that_breaks_a_promise_at_one_step_is_tried_at_those_like_it():
    made = shop("not idempotent")
    tried = {result.id for result in check(made.saga, ORDER, setup=made.setup, observe=made.observe).results}
    assert {f"Outage at write {step} done" for step in ("create_order", "reserve", "charge", "ship")} <= tried


def test_both_sweeps_find_the_bugs_that_only_a_fault_inside_a_step_or_a_second_run_shows():
    rows, charges, held = set(), set(), {}

    def bill(ctx: Context) -> None:
        if ctx.idempotency_key in rows:
            return
        rows.add(ctx.idempotency_key)
        charges.add(ctx.idempotency_key)

    def void(ctx: Context) -> None:
        charges.discard(ctx.idempotency_key)

    def hold(order: one_step.Order) -> None:
        held[order.customer] = order.cents

    def release(order: one_step.Order) -> None:
        held.pop(order.customer, None)

    def setup():
        for part in (rows, charges, held):
            part.clear()

    hooks = {"setup": setup, "observe": lambda: (charges, held)}
    for action, compensation, rule in ((bill, void, "wrong-effect"), (hold, release, "not-isolated")):
        for prune in (True, False):
            report = one_step.sweep(action, compensation, **hooks, prune=prune, fail_fast=True)
            assert rules(report) == {rule}
