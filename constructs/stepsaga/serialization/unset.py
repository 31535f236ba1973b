"""Runtime: recording in JSON text which fields of a model were never set, and restoring that when it is read.

The stored text holds every field, and has a tab before the name of each one that was not set. A tab is whitespace to
any JSON parser, so a reader that knows nothing of these marks sees ordinary JSON, even if its model forbids unknown
fields. A tab inside a JSON string is always escaped, so a user's text cannot be mistaken for a mark.
"""

import os
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticSerializationError, PydanticUndefined, from_json, to_json, to_jsonable_python

from stepsaga.serialization.fields import cached_by_class, is_root_model, json_names

MARK = "\t"
# In a parsed tree, the key of a marked field starts with this. It is random so that no user's key does.
_PREFIX = os.urandom(8).hex()
_CONTAINERS = {dict, list}


def parse(text: str) -> Any:
    """Parse stored text into a tree that keeps its marks. `dump` turns the tree, or a part of it, back into text."""
    return from_json(text.replace(f'{MARK}"', f'"{_PREFIX}'))


@lru_cache(maxsize=2)
def parse_shared(text: str) -> Any:
    """Like `parse`, but the tree is cached and shared, so callers must not change it."""
    return parse(text)


def dump(tree: Any) -> str:
    """Return the stored text of a tree that came from `parse` or `with_marks`."""
    return to_json(tree).decode().replace(f'"{_PREFIX}', f'{MARK}"')


def marked(name: str) -> str:
    """Return the key that the field `name` has in a tree if it was not set."""
    return _PREFIX + name


def key_in(node: Any, part: str | int) -> str | int:
    """Return the key that the field `part` has in the object `node` of a tree, whether it is marked or not."""
    return key if isinstance(part, str) and (key := _PREFIX + part) in node else part


def without_marks(text: str) -> str:
    """Return stored text without its marks, for use as a name, such as that of a lock."""
    return text.replace(MARK, "")


def with_marks(full: Any, given: Any) -> Any:
    """Return the plain JSON `full` as a tree in which every field that the tree `given` lacks or marks is marked."""
    if full == given:
        return full
    if isinstance(full, dict) and isinstance(given, dict):
        keys = {name: name if name in given else marked(name) for name in full}
        return {key: with_marks(full[name], given.get(key, full[name])) for name, key in keys.items()}
    if isinstance(full, list) and isinstance(given, list) and len(full) == len(given):
        return list(map(with_marks, full, given))
    return full


def mark(text: str, value: Any, dataclass_defaults: bool = False) -> str:
    """Return `text`, the JSON of `value`, with a mark on each field of a model that was not set.

    Args:
        text: The JSON.
        value: The value that it was written from.
        dataclass_defaults: Whether to mark the fields of a dataclass that hold their default. A dataclass does not
            record which fields were set, so these marks only let a reader pass over a default that is not valid.
    """
    tree = parse(text)
    for holder, fields, node in _holders(value, tree):
        if (given := getattr(holder, "__pydantic_fields_set__", None)) is not None:
            keys = {key: marked_key for name, key, marked_key, _ in fields if name not in given}
        elif dataclass_defaults:
            keys = {key: marked_key for name, key, marked_key, default in fields if getattr(holder, name) is default}
        else:
            continue
        if keys:
            members = {keys.get(key, key): inner for key, inner in node.items()}
            node.clear()
            node.update(members)
    return dump(tree)


def only_set(tree: Any) -> Any:
    """Return a tree as plain JSON that leaves out the marked fields."""
    if isinstance(tree, dict):
        return {key: only_set(inner) for key, inner in tree.items() if not key.startswith(_PREFIX)}
    return list(map(only_set, tree)) if isinstance(tree, list) else tree


def without_unset(text: str) -> str:
    """Return stored text without the fields that were not set."""
    return to_json(only_set(parse(text))).decode() if MARK in text else text


def without_rejected_defaults(text: str, error: ValidationError) -> str:
    """Return `text` without the unset fields that `error` is about, so that the model supplies their defaults.

    pydantic does not validate a default, so `name: str = None` is a working field whose stored `null` is invalid.
    """
    tree = parse(text)
    rejected: list[tuple[dict[str, Any], str]] = []
    problems = error.errors(include_input=False, include_url=False)
    # Each other member of a union rejects the value's `Literal` tag, which must stay for its own member to be chosen.
    for problem in [problem for problem in problems if problem["type"] != "literal_error"] or problems:
        node = tree
        innermost: list[tuple[dict[str, Any], str]] = []
        # A location also names the members of unions, which match nothing in the tree and are passed over.
        for part in problem["loc"]:
            if isinstance(node, list) and isinstance(part, int) and part < len(node):
                node = node[part]
            elif isinstance(node, dict) and isinstance(part, str) and (key := key_in(node, part)) in node:
                innermost = innermost if key == part else [(node, marked(part))]
                node = node[key]
        # The error may come from a validator of the whole model that looked at which fields were set.
        if isinstance(node, dict) and problem["type"] in ("value_error", "assertion_error"):
            innermost = [(node, key) for key in node if key.startswith(_PREFIX)] or innermost
        rejected += innermost
    for node, name in rejected:
        node.pop(name, None)
    return dump(tree)


