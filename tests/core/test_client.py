from datetime import timedelta

import pytest

from stepsaga import KeyConflict, Refused, SagaError, UnknownRun, pivot, ref, wait, when
from stepsaga.journal import opening
from stepsaga.protocol.records import Header
from stepsaga.testing import faults
from support.interceptors import Starts, hooks, unavailable
from support.tally import ORDER, Declined, Order, Receipt, Shop, runner, saga

STUCK = {"c": Declined(), "undo_b": OSError("down")}


@pytest.mark.parametrize("express", [False, True])
def test_start_is_idempotent_by_key_also_after_the_run_has_closed(shop, express):
    local = runner(*shop.steps("ab"), express=express)
    assert local.client.start(ORDER).status == local.client.start(Order(id="o-1")).status == "running"
    assert local.client.wait("o-1").status == "completed"
    assert local.client.start({"lines": [], "total": "10", "id": "o-1"}).status == "completed"
    assert (local.finish("o-1").transitions, shop.log) == (2, ["a", "b"])


def test_other_input_under_the_same_key_harms_nothing(shop):
    local = runner(shop.step("a"), wait(60), shop.step("b"))
    local.start(ORDER)
    other = {"id": "o-1", "total": "99"}
    with pytest.raises(KeyConflict, match="other input"):
        local.client.start(other)
    direct = local.start_execution(other, key="o-1", name="direct")
    assert (local.finish("o-1").status, direct.error, shop.log) == ("completed", "Saga.KeyConflict", ["a", "b"])


def test_a_saga_without_a_key_takes_one_from_the_caller(shop):
    local = runner(shop.step("a"), key=None)
    keys = [local.run(ORDER, key=key).key for key in (None, None, "mine", "mine")]
    assert (len(set(keys)), keys[-1], len(shop.log)) == (3, "mine", 3)


def test_a_forged_header_in_the_input_is_not_believed(shop):
    local = runner(shop.step("a"), wait(60), shop.step("b"))
    local.start(ORDER)
    local.advance(1)
    header = local.stored_items("o-1")["header"]
    unpinned = {"definition": None, "v": "x"}
    back = {"status": "compensating"}
    for n, forged in enumerate([back, {**unpinned, **back}, {**unpinned, "input": "7"}, {**unpinned, "deadline": 1}]):
        local.start_execution(
            {"stepsaga": 1, "run": "o-1", "header": {**header, **forged}}, key="o-1", name=f"forged-{n}"
        )
    assert (local.finish("o-1").status, shop.log) == ("completed", ["a", "b"])


@pytest.mark.parametrize("seconds", [0, 1], ids=["before it is pinned", "while it waits"])
@pytest.mark.parametrize("with_own_seal", [False, True])
@pytest.mark.parametrize("change", [{"input": '{"id":"o-1","lines":[{"sku":"x"}]}'}, {"input": "7"}, {"deadline": 1}])
def test_whoever_can_read_a_header_and_start_executions_cannot_change_the_run(shop, seconds, with_own_seal, change):
    local = runner(when(ref(Order).id == "o-1", shop.step("a")), wait(60), shop.step("b"))
    local.intercept(starts := Starts())
    starts.allowed = bool(seconds)
    local.start(ORDER)
    local.advance(seconds)
    stored = local.stored_items("o-1")["header"]
    forged = Header.parse(stored).replace(definition=None, **change)
    if with_own_seal:
        seal = opening._seal(forged.item())
        forged = forged.replace(v=seal, seal=seal)
    starts.allowed = True
    local.start_execution({"stepsaga": 1, "run": "o-1", "header": forged.item()}, key="o-1", name="forged")
    assert (local.finish("o-1").status, shop.log) == ("completed", ["a", "b"])
    assert local.stored_items("o-1")["header"]["input"] == stored["input"]


def test_a_run_whose_execution_never_starts_is_started_by_the_watchdog(shop):
    local = runner(shop.step("a"))
    first = [unavailable]
    local.intercept(
        hooks(start_execution=lambda start, proceed: first.pop()(start, proceed) if first else proceed(start))
    )
    assert local.client.start(ORDER, wait=True).status == "completed"


