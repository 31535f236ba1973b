"""Check: works out how much of a difference is due to steps whose effects stay, such as a `no_undo` step.

Such a step excuses only what it was seen to do itself. If it adds 1 to a total, a total that is off by 501 is still
wrong.
"""

from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from typing import Any

from stepsaga.check.observation import ABSENT, Changes, Observation, Part, changes_between, member_at, parts_of

# Observations round each float to 8 decimal places, and those errors add up in a sum of several changes.
_FLOAT_ERROR = Fraction(5, 10**8)


def undone(calls: list[Changes]) -> list[Changes]:
    """Return the changes that would take these back."""
    return [{part: (after, before) for part, (before, after) in call.items()} for call in reversed(calls)]


def unexplained(expected: Observation, found: Observation, kept: list[Changes]) -> tuple[list[Part], Observation]:
    """Return the parts that differ by more than the kept changes, and what the observation should have been.

    Args:
        expected: What the run would leave if every abandoned step were undone.
        found: What it left.
        kept: What each call changed whose effect stays, in order.
    """
    due = dict(expected)
    for call in kept:
        for part, (before, after) in call.items():
            due[part] = _applied(due.get(part, ABSENT), before, after)
    differing = changes_between(expected, found)
    parts = [part for part, (_, value) in differing.items() if not _agree(due.get(part, ABSENT), value)]
    # A kept step may change one field of a row while another step's change to that row is in place.
    for collection in {part[:-1] for part in parts if member_at(part)}:
        own = _by_field(kept, collection)
        if own and _by_field([differing], collection) == own:
            parts = [part for part in parts if not (member_at(part) and part[:-1] == collection)]
    due = {part: value for part, value in due.items() if value is not ABSENT}
    return parts, {part: max(value, 0) if member_at(part) else value for part, value in due.items()}


def _is_amount(value: Any) -> bool:
    is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
    return value is ABSENT or (is_number and Decimal(value).is_finite())


def _amount(value: Any) -> Fraction:
    return Fraction(0 if value is ABSENT else str(value))


def _applied(value: Any, before: Any, after: Any) -> Any:
    """Return what a call that changed `before` into `after` would have made of `value`."""
    if value == before:
        return after
    if all(map(_is_amount, (value, before, after))):
        total = _amount(value) + _amount(after) - _amount(before)
        if any(isinstance(each, Decimal) for each in (value, before, after)):
            return Decimal(total.numerator) / total.denominator
        return int(total) if total.denominator == 1 else parts_of(float(total))[()]
    if all(isinstance(each, str) for each in (value, before, after)) and after.startswith(before):
        return value + after.removeprefix(before)
    return after


def _agree(due: Any, found: Any) -> bool:
    if _is_amount(due) and _is_amount(found) and (due is not ABSENT or found is ABSENT):
        error = _FLOAT_ERROR if isinstance(due, float) or isinstance(found, float) else 0
        return abs(_amount(due) - _amount(found)) <= error
    return bool(due == found)


def _by_field(calls: Iterable[Changes], collection: Part) -> dict[tuple[Part, Any], float]:
    """Sum up changes to a list or a set: the total of each field that is a number, and counts of all other values."""
    totals: Counter[tuple[Part, Any]] = Counter()
    for call in calls:
        for part, (before, after) in call.items():
            if (member := member_at(part)) and part[:-1] == collection:
                added: Any = _amount(after) - _amount(before)
                totals[(), ABSENT] += added
                for field, value in member.parts:
                    is_summed = field and _is_amount(value)
                    totals[field, ABSENT if is_summed else value] += added * (_amount(value) if is_summed else 1)
    return {field: rounded for field, total in totals.items() if (rounded := round(float(total), 7))}
