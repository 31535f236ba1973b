"""Equal inputs are the same start, equal keys have one spelling, and a misspelled field is refused."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, AliasChoices, BaseModel, Field, model_validator

from stepsaga import InvalidInput, KeyConflict, Saga
from stepsaga.client import SagaClient
from stepsaga.journal.admission import admit, digest, is_duplicate, key_spellings
from stepsaga.protocol.records import Header
from stepsaga.protocol.wire import Opening, Shape
from stepsaga.serialization import types
from stepsaga.serialization.shapes import encode
from stepsaga.testing import LocalRunner
from support.values import model

with_and_without_the_model = pytest.mark.parametrize("has_model", [True, False], ids=["model", "schema only"])


def opening_of(kind, key=None):
    return Opening(input=Shape(name=f":{kind.__name__}", json_schema=types.schema_of(kind)), key=key and [key])


def admitted(kind, given, has_model=True, key=None):
    return admit(opening_of(kind, key), encode(given, "the input"), kind if has_model else None)


def repeats(text, digests, second):
    header = Header(
        run="r", status="running", input="s3:input", digests=digests, started_at=1, check_at=2, execution="e"
    )
    return is_duplicate(header, second, {"s3:input": text}.get)


class Line(BaseModel):
    price: Decimal
    added: UUID = Field(default_factory=uuid4)


class Order(BaseModel):
    request: UUID = Field(default_factory=uuid4)
    total: Decimal | None = None
    at: datetime | None = None
    span: timedelta | None = None
    roles: set[str] = set()
    ranked: list[str] = []
    lines: list[Line] = []
    text: str = ""
    free: Any = None


@with_and_without_the_model
@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ({"total": "59.90"}, {"total": 59.9}, True),
        ({"total": "1E+2"}, {"total": 100}, True),
        ({"total": "-0.0"}, {"total": 0}, True),
        ({"lines": [{"price": "1.50"}]}, {"lines": [{"price": "1.5"}]}, True),
        ({"at": "2027-01-01T00:00:00Z"}, {"at": "2027-01-01T01:00:00+01:00"}, True),
        ({"span": "PT60M"}, {"span": "PT1H"}, True),
        ({"roles": list("abcdefgh")}, {"roles": list("hgfedcba")}, True),
        ({"free": {"a": 1}}, {"free": {"a": 1.0}}, True),
        ({"total": 1, "text": ""}, {"total": "1.0"}, True),
        ({"total": "1." + "0" * 40 + "1"}, {"total": "1"}, False),
        ({"at": "2027-01-01T00:00:00Z"}, {"at": "2027-01-01T00:00:00"}, False),
        ({"ranked": ["a", "b"]}, {"ranked": ["b", "a"]}, False),
        ({"text": "1.0"}, {"text": "1.00"}, False),
        ({"text": "a"}, {}, False),
        ({}, {"text": "a"}, False),
        ({"free": 1}, {"free": True}, False),
        ({"request": str(UUID(int=1))}, {}, False),
    ],
)
def test_equal_inputs_are_the_same_start(first, second, is_same, has_model):
    stored = admitted(Order, first)
    assert repeats(stored.text, stored.digests, admitted(Order, second, has_model)) == is_same


def test_a_default_that_was_filled_in_place_is_part_of_the_input():
    order = Order(request=UUID(int=1))
    order.ranked.append("a")
    stored = admitted(Order, order)
    assert not repeats(stored.text, stored.digests, admitted(Order, {"request": UUID(int=1)}))


def test_text_that_may_be_a_number_is_not_a_decimal():
    kind = model(float | str)
    stored = admitted(kind, {"x": "1.10"})
    assert not repeats(stored.text, stored.digests, admitted(kind, {"x": "1.1"}))


def test_a_start_of_format_1_is_recognized_whatever_order_its_set_had():
    kind = model(set[str])
    for order in (["a", "b", "c"], ["c", "b", "a"]):
        text = encode({"x": order}, "the input")
        assert repeats(text, [digest({"x": order})], admitted(kind, kind(x={"a", "b", "c"})))


class Plan(str, Enum):  # noqa: UP042
    BASIC = "basic"


ID = UUID("8f14e45f-ceea-467f-a0e6-7b1c2d3e4f50")
NEW_YEAR = datetime(2027, 1, 1, tzinfo=UTC)


@with_and_without_the_model
@pytest.mark.parametrize(
    ("annotation", "keys", "shared"),
    [
        (Decimal, [Decimal("1.0"), "1.00", 1], "1"),
        (Decimal, [100, "100.0"], "100"),
        (datetime, [NEW_YEAR, "2027-01-01T01:00:00+01:00"], "2027-01-01T00:00:00Z"),
        (UUID, [ID, str(ID).upper(), ID.hex], str(ID)),
        (float, [1, 1.0], "1.0"),
        (int, [1, 1.0], "1"),
        (Any, [1, 1.0], "1"),
        (bool, [True], "true"),
        (bytes, [b"ab"], "ab"),
        (Plan, [Plan.BASIC, "basic"], "basic"),
        (str, ["1.00"], "1.00"),
    ],
)
def test_equal_keys_are_one_run_and_each_of_them_finds_it(annotation, keys, shared, has_model):
    kind = model(annotation)
    for key in keys:
        assert admitted(kind, {"x": key}, has_model, key="x").key == shared
        assert shared in key_spellings(opening_of(kind, "x"), key, kind if has_model else None)


@pytest.mark.parametrize(("key", "shared"), [("1E+2", "100"), ("10e999999", "1E+1000000")])
def test_a_decimal_key_is_written_out_unless_it_is_huge(key, shared):
    assert admitted(model(Decimal), {"x": key}, key="x").key == shared


def test_a_key_is_also_looked_for_as_it_was_written():
    kind = model(Decimal)
    assert admitted(kind, {"x": "59.90"}, key="x").other_keys == ("59.90",)
    assert key_spellings(opening_of(kind, "x"), Decimal("59.90"), kind) == ["59.90", "59.9"]


def test_a_key_passes_through_its_validators():
    kind = model(Annotated[str, AfterValidator(str.lower)])
    start = admitted(kind, {"x": "Ann"}, key="x")
    assert (start.key, start.other_keys) == ("ann", ("Ann",))
    assert key_spellings(opening_of(kind, "x"), "Ann", kind) == ["Ann", "ann"]


def test_an_ordinary_key_has_one_spelling():
    kind = model(str)
    assert admitted(kind, {"x": "o-1"}, key="x").other_keys == ()
    assert key_spellings(opening_of(kind, "x"), "o-1", kind) == ["o-1"]


@pytest.mark.parametrize("field", ["x", None])
def test_a_key_that_is_not_unicode_gets_a_message(field):
    with pytest.raises(InvalidInput, match=r"the business key has a lone surrogate \(U\+D800\)"):
        key_spellings(opening_of(model(str), field), "a\ud800", None)


@dataclass
class Address:
    post_code: str = ""


class Signup(BaseModel):
    user_id: str
    risk: int | None = None
    addresses: dict[str, list[Address]] = {}
    labels: dict[str, str] = {}


@with_and_without_the_model
@pytest.mark.parametrize(
    ("given", "told"),
    [
        ({"user_id": "u", "Risk": 99}, "Risk is ambiguous: there is no such field, and 'risk' is missing"),
        ({"userId": "u"}, "userId is ambiguous.*rename it to 'user_id'"),
        ({"user_id": "u", "addresses": {"home": [{"Post-Code": "1"}]}}, "addresses.home.0.Post-Code is ambiguous"),
    ],
)
def test_a_field_that_looks_like_a_missing_one_is_refused(given, told, has_model):
    with pytest.raises(InvalidInput, match=told):
        admitted(Signup, given, has_model)


@with_and_without_the_model
@pytest.mark.parametrize("more", [{"risk": 1, "Risk": 2}, {"source": "web"}, {"labels": {"Risk": "high"}}])
def test_any_other_unknown_field_is_accepted(more, has_model):
    assert types.read(Signup, admitted(Signup, {"user_id": "u", **more}, has_model).text).risk == more.get("risk")


class Renaming(BaseModel):
    user_id: str = Field("", alias="userId")
    post_code: str = Field("", validation_alias=AliasChoices("post_code", "postCode"))
    risk: int = 0

    @model_validator(mode="before")
    @classmethod
    def _from_the_old_form(cls, given):
        return {"risk" if name == "Risk" else name: value for name, value in given.items()}


def test_a_name_that_the_model_takes_is_not_unknown():
    read = types.read(Renaming, admitted(Renaming, {"user_id": "u", "postCode": "1", "Risk": 9}).text)
    assert (read.user_id, read.post_code, read.risk) == ("u", "1", 9)


@pytest.mark.parametrize(
    ("annotation", "first", "second"),
    [
        (Decimal, Decimal("59.90"), "59.9"),
        (datetime, NEW_YEAR, "2027-01-01T01:00:00+01:00"),
        (UUID, ID, str(ID).upper()),
        (Plan, Plan.BASIC, "basic"),
    ],
)
def test_a_repeat_under_an_equal_key_has_no_second_effect(shop, annotation, first, second):
    local = LocalRunner(Saga("s", input=model(annotation), key="x", steps=[shop.step("a")]))
    run = local.run({"x": first})
    for client in (local.client, SagaClient(local.client.backend)):
        assert client.start({"x": second}, wait=True).key == run.key
        assert [client.status(key).key for key in (first, second, run.key)] == [run.key] * 3
    assert shop.log == ["a"]


@pytest.mark.parametrize("size", [0, 1_000, 20_000], ids=["in the header", "in an item", "in S3"])
def test_a_repeat_is_compared_with_the_input_wherever_that_is_stored(shop, size):
    local = LocalRunner(Saga("s", input=Order, steps=[shop.step("a")]))
    for total in ("59.90", 59.9):
        assert local.run({"total": total, "text": "x" * size}, key="k").status == "completed"
    with pytest.raises(KeyConflict, match="other input"):
        local.run({"total": "59.91", "text": "x" * size}, key="k")
    assert shop.log == ["a"]


def test_a_field_that_is_given_by_another_of_its_names_makes_another_input(shop):
    class Tipped(BaseModel, populate_by_name=True):
        id: str
        tip_cents: int = Field(0, alias="tipCents")

    local = LocalRunner(Saga("s", input=Tipped, key="id", steps=[shop.step("a")]))
    local.run({"id": "1"})
    with pytest.raises(KeyConflict):
        local.client.start({"id": "1", "tip_cents": 500})


def test_the_local_runner_finds_a_run_by_a_key_of_its_own_type(shop):
    local = LocalRunner(Saga("s", input=model(int), key="x", steps=[shop.step("a")]))
    local.start({"x": 7})
    assert local.finish(7).status == "completed"
    local.forget(7)
    assert local.stored_items("7") == {}
