"""Pictures: a check's report as a self-contained page."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from stepsaga.pictures.call_states import NOT_RUN, summed
from stepsaga.pictures.events import Event, Instance
from stepsaga.pictures.fault_grid import grids_of
from stepsaga.pictures.graph_svg import drawn
from stepsaga.pictures.narration import Narrator
from stepsaga.pictures.page_data import Pool, Tree, chapter
from stepsaga.pictures.templating import render
from stepsaga.pictures.wording import State, plain
from stepsaga.protocol.wire import Outline

if TYPE_CHECKING:
    from stepsaga.check.report import Report, Result, Seen

_ENDINGS = {"violation": "✗", "stuck": "!", "compensated": "↩", "completed": "✓"}


def check_page(report: Report, outline: Outline) -> str:
    """HTML with the violations, and a grid of steps by faults in which each cell opens its scenarios."""
    narrator, pool = Narrator(outline, 0), Pool()
    return render(
        "check.html",
        report=report,
        grids=grids_of(report.results, outline),
        numbers={result.id: number for number, result in enumerate(report.results)},
        endings=_ENDINGS,
        graph=drawn(outline, {}, f"The steps of {report.saga}"),
        data=pool.packed(
            scenarios=[pool.add(_scenario(result, narrator)) for result in report.results], unmarked=str(NOT_RUN)
        ),
    )


def _scenario(result: Result, narrator: Narrator) -> Tree:
    events = sorted(map(_event, result.attempts), key=lambda event: round(event.at, 3))
    broken = result.violation
    violation = (f"{broken.rule}: {broken.message}", broken.meaning, broken.reproduce) if broken else ()
    ending = f"The run ended {result.status}."
    if result.healed:
        ending += f" Healed and resumed, it ended {result.healed}."
    name = f"{_ENDINGS.get('violation' if broken else result.status, '?')} {result.id}"
    return plain(name), ending, tuple(map(plain, violation)), _marks(events), (chapter("", narrator, events),)


def _event(seen: Seen) -> Event:
    state: State
    if seen.error is not None:
        state = "rejected" if seen.rejected else "failed"
    elif seen.ran and seen.role != "probe":
        state = "compensated" if seen.role == "compensation" else "done"
    else:
        state = "note"
    data = {"function that ran": plain(seen.call)} if seen.ran else {}
    data |= {} if seen.result is None else {"result": plain(seen.result)}
    took = seen.ended - seen.started
    return Event(
        seen.ended, seen.step, seen.index, seen.role, state, seen.error or "", seen.fault or "", took, data=data
    )


def _marks(events: list[Event]) -> Tree:
    """By each call's last attempt, since a sweep watches the user's functions and not the journal."""
    states: dict[Instance, State] = {}
    tries: Counter[Instance] = Counter()
    for event in events:
        if event.state != "note" and event.role != "probe":
            states[event.instance] = event.state
            tries[event.instance] += 1
    marks = summed((instance, state, tries[instance]) for instance, state in states.items())
    return tuple((f"{step} {role}", mark.state, str(mark)) for (step, role), mark in marks.items())
