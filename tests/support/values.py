"""Models, and steps that pass a value on, for the tests of how values travel."""

from decimal import Decimal

from pydantic import BaseModel, create_model, field_serializer

from stepsaga import Participant, ref
from support.tally import runner


class Patch(BaseModel):
    id: str
    email: str | None = None
    phone: str | None = None


class Rounded(BaseModel):
    amount: Decimal

    @field_serializer("amount")
    def _to_cents(self, amount):
        return float(round(amount, 2))


class Masked(BaseModel):
    card: str

    @field_serializer("card")
    def _last_four(self, card):
        return "****" + card[-4:]


def model(annotation, field=...):
    return create_model("Holder", x=(annotation, field))


def maker(annotation, value, **options):
    """A step that returns the value."""

    def make():
        return value

    make.__annotations__ = {"return": annotation}
    return Participant("maker").step(make, **(options or {"read_only": True}))


def taker(annotation):
    """A step with the parameter `given`, and the list of what arrives there."""
    seen = []

    def take(given):
        seen.append(given)

    take.__annotations__ = {"given": annotation, "return": None}
    return Participant("taker").step(take, read_only=True), seen


def passing(returned, value, taken=None):
    """A runner whose first step returns the value and whose second takes it, and the list of what arrives."""
    make, (take, seen) = maker(returned, value), taker(taken or returned)
    return runner(make, take.using(given=ref(make))), seen
