"""Works out which of the user's modules a Lambda function must import, and checks that the bundle has them.

The state machine refers to steps, types and predicates by name. A function can find only those that are defined at
module level in a module that it imports when it starts.
"""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jsii
from aws_cdk import Annotations, Stack, aws_lambda
from constructs import IValidation

from stepsaga.cdk.bundle import Bundle
from stepsaga.cdk.missing_imports import Entries
from stepsaga.errors import Problem, SagaError
from stepsaga.language.steps import Participant, ParticipantStep
from stepsaga.runtime.code import Code
from stepsaga.serialization.fields import core_nodes

Steps = Sequence[ParticipantStep[..., Any]]

# The module names go in an environment variable, and Lambda allows 4 KB for all variables together.
_ENVIRONMENT_BYTES = 4_000
_ADVICE_TO_MOVE = "move it to a module in the bundle's folder, and import it by its name there"


def _functions_of(step: ParticipantStep[..., Any]) -> list[Callable[..., Any]]:
    code = step.functions
    return [function for function in (code.action, code.compensation, code.probe) if function]


def _is_bundled(bundle: Bundle, module: str) -> bool:
    return module != "__main__" and module.partition(".")[0] not in sys.stdlib_module_names and bundle.holds(module)


def _can_be_imported(reference: str, thing: Any, bundle: Bundle) -> bool:
    """Return whether a function would get this very object by looking up `module:name` in the bundle."""
    module = reference.partition(":")[0]
    # A generic Model[T] appears in Model's module only after the module that wrote `Model[T]` has been imported,
    # and the function may never import that one.
    if module not in sys.modules or "[" in reference or not _is_bundled(bundle, module):
        return False
    return Code.imported(None, [module]).find(reference) is thing


def _is_made_by_a_factory(step: ParticipantStep[..., Any]) -> bool:
    return "<locals>" in step.functions.action.__qualname__


def _assigning_module(step: ParticipantStep[..., Any], bundle: Bundle) -> str | None:
    """Return the bundled module that assigns the step to a name.

    Several modules may have the name, by importing it. A module takes its final place in `sys.modules` after the
    modules that it imports, so the first match is the one that defined it.
    """
    for name, module in list(sys.modules.items()):
        if _is_bundled(bundle, name) and any(value is step.origin for value in vars(module).values()):
            return name
    return None


def modules_for(steps: Steps, needs: Mapping[str, Any], bundle: Bundle) -> Entries:
    """Return the modules that a function must import when it starts, each with the functions in it that are called.

    Args:
        steps: The steps that the function runs.
        needs: The types and predicates that its states name, by `module:name`. Those outside the bundle are skipped.
        bundle: The function's code.
    """
    entries: dict[str, list[Callable[..., Any]]] = {}
    for reference, thing in needs.items():
        if _can_be_imported(reference, thing, bundle):
            entries.setdefault(reference.partition(":")[0], []).extend([thing] if hasattr(thing, "__code__") else [])
    for step in steps:
        for function in _functions_of(step):
            entries.setdefault(function.__module__, []).append(function)
        # A step from a factory also needs the module that called the factory.
        if _is_made_by_a_factory(step) and not bundle.skipped and (owner := _assigning_module(step, bundle)):
            entries.setdefault(owner, [])
    return entries


@jsii.implements(IValidation)
class ImportCheck:
    """Fails the synth if a function's code imports a module that its bundle lacks.

    This is a CDK validation, because a function can be given a layer at any time until the app is synthesized.

    Args:
        function: The function to validate.
        stack: Its stack.
        bundle: Its code.
    """

    def __init__(self, function: aws_lambda.Function, stack: Stack, bundle: Bundle) -> None:
        self._function = function
        self._stack = stack
        self._bundle = bundle
        self._entries: dict[str, list[Callable[..., Any]]] = {}

    def add(self, entries: Entries) -> None:
        """Check these modules too. They come from `modules_for`."""
        if entries and not self._entries and self._bundle.is_built_for(self._stack):
            self._function.node.add_validation(self)
        for module, functions in entries.items():
            self._entries.setdefault(module, []).extend(functions)

    def validate(self) -> list[str]:
        """Return the errors. A module that the function may get from outside its bundle is only a warning."""
        missing, changes_path = self._bundle.imports.missing(self._entries)
        if missing and (changes_path or self._has_other_code()):
            for it in missing:
                if it.could_be_elsewhere:
                    Annotations.of(self._function).add_warning_v2("stepsaga:missingImport", str(it.problem))
            missing = [it for it in missing if not it.could_be_elsewhere]
        return [str(it.problem) for it in missing]

    def _has_other_code(self) -> bool:
        resource, resolve = self._function.node.default_child, self._stack.resolve
        assert isinstance(resource, aws_lambda.CfnFunction)
        variables = (resolve(resource.environment) or {}).get("variables", {})
        return bool(resolve(resource.layers)) or "PYTHONPATH" in variables


def step_problems(participant: Participant, steps: Steps, bundle: Bundle) -> Iterator[Problem]:
    """Report each of a participant's steps that its function could not import from the bundle."""
    if bundle.skipped:
        return
    missing = {
        function.__module__: Problem(
            step.origin.where,
            f"{function.__name__} of {participant} is in the module {function.__module__!r}, "
            f"which the bundle does not hold; {_ADVICE_TO_MOVE}",
        )
        for step in reversed(steps)
        for function in _functions_of(step)
        if not _is_bundled(bundle, function.__module__)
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
        if not is_found or (_is_made_by_a_factory(step) and not _assigning_module(step, bundle)):
            message = f"step {step.origin.name!r} cannot be found by its name; assign it to a name at module level"
            yield Problem(step.origin.where, message)


def type_and_predicate_problems(label: str, where: str, needs: Mapping[str, Any], bundle: Bundle) -> Iterator[Problem]:
    """Report the types and predicates that a function needs and could not import.

    A predicate is always needed. A type is needed only if it has validators, which its JSON Schema cannot replace.

    Args:
        label: What to call the function in a message.
        where: The file and line to report.
        needs: The types and predicates that the function's states name, by `module:name`.
        bundle: The function's code.
    """
    if bundle.skipped:
        return
    for reference, thing in needs.items():
        if _can_be_imported(reference, thing, bundle):
            continue
        module, _, name = reference.partition(":")
        if module and not _is_bundled(bundle, module):
            why = f"the bundle does not hold its module {module!r}; {_ADVICE_TO_MOVE}"
        elif not module or "[" in name:
            why = "it has no name to import it by; make it a class of its own, as in class Lines(RootModel[list[Line]])"
        else:
            why = "it cannot be found by its name; define it at module level, under a name of its own"
        if hasattr(thing, "__code__"):
            yield Problem(where, f"{label} must call the predicate {name}, but {why}")
        elif validator := next(_validators(thing), None):
            yield Problem(where, f"{label} would check {name} by its schema alone, without {validator}, because {why}")


def _validators(annotation: Any) -> Iterator[str]:
    """Yield the names of the user's own functions that validating this type would call."""
    for node in core_nodes(annotation):
        kind, function = node["type"], None
        if kind in ("no-info", "with-info"):
            function = getattr(node["function"], "func", node["function"])
        elif kind in ("model", "dataclass") and node.get("post_init"):
            function = getattr(node["cls"], "model_post_init" if kind == "model" else "__post_init__")
        package = str(getattr(function, "__module__", None) or "pydantic").partition(".")[0]
        if not package.startswith("pydantic") and package not in sys.stdlib_module_names:
            yield getattr(function, "__qualname__", "its validator")
