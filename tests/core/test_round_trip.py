"""A value arrives exactly as it was sent, with its defaults and with the record of which fields were set."""

import json
import threading
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    Base64Bytes,
    BaseModel,
    ConfigDict,
    Field,
    Json,
    PlainSerializer,
    PrivateAttr,
    RootModel,
    model_serializer,
    model_validator,
)
from typing_extensions import TypedDict

from stepsaga import Context, External, InvalidInput, Participant, S3Items, Saga, SagaError, Step, for_each, ref
from stepsaga.client import SagaClient
from stepsaga.serialization import shapes, types
from stepsaga.testing import LocalRunner
from support.tally import ORDER, Declined, runner
from support.values import Patch, Rounded, maker, model, passing, taker

TOKYO_NOON = datetime(2027, 1, 1, 12, tzinfo=ZoneInfo("Asia/Tokyo"))


def arrived(annotation, value, taken=None):
    local, seen = passing(annotation, value, taken)
    assert local.run(ORDER).failure is None
    return seen[0]


def holding(annotation, value, field=...):
    return model(annotation, field)(x=value)


class InEuros(BaseModel):
    cents: int

    @model_serializer
    def _whole_euros(self):
        return {"cents": self.cents // 100}


@pytest.mark.parametrize(
    "value",
    [
        Rounded(amount=Decimal("1.005")),
        holding(list[Rounded], [Rounded(amount=Decimal("2.5")), Rounded(amount=Decimal("1.005"))]),
        InEuros(cents=99),
        holding(Annotated[Decimal, PlainSerializer(str)], Decimal("1.10")),
        holding(Annotated[str, PlainSerializer(str.upper)], "EUR"),
        holding(int, 0, Field(5, exclude_if=lambda x: x == 0)),
        holding(str | None, "a", Field(None, exclude_if=lambda x: x is None)),
        holding(Base64Bytes, b"//4="),
        holding(Json[dict], '{"a": 1}'),
        holding(Decimal | float, Decimal("1.10")),
        holding(int | float, 1.0),
        holding(bool | int, 1),
        holding(date | datetime, datetime(2027, 1, 1)),
        holding(UUID | str, "not a uuid"),
        holding(dict[int, str], {1: "a"}),
        holding(tuple[int | str, Decimal], ("1", Decimal(2))),
        holding(str, '\t"a tab before a quote'),
    ],
    ids=repr,
)
def test_a_value_arrives_exactly(value):
    assert repr(arrived(type(value), value)) == repr(value)


def test_a_serializer_cannot_drop_the_offset_of_a_time():
    value = holding(Annotated[datetime, PlainSerializer(lambda at: at.strftime("%Y-%m-%d %H:%M"))], TOKYO_NOON)
    assert arrived(type(value), value).x.isoformat() == "2027-01-01T12:00:00+09:00"


class Verified(Patch):
    by: str


class Locking(BaseModel):
    id: int | str
    _lock: Any = PrivateAttr(default_factory=threading.Lock)


def test_a_value_arrives_as_its_declared_type():
    assert arrived(Patch, Verified(id="u", by="me")) == Patch(id="u")
    twice = datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    assert arrived(datetime | int, twice).isoformat() == "2027-10-31T02:30:00+01:00"
    assert arrived(Any, {1: (Decimal("1.10"), date(2027, 1, 1))}) == {"1": ["1.10", "2027-01-01"]}
    assert arrived(Locking, Locking(id=1)).id == 1


class Colour(Enum):
    RED = "red"


@dataclass
class Loose:
    name: str = None
    fee: Decimal = 0


@pytest.mark.parametrize(
    ("annotation", "default", "arrives"),
    [
        (Decimal, 0, Decimal(0)),
        (Decimal, 0.1, 0.1),
        (float, 0, 0.0),
        (str, None, None),
        (list[str], None, None),
        (Patch, None, None),
        (Colour, "red", "red"),
        (int, Field(0, gt=0), 0),
        (Annotated[str, AfterValidator(str.upper)], "eur", "eur"),
    ],
)
def test_a_default_need_not_be_of_its_fields_type(annotation, default, arrives):
    kind = model(annotation, default)
    assert repr(arrived(kind, kind()).x) == repr(arrives)
    assert repr(arrived(list[kind | int], [kind()])[0].x) == repr(arrives)
    step, seen = taker(kind)
    local = LocalRunner(Saga("s", input=kind, steps=[step]))
    local.run(kind())
    local.run({})
    SagaClient(local.client.backend).start({}, wait=True)
    assert [repr(each.x) for each in seen] == [repr(arrives)] * 3


def test_so_in_a_dataclass_and_through_a_ref():
    assert arrived(Loose, Loose()) == Loose(None, Decimal(0))
    kind, (step, seen) = model(str, None), taker(str)
    LocalRunner(Saga("s", input=kind, steps=[step.using(given=ref(kind).x)])).run({})
    assert seen == [None]
    with pytest.raises(InvalidInput, match="x: Input should be a valid string"):
        LocalRunner(Saga("s", input=kind, steps=[taker(kind)[0]])).run({"x": None})


class Options(BaseModel):
    gift: bool = False
    note: str = ""


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)

    a: int = 0
    b: int = 0


