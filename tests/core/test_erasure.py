"""An erased run leaves no data, cannot come back, and takes nothing from another run."""

import json
from contextlib import suppress
from copy import deepcopy
from datetime import timedelta
from itertools import count

import pytest

from stepsaga import KeyConflict, Refused, Rejected, RunErased, SagaError, UnknownRun, for_each, receive, ref, wait
from stepsaga.client import erasure
from stepsaga.journal.dynamodb import DynamoStore
from stepsaga.protocol.keys import idempotency_key
from stepsaga.testing import LocalRunner
from support.erasing import Account, Paid, account, accounts, ask, calls, charge, look, stored_text, write
from support.interceptors import hooks, on_store

DECLINED = {"write": Rejected("ann-secret has no funds")}
STUCK = {**DECLINED, "refund": OSError("ann-secret")}
HOUR = 3_600


@pytest.fixture
def runner():
    calls.clear()
    return LocalRunner(accounts(lock=ref(Account).customer))


@pytest.mark.parametrize("size", [10, 2_000, 9_000])
@pytest.mark.parametrize("fail", [None, DECLINED])
def test_nothing_of_the_customer_is_left_and_another_run_is_untouched(runner, size, fail):
    runner.run(account("other", "bob", size))
    before = runner.dump()
    runner.run(account("a", size=size, email="ann-secret@example.com"), fail=fail)
    runner.client.erase("a")
    assert "ann-secret" not in stored_text(runner)
    assert [run.key for run in runner.client.list()] == ["other"]
    assert list(runner.client.list(where={"customer": "ann-secret"})) == []
    with pytest.raises(UnknownRun, match="has been erased"):
        runner.client.status("a")
    runner.advance(2 * HOUR)
    assert list(runner.stored_items("a")) == ["header"]
    runner.advance(timedelta(days=30))
    assert runner.dump() == before


def test_a_run_with_the_same_values_and_the_same_lock_keeps_them(runner):
    for key in "ab":
        runner.run(account(key))
    runner.client.erase("a")
    run = runner.client.status("b")
    assert run.input.note == run.results["charge"] == account("b")["note"]
    assert runner.dump()["items"]['accounts#lock#"ann-secret"']["lock"]["value"] == "b"


def test_a_run_whose_objects_a_lifecycle_rule_has_deleted_is_erased_all_the_same(runner):
    runner.run(account("a"))
    assert runner.client.backend.store.delete_blobs("")
    runner.client.erase("a", free_key=True)
    assert runner.stored_items("a") == {}


def test_a_run_releases_the_lock_of_its_own_version(runner):
    runner.run(account("a"))
    runner.deploy(accounts(lock=ref(Account).id))
    runner.client.erase("a")
    assert "ann-secret" not in stored_text(runner)


def test_it_says_what_it_removed_and_what_it_cannot_reach(runner):
    ended = runner.run(account("a")).ended_at
    stored = runner.dump()
    report = runner.client.erase("a")
    assert (report.items, report.objects) == (sum(map(len, stored["items"].values())) - 1, len(stored["objects"]))
    assert report.key_held_until == ended + timedelta(days=30)
    assert [place.split()[0] for place in report.not_reached] == ["Execution", "Backups.", "Logs,", "Published", "The"]
    again = runner.client.erase("a")
    assert (again.items, again.objects, again.key_held_until) == (0, 0, report.key_held_until)


def test_only_a_closed_run_is_erased(runner):
    runner.run(account("stuck"), fail=STUCK)
    runner.start(account("open", "bob"))
    before = runner.dump()
    for key, status in {"stuck": "stuck", "open": "running"}.items():
        with pytest.raises(Refused, match=f"is {status}, and only a closed run"):
            runner.client.erase(key)
    with pytest.raises(UnknownRun, match="has no run with the key 'none'"):
        runner.client.erase("none")
    assert runner.dump() == before
    runner.client.abandon("stuck", note="ann-secret asked")
    assert runner.client.erase("stuck").had_dead_letters
    assert "ann-secret" not in stored_text(runner)


