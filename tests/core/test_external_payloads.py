"""What an existing Lambda is sent."""

import json
from decimal import Decimal
from uuid import uuid4

import pytest
from pydantic import BaseModel, Field, field_validator

from stepsaga import Context, External, KeyConflict, Saga, SagaError, Step, if_present, ref
from stepsaga.client import SagaClient
from stepsaga.testing import LocalRunner
from support.tally import ORDER, Declined, Order, Receipt, runner, saga

BOTH_WAYS = pytest.mark.parametrize("timeout", [20, 900], ids=["invoked", "direct"])


class Sale(BaseModel):
    id: str
    total: Decimal = Decimal(0)
    note: str | None = None
    nonce: str = Field(default_factory=lambda: uuid4().hex)
    city: str = ""

    @field_validator("city")
    @classmethod
    def _upper(cls, city):
        return city.upper()


def send(**options):
    return Step("send", action=External("send"), no_undo="a test", **options)


def selling(**options):
    seen = []
    return LocalRunner(Saga("sale", input=Sale, key="id", steps=[send(**options)]), stubs={"send": seen.append}), seen


@BOTH_WAYS
@pytest.mark.parametrize(
    "given",
    [
        {"id": "1"},
        {"id": "1", "note": None},
        {"id": "1", "total": 19.99, "tenant": "acme", "_datadog": {"trace": "1"}, "city": "Oslo"},
        {"id": "1", "long": "x" * 2_000},
        {"id": "1", "longer": "x" * 20_000},
    ],
    ids=["defaults", "null", "undeclared", "in an item", "in S3"],
)
@pytest.mark.parametrize("fail", [None, "StartDirectly at start", "Lost at state send"])
def test_the_default_payload_is_the_input_as_it_was_sent(given, timeout, fail):
    local, seen = selling(timeout=timeout)
    fail = fail and fail.replace("state send", "state Begin send" if timeout == 900 else "state send")
    assert local.run(given, fail=fail).status == "completed"
    assert json.dumps(seen, sort_keys=True) == json.dumps([given], sort_keys=True)


def test_it_is_kept_when_the_client_had_only_the_schema():
    local, seen = selling()
    SagaClient(local.client.backend).start(given := {"id": "1", "city": "Oslo", "tenant": "acme"})
    assert (local.finish("1").input.city, seen) == ("OSLO", [given])


@pytest.mark.parametrize("has_model", [True, False])
def test_a_start_that_differs_in_a_field_that_is_only_sent_on_is_a_conflict(has_model):
    local, _ = selling()
    client = local.client if has_model else SagaClient(local.client.backend)
    client.start({"id": "1", "city": "OSLO", "amount": 5})
    local.finish("1")
    assert client.start({"amount": 5, "id": "1", "note": None, "city": "OSLO"}).status == "completed"
    for other in {"amount": 500}, {}:
        with pytest.raises(KeyConflict):
            client.start({"id": "1", "city": "OSLO", **other})


def test_it_is_no_conflict_if_no_step_is_sent_that_field():
    local, _ = selling(payload=ref(Sale))
    local.run({"id": "1", "amount": 5})
    assert local.client.start({"id": "1", "amount": 500}).status == "completed"


@pytest.mark.parametrize(("given", "is_refused"), [({"id": "1"}, False), ({"id": "1", "tenant": "acme"}, True)])
def test_a_run_cannot_move_to_a_payload_that_needs_what_it_has_not_kept(given, is_refused):
    local = runner(send(payload=ref(Order).id), forward_only=True, stubs={"send": print})
    local.run(given, fail={"send": OSError()})
    local.deploy(saga(send(), forward_only=True))
    assert any("has not kept" in each for each in local.client.obstacles_to_move("1")) == is_refused


def test_a_model_is_sent_with_all_its_fields():
    local, seen = selling()
    local.run(sale := Sale(id="1"))
    assert seen == [sale.model_dump(mode="json")]


def test_a_ref_to_the_input_gives_it_as_its_model_has_it():
    local, seen = selling(payload={"sale": ref(Sale)})
    run = local.run({"id": "1", "city": "Oslo", "tenant": "acme"})
    assert seen == [{"sale": run.input.model_dump(mode="json")}]
    assert "acme" not in json.dumps(local.stored_items("1")["header"])


@BOTH_WAYS
@pytest.mark.parametrize("text", ["4711", "true", "null", '{"a": 1}', "plain", ""])
def test_a_payload_that_is_text_arrives_as_text(text, timeout):
    local, seen = selling(payload=ref(Sale).note, timeout=timeout)
    local.run({"id": "1", "note": text})
    assert seen == [text]


