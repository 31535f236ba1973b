"""The saga of tests/core/stored_format_1.json, with its functions at module level so that a stack can hold it."""

from stepsaga import Participant, Saga, ref, when
from support.tally import Order, Receipt

shop = Participant("shop")


@shop.step(callback=True, reply=Receipt, reply_within=3_600)
def ask() -> None: ...


@shop.step
def b() -> Receipt:
    return Receipt(of="b")


@shop.step
def c() -> Receipt:
    return Receipt(of="c")


@ask.compensation
def undo_ask() -> None: ...


@b.compensation
def undo_b() -> None: ...


@c.compensation
def undo_c() -> None: ...


saga = Saga("shop", input=Order, key="id", steps=[when(ref(Order).total > 1, ask), b, c])
