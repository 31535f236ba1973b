"""Pictures: builds the data that is embedded in an HTML page, from which the page's script draws timelines."""

import base64
import gzip
import json
from collections.abc import Sequence
from typing import Any

from pydantic_core import to_json

from stepsaga.pictures.events import Event
from stepsaga.pictures.labels import SIGNS, plain
from stepsaga.pictures.narration import Line, Narrator

_LONGEST_VALUE = 20_000

Tree = str | tuple["Tree", ...]


class Pool:
    """Stores nested tuples of text so that each distinct text or tuple is kept once.

    This keeps a page small, because scenarios share most of their lines and a loop's items share most arguments.
    """

    def __init__(self) -> None:
        self._numbers: dict[Tree, int] = {}
        self._entries: list[str | list[int]] = []

    def add(self, tree: Tree) -> int:
        """Store the tree, and return the number under which the page's script finds it."""
        number = self._numbers.get(tree)
        if number is None:
            self._entries.append(tree if isinstance(tree, str) else list(map(self.add, tree)))
            number = self._numbers[tree] = len(self._entries) - 1
        return number

    def packed(self, **roots: Any) -> str:
        """Return the pool and the named `roots` as gzipped JSON in base64.

        Base64 has no character that could end the `<script>` element that holds it.
        """
        text = json.dumps({"pool": self._entries, **roots}, separators=(",", ":"))
        return base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()


def format_value(value: Any) -> str:
    """Format an input, argument or result as escaped text, and cut it if it is very long."""
    try:
        text = value if isinstance(value, str) else to_json(value, indent=2, fallback=repr).decode()
    except ValueError:  # The run may have failed because this value is not JSON, and the page must still show it.
        text = repr(value)
    shown, rest = "\n".join(map(plain, text[:_LONGEST_VALUE].split("\n"))), len(text) - _LONGEST_VALUE
    return f"{shown}\n… and {rest:,} more characters" if rest > 0 else shown


def timeline_section(heading: str, narrator: Narrator, events: Sequence[Event]) -> Tree:
    """Return one section of a timeline in the shape that `timeline.js` reads.

    The times are stored apart from the lines. Without their times many more lines are equal, and are pooled.
    """

    def row(line: Line) -> Tree:
        first = line.events[0]
        parts = [narrator.line([event]) for event in line.events] if len(line.events) > 1 else []
        data = () if parts else tuple(first.data.items())
        steps = tuple(dict.fromkeys(step for event in line.events for step in (event.step, *event.also_at)))
        return line.state, SIGNS[line.state], line.subject, line.text, steps, first.role, data, rows(parts)

    def rows(lines: list[Line]) -> Tree:
        return tuple(line.time for line in lines), tuple(map(row, lines))

    return heading, rows(narrator.lines(events))
