"""A small shop in memory, whose saga is correct unless a bug is asked for by name."""

from types import SimpleNamespace

from pydantic import BaseModel

from stepsaga import Context, Participant, Rejected, Saga, pivot


class Order(BaseModel):
    id: str
    total: int = 30


class Hold(BaseModel):
    key: str


class Charge(BaseModel):
    key: str


def shop(bug=None, *, with_pivot=False, **options):
    service = Participant("shop")
    world = SimpleNamespace()

    def setup():
        world.orders, world.holds, world.charges, world.parcels = {}, {"someone else's": 1}, {}, set()
        world.balance = 100

    def observe():
        return {**vars(world), "orders": [key for key, status in world.orders.items() if status == "open"]}

    @service.step
    def create_order(order: Order) -> None:
        world.orders[order.id] = "open"

    @create_order.compensation
    def cancel_order(order: Order) -> None:
        world.orders[order.id] = "cancelled"

    @service.step
    def reserve(ctx: Context) -> Hold:
        world.holds[ctx.idempotency_key] = 1
        return Hold(key=ctx.idempotency_key)

    @reserve.compensation
    def release(hold: Hold | None, order: Order, ctx: Context) -> None:
        if bug == "breaks on None":
            world.holds.pop(hold.key, None)
        elif bug == "ignores a lost result":
            if hold:
                world.holds.pop(hold.key, None)
        else:
            world.holds.pop(order.id if bug == "wrong key" else ctx.idempotency_key, None)

    # These two stand for the bank, which changes the balance and its record of the charge together.
    def debit(key, amount):
        if bug == "not idempotent" or key not in world.charges:
            world.balance -= amount
            world.charges[key] = world.charges.get(key, 0) + amount

    def credit(key, amount=None):
        paid = world.charges.pop(key, 0)
        world.balance += amount or paid

    @service.step
    def charge(order: Order, ctx: Context) -> Charge:
        debit(ctx.idempotency_key, order.total)
        if bug == "rejects after effect" and world.balance < 0:
            raise Rejected("no funds")
        return Charge(key=ctx.idempotency_key)

    @charge.compensation
    def refund(charge: Charge | None, order: Order, ctx: Context) -> None:
        credit(ctx.idempotency_key, order.total if bug == "refunds twice" and charge else None)

    def ship(order: Order) -> None:
        world.parcels.add(order.id)

    def recall(order: Order) -> None:
        world.parcels.discard(order.id)

    shipping = service.step(ship)
    if not with_pivot:
        shipping.compensation(recall)
    steps = [create_order, reserve, charge, pivot(shipping) if with_pivot else shipping]
    saga = Saga("shop", input=Order, key="id", steps=steps, **options)
    return SimpleNamespace(saga=saga, setup=setup, observe=observe, world=world)
