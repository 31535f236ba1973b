"""A card processor. Each request that changes something needs an idempotency key of its own, as at Stripe."""

from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel, Field

from backends.provider import Provider, Request
from backends.tables import Conflict, Row, Table, Write, commit
from stepsaga import Rejected

Money = Annotated[Decimal, Field(gt=0, max_digits=12, decimal_places=2)]


class Card(Row):
    status: str = "open"
    limit: Money


class Authorization(Row):
    status: str = "authorized"
    card: str
    amount: Money


class Receipt(BaseModel):
    payment: str
    amount: Money


class CardDeclined(Rejected):
    """The card cannot be charged this amount."""


class CannotVoid(Exception):
    """The authorization cannot be voided. Someone has to settle it with the card's issuer."""


cards = Table("CARDS", Card)
payments = Provider("PAYMENTS", Authorization, undone="voided")


def _open_card(id: str) -> Card | None:
    card = cards.get(id)
    return card if card and card.status == "open" else None


def authorize(key: str, card_id: str, amount: Decimal) -> Authorization:
    """Hold `amount` on a card. The idempotency key `key` becomes the authorization's id."""
    authorization = Authorization(id=key, card=card_id, amount=amount)
    # Look for a repeat first. Once the hold exists the answer must not be "declined", even if the card is now closed.
    if payments.is_repeat(authorization):
        return authorization
    card = _open_card(card_id)
    if card is None or amount > card.limit:
        raise CardDeclined("the amount is over the card's limit" if card else "the card account is closed or unknown")
    return payments.enter(authorization)


def find_receipt(authorization: Authorization) -> Receipt | None:
    """Return the receipt if `authorization` has been captured. This does not stop a capture that is still in flight."""
    payment = payments.earlier(authorization.id)
    return Receipt(payment=payment.id, amount=payment.amount) if payment and payment.status == "captured" else None


def capture(key: str, authorization: Authorization) -> Receipt:
    """Take the money that `authorization` holds. `key` is the idempotency key of this request."""
    request = Request(id=key, endpoint="capture", subject=authorization.id)
    if not payments.is_repeat(request):
        if find_receipt(authorization):
            raise Conflict([authorization.id])
        if not _open_card(authorization.card):
            raise CardDeclined("the card account was closed after the authorization")
        commit(payments.insert(request), payments.change(authorization, status="captured"))
    return Receipt(payment=authorization.id, amount=authorization.amount)


def void(key: str, *, original: str) -> None:
    """Release the hold that was requested with the key `original`. `key` is the idempotency key of this request."""
    payments.cancel(key, original=original, prepare=_check_voidable)


def _check_voidable(payment: Authorization) -> list[Write]:
    if payment.status == "captured":
        raise CannotVoid("the payment is already captured")
    if not _open_card(payment.card):
        raise CannotVoid("the card account is closed")
    return []
