"""Client: how each `wait` and `receive` that a run has been through ended."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from stepsaga.journal.dead_letters import moment
from stepsaga.journal.decisions import Decisions
from stepsaga.journal.journal import Journal
from stepsaga.protocol.records import Record
from stepsaga.protocol.table_keys import positions
from stepsaga.protocol.wire import Outline


@dataclass(frozen=True)
class PastWait:
    """A `wait` or a `receive` that is over.

    Attributes:
        name: The word's name.
        index: The item's position in each enclosing `for_each`.
        ending: `signal` or `missed` for a `receive` that did or did not get its signal, `time` for a `wait` whose time
            was up, or `cut short` if the run stopped first.
        at: When the time was up. None for the other endings.
    """

    name: str
    index: tuple[int, ...]
    ending: Literal["signal", "missed", "time", "cut short"]
    at: datetime | None = None


def past_waits_of(journal: Journal, records: Sequence[Record], outline: Outline) -> Iterator[PastWait]:
    """Yield the waits that are over, in the saga's order."""
    if not any(node.signal or node.kind == "wait" for node in outline.walk()):
        return
    header, decisions = journal.header, Decisions(journal)
    has_stopped = bool(header.failure or header.stuck)
    went_on_until = _stopped_at(journal, records, outline) if has_stopped else header.ended_at or journal.now()
    for node, index in decisions.entered(outline):
        place, decision = (node.name, positions(index)), decisions.of(node.name, index)
        deadline = decisions.deadline_of(node, index) if node.signal else None
        if node.signal and decision == "0":
            yield PastWait(*place, "signal")
        elif deadline and (decision or deadline.failure):
            yield PastWait(*place, "missed", moment(int(deadline.value or 0)))
        elif node.kind == "wait" and decision and int(decision) <= went_on_until:
            yield PastWait(*place, "time", moment(max(int(decision), header.started_at)))
        elif (deadline or (node.kind == "wait" and decision)) and (has_stopped or header.closed):
            yield PastWait(*place, "cut short")


def _stopped_at(journal: Journal, records: Sequence[Record], outline: Outline) -> int:
    """Estimate when the run stopped going forward, which is not stored, by the first thing that it did afterwards."""
    header, afterwards = journal.header, {notice.name for notice in outline.notices}
    # A compensation that came before the last action belongs to an `attempt` that went on along another path.
    last_begun = max((record.started_at or 0 for record in records if record.step not in afterwards), default=0)
    times = [record.undone_at for record in records] + [header.ended_at, header.stuck.at if header.stuck else None]
    times += [remark["at"] for record in records for remark in record.remarks if remark["kind"] == "undo failed"]
    return min((time for time in times if time and time >= last_begun), default=journal.now())
