from pydantic import BaseModel

from stepsaga import Context, External, Saga, Step, for_each, parallel, pivot, ref, when
from trip.approval import request_approval
from trip.models import Trip
from trip.payment import payment
from trip.transport import book_car, book_flight, issue_ticket

NEEDS_APPROVAL_ABOVE = 2000


class HotelBooking(BaseModel):
    reference: str


book_hotel = Step(
    "book_hotel",
    action=External("book"),
    payload={
        "operation": "book",
        "reference": ref(Context).idempotency_key,
        "hotel": ref(Trip).hotel,
        "guests": ref(Trip).travellers,
    },
    returns=HotelBooking,
    rejected_when={"status": "sold_out"},
    idempotent=True,
    compensation=External("cancel"),
    compensation_payload={
        "operation": "cancel",
        "key": ref(Context).key_for("cancel"),
        "reference": ref(Context).idempotency_key,
    },
)

trip = Saga(
    "trip",
    input=Trip,
    key="trip_id",
    output=ref(issue_ticket),
    steps=[
        when(ref(Trip).price > NEEDS_APPROVAL_ABOVE, request_approval),
        parallel(book_flight, book_hotel, book_car),
        for_each(ref(Trip).travellers, issue_ticket),
        pivot(payment.using(name="pay", input={"card": ref(Trip).card, "amount": ref(Trip).price})),
    ],
)
