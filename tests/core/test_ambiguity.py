"""Descriptions that could mean two things are refused, and the forms that say which one is meant work."""

# ruff: noqa: E711

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, NewType, NotRequired

import pytest
from pydantic import AwareDatetime, BaseModel, Field
from typing_extensions import TypedDict

from stepsaga import (
    External,
    Participant,
    Rejected,
    Saga,
    SagaError,
    Step,
    attempt,
    end,
    for_each,
    parallel,
    ref,
    wait,
    when,
)
from stepsaga.testing import LocalRunner


class Customer(BaseModel):
    age: int
    score: int | None = None


class Extras(TypedDict):
    tip: NotRequired[int]


class Order(BaseModel):
    id: str = "o-1"
    total: int = 10
    account: str | None = None
    risk: int | None = None
    at: AwareDatetime | None = None
    pause: int | None = None
    customer: Customer | None = None
    extras: Extras = {}
    sizes: list[int] = []


ORDER = ref(Order)
RISK, CUSTOMER = ORDER.risk, ORDER.customer


def saga(*steps, **options):
    return Saga("orders", input=Order, key="id", steps=steps, **options)


def refusal(*steps, **options):
    with pytest.raises(SagaError) as caught:
        saga(*steps, **options)
    [problem] = caught.value.problems
    assert "test_ambiguity.py:" in problem.where
    return problem.message


def returning(kind, value=None, name="earlier"):
    def action():
        return value

    action.__annotations__["return"] = kind
    return Participant(name).step(name=name, read_only=True)(action)


def taking(kind, default):
    def later(option=default) -> Any:
        return option

    later.__annotations__["option"] = kind
    return Participant("later").step(read_only=True)(later)


def review():
    return returning(None, name="review")


@pytest.mark.parametrize(
    ("result", "parameter", "default"),
    [
        (int, int, 0),
        (str, str, "EUR"),
        (Decimal, Decimal, Decimal(0)),
        (float, float, 1.5),
        (bool, bool, False),
        (int, int | None, None),
        (int, int, None),
        (int | None, int, 0),
        (str, int | str, 0),
        (int, Annotated[int, Field(ge=0)], 0),
        (timedelta, timedelta, timedelta(0)),
        (datetime, datetime | None, None),
        (AwareDatetime, AwareDatetime | None, None),
        (list[str], list[str], []),
    ],
)
def test_a_plain_parameter_with_a_default_is_not_filled_by_an_earlier_result(result, parameter, default):
    message = refusal(returning(result), taking(parameter, default))
    assert "parameter 'option' of later is ambiguous: it has a default" in message
    assert "comes from earlier; to take that value remove the default" in message
    assert f".using(option={default!r})" in message


def test_nor_is_it_filled_by_a_loops_item():
    assert "int also comes from the item" in refusal(for_each(ORDER.sizes, taking(int, 0)))


@pytest.mark.parametrize("role", ["compensation", "probe"])
def test_the_defaults_of_compensations_and_probes_are_checked(role):
    @Participant("bank").step(no_undo="it is a test" if role == "probe" else None)
    def charge() -> None: ...

    def other(fee: int = 0) -> None: ...

    getattr(charge, role)(other)
    assert "parameter 'fee' of other is ambiguous" in refusal(returning(int), charge)


def test_a_predicate_is_not_told_to_bind_its_default():
    def is_large(order: Order, limit: int = 100) -> bool: ...

    message = refusal(returning(int), when(is_large, review()))
    assert "parameter 'limit' of is_large is ambiguous" in message
    assert message.endswith("to keep the default make it a constant")


Cents = NewType("Cents", int)


@pytest.mark.parametrize(
    ("steps", "received"),
    [
        ([returning(int, 80), taking(int, 0).using(option=0)], 0),
        ([returning(int, 80), taking(int, None).using(option=None)], None),
        ([returning(int, 80), taking(int, 0).using(option=ref("earlier"))], 80),
        ([returning(str, "text"), taking(int, 5)], 5),
        ([returning(Cents, 80), taking(Cents, 0)], 80),
        ([returning(Customer, Customer(age=3)), taking(Customer, None)], {"age": 3, "score": None}),
    ],
)
def test_a_default_that_is_bound_unrivalled_or_of_a_named_type_works(steps, received):
    assert LocalRunner(saga(*steps)).run({}).results.get("later") == received


def test_a_compensation_with_a_default_gets_its_own_result():
    refunded = []

    @Participant("bank").step
    def charge() -> str:
        return "ch_1"

    @charge.compensation
    def refund(id: str | None = None) -> None:
        refunded.append(id)

    LocalRunner(saga(returning(str, "other"), charge, review())).run({}, fail={"review": Rejected()})
    assert refunded == ["ch_1"]


@pytest.mark.parametrize(
    ("condition", "missing"),
    [
        (RISK > 50, "risk"),
        (RISK >= 50, "risk"),
        (RISK < 50, "risk"),
        (~(RISK <= 50), "risk"),
        (ORDER.total > RISK, "risk"),
        ((RISK > 1) & (RISK < 9), "risk"),
        ((RISK != None) | (RISK > 50), "risk"),
        ((RISK == None) & (RISK > 50), "risk"),
        ((RISK != 3) & (RISK > 50), "risk"),
        ((ORDER.pause != None) & (RISK > 50), "risk"),
        (((RISK != None) | (ORDER.total > 1)) & (RISK > 50), "risk"),
        (CUSTOMER.age > 17, "customer"),
        ((CUSTOMER != None) & (CUSTOMER.score > 1), "customer.score"),
        (ORDER.extras["tip"] > 1, "extras.tip"),
    ],
)
def test_an_unguarded_order_comparison_is_refused(condition, missing):
    message = refusal(when(condition, review()))
    assert f"is ambiguous: ref(Order).{missing} may be None; say what holds without a value" in message


