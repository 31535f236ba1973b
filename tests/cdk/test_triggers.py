import base64
import json
from datetime import timedelta
from decimal import Decimal

import pytest
from aws_cdk import App, Duration
from aws_cdk import aws_apigateway as rest
from aws_cdk import aws_apigatewayv2 as http
from aws_cdk import aws_events as events
from aws_cdk import aws_sqs as sqs
from pydantic import BaseModel, ConfigDict, field_validator

from stepsaga import Context, Participant, Saga, SagaError
from stepsaga.runtime import trigger
from stepsaga.testing import LocalRunner
from support.interceptors import hooks, unavailable
from support.lambda_context import with_time_left
from support.templates import Synthesized, deploy, new_stack

desk, seen, tokens = Participant("desk"), [], []
PATTERN = events.EventPattern(source=["shop"])
EXACT = '{"id": "O-1", "total": 12345678901234567.89, "count": 9007199254740993, "weight": 0.10000000000000001}'


class Payment(BaseModel):
    id: str
    total: Decimal = Decimal(0)
    count: int = 0
    weight: float = 0

    @field_validator("id")
    @classmethod
    def known(cls, id):
        if id == "secret":
            raise ValueError("secret is not allowed")
        return id.lower()


class Approval(BaseModel):
    model_config = ConfigDict(extra="forbid")
    by: str


@desk.step(read_only=True)
def note(payment: Payment) -> None:
    seen.append(payment)


@desk.step(read_only=True, callback=True, reply=Approval, reply_within=timedelta(days=1))
def approve(ctx: Context) -> None:
    tokens.append(ctx.reply_token)


@pytest.fixture
def serve(monkeypatch):
    """The handlers, in front of a local runner."""

    def serve(step=note, key="id", **settings):
        runner = LocalRunner(Saga("pay", input=Payment, key=key, steps=[step]))
        monkeypatch.setattr(trigger, "AwsBackend", lambda machine: runner.client.backend)
        monkeypatch.setenv("STEPSAGA_MACHINE", "machine")
        monkeypatch.setenv("STEPSAGA_MODULES", __name__)
        monkeypatch.setenv("STEPSAGA_TRIGGER", json.dumps(settings))
        return runner

    yield serve
    trigger._client_for.cache_clear()
    seen.clear()
    tokens.clear()


def failures(handler, *bodies, queue="queue", groups=None):
    records = [
        {"messageId": f"m{n}", "body": body, "eventSourceARN": queue, "attributes": {"MessageGroupId": group}}
        for n, (body, group) in enumerate(zip(bodies, groups or "g" * len(bodies), strict=True))
    ]
    return [
        failure["itemIdentifier"] for failure in handler({"Records": records}, with_time_left(29))["batchItemFailures"]
    ]


def post(body, **fields):
    answer = trigger.from_api({"body": body, **fields}, None)
    return answer["statusCode"], json.loads(answer["body"])


def test_a_queue_starts_each_run_once_and_gives_back_only_what_failed(serve, capsys):
    runner = serve()
    bodies = ['{"id": "a"}', "not JSON", '{"id": "A"}', '{"id": "a", "count": 2}', '{"id": "secret"}', '{"id": "b"}']
    assert failures(trigger.from_queue, *bodies) == ["m1", "m3", "m4"]
    runner.advance(60)
    assert sorted(payment.id for payment in seen) == ["a", "b"]
    log = capsys.readouterr().out
    assert "KeyConflict" in log
    assert "secret" not in log


def test_a_fifo_group_waits_behind_its_failed_message(serve):
    serve()
    bodies = ["{}", '{"id": "a"}', '{"id": "b"}']
    assert failures(trigger.from_queue, *bodies, queue="queue.fifo", groups="xxy") == ["m0", "m1"]


@pytest.mark.parametrize(
    "deliver",
    [
        lambda: failures(trigger.from_queue, EXACT),
        lambda: failures(trigger.from_events, f'{{"id": "e-1", "detail": {{"data": {EXACT}}}}}'),
        lambda: post(base64.b64encode(EXACT.encode()).decode(), isBase64Encoded=True, headers={"Idempotency-Key": "k"}),
    ],
    ids=["queue", "event", "api"],
)
def test_numbers_arrive_exactly_and_a_second_delivery_starts_nothing_even_without_a_key(serve, deliver):
    runner = serve(key=None, input=["detail", "data"])
    deliver()
    deliver()
    runner.advance(60)
    assert seen == [Payment(id="o-1", total=Decimal("12345678901234567.89"), count=2**53 + 1, weight=0.1)]


def test_the_api_answers_by_what_became_of_the_request(serve, monkeypatch):
    runner = serve()
    assert post('{"id": "A"}') == post('{"id": "a"}') == (202, {"run": "a", "status": "running"})
    assert post('{"id": "a", "count": 2}')[0] == 409
    assert [
        post(body)[0] for body in (None, "{", "[]", '{"id": "c", "weight": 1e999}', "[" * 100_000, '{"id": "\\ud800"}')
    ] == [400] * 6
    status, answer = post('{"id": "secret"}')
    assert (status, answer["message"]) == (
        400,
        "the input does not fit Payment: id: Value error, secret is not allowed",
    )

    runner.intercept(hooks(store=unavailable))
    assert post('{"id": "b"}') == (503, {"error": "Unavailable", "message": "try again"})


