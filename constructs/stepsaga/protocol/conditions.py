"""Protocol: the conditions of `when`, `rejected_when` and `failed_when`. `journal.values` decides them."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, ClassVar, Literal

from stepsaga.protocol.codec import EMPTY, Wire
from stepsaga.protocol.sources import Source

# JSON holds these as text, in which neither equality nor order is what the user means.
COMPARED_TYPES: dict[str, Any] = {"number": Decimal, "time": datetime, "duration": timedelta}

Operator = Literal["==", "!=", "<", "<=", ">", ">="]


class Condition(Wire):
    """Something that is true or false of a run's values. In JSON, the key `test` holds the subclass's `tag`."""

    tag: ClassVar[str]
    _by_tag: ClassVar[dict[str, type["Condition"]]] = {}

    def __init_subclass__(cls, tag: str) -> None:
        super().__init_subclass__()
        cls.tag, cls._by_tag[tag] = tag, cls

    @classmethod
    def parse(cls, data: Mapping[str, Any]) -> Any:
        """Read a condition of any kind. One that a newer release wrote becomes an `UnknownCondition`."""
        return super(Condition, cls._by_tag.get(data["test"], UnknownCondition)).parse(data)

    def data(self) -> dict[str, Any]:
        return {"test": self.tag, **super().data()}


class Compare(Condition, tag="compare"):
    """Two values are equal, or in a certain order."""

    left: Source
    operator: Operator
    right: Source
    compared_as: str | None = None
    """A key of `COMPARED_TYPES`. With None the two are compared as JSON."""


class Both(Condition, tag="and"):
    """Two conditions hold."""

    left: Condition
    right: Condition


class Either(Condition, tag="or"):
    """At least one of two conditions holds."""

    left: Condition
    right: Condition


class Not(Condition, tag="not"):
    """A condition does not hold."""

    of: Condition


class Predicate(Condition, tag="function"):
    """A user's function returns true."""

    function: str
    """The name by which the control function finds it."""
    args: Mapping[str, Source] = EMPTY


class UnknownCondition(Condition, tag="unknown"):
    """A kind of condition that only a newer release has."""
