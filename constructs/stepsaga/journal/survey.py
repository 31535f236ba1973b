"""Journal: reading a run that may have more records than one invocation has the memory or the time for.

25,000 items of three steps with 7 KB results are 500 MB. A projection would not help: DynamoDB bills, pages and
throttles a query by the size of the whole items. So a survey reads a page at a time and keeps a few bytes of each item
that matters. When its time is up it stores its place, and a later invocation goes on from there.

Its first pages may then be minutes old. That is as safe as any query, which is no snapshot either, as long as the run
has stayed in the same state. A place that was stored in another state is not used.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pydantic_core import from_json, to_json

from stepsaga.journal.journal import PAGE, Journal
from stepsaga.protocol.records import Header, Record, ValueItem
from stepsaga.protocol.store import Item, Unavailable
from stepsaga.protocol.table_keys import record_name

SUMMARY = "summary"
"""The version of a summary. No stored item has it, so a summary cannot be written in the place of its record."""
_RECORDS = "step#"
_KEPT_FIELDS = ("step", "status", "rank", "late", "irreversible", "attempts")
# Once a run is known to be large, a page is likely to end among a loop's records, which are of no use.
_SHORT_PAGE = 10
_BATCH = 100

Groups = dict[str, list[str]]
"""The loop positions of the items that a survey has kept, by what it has kept of them."""


class Unfinished(Exception):
    """A survey has used up its time, and has stored its place."""


def state_of(header: Header) -> list[Any]:
    """Return what must stay the same for the pages of one survey to belong together."""
    # An older client does not note which record its late success has changed. See `journal.late`.
    unnoted = header.v if header.owing is True else None
    return [header.state, header.status, header.episode, header.definition, unnoted]


def survey(
    journal: Journal, purpose: str, prefixes: Sequence[str], group: Callable[[Item], str | None], keep: bool = False
) -> Groups:
    """Read every item whose sort key starts with one of some prefixes.

    Args:
        journal: The run's journal.
        purpose: The name under which the place is stored. Every survey with that name must ask the same question.
        prefixes: The prefixes, of records or of decisions.
        group: Returns the little that is to be kept of an item, or None for nothing.
        keep: Whether to store the answer, and give it again for as long as the run stays in its state.

    Raises:
        Unfinished: `journal.reading_time` has passed. Call this again.
    """
    until, stored = journal.now() + journal.reading_time, _StoredPlace(journal, purpose)
    place = (keep and stored.load()) or {"prefix": 0, "after": "", "groups": {}}
    is_answered = place["prefix"] == len(prefixes)
    while place["prefix"] < len(prefixes):
        try:
            items, after = journal.page(prefixes[place["prefix"]], place["after"], PAGE)
        except Unavailable:
            # A long query is throttled by the partition's 3,000 read units a second.
            if stored.is_loaded:
                stored.save(place)
            raise
        for name, item in items.items():
            if (kept := group(item)) is not None:
                place["groups"].setdefault(kept, []).append(name.split("#", 2)[2])
        place["prefix"], place["after"] = place["prefix"] + (not after), after
        # Most runs fit a page, and never pay for the read of a place.
        if after and not stored.is_loaded:
            place = stored.load() or place
        elif after and journal.now() >= until:
            stored.save(place)
            raise Unfinished
    if not is_answered and (keep or stored.is_in_use):
        stored.save(place if keep else None)
    groups: Groups = place["groups"]
    return groups


class _StoredPlace:
    """The item that holds how far a survey has come. Each version is true by itself, so a write to it may be lost."""

    def __init__(self, journal: Journal, purpose: str) -> None:
        self._journal = journal
        self._name = f"survey#{purpose}"
        self._state = state_of(journal.header)
        self._item = ValueItem()
        self.is_loaded = False

    @property
    def is_in_use(self) -> bool:
        return self._item.value is not None

    def load(self) -> dict[str, Any] | None:
        self._item, self.is_loaded = self._journal.read(ValueItem, self._name)[0] or ValueItem(), True
        state, place = from_json(self._journal.fetch(self._item.value)) if self._item.value else (None, None)
        return place if state == self._state else None

    def save(self, place: dict[str, Any] | None) -> None:
        value = self._journal.offload(to_json([self._state, place]).decode(), any_size=True) if place else None
        self._journal.try_write({self._name: self._item.replace(value=value)})


class Summaries:
    """Records as a survey has kept them, with only their status, rank, lease and flags, and with `others` after them.

    They are built as they are iterated over, since 100,000 of them would fill a small function's memory.
    """

    def __init__(self, groups: Groups) -> None:
        self._groups = groups
        self.others: Sequence[Record] = ()

    def __iter__(self) -> Iterator[Record]:
        for kept, indexes in self._groups.items():
            fields = {**from_json(kept), "v": SUMMARY}
            yield from (Record(**fields, index=index) for index in indexes)
        yield from self.others


def summaries(
    journal: Journal,
    purpose: str,
    is_wanted: Callable[[Record], object],
    steps: Sequence[str] | None = None,
    index: str = "",
    keep: bool = False,
) -> Summaries:
    """Survey the run's records, or those of some `steps` within the loop position `index`, and keep those wanted."""
    now = journal.now()

    def group(item: Item) -> str | None:
        if not is_wanted(record := Record.parse(item)):
            return None
        kept = {name: item[name] for name in _KEPT_FIELDS if name in item}
        return to_json({**kept, "lease": record.lease} if record.lease > now else kept).decode()

    prefixes = [_RECORDS] if steps is None else [record_name(step, index) for step in steps]
    return Summaries(survey(journal, f"{purpose}#{index}", prefixes, group, keep))


def in_full(journal: Journal, records: Sequence[Record]) -> Iterator[Record]:
    """Read the records behind some summaries, a batch at a time."""
    for start in range(0, len(records), _BATCH):
        batch = records[start : start + _BATCH]
        found = journal.read(Record, *(record.name for record in batch))
        yield from (stored or record for stored, record in zip(found, batch, strict=True))


def records_outside_loops(journal: Journal) -> tuple[list[Record], bool]:
    """Return at least the records that are in no loop, and whether that is every record of the run."""
    records: list[Record] = []
    limit, after = PAGE, ""
    while True:
        items, after = journal.page(_RECORDS, after, limit)
        records += map(Record.parse, items.values())
        if not after:
            return records, limit == PAGE
        # "$" sorts just after the "#" that ends a step's name, so the next page begins with another step.
        limit, after = _SHORT_PAGE, f"{_RECORDS}{after.split('#')[1]}$"
