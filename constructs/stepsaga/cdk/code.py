"""Constructs: which modules a function imports, and whether it will find in them what its states name."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from stepsaga.cdk.bundle import Bundle
from stepsaga.errors import Problem, SagaError
from stepsaga.language.steps import Participant, ParticipantStep
from stepsaga.runtime.code import Code
from stepsaga.serialization import types

Steps = Sequence[ParticipantStep[..., Any]]

_ENVIRONMENT_BYTES = 4_000
_MOVE = "move it to a module in the bundle's folder, and import it by its name there"


def _functions(step: ParticipantStep[..., Any]) -> list[Callable[..., Any]]:
    code = step.functions
    return [function for function in (code.action, code.compensation, code.probe) if function]


def _holds(bundle: Bundle, module: str) -> bool:
    return module != "__main__" and module.partition(".")[0] not in sys.stdlib_module_names and bundle.holds(module)


def _is_found(reference: str, thing: Any, bundle: Bundle) -> bool:
    module = reference.partition(":")[0]
    # Model[T] is in Model's module only once the module that wrote it has been imported.
    if module not in sys.modules or "[" in reference or not _holds(bundle, module):
        return False
    return Code.imported(None, [module]).find(reference) is thing


def _is_made_by_a_factory(step: ParticipantStep[..., Any]) -> bool:
    return "<locals>" in step.functions.action.__qualname__


def _owner(step: ParticipantStep[..., Any], bundle: Bundle) -> str | None:
    """The bundled module that names a step. A module enters sys.modules for good only after those it imports."""
    for name, module in list(sys.modules.items()):
        if _holds(bundle, name) and any(value is step.origin for value in vars(module).values()):
            return name
    return None


def _homes(step: ParticipantStep[..., Any], bundle: Bundle) -> set[str]:
    """The modules to import for a step. One that a factory made is registered by the module that called that."""
    modules = {function.__module__ for function in _functions(step)}
    owner = _owner(step, bundle) if _is_made_by_a_factory(step) and not bundle.skipped else None
    return modules | {owner} if owner else modules


def modules_for(steps: Steps, needs: Mapping[str, Any], bundle: Bundle) -> set[str]:
    """The modules of these steps, and of the types and predicates that can be imported from the bundle."""
    named = {reference.partition(":")[0] for reference, thing in needs.items() if _is_found(reference, thing, bundle)}
    return named.union(*(_homes(step, bundle) for step in steps))


def check_steps(participant: Participant, steps: Steps, bundle: Bundle) -> Iterator[Problem]:
    if bundle.skipped:
        return
    missing = {
        function.__module__: Problem(
            step.origin.where,
            f"{function.__name__} of {participant} is in the module {function.__module__!r}, "
            f"which the bundle does not hold; {_MOVE}",
        )
        for step in reversed(steps)
        for function in _functions(step)
        if not _holds(bundle, function.__module__)
    }
    yield from reversed(missing.values())
    if missing:
        return
    modules = sorted(modules_for(steps, {}, bundle))
    if len(" ".join(modules)) > _ENVIRONMENT_BYTES:
        message = f"the names of the {len(modules)} modules of {participant} overfill Lambda's environment; split it"
        yield Problem(participant.where, message)
    code = Code.imported(participant.name, modules)
    for step in steps:
        try:
            is_found = code.step(step.origin.name) is step.origin
        except SagaError:
            is_found = False
        if not is_found or (_is_made_by_a_factory(step) and not _owner(step, bundle)):
            message = f"step {step.origin.name!r} cannot be found by its name; assign it to a name at module level"
            yield Problem(step.origin.where, message)


def check_needs(label: str, where: str, needs: Mapping[str, Any], bundle: Bundle) -> Iterator[Problem]:
    """A predicate must be there. A type must be there if its schema says less than it does."""
    if bundle.skipped:
        return
    for reference, thing in needs.items():
        if _is_found(reference, thing, bundle):
            continue
        module, _, name = reference.partition(":")
        if module and not _holds(bundle, module):
            why = f"the bundle does not hold its module {module!r}; {_MOVE}"
        elif not module or "[" in name:
            why = "it has no name to import it by; make it a class of its own, as in class Lines(RootModel[list[Line]])"
        else:
            why = "it cannot be found by its name; define it at module level, under a name of its own"
        if hasattr(thing, "__code__"):
            yield Problem(where, f"{label} must call the predicate {name}, but {why}")
        elif validator := next(_validators(thing), None):
            yield Problem(where, f"{label} would check {name} by its schema alone, without {validator}, because {why}")


def _validators(annotation: Any) -> Iterator[str]:
    """The names of the user's functions that validation calls."""
    for node in types.core_nodes(annotation):
        kind, function = node["type"], None
        if kind in ("no-info", "with-info"):
            function = getattr(node["function"], "func", node["function"])
        elif kind in ("model", "dataclass") and node.get("post_init"):
            function = getattr(node["cls"], "model_post_init" if kind == "model" else "__post_init__")
        package = str(getattr(function, "__module__", None) or "pydantic").partition(".")[0]
        if not package.startswith("pydantic") and package not in sys.stdlib_module_names:
            yield getattr(function, "__qualname__", "its validator")
