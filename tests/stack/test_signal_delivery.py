"""Signals reach a run through their own grant and their own trigger, and a sender hears of one that does not."""

import json
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from types import SimpleNamespace
from uuid import UUID, uuid4

import boto3
import pytest
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from pydantic import BaseModel, Field, field_validator

from stepsaga import InvalidInput, Participant, Rejected, Saga, SagaError, UnknownRun, receive, ref
from stepsaga.client import SagaClient
from stepsaga.testing import LocalRunner
from stepsaga.testing.stack import MissingGrant
from support.templates import deploy, new_stack

desk = Participant("desk")
BANK, SHOP = (events.EventPattern(source=[source]) for source in ("bank", "shop"))


class Invoice(BaseModel):
    tenant: str
    number: int


class Paid(BaseModel):
    amount: Decimal
    seen_as: UUID = Field(default_factory=uuid4)

    @field_validator("amount")
    @classmethod
    def positive(cls, amount):
        if amount <= 0:
            raise ValueError(f"{amount} is no payment")
        return amount


@dataclass
class Churned:
    why: str = ""


@desk.step(read_only=True)
def book(paid: Paid) -> Decimal:
    return paid.amount


SAGA = Saga(
    "bill", input=Invoice, key=["tenant", "number"], steps=[receive(Paid, within=3_600), book], output=ref(book)
)
INVOICE, KEY = {"tenant": "t", "number": 1}, ("t", 1)


@cache
def app():
    stack = new_stack()
    machine = deploy(stack, SAGA, outbox=False)
    sender = iam.Role(stack, "Sender", assumed_by=iam.AccountRootPrincipal())
    machine.grant_signal(sender)
    return SimpleNamespace(
        machine=machine,
        sender=sender,
        by_type=machine.add_signal_trigger("Bank", event_pattern=BANK),
        by_path=machine.add_signal_trigger(
            "Shop", event_pattern=SHOP, signal=Paid, key="detail.run", value="detail.payment", signal_id="detail.id"
        ),
    )


@pytest.fixture
def runner():
    with LocalRunner(app().machine) as runner:
        runner.start(INVOICE)
        runner.advance(5)
        yield runner


def publish(source, kind, detail):
    text = detail if isinstance(detail, str) else json.dumps(detail)
    boto3.client("events").put_events(Entries=[{"Source": source, "DetailType": kind, "Detail": text}])


def dead_letters(runner, trigger):
    url = runner.stack.resolve(trigger.dead_letter_queue.queue_url)
    messages = boto3.client("sqs").receive_message(QueueUrl=url, MaxNumberOfMessages=10).get("Messages", [])
    return sorted(json.loads(message["Body"])["detail-type"] for message in messages)


def test_the_grant_allows_a_signal_and_nothing_else(runner):
    client = runner.stack.client_as(app().sender)
    with pytest.raises(InvalidInput, match="never receives Churned; it receives Paid"):
        client.signal(KEY, Churned())
    with pytest.raises(InvalidInput, match="does not fit Paid: amount: Value error, 0 is no payment"):
        client.signal(KEY, {"amount": 0})
    with pytest.raises(UnknownRun, match="has no run with the key 't/2'"):
        client.signal(("t", 2), {"amount": 3})
    for verb in (client.status, client.cancel, lambda _: client.start({"tenant": "t", "number": 2})):
        with pytest.raises(MissingGrant):
            verb(KEY)
    assert [client.signal(KEY, {"amount": 3}, type=Paid) for _ in range(2)] == ["accepted", "duplicate"]
    runner.advance(5)
    assert (runner.client.status(KEY).output, client.signal(KEY, Paid(amount=4))) == (3, "late")


def test_events_become_signals_and_those_that_no_run_takes_are_dead_lettered(runner, capsys):
    with runner.stack.in_force():
        publish("bank", "Churned", INVOICE)
        publish("bank", "Paid", INVOICE | {"amount": -77})
        publish("bank", "Paid", {"amount": 1})
        publish("bank", "Paid", INVOICE | {"number": 9, "amount": 1})
        for _ in range(2):
            publish("bank", "Paid", INVOICE | {"amount": "12.50"})
        runner.advance(5)
        assert runner.client.status(KEY).output == Decimal("12.50")
        publish("bank", "Paid", INVOICE | {"amount": 2})
        runner.advance(3_600)
        assert dead_letters(runner, app().by_type) == ["Churned", *["Paid"] * 4]
    log = capsys.readouterr().out
    causes = ["never receives Churned", "a validator refused it", "no business key at detail.tenant", "no run with"]
    assert [log.count(cause) for cause in (*causes, "will take this Paid", "-77")] == [5, 5, 5, 5, 5, 0]


def test_an_event_that_comes_before_its_run_is_tried_again(runner):
    with runner.stack.in_force():
        publish("shop", "Anything", {"run": "t/2", "id": 7, "payment": {"amount": 5}})
        runner.advance(60)
        assert runner.run({"tenant": "t", "number": 2}).output == 5
        assert dead_letters(runner, app().by_path) == []


def test_a_signal_that_an_earlier_run_took_is_known_by_its_id():
    runner = LocalRunner(SAGA)
    runner.start(INVOICE, fail={"book": Rejected()})
    runner.client.signal(KEY, Paid(amount=1), id="payment-1")
    runner.finish(KEY)
    runner.start(INVOICE, again=True)
    answers = [runner.client.signal(KEY, Paid(amount=n), id=f"payment-{n}") for n in (1, 2)]
    assert (answers, runner.finish(KEY).output) == (["duplicate", "accepted"], 2)


def test_an_abandoned_run_stops_waiting_and_takes_no_signal():
    runner = LocalRunner(SAGA)
    runner.start(INVOICE)
    runner.advance(5)
    assert runner.client.abandon(KEY, note="written off").waiting == []
    assert SagaClient(runner.client.backend).signal(KEY, Paid(amount=1)) == "late"
    runner.advance(5)
    assert "RUNNING" not in [execution.status for execution in runner.trace(KEY).executions]
    assert runner.finish(KEY).steps == []


def test_triggers_that_cannot_work_are_refused():
    machine = app().machine
    with pytest.raises(SagaError, match=r"must be a type that .* receives: Paid"):
        machine.add_signal_trigger("A", event_pattern=BANK, signal=Churned)
    with pytest.raises(SagaError, match="one for each field"):
        machine.add_signal_trigger("A", event_pattern=BANK, key=["a", "b", "c"])
    with pytest.raises(SagaError, match="has no receive"):
        deploy(new_stack(), outbox=False).add_signal_trigger("A", event_pattern=BANK)
