"""Our own roles have every grant that they need, and need every grant that they have."""

import json
from dataclasses import replace

import boto3
import pytest

from stepsaga.cfn.iam import Statement
from stepsaga.local.stack.blueprint import blueprint_of
from stepsaga.testing import LocalRunner, TaskError
from stepsaga.testing.stack import MissingGrant
from support.depot_app import depot_app
from support.interceptors import hooks

LARGE = "x" * 20_000
UPLOADED = "x" * 400_001


def asked(runner, key):
    runner.start({"id": key, "note": LARGE})
    runner.advance(10)
    return next(attempt.reply_token for attempt in runner.trace(key).attempts if attempt.step == "inspect")


def stuck(runner, key):
    return runner.run({"id": key, "note": LARGE}, fail={"inspect": OSError(), "unshelve": OSError()})


def starting(runner, client):
    assert client.start({"id": "started", "note": LARGE}, wait=True).results["shelve"] == LARGE
    client.start({"id": "uploaded", "note": UPLOADED})


def reading(runner, client):
    runner.run({"id": "read", "note": LARGE})
    assert client.status("read").results["shelve"] == LARGE
    assert "read" in [run.key for run in client.list()]


def replying(runner, client):
    assert client.reply(asked(runner, "ignored-1"), {"by": UPLOADED}) == "accepted"
    token = asked(runner, "ignored-2")
    runner.finish("ignored-2")
    assert client.reply(token, {"by": "late"}) == "late"
    runner.finish("ignored-2")


def operating(runner, client):
    for use in (starting, reading, replying):
        use(runner, client)
    asked(runner, "ignored-3")
    client.cancel("ignored-3")
    stuck(runner, "stuck")
    client.resolve("stuck", "shelve", "compensated", note="by hand")
    client.resume("stuck")
    assert runner.finish("stuck").status == "compensated"


def throttle_dead_letters(invocation, proceed):
    if (invocation.run, invocation.state) == ("unsent", "Send dead letter"):
        raise TaskError("Lambda.TooManyRequestsException")
    return proceed(invocation)


def running(runner):
    """The machine, the participants, the control function, the relay and the watchdog."""
    assert runner.run({"id": "done", "note": LARGE}).status == "completed"
    assert stuck(runner, "stuck").dead_letters
    asked(runner, "ignored")
    runner.advance(600)
    runner.trace("ignored").executions[0].stop()
    assert runner.finish("ignored").status == "compensated"
    # With the function that sends letters out of order, the watchdog sends them.
    runner.start({"id": "unsent"}, fail={"inspect": OSError(), "unshelve": OSError()})
    runner.intercept(hooks(deliver=throttle_dead_letters))
    assert runner.finish("unsent").dead_letters


def triggering(runner):
    app, note = depot_app(), {"note": LARGE}
    url, bus = runner.stack.resolve(app.inbox.queue_url), runner.stack.resolve(app.bus.event_bus_name, app.bus)
    for _ in range(2):
        boto3.client("sqs").send_message(QueueUrl=url, MessageBody=json.dumps({"id": "queued", **note}))
        entry = {"Source": "van", "DetailType": "ParcelArrived", "Detail": json.dumps({"id": "event", **note})}
        boto3.client("events").put_events(Entries=[{"EventBusName": bus, **entry}])
        assert [runner.finish(key).status for key in ("queued", "event")] == ["completed"] * 2


def as_grantee(kind, use):
    return lambda runner: use(runner, runner.stack.client_as(depot_app().grantees[kind]))


USES = {
    "running": running,
    "triggering": triggering,
    "grant_start": as_grantee("start", starting),
    "grant_read": as_grantee("read", reading),
    "grant_reply": as_grantee("reply", replying),
    "grant_operate": as_grantee("operate", operating),
}


def exercise(use, roles):
    """With these roles in place of the synthesized ones."""
    blueprint = blueprint_of(depot_app().machine)
    synthesized = blueprint.roles
    blueprint.roles = roles
    blueprint.dry_backend.cache_clear()  # A backend remembers what it has described.
    try:
        with LocalRunner(depot_app().machine) as runner:
            use(runner)
    finally:
        blueprint.roles = synthesized
        blueprint.dry_backend.cache_clear()


def copy_of(role, without=None):
    statements = []
    for statement in role.statements:
        kept = [action for action in statement.actions if without is None or not is_same(without, action, statement)]
        statements += [Statement({**statement.body, "Action": kept})] if kept else []
    return replace(role, statements=statements, used=set())


def is_same(grant, action, statement):
    return action == grant.action and bool(set(statement.resources) & set(grant.resources))


def test_each_grant_that_a_role_uses_is_missed_when_it_is_removed():
    roles, needed = blueprint_of(depot_app().machine).roles, {}
    for use in USES.values():
        copies = {arn: copy_of(role) for arn, role in roles.items()}
        exercise(use, copies)
        needed = {(arn, grant): use for arn, role in copies.items() for grant in role.used} | needed

    kinds = (
        "SagaRole",
        "Participantstore",
        "Control",
        "Watchdog",
        "Relay",
        "Trigger",
        "Start",
        "Read",
        "Reply",
        "Operate",
        "StartProxy",
        "ReplyProxy",
    )
    assert [kind for kind in kinds if not any(kind in arn for arn, _ in needed)] == []
    for (arn, grant), use in needed.items():
        with pytest.raises(MissingGrant, match=f"role {roles[arn].name} .*may not call {grant.action}\\b"):
            exercise(use, {**roles, arn: copy_of(roles[arn], without=grant)})


@pytest.mark.parametrize(
    ("kind", "verb", "action"),
    [
        ("read", lambda client: client.start({"id": "new"}), "dynamodb:PutItem"),
        ("start", lambda client: client.list(), "dynamodb:Query on .*/index/runs"),
        ("start", lambda client: client.cancel("ignored"), "dynamodb:BatchGetItem"),
    ],
)
def test_a_grantee_can_do_no_more_than_it_was_granted(kind, verb, action):
    with LocalRunner(depot_app().machine) as runner:
        asked(runner, "ignored")
        with pytest.raises(MissingGrant, match=action):
            verb(runner.stack.client_as(depot_app().grantees[kind]))