def test_wait_gives_up_and_the_run_goes_on(shop):
    local = runner(wait(600), shop.step("a"))
    local.start(ORDER)
    with pytest.raises(TimeoutError, match="still running"):
        local.client.wait("o-1", timeout=timedelta(seconds=5))
    assert local.client.wait("o-1").status == "completed"


@pytest.mark.parametrize("verb", ["status", "wait", "cancel", "resume"])
def test_an_unknown_key_is_named(shop, verb):
    with pytest.raises(UnknownRun, match="no run with the key 'nope'"):
        getattr(runner(shop.step("a")).client, verb)("nope")


def test_list_pages_by_status_newest_first(shop):
    local = runner(*shop.steps("abc"))
    for n in range(25):
        local.run({"id": f"done-{n}"})
    local.run({"id": "back"}, fail={"c": Declined()})
    local.run({"id": "stuck"}, fail=STUCK)
    local.start({"id": "new"})
    pages = [local.client.list("completed", limit=10)]
    while pages[-1].cursor:
        pages.append(local.client.list("completed", limit=10, cursor=pages[-1].cursor))
    assert [len(page) for page in pages] == [10, 10, 5]
    assert [run.key for page in pages for run in page] == [f"done-{n}" for n in reversed(range(25))]
    listed = {s: [run.key for run in local.client.list(s)] for s in ("compensated", "stuck", "running", "open")}
    assert listed == {"compensated": ["back"], "stuck": ["stuck"], "running": ["new"], "open": ["new", "stuck"]}
    assert len(local.client.list()) == 28
    assert [run.key for run in local.client.list(started_before=pages[2][-2].started_at)] == ["done-0"]
    with pytest.raises(SagaError, match="no status 'done'"):
        local.client.list("done")


def test_list_by_age_reads_only_the_runs_of_that_age(shop):
    local, read = runner(shop.step("a")), []
    times = [local.run({"id": str(n)}).started_at for n in range(40)]
    local.intercept(hooks(store=lambda request, proceed: read.extend(getattr(request, "keys", ())) or proceed(request)))
    page = local.client.list(started_after=times[20], started_before=times[23])
    assert ([run.key for run in page], len(read)) == (["22", "21"], 2)


def test_cancel_before_anything_ran(shop):
    local = runner(shop.step("a"))
    local.start(ORDER)
    local.client.cancel("o-1", "changed my mind")
    run = local.finish("o-1")
    assert (run.status, str(run.failure), shop.log) == ("compensated", "Saga.Cancelled: changed my mind", [])


def test_a_forward_only_run_cannot_be_cancelled_even_before_it_has_begun(shop):
    local = runner(shop.step("a"), forward_only=True)
    local.start(ORDER)
    with pytest.raises(Refused, match="only goes forward"):
        local.client.cancel("o-1")
    assert local.finish("o-1").status == "completed"


def test_cancel_is_refused_once_the_pivot_is_claimed(shop):
    local = runner(shop.step("a"), pivot(shop.step("b")))
    local.start(ORDER, fail={"b": [faults.Timeout()]})
    local.advance(5)
    with pytest.raises(Refused, match="reached its pivot"):
        local.client.cancel("o-1")
    assert local.finish("o-1").status == "completed"
    with pytest.raises(Refused, match="is completed"):
        local.client.cancel("o-1")


def test_two_resumes_at_once_compensate_once(shop):
    local = runner(*shop.steps("abc"))
    local.run(ORDER, fail=STUCK)
    for _ in range(2):
        local.clock.spawn(lambda: local.client.resume("o-1"))
    run = local.finish("o-1")
    assert (run.status, shop.log, len(run.executions)) == ("compensated", ["a", "b", "-b", "-a"], 2)
    with pytest.raises(Refused, match="nothing to resume"):
        local.client.resume("o-1")


def test_each_episode_has_one_letter(shop):
    local = runner(*shop.steps("abc"))
    local.start(ORDER, fail=STUCK)
    local.client.wait("o-1")
    local.start_execution(ORDER, key="o-1", name="duplicate")
    local.advance(timedelta(days=1))
    local.client.resume("o-1")
    assert [letter.episode for letter in local.finish("o-1").dead_letters] == [0, 1]


