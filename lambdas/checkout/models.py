"""The input of the checkout saga."""

from pydantic import BaseModel, Field, PositiveInt

from backends.gateway import Money
from backends.tables import Name


class Address(BaseModel):
    street: Name
    postcode: Name


class Order(BaseModel):
    order_id: Name
    customer: Name
    # One DynamoDB transaction releases them all. It holds 100 writes, and two record the release and its key.
    quantities: dict[Name, PositiveInt] = Field(min_length=1, max_length=98)
    total: Money
    card: Name
    """The card processor's token, never a card number."""
    address: Address
