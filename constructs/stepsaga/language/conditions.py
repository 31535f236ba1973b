"""Description to model: conditions on refs, and Python predicates, checked against the models."""

from collections.abc import Callable, Mapping
from datetime import datetime
from decimal import Decimal
from functools import reduce
from operator import and_
from typing import Any

from stepsaga.errors import SagaError
from stepsaga.language.plan import Predicate
from stepsaga.language.presence import proven_by, with_parents
from stepsaga.language.refs import Condition, Ref, name_of
from stepsaga.language.scope import Scope, follow
from stepsaga.protocol.sources import COMPARED_TYPES, Source
from stepsaga.serialization import types

Find = Callable[[Ref], tuple[Source, Any]]

_COMPARED_AS = {"int": "number", "float": "number", "decimal": "number", "datetime": "time", "timedelta": "duration"}
# In JSON these are text whose order and equality are not the value's, or may be.
_UNLIKE_THEIR_TEXT = {"decimal", "datetime", "timedelta", "function-plain"}
# Parts of a pydantic schema that only hold or check other parts.
_WRAPPERS = {
    *("nullable", "none", "default", "union", "model", "definitions", "definition-ref", "lax-or-strict"),
    *("json-or-python", "function-before", "function-after", "function-wrap", "no-info", "with-info"),
}


def _made_of(annotation: Any) -> set[str]:
    """Asks pydantic, which sees through a NewType, an alias, a union and a RootModel."""
    return {node["type"] for node in types.core_nodes(annotation)} - _WRAPPERS


def compared_as(annotation: Any) -> str | None:
    ways = {_COMPARED_AS.get(kind) for kind in _made_of(annotation)}
    return ways.pop() if len(ways) == 1 else None


def predicate(given: object, scope: Scope, report: Callable[[str], None]) -> Predicate:
    """The condition of a `when`."""
    if callable(given) and not isinstance(given, Ref):
        arguments = scope.arguments(given, None, report)
        return Predicate(function=given, arguments=arguments, text=getattr(given, "__name__", "predicate"))
    return Predicate(_guarded_test(given, scope.find, scope), text=_show(given))


def on_reply(given: object, step: str, returns: Any, scope: Scope) -> Predicate | None:
    """`rejected_when` or `failed_when`. They see the reply as it came, which need not fit any model."""
    if given is None:
        return None
    if callable(given) and not isinstance(given, Ref):
        if len(types.parameters(given)) != 1:
            raise SagaError("a function for rejected_when or failed_when takes one parameter, the reply")
        return Predicate(function=given, arguments={types.parameters(given)[0].name: {"reply": None}})
    if isinstance(given, Mapping) and given:
        given = reduce(and_, (Ref(dict, (key,)) == value for key, value in given.items()))

    def find(named: Ref) -> tuple[Source, Any]:
        if named._root is dict:
            return follow(named, Any, {"reply": None})
        if named._root is not returns and name_of(named._root) != step:
            return scope.find(named)
        try:
            return follow(named, returns, {"reply": None})[0], Any
        except SagaError as error:
            raise SagaError(f"{error}; for a field that only an error's reply has, start from ref(dict)") from None

    return Predicate(_guarded_test(given, find, scope))


def _guarded_test(given: object, find: Find, scope: Scope) -> Source:
    test = _test(given, find, scope)
    _refuse_unguarded(given, test, scope)
    return test


def _refuse_unguarded(given: object, test: Source, scope: Scope) -> None:
    """Raise SagaError if the outcome of a condition can depend on an order comparison with a missing value."""
    if not isinstance(given, Condition) or given.operator in ("==", "!="):
        return
    if given.operator == "not":
        _refuse_unguarded(given.operands[0], test["of"][0], scope)
    elif given.operator in ("and", "or"):
        # One side of & matters only if the other holds, and one side of | only if the other does not.
        for operand, side, other in zip(given.operands, test["of"], reversed(test["of"]), strict=True):
            _refuse_unguarded(operand, side, scope.knowing(proven_by(other, given.operator == "and")))
    else:
        for operand, source in zip(given.operands, test["of"], strict=True):
            if operand is None:
                raise SagaError(f"{_show(given)} can never hold; compare with None by == or !=")
            is_in_reply = "reply" in with_parents(source)[0]
            if isinstance(operand, Ref) and not is_in_reply and (why := scope.why_missing(operand)):
                raise SagaError(
                    f"{_show(given)} is ambiguous: {why}; say what holds without a value, by writing "
                    f"({operand!r} != None) & ({_show(given)}) or ({operand!r} == None) | ({_show(given)})"
                )


def _test(given: object, find: Find, scope: Scope) -> Source:
    if isinstance(given, Ref):
        if types.split_optional(find(given)[1])[0] not in (bool, Any):
            raise SagaError(f"{given!r} is not a bool; compare it with something")
        given = given == True  # noqa: E712
    if not isinstance(given, Condition):
        raise SagaError(f"{given!r} is not a condition; compare a ref, as in ref(Order).total > 100")
    if given.operator in ("and", "or", "not"):
        return {"test": given.operator, "of": [_test(operand, find, scope) for operand in given.operands]}
    left, right = given.operands
    assert isinstance(left, Ref)
    source, kind = find(left)
    compared = compared_as(kind)
    is_blank = not isinstance(right, Ref) and right in (None, [], {}, "")
    for operand in given.operands if right is not None else ():
        if isinstance(operand, Ref) and find(operand)[1] is not Any and (problem := scope.misread_ref(operand)):
            raise SagaError(f"{_show(given)} cannot be decided: {problem}")
    if not compared and not is_blank and _made_of(kind) & _UNLIKE_THEIR_TEXT:
        raise SagaError(
            f"{_show(given)} cannot be decided exactly, as {left!r} is {types.show(kind)}; "
            "compare a field that has one type, or give when a function"
        )
    if isinstance(right, Ref):
        other, other_kind = find(right)
        if Any not in (kind, other_kind) and compared != compared_as(other_kind):
            raise SagaError(f"{_show(given)} compares {types.show(kind)} with {types.show(other_kind)}")
        compared = compared or compared_as(other_kind)
    else:
        other = scope.template(right)
        compared = compared or (compared_as(type(right)) if kind is Any and "literal" in other else None)
        try:
            if right is not None and "literal" in other:
                types.read(COMPARED_TYPES[compared] if compared else kind, other["literal"])
        except ValueError as error:
            raise SagaError(f"{_show(given)} can never hold: {types.complaint(error)}") from None
    return {"test": given.operator, "of": [source, other], "as": compared}


def _show(given: object) -> str:
    if not isinstance(given, Condition):
        return str(given) if isinstance(given, Decimal | datetime) else repr(given)
    if given.operator == "not":
        return f"not ({_show(given.operands[0])})"
    shown = [f"({_show(o)})" if isinstance(o, Condition) else _show(o) for o in given.operands]
    return f" {given.operator} ".join(shown)
