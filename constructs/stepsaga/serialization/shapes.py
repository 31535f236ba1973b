"""Runtime: turning a value, or JSON from outside, into the text that is stored, and checking its round trip."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticSerializationError, from_json, to_json, to_jsonable_python

from stepsaga.errors import InvalidInput, SagaError
from stepsaga.serialization import schemas, types, unset
from stepsaga.serialization.changes import Change, changes, colliding_keys
from stepsaga.serialization.fields import adapter, core_nodes
from stepsaga.serialization.json_text import check_depth, obstacle
from stepsaga.serialization.secrets import refuse_masked

_EXACT_IN_A_DOUBLE = 2**53


class ValueChanged(ValueError):
    """A value would not arrive as it was sent. `change` says where and why."""

    def __init__(self, change: Change) -> None:
        super().__init__(change)
        self.change = change


class Misfit(ValueError):
    """JSON does not fit its type, as `error` says. `redacted` is the message without the words of validators."""

    def __init__(self, error: Exception) -> None:
        super().__init__(types.complaint(error))
        self.redacted = types.complaint(error, redact=True)


def conform(text: str, annotation: Any, schema: str = "") -> str:
    """Check JSON against a type, and return the text to store, which has the defaults filled in.

    Args:
        text: JSON from a caller, or text that was stored before.
        annotation: The type, or None in a process that does not have the type's module.
        schema: The type's JSON Schema, which is used when `annotation` is None.

    Raises:
        Misfit: The JSON does not fit. The message names the field.
    """
    try:
        if annotation is None:
            return schemas.conform(check_depth(text), schema)
        return storable(annotation, types.read(annotation, text), read_from=text)
    except (ValueError, SagaError) as error:
        raise Misfit(error) from None


def storable(annotation: Any, value: Any, read_from: str | None = None) -> str:
    """Return the text to store for a valid value, having checked that reading it gives the same value.

    Args:
        annotation: The type that the value is declared as.
        value: The value.
        read_from: The text that the value was just read from, if any. That text needs no second reading.

    Raises:
        ValueError: The value cannot be stored, or would change. The message names the field.
    """
    traits = _traits(annotation)
    text = _write(annotation, value, traits)
    if text == read_from:
        return text
    try:
        read = types.read(annotation, text)
    except ValidationError:
        text = unset.mark(text, value, dataclass_defaults=True)
        read = types.read(annotation, text)
    if (traits.equality_is_enough and read == value) or not (found := changes(annotation, value, read)):
        return text
    if all(change.exact is not None for change in found):
        # A serializer rounded a number or cut a time short. Those parts are stored without it.
        with suppress(ValueError, LookupError, TypeError):
            text = _with_exact_parts(text, found)
            if not changes(annotation, value, types.read(annotation, text)):
                return text
    raise ValueChanged(_worst(found))


def _worst(found: list[Change]) -> Change:
    return next((change for change in found if change.exact is None), found[0])


def _write(annotation: Any, value: Any, traits: "_Traits") -> str:
    """Return the JSON of every field of `value`, with marks on those that were not set."""
    try:
        text = refuse_masked(_serialize(annotation, value), value)
        if traits.may_be_deep:
            check_depth(text)
    except ValueError as error:
        raise ValueError(obstacle(value) or error) from None
    return _with_marks(text, annotation, value) if traits.may_have_unset else text


def _serialize(annotation: Any, value: Any, exclude_unset: bool = False) -> str:
    # pydantic would warn of the int in `fee: Decimal = 0`. Reading the text back finds what really does not fit.
    write = adapter(annotation).serializer.to_json
    return write(value, by_alias=True, round_trip=True, warnings=False, exclude_unset=exclude_unset).decode()


def _with_marks(text: str, annotation: Any, value: Any) -> str:
    # Writing the value again is the quickest way to learn that every field was set.
    try:
        if "{" not in text or _serialize(annotation, value, exclude_unset=True) == text:
            return text
    except PydanticSerializationError:
        pass  # A model's own serializer may count on having every field.
    return unset.mark(text, value)


class _Traits(NamedTuple):
    """Which checks the values of a type can do without."""

    may_be_deep: bool
    may_have_unset: bool
    equality_is_enough: bool
    """Whether `==` sees every change that a value can suffer. It is far quicker than `changes`."""


@cache
def _traits(annotation: Any) -> _Traits:
    nodes = list(core_nodes(annotation))
    kinds = {node["type"] for node in nodes}
    is_customized = any(map(types.is_customized, nodes))
    has_extras = any(node.get("config", {}).get("extra_fields_behavior") == "allow" for node in nodes)
    is_open = is_customized or has_extras or not kinds.isdisjoint(("any", "definition-ref", "function-plain"))
    return _Traits(is_open, is_open or "default" in kinds, not is_customized and "union" not in kinds)


def _with_exact_parts(text: str, found: list[Change]) -> str:
    root = [unset.parse(text)]
    for change in found:
        *parents, last = (0, *change.path)
        holder: Any = root
        for part in parents:
            holder = holder[unset.key_in(holder, part)]
        holder[unset.key_in(holder, last)] = to_jsonable_python(change.exact)
    return unset.dump(root[0])


def dig(value: Any, path: Sequence[str | int]) -> Any:
    """Return the part of plain JSON, or of a tree from `unset.parse`, that is at `path`. None if there is none."""
    for part in path:
        if isinstance(value, list) and isinstance(part, int) and -len(value) <= part < len(value):
            value = value[part]
        else:
            value = value.get(unset.key_in(value, part)) if isinstance(value, dict) else None
    return value


def inexact(value: Any, path: str = "") -> str | None:
    """Return the path of an integer that Step Functions may round, as JSONata's numbers are doubles."""
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if found := inexact(inner, f"{path}.{key}"):
                return found
    return (path[1:] or "the value") if isinstance(value, int) and abs(value) >= _EXACT_IN_A_DOUBLE else None


