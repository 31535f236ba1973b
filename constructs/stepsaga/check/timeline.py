"""Check: a scenario's attempts as plain data, and as a few lines to read."""

import math
from collections.abc import Iterable
from itertools import groupby

from stepsaga.asl import TaskError
from stepsaga.check.observation import brief
from stepsaga.check.report import Seen
from stepsaga.check.subject import Subject
from stepsaga.local.faults import Crash
from stepsaga.local.trace import Attempt

_MOST_LINES = 24


def seen(attempt: Attempt, began: float, subject: Subject) -> Seen:
    error = attempt.error
    text = error and (error.error if isinstance(error, Crash | TaskError) else f"{type(error).__name__}: {error}"[:200])
    return Seen(
        attempt.step,
        attempt.index,
        attempt.role,
        attempt.call,
        round(attempt.started - began, 3),
        round((attempt.ended or attempt.started) - began, 3),
        attempt.ran,
        None if attempt.result is None else brief(attempt.result),
        text or None,
        attempt.fault if isinstance(attempt.fault, str) else None,
        error is not None and subject.steps[attempt.step].is_rejection(error),
    )


def lines(attempts: Iterable[Seen], moments: Iterable[tuple[float, str]]) -> tuple[str, ...]:
    entries = sorted([*moments, *((attempt.ended, _text(attempt)) for attempt in attempts)], key=lambda entry: entry[0])
    shown = []
    for text, group in groupby(entries, key=lambda entry: entry[1]):
        times = [at for at, _ in group]
        when = f"{times[0]:9.2f} s" if times[0] < math.inf else " " * 11
        shown.append(f"{when}  {text}" + (f" ({len(times)} times)" if len(times) > 1 else ""))
    if len(shown) > _MOST_LINES:
        half = _MOST_LINES // 2
        shown[half:-half] = [f"{'':13}... {len(shown) - 2 * half} more"]
    return tuple(shown)


def _text(attempt: Seen) -> str:
    who = {"action": "", "compensation": "undo ", "probe": "probe "}[attempt.role] + attempt.label
    if attempt.error is None:
        outcome = "" if not attempt.ran else "ran" if attempt.result is None else f"returned {attempt.result}"
    elif attempt.fault:
        outcome = "ran" if attempt.ran else "did not run"
    else:
        outcome = f"raised {attempt.error}"
    text = " ".join(filter(None, [who, outcome, attempt.fault and f"<- {attempt.fault}"]))
    return text if text.isprintable() else repr(text)[1:-1]
