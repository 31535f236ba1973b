"""The ledger of the project that `init` writes is as strict about idempotency keys as Stripe."""

import runpy
from pathlib import Path

import boto3
import pytest
from moto import mock_aws

from support.command_line import python, stepsaga


def test_a_key_replays_its_own_request_and_refuses_every_other(monkeypatch):
    stepsaga("init", "new")
    ledger = runpy.run_path("new/lambdas/shop/ledger.py")
    book, cancel = ledger["book"], ledger["cancel"]
    monkeypatch.setenv("LEDGER", "ledger")
    with mock_aws():
        table = boto3.resource("dynamodb").create_table(
            TableName="ledger",
            KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
            BillingMode="PAY_PER_REQUEST",
        )
        book("charge", "charged 5")
        cancel("refund", original="other")
        before = table.scan()["Items"]
        book("charge", "charged 5")
        cancel("refund", original="other")
        for misuse in (
            lambda: book("charge", "charged 6"),
            lambda: cancel("charge", original="charge"),
            lambda: book("refund", "other"),
            lambda: cancel("refund", original="charge"),
        ):
            with pytest.raises(ledger["KeyReused"], match="belongs to another request"):
                misuse()
        assert table.scan()["Items"] == before


def test_check_reports_a_refund_that_is_sent_with_the_key_of_the_charge():
    stepsaga("init", "new")
    steps = Path("new/lambdas/shop/steps.py")
    steps.write_text(steps.read_text().replace('ctx.key_for("refund")', "ctx.idempotency_key"))
    done = python("-m", "stepsaga", "check", "shop.saga:order", "--only", "Reject at ship_parcel", cwd="new")
    assert (done.code, "stuck" in done.out, "KeyReused" in done.out) == (1, True, True), done.out + done.err
