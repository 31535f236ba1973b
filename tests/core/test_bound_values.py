"""A constant, or a part of a value that a ref names, arrives as it was sent or is refused when it is described."""

import itertools
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import pytest
from pydantic import Base64Bytes, BaseModel, BeforeValidator, Json, PlainSerializer

from stepsaga import Saga, SagaError, end, ref, when
from stepsaga.testing import LocalRunner
from support.values import Masked, Patch, Rounded, taker

Cents = Annotated[
    int,
    PlainSerializer(lambda cents: f"{Decimal(cents) / 100:.2f}"),
    BeforeValidator(lambda given: int(Decimal(given) * 100) if isinstance(given, str) else given),
]


class Invoice(BaseModel):
    cents: Cents
    scan: Base64Bytes = b""
    notes: Json[dict] | None = None
    rate: Annotated[Decimal, PlainSerializer(float)] = Decimal(1)


def bound(annotation, given):
    step, seen = taker(annotation)
    saga = Saga("s", input=Invoice, steps=[step.using(given=given)])
    LocalRunner(saga).run({"cents": 1200, "scan": "YWJj", "rate": "0.25"})
    return seen[0]


@pytest.mark.parametrize(
    ("annotation", "given", "arrives"),
    [
        (Cents, ref(Invoice).cents, 1200),
        (Base64Bytes, ref(Invoice).scan, b"abc"),
        (Decimal, ref(Invoice).rate, Decimal("0.25")),
        (Rounded, Rounded(amount=Decimal("1.005")), Rounded(amount=Decimal("1.005"))),
        (dict, Rounded(amount=Decimal("1.005")), {"amount": 1.0}),
        (Literal["a", "b"], "a", "a"),
    ],
    ids=itertools.count(),
)
def test_what_can_be_read_back_arrives(annotation, given, arrives):
    assert bound(annotation, given) == arrives


def test_a_constant_keeps_which_fields_were_set():
    assert bound(Patch, Patch(id="u", phone=None)).model_fields_set == {"id", "phone"}
    assert bound(list[Patch], [Patch(id="u")])[0].model_fields_set == {"id"}


@pytest.mark.parametrize(
    ("annotation", "given", "told"),
    [
        (int, ref(Invoice).cents, "cents is written by a serializer in a form that int would not read back"),
        (bytes, ref(Invoice).scan, "in a form that bytes would not read back"),
        (dict[str, int], {"total": ref(Invoice).cents}, "cents is written by a serializer"),
        (dict, {1: "a", "1": "b"}, "two of its keys are the same in JSON"),
        (dict, {1: ref(Invoice).rate, "1": "b"}, "are the same in JSON"),
        (Masked, Masked(card="4242424242424242"), "card: a serializer"),
        (UUID | str, str(UUID(int=1)), "would arrive as UUID"),
        (str, "\ud800", "lone surrogate"),
    ],
    ids=itertools.count(),
)
def test_what_would_arrive_changed_is_refused(annotation, given, told):
    with pytest.raises(SagaError, match=told):
        bound(annotation, given)


def test_a_condition_never_compares_a_serialized_form():
    with pytest.raises(SagaError, match="cents is written by a serializer"):
        Saga("s", input=Invoice, steps=[taker(Invoice)[0], when(ref(Invoice).cents > 100, end("large"))])
