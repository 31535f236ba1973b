"""Pictures: where each part of a saga's graph goes. The flow runs down a spine, and each word is a frame on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import ceil
from unicodedata import east_asian_width

from stepsaga.pictures.call_states import NOT_RUN, Call, Mark
from stepsaga.pictures.wording import branches, brief, plain, title, traits
from stepsaga.protocol.wire import Outline

# Text is set in a monospace font, so that its width is known without measuring it.
_NAME_LETTER, _NOTE_LETTER = 7.9, 6.7
_LONGEST_TEXT = 56
_NARROWEST = 156
_ROW = 16
_PAD = 14
_GAP = 24
_BESIDE = 36


@dataclass
class Box:
    x: int
    y: int
    width: int
    height: int
    kind: str
    """`action`, `pivot`, `compensation`, `wait` or `end`."""
    name: str
    notes: list[str]
    tip: str
    call: Call | None = None
    mark: Mark | None = None
    inset: int = 0
    """Centres the text of a box that was stretched to its neighbour's height."""


@dataclass
class Block:
    """Coordinates are relative to the point at which the flow enters it. The flow leaves at (0, height)."""

    left: int = 0
    right: int = 0
    height: int = 0
    ends: bool = False
    """The flow does not leave it."""
    frame: str = ""
    """The word's title, if it has a frame."""
    tip: str = ""
    boxes: list[Box] = field(default_factory=list)
    lines: list[tuple[str, str]] = field(default_factory=list)
    """Each a style and an SVG path."""
    labels: list[tuple[int, int, str]] = field(default_factory=list)
    inner: list[tuple[int, int, "Block"]] = field(default_factory=list)

    def place(self, block: "Block", x: int, y: int) -> None:
        self.inner.append((x, y, block))
        self.left, self.right = max(self.left, block.left - x), max(self.right, block.right + x)

    def arrow(self, style: str, x: int, start: int, end: int) -> None:
        back = -6 if end > start else 6
        self.lines.append((style, f"M{x} {start}V{end}"))
        self.lines.append((f"{style} head", f"M{x - 4} {end + back}l4 {-back}l4 {back}"))


def _width(text: str, letter: float = _NOTE_LETTER) -> int:
    return ceil(letter * sum(2 if east_asian_width(c) in "WF" else 1 for c in text))


def _fit(box: Box) -> int:
    notes = [*box.notes, str(box.mark or "")]
    return 2 * ceil(max(_width(box.name, _NAME_LETTER), *map(_width, notes)) / 2 + _PAD)


class Layout:
    """With `marks`, each call has a row for what became of it."""

    def __init__(self, marks: Mapping[Call, Mark] | None) -> None:
        self._marks = marks

    def sequence(self, sequence: Outline, wide: bool = True) -> Block:
        """A compensation stands beside its action if there is room, and hangs below it among branches."""
        boxes = {node.name: self._boxes(node) for node in sequence.children if node.kind == "step"}
        actions, undos = [
            max([_NARROWEST, *(_fit(box) for pair in boxes.values() for box in pair[side : side + 1])])
            for side in (0, 1)
        ]
        whole, previous = Block(), None
        for node in sequence.children:
            block = _step(boxes[node.name], actions, undos, wide) if node.kind == "step" else self._word(node, wide)
            if previous:
                whole.arrow("flow", 0, whole.height, whole.height + _GAP)
                if wide and previous.rank and node.rank == previous.rank + 1:
                    whole.arrow("undo", block.right - undos // 2, whole.height + _GAP, whole.height)
                whole.height += _GAP
            whole.place(block, 0, whole.height)
            whole.height += block.height
            whole.ends, previous = block.ends, node
        return whole

    def _box(self, kind: str, name: str, notes: list[str], call: Call | None = None) -> Box:
        mark = None
        if call and self._marks is not None:
            mark = self._marks.get(call, NOT_RUN)
        height = 30 + _ROW * (len(notes) + bool(mark))
        shown = [brief(note, _LONGEST_TEXT) for note in notes]
        return Box(0, 0, 0, height, kind, brief(name, _LONGEST_TEXT), shown, "; ".join([name, *notes]), call, mark)

    def _boxes(self, step: Outline) -> list[Box]:
        kind = "pivot" if step.phase == "pivot" else "action"
        boxes = [self._box(kind, title(step), traits(step), (step.name, "action"))]
        if step.compensation:
            name = plain(f"undo: {step.compensation}")
            boxes.append(self._box("compensation", name, [], (step.name, "compensation")))
        return boxes

    def _word(self, node: Outline, wide: bool) -> Block:
        if node.kind in ("wait", "end"):
            box = self._box(node.kind, title(node), [])
            box.width = _fit(box)
            box.x = -box.width // 2
            return Block(-box.x, -box.x, box.height, ends=node.kind == "end", boxes=[box])
        wide = wide and sum(bool(child.children) for child in node.children) == 1
        return _frame(node, [(brief(lead, _LONGEST_TEXT), self.sequence(path, wide)) for lead, path in branches(node)])


def _step(boxes: list[Box], action_width: int, undo_width: int, wide: bool) -> Block:
    action = boxes[0]
    action.width = action_width if wide else max(action_width, undo_width)
    half = action.width // 2
    action.x = -half
    block = Block(half, half, action.height, boxes=boxes)
    for undo in boxes[1:]:
        if wide:
            undo.x, undo.width, undo.height = half + _BESIDE, undo_width, action.height
            undo.inset = _ROW * len(action.notes) // 2
            block.lines.append(("undo", f"M{half} {action.height // 2}h{_BESIDE}"))
            block.right = undo.x + undo.width
        else:
            undo.x, undo.y, undo.width = action.x, action.height + 3, action.width
            block.height = undo.y + undo.height
    return block


def _frame(node: Outline, paths: list[tuple[str, Block]]) -> Block:
    """Paths side by side. The first of a choice stays on the spine; parallel ones spread around it."""
    spines, edge = [], 0
    for lead, path in paths:
        spines.append(edge + path.left)
        edge += path.left + max(path.right, _width(lead) + 8) + _GAP
    middle = (spines[0] + spines[-1]) // 2 if node.kind == "parallel" else spines[0]
    fork = 34 if len(paths) > 1 else 16
    top = fork + (30 if any(lead for lead, _ in paths) else 18)
    join = top + max(path.height for _, path in paths) + _PAD

    block = Block(height=join + _PAD * (len(paths) > 1), frame=brief(title(node), _LONGEST_TEXT), tip=title(node))
    # An `end` in a nested saga goes on with the parent.
    block.ends = node.kind != "saga" and all(path.ends for _, path in paths)
    block.lines.append(("flow", f"M0 0V{fork}"))
    for spine, (lead, path) in zip(spines, paths, strict=True):
        x = spine - middle
        block.place(path, x, top)
        block.lines.append(("flow", f"M0 {fork}H{x}" if path.height else f"M0 {fork}H{x}V{top}"))
        if path.height:
            block.arrow("flow", x, fork, top)
        if lead:
            block.labels.append((x + 8, fork + 17, lead))
            block.right = max(block.right, x + 8 + _width(lead))
        if not path.ends:
            block.lines.append(("flow", f"M{x} {top + path.height}V{join}H0V{block.height}"))
    block.left += _PAD
    block.right = max(block.right, 10 + _width(block.frame)) + _PAD
    return block
