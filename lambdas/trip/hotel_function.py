"""A Lambda function that another team might own. It knows nothing of sagas, and returns a refusal as a status."""

from typing import Any

from backends.stock import OutOfStock, Stock

rooms = Stock("HOTEL")


def handler(event: dict[str, Any], context: object = None) -> dict[str, str]:
    match event:
        case {"operation": "book", "reference": reference, "hotel": hotel, "guests": guests}:
            try:
                rooms.reserve(reference, {hotel: len(guests)})
            except OutOfStock:
                return {"status": "sold_out", "reference": reference}
            return {"status": "booked", "reference": reference}
        case {"operation": "cancel", "key": key, "reference": reference}:
            rooms.release(key, original=reference)
            return {"status": "cancelled", "reference": reference}
    raise ValueError("expected the operation book, with reference, hotel and guests, or cancel, with key and reference")
