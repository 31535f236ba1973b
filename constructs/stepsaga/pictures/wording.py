"""Pictures: the words and signs that all of them share."""

from collections.abc import Sequence
from typing import Literal

from stepsaga.protocol.failure import label_of
from stepsaga.protocol.wire import Outline

State = Literal[
    "stuck", "failed", "rejected", "unknown", "owed", "running", "waiting", "compensated", "done", "note", "not run"
]

# The most pressing comes first.
SIGNS: dict[State, str] = {
    "stuck": "!",
    "failed": "✗",
    "rejected": "⊘",
    "unknown": "?",
    "owed": "○",
    "running": "▸",
    "waiting": "…",
    "compensated": "↩",
    "done": "✓",
    "note": "•",
    "not run": "·",
}
PIVOT = "pivot: no going back after this"

# Persian, Indic scripts and emoji need these two, and they can neither reorder nor hide other text.
_JOINERS = "\u200c\u200d"


def plain(text: str) -> str:
    """One line in which control, bidirectional and invisible characters are spelled out, as `\\x1b` or `\\u202e`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in _JOINERS else c.encode("unicode_escape").decode() for c in text)


def brief(text: str, most: int) -> str:
    shown = plain(text[: most + 1])
    return shown if len(shown) <= most else f"{shown[: most - 1]}…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def span(seconds: float) -> str:
    if round(seconds, 2) < 60:
        return f"{max(seconds, 0):.2f}s"
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days:
        return f"{days}d{hour:02}h{minute:02}m"
    return f"{hours}h{minute:02}m{second:02}s" if hours else f"{minute}m{second:02}s"


def item(index: Sequence[int]) -> str:
    return label_of("", index)


def title(node: Outline) -> str:
    """A node's name as the saga's author wrote it. The picture itself shows which nested saga it is in."""
    own = node.name.rpartition(".")[2]
    if node.kind == "step":
        return own
    detail = {"saga": own, "end": node.name}.get(node.kind, node.label)
    return plain(f"{node.kind} {detail}".rstrip())


def traits(step: Outline) -> list[str]:
    """What sets a step apart, other than its compensation."""
    found = [PIVOT] if step.phase == "pivot" else []
    if step.callback:
        found.append("callback")
    if step.participant is None:
        found.append(plain(f"external {step.action}"))
    if step.no_undo:
        found.append(step.no_undo if step.no_undo == "read only" else plain(f"no undo: {step.no_undo}"))
    return found


def branches(node: Outline) -> list[tuple[str, Outline]]:
    """The sequences inside a word, each with what leads into it."""
    prefix = "on " if node.kind == "attempt" else ""
    return [(plain(f"{prefix}{child.label}") if child.label else "", child) for child in node.children]
