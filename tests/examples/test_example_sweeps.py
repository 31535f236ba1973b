"""Every example under `check`. On moto, and for the pairs, a seeded sample runs unless FULL_SWEEP=1."""

import pytest

from backends.stock import OutOfStock
from stepsaga.testing import check
from support.examples import CHECKOUT, EXAMPLES, TRIP
from support.full_sweep import FULL_SWEEP
from support.memory_tables import memory_tables

SAMPLE = None if FULL_SWEEP else 50
SAMPLE_OF_PAIRS = None if FULL_SWEEP else 1_000


def book_rooms(event):
    """This and `cancel_rooms` stand for the hotel's function, whose process cannot reach tables in memory."""
    try:
        TRIP.local.rooms.reserve(event["reference"], {event["hotel"]: len(event["guests"])})
    except OutOfStock:
        return {"status": "sold_out", "reference": event["reference"]}
    return {"status": "booked", "reference": event["reference"]}


def cancel_rooms(event):
    TRIP.local.rooms.release(event["key"], original=event["reference"])


def check_in_memory(example, **options):
    """moto is about ten times slower than these tables."""
    with memory_tables() as dynamodb:

        def setup():
            dynamodb.tables.clear()
            example.local.setup()

        stubs = {"book": book_rooms, "cancel": cancel_rooms} if example is TRIP else None
        return check(
            example.saga, example.input, **example.hooks | {"setup": setup, "stubs": stubs}, strict=True, **options
        )


@pytest.mark.search
@pytest.mark.xdist_group("examples")
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_single_faults_on_the_synthesized_stack_with_its_roles(example):
    # The hotel's TypeScript runs under its own role too.
    report = check(example.machine, example.input, **example.hooks, budget=SAMPLE, strict=True)
    assert report.ok, str(report)
    assert report.unreached == []


@pytest.mark.xdist_group("examples")
def test_a_stub_in_place_of_code_that_could_run_leaves_it_unreached():
    stubs = {"book": lambda event: {"reference": "r-1"}}
    report = check(TRIP.machine, TRIP.input, **TRIP.hooks | {"stubs": stubs}, depth=0, strict=True)
    assert ("book_hotel" in report.unreached, "book_flight" in report.unreached) == (True, False)


@pytest.mark.search
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_pairs_of_faults(example):
    report = check_in_memory(example, depth=2, budget=SAMPLE_OF_PAIRS)
    assert report.ok, str(report)


def test_the_sweep_notices_a_release_that_keeps_the_stock(monkeypatch):
    monkeypatch.setattr("backends.stock.Stock._put_back", lambda stock, held: [])
    report = check_in_memory(CHECKOUT, only="Reject at arrange_shipment")
    assert [violation.rule for violation in report.violations] == ["not-restored"]
