"""`check` over the whole language: that it reaches every word, raises no false alarm, and prunes soundly."""

import os

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from stepsaga import Context, External, Participant, Rejected, Saga, Step, attempt, for_each, ref, when
from stepsaga.testing import check
from support.random_sagas import Built, shapes


class Basket(BaseModel):
    items: list[int] = []


class SoldOut(Rejected):
    pass


@pytest.mark.search
@settings(
    max_examples=int(os.environ.get("STEPSAGA_RANDOM_SAGAS", "32")),
    derandomize="STEPSAGA_RANDOM_SAGAS" not in os.environ,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(shapes, st.integers(0, 999))
def test_random_sagas_keep_the_promises_under_random_faults(described, seed):
    shape, options = described
    report = Built(shape, **options).check(depth=4, budget=40, seed=seed)
    assert report.ok, f"Built({shape}, **{options})\n{report}"


@pytest.mark.parametrize(
    ("shape", "options", "endings"),
    [
        (
            ["callback"],
            {},
            {
                "NoReply at reply to s1": "compensated",
                "RejectReply at reply to s1": "compensated",
                "LateReply at reply to s1": "compensated",
                "DuplicateReply at reply to s1": "completed",
            },
        ),
        (
            [("attempt", ["once"], "Declined", ["read only"])],
            {},
            {"Raise(Declined) at s1": "completed", "Raise(Declined) at s1 + Fail at s2": "compensated"},
        ),
        (
            [("pivot", "external")],
            {},
            {
                "LostReply at s1": "completed",
                "CallerDies at s1": "stuck, completed",
                "CallThrottled at s1": "completed",
            },
        ),
        ([("pivot", "probed external")], {}, {"CallerDies at s1": "completed", "Reject at s1": "compensated"}),
        (["retried external"], {}, {"Raise(Flaky) at s1": "compensated", "CallerDies at s1": "compensated"}),
        (
            [("pivot", "direct external")],
            {},
            {
                "LostReply at state Begin s1": "completed",
                "Late at state Begin s1": "completed",
                "LostReply at s1": "stuck, completed",
                "Throttle at s1": "completed",
                "Reject at s1": "compensated",
            },
        ),
        (["job"], {}, {"Late at s1": "stuck, compensated"}),
        (
            ["writes"],
            {"express": True, "lock": True},
            {"StartTwice at StartExecution": "completed", "Lost at state s1": "completed", "Rival at end": "completed"},
        ),
    ],
)
def test_each_word_has_its_faults_and_ends_as_designed(shape, options, endings):
    report = Built(shape, **options).check()
    assert report.ok, report
    found = {result.id: ", ".join(filter(None, [result.status, result.healed])) for result in report.results}
    assert {scenario: found.get(scenario) for scenario in endings} == endings


@pytest.mark.parametrize(
    ("shape", "options", "scenario", "ending"),
    [
        ([("pivot", "plain")], {}, "Fail at s1 + Reject at s1 #4", ("stuck", "completed")),
        ([("attempt", ["job"], "Exception", [])], {}, "Late at s1", ("stuck", "completed")),
        (["plain"], {"forward_only": True}, "Cancel at state s1", ("completed", None)),
        (
            ["idempotent external", "read only"],
            {"on_compensation_failure": "continue"},
            "Reject at s2 + Fail at undo s1",
            ("stuck", "compensated"),
        ),
        (
            ["plain", "one try"],
            {"on_compensation_failure": "continue"},
            "CancelInFlight at s2 + LostReply at undo s2",
            ("stuck", "compensated"),
        ),
        (
            [("nested", ["one try"])],
            {"forward_only": True},
            "CrashAfterWrite at write mark input of n1",
            ("stuck", "completed"),
        ),
        (["once", "plain"], {}, "StartDirectly at start + LongOutage at write s1 done", ("not begun", None)),
        (["once", "plain"], {}, "LateWrite at write s1 done + Redeploy at state s1 #2", ("completed", None)),
        (["plain", ("pivot", "plain"), "plain"], {}, "Stop at state s3 + Unreachable at s1 #2", ("stuck", "completed")),
        (
            [("parallel", ["job"], ["callback"])],
            {"forward_only": True},
            "ErrorAfterEffect at s1 + LongOutage at write header stuck",
            ("stuck", "completed"),
        ),
        (
            [("attempt", ["callback"], "Exception", []), ("pivot", "plain"), ("wait", 7_200), "plain"],
            {},
            "LateReply at reply to s1 + SecondExecution at state s2",
            ("completed", None),
        ),
        (
            [("attempt", ["callback"], "Exception", []), ("pivot", "plain"), ("wait", 7_200), "direct external"],
            {},
            "LateReply at reply to s1",
            ("completed", None),
        ),
        *(
            (
                [("attempt", [("parallel", ["callback"], ["plain"])], "Rejected", ["callback"])],
                {"forward_only": True},
                f"Reject at s2 + {fault} at reply to s3",
                ("stuck", "completed"),
            )
            for fault in ("NoReply", "RejectReply")
        ),
    ],
)
def test_corners_that_random_sagas_reached(shape, options, scenario, ending):
    (result,) = Built(shape, **options).check(only=scenario).results
    assert result.violation is None
    assert (result.status, result.healed) == ending


def test_shuffles_change_the_order_of_parallel_branches():
    built = Built([("parallel", ["plain"], ["plain"])])
    results = [built.check(only=f"Shuffle({number}) at start").results[0] for number in range(1, 7)]
    orders = {tuple(seen.step for seen in sorted(result.attempts, key=lambda seen: seen.ended)) for result in results}
    assert orders == {("s1", "s2"), ("s2", "s1")}


@pytest.mark.search
@pytest.mark.check_itself
def test_merging_runs_that_have_become_alike_loses_no_history(monkeypatch):
    def histories():
        report = Built(["plain"]).check(depth=2)
        assert report.ok, report
        ran = [(r, tuple((seen.role, seen.step) for seen in r.attempts if seen.ran)) for r in report.results]
        return report.scenarios, {(result.healed or result.status, calls) for result, calls in ran}

    merged, seen = histories()
    monkeypatch.setattr("stepsaga.check.digest.digest", lambda *_: os.urandom(16))
    unmerged, all_there_are = histories()
    assert merged < unmerged
    assert seen == all_there_are


def stocked(body, releases=True):
    """A saga around a step that takes stock, and one that sends mail which cannot be taken back."""
    service, stock, mail = Participant("service"), set(), []

    @service.step
    def take(ctx: Context) -> None:
        stock.add(ctx.idempotency_key)

    @take.compensation
    def put_back(ctx: Context) -> None:
        if releases:
            stock.discard(ctx.idempotency_key)

    @service.step(no_undo="mail cannot be unsent")
    def send(ctx: Context) -> None:
        mail.append(ctx.idempotency_key)

    saga = Saga("stocked", input=Basket, steps=body(take, send))
    return saga, {"setup": lambda: (stock.clear(), mail.clear()), "observe": lambda: {"stock": stock, "mail": mail}}


@pytest.mark.parametrize(("releases", "rules"), [(True, []), (False, ["not-restored"])])
def test_what_a_no_undo_step_leaves_is_excused_and_nothing_else(releases, rules):
    saga, world = stocked(lambda take, send: [take, send], releases)
    report = check(saga, {}, only="FailAfterEffect at send", **world)
    assert [violation.rule for violation in report.violations] == rules
    assert "mail" not in "".join(violation.message for violation in report.violations)


def test_a_path_of_an_attempt_is_compared_with_itself():
    saga, world = stocked(lambda take, send: [attempt(take, on={SoldOut: send})])
    (violation,) = check(saga, {}, fail_fast=True, **world).violations
    assert (violation.rule, violation.scenario) == ("wrong-effect", "Raise(SoldOut) at take + CrashAfterEffect at send")


def is_large(basket: Basket) -> bool:
    raise SoldOut("no price list")


@pytest.mark.parametrize(
    ("around", "ending"),
    [
        (lambda choice: choice, "compensated"),
        (lambda choice: attempt(choice, on={SoldOut: []}), "completed"),
        (lambda choice: for_each(ref(Basket).items, choice, distributed=True), "compensated"),
    ],
    ids=["alone", "in an attempt", "in a distributed loop"],
)
def test_a_condition_that_raises_is_swept_with_the_write_of_its_failure(around, ending):
    saga, world = stocked(lambda take, send: [take, around(when(is_large, send))])
    report = check(saga, {"items": [1]}, **world)
    assert report.ok, report
    struck = [result for result in report.results if "write failure" in result.id]
    assert struck, [result.id for result in report.results]
    assert {result.healed or result.status for result in struck} == {ending}


def test_the_scenarios_of_a_long_loop_do_not_grow_with_it():
    saga, world = stocked(lambda take, _: [for_each(ref(Basket).items, take, max_concurrency=1)])
    notes = [check(saga, {"items": [0] * count}, budget=1, **world).notes for count in (11, 20)]
    assert notes[0] == notes[1]
    assert "first two items and the last" in notes[0][0]


def test_a_bug_that_only_a_middle_item_shows_is_found_in_a_short_loop():
    service, taken = Participant("stock"), []

    @service.step
    def take(item: int) -> None:
        if item == 7 or item not in taken:
            taken.append(item)

    @take.compensation
    def give_back(item: int) -> None:
        taken[:] = [other for other in taken if other != item]

    saga = Saga("loop", input=Basket, steps=[for_each(ref(Basket).items, take)])
    report = check(saga, {"items": [1, 2, 3, 7, 5, 6]}, setup=taken.clear, observe=taken.copy, fail_fast=True)
    assert ([violation.scenario for violation in report.violations], report.notes) == (
        ["CrashAfterEffect at take[3]"],
        [],
    )


def test_a_saga_of_existing_lambdas_needs_no_stubs():
    book = Step("book", action=External("book"), compensation=External("cancel"), rejected_when={"status": "no"})
    saga = Saga("existing", input=Basket, steps=[book])
    assert check(saga, {}).ok
    refusing = check(saga, {}, stubs={"book": lambda _: {"status": "no"}})
    assert refusing.ok, refusing
    assert "ends compensated without any fault" in str(refusing)


@pytest.mark.parametrize(("publishes", "rules"), [(False, ["lost-by-probe"]), (True, [])])
def test_a_probe_that_drops_the_actions_event_is_found(publishes, rules):
    service, sent = Participant("mail"), set()

    @service.step(no_undo="it is a mail")
    def send(ctx: Context) -> None:
        sent.add(ctx.idempotency_key)
        ctx.publish({}, type="Sent")

    @send.probe
    def was_sent(ctx: Context) -> bool:
        if publishes:
            ctx.publish({}, type="Sent")
        return ctx.idempotency_key in sent

    report = check(Saga("mail", input=Basket, steps=[send]), {}, setup=sent.clear)
    assert [violation.rule for violation in report.violations] == rules, report


@pytest.mark.parametrize("express", [False, True])
def test_abandoning_a_run_and_trying_it_again_are_swept(express):
    built = Built(["plain", "callback", "polls"], express=express, tells=True)
    endings = {
        "Abandon at state Collect s2": "abandoned",
        "Reject at s3 + Abandon at state Undo s1": "abandoned",
        "Reject at s3 + AnotherTry at end": "compensated",
        "AnotherTry at end": "completed",
    }
    for scenario, ending in endings.items():
        (result,) = built.check(only=scenario).results
        assert (result.status, result.violation) == (ending, None)