@pytest.mark.parametrize("express", [False, True])
def test_a_run_that_is_abandoned_in_a_long_wait_is_erased_and_never_wakes(express):
    runner = LocalRunner(accounts(charge, wait(timedelta(days=3)), write), express=express)
    runner.start(account("a"))
    runner.advance(HOUR)
    runner.client.abandon("a", note="no")
    runner.client.erase("a")
    calls.clear()
    runner.advance(timedelta(days=40))
    assert (calls, runner.dump()) == ([], {"items": {}, "objects": {}})


def test_an_abandoned_run_is_erased_only_once_its_call_has_ended(runner):
    def slowly(call, proceed):
        runner.clock.sleep(5)
        return proceed(call)

    runner.intercept(hooks(call=slowly))
    runner.start(account("a"))
    runner.advance(2)
    runner.client.abandon("a", note="no")
    with pytest.raises(Refused, match="a call or a letter is under way"):
        runner.client.erase("a")
    runner.advance(10)
    runner.client.erase("a")
    runner.advance(HOUR)
    assert ([name for name, _ in calls], "ann-secret" in stored_text(runner)) == (["charge"], False)


@pytest.mark.parametrize("size", [10, 2_000, 9_000])
def test_a_repeated_start_runs_nothing_and_stores_nothing(runner, size):
    given = account("a", size=size)
    first = runner.run(given).executions[0]
    runner.client.erase("a")
    calls.clear()
    for again in (False, True):
        with pytest.raises(KeyConflict, match="has been erased"):
            runner.client.start(given, again=again)
    duplicates = [runner.start_execution(each, key="a", name=f"e{n}") for n, each in enumerate([given, first.input])]
    runner.advance(10)
    assert [execution.error for execution in duplicates] == ["Saga.Superseded"] * 2
    assert (calls, "ann-secret" in stored_text(runner)) == ([], False)
    runner.advance(2 * HOUR)
    assert (list(runner.stored_items("a")), runner.dump()["objects"]) == (["header"], {})


@pytest.mark.parametrize("free_key", [False, True])
def test_a_free_key_begins_a_new_run_with_new_idempotency_keys(runner, free_key):
    runner.run(account("a"))
    assert (runner.client.erase("a", free_key=free_key).key_held_until is None) == free_key
    if not free_key:
        runner.advance(timedelta(days=29, hours=23))
        with pytest.raises(RunErased):
            runner.start(account("a"))
        runner.advance(2 * HOUR)
    assert runner.dump() == {"items": {}, "objects": {}}
    assert runner.run(account("a")).status == "completed"
    assert len({key for name, key in calls if name == "charge"}) == 2


@pytest.mark.parametrize("free_key", [False, True])
@pytest.mark.parametrize("fail", [None, DECLINED])
def test_every_invocation_delivered_again_just_after_the_erasure_does_nothing(runner, fail, free_key):
    delivered = []
    runner.intercept(hooks(deliver=lambda each, proceed: delivered.append((each, proceed)) or proceed(each)))
    runner.run(account("a"), fail=fail)
    runner.client.erase("a", free_key=free_key)
    calls.clear()

    def deliver_again():
        for invocation, proceed in delivered:
            with suppress(Exception):
                proceed(invocation)

    runner.clock.spawn(deliver_again)
    runner.advance(2 * HOUR)
    assert (calls, "ann-secret" in stored_text(runner)) == ([], False)


@pytest.mark.parametrize("free_key", [False, True])
def test_a_redrive_and_a_late_reply_revive_nothing(free_key):
    runner = LocalRunner(accounts(charge, ask))
    runner.start(account("a"))
    runner.advance(10)
    stopped, token = runner.trace("a").executions[0], calls[-1][1]
    stopped.stop()
    assert runner.finish("a").status == "compensated"
    runner.client.erase("a", free_key=free_key)
    before = runner.dump()
    calls.clear()
    stopped.redrive()
    with pytest.raises(UnknownRun):
        runner.client.reply(token, "ann-secret" * 1_000)
    runner.advance(30)
    assert (stopped.error, calls, runner.dump()) == ("Saga.Superseded", [], before)


