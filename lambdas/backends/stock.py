"""A service that reserves things that can run out, such as goods, seats, rooms and cars."""

from backends.provider import Provider
from backends.tables import Conflict, Row, Table, Write
from stepsaga import Rejected


class Article(Row):
    status: str = "listed"
    available: int


class Reservation(Row):
    status: str = "held"
    quantities: dict[str, int]


class OutOfStock(Rejected):
    """Too few of an article are left, or there is no such article."""


class Stock:
    """One kind of stock. The environment variables `<prefix>_STOCK` and `<prefix>_RESERVATIONS` name its tables."""

    def __init__(self, prefix: str) -> None:
        self.articles = Table(f"{prefix}_STOCK", Article)
        self.reservations = Provider(f"{prefix}_RESERVATIONS", Reservation, undone="released")

    def reserve(self, key: str, quantities: dict[str, int]) -> Reservation:
        """Take all of `quantities` or none. The idempotency key `key` becomes the reservation's id."""
        reservation = Reservation(id=key, quantities=quantities)
        if self.reservations.is_repeat(reservation):
            return reservation
        taken = [self.articles.add(article, "available", -count) for article, count in quantities.items()]
        try:
            return self.reservations.enter(reservation, *taken)
        except Conflict as conflict:
            if key in conflict.ids:
                raise  # Another attempt may have taken the stock, so this is not a definite "no".
            raise OutOfStock(f"too few left of {', '.join(conflict.ids)}") from None

    def release(self, key: str, *, original: str) -> None:
        """Put back what was reserved with the key `original`. `key` is the idempotency key of this request."""
        self.reservations.cancel(key, original=original, prepare=self._put_back)

    def _put_back(self, held: Reservation) -> list[Write]:
        # Add to each count rather than restore its old value, because other orders may have changed it since.
        return [self.articles.add(article, "available", count) for article, count in held.quantities.items()]
