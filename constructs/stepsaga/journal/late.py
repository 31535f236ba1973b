"""Journal: the notes of late successes, by which a run finds what it owes again without reading all its records.

A late success that makes a step owed stores a numbered note with the name of its record, in the same transaction. The
header's `lates` counts the notes, and its `owing` says how many of the last may still be owed. An older release writes
no note and sets `owing` to true. Every record is then read, until the run closes.
"""

from collections.abc import Sequence

from stepsaga.journal.journal import Journal
from stepsaga.protocol.records import Header, Record, Stored, ValueItem
from stepsaga.protocol.table_keys import record_name


def _note_name(number: int) -> str:
    return f"late#{number}"


def owing_one_more(header: Header) -> Header:
    """Return the header of a run that a late success has made owe a step."""
    owing = header.owing if header.owing is True else header.owing + 1
    return header.replace(owing=owing, lates=header.lates + 1, needs_lock=header.needs_lock or header.finished)


def note_for(journal: Journal, header: Header, record: Record) -> dict[str, Stored]:
    """Return the note to store with `record` and `header`, if that header counts one more than the journal's."""
    if header.lates == journal.header.lates:
        return {}
    return {_note_name(header.lates): ValueItem(value=f"{journal.stored_name(record.step)}#{record.index}")}


def owes_only_noted(header: Header) -> bool:
    """Return whether no step is running, and every step that the run owes has a note."""
    return (header.closed or header.only_late) and header.owing is not True


def noted_records(journal: Journal) -> list[Record]:
    """Read the records of the late successes that may still be owed, oldest first."""
    header = journal.header
    if header.owing is True or not header.owing:
        return []
    numbers = range(header.lates - header.owing + 1, header.lates + 1)
    places = [(note.value or "").partition("#") for note in journal.read(ValueItem, *map(_note_name, numbers)) if note]
    names = [record_name(journal.current_name(step), index) for step, _, index in places]
    return [record for record in journal.read(Record, *names) if record]


def narrow(journal: Journal, owed: Sequence[Record]) -> None:
    """Save later reads, if all that is `owed` has a note. The caller has seen that nothing else is owed or running."""
    seen, names = journal.header, {record.name for record in owed}
    noted = [record.name for record in noted_records(journal)]
    if not names.issubset(noted):
        return
    settled = seen.lates - len(noted) + next(i for i, name in enumerate(noted) if name in names)
    while (header := journal.header).owing and header.owing is not True and header.state == seen.state:
        owing = min(header.owing, header.lates - settled)
        if owes_only_noted(header) and owing == header.owing:
            return
        journal.update_header(header.replace(owing=owing, only_late=True))
