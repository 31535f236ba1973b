"""Faults: reads the fault names and scenario ids that a user types. Nothing else parses them."""

import re

from stepsaga.errors import SagaError
from stepsaga.local import faults
from stepsaga.local.faults.base import NO_FAULTS, Fault, Faults, Injection
from stepsaga.local.faults.inside import InsideFault

KINDS: dict[str, type[Fault]] = {name: getattr(faults, name) for name in faults.__all__ if name != "Fault"}

_NAME = re.compile(r"(?P<kind>\w+)(?:\((?P<argument>.+)\))?")
_INJECTION = re.compile(r"(?P<name>.+?) at (?P<place>.+?)(?: #(?P<visit>\d+))?")


def fault_named(name: str) -> Fault | None:
    """Return the fault with a name such as `Throttle`, `Raise(SoldOut)` or `Shuffle(3)`, or None if there is none."""
    found = _NAME.fullmatch(name)
    if not found or found["kind"] not in KINDS:
        return None
    kind, argument = KINDS[found["kind"]], found["argument"]
    if argument is None:
        return None if issubclass(kind, faults.Raise | faults.RaiseAfterEffect) else kind()
    if issubclass(kind, faults.Raise | faults.RaiseAfterEffect | faults.RejectReply):
        return kind(argument)
    return kind(int(argument)) if issubclass(kind, faults.Shuffle | InsideFault) and argument.isdecimal() else None


def is_scenario_id(text: str) -> bool:
    return text == NO_FAULTS or _INJECTION.fullmatch(text) is not None


def parse_scenario(scenario: str) -> Faults:
    """Return the faults of a scenario's id."""
    injections = []
    for part in [] if scenario == NO_FAULTS else scenario.split(" + "):
        found = _INJECTION.fullmatch(part.strip())
        if not found:
            raise SagaError(f"{scenario!r} is not a scenario's id, such as 'Reject at ship + Late at undo charge'")
        fault = fault_named(found["name"])
        if fault is None:
            raise SagaError(f"there is no fault {found['name']!r}, as in {scenario!r}; use one of {', '.join(KINDS)}")
        injections.append(Injection(fault, found["place"], int(found["visit"] or 1)))
    return tuple(injections)
