"""A saga whose runs were stored by the first release, in tests/stack/stored_by_first_release.json. Keep its shape."""

from functools import cache

import aws_cdk as cdk
from pydantic import BaseModel

from stepsaga import Context, Participant, Retry, Saga, wait
from stepsaga.cdk import Bundle, SagaMachine

desk = Participant("desk")
calls: list[tuple[str, str, str]] = []
"""The run, the function and the idempotency key of each call."""


class Rental(BaseModel):
    id: str
    note: str = ""


class Approval(BaseModel):
    by: str


def _called(function, ctx):
    calls.append((ctx.run, function, ctx.idempotency_key))


@desk.step
def hold(rental: Rental, ctx: Context) -> str:
    _called("hold", ctx)
    return rental.note


@hold.compensation(retry=Retry(attempts=1))
def release(ctx: Context) -> None:
    _called("release", ctx)


@desk.step(callback=True, reply=Approval, reply_within=86_400)
def approve(ctx: Context) -> None:
    _called("approve", ctx)


@approve.compensation
def withdraw(ctx: Context) -> None:
    _called("withdraw", ctx)


@desk.step
def hand_over(ctx: Context) -> None:
    _called("hand_over", ctx)


@hand_over.compensation
def take_back(ctx: Context) -> None:
    _called("take_back", ctx)


def rental(first=hold):
    return Saga("rental", input=Rental, key="id", steps=[first, approve, wait(600), hand_over])


def machine_of(saga):
    return SagaMachine(cdk.Stack(cdk.App(), "Rentals"), "Saga", saga=saga, bundle=Bundle.skip())


@cache
def machine():
    return machine_of(rental())
