"""Pictures: a saga's graph as terminal text."""

from collections.abc import Iterator
from itertools import zip_longest

from stepsaga.client import Run
from stepsaga.pictures.call_states import NOT_RUN, marks_of
from stepsaga.pictures.wording import branches, plain, title, traits
from stepsaga.protocol.wire import Outline


def as_text(outline: Outline, run: Run | None = None) -> str:
    """A line for each step, with its compensation beside it and, given a run, what became of both."""
    marks = marks_of(run) if run else None
    rows = []
    for text, step in _rows(outline.children, "", top=True):
        row = [text]
        if step:
            if marks is not None:
                row.append(str(marks.get((step.name, "action"), NOT_RUN)))
            undone = marks.get((step.name, "compensation")) if marks else None
            undo = plain(f"undo: {step.compensation}") if step.compensation else ""
            notes = f"[{'; '.join(traits(step))}]" if traits(step) else ""
            row.append("  ".join(filter(None, [undo, undone and str(undone), notes])))
        rows.append(row)
    widths = [max(map(len, column)) for column in zip_longest(*(row[:-1] for row in rows), fillvalue="")]
    return "\n".join("  ".join([*map(str.ljust, row[:-1], widths), row[-1]]).rstrip() for row in rows)


def _rows(nodes: list[Outline], indent: str, top: bool = False) -> Iterator[tuple[str, Outline | None]]:
    for place, node in enumerate(nodes, 1):
        twig, below = ("", "") if top else ("└─ ", "   ") if place == len(nodes) else ("├─ ", "│  ")
        name = node.label if node.kind == "sequence" else title(node)
        yield f"{indent}{twig}{name}", node if node.kind == "step" else None
        yield from _rows(node.children if node.kind == "sequence" else _inside(node), indent + below)


def _inside(word: Outline) -> list[Outline]:
    """A sequence gets a line of its own only where that tells the reader something."""
    found = []
    for number, (label, sequence) in enumerate(branches(word), 1):
        if word.kind == "parallel" and len(sequence.children) > 1:
            label = f"branch {number}"
        if not label:
            found += sequence.children
        elif sequence.children or word.kind == "attempt":
            found.append(sequence.model_copy(update={"label": label}))
    return found