def test_events_answer_callback_steps(serve):
    runner = serve(approve, token=["detail", "reply_token"], value=["detail"], rejects=["Denied"])
    for id in "ab":
        runner.start({"id": id})
        runner.advance(1)

    def event(kind, token, **detail):
        return json.dumps({"detail-type": kind, "detail": {"reply_token": token, **detail}})

    yes, no = event("Approved", tokens[0], by="desk"), event("Denied", tokens[1])
    wrong = [event("Approved", tokens[0], by=3), event("Approved", "forged", by="x"), event("Approved", None)]
    assert failures(trigger.from_replies, *wrong, yes, yes, no) == ["m0", "m1", "m2"]
    assert runner.finish("a").results == {"approve": Approval(by="desk")}
    assert runner.finish("b").failure.error == "Denied"


@pytest.fixture(scope="module")
def wired():
    app = App()
    shared, stack = new_stack(app, "Shared"), new_stack(app)
    machine = deploy(stack)
    machine.add_queue_trigger(sqs.Queue(shared, "Orders", fifo=True))
    machine.add_event_trigger("Placed", event_pattern=PATTERN, input="detail.data")
    machine.add_reply_trigger("Paid", event_pattern=PATTERN, rejects=["Denied"])
    machine.add_api_route(http.HttpApi(shared, "Http"), "/orders")
    machine.add_api_route(rest.RestApi(stack, "Rest"), "/orders", id="Rest")
    return machine, Synthesized(stack), Synthesized(shared)


def test_a_queue_without_a_dead_letter_queue_gets_one_of_its_kind(wired):
    _, stack, shared = wired
    failures, *_ = shared.of_type("Queue", "OrdersFailures")
    assert shared.resources[failures]["Properties"]["FifoQueue"] is True
    assert failures in json.dumps(
        [queue["Properties"].get("RedrivePolicy") for queue in shared.of_type("Queue").values()]
    )
    mappings = stack.of_type("EventSourceMapping", "SagaTrigger").values()
    assert [m["Properties"]["FunctionResponseTypes"] for m in mappings] == [["ReportBatchItemFailures"]] * 3


def test_each_function_gets_its_handler_its_settings_and_its_grant(wired):
    def configuration(id):
        function = wired[1].one("Function", f"SagaTrigger{id}")
        module, _, name = function["Handler"].rpartition(".")
        assert module == trigger.__name__
        return getattr(trigger, name), json.loads(function["Environment"]["Variables"].get(trigger.TRIGGER, "{}"))

    replies = {"token": ["detail", "reply_token"], "value": ["detail"], "rejects": ["Denied"]}
    assert [configuration(id) for id in ("Queue", "Placed", "Paid", "Api")] == [
        (trigger.from_queue, {}),
        (trigger.from_events, {"input": ["detail", "data"]}),
        (trigger.from_replies, replies),
        (trigger.from_api, {}),
    ]
    assert "states:SendTaskSuccess" in wired[1].actions("SagaTriggerPaid") - wired[1].actions("SagaTriggerPlaced")


def test_routes_need_iam_by_default(wired):
    route, method = wired[1].one("Route"), wired[1].one("Method")
    assert (route["RouteKey"], route["AuthorizationType"]) == ("POST /orders", "AWS_IAM")
    assert (method["HttpMethod"], method["AuthorizationType"]) == ("POST", "AWS_IAM")


def test_triggers_that_cannot_work_are_refused(wired):
    machine = wired[0]
    with pytest.raises(SagaError, match="already has a trigger 'Queue'; give this one another id="):
        machine.add_queue_trigger()
    with pytest.raises(SagaError, match="must be a path in the event"):
        machine.add_event_trigger("Other", event_pattern=PATTERN, input="$.detail")
    with pytest.raises(SagaError, match="raise its visibility_timeout"):
        machine.add_queue_trigger(sqs.Queue(new_stack(), "Quick", visibility_timeout=Duration.seconds(5)), id="Quick")


def test_a_queue_causes_only_so_many_invocations_at_once():
    stack = new_stack()
    machine = deploy(stack, outbox=False)
    machine.add_queue_trigger()
    machine.add_event_trigger("Placed", event_pattern=PATTERN, max_concurrency=5)
    machine.add_reply_trigger("Paid", event_pattern=PATTERN)
    with pytest.raises(SagaError, match="max_concurrency=1 must be a whole number from 2 to 1,000"):
        machine.add_queue_trigger(id="One", max_concurrency=1)
    mappings = Synthesized(stack).of_type("EventSourceMapping").values()
    assert [mapping["Properties"]["ScalingConfig"]["MaximumConcurrency"] for mapping in mappings] == [20, 5, 20]
