"""The performance targets that rest on counts, and so hold on any machine."""

import pytest

from bench import bills, sagas, trips, watchdog
from bench.__main__ import PAGE, SECTIONS, with_figures
from bench.figures import Table
from stepsaga.cost import Prices


@pytest.fixture(scope="module")
def found():
    return bills.bills(Prices.load())


def test_the_peers_bills_are_as_worked_out_by_hand(found):
    assert found.lines["Cheapest sample"]["Step Functions"] == 6 * 25
    assert found.lines["Hand-written with progress"]["Step Functions"] == 11 * 25
    assert found.lines["Hand-written with progress"]["DynamoDB"] == 5 * 2 * 0.625
    assert found.lines["Durable functions"]["Durable operations"] == pytest.approx(6 * 8 + 6.676 * 0.25, abs=0.001)


@pytest.mark.parametrize(("ours", "peer", "share"), [target[:3] for target in bills.TARGETS])
def test_the_bill_stays_within_its_target(found, ours, peer, share):
    assert found.total(ours) <= found.total(peer) / share


@pytest.mark.parametrize("direct", [False, True])
def test_a_step_makes_two_round_trips_with_opening_and_closing_folded_in(direct):
    assert trips.per_step(sagas.line(5), direct=direct) == [2] * 5


def test_an_exactly_once_step_makes_one():
    assert trips.per_step(sagas.line(5, exactly_once=True)) == [1] * 5


def test_a_replayed_step_makes_one():
    assert trips.replayed() == [1] * 5


def test_the_watchdog_works_by_overdue_runs_and_not_by_the_table():
    for runs in (1_000, 10_000):
        looked_at, used, _ = watchdog.one_round(runs)
        # A query for each of 8 shards; then for each run a read, two queries for its progress, and a write.
        assert (looked_at, used.round_trips, used.read_units) == (10, 8 + 1 + 10, 8 * 0.5 + 10)


def test_a_missed_target_is_shown_with_its_reason():
    table = Table(["Verdict"])
    table.add(table.verdict(True, "unused."))
    table.add(table.verdict(False, "too slow."))
    assert str(table).endswith("| met        |\n| **missed** |\n\nMissed: too slow.")


@pytest.mark.parametrize("section", ["machine", *SECTIONS])
def test_the_page_has_a_place_for_each_sections_figures(section):
    page = PAGE.read_text(encoding="utf-8")
    written = with_figures(page, section, r"new \1")
    assert f"<!-- bench:{section} -->\nnew \\1\n<!-- /bench -->" in written
    assert written.count("<!--") == page.count("<!--")
