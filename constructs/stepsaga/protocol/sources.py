"""Protocol: the sources of values. A source says where a value will come from, and `journal.values` finds it.

A run's header stores its output as a source, so every later release must read the JSON of these classes. A source
with another meaning needs another tag, since an older client ignores a field that it does not know.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from stepsaga.protocol.codec import Wire


class Source(Wire):
    """Where a value comes from.

    Each subclass has a `tag`. In JSON that key holds the first field, or null if there are no fields.
    """

    tag: ClassVar[str]
    _by_tag: ClassVar[dict[str, type["Source"]]] = {}

    def __init_subclass__(cls, tag: str) -> None:
        super().__init_subclass__()
        cls.tag, cls._by_tag[tag] = tag, cls

    @classmethod
    def parse(cls, data: Mapping[str, Any]) -> Any:
        """Read a source of any kind. One that a newer release wrote becomes an `UnknownSource`."""
        kind = next((cls._by_tag[key] for key in data if key in cls._by_tag), None)
        if kind is None:
            return UnknownSource(data)
        return super(Source, kind).parse({**data, kind.fields[0]: data[kind.tag]} if kind.fields else data)

    def data(self) -> dict[str, Any]:
        written = super().data() if self.__dict__ else {}
        return {self.tag: written.pop(self.fields[0], None) if written else None, **written}


class RunInput(Source, tag="input"):
    """The run's input."""


class SentInput(Source, tag="sent"):
    """The run's input as its caller sent it, with the fields that its model lacks and without the model's defaults."""


class Constant(Source, tag="literal"):
    """A constant from the description, as JSON text."""

    text: str


class StepResult(Source, tag="result"):
    """The result of a step that is inside `depth` loops."""

    step: str
    depth: int


class OwnResult(Source, tag="own"):
    """In a compensation: the result of its own action."""


class Reply(Source, tag="reply"):
    """In `rejected_when` and `failed_when`: the reply that is being judged."""


class Decision(Source, tag="mark"):
    """What the journal holds under the name `word`, which is inside `depth` loops."""

    word: str
    depth: int


class LoopItem(Source, tag="item"):
    """The current item of a loop that is inside `depth` other loops."""

    word: str
    depth: int


class ForAllItems(Source, tag="each"):
    """A list with the value of `of` for each item of a loop."""

    word: str
    depth: int
    of: Source


class Part(Source, tag="path"):
    """A field or a member of another value."""

    path: Sequence[str | int]
    of: Source


class UnlessUndone(Source, tag="unless"):
    """A value from the body of an attempt. It is null if the attempt took another path."""

    attempt: Decision
    of: Source


class FirstPresent(Source, tag="first"):
    """The first of several values that is not null, such as the results of the two paths of a `when`."""

    options: Sequence[Source]


class ObjectOf(Source, tag="keys"):
    """An object that is built from other values. Its keys are a list, because only values can be quoted."""

    keys: Sequence[str]
    values: Sequence[Source]


class Merged(Source, tag="merged"):
    """An object with the fields of several others, of which later ones win. One that is null adds nothing."""

    objects: Sequence[Source]


class IfAllPresent(Source, tag="if_present"):
    """The value of `of`, or null if any of the values that it `needs` is null."""

    needs: Sequence[Source]
    of: Source


class ArrayOf(Source, tag="array"):
    """A list that is built from other values."""

    members: Sequence[Source]


class CurrentFailure(Source, tag="failure"):
    """The failure of the innermost of these attempts that has one, or else the failure of the run."""

    attempts: Sequence[Decision]


class FromContext(Source, tag="context"):
    """A field of the call's `Context`, or the whole of it."""

    field: str | None = None


class DerivedKey(Source, tag="key_for"):
    """The call's idempotency key for another purpose, as `Context.key_for` gives it."""

    purpose: str


class UnknownSource(Source, tag="unknown"):
    """A kind of source that only a newer release has. It can be held and written again, but has no value here."""

    json: Mapping[str, Any]

    def data(self) -> dict[str, Any]:
        return dict(self.json)


def depth_of(source: Source) -> int | None:
    """Return how many of the loops around a call its value depends on, or None if it belongs to the call alone."""
    match source:
        case LoopItem(depth=depth):
            return depth + 1
        case StepResult(depth=depth) | Decision(depth=depth) | ForAllItems(depth=depth):
            return depth
        case Part(of=whole):
            return depth_of(whole)
    inside = source.find(Source)
    if any(isinstance(each, OwnResult | Reply | CurrentFailure | FromContext | DerivedKey) for each in inside):
        return None
    return max((depth_of(each) or 0 for each in inside[1:]), default=0)


def renamed(value: Any, rename: Callable[[str], str]) -> Any:
    """Return a source, a condition or a list of them with other names for the steps and words in it.

    Args:
        value: The source, the condition or the list.
        rename: Gives the new name for each old one.
    """
    if isinstance(value, list | tuple):
        return [renamed(member, rename) for member in value]
    if not isinstance(value, Wire):
        return value
    return value.replace(
        **{name: rename(v) if name in ("step", "word") else renamed(v, rename) for name, v in vars(value).items()}
    )
