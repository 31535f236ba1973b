"""Journal rules for a stuck run: marking it, and sending the dead letter that says what is still owed."""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import from_json, to_json

from stepsaga.journal import late, survey
from stepsaga.journal.backward import block_next_steps, is_owed
from stepsaga.journal.journal import Journal
from stepsaga.protocol import signals
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.keys import key_and_number, numbered_id
from stepsaga.protocol.records import FORMAT, Header, Record, Stuck, check_format
from stepsaga.protocol.table_keys import positions
from stepsaga.protocol.wire import Deployment, Outline
from stepsaga.serialization import types

# Well under SQS's limit, which for an older queue is still 256 KiB.
_LETTER_BYTES = 200_000
# A large run's results would not fit the memory of the function that sends its letter.
_MOST_RESULTS, _RESULT_BYTES = 4_500, 8 * 2**20
_OVER = ("done", "rejected", "compensated", "fenced")


class Owed(BaseModel):
    """A compensation, or from the pivot on an action, that has yet to succeed.

    Attributes:
        step: The step's name.
        index: The item's position in each enclosing `for_each`.
        needs: Which of the step's two calls is owed.
        status: The status of the step's record, or `not started`.
        idempotency_key: The key under which the other service knows the action.
        result: What the action returned, as plain JSON.
    """

    model_config = ConfigDict(defer_build=True)

    step: str
    index: tuple[int, ...] = ()
    needs: Literal["compensation", "action"]
    call: str | None = None
    """The function or external name. None if the saga no longer has the step."""
    status: str
    idempotency_key: str
    result: Any = None
    result_at: str | None = None
    """The S3 key of a large result."""
    result_omitted: bool = Field(default=False, exclude_if=lambda is_omitted: not is_omitted)
    """The letter of a large run had no room for the result. `Run.owed` has it."""


class DeadLetter(BaseModel):
    """The message that a stuck run sends to its queue, at least once. `run` and `episode` identify it.

    Attributes:
        format: The version of the letter's format.
        saga: The saga's name.
        run: The run's business key or, if the key had several runs by then, the run's id.
        episode: How often the run had been resumed before.
        at: When it got stuck.
        direction: Whether it was rolling back or going forward.
        stuck_on: What could not be done.
        owed: The calls that are left, in order.
    """

    model_config = ConfigDict(defer_build=True)

    format: int = FORMAT
    saga: str
    run: str
    episode: int
    at: datetime
    direction: Literal["back", "forward"]
    failure: Failure | None
    """Why the run went back."""
    stuck_on: Failure
    owed: list[Owed]
    owed_at: str | None = None
    """The S3 key of `owed`, if it is too long for a message."""

    @property
    def run_id(self) -> str:
        """The run's `id`, which still names it once another run has begun under its business key."""
        key, number = key_and_number(self.run)
        return numbered_id(key, number or 1)

    @classmethod
    def parse(cls, body: str) -> "DeadLetter":
        """Read a letter.

        Args:
            body: The body of the SQS message.

        Raises:
            SagaError: A newer stepsaga wrote it in a format that this one cannot read.
        """
        check_format(from_json(body).get("format"), "a dead letter")
        return cls.model_validate_json(body)


def moment(milliseconds: int) -> datetime:
    """Return a stored time as a datetime in UTC."""
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


def without_data(failure: Failure | None) -> Failure | None:
    """Return a failure without its cause, since an exception's message may quote business data."""
    return failure and failure.model_copy(update={"cause": ""})


def list_owed(journal: Journal, records: list[Record], outline: Outline, private: bool = False) -> list[Owed]:
    """List the calls that a run still owes, in the order in which they are to be made. `private` leaves out results."""
    return list(_entries(journal, _due(journal.header, records, outline), outline, private))


def _due(header: Header, records: list[Record], outline: Outline) -> list[Record]:
    if header.finished:
        return []
    if header.is_rolling_back or header.closed:
        return sorted((r for r in reversed(records) if is_owed(header, r)), key=lambda r: -r.rank)
    return _ahead([record for record in records if not record.is_placeholder], outline)


def _entries(journal: Journal, due: Iterable[Record], outline: Outline, private: bool) -> Iterator[Owed]:
    header, steps = journal.header, {step.name: step for step in outline.steps()}
    for record in due:
        undo = header.is_rolling_back or header.closed or record.status == "undoing"
        step, result = steps.get(record.step), None if private else record.result
        yield Owed(
            step=record.step,
            index=positions(record.index),
            needs="compensation" if undo else "action",
            call=(step.compensation if undo else step.action) if step else None,
            status=record.status if record.v else "not started",
            idempotency_key=journal.idempotency_key(record),
            result=types.plain(result) if result and not result.startswith("s3:") else None,
            result_at=result[3:] if result and result.startswith("s3:") else None,
            result_omitted=record.v == survey.SUMMARY and not private,
        )


