"""Pictures: prints a run's timeline as terminal text."""

from itertools import islice

from stepsaga.client import Run
from stepsaga.pictures.events import events_of
from stepsaga.pictures.labels import SIGNS, plain
from stepsaga.pictures.narration import Narrator, describe_ending, describe_owed, split_at_rollback
from stepsaga.tables import table_lines


def timeline(run: Run) -> str:
    """Describe a run for the terminal: each attempt with its time, the rollback, the ending and what is still owed.

    A long series of similar attempts is folded into one line.

    Args:
        run: The run, from `LocalRunner.run` or `SagaClient.status`.
    """
    narrator = Narrator(run.outline, run.started_at.timestamp())
    sections = [(heading, narrator.lines(events)) for heading, events in split_at_rollback(run, events_of(run))]
    # The sections are laid out as one table, so that their columns line up.
    cells = [(line.time, f"{SIGNS[line.state]} {line.subject}", line.text) for _, lines in sections for line in lines]
    rows = iter(table_lines(cells, right=[0]))

    text = [plain(f"{run.saga} {run.key}: {run.status}"), f"Started {run.started_at:%Y-%m-%d %H:%M:%S} UTC"]
    for heading, lines in sections:
        if heading and lines:
            text.append(heading)
        text += [f"  {row}" for row in islice(rows, len(lines))]
    text += describe_ending(run)
    if owed := describe_owed(run):
        text += ["Still owed", *table_lines([(f"  {SIGNS['owed']} {subject}", what) for subject, what in owed])]
    return "\n".join(text)
