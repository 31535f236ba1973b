"""Pictures: renders one run as a self-contained HTML page."""

import sys
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from stepsaga.client import Run
from stepsaga.pictures.events import Event, events_of
from stepsaga.pictures.graph_svg import as_svg
from stepsaga.pictures.narration import Narrator, describe_ending, describe_owed, split_at_rollback
from stepsaga.pictures.page_data import Pool, format_value, timeline_section
from stepsaga.pictures.templating import render


def run_page(run: Run) -> str:
    """Return an HTML page with the saga's graph, coloured by what happened, and a timeline of the attempts.

    The page holds the run's input, results and error messages, so share it only as you would share that data.

    Args:
        run: The run, from `LocalRunner.run` or `SagaClient.status`.
    """
    narrator, pool = Narrator(run.outline, run.started_at.timestamp()), Pool()
    events = [_with_data(run, event) for event in events_of(run)]
    sections = pool.add(
        tuple(timeline_section(heading, narrator, part) for heading, part in split_at_rollback(run, events))
    )
    values = {"Input": run.input} | ({} if run.shown_output is None else {"Output": run.shown_output})
    return render(
        "run.html",
        run=run,
        ending=describe_ending(run),
        owed=describe_owed(run),
        values={name: format_value(value) for name, value in values.items()},
        graph=as_svg(run.outline, run),
        data=pool.packed(timeline=sections),
    )


def _with_data(run: Run, event: Event) -> Event:
    """Add the details that appear when the event's line is opened, and format all of them as text."""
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
    # Every item of a loop may have been given the same large input. Interning keeps one copy of its text in memory.
    return replace(event, data={name: sys.intern(format_value(value)) for name, value in (values | event.data).items()})