def _due_in_large_run(journal: Journal, outline: Outline) -> Iterator[Record]:
    """Return the same as `_due`, with summaries in place of all but the first records."""
    header, seen = journal.header, set[str]()

    def is_wanted(record: Record) -> bool:
        if header.is_rolling_back or header.closed:
            return is_owed(header, record)
        # One record of a step that is over shows that the run has reached it.
        is_first = record.step not in seen
        seen.add(record.step)
        return is_first or record.status not in _OVER

    # The answer is kept, in case the rest of the letter is more than this invocation has time for.
    found = survey.summaries(journal, "letter", is_wanted, keep=True)
    journal.refresh()
    noted = {record.name: record for record in late.noted_records(journal)}
    records = [record for record in found if record.name not in noted] + list(noted.values())
    records.sort(key=lambda record: record.name)
    return _with_first_results(journal, _due(header, records, outline))


def _with_first_results(journal: Journal, due: list[Record]) -> Iterator[Record]:
    count = size = 0
    for record in survey.in_full(journal, due[:_MOST_RESULTS]):
        yield record
        count, size = count + 1, size + len(record.result or "")
        if size > _RESULT_BYTES:
            break
    yield from due[count:]


def _ahead(records: list[Record], outline: Outline) -> list[Record]:
    """List what has begun and not succeeded, and every step that the run has yet to reach on any path."""
    order = {step.name: position for position, step in enumerate(outline.steps())}
    notices = {step.name for step in outline.steps() if step.notice}
    begun = [r for r in records if r.status not in _OVER and r.step not in notices]
    ahead = [Record.unclaimed(name) for name in _unreached(outline, {r.step for r in records})]
    return sorted([*begun, *ahead], key=lambda record: order.get(record.step, -1))


def _unreached(outline: Outline, seen: set[str]) -> list[str]:
    if outline.kind == "step":
        return [] if outline.name in seen else [outline.name]
    children = outline.children
    entered = [i for i, child in enumerate(children) if any(step.name in seen for step in child.steps())]
    if entered and outline.primitive in ("control", "guard"):
        children = [children[entered[-1]]]
    elif entered and outline.kind == "sequence":
        children = children[entered[-1] :]
    return [name for child in children for name in _unreached(child, seen)]


def mark_stuck(journal: Journal, failure: Failure) -> None:
    """Mark an unfinished run as stuck. It falls due at once, so the watchdog sends its letter if the caller cannot."""
    journal.save()
    header = journal.header
    while not header.stuck and not header.finished:
        now = journal.now()
        journal.update_header(header.replace(stuck=Stuck(failure=failure, at=now), check_at=now))
        header = journal.header


def send_once(journal: Journal, deployment: Deployment, send: Callable[[str], None]) -> None:
    """Send the letter of a stuck run, unless the header says that it has been sent, and then note that it has.

    Raises:
        Unfinished: The run has more records than there was time to read. Call this again.
    """
    halt_without_letter(journal)
    header, private = journal.header, deployment.at.private
    if not header.stuck or header.stuck.sent:
        return
    # Once the letter is out, an operator may do the work by hand, so nothing may be claimed from here on.
    records, outline = block_next_steps(journal), deployment.outline
    due = _due_in_large_run(journal, outline) if records is None else _due(header, records, outline)
    owed = b"[%b]" % b",".join(map(to_json, _entries(journal, due, outline, private)))
    if journal.header.episode != header.episode:
        return
    letter = DeadLetter(
        saga=journal.saga,
        run=header.short_id,
        episode=header.episode,
        at=moment(header.stuck.at),
        direction="back" if header.is_rolling_back or header.closed else "forward",
        failure=without_data(header.failure) if private else header.failure,
        stuck_on=(private and without_data(header.stuck.failure)) or header.stuck.failure,
        owed=from_json(owed) if len(owed) <= _LETTER_BYTES else [],
    )
    # SQS refuses some characters that JSON allows unescaped.
    body = to_json(letter, ensure_ascii=True)
    if max(len(body), len(owed)) > _LETTER_BYTES:
        key = f"{journal.object_prefix}owed-{journal.environment.token()}.json"
        journal.environment.store.put_blob(key, owed.decode())
        body = to_json(letter.model_copy(update={"owed": [], "owed_at": key}), ensure_ascii=True)
    send(body.decode())
    _note_as_sent(journal, header)


def halt_without_letter(journal: Journal) -> None:
    """Block the next steps of an abandoned run. Unless it was stuck before or since, it needs no letter."""
    header = journal.header
    if header.is_abandoned and header.stuck and not header.stuck.sent:
        block_next_steps(journal)
        if header.stuck.failure.error == signals.ABANDONED:
            _note_as_sent(journal, header)


def _note_as_sent(journal: Journal, header: Header) -> None:
    while (stuck := journal.header.stuck) and not stuck.sent and journal.header.episode == header.episode:
        journal.update_header(journal.header.replace(stuck=stuck.model_copy(update={"sent": True})))
