"""The input of the trip saga."""

from pydantic import BaseModel, Field

from backends.gateway import Money
from backends.tables import Name


class Traveller(BaseModel):
    employee_id: Name


class Trip(BaseModel):
    trip_id: Name
    travellers: list[Traveller] = Field(min_length=1, max_length=9)
    flight: Name
    hotel: Name
    car: Name
    price: Money
    card: Name
