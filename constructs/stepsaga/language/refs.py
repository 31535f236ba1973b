"""Description: `ref`, which names a value that a run will have, and conditions on such values."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn
from urllib.parse import quote, unquote

from stepsaga.errors import SagaError

Path = tuple[str | int, ...]

# How a ref reads inside a CDK task. The compiler finds these, and the step's claim supplies their values.
IN_TASK = re.compile(r"\$states\.input\.claim\.refs\.`([^`]+)`")


class _Logic:
    def __and__(self, other: object) -> Condition:
        return Condition("and", (self, other))

    def __or__(self, other: object) -> Condition:
        return Condition("or", (self, other))

    def __invert__(self) -> Condition:
        return Condition("not", (self,))

    def __bool__(self) -> NoReturn:
        raise SagaError(
            "a ref has no value until the saga runs, so `if`, `and`, `or`, `not` and `a < b < c` cannot "
            "use it; write when(...), and combine conditions in parentheses with &, | and ~"
        )


@dataclass(frozen=True, eq=False)
class Condition(_Logic):
    operator: str
    operands: tuple[object, ...]


class Ref(_Logic, str):
    """A root and a path into it. It is also the text of a JSONata expression, so CDK tasks accept it."""

    _root: object
    _path: Path

    def __new__(cls, root: object, path: Path = ()) -> Ref:
        self = super().__new__(cls, f"{{% $states.input.claim.refs.`{_label(root, path)}` %}}")
        self._root, self._path = root, path
        return self

    def __getattribute__(self, name: str) -> Any:
        # Fields called `title` or `count` must win over the methods of str.
        if name.startswith("_"):
            return super().__getattribute__(name)
        if name == "key_for" and name_of(self._root) == "Context":
            return lambda purpose: Ref(self._root, (*self._path, name, str(purpose)))
        return Ref(self._root, (*self._path, name))

    def __getitem__(self, key: Any) -> Ref:
        if not isinstance(key, str | int):
            raise SagaError(f"{self!r} can be indexed by a number or a key, not by {key!r}")
        return Ref(self._root, (*self._path, key))

    def __iter__(self) -> Iterator[str]:
        raise SagaError(f"{self!r} has no items until the saga runs; use for_each")

    def _refuse(self, *_: object) -> NoReturn:
        raise SagaError(f"{self!r} has no value until the saga runs; compute with it in a step or a predicate function")

    # Those of str would answer for the expression's text.
    __len__ = __contains__ = __add__ = __radd__ = __mul__ = __rmul__ = __mod__ = _refuse
    __sub__ = __rsub__ = __truediv__ = __neg__ = __int__ = __float__ = _refuse

    def __repr__(self) -> str:
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self._path)
        return f"ref({name_of(self._root)}){path}"

    def __eq__(self, other: object) -> Any:
        return Condition("==", (self, other))

    def __ne__(self, other: object) -> Any:
        return Condition("!=", (self, other))

    def __lt__(self, other: object) -> Any:
        return Condition("<", (self, other))

    def __le__(self, other: object) -> Any:
        return Condition("<=", (self, other))

    def __gt__(self, other: object) -> Any:
        return Condition(">", (self, other))

    def __ge__(self, other: object) -> Any:
        return Condition(">=", (self, other))

    __hash__ = object.__hash__


def ref(root: object) -> Any:
    """Name the input or the current item by its type, or a result by its step, the step's name or its type."""
    return Ref(root)


def name_of(root: object) -> str:
    if isinstance(root, str):
        return root
    return root.__name__ if isinstance(root, type) else str(getattr(root, "name", root))


def _label(root: object, path: Path) -> str:
    parts = (name_of(root), *path)
    return "/".join(f"#{part}" if isinstance(part, int) else quote(part, safe="") for part in parts)


def from_label(label: str) -> Ref:
    root, *path = label.split("/")
    return Ref(unquote(root), tuple(int(p[1:]) if p.startswith("#") else unquote(p) for p in path))
