"""A Distributed Map goes on starting items after one has failed, and every promise holds all the same."""

import pytest

from support.full_sweep import FULL_SWEEP
from support.random_sagas import INPUT, Built, Declined

BUDGET = 3_000 if FULL_SWEEP else 60


def loop(*body):
    return ("each", 2, 1, True, list(body))


SHAPES = {
    "before the pivot": lambda kind: ["plain", loop(kind), ("pivot", "plain")],
    "after the pivot": lambda kind: ["plain", ("pivot", "plain"), loop(kind)],
    "in an attempt": lambda kind: ["plain", ("attempt", [loop(kind)], "Declined", ["plain"])],
}


@pytest.mark.parametrize(
    ("where", "ending"),
    [("before the pivot", "compensated"), ("after the pivot", "stuck"), ("in an attempt", "completed")],
)
def test_the_items_after_a_failed_one_do_begin(where, ending):
    step = "s3" if where == "after the pivot" else "s2"
    run = (
        Built(SHAPES[where]("plain"))
        .runner()
        .run({**INPUT, "items2": [1, 2, 3]}, fail={f"{step}[0]": Declined("no", 1)})
    )
    later = [each.status for each in run.steps if each.step == step and each.index != (0,)]
    assert (run.status, later) == (ending, ["done" if ending == "stuck" else "compensated"] * 2)


@pytest.mark.search
@pytest.mark.parametrize("kind", ["plain", "callback", "external"])
@pytest.mark.parametrize("where", SHAPES)
def test_the_sweep_finds_nothing(where, kind):
    report = Built(SHAPES[where](kind)).check(depth=2, budget=BUDGET)
    assert report.ok, report