def test_the_refusal_spells_out_both_guards():
    assert refusal(when(RISK > 50, review())).endswith(
        "(ref(Order).risk != None) & (ref(Order).risk > 50) or (ref(Order).risk == None) | (ref(Order).risk > 50)"
    )


def test_nothing_is_greater_than_none():
    assert "can never hold; compare with None by == or !=" in refusal(when(ORDER.total > None, review()))


@pytest.mark.parametrize(
    ("condition", "reviewed"),
    [
        ((RISK != None) & (RISK > 50), [False, False, True]),
        ((RISK > 50) & (RISK != None), [False, False, True]),
        ((RISK == None) | (RISK > 50), [True, False, True]),
        (~(RISK == None) & ~(RISK > 50), [False, True, False]),
        (~((RISK == None) | (RISK > 50)), [False, True, False]),
        ((RISK != None) & (ORDER.total > 1) & (RISK > 0) & (RISK < 50), [False, True, False]),
        (((RISK == 1) | (RISK == 99)) & (RISK > 50), [False, False, True]),
        ((CUSTOMER != None) & (CUSTOMER.age > 50), [False, False, True]),
        ((CUSTOMER.score != None) & (CUSTOMER.score >= CUSTOMER.age), [False, True, True]),
        (RISK == 99, [False, False, True]),
    ],
)
def test_a_guarded_comparison_decides_as_written(condition, reviewed):
    described = saga(when(condition, review()))
    orders = [{}, *({"risk": n, "customer": {"age": n, "score": n}} for n in (1, 99))]
    assert ["review" in LocalRunner(described).run(order).results for order in orders] == reviewed


@pytest.mark.parametrize("kind", [int, Any])
def test_the_result_of_a_step_that_may_not_have_run_needs_a_guard(kind):
    score = returning(kind, 7)
    sometimes = when(ORDER.total > 1, score)
    assert "is ambiguous: earlier may not have run" in refusal(sometimes, when(ref(score) > 5, review()))
    guarded = saga(sometimes, when((ref(score) != None) & (ref(score) > 5), review()))
    assert ["review" in LocalRunner(guarded).run({"total": n}).results for n in (0, 2)] == [False, True]


PAUSE = wait(ORDER.pause)


@pytest.mark.parametrize(
    "steps",
    [
        [PAUSE],
        [wait(ORDER.at)],
        [wait(CUSTOMER.age)],
        [when(ORDER.pause == None, PAUSE)],
        [when(ORDER.pause != None, [], otherwise=PAUSE)],
        [when(ORDER.pause != None, wait(1)), PAUSE],
        [when((ORDER.pause == None) & (ORDER.total > 1), end("no pause")), PAUSE],
        [parallel(when(ORDER.pause != None, wait(1)), [wait(1), PAUSE])],
        [attempt(returning(int), on={Rejected: []}), wait(ref("earlier"))],
    ],
)
def test_an_unguarded_wait_is_refused(steps):
    message = refusal(*steps, review())
    assert "is ambiguous" in message
    assert "to wait only if there is a value, write when(ref(" in message


@pytest.mark.parametrize(
    "steps",
    [
        [when(ORDER.pause != None, PAUSE)],
        [when(ORDER.pause == None, [], otherwise=PAUSE)],
        [when(~(ORDER.pause == None), when(ORDER.pause > 5, PAUSE))],
        [when((ORDER.pause == None) | (ORDER.pause < 5), [], otherwise=PAUSE)],
        [when(ORDER.pause != None, [when(ORDER.total > 99, wait(1)), for_each(ORDER.sizes, PAUSE)])],
        [when(ORDER.pause == None, end("no pause")), PAUSE],
    ],
)
def test_a_wait_on_a_path_that_proves_its_value_present_works(steps):
    described = saga(*steps, review())
    runs = [LocalRunner(described).run({"pause": pause, "sizes": [1]}) for pause in (None, 3600)]
    assert [run.status for run in runs] == ["completed", "completed"]
    assert [(run.ended_at - run.started_at) // timedelta(hours=1) for run in runs] == [0, 1]


@pytest.mark.parametrize(
    "lock", [ORDER.account, CUSTOMER.age, [ORDER.id, ORDER.account], {"of": {"account": (ORDER.account,)}}], ids=repr
)
def test_a_lock_on_an_optional_value_is_refused(lock):
    message = refusal(review(), lock=lock)
    assert message.startswith("lock: ref(Order).")
    assert "may be None, and the runs without a value would share a lock; make the field required" in message


@pytest.mark.parametrize("condition", [ref(dict).score > 50, ref(Customer).score > 50, ref("rate").score > 50])
def test_a_condition_on_a_reply_needs_no_guard(condition):
    described = saga(Step("rate", action=External("rate"), returns=Customer, read_only=True, rejected_when=condition))
    runners = [LocalRunner(described, stubs={"rate": lambda _, r=r: r}) for r in ({"age": 1}, {"score": 99})]
    assert [runner.run({}).status for runner in runners] == ["completed", "compensated"]


def test_an_optional_input_that_a_reply_is_compared_with_needs_a_guard():
    rate = Step("rate", action=External("rate"), read_only=True, failed_when=ref(dict).score > RISK)
    assert "is ambiguous: ref(Order).risk may be None" in refusal(rate)
