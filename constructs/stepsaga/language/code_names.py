"""Description to plan: the names by which a definition refers to the user's types and predicates."""

from typing import Any

from stepsaga.protocol.wire import Shape
from stepsaga.serialization import types


class CodeNames:
    """Gives each type and predicate of one saga a name, under which a deployed function can import it."""

    def __init__(self) -> None:
        self._names: dict[Any, str] = {}
        self.by_name: dict[str, Any] = {}

    def name(self, code: Any) -> str:
        """Return the name of `code`, a type or a function. Two with the same qualified name get different ones."""
        if code not in self._names:
            is_importable = isinstance(code, type) or hasattr(code, "__code__")
            name = wanted = f"{code.__module__}:{code.__qualname__}" if is_importable else f":{types.show(code)}"
            number = 0
            while name in self.by_name:
                number += 1
                name = f"{wanted}~{number}"
            self._names[code], self.by_name[name] = name, code
        return self._names[code]

    def shape(self, annotation: Any) -> Shape:
        """Return the name and the JSON Schema of the type `annotation`."""
        return Shape(self.name(annotation), types.schema_of(annotation))
