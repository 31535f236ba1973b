"""`SagaMachine(retention=)` erases closed runs under the watchdog's own role, and no others."""

import json
from datetime import timedelta
from functools import cache
from types import SimpleNamespace

import aws_cdk as cdk
import boto3
import pytest
from aws_cdk import aws_iam as iam

from stepsaga import Rejected, RunErased, SagaError, UnknownRun, ref
from stepsaga.cdk import Bundle, SagaMachine
from stepsaga.runtime import cleanup, watchdog_function
from stepsaga.testing import LocalRunner
from stepsaga.testing.interceptors import DeleteBlobs, ReadItems
from stepsaga.testing.stack import MissingGrant
from support.erasing import Account, account, accounts, ask, calls, charge, stored_text, write
from support.interceptors import hooks
from support.lambda_context import with_time_left

DAY = timedelta(days=1)
YES = {"ask": "yes"}
DECLINED = {"write": Rejected()}
STUCK = {**DECLINED, "refund": OSError()}
SAGA = accounts(charge, ask, write, lock=ref(Account).id)


@cache
def app(retention):
    stack = cdk.Stack(cdk.App(), "Prod")
    machine = SagaMachine(stack, "Saga", saga=SAGA, bundle=Bundle.skip(), retention=retention, lifecycle_events=True)
    roles = {
        kind: iam.Role(stack, kind, assumed_by=iam.AccountRootPrincipal()) for kind in ("start", "read", "operate")
    }
    for kind, role in roles.items():
        getattr(machine, f"grant_{kind}")(role)
    news = cdk.aws_sqs.Queue(stack, "News")
    target = cdk.aws_events_targets.SqsQueue(news)
    cdk.aws_events.Rule(stack, "Rule", event_pattern=machine.event_pattern(), targets=[target])
    return SimpleNamespace(machine=machine, trigger=machine.add_queue_trigger(), news=news, **roles)


@pytest.fixture
def runner():
    with LocalRunner(app(timedelta(hours=10)).machine) as runner:
        yield runner


def statuses(runner):
    return {run.short_id: run.status for run in runner.client.list()}


def test_closed_runs_expire_and_open_and_stuck_ones_stay(runner):
    runner.run(account("completed"), replies=YES)
    runner.run(account("compensated"), replies=YES, fail=DECLINED)
    runner.run(account("abandoned"), replies=YES, fail=STUCK)
    runner.client.abandon("abandoned", note="no")
    runner.run(account("stuck", "bob"), replies=YES, fail=STUCK)
    runner.start(account("open", "bob"))
    runner.advance(timedelta(hours=9))
    assert len(statuses(runner)) == 5
    runner.advance(timedelta(hours=2))
    assert (statuses(runner), "ann-secret" in stored_text(runner)) == ({"stuck": "stuck", "open": "running"}, False)
    with pytest.raises(RunErased):
        runner.start(account("completed"))
    runner.advance(40 * DAY)
    assert set(runner.dump()["items"]) == {"accounts#run#stuck", 'accounts#lock#"stuck"'}
    assert runner.client.status("stuck").input.customer == "bob"


def test_the_time_counts_from_the_end_of_the_keys_last_run(runner):
    runner.run(account("a"), replies=YES, fail=DECLINED)
    runner.advance(timedelta(hours=9))
    runner.client.start(account("a"), again=True)
    runner.advance(timedelta(hours=12))
    runner.client.reply(calls[-1][1], "yes")
    runner.advance(timedelta(hours=9))
    assert sorted(statuses(runner).values()) == ["compensated", "completed"]
    runner.advance(timedelta(hours=2))
    assert (statuses(runner), "ann-secret" in stored_text(runner)) == ({}, False)


def test_by_default_nothing_expires_and_a_later_retention_takes_the_old_runs():
    with LocalRunner(app(None).machine, journal="dynamodb") as runner:
        runner.run(account("a"), replies=YES)
        runner.advance(3_650 * DAY)
        assert statuses(runner) == {"a": "completed"}
        runner.deploy(app(timedelta(hours=10)).machine)
        runner.advance(DAY)
        assert runner.dump() == {"items": {}, "objects": {}}


