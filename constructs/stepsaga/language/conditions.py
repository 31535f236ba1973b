"""Description to plan: conditions on refs, and Python predicates, checked against the models."""

from collections.abc import Callable, Mapping
from datetime import datetime
from decimal import Decimal
from functools import reduce
from operator import and_
from typing import Any, TypeGuard, cast

from stepsaga.errors import SagaError
from stepsaga.language.code_names import CodeNames
from stepsaga.language.presence import proven_by, with_parents
from stepsaga.language.refs import Ref, RefCondition, name_of
from stepsaga.language.scope import Scope, follow
from stepsaga.protocol.conditions import COMPARED_TYPES, Both, Compare, Condition, Either, Not, Operator, Predicate
from stepsaga.protocol.sources import Constant, Reply, Source
from stepsaga.serialization import types
from stepsaga.serialization.fields import core_nodes

Find = Callable[[Ref], tuple[Source, Any]]

_CONNECTIVES: dict[str, Callable[..., Condition]] = {"and": Both, "or": Either, "not": Not}
_COMPARED_AS = {"int": "number", "float": "number", "decimal": "number", "datetime": "time", "timedelta": "duration"}
# JSON holds these as text, whose order and equality may differ from the value's.
_UNLIKE_THEIR_TEXT = {"decimal", "datetime", "timedelta", "function-plain"}
# Parts of a pydantic schema that only hold or check other parts.
_WRAPPERS = {
    *("nullable", "none", "default", "union", "model", "definitions", "definition-ref", "lax-or-strict"),
    *("json-or-python", "function-before", "function-after", "function-wrap", "no-info", "with-info"),
}


def _made_of(annotation: Any) -> set[str]:
    """Return the kinds of value in a type. Pydantic sees through a NewType, an alias, a union and a RootModel."""
    return {node["type"] for node in core_nodes(annotation)} - _WRAPPERS


def compared_as(annotation: Any) -> str | None:
    """Return the key of `COMPARED_TYPES` by which values of the type `annotation` are compared, if there is one."""
    ways = {_COMPARED_AS.get(kind) for kind in _made_of(annotation)}
    return ways.pop() if len(ways) == 1 else None


def on_values(given: object, scope: Scope, code: CodeNames, report: Callable[[str], None]) -> Condition:
    """Check the condition of a word such as `when`. Raises SagaError if it cannot be decided.

    Args:
        given: A condition on refs, or a function whose parameters are filled by type.
        scope: The values that it can name.
        code: Gives a function its name in the definition.
        report: Called with each problem in a function's parameters.
    """
    if _is_function(given):
        return Predicate(code.name(given), scope.arguments(given, None, report))
    return _on_refs(given, scope.find, scope)


def on_reply(given: object, step: str, returns: Any, scope: Scope, code: CodeNames) -> Condition | None:
    """Check `rejected_when` or `failed_when`. They see the reply as it came, which need not fit any model.

    Args:
        given: A condition on refs, a dict of fields and their values, a function of the reply, or None.
        step: The step's name, by which a ref can name the reply.
        returns: The step's result type, by which a ref can name the reply too.
        scope: The other values that the condition can name.
        code: Gives a function its name in the definition.
    """
    if given is None:
        return None
    if _is_function(given):
        if len(types.parameters(given)) != 1:
            raise SagaError("a function for rejected_when or failed_when takes one parameter, the reply")
        return Predicate(code.name(given), {types.parameters(given)[0].name: Reply()})
    if isinstance(given, Mapping) and given:
        given = reduce(and_, (Ref(dict, (key,)) == value for key, value in given.items()))

    def find(named: Ref) -> tuple[Source, Any]:
        if named._root is dict:
            return follow(named, Any, Reply())
        if named._root is not returns and name_of(named._root) != step:
            return scope.find(named)
        try:
            return follow(named, returns, Reply())[0], Any
        except SagaError as error:
            raise SagaError(f"{error}; for a field that only an error's reply has, start from ref(dict)") from None

    return _on_refs(given, find, scope)


def _is_function(given: object) -> TypeGuard[Callable[..., Any]]:
    return callable(given) and not isinstance(given, Ref)


