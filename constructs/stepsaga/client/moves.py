"""Client: moving a stuck run to another version of its saga, if everything in its journal keeps its meaning there.

The check needs only the journal and the outlines that definitions carry, so it works without the saga's code.
"""

from collections import Counter

from stepsaga.client.comparison import Comparison, named_nodes
from stepsaga.journal.backward import is_owed
from stepsaga.journal.journal import Journal
from stepsaga.journal.renames import Translation
from stepsaga.protocol.records import Header, ValueItem
from stepsaga.protocol.sources import renamed
from stepsaga.protocol.table_keys import finished_mark
from stepsaga.protocol.wire import Deployment, Outline, kept_name

_REMEMBERED_MOVES = 5


class Move:
    """The move of one run to another version.

    Args:
        journal: The run's journal.
        own: The version that the run is on, or None if that is deleted.
        target: The version to move it to.
    """

    def __init__(self, journal: Journal, own: Deployment | None, target: Deployment) -> None:
        self._journal, self._own, self._target = journal, own, target
        self._records = {record.name: record for record in journal.records() if not record.is_placeholder}
        self._marks = journal.query(ValueItem, "mark#")
        known = {name.split("#")[1] for name in (*self._records, *self._marks)}
        known |= {node.name for node in named_nodes(own.outline)} if own else set()
        self._names: dict[str, str] = {}
        """For each name in the target, what the run calls that step or word now."""
        for node in named_nodes(target.outline):
            candidates = [journal.current_name(journal.stored_name(name)) for name in (node.name, *node.earlier_names)]
            self._names[node.name] = next((name for name in candidates if name in known), candidates[0])

    def obstacles(self) -> list[str]:
        """List the differences that forbid the move."""
        header, target = self._journal.header, self._target
        if target.is_from_newer_release or (self._own and self._own.is_from_newer_release):
            return ["a newer release of stepsaga compiled one of the two versions; upgrade stepsaga to compare them"]
        is_forward = not header.is_rolling_back and not header.closed
        if not is_forward and not any(is_owed(header, record) for record in self._records.values()):
            return []
        found = [
            f"two of its steps would share the record of {name}; rename one"
            for name, uses in Counter(self._names.values()).items()
            if uses > 1
        ]
        if target.version < 2 and (header.salted or any(name != stored for name, stored in self._renames())):
            found.append("it was built by stepsaga 0.1.0, which would give the run other idempotency keys")
        found += self._compared_with(target.replace(outline=_renamed(target.outline, Translation(self._stored_as))))
        # What the run's own version would be blamed for too, such as an inexact schema, is no difference.
        usual = set(self._compared_with(self._own)) if self._own else set()
        return [difference for difference in dict.fromkeys(found) if difference not in usual]

    def _compared_with(self, version: Deployment) -> list[str]:
        return Comparison(self._journal, self._records, self._marks, self._own, version).differences()

    @property
    def _stored_as(self) -> dict[str, str]:
        """For each name under which the target stores items, the name under which the run finds them now."""
        nodes = named_nodes(self._target.outline)
        return {
            name: current
            for node in nodes
            for name, current in zip(_words(node, node.name), _words(node, self._names[node.name]), strict=True)
        }

    def _renames(self) -> list[list[str]]:
        pairs = [list(pair) for pair in self._journal.header.renames]
        for name, current in self._stored_as.items():
            if name != current:
                pairs = [*(pair for pair in pairs if pair[0] != name), [name, self._journal.stored_name(current)]]
        return pairs

    def header(self, is_taken_back: bool) -> Header:
        """Return the header that pins the run to exactly the version that was checked.

        Args:
            is_taken_back: The move returns the run to the version that it was last moved from.
        """
        header = self._journal.header
        in_target = Translation({current: name for name, current in self._names.items()})
        header = header.replace(renames=self._renames(), pivot=header.pivot and in_target.item_name(header.pivot))
        if header.definition is None:
            return header  # Its first execution pins it, and applies what only a definition knows.
        earlier = header.moved_from[:-1] if is_taken_back else [*header.moved_from, header.definition]
        return header.replace(
            definition=self._target.at.definition,
            repinned=True,
            moved_from=earlier[-_REMEMBERED_MOVES:],
            # The target may lock another entity, and a run that is rolling back would not otherwise take its lock.
            needs_lock=self._target.at.has_lock,
        )


def _words(node: Outline, name: str) -> list[str]:
    """List the names under which a step or a word stores items, if it is called `name`."""
    kept = [kept_name(prefix, name) for prefix in node.kept_prefixes]
    return [name, *kept, *([finished_mark(name)] if node.primitive == "loop" else [])]


def _renamed(node: Outline, names: Translation) -> Outline:
    """Return an outline with other names, in its conditions and its loops' items too."""
    return node.replace(
        name=names.word(node.name),
        condition=renamed(node.condition, names.word),
        items=renamed(node.items, names.word),
        children=[_renamed(child, names) for child in node.children],
    )
