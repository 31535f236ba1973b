"""The payment steps. The money is held early, which can be undone, and captured late, which cannot."""

from datetime import timedelta

from backends import gateway
from backends.gateway import Authorization, Receipt
from backends.tables import TRANSIENT
from checkout.models import Order
from stepsaga import Context, Participant, Retry

payments = Participant("payments")


@payments.step(retry=Retry(attempts=4))
def authorize_payment(order: Order, ctx: Context) -> Authorization:
    return gateway.authorize(ctx.idempotency_key, order.card, order.total)


# A retry cannot fix CannotVoid, so `on` leaves it out. The run gets stuck at once, and an operator is told.
@authorize_payment.compensation(retry=Retry(attempts=15, interval=2, max_delay=timedelta(minutes=10), on=TRANSIENT))
def void_authorization(ctx: Context) -> None:
    # The void is a second request, so it needs a key of its own. The action's key says which hold to void.
    gateway.void(ctx.key_for("void"), original=ctx.idempotency_key)


@payments.step
def capture_payment(authorization: Authorization, ctx: Context) -> Receipt:
    return gateway.capture(ctx.idempotency_key, authorization)


@capture_payment.probe
def find_capture(authorization: Authorization) -> Receipt | None:
    """Find the receipt of a capture whose answer was lost.

    Finding none only allows a retry. The first capture may still be in flight, so the run cannot roll back on it.
    """
    return gateway.find_receipt(authorization)