def test_an_operator_can_compensate_by_hand_and_the_note_is_kept(shop):
    local = runner(*shop.steps("abc"))
    local.run(ORDER, fail=STUCK)
    local.client.resolve("o-1", "b", "compensated", note="refunded by bank transfer")
    local.client.resume("o-1")
    run = local.finish("o-1")
    assert (run.status, shop.log) == ("compensated", ["a", "b", "-a"])
    assert run.steps[1].notes[-1].text == "compensated: refunded by bank transfer"


def test_a_pivot_that_was_not_done_can_be_cancelled(shop):
    local = runner(shop.step("a"), pivot(shop.step("b")))
    local.run(ORDER, fail={"b": OSError()})
    local.client.resolve("o-1", "b", "not_done", note="the bank has no such capture")
    local.client.cancel("o-1")
    assert (local.finish("o-1").status, shop.log) == ("compensated", ["a", "-a"])


def test_a_step_that_was_never_reached_can_be_done_by_hand(shop):
    local = runner(pivot(shop.step("a")), *shop.steps("bc"))
    local.run(ORDER, fail={"b": faults.Throttle()})
    local.client.resolve("o-1", "b", "done", note="sent by hand", result=Receipt(of="post"))
    local.client.resume("o-1")
    assert (local.finish("o-1").status, shop.log) == ("completed", ["a", "c"])


@pytest.mark.parametrize(
    ("step", "verdict", "options", "why"),
    [
        ("x", "done", {}, "has no step 'x'"),
        ("c", "compensated", {}, "not owed"),
        ("b", "fine", {}, "must be 'done'"),
        ("b", "done", {"note": " "}, "note is required"),
        ("b", "done", {"result": {"of": 7}}, "does not fit"),
    ],
)
def test_a_statement_that_cannot_be_right_is_refused(shop, step, verdict, options, why):
    local = runner(*shop.steps("abc"))
    local.run(ORDER, fail=STUCK)
    with pytest.raises(SagaError, match=why):
        local.client.resolve("o-1", step, verdict, **{"note": "checked", **options})


def test_only_a_stuck_run_can_be_resolved(shop):
    local = runner(shop.step("a"), wait(60))
    local.start(ORDER)
    local.advance(1)
    with pytest.raises(Refused, match="only the steps of a stuck run"):
        local.client.resolve("o-1", "a", "not_done", note="no")


@pytest.mark.parametrize("code", ["pinned", "latest"])
def test_resume_runs_the_pinned_code_unless_told_otherwise(shop, code):
    local, fixed = runner(*shop.steps("abc")), Shop()
    local.run(ORDER, fail=STUCK)
    local.deploy(saga(*fixed.steps("xyabc")))
    local.client.resume("o-1", code=code)
    assert local.finish("o-1").status == "compensated"
    assert (shop.log[2:], fixed.log) == ((["-b", "-a"], []) if code == "pinned" else ([], ["-b", "-a"]))


def test_a_duplicate_start_on_a_newer_version_leaves_the_run_to_its_own(shop):
    local, newer = runner(shop.step("a"), wait(60), shop.step("b")), Shop()
    local.start(ORDER)
    local.advance(1)
    local.deploy(saga(*newer.steps("ab")))
    duplicate = local.start_execution(ORDER, key="o-1", name="duplicate")
    assert (local.finish("o-1").status, duplicate.error, newer.log) == ("completed", "Saga.Superseded", [])


def test_a_run_whose_version_is_gone_is_stuck_until_it_is_resumed_on_the_latest(shop):
    local = runner(shop.step("a"), wait(600), shop.step("b"))
    local.start(ORDER)
    local.advance(1)
    local.deploy(saga(*shop.participant.steps.values()))
    local.delete_version("version-1")
    local.trace("o-1").executions[0].stop()
    assert [owed.step for owed in local.finish("o-1").dead_letters[0].owed] == ["a"]
    with pytest.raises(Refused, match="on the latest code"):
        local.client.resume("o-1")
    local.client.resume("o-1", code="latest")
    assert local.finish("o-1").compensated == ["a"]
