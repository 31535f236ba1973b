"""The quick paths of the client and the journal give the same answers as the general ones."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated
from uuid import UUID

import pytest
from pydantic import BaseModel, StringConstraints, create_model

from stepsaga import Rejected
from stepsaga.journal.admission import key_spellings
from stepsaga.journal.journal import Journal
from stepsaga.journal.values import Values
from stepsaga.protocol.wire import Opening, Shape
from stepsaga.serialization.types import schema_of
from stepsaga.testing import LocalRunner
from support import picture_sagas

Lower = Annotated[str, StringConstraints(to_lower=True)]
AN_ID = "f81d4fae-7dec-11d0-a765-00a0c91e6bf6"


def opening_of(model: type[BaseModel], *path: str) -> Opening:
    return Opening(Shape(name=model.__name__, json_schema=schema_of(model)), path)


@pytest.mark.parametrize(
    ("kind", "written", "shared"),
    [
        (str, "1.50", "1.50"),
        (Lower, "Ann", "ann"),
        (Decimal, "1.50", "1.5"),
        (float, "1.50", "1.5"),
        (UUID, AN_ID.upper(), AN_ID),
        (datetime, "2027-01-05T10:00:00+01:00", "2027-01-05T09:00:00Z"),
    ],
)
def test_only_a_key_of_plain_text_has_one_spelling(kind, written, shared):
    inner = create_model("Inner", x=(kind, ...))
    outer = create_model("Outer", inner=(inner, ...))
    expected = list(dict.fromkeys([written, shared]))
    assert key_spellings(opening_of(inner, "x"), written, inner) == expected
    assert key_spellings(opening_of(outer, "inner", "x"), written, outer) == expected


def test_a_listed_run_shows_all_that_its_status_does():
    with LocalRunner(picture_sagas.loop()) as runner:
        key = runner.run({}, fail={"ship": Rejected()}).key
        (listed,) = runner.client.list()
        assert listed.compensated
        assert listed.as_json() == runner.client.status(key).as_json()


def test_the_oldest_carried_values_make_room_by_their_bytes():
    with LocalRunner(picture_sagas.line()) as runner:
        values = Values(Journal(runner.client.backend, "shop", "o-1"))
    for name in "abc":
        values.carry(name, "x" * 5_000)
    values.carry("d", "€" * 5_000)
    assert list(values.carried) == ["c", "d"]
    values.carry("e", "€" * 9_000)
    assert not values.carried
