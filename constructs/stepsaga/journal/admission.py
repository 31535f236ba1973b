"""Client and runtime: checking a run's input, finding its business key, and recognizing a repeated start."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, reduce
from operator import is_
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import from_json, to_json, to_jsonable_python

from stepsaga.errors import InvalidInput
from stepsaga.protocol.keys import key_and_number
from stepsaga.protocol.records import Header
from stepsaga.protocol.wire import Opening
from stepsaga.serialization import schemas, types, unset
from stepsaga.serialization.equality import canonical, spelled, without_generated
from stepsaga.serialization.fields import core_nodes, json_names
from stepsaga.serialization.json_text import surrogate_in
from stepsaga.serialization.misspelled import misspellings
from stepsaga.serialization.schemas import Schema
from stepsaga.serialization.shapes import Misfit, conform, dig

# The header holds the metadata, and a transaction on the header is billed twice for each kilobyte of it.
MOST_METADATA_BYTES = 2_048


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
    sent: str | None = None
    """The input as it was sent, if the saga keeps that and it cannot be told from `text`."""
    has_same_extras: Callable[[str], bool] | None = None
    """If the saga sends its input on as it came: tells whether another input has the same undeclared fields."""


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
    is_unchanged = given is value or given == value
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

    is_kept = opening.keeps_sent_input and spelled(unset.only_set(unset.parse(normal))) != spelled(given)
    sent = unset.without_marks(text) if is_kept else None

    def has_same_extras(stored: str) -> bool:
        return dict(_undeclared(given, schema)) == dict(_undeclared(types.plain(stored), schema))

    extras = has_same_extras if opening.keeps_sent_input else None
    key, other_keys = (None, ()) if opening.key is None else _business_key(opening, value, given)
    return Admitted(key, normal, digests, other_keys, equals, sent, extras)


def _business_key(opening: Opening, value: Any, given: Any) -> tuple[str, tuple[str, ...]]:
    """Return the `key` and the `other_keys` of an input, from its plain JSON as it is stored and as it was given."""
    paths = opening.key_paths
    fields = [dig(value, path) for path in paths]
    if None in fields:
        raise InvalidInput(f"the input has no business key at {'.'.join(map(str, paths[fields.index(None)]))}")
    shared = _shared_key(opening.input.json_schema, paths, fields)
    refuse_run_id(shared)
    # A run may be stored under the key as its first caller wrote it, if that caller had no model or an older client.
    others = {_written_key(fields): None}
    if given is not value and None not in (as_given := [dig(given, path) for path in paths]):
        others[_written_key(as_given)] = None
    others.pop(shared, None)
    return shared, tuple(others)


def _undeclared(value: Any, schema: Schema, path: tuple[str | int, ...] = ()) -> Iterator[tuple[object, Any]]:
    """Yield the path and the value of each field in plain JSON that its model does not declare."""
    parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for part, inner in parts:
        if isinstance(part, str) and schema.properties and part not in schema.properties:
            yield (*path, part), inner
        else:
            yield from _undeclared(inner, schema.at(part), (*path, part))


def refuse_run_id(key: str) -> None:
    """Raise if the business key of a new run is the id of a run, since a lookup could not tell the two apart."""
    if (named := key_and_number(key))[1]:
        raise InvalidInput(f"{key!r} is the id of a run, and not a business key; use {named[0]!r}")


def metadata_text(metadata: object) -> str | None:
    """Return a start's metadata as it is stored, which is None if there is none. Raises InvalidInput."""
    if metadata is None:
        return None
    if not isinstance(metadata, Mapping):
        raise InvalidInput(f"the metadata is a {type(metadata).__name__}; give a dict")
    try:
        text = json.dumps(dict(metadata), ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        size = len(text.encode())
        if from_json(text) != dict(metadata):
            raise ValueError("it has a tuple, or a key that is not text")
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"the metadata must be plain JSON values under text keys: {error}") from None
    if size > MOST_METADATA_BYTES:
        raise InvalidInput(
            f"the metadata has {size:,} bytes of JSON, and the limit is {MOST_METADATA_BYTES:,}; "
            "put the rest in the input"
        )
    return text if metadata else None


def key_in(opening: Opening, input: Any) -> Any:
    """Return the business key in an input that is plain JSON, as `key_spellings` takes it."""
    fields = [dig(input, path) for path in opening.key_paths]
    return fields if opening.key_fields else fields[0]


def is_duplicate(header: Header, admitted: Admitted, fetch: Callable[[str], str]) -> bool:
    """Return whether a start has the same input as the run that holds its business key.

    Args:
        header: The header of that run.
        admitted: The start's input.
        fetch: The journal's `fetch`. It is called only if the two inputs are spelled differently.
    """
    compare = admitted.has_same_extras
    if (
        compare
        and set(admitted.digests) != set(header.digests)
        and not compare(fetch(header.sent_input or header.input))
    ):
        return False
    if not set(header.digests).isdisjoint(admitted.digests):
        return True
    return admitted.equals is not None and admitted.equals(fetch(header.input))


