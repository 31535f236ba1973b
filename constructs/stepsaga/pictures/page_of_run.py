"""Pictures: renders one run as a self-contained HTML page."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from stepsaga.client import Run
from stepsaga.pictures.call_states import call_states
from stepsaga.pictures.events import Event
from stepsaga.pictures.graph_svg import graphs_for_page
from stepsaga.pictures.hints import Command, hints_for
from stepsaga.pictures.narration import Narrator
from stepsaga.pictures.page_data import Pool, format_value, timeline_section
from stepsaga.pictures.standing import describe_ending, describe_start, headline, owed_steps
from stepsaga.pictures.story import story_of
from stepsaga.pictures.templating import render


def run_page(run: Run, command: Command | None = None, links: Sequence[tuple[str, str]] = ()) -> str:
    """Return an HTML page with what to do next, the saga's graph, coloured by what happened, and a timeline.

    The page holds the run's input, results and error messages, so share it only as you would share that data.

    Args:
        run: The run, from `LocalRunner.run` or `SagaClient.status`.
        command: Writes the suggested commands, given a verb, its arguments and `options=`. By default they find the
            saga by its name alone.
        links: The label and the URL of each link to show, such as one to the run's logs.
    """
    return render("run.html", **run_page_values(run, command, links))


def run_page_values(run: Run, command: Command | None, links: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """Return what `run.html`, or a template that extends it, is filled in with. The arguments are `run_page`'s."""
    narrator, pool = Narrator(run.outline, run.started_at.timestamp()), Pool()
    parts = [(heading, [_with_data(run, event) for event in events]) for heading, events in story_of(run)]
    sections = pool.add(tuple(timeline_section(heading, narrator, events) for heading, events in parts))
    values = {"Input": run.input} | ({} if run.shown_output is None else {"Output": run.shown_output})
    values |= {"Metadata": run.metadata} if run.metadata else {}
    title = headline(run)
    return {
        "run": run,
        "headline": title,
        "started": describe_start(run),
        "ending": describe_ending(run),
        "hints": hints_for(run, command),
        "links": links,
        "owed": owed_steps(run),
        "values": {name: format_value(value) for name, value in values.items()},
        "graphs": graphs_for_page(run.outline, call_states(run), title),
        "data": pool.packed(timeline=sections),
    }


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
