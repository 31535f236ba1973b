"""Pictures: a saga's graph as SVG."""

from collections.abc import Mapping

from stepsaga.client import Run
from stepsaga.pictures.call_states import Call, Mark, marks_of
from stepsaga.pictures.graph_layout import Layout
from stepsaga.pictures.templating import render
from stepsaga.pictures.wording import counted, plain
from stepsaga.protocol.wire import Outline


def as_svg(outline: Outline, run: Run | None = None) -> str:
    """One file for light and dark screens. Given a run, each call says what became of it."""
    if run is None:
        return drawn(outline, None, f"A saga of {counted(len(outline.steps()), 'step')}")
    return drawn(outline, marks_of(run), plain(f"{run.saga} {run.key}: {run.status}"))


def drawn(outline: Outline, marks: Mapping[Call, Mark] | None, caption: str) -> str:
    return render("graph.svg", graph=Layout(marks).sequence(outline), caption=caption)
