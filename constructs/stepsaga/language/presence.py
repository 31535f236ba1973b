"""Description to plan: work out which optional values a condition proves to be present.

An order comparison with None is false, a wait for None does not pause, and all runs whose lock is None share it.
None of these is safe to assume, so a description must say what happens when such a value is missing.
"""

from collections.abc import Iterable, Sequence

from stepsaga.protocol.conditions import Both, Compare, Condition, Either, Not
from stepsaga.protocol.sources import Constant, Part, Source


def proven_by(condition: Condition, outcome: bool) -> list[Source]:
    """List the values that cannot be None if a condition has the given outcome.

    Order comparisons prove nothing here, so that two of them cannot stand as each other's guard.

    Args:
        condition: The condition.
        outcome: Whether it held.
    """
    match condition:
        case Not():
            return proven_by(condition.of, not outcome)
        case Both() | Either():
            proofs = [proven_by(condition.left, outcome), proven_by(condition.right, outcome)]
            both_had_that_outcome = outcome == isinstance(condition, Both)
            return [*proofs[0], *proofs[1]] if both_had_that_outcome else proven_by_all(proofs)
        case Compare(operator="==" | "!=", right=Constant(text=text)):
            are_equal = outcome == (condition.operator == "==")
            return [condition.left] if are_equal != (text == "null") else []
    return []


def proven_by_all(proofs: Sequence[Sequence[Source]]) -> list[Source]:
    """List the values that are present whichever of several paths was taken.

    Args:
        proofs: For each path, the values that are present on it.
    """
    common: list[Source] = []
    for source in (part for proof in proofs[:1] for proven in proof for part in with_parents(proven)):
        if source not in common and all(is_proven(source, proof) for proof in proofs):
            common.append(source)
    return common


def is_proven(source: Source, present: Iterable[Source]) -> bool:
    """Tell whether a value is known to be present, either itself or because one of its fields is.

    Args:
        source: The value.
        present: The values that are known not to be None.
    """
    whole = with_parents(source)[-1]
    return any(whole in with_parents(proven) for proven in present)


def with_parents(source: Source) -> list[Source]:
    """List a value after the values that contain it, outermost first, each as one field of the one before.

    Args:
        source: The value.
    """
    if not isinstance(source, Part):
        return [source]
    found = with_parents(source.of)
    for key in source.path:
        found.append(Part([key], found[-1]))
    return found