def test_signals_are_erased_and_a_later_one_is_refused():
    runner = LocalRunner(accounts(charge, receive(Paid, within=HOUR)))
    runner.start(account("a"))
    runner.client.signal("a", Paid(by="ann-secret" * 1_000))
    assert runner.finish("a").status == "completed"
    runner.client.erase("a")
    with pytest.raises(RunErased):
        runner.client.signal("a", Paid(by="ann-secret again" * 1_000))
    assert "ann-secret" not in stored_text(runner)


def test_a_late_success_that_comes_first_keeps_the_run():
    runner = LocalRunner(accounts(charge, ask))
    runner.run(account("a"))
    token, replied = next(token for name, token in reversed(calls) if name == "ask"), []

    def reply_before_the_tombstone(request, proceed):
        if type(request).__name__ == "WriteItems" and not replied:
            replied.append(None)
            runner.client.reply(token, "yes")
        return proceed(request)

    runner.intercept(hooks(store=reply_before_the_tombstone))
    with pytest.raises(Refused, match="compensating a late reply"):
        runner.client.erase("a")
    assert runner.finish("a").results["ask"] == "yes"


def two_tries(runner):
    runner.run(account("a"), fail=DECLINED)
    runner.client.start(account("a"), again=True)
    return runner.finish("a")


def test_the_runs_of_a_key_are_erased_together(runner):
    second = two_tries(runner)
    assert [run.number for run in runner.client.list(where={"customer": "ann-secret"})] == [2, 1]
    with pytest.raises(Refused, match="give the key 'a'"):
        runner.client.erase(second.id)
    assert runner.client.erase("a").runs == ["a", second.id]
    assert "ann-secret" not in stored_text(runner)
    for days in (30, 1):
        runner.advance(timedelta(days=days))
    assert runner.dump() == {"items": {}, "objects": {}}


@pytest.mark.parametrize("finisher", ["the caller", "the watchdog"])
def test_a_crash_at_any_request_leaves_the_run_whole_or_unreadable(finisher):
    source = LocalRunner(accounts(lock=ref(Account).customer))
    two_tries(source)
    for crash_at in count():
        runner, requests = LocalRunner(source.deployed), count()
        runner.load(source.dump())

        def crash(request, proceed, requests=requests, crash_at=crash_at):
            if next(requests) == crash_at:
                raise KeyboardInterrupt
            return proceed(request)

        runner.intercept(hooks(store=crash))
        with suppress(KeyboardInterrupt):
            runner.client.erase("a")
            break
        if runner.dump() == source.dump():
            continue
        with pytest.raises(RunErased):
            runner.client.status("a")
        with pytest.raises(RunErased):
            runner.client.start(account("a"), again=True)
        runner.client.erase("a") if finisher == "the caller" else runner.advance(3 * HOUR)
        assert "ann-secret" not in stored_text(runner), crash_at
    assert crash_at > 15


def as_the_first_release_stored(runner):
    """A new runner with the same runs, whose objects are named by their content alone."""
    text = stored_text(runner)
    for key in runner.dump()["objects"]:
        text = text.replace(key, f"accounts/{key.rpartition('/')[2]}")
    older = LocalRunner(runner.deployed)
    older.load(json.loads(text))
    return older


@pytest.mark.parametrize("fail", [None, STUCK])
def test_a_shared_object_goes_with_the_last_run_that_has_it(runner, fail):
    runner.run(account("a"))
    runner.advance(HOUR)
    runner.run(account("b"), fail=fail)
    runner = as_the_first_release_stored(runner)
    assert len(runner.dump()["objects"]) == 3
    report = runner.client.erase("a")
    assert (report.objects, sum("which run 'b' stored too" in place for place in report.not_reached)) == (1, 1)
    assert runner.client.status("b").results["charge"] == account("b")["note"]
    if fail:
        runner.client.abandon("b", note="no")
    assert runner.client.erase("b").objects == 2
    assert "ann-secret" not in stored_text(runner)


def test_shared_objects_are_remembered_when_there_is_no_time_to_read_the_other_runs(runner):
    for key, customer in {"a": "ann-secret", "b": "bob"}.items():
        runner.run(account(key, customer))
    runner = as_the_first_release_stored(runner)
    backend = runner.client.backend
    erasure.delete_data(backend, erasure.store_tombstones(backend, erasure.runs_of(backend, "a")), until=0)
    assert len(runner.dump()["objects"]) == 4
    runner.advance(HOUR)
    assert (len(runner.dump()["objects"]), "ann-secret" in stored_text(runner)) == (2, False)


