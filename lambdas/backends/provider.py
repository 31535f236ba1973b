"""Idempotency keys as a payment provider such as Stripe treats them. Every service in the examples is this strict.

A key belongs to the first request that takes effect under it. The same request again gets the same answer and changes
nothing, and any other request under that key is refused. A request that was declined does not use its key up.
"""

from collections.abc import Callable, Sequence

from backends.tables import Ledger, R, Row, TooLate, Write, commit

ANSWERED = "answered"


class Request(Row):
    """Records that the key `id` was used to act on an existing row, such as to capture or to void a payment."""

    status: str = ANSWERED
    endpoint: str
    subject: str
    """The id of the row that it acted on."""


class KeyReused(Exception):
    """The key belongs to another request. This is not a `Rejected`, because that request may have had an effect."""

    def __init__(self, key: str) -> None:
        super().__init__(f"the idempotency key {key} belongs to another request; get a second key from ctx.key_for")


class Provider(Ledger[R]):
    """A ledger with a row for each key: either the row that its request created, or a `Request`."""

    def is_repeat(self, row: Row) -> bool:
        """Tell whether the request that would insert `row` has already taken effect.

        Raises:
            KeyReused: The key came before with another endpoint or other parameters.
            TooLate: The key was cancelled before this request arrived.
        """
        item = self._item(row.id)
        if not item:
            return False
        if item == {"id": row.id, "status": self.undone}:
            raise TooLate(f"{row.id} is already {self.undone}")
        # The status is the only field that later requests change. The others are the first request's parameters.
        model = type(row)
        if item.keys() != model.model_fields.keys() or model.model_validate(item | {"status": row.status}) != row:
            raise KeyReused(row.id)
        return True

    def create(self, row: R) -> R:
        """Insert `row`, whose id is the request's idempotency key, unless this request has already done so."""
        return row if self.is_repeat(row) else self.enter(row)

    def cancel(self, key: str, *, original: str, prepare: Callable[[R], Sequence[Write]] = lambda _: ()) -> None:
        """Undo an earlier request, or block it if it has not arrived yet.

        Args:
            key: The idempotency key of this request.
            original: The idempotency key of the request to undo.
            prepare: Given the row to undo, returns other writes to commit with that change, or raises to refuse it.
        """
        if key == original:
            raise KeyReused(key)
        request = Request(id=key, endpoint="cancel", subject=original)
        if not self.is_repeat(request):
            row = self.to_undo(original)
            changes = [*prepare(row), self.change(row, status=self.undone)] if row else []
            commit(self.insert(request), *changes)
