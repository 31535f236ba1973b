"""The steps that reserve goods in the warehouse and release them."""

from backends.stock import Reservation, Stock
from checkout.models import Order
from stepsaga import Context, Participant

inventory = Participant("inventory")
warehouse = Stock("WAREHOUSE")


@inventory.step
def reserve_inventory(order: Order, ctx: Context) -> Reservation:
    return warehouse.reserve(ctx.idempotency_key, order.quantities)


@reserve_inventory.compensation
def release_inventory(ctx: Context) -> None:
    warehouse.release(ctx.key_for("release"), original=ctx.idempotency_key)