class Keyed(TypedDict):
    first: Patch
    second: Patch


@dataclass
class Boxed:
    patch: Annotated[Patch, Field(alias="Patch")]


class Update(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: str
    title: str = Field("", alias="Title")
    request: UUID = Field(default_factory=uuid4)
    patches: list[Patch] = []
    by_name: dict[int, Patch] = {}
    made: Options = Field(default_factory=Options)
    fixed: Options = Options(gift=True)


UPDATE = {"id": "u", "patches": [{"id": "a", "email": None}, {"id": "b", "phone": "1"}], "by_name": {1: {"id": "c"}}}


@pytest.mark.parametrize("sender", ["model", "dict", "schema only"])
def test_every_step_and_compensation_sees_which_fields_were_set(sender):
    service, seen = Participant("service"), []

    @service.step
    def first(update: Update) -> list[Patch]:
        seen.append(update)
        return update.patches

    @first.compensation
    def undo(update: Update, patches: list[Patch] | None) -> None:
        seen.append(update)
        assert [patch.model_dump(exclude_unset=True) for patch in patches] == UPDATE["patches"]

    @service.step(read_only=True)
    def last() -> None:
        raise Declined

    each, items = taker(Patch)
    one = each.using(name="one", given=ref(Update).by_name["1"])
    steps = [first, for_each(ref(Update).patches, each, max_concurrency=1), one, last]
    local = LocalRunner(Saga("s", input=Update, key="id", steps=steps))
    client = SagaClient(local.client.backend) if sender == "schema only" else local.client
    assert client.start(Update(**UPDATE) if sender == "model" else UPDATE, wait=True).status == "compensated"
    assert [update.model_dump(exclude_unset=True) for update in seen] == [UPDATE, UPDATE]
    assert [patch.model_dump(exclude_unset=True) for patch in items] == [*UPDATE["patches"], {"id": "c"}]
    assert (seen[0].made.model_fields_set, seen[0].fixed.model_fields_set) == (set(), {"gift"})
    assert seen[0].request == seen[1].request == local.client.status("u").input.request


@pytest.mark.parametrize(
    ("annotation", "value", "inner"),
    [
        (RootModel[list[Patch]], RootModel[list[Patch]]([Patch(id="a")]), lambda value: value.root[0]),
        (Keyed, {"second": Patch(id="b", email=None), "first": Patch(id="a")}, lambda value: value["first"]),
        (Boxed, Boxed(Patch(id="a")), lambda value: value.patch),
        (frozenset[Frozen], frozenset({Frozen(a=1), Frozen(b=2)}), lambda value: max(value, key=lambda f: f.a)),
    ],
)
def test_so_inside_any_container(annotation, value, inner):
    assert inner(arrived(annotation, value)).model_fields_set == inner(value).model_fields_set


class Card(BaseModel):
    kind: Literal["card"] = "card"
    note: str = None


class Cash(BaseModel):
    kind: Literal["cash"] = "cash"
    note: str = None


def test_an_unset_tag_still_chooses_its_member_of_a_union():
    assert arrived(list[Card | Cash], [Cash(), Card()]) == [Cash(), Card()]


InCents = Annotated[Decimal, PlainSerializer(lambda amount: int(amount * 100))]


class Request(BaseModel):
    amount: InCents
    note: str = Field("", serialization_alias="Note")


def test_a_model_that_is_declared_any_arrives_as_its_serializers_write_it():
    assert arrived(Any, [Request(amount=Decimal("59.90"), note="n")]) == [{"amount": 5990, "Note": "n"}]


def test_a_model_inside_a_dict_input_arrives_exactly():
    inner = holding(InCents, Decimal("59.90"))
    kind = model(type(inner))
    step, seen = taker(kind)
    LocalRunner(Saga("s", input=kind, steps=[step])).run({"x": inner})
    assert seen[0].x == inner


class OneOf(BaseModel):
    kind: Literal["one"] = "one"
    card: str | None = None
    iban: str | None = None

    @model_validator(mode="after")
    def _only_one(self):
        if {"card", "iban"} <= self.model_fields_set:
            raise ValueError("give a card or an IBAN")
        return self


def test_a_validator_may_ask_which_fields_were_set():
    assert arrived(OneOf, OneOf(card="c")).model_fields_set == {"card"}


def test_a_stored_default_is_never_replaced_by_another():
    text = shapes.storable(kind := model(int, 0), kind())
    assert types.read(model(int, 1), text).x == 0
    with pytest.raises(ValueError, match="greater than 0"):
        types.read(model(int, Field(1, gt=0)), text)


def test_a_default_that_was_filled_in_place_arrives_filled():
    update = Update(id="u")
    update.patches.append(Patch(id="a"))
    got = arrived(Update, update)
    assert (got, got.model_fields_set, got.patches[0].model_fields_set) == (update, {"id"}, {"id"})


def test_a_reply_and_a_nested_sagas_input_keep_which_fields_were_set(shop):
    ask = shop.step("ask", callback=True, reply=Patch, reply_within=60, read_only=True)
    take, seen = taker(Patch)
    inner = Saga("inner", input=Patch, steps=[take])
    local = runner(ask, take.using(given=ref(ask)), inner.using(input={"id": ref(ask).id, "phone": None}))
    local.start(ORDER)
    local.advance(1)
    SagaClient(local.client.backend).reply(shop.token, {"id": "u", "email": None})
    local.finish("o-1")
    assert [patch.model_fields_set for patch in seen] == [{"id", "email"}, {"id", "phone"}]


def test_a_reader_without_the_model_sees_every_default_and_nothing_else():
    whole, sent = {"id": "u", "email": None, "phone": None}, []
    make, (take, seen) = maker(Patch, Patch(id="u"), name="make"), taker(Any)
    make.compensation(lambda: None)
    call = Step("call", action=External("call"), payload=ref(make), read_only=True)
    local = runner(make, take.using(given=ref(make)), call, output=ref(make), stubs={"call": sent.append})
    run = local.run(ORDER)
    assert seen == sent == [run.executions[0].output["output"]] == [whole]
    assert SagaClient(local.client.backend).status("o-1").results["make"] == whole
    stuck = local.run({"id": "o-2"}, fail={"take": Declined(), "<lambda>": OSError()})
    assert stuck.dead_letters[0].owed[0].result == whole


def test_the_stored_form_is_ordinary_json():
    assert shapes.storable(Patch, Patch(id="u", email=None)) == '{"id":"u","email":null,\t"phone":null}'
    assert shapes.storable(Patch, Patch(id="u", email=None, phone="1")) == '{"id":"u","email":null,"phone":"1"}'
    update = Update(**UPDATE)
    assert Update.model_validate_json(shapes.storable(Update, update)) == update


class Payout(BaseModel):
    amount: Decimal
    rate: float = 0


@pytest.mark.parametrize("form", ["json", "jsonl"])
def test_items_in_s3_keep_every_digit(aws, form):
    amounts = ["1.234567890123456789", "12345678901234567.89", "59.90"]
    lines = [f'{{"amount": {amount}}}' for amount in amounts]
    body = "\n".join(lines) if form == "jsonl" else f"[{','.join(lines)}]"
    aws("s3").put_object(Bucket="progress", Key="items", Body=body)
    kind, (step, seen) = model(S3Items[Payout]), taker(Payout)
    saga = Saga("s", input=kind, steps=[for_each(ref(kind).x, step, max_concurrency=1)])
    LocalRunner(saga).run({"x": {"bucket": "progress", "key": "items", "format": form}})
    assert [(str(payout.amount), payout.model_fields_set) for payout in seen] == [(a, {"amount"}) for a in amounts]


@pytest.mark.parametrize(
    ("kind", "path", "told"),
    [
        (model(int, Field(0, exclude_if=lambda x: x == 0)), lambda whole: whole.x, "'x' has exclude_if"),
        (model(RootModel[int]), lambda whole: whole.x.root, "leave .root out"),
    ],
)
def test_a_ref_to_what_is_not_stored_is_refused(kind, path, told):
    with pytest.raises(SagaError, match=told):
        Saga("s", input=kind, steps=[taker(int)[0].using(given=path(ref(kind)))])


def test_a_ref_follows_the_alias_of_a_dataclass_field():
    make, (take, seen) = maker(Boxed, Boxed(Patch(id="a"))), taker(str)
    runner(make, take.using(given=ref(make).patch.id)).run(ORDER)
    assert seen == ["a"]


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def circular():
    value = {}
    value["self"] = value
    return value


UNSTORABLE = [
    pytest.param(nested(190), "nested too deeply", id="190 levels"),
    pytest.param(nested(230), "nested too deeply", id="230 levels"),
    pytest.param(nested(5000), "nested too deeply", id="5000 levels"),
    pytest.param(circular(), "contains itself", id="circular"),
    pytest.param({"a": ["\ud800"]}, "a.0: the text has a lone surrogate (U+D800)", id="surrogate"),
    pytest.param({"\udcff": 1}, "a key has a lone surrogate (U+DCFF)", id="surrogate in a key"),
    pytest.param({1: "a", "1": "b"}, "two of its keys are the same in JSON", id="colliding keys"),
]


@pytest.mark.parametrize(("value", "told"), UNSTORABLE)
def test_what_json_cannot_hold_gets_a_message_wherever_it_enters(shop, value, told):
    @shop.participant.step(read_only=True)
    def announce(ctx: Context) -> None:
        ctx.publish({"x": value}, type="Announced")

    assert told in passing(Any, value)[0].run(ORDER).failure.cause
    assert told in runner(announce).run(ORDER).failure.cause
    local = runner(
        shop.step("ask", callback=True, reply=Any, reply_within=60, read_only=True), input=model(Any), key=None
    )
    with pytest.raises(InvalidInput) as refused_input:
        local.run({"x": value})
    local.start({"x": 1})
    local.advance(1)
    with pytest.raises(InvalidInput) as refused_reply:
        local.client.reply(shop.token, value)
    assert told in str(refused_input.value) and told in str(refused_reply.value)


def test_the_deepest_value_that_is_accepted_passes_through_a_loop():
    kind, (step, seen) = model(list[Any]), taker(Any)
    saga = Saga("s", input=kind, steps=[for_each(ref(kind).x, step.using(given=[[ref("item")]]))])
    assert LocalRunner(saga).run({"x": [nested(178)]}).status == "completed"
    assert seen == [nested(180)]


class Leaf(BaseModel):
    text: str = ""
    amount: Decimal = Decimal(0)
    at: datetime | None = None
    either: bool | int | float | str = 0
    rounded: Rounded | None = None
    loose: str = None
    tags: set[str] = set()
    request: UUID = Field(default_factory=uuid4)


class Tree(BaseModel):
    leaf: Leaf = Field(default_factory=Leaf, alias="Leaf")
    leaves: dict[str, Leaf] = {}
    branches: list["Tree"] = []


TEXTS = st.text(st.sampled_from('\t"\\{a é'), max_size=4)
AMOUNTS = st.decimals(-(10**20), 10**20, places=4)
ZONES = st.sampled_from([None, UTC, timezone(timedelta(hours=5, minutes=30))])
LEAVES = st.fixed_dictionaries(
    {},
    optional={
        "text": TEXTS,
        "amount": AMOUNTS,
        "at": st.none() | st.datetimes(timezones=ZONES),
        "either": st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
        "rounded": st.fixed_dictionaries({"amount": AMOUNTS}),
        "loose": TEXTS,
        "tags": st.sets(TEXTS, max_size=2),
    },
)


def trees(branches):
    parts = {"Leaf": LEAVES, "leaves": st.dictionaries(TEXTS, LEAVES, max_size=2), "branches": branches}
    return st.fixed_dictionaries({}, optional=parts)


def exactly(value):
    """A form in which 1 differs from True, a time from the same instant elsewhere, and a set field from an unset."""
    if isinstance(value, BaseModel):
        return value.model_fields_set, exactly(dict(value))
    if isinstance(value, dict):
        return {key: exactly(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(exactly, value))
    return value.isoformat() if isinstance(value, datetime) else (type(value), value)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(trees(st.lists(trees(st.just([])), max_size=2)))
def test_any_value_survives_being_stored_and_stored_again(fields):
    sent = Tree(**fields)
    text = shapes.storable(Tree, sent)
    assert exactly(types.read(Tree, text)) == exactly(sent)
    assert exactly(types.read(Tree, shapes.conform(text, Tree))) == exactly(sent)
    assert json.loads(text).keys() == {"Leaf", "leaves", "branches"}
