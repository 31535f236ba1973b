"""Pictures: one run as a self-contained page."""

import sys
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from stepsaga.client import Run
from stepsaga.pictures.events import Event, events_of
from stepsaga.pictures.graph_svg import as_svg
from stepsaga.pictures.narration import Narrator, chapters, debts, ending
from stepsaga.pictures.page_data import Pool, chapter, shown
from stepsaga.pictures.templating import render


def run_page(run: Run) -> str:
    """HTML with the graph, coloured by what happened, and a timeline that opens to each attempt's data."""
    narrator, pool = Narrator(run.outline, run.started_at.timestamp()), Pool()
    events = [_with_data(run, event) for event in events_of(run)]
    told = pool.add(tuple(chapter(heading, narrator, part) for heading, part in chapters(run, events)))
    values = {"Input": run.input} | ({} if run.output is None else {"Output": run.output})
    return render(
        "run.html",
        run=run,
        ending=ending(run),
        debts=debts(run),
        values={name: shown(value) for name, value in values.items()},
        graph=as_svg(run.outline, run),
        data=pool.packed(timeline=told),
    )


def _with_data(run: Run, event: Event) -> Event:
    values: dict[str, Any] = {}
    if event.timed:
        values["time"] = datetime.fromtimestamp(event.at, UTC).isoformat(" ", "milliseconds")
    if event.failed:
        values["error"] = event.text
    if event.state == "done" and "result" not in event.data:
        result = run.results.get(event.step)
        for position in event.index:
            result = result[position] if result and position < len(result) else None
        values |= {} if result is None else {"result": result}
    # Every item of a loop may have been given the same large input.
    return replace(event, data={name: sys.intern(shown(value)) for name, value in (values | event.data).items()})