@pytest.mark.parametrize(("retention", "cleanups"), [(None, 4), (timedelta(hours=10), 60)])
def test_the_watchdog_cleans_up_each_minute_only_with_a_retention(monkeypatch, retention, cleanups):
    with LocalRunner(app(retention).machine) as runner:
        done = []
        monkeypatch.setenv("STEPSAGA_MACHINE", "any")
        monkeypatch.setattr(watchdog_function, "_backend", lambda machine: runner.client.backend)
        monkeypatch.setattr(cleanup, "clean_up", lambda backend, until: done.append(until))
        for _ in range(60):
            runner.clock.now += 60
            watchdog_function.handler({}, with_time_left(120_000))
    assert len(done) == cleanups


def plain_runner(runs):
    """A runner without a stack is quicker. Its runs have ended, and their retention is an hour."""
    runner = LocalRunner(accounts(write, search=[]))
    for number in range(runs):
        runner.run(account(str(number), size=1))
    runner.client.backend.deployment = runner.client.backend.deployment.replace(retention=3_600)
    return runner


def clean_up(runner):
    cleanup.clean_up(runner.client.backend, runner.client.backend.now() + 50_000)


def test_a_backlog_is_worked_through_and_runs_that_ended_later_do_not_hold_it_up():
    source = plain_runner(330)
    dump = source.dump()
    for number in range(220):
        dump["items"][f"accounts#run#{number}"]["header"]["ended_at"] += 86_400_000
    runner, reads = plain_runner(0), []
    runner.load(dump)
    runner.clock.now = source.clock.now + 7_200

    def slow_pages(request, proceed):
        if isinstance(request, ReadItems) and len(request.keys) > 1:
            reads.append(len(request.keys))
            runner.clock.now += 50
        return proceed(request)

    runner.intercept(hooks(store=slow_pages))
    for _ in range(6):
        clean_up(runner)
    # Each clean-up had time for one page. The last two found that the next pass was not due.
    assert reads == [100, 100, 100, 30]
    assert {int(run.key) for run in runner.client.list(limit=400)} == set(range(220))


def test_one_run_that_cannot_be_erased_is_reported_and_keeps_no_other():
    runner, refused = plain_runner(3), []

    def refuse_once(request, proceed):
        if isinstance(request, DeleteBlobs) and not refused:
            refused.append(request)
            raise SagaError("Object Lock")
        return proceed(request)

    runner.intercept(hooks(store=refuse_once))
    runner.clock.now += 7_200
    with pytest.raises(SagaError, match="could not be erased"):
        clean_up(runner)
    assert [len(runner.stored_items(key)) for key in "012"] == [2, 1, 1]
    runner.advance(3_600)
    assert "ann-secret" not in stored_text(runner)


def messages(runner, queue):
    found = boto3.client("sqs").receive_message(QueueUrl=runner.stack.resolve(queue.queue_url), MaxNumberOfMessages=10)
    return [json.loads(message["Body"]) for message in found.get("Messages", ())]


def test_runs_from_a_trigger_and_a_proxy_are_found_erased_and_not_started_again():
    deployed = app(None)
    with LocalRunner(deployed.machine) as runner:
        start, read, operate = (
            runner.stack.client_as(role) for role in (deployed.start, deployed.read, deployed.operate)
        )
        inbox = runner.stack.resolve(deployed.trigger.queue.queue_url)
        boto3.client("sqs").send_message(QueueUrl=inbox, MessageBody=json.dumps(account("queued")))
        start.start(account("proxied"))
        runner.finish("queued")
        assert {run.key for run in read.list(where={"customer": "ann-secret"})} == {"queued", "proxied"}
        events = messages(runner, deployed.news)
        assert {(event["source"], event["detail"]["stage"]) for event in events} == {("stepsaga.accounts", "Prod")}
        boto3.client("sqs").purge_queue(QueueUrl=runner.stack.resolve(deployed.news.queue_url))

        for key in ("queued", "proxied"):
            operate.erase(key)
        calls.clear()
        boto3.client("sqs").send_message(QueueUrl=inbox, MessageBody=json.dumps(account("queued")))
        with pytest.raises(RunErased):
            start.start(account("proxied"))
        with pytest.raises(UnknownRun):
            start.status("proxied")
        runner.advance(3_600)
        assert [body["id"] for body in messages(runner, deployed.trigger.dead_letter_queue)] == ["queued"]
        assert (calls, messages(runner, deployed.news), "ann-secret" in stored_text(runner)) == ([], [], False)


def test_a_reader_cannot_erase(runner):
    runner.run(account("a"), replies=YES)
    with pytest.raises(MissingGrant, match=r"Prod-read.* may not call"):
        runner.stack.client_as(app(timedelta(hours=10)).read).erase("a")
    assert statuses(runner) == {"a": "completed"}
