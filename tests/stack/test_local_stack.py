"""A SagaMachine on the laptop: its resources, its environments, and the services around it."""

import gc
import json
import os

import boto3
import pytest
from moto import mock_aws

from stepsaga import SagaError
from stepsaga.testing import LocalRunner, check, faults
from stepsaga.testing.stack import MissingGrant
from support import depot
from support.depot_app import depot_app


@pytest.fixture
def app():
    depot.seen.clear()
    return depot_app()


@pytest.fixture
def runner(app):
    with LocalRunner(app.machine) as runner:
        yield runner


def shelved():
    return [item["id"]["S"] for item in boto3.client("dynamodb").scan(TableName=os.environ["SHELVES"])["Items"]]


def messages(runner, queue):
    found = boto3.client("sqs").receive_message(QueueUrl=runner.stack.resolve(queue.queue_url), MaxNumberOfMessages=10)
    return [message["Body"] for message in found.get("Messages", ())]


def test_a_run_uses_another_stacks_table_and_is_answered_by_a_subscriber(app, runner):
    run = runner.run({"id": "p-1"})
    assert (run.status, run.results["inspect"].by, shelved()) == ("completed", "inspector", ["p-1"])
    assert [json.loads(body)["detail"]["run"] for body in messages(runner, app.news)] == ["p-1"]


def test_calls_that_overlap_each_see_their_own_environment(runner):
    run = runner.run({"id": "p-1"}, fail={"shelve": [faults.Duplicate()], "greet": [faults.Timeout()]})
    shelve, greet = (next(a for a in run.attempts if a.step == step and a.ran) for step in ("shelve", "greet"))
    assert shelve.started < greet.ended and greet.started < shelve.ended
    assert {seen[:2] for seen in depot.seen} == {("store", True), ("desk", False)}
    assert greet.ended - greet.started == pytest.approx(77, abs=0.1)  # The function's timeout, not the step's.


def test_a_missing_grant_names_role_action_and_resource_and_cannot_be_caught(runner):
    wanted = r"role Depot-SagaParticipantdeskRole\w+ .* may not call dynamodb:Scan on arn:aws:dynamodb:.*:table/shelves"
    with pytest.raises(MissingGrant, match=wanted):
        runner.run({"id": "p-1", "trespass": True})
    assert [who for who, *_ in depot.seen].count("desk") == 1


def test_a_dead_letter_reaches_the_stacks_queue(app, runner):
    run = runner.run({"id": "p-1"}, fail={"inspect": OSError(), "unshelve": OSError()})
    assert run.status == "stuck"
    assert [json.loads(body)["run"] for body in messages(runner, app.machine.dead_letter_queue)] == ["p-1"]


def test_the_queue_trigger_starts_a_run_once_and_gives_up_a_bad_message(app, runner):
    for body in ('{"id": "p-1"}', "not JSON", '{"id": "p-1"}'):
        boto3.client("sqs").send_message(QueueUrl=runner.stack.resolve(app.inbox.queue_url), MessageBody=body)
    run = runner.finish("p-1")
    assert (run.status, len(run.executions)) == ("completed", 1)
    assert (messages(runner, app.inbox), messages(runner, app.rejects)) == ([], ["not JSON"])


def test_the_event_trigger_starts_a_run_for_a_matching_event(app, runner):
    bus = runner.stack.resolve(app.bus.event_bus_name, app.bus)
    entries = [
        {"EventBusName": bus, "Source": "van", "DetailType": kind, "Detail": json.dumps({"id": kind})}
        for kind in ("ParcelArrived", "ParcelLost")
    ]
    boto3.client("events").put_events(Entries=entries)
    assert runner.finish("ParcelArrived").status == "completed"
    assert [run.key for run in runner.client.list()] == ["ParcelArrived"]


def test_the_journal_can_be_kept_on_the_progress_table(app):
    with LocalRunner(app.machine, journal="dynamodb") as runner:
        table = runner.stack.resolve(app.machine.table.table_name)
        run = runner.run({"id": "p-1", "note": "x" * 20_000}, fail={"shelve": faults.Stop()})
        assert (run.status, run.compensated) == ("compensated", ["shelve"])
        rows = {item["sk"]["S"]: item for item in boto3.client("dynamodb").scan(TableName=table)["Items"]}
        assert rows["header"]["status"] == {"S": "compensated"}
        assert boto3.client("s3").list_objects_v2(Bucket=runner.stack.resolve(app.machine.bucket.bucket_name))[
            "KeyCount"
        ]
        runner.forget("p-1")
        assert boto3.client("dynamodb").scan(TableName=table)["Items"] == []


def test_each_runner_has_resources_of_its_own(app, runner):
    runner.run({"id": "outer"})
    with LocalRunner(app.machine) as inner:
        assert shelved() == []
        inner.run({"id": "inner"})
        runner.run({"id": "again"})
        assert sorted(shelved()) == ["again", "outer"]
    assert sorted(shelved()) == ["again", "outer"]
    with pytest.raises(SagaError, match="is closed"):
        inner.run({"id": "late"})


def test_the_shell_is_ignored_and_then_restored(app, monkeypatch):
    # Port 9 on loopback: were a call to leave the process, it would fail there.
    early = boto3.Session().client("dynamodb", region_name="ap-south-1", endpoint_url="http://127.0.0.1:9")
    shell = {"AWS_PROFILE": "production", "AWS_ENDPOINT_URL": "http://127.0.0.1:9", "SHELVES": "real", "WHO": "me"}
    for name, value in shell.items():
        monkeypatch.setenv(name, value)
    before = dict(os.environ)
    with LocalRunner(app.machine) as runner:
        assert runner.run({"id": "p-1"}).status == "completed"
        assert early.scan(TableName="shelves")["Count"] == 1
    assert dict(os.environ) == before


def test_a_users_own_mock_is_left_as_it_was(app):
    with mock_aws():
        sqs = boto3.client("sqs")
        own = sqs.create_queue(QueueName="own")["QueueUrl"]
        with LocalRunner(app.machine) as runner:
            runner.run({"id": "p-1"})
            assert own not in sqs.list_queues()["QueueUrls"]
            assert len(messages(runner, app.news)) == 1
        assert sqs.list_queues()["QueueUrls"] == [own]


def test_options_that_the_machine_decides_are_refused(app):
    with pytest.raises(SagaError, match="runs as it is deployed"):
        LocalRunner(app.machine, express=True)
    with pytest.raises(SagaError, match="no external step"):
        LocalRunner(app.machine, stubs={"typo": print})
    assert "SHELVES" not in os.environ


def test_runners_leave_nothing_behind(app):
    def objects_after(runners):
        for _ in range(runners):
            with LocalRunner(app.machine) as runner:
                runner.run({"id": "p-1"})
        depot.seen.clear()
        gc.collect()
        return len(gc.get_objects())

    before = objects_after(2)
    assert objects_after(20) - before < 200


def test_a_sweep_reports_a_missing_grant_and_gives_the_environment_back(app):
    with pytest.raises(MissingGrant, match="dynamodb:Scan"):
        check(app.machine, {"id": "p-1", "trespass": True})
    assert "SHELVES" not in os.environ
