"""Doctor: what an assumption is, and the three ways in which a test of one can end."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from stepsaga.doctor.probes import Probes

Judgment = tuple[bool, str]
"""Whether the assumption held, and what was seen."""


class Verdict(StrEnum):
    """The result of testing one assumption."""

    HELD = "held"
    DID_NOT_HOLD = "did not hold"
    NOT_TESTED = "could not be tested here"


@dataclass(frozen=True)
class Assumption:
    """Something that stepsaga takes to be true of AWS.

    Args:
        name: A short name, by which docs/evidence.md lists it and scripts find it.
        statement: What is assumed.
        promise: What rests on it. The numbers are those of the promises in docs/guarantees.md.
        test: Tries it out. It raises Inconclusive, or an error of the SDK, if it learns nothing either way.
    """

    name: str
    statement: str
    promise: str
    test: Callable[[Probes], Judgment]


@dataclass(frozen=True)
class Finding:
    """One row of the report.

    Args:
        name: The assumption's name.
        assumption: Its statement.
        promise: What rests on it.
        verdict: Whether it held.
        seen: What was observed, or why nothing could be.
    """

    name: str
    assumption: str
    promise: str
    verdict: Verdict
    seen: str
