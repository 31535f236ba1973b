"""Pictures: draws a saga's graph as SVG."""

from collections.abc import Mapping

from stepsaga.client import Run
from stepsaga.pictures.call_states import CallId, CallState, call_states
from stepsaga.pictures.drawn_outline import as_drawn
from stepsaga.pictures.graph_layout import Block, Layout
from stepsaga.pictures.graph_shapes import shapes_of
from stepsaga.pictures.labels import counted
from stepsaga.pictures.standing import headline
from stepsaga.pictures.templating import render
from stepsaga.protocol.wire import Outline


def as_svg(outline: Outline, run: Run | None = None) -> str:
    """Draw a saga as one SVG document that suits both light and dark screens.

    Args:
        outline: The saga's structure, from `run.outline` or `compile_saga(saga).deployment.outline`.
        run: A run of that saga. If it is given, each action and compensation shows what became of it.
    """
    states = None if run is None else call_states(run)
    caption = f"A saga of {counted(len(outline.steps()), 'step')}" if run is None else headline(run)
    return _render(Layout(states).sequence(as_drawn(outline)), caption)


def _render(graph: Block, caption: str) -> str:
    return render("graph.svg", graph=graph, shapes="\n".join([*shapes_of(graph), ""]), caption=caption)


def graphs_for_page(outline: Outline, states: Mapping[CallId, CallState], caption: str) -> dict[str, str]:
    """Draw the graph in both of its layouts. A page's script shows the wide one if that fits.

    Args:
        outline: The saga's structure.
        states: The state of each call, where a missing call has not run.
        caption: What a screen reader says for the picture.
    """
    drawn = as_drawn(outline)
    wide, narrow = Layout(states).sequence(drawn), Layout(states, narrow=True).sequence(drawn)
    return {"wide": _render(wide, caption), "narrow": _render(narrow, caption)}