def has_same_defaults(stored: Any, shortened: Any, written: Any) -> bool:
    """Return whether the fields that were left out came back with the values that are stored for them.

    Args:
        stored: The stored text, as plain JSON.
        shortened: What `without_rejected_defaults` left of it, as plain JSON.
        written: The value that was read from that, as plain JSON.
    """
    if stored == shortened:
        return True
    if isinstance(stored, list) and isinstance(written, list):
        return all(map(has_same_defaults, stored, shortened, written))
    if isinstance(stored, dict) and isinstance(written, dict):
        return all(
            has_same_defaults(inner, shortened[key], written[key]) if key in shortened else inner == written[key]
            for key, inner in stored.items()
            if key in written
        )
    return True


def restore(value: Any, text: str) -> None:
    """Make the models inside `value`, which was just read from `text`, forget that the marked fields were given."""
    for holder, fields, node in _holders(value, parse_shared(text)):
        if (given := getattr(holder, "__pydantic_fields_set__", None)) is not None:
            for name, _, marked_key, default in fields:
                if marked_key in node:
                    given.discard(name)
                    if holder.__dict__[name] is not default is not PydanticUndefined:
                        _restore_default(holder, name, node[marked_key])


_Fields = tuple[tuple[str, str, str, Any], ...]
"""For each field of a class: its name, its key, its key when it is marked, and its default."""


@cached_by_class
def _fields_of(kind: type) -> _Fields:
    if not (issubclass(kind, BaseModel) or is_dataclass(kind)) or is_root_model(kind):
        return ()
    declared: Any = getattr(kind, "__pydantic_fields__", None) or getattr(kind, "__dataclass_fields__", {})
    return tuple((name, key, marked(key), declared[name].default) for name, key in json_names(kind).items())


def _holders(value: Any, tree: Any) -> Iterator[tuple[Any, _Fields, dict[str, Any]]]:
    """Yield each model and dataclass inside `value`, outermost first, with its object in the value's `tree`."""
    pending = [(value, tree)]
    while pending:
        value, tree = pending.pop()
        if type(tree) is dict and (fields := _fields_of(type(value))):
            yield value, fields, tree
            for name, key, marked_key, _ in fields:
                if (inner := tree.get(key) or tree.get(marked_key)) and type(inner) in _CONTAINERS:
                    pending.append((getattr(value, name, None), inner))
        elif is_root_model(type(value)):
            pending.append((value.root, tree))
        elif isinstance(tree, dict) and isinstance(value, Mapping):
            # A TypedDict orders its keys as they were declared. Any other mapping has the order of the text.
            pairs = zip(value.items(), tree.values(), strict=False)
            pending += [(inner, tree.get(key, in_order)) for (key, inner), in_order in pairs]
        elif isinstance(tree, list) and not _CONTAINERS.isdisjoint(map(type, tree)):
            if isinstance(value, list | tuple | deque):
                pending += zip(value, tree, strict=False)
            elif isinstance(value, set | frozenset):
                by_text = {without_marks(dump(member)): member for member in tree}
                pending += [(inner, by_text.get(to_json(inner, round_trip=True).decode())) for inner in value]


def _restore_default(model: BaseModel, name: str, stored: Any) -> None:
    """Undo what validation did to a default, since pydantic had not validated it in the sender's model."""
    read, field = model.__dict__[name], type(model).__pydantic_fields__[name]
    # `fee: Decimal = 0` arrives as a Decimal, which is equal to the default and is what the annotation promises.
    is_same = (type(read) is type(field.default) or isinstance(read, Decimal | float)) and read == field.default
    # An equal model may still differ in which of its own fields were set.
    if is_same and not _fields_of(type(read)):
        return
    if not (field.validate_default or model.model_config.get("validate_default")):
        with suppress(PydanticSerializationError):  # Only the field's own serializer can write this default.
            if to_jsonable_python(field.default) == stored:
                model.__dict__[name] = field.get_default()
