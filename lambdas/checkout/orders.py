"""The steps that keep the order book. They only write to DynamoDB, so each commits exactly once, with its event."""

from pydantic import BaseModel

from backends.tables import Ledger, Row
from checkout.models import Order
from stepsaga import Context, Failure, Participant, Rejected

orders = Participant("orders")


class OrderRecord(Row):
    order: Order
    history: list[str]


class OrderEvent(BaseModel):
    order_id: str
    customer: str


class DuplicateOrder(Rejected):
    """Something other than this saga has used the order's id."""


order_book = Ledger("ORDERS", OrderRecord, undone="cancelled")


def _announce(order: Order, what: str, ctx: Context) -> None:
    ctx.publish(OrderEvent(order_id=order.order_id, customer=order.customer), type=what)


@orders.step(exactly_once=True)
def create_order(order: Order, ctx: Context) -> OrderRecord:
    record = OrderRecord(id=order.order_id, status="placed", order=order, history=["placed"])
    ctx.write(order_book.insert(record), otherwise=DuplicateOrder("the order book already has this order"))
    _announce(order, "OrderPlaced", ctx)
    return record


@create_order.compensation
def cancel_order(order: Order, failure: Failure, ctx: Context) -> None:
    if record := order_book.to_undo(order.order_id):
        history = [*record.history, f"cancelled: {failure.error}"]
        ctx.write(order_book.change(record, status="cancelled", history=history))
        _announce(order, "OrderCancelled", ctx)


@orders.step(exactly_once=True)
def notify_customer(record: OrderRecord, ctx: Context) -> None:
    """Confirm the order. The service that mails the customer subscribes to the OrderConfirmed event."""
    ctx.write(order_book.change(record, status="confirmed", history=[*record.history, "confirmed"]))
    _announce(record.order, "OrderConfirmed", ctx)