def _on_refs(given: object, find: Find, scope: Scope) -> Condition:
    condition = _checked(given, find, scope)
    _refuse_unguarded(given, condition, scope)
    return condition


def _refuse_unguarded(given: object, condition: Condition, scope: Scope) -> None:
    """Raise SagaError if the outcome of a condition can depend on an order comparison with a missing value."""
    if not isinstance(given, RefCondition):
        return
    if isinstance(condition, Not):
        _refuse_unguarded(given.operands[0], condition.of, scope)
    elif isinstance(condition, Both | Either):
        sides = (condition.left, condition.right)
        # One side of & matters only if the other holds, and one side of | only if the other does not.
        for operand, side, other in zip(given.operands, sides, reversed(sides), strict=True):
            _refuse_unguarded(operand, side, scope.knowing(proven_by(other, isinstance(condition, Both))))
    elif isinstance(condition, Compare) and condition.operator not in ("==", "!="):
        for operand, source in zip(given.operands, (condition.left, condition.right), strict=True):
            if operand is None:
                raise SagaError(f"{show(given)} can never hold; compare with None by == or !=")
            is_in_reply = isinstance(with_parents(source)[0], Reply)
            if isinstance(operand, Ref) and not is_in_reply and (why := scope.why_missing(operand)):
                raise SagaError(
                    f"{show(given)} is ambiguous: {why}; say what holds without a value, by writing "
                    f"({operand!r} != None) & ({show(given)}) or ({operand!r} == None) | ({show(given)})"
                )


def _checked(given: object, find: Find, scope: Scope) -> Condition:
    if isinstance(given, Ref):
        if types.split_optional(find(given)[1])[0] not in (bool, Any):
            raise SagaError(f"{given!r} is not a bool; compare it with something")
        given = given == True  # noqa: E712
    if not isinstance(given, RefCondition):
        raise SagaError(f"{given!r} is not a condition; compare a ref, as in ref(Order).total > 100")
    if given.operator in _CONNECTIVES:
        return _CONNECTIVES[given.operator](*(_checked(operand, find, scope) for operand in given.operands))
    left, right = given.operands
    assert isinstance(left, Ref)
    source, kind = find(left)
    compared = compared_as(kind)
    is_blank = not isinstance(right, Ref) and right in (None, [], {}, "")
    for operand in given.operands if right is not None else ():
        if isinstance(operand, Ref) and find(operand)[1] is not Any and (problem := scope.misread_ref(operand)):
            raise SagaError(f"{show(given)} cannot be decided: {problem}")
    if not compared and not is_blank and _made_of(kind) & _UNLIKE_THEIR_TEXT:
        raise SagaError(
            f"{show(given)} cannot be decided exactly, as {left!r} is {types.show(kind)}; "
            "compare a field that has one type, or give when a function"
        )
    if isinstance(right, Ref):
        other, other_kind = find(right)
        if Any not in (kind, other_kind) and compared != compared_as(other_kind):
            raise SagaError(f"{show(given)} compares {types.show(kind)} with {types.show(other_kind)}")
        compared = compared or compared_as(other_kind)
    else:
        other = scope.template(right)
        compared = compared or (compared_as(type(right)) if kind is Any and isinstance(other, Constant) else None)
        try:
            if right is not None and isinstance(other, Constant):
                types.read(COMPARED_TYPES[compared] if compared else kind, other.text)
        except ValueError as error:
            raise SagaError(f"{show(given)} can never hold: {types.complaint(error)}") from None
    return Compare(source, cast(Operator, given.operator), other, compared)


def show(given: object) -> str:
    """Return the condition or the predicate `given` as text, for messages and pictures."""
    if _is_function(given):
        return getattr(given, "__name__", "predicate")
    if not isinstance(given, RefCondition):
        return str(given) if isinstance(given, Decimal | datetime) else repr(given)
    if given.operator == "not":
        return f"not ({show(given.operands[0])})"
    shown = [f"({show(o)})" if isinstance(o, RefCondition) else show(o) for o in given.operands]
    return f" {given.operator} ".join(shown)
