"""Combines and checks the `aws_lambda.Function` properties that a user gives for a saga's functions."""

import inspect
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from aws_cdk import Duration, aws_lambda

from stepsaga.compiler import Function

Properties = Mapping[str, Any]
"""Keyword arguments of CDK's `aws_lambda.Function`."""

BUILT_IN_FUNCTIONS = ("control", "watchdog", "relay", "trigger", "proxy")
"""The keys in `functions=` for stepsaga's own functions. A participant with such a name takes over the key."""

_SET_BY_THE_BUNDLE = ("code", "handler", "runtime", "architecture")


@dataclass(frozen=True)
class FunctionSettings:
    """The properties that the user gave to a SagaMachine.

    Args:
        defaults: The value of `function_defaults=`.
        overrides: The value of `functions=`.
        participants: The names of the saga's participants.
    """

    defaults: Properties
    overrides: Mapping[str, Properties]
    participants: Collection[str]

    def for_called(self, function: Function) -> dict[str, Any]:
        """Return the properties for a function that the state machine calls: a participant's, or `control`."""
        if function.participant:
            return merge_properties(self.defaults, self.overrides.get(function.participant.name, {}))
        return self.for_built_in("control")

    def for_built_in(self, name: str) -> dict[str, Any]:
        """Return the properties for the function with this name in `BUILT_IN_FUNCTIONS`."""
        overrides = {} if name in self.participants else self.overrides.get(name, {})
        # A default timeout is meant for steps. It could cut a rollback or the watchdog's scan short.
        return merge_properties({**self.defaults, "timeout": None}, overrides)


def merge_properties(*layers: Properties) -> dict[str, Any]:
    """Merge sets of properties. Later ones win, None counts as not given, and environment variables are combined."""
    environment = {name: value for layer in layers for name, value in (layer.get("environment") or {}).items()}
    given = {name: value for layer in layers for name, value in layer.items() if value is not None}
    return {**given, "environment": environment}


def property_problems(label: str, properties: Properties) -> Iterator[str]:
    """Report properties that do not exist or may not be set. `label` names the option that holds them."""
    for name in properties:
        if name in _SET_BY_THE_BUNDLE:
            yield f"{label} cannot set {name}, which comes from the bundle; see the options of Bundle(...)"
        elif name not in _known_properties():
            yield f"{label} has {name!r}, which is not a property of aws_lambda.Function; correct or remove it"
    if (timeout := properties.get("timeout")) and not isinstance(timeout, Duration):
        yield f"{label} needs a CDK Duration as its timeout, such as Duration.seconds(60)"


def timeout_problems(label: str, timeout: object, needed: int) -> Iterator[str]:
    """Report a function's timeout if it is shorter than the `needed` seconds that its longest call may take."""
    if isinstance(timeout, Duration) and not timeout.is_unresolved() and timeout.to_seconds() < needed:
        yield (
            f"{label} has a timeout of {timeout.to_seconds():g} s, but one of its calls may take {needed} s; "
            "raise it, leave it out, or lower that step's timeout="
        )


@cache
def _known_properties() -> set[str]:
    return inspect.signature(aws_lambda.FunctionProps.__init__).parameters.keys() - {"self"}
