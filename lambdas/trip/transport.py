"""The steps that book seats and cars, and issue tickets."""

from backends.provider import Provider
from backends.stock import Reservation, Stock
from backends.tables import Row
from stepsaga import Context, Participant
from trip.models import Traveller, Trip

flights = Participant("flights")
cars = Participant("cars")


class Ticket(Row):
    status: str = "issued"
    flight: str
    employee_id: str


seats = Stock("FLIGHT")
fleet = Stock("CAR")
tickets = Provider("TICKETS", Ticket, undone="voided")


@flights.step
def book_flight(trip: Trip, ctx: Context) -> Reservation:
    return seats.reserve(ctx.idempotency_key, {trip.flight: len(trip.travellers)})


@book_flight.compensation
def cancel_flight(ctx: Context) -> None:
    seats.release(ctx.key_for("cancel"), original=ctx.idempotency_key)


@flights.step
def issue_ticket(trip: Trip, traveller: Traveller, ctx: Context) -> Ticket:
    # In a for_each, each item has an idempotency key of its own.
    return tickets.create(Ticket(id=ctx.idempotency_key, flight=trip.flight, employee_id=traveller.employee_id))


@issue_ticket.compensation
def void_ticket(ctx: Context) -> None:
    tickets.cancel(ctx.key_for("void"), original=ctx.idempotency_key)


@cars.step
def book_car(trip: Trip, ctx: Context) -> Reservation:
    return fleet.reserve(ctx.idempotency_key, {trip.car: 1})


@book_car.compensation
def cancel_car(ctx: Context) -> None:
    fleet.release(ctx.key_for("cancel"), original=ctx.idempotency_key)