class LambdaTask:
    """Renders as CDK's LambdaInvoke does."""

    def __init__(self, payload):
        self.payload = payload

    def to_state_json(self):
        arguments = {"FunctionName": "f", "Payload": self.payload}
        resource = "arn:aws:states:::lambda:invoke"
        return {"Type": "Task", "QueryLanguage": "JSONata", "Resource": resource, "Arguments": arguments}


@pytest.mark.parametrize(
    ("payload", "arrives"),
    [(ref(Order).id, "4711"), ("{% $states.input %}", "4711"), ('{"n": 1}', {"n": 1})],
    ids=["ref", "input", "text"],
)
def test_a_cdk_task_sends_a_ref_as_it_is_and_its_own_text_as_json(payload, arrives):
    seen = []
    step = Step("send", action=LambdaTask(payload), payload=ref(Order).id, no_undo="a test")
    runner(step, stubs={"send": seen.append}).run({"id": "4711"})
    assert [arguments["Payload"] for arguments in seen] == [arrives]


def test_large_values_and_long_integers_pass_whole():
    big, seen = {"n": 2**60 + 1, "text": "x" * 300_000}, []
    steps = Step("a", action=External("a"), read_only=True), send(payload=ref("a"))
    runner(*steps, stubs={"a": lambda _: big, "send": seen.append}).run(ORDER)
    assert seen == [big]


def test_a_payload_past_lambdas_limit_is_not_sent():
    local, seen = selling()
    run = local.run({"id": "1", "note": "x" * 7_000_000})
    assert (run.status, run.failure.error, seen) == ("compensated", "InvalidPayload", [])


@BOTH_WAYS
def test_a_spread_adds_fields_and_later_ones_win(shop, timeout):
    seen = []
    payload = {"of": "lost", "id": "lost", **ref(Order), **ref("a"), "tenant": "ours", "in": [{**ref("a")}]}
    local = runner(shop.step("a"), send(payload=payload, timeout=timeout), stubs={"send": seen.append})
    local.run({"id": "o-1", "tenant": "acme", "extra": 1})
    assert seen == [{"id": "o-1", "of": "a", "tenant": "ours", "extra": 1, "in": [{"of": "a"}]}]


@pytest.mark.parametrize(
    ("failing", "sent"),
    [("pay", {"id": "o-1"}), ("b", {"id": "o-1", "of": "card", "PayResult": {"Payload": {"of": "card"}}})],
)
def test_a_lost_result_can_be_left_out(shop, failing, sent):
    seen = []
    payload = {**ref(Order), **ref(Receipt), "PayResult": if_present({"Payload": ref(Receipt)})}
    pay = Step("pay", action=External("pay"), compensation=External("refund"), returns=Receipt)
    stubs = {"pay": lambda _: {"of": "card"}, "refund": seen.append}
    runner(pay.using(compensation_payload=payload), shop.step("b"), stubs=stubs).run(ORDER, fail={failing: Declined()})
    assert seen == [sent]


@BOTH_WAYS
def test_spreading_what_turns_out_to_be_no_object_fails_the_step(timeout):
    seen = []
    steps = Step("a", action=External("a"), read_only=True), send(payload={**ref("a")}, timeout=timeout)
    run = runner(*steps, stubs={"a": lambda _: [1], "send": seen.append}).run(ORDER)
    assert (run.status, run.failure.error, seen) == ("compensated", "InvalidPayload", [])


def test_a_field_may_still_be_called_keys():
    seen = []
    steps = Step("a", action=External("a"), read_only=True), send(payload=ref("a").keys[0])
    runner(*steps, stubs={"a": lambda _: {"keys": [7]}, "send": seen.append}).run(ORDER)
    assert seen == [7]


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        ({**ref(Order).id}, r"\*\*ref\(Order\).id needs a model or a dict"),
        ({**ref(Order).lines}, "needs a model or a dict"),
        ({**ref(Context)}, "must name one of"),
        ([if_present(ref(Order).id)], "must be the value of a key"),
        (if_present(ref(Order).id), "must be the value of a key"),
        ({"a": if_present(1)}, "no ref that could be missing"),
        ({1: 1, "1": 2, **ref(Order)}, "the same in JSON"),
    ],
)
def test_a_payload_that_cannot_work_is_refused(payload, message):
    with pytest.raises(SagaError, match=message):
        saga(send(payload=payload))


def test_a_spread_outside_a_payload_is_refused(shop):
    with pytest.raises(SagaError, match="works only in the payload of a Step"):
        saga(shop.step("a"), output={**ref(Order)})
