"""A saga that any other can nest to take a payment. It knows nothing of trips."""

from pydantic import BaseModel

from backends import gateway
from backends.gateway import Authorization, Money, Receipt
from stepsaga import Context, Participant, Saga, pivot, ref

cashier = Participant("cashier")


class Charge(BaseModel):
    card: str
    amount: Money


@cashier.step
def authorize(charge: Charge, ctx: Context) -> Authorization:
    return gateway.authorize(ctx.idempotency_key, charge.card, charge.amount)


@authorize.compensation
def void(ctx: Context) -> None:
    gateway.void(ctx.key_for("void"), original=ctx.idempotency_key)


@cashier.step
def capture(authorization: Authorization, ctx: Context) -> Receipt:
    return gateway.capture(ctx.idempotency_key, authorization)


capture.probe(gateway.find_receipt)

payment = Saga("payment", input=Charge, output=ref(Receipt), steps=[authorize, pivot(capture)])
