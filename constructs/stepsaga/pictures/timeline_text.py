"""Pictures: a run's timeline as terminal text."""

from stepsaga.client import Run
from stepsaga.pictures.events import events_of
from stepsaga.pictures.narration import Narrator, chapters, debts, ending
from stepsaga.pictures.wording import SIGNS, plain


def timeline(run: Run) -> str:
    """Each attempt with its time, the rollback, the ending and what is still owed. Long series are folded."""
    narrator = Narrator(run.outline, run.started_at.timestamp())
    told = [(heading, narrator.lines(events)) for heading, events in chapters(run, events_of(run))]
    every = [line for _, lines in told for line in lines]
    times = max((len(line.time) for line in every), default=0)
    subjects = max((len(line.subject) for line in every), default=0)

    text = [plain(f"{run.saga} {run.key}: {run.status}"), f"Started {run.started_at:%Y-%m-%d %H:%M:%S} UTC"]
    for heading, lines in told:
        if heading and lines:
            text.append(heading)
        text += [f"  {li.time:>{times}}  {SIGNS[li.state]} {li.subject:<{subjects}}  {li.text}" for li in lines]
    text += ending(run)
    if owed := debts(run):
        width = max(len(subject) for subject, _ in owed)
        text += ["Still owed", *(f"  {SIGNS['owed']} {subject:<{width}}  {what}" for subject, what in owed)]
    return "\n".join(text)