def test_the_first_releases_list_of_debts_is_found_by_its_idempotency_keys(runner):
    runner.run(account("a"), fail=STUCK)
    runner.client.abandon("a", note="no")
    dump = deepcopy(runner.dump())
    for run in "ab":
        owed = {"step": "look", "index": [1], "idempotency_key": idempotency_key("accounts", run, "look", "1#")}
        dump["objects"][f"accounts/owed/{run}.json"] = json.dumps([owed])
    runner = LocalRunner(runner.deployed)
    runner.load(dump)
    runner.client.erase("a")
    assert list(runner.dump()["objects"]) == ["accounts/owed/b.json"]


def test_on_dynamodb_every_item_and_every_version_of_an_object_goes(aws):
    s3 = aws("s3")
    s3.put_bucket_versioning(Bucket="progress", VersioningConfiguration={"Status": "Enabled"})
    runner = LocalRunner(accounts(charge, for_each(ref(Account).cards, look), write))
    runner.intercept(on_store(DynamoStore(aws, "progress", "progress")))
    for _ in range(2):
        runner.client.start(account("a", cards=["ann-secret"] * 110))
    runner.client.wait("a")
    versions = s3.list_object_versions(Bucket="progress")["Versions"]
    s3.delete_object(Bucket="progress", Key=versions[0]["Key"])
    report = runner.client.erase("a", free_key=True)
    assert (len(versions), report.objects, report.items > 110) == (3, 2, True)
    assert aws("dynamodb").scan(TableName="progress")["Items"] == []
    assert not s3.list_object_versions(Bucket="progress").keys() & {"Versions", "DeleteMarkers"}


def test_an_object_that_s3_refuses_to_delete_is_reported(aws, monkeypatch):
    store = DynamoStore(aws, "progress", "progress")
    store.put_blob("shop/a.json", "1")
    refusal = {"Errors": [{"Key": "shop/a.json", "Code": "AccessDenied"}]}
    monkeypatch.setattr(aws("s3"), "delete_objects", lambda **request: refusal)
    with pytest.raises(SagaError, match=r"shop/a.json cannot be deleted \(AccessDenied\)"):
        store.delete_blobs("shop/")


def test_two_stages_that_share_a_bucket_keep_their_objects_apart():
    dev, prod = LocalRunner(accounts()), LocalRunner(accounts())
    store = prod.client.backend.store
    store.table, store.blobs = "prod", dev.client.backend.store.blobs
    for stage in (dev, prod):
        stage.run(account("a"))
    dev.client.erase("a")
    assert prod.client.status("a").input.note == account("a")["note"]


@pytest.mark.parametrize("has_lock", [False, True])
def test_the_lock_that_a_run_took_before_a_move_is_erased_too(runner, has_lock):
    runner.run(account("a"), fail=STUCK)
    runner.deploy(accounts(lock=ref(Account).id if has_lock else None))
    runner.client.resume("a", code="latest")
    runner.finish("a")
    runner.client.erase("a", free_key=True)
    assert runner.dump()["items"] == {}


@pytest.mark.parametrize("fault", ["Late at charge", "Redrive at state charge"])
def test_a_late_first_step_finds_that_its_large_input_is_erased(fault):
    runner = LocalRunner(accounts())
    runner.start(account("a"), fail=fault)
    runner.advance(HOUR / 2)
    runner.client.erase("a")
    calls.clear()
    runner.advance(7 * HOUR)
    assert (calls, list(runner.stored_items("a"))) == ([], ["header"])


def test_an_abandoned_run_is_kept_while_a_late_success_is_unresolved():
    runner = LocalRunner(accounts(ask, write))
    runner.client.start(account("a"))
    runner.advance(5)
    runner.client.abandon("a", note="by hand")
    runner.client.reply(calls[-1][1], "paid")
    runner.advance(HOUR)
    with pytest.raises(Refused, match="ask succeeded after run 'a' was abandoned; undo it and resolve it first"):
        runner.client.erase("a")
    runner.client.resolve("a", "ask", "compensated", note="refunded")
    runner.client.erase("a")
