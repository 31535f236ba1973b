"""A value arrives, and compares, as what it was. Where JSON would make it something else, that is refused."""

import math
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal, NewType
from uuid import UUID

import pytest
from pydantic import AfterValidator, AliasChoices, BaseModel, Field, PastDatetime, RootModel
from typing_extensions import TypeAliasType

from stepsaga import InvalidInput, Saga, SagaError, end, for_each, ref, when
from stepsaga.testing import LocalRunner
from support.tally import ORDER, Line, Order, Shop
from support.values import Masked, model, passing


class Approved(BaseModel):
    id: str


class Declined(BaseModel):
    id: str = Field(description="Only a remark sets it apart.")


class Noted(BaseModel):
    id: str
    note: str = ""


class Tagged(BaseModel):
    id: str
    kind: Literal["tagged"] = "tagged"


@dataclass
class Renamed:
    cents: Annotated[int, Field(serialization_alias="amount")] = 0


@pytest.mark.parametrize(
    ("returned", "taken", "told"),
    [
        (Approved | Declined, None, "result of 'make' may be Declined, which would be read back from JSON as Approved"),
        (list[Noted | Approved], None, "may be Approved, which would be read back from JSON as Noted"),
        (model(Approved | Declined | None), None, "may be Declined"),
        (Declined, Approved | Declined, "parameter 'given' of take may be Declined"),
        (model(int, Field(0, serialization_alias="y")), None, "field 'x', which is written as 'y' and not read by"),
        (Renamed, None, "field 'cents', which is written as 'amount'"),
        (model(str | Decimal), None, "x: Decimal would be read back as str"),
        (list[model(str | datetime | None, None)], None, "0.x: datetime would be read back as str"),
        (Decimal, str | Decimal, "parameter 'given' of take would not arrive as it was sent"),
        (dict[int | str, int], None, "a key: int would be read back as str"),
        (set[str] | list[str], None, "would be read back as"),
        (Masked, None, "card: a serializer, exclude_if or a validator changes it"),
        (model(str, Field("", exclude_if=lambda _: True)), None, "x: a serializer, exclude_if or a validator"),
    ],
)
def test_a_type_that_would_be_misread_is_refused_when_it_is_described(returned, taken, told):
    with pytest.raises(SagaError, match=told):
        passing(returned, None, taken)


Either = model(int, Field(0, validation_alias=AliasChoices("z", "y"), serialization_alias="y"))
Inbound = model(int, Field(0, validation_alias="y"))


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Approved | Noted, Approved(id="1")),
        (Approved | Noted, Noted(id="1")),
        (Approved | Tagged, Tagged(id="1")),
        (Either, Either(z=1)),
        (Inbound, Inbound(y=1)),
    ],
)
def test_one_that_can_be_told_apart_arrives(annotation, value):
    local, seen = passing(annotation, value)
    local.run(ORDER)
    assert seen == [value]


class Session(BaseModel):
    _token: str = ""

    @classmethod
    def opened(cls, token):
        session = cls()
        session._token = token
        return session


Buy, Sell = Enum("Buy", {"NOW": "now"}), Enum("Sell", {"NOW": "now", "SHORT": "short"})
Rate, Hidden = model(float | None), model(str, Field("", exclude=True))
LOSSES = [
    (Buy | Sell, Sell.NOW, "Sell would be read back as Buy"),
    (UUID | str, str(UUID(int=1)), "str would be read back as UUID"),
    (dict, {1: "a", "1": "b"}, "two of its keys are the same in JSON"),
    (dict[str, Any], {"a": [{None: 1, "None": 2}]}, "a.0: two of its keys are the same in JSON"),
    (Rate, Rate(x=math.inf), "x: JSON has no inf"),
    (list[Rate], [Rate(x=1), Rate(x=math.nan)], "1.x: JSON has no nan"),
    (dict[str, Any], {"rate": -math.inf}, "rate: JSON has no -inf"),
    (Hidden, Hidden(x="token"), "x: the field has exclude=True"),
    (Session, Session.opened("token"), "_token: a private attribute is not stored"),
    (dict, {"paid": Masked(card="4242424242424242")}, "paid.card: a serializer"),
]


@pytest.mark.parametrize(("annotation", "value", "told"), LOSSES)
def test_a_result_that_would_change_fails_its_step(annotation, value, told):
    local, seen = passing(annotation, value)
    run = local.run(ORDER)
    assert (run.status, run.failure.error, seen) == ("compensated", "InvalidResult", [])
    assert told in run.failure.cause


@pytest.mark.parametrize(("annotation", "value", "told"), LOSSES)
def test_an_input_that_would_change_begins_no_run(shop, annotation, value, told):
    kind = model(annotation)
    with pytest.raises(InvalidInput, match=told):
        LocalRunner(Saga("s", input=kind, steps=[shop.step("a")])).run(kind(x=value))
    assert shop.log == []


def decided(annotation, value, condition):
    kind = model(annotation)
    steps = [Shop().step("a"), when(condition(ref(kind).x), end("yes"), end("no"))]
    return LocalRunner(Saga("s", input=kind, steps=steps)).run({"x": value}).outcome


@pytest.mark.parametrize(
    "money",
    [
        NewType("Money", Decimal),
        TypeAliasType("Money", Decimal),
        RootModel[Decimal],
        Decimal | int,
        Decimal | float | None,
        NewType("Checked", Annotated[Decimal, AfterValidator(abs)]),
    ],
    ids=str,
)
def test_a_decimal_by_any_name_compares_as_a_number(money):
    comparisons = [lambda x: x > Decimal(100), lambda x: x < 100, lambda x: x == Decimal(9)]
    conditions = [lambda x, compare=compare: (x != None) & compare(x) for compare in comparisons]  # noqa: E711
    assert [decided(money, Decimal("9.0"), condition) for condition in conditions] == ["no", "yes", "yes"]


def test_so_do_times_and_durations():
    noon, earlier = datetime(2020, 1, 1, 12, tzinfo=UTC), datetime(2020, 1, 1, 13, tzinfo=timezone(timedelta(hours=5)))
    for kind in (NewType("Moment", datetime), PastDatetime):
        assert decided(kind, noon, lambda x: x > earlier) == "yes"
    assert decided(NewType("Span", timedelta), timedelta(days=9), lambda x: x < timedelta(days=10)) == "yes"


@pytest.mark.parametrize(("annotation", "other"), [(Decimal | str, 1), (datetime | date, "2020"), (list[Decimal], [1])])
def test_a_condition_that_would_compare_text_is_refused(annotation, other):
    with pytest.raises(SagaError, match="cannot be decided exactly"):
        decided(annotation, None, lambda x: x == other)


def test_any_value_can_be_asked_whether_it_is_there():
    assert decided(UUID | str | None, None, lambda x: x == None) == "yes"  # noqa: E711
    assert decided(list[Decimal], [1], lambda x: x != []) == "yes"


def test_an_alias_stands_for_its_type(shop):
    kind = model(TypeAliasType("Lines", list[Line]))
    described = Saga("s", input=kind, steps=[for_each(ref(kind).x, shop.step("a"))])
    assert (LocalRunner(described).run({"x": [{"sku": "s"}]}).status, shop.log) == ("completed", ["a[0]"])
    local, seen = passing(Order, Order(id="o"), TypeAliasType("Purchase", Order))
    local.run(ORDER)
    assert seen == [Order(id="o")]
