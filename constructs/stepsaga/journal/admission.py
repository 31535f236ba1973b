"""Client and runtime: checking a run's input, finding its business key, and recognizing a repeated start."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import from_json, to_json, to_jsonable_python

from stepsaga.errors import InvalidInput
from stepsaga.protocol.records import Header
from stepsaga.protocol.wire import Opening
from stepsaga.serialization import schemas, types, unset
from stepsaga.serialization.equality import canonical, spelled, without_generated
from stepsaga.serialization.fields import core_nodes, json_names
from stepsaga.serialization.json_text import surrogate_in
from stepsaga.serialization.misspelled import misspellings
from stepsaga.serialization.schemas import Schema
from stepsaga.serialization.shapes import Misfit, conform, dig


class Admitted(NamedTuple):
    """An input that fits its model."""

    key: str | None
    """The business key, spelled the same way for all equal keys. None if the saga names no key."""
    text: str
    """The input as it is stored."""
    digests: tuple[str, ...]
    """Hashes of the input with and without its defaults, by which most repeats are recognized without a read."""
    other_keys: tuple[str, ...] = ()
    """Other spellings of the same business key. A start looks for a run under these before it begins one."""
    equals: Callable[[str], bool] | None = None
    """Tells whether the stored text of another input means the same as this one."""


def digest(value: Any) -> str:
    """Return a short hash of plain JSON that does not depend on the order of its keys."""
    return hashlib.sha256(spelled(value).encode()).hexdigest()[:24]


def normal_input(opening: Opening, text: str, annotation: Any) -> str:
    """Return an input as it is stored. The arguments are those of `admit`. Raises InvalidInput."""
    try:
        return conform(text, annotation, opening.input.json_schema)
    except Misfit as error:
        refusal = _does_not_fit(opening, error)
        refusal.redacted = str(_does_not_fit(opening, error.redacted))
        raise refusal from None


def _does_not_fit(opening: Opening, cause: object) -> InvalidInput:
    return InvalidInput(f"the input does not fit {opening.input.name.rpartition(':')[2]}: {cause}")


def admit(opening: Opening, text: str, annotation: Any) -> Admitted:
    """Check a run's input, and find its business key.

    Args:
        opening: What the definition says about beginning a run.
        text: The input's JSON, from `encode`.
        annotation: The input's type, or None if only its schema is at hand.

    Raises:
        InvalidInput: The input does not fit, is ambiguous or has no business key.
    """
    schema, given = schemas.parse(opening.input.json_schema), from_json(text)

    def refuse_misspellings() -> None:
        if found := misspellings(given, text, schema, annotation):
            raise _does_not_fit(opening, "; ".join(map(str, found[:20]))) from None

    try:
        normal = normal_input(opening, text, annotation)
    except InvalidInput:
        refuse_misspellings()  # That says more than "Field required".
        raise
    value = given if text == normal else from_json(normal)
    is_unchanged = given == value
    if annotation is None or not is_unchanged:  # A model that kept every field has ignored none.
        refuse_misspellings()
    digests = (digest(value),) if is_unchanged else (digest(value), digest(given))

    def equals(stored: str) -> bool:
        has_decimals = annotation is None or any(node["type"] == "decimal" for node in core_nodes(annotation))
        tree, own_tree = unset.parse(stored), unset.parse(normal)
        first, second = (
            spelled(canonical(without_generated(each, tree, own_tree), schema, has_decimals))
            for each in (types.plain(stored), value)
        )
        return first == second

    if opening.key is None:
        return Admitted(None, normal, digests, equals=equals)
    if (key := dig(value, opening.key)) is None:
        raise InvalidInput(f"the input has no business key at {'.'.join(map(str, opening.key))}")
    shared = _shared_spelling(key, _key_schema(opening))
    # A run may be stored under the key as its first caller wrote it, if that caller had no model or an older client.
    others = dict.fromkeys(_key_text(each) for each in (key, dig(given, opening.key)) if each is not None)
    return Admitted(shared, normal, digests, tuple(other for other in others if other != shared), equals)


def is_duplicate(header: Header, admitted: Admitted, fetch: Callable[[str], str]) -> bool:
    """Return whether a start has the same input as the run that holds its business key.

    Args:
        header: The header of that run.
        admitted: The start's input.
        fetch: The journal's `fetch`. It is called only if the two inputs are spelled differently.
    """
    if not set(header.digests).isdisjoint(admitted.digests):
        return True
    return admitted.equals is not None and admitted.equals(fetch(header.input))


def key_spellings(opening: Opening, key: object, annotation: Any) -> list[str]:
    """Return the texts under which the run with this business key may be stored.

    The key's own spelling comes first, so that a run's `key` always names that very run.

    Args:
        opening: What the definition says about beginning a run.
        key: The key, as text or as a value of its field's type.
        annotation: The input's type, or None if only its schema is at hand.

    Raises:
        InvalidInput: The key is not valid Unicode.
    """
    if found := surrogate_in(str(key)):
        raise InvalidInput(f"the business key has {found}")
    if opening.key is None:
        return [str(key)]
    try:
        written = to_jsonable_python(key)
    except ValueError:
        written = str(key)
    forms, schema = [written, _as_validated(annotation, opening.key, key, written)], _key_schema(opening)
    return list(dict.fromkeys(text for form in forms for text in (_key_text(form), _shared_spelling(form, schema))))


def _as_validated(annotation: Any, path: Sequence[str | int], key: object, otherwise: Any) -> Any:
    """Return the JSON that the key's field would hold, after its validators and serializers, or else `otherwise`."""
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)) or not path:
        return otherwise
    name = next((name for name, stored in json_names(annotation).items() if stored == path[0]), None)
    if name and path[1:]:
        return _as_validated(annotation.model_fields[name].annotation, path[1:], key, otherwise)
    if name and types.has_own_code(annotation):
        with suppress(Exception):  # A user's validator may need the other fields, and raise anything without them.
            model = annotation.model_construct()
            annotation.__pydantic_validator__.validate_assignment(model, name, key)
            return model.model_dump(mode="json", include={name}, by_alias=True, round_trip=True)[str(path[0])]
    return otherwise


def _key_schema(opening: Opening) -> Schema:
    return reduce(Schema.at, opening.key or (), schemas.parse(opening.input.json_schema))


def _shared_spelling(key: Any, schema: Schema) -> str:
    """Return the text of a key, which is plain JSON, such that all equal keys have the same."""
    if schema.types == ["number"] and not isinstance(key, bool):
        with suppress(ValueError, TypeError, OverflowError):
            return _key_text(float(key) + 0.0)  # Adding zero turns -0.0 into 0.0.
    return _key_text(canonical(key, schema))


def _key_text(key: Any) -> str:
    return key if isinstance(key, str) else to_json(key).decode()
