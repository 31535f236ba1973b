"""The steps that book and cancel a shipment. The carrier has a route for each postcode that it serves."""

from datetime import timedelta

from backends.provider import Provider
from backends.tables import Row, Table
from checkout.models import Address, Order
from stepsaga import Context, Participant, Rejected, Retry

shipping = Participant("shipping")


class Route(Row):
    status: str = "open"


class Shipment(Row):
    status: str = "booked"
    order_id: str
    address: Address


class Undeliverable(Rejected):
    """The carrier does not serve the address."""


class RouteSuspended(Exception):
    """The carrier takes no bookings on this route for now."""


routes = Table("ROUTES", Route)
shipments = Provider("SHIPMENTS", Shipment, undone="cancelled")


@shipping.step(retry=Retry(attempts=8, interval=15, max_delay=timedelta(minutes=5), jitter=False))
def arrange_shipment(order: Order, ctx: Context) -> Shipment:
    shipment = Shipment(id=ctx.idempotency_key, order_id=order.order_id, address=order.address)
    if shipments.is_repeat(shipment):
        return shipment
    route = routes.get(order.address.postcode)
    if route is None:
        raise Undeliverable(f"no route to postcode {order.address.postcode}")
    if route.status != "open":
        raise RouteSuspended(f"the route to {route.id} is {route.status}")
    return shipments.enter(shipment)


@arrange_shipment.compensation
def cancel_shipment(ctx: Context) -> None:
    shipments.cancel(ctx.key_for("cancel"), original=ctx.idempotency_key)
