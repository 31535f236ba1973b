"""The word `end`."""

from dataclasses import dataclass, replace

from stepsaga.language.plan import EndNode, Node
from stepsaga.language.resolver import Place, Resolver, Word


def end(outcome: str) -> Word:
    """Complete the run here. In a nested saga, go on with the parent.

    Args:
        outcome: What `run.outcome` will be, as text of up to 256 characters.
    """
    return End(outcome)


@dataclass(frozen=True, eq=False)
class End(Word):
    outcome: str

    def lower(self, resolver: Resolver, place: Place) -> tuple[Node, Place]:
        report = resolver.reporter(self)
        if place.no_end:
            report(f"end(...) cannot cut {place.no_end} short; move it into a when(...) after the {place.no_end}")
        if not isinstance(self.outcome, str) or not 0 < len(self.outcome) <= 256:
            report("end takes the outcome as text of 1 to 256 characters")
        place.ends.append(place)
        return EndNode(word="end", name=self.outcome), replace(place, ended=True)