def untyped(value: Any) -> str:
    """Return the text to store for a value that is read as plain JSON, such as the payload of an external call.

    Raises:
        ValueError: The value cannot be JSON, or would lose a key.
    """
    text = _json_of(value)
    if (read := from_json(text)) == value:
        return text
    if collision := colliding_keys(value, read):
        raise ValueChanged(collision)
    return _with_marks(text, Any, value)


def for_any_reader(value: Any) -> str:
    """Return the text to store for a value that is read as a type which is not known here, such as a dict of models.

    Raises:
        ValueError: The value cannot be JSON, or a model in it would not be read back as it is.
    """
    if isinstance(value, BaseModel):
        return storable(type(value), value)
    text = _json_of(value)
    if (read := from_json(text)) == value:
        return text
    found = changes(Any, value, read, as_models=True)
    if all(change.exact is not None for change in found):
        with suppress(LookupError, TypeError):
            return _with_exact_parts(_with_marks(text, Any, value), found)
    raise ValueChanged(_worst(found))


def _json_of(value: Any) -> str:
    """Unlike `_write`, this keeps an infinite float, which the type that reads the text may be able to store."""
    try:
        return check_depth(refuse_masked(to_json(value, by_alias=True, round_trip=True).decode(), value))
    except ValueError as error:
        raise ValueError(obstacle(value) or error) from None


def encode(value: Any, what: str) -> str:
    """Return the JSON of a value that a caller hands to the client.

    Args:
        value: A model, or anything else that pydantic can write as JSON.
        what: How an error names the value, such as "the input".

    Raises:
        InvalidInput: The value cannot be stored, or would lose something.
    """
    try:
        return for_any_reader(value)
    except ValueError as error:
        raise InvalidInput(f"{what} cannot be stored as JSON: {types.complaint(error)}") from None