def key_spellings(opening: Opening, key: object, annotation: Any) -> list[str]:
    """Return the texts under which the run with this business key may be stored.

    The key's own spelling comes first, so that a run's `key` always names that very run.

    Args:
        opening: What the definition says about beginning a run.
        key: The key, as text or as a value of its field's type, or a run's id. A key of several fields is a tuple of
            such values, or the text that a run has as its `key`.
        annotation: The input's type, or None if only its schema is at hand.

    Raises:
        InvalidInput: The key is not valid Unicode, or has too few or too many fields.
    """
    if found := surrogate_in(text := str(key)):
        raise InvalidInput(f"the business key has {found}")
    if opening.key is None:
        return [text]
    if type(key) is str and not opening.key_fields and _keeps_text(opening.input.json_schema, annotation, *opening.key):
        return [text]
    if isinstance(key, str) and key_and_number(key)[1]:
        return [text]
    paths = opening.key_paths
    fields: Sequence[object] = [key]
    if opening.key_fields and isinstance(key, str):
        fields = [field.replace("%2F", "/").replace("%25", "%") for field in key.split("/")]
        if len(fields) != len(paths):
            return [key]  # It may have been shortened.
    elif opening.key_fields:
        fields = key if isinstance(key, tuple | list) else fields
        if len(fields) != len(paths):
            names = ", ".join(".".join(map(str, path)) for path in paths)
            raise InvalidInput(f"the business key has {len(paths)} fields, so {key!r} must be a tuple of ({names})")
    written = list(map(_as_written, fields))
    validated = [_as_validated(annotation, *each) for each in zip(paths, fields, written, strict=True)]
    forms = [written] if all(map(is_, written, validated)) else [written, validated]
    spellings = [
        text for form in forms for text in (_written_key(form), _shared_key(opening.input.json_schema, paths, form))
    ]
    return list(dict.fromkeys(spellings))


@lru_cache(maxsize=64)
def _keeps_text(json_schema: str, annotation: Any, *path: str | int) -> bool:
    """Return whether text in the field at `path` has only one spelling, as it has in most business keys."""
    return _schemas_at(json_schema, path)[0].is_plain_text and not _may_respell(annotation, path)


def _may_respell(annotation: Any, path: Sequence[str | int]) -> bool:
    """Return whether a model may have validators or serializers that change the field at `path`."""
    is_model = isinstance(annotation, type) and issubclass(annotation, BaseModel)
    return is_model and bool(path) and (len(path) > 1 or types.has_own_code(annotation))


def _as_written(field: object) -> Any:
    if found := surrogate_in(str(field)):
        raise InvalidInput(f"the business key has {found}")
    try:
        return to_jsonable_python(field)
    except ValueError:
        return str(field)


def _as_validated(annotation: Any, path: Sequence[str | int], key: object, otherwise: Any) -> Any:
    """Return the JSON that the key's field would hold, after its validators and serializers, or else `otherwise`."""
    if not _may_respell(annotation, path):
        return otherwise
    name = next((name for name, stored in json_names(annotation).items() if stored == path[0]), None)
    if name and path[1:]:
        return _as_validated(annotation.model_fields[name].annotation, path[1:], key, otherwise)
    if name:
        with suppress(Exception):  # A user's validator may need the other fields, and raise anything without them.
            model = annotation.model_construct()
            annotation.__pydantic_validator__.validate_assignment(model, name, key)
            return model.model_dump(mode="json", include={name}, by_alias=True, round_trip=True)[str(path[0])]
    return otherwise


def _written_key(fields: Sequence[Any]) -> str:
    """Return the text of a key, given its fields as plain JSON. Several are joined as in a URL's path."""
    if len(fields) == 1:
        return _key_text(fields[0])
    return "/".join(_key_text(field).replace("%", "%25").replace("/", "%2F") for field in fields)


def _shared_key(json_schema: str, paths: Sequence[Sequence[str | int]], fields: Sequence[Any]) -> str:
    """Return the same as `_written_key`, but such that all equal keys have the same text."""
    field_schemas = _schemas_at(json_schema, *map(tuple, paths))
    return _written_key(list(map(_shared_spelling, fields, field_schemas)))


@lru_cache(maxsize=64)
def _schemas_at(json_schema: str, *paths: tuple[str | int, ...]) -> list[Schema]:
    return [reduce(Schema.at, path, schemas.parse(json_schema)) for path in paths]


def _shared_spelling(key: Any, schema: Schema) -> str:
    """Return the text of a key's field, which is plain JSON, such that all equal values have the same."""
    if schema.is_plain_text and isinstance(key, str):
        return key
    if schema.types == ["number"] and not isinstance(key, bool):
        with suppress(ValueError, TypeError, OverflowError):
            return _key_text(float(key) + 0.0)  # Adding zero turns -0.0 into 0.0.
    return _key_text(canonical(key, schema))


def _key_text(key: Any) -> str:
    return key if isinstance(key, str) else to_json(key).decode()
