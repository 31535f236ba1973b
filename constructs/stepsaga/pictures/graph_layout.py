"""Pictures: computes the position of every box, frame and arrow in a saga's SVG graph.

The flow runs down a vertical centre line. Control flow such as `when` or `for_each` is drawn as a frame around its
steps. All lengths are in pixels.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import ceil
from textwrap import wrap
from unicodedata import east_asian_width

from stepsaga.pictures.call_states import NOT_RUN, CallId, CallState
from stepsaga.pictures.labels import branches, plain, shortened, title, traits
from stepsaga.protocol.wire import Outline

# The width of one letter. Text is set in a monospace font, so that its width is known without measuring it.
_NAME_LETTER, _NOTE_LETTER = 7.9, 6.7
_MOST_LETTERS = 56
_MOST_LETTERS_IF_NARROW = 36
_MIN_BOX_WIDTH = 156
ROW_HEIGHT = 16
_PAD = 14
_GAP = 24
_COMPENSATION_GAP = 36


@dataclass
class Box:
    """A rectangle with text in it. `x` and `y` are its top left corner, and `tip` is its tooltip."""

    x: int
    y: int
    width: int
    height: int
    kind: str
    """`action`, `pivot`, `compensation`, `wait` or `end`."""
    name: str
    notes: list[str]
    tip: str
    call: CallId | None = None
    call_state: CallState | None = None
    inset: int = 0
    """How far the text moves down to stay centred, in a box that was stretched to its neighbour's height."""


@dataclass
class Block:
    """A part of the graph, such as a step or a `parallel`, with everything inside it.

    Coordinates are relative to the point at which the flow enters the block, and the flow leaves at (0, height).
    `left` and `right` say how far the block reaches on each side of that line.
    """

    left: int = 0
    right: int = 0
    height: int = 0
    ends: bool = False
    """True if the flow stops in this block, as it does at an `end`."""
    frame: str = ""
    """The title of the frame around the block, or empty if it has no frame."""
    title_x: int = 0
    tip: str = ""
    boxes: list[Box] = field(default_factory=list)
    lines: list[tuple[str, str]] = field(default_factory=list)
    """The CSS class and the SVG path of each line."""
    labels: list[tuple[int, int, str]] = field(default_factory=list)
    inner: list[tuple[int, int, "Block"]] = field(default_factory=list)

    def place(self, block: "Block", x: int, y: int) -> None:
        """Put another block inside this one, and widen this one to hold it."""
        self.inner.append((x, y, block))
        self.left, self.right = max(self.left, block.left - x), max(self.right, block.right + x)

    def arrow(self, style: str, x: int, start: int, end: int) -> None:
        """Add a vertical arrow at `x`, from the height `start` to the height `end`."""
        back = -6 if end > start else 6
        self.lines.append((style, f"M{x} {start}V{end}"))
        self.lines.append((f"{style} head", f"M{x - 4} {end + back}l4 {-back}l4 {back}"))


def _width(text: str, letter: float = _NOTE_LETTER) -> int:
    kinds = [] if text.isascii() else list(map(east_asian_width, text))
    return ceil(letter * (len(text) + kinds.count("W") + kinds.count("F")))  # These two kinds take two columns.


def _width_needed(box: Box) -> int:
    """Return the width that the box's text needs. It is even, so that the box can be centred on a whole pixel."""
    widest = max(_width(box.name, _NAME_LETTER), _width(str(box.call_state or "")), *map(_width, box.notes))
    return 2 * ceil(widest / 2 + _PAD)


class Layout:
    """Lays out the graph of one saga.

    Args:
        states: The state of each call, which gets a row in the call's box. None leaves those rows out.
        narrow: Whether to fit a phone, by putting branches below one another and wrapping long notes.
    """

    def __init__(self, states: Mapping[CallId, CallState] | None, narrow: bool = False) -> None:
        self._states = states
        self._narrow = narrow
        self._letters = _MOST_LETTERS_IF_NARROW if narrow else _MOST_LETTERS

    def sequence(self, sequence: Outline, wide: bool = True) -> Block:
        """Lay out a sequence from top to bottom.

        Args:
            sequence: An outline node of the kind `sequence`.
            wide: Whether each compensation goes beside its action. Where several branches share the width, it goes
                below the action instead.
        """
        wide = wide and not self._narrow
        boxes = {node.name: self._boxes(node) for node in sequence.children if node.kind == "step"}
        action_width, undo_width = [
            max([_MIN_BOX_WIDTH, *(_width_needed(box) for pair in boxes.values() for box in pair[side : side + 1])])
            for side in (0, 1)
        ]
        whole, previous = Block(), None
        for node in sequence.children:
            if node.kind == "step":
                block = _step(boxes[node.name], action_width, undo_width, wide)
            else:
                block = self._control_flow(node, wide)
            if previous:
                whole.arrow("flow", 0, whole.height, whole.height + _GAP)
                if wide and previous.rank and node.rank == previous.rank + 1:
                    whole.arrow("undo", block.right - undo_width // 2, whole.height + _GAP, whole.height)
                whole.height += _GAP
            whole.place(block, 0, whole.height)
            whole.height += block.height
            whole.ends, previous = block.ends, node
        return whole

    def _box(self, kind: str, name: str, notes: list[str], call: CallId | None = None) -> Box:
        call_state = None
        if call and self._states is not None:
            call_state = self._states.get(call, NOT_RUN)
        shown = [row for note in notes for row in wrap(shortened(note, _MOST_LETTERS), self._letters)]
        height = 30 + ROW_HEIGHT * (len(shown) + bool(call_state))
        tip = "; ".join([name, *notes])
        return Box(0, 0, 0, height, kind, shortened(name, self._letters), shown, tip, call, call_state)

    def _boxes(self, step: Outline) -> list[Box]:
        kind = "pivot" if step.phase == "pivot" else "action"
        boxes = [self._box(kind, title(step), traits(step), (step.name, "action"))]
        if step.compensation:
            name = plain(f"undo: {step.compensation}")
            boxes.append(self._box("compensation", name, [], (step.name, "compensation")))
        return boxes

    def _control_flow(self, node: Outline, wide: bool) -> Block:
        if not node.children:
            ends = node.primitive == "end"
            # A wait shows a state only if it has one, since a sweep does not watch waits.
            call = (node.name, "action") if self._states and (node.name, "action") in self._states else None
            box = self._box("end" if ends else "wait", title(node), [], call)
            box.width = _width_needed(box)
            box.x = -box.width // 2
            return Block(-box.x, -box.x, box.height, ends=ends, boxes=[box])
        wide = wide and sum(bool(child.children) for child in node.children) == 1
        paths = [(shortened(label, self._letters), self.sequence(path, wide)) for label, path in branches(node)]
        stacked = self._narrow and sum(bool(path.height) for _, path in paths) > 1
        block = _below_one_another(paths) if stacked else _side_by_side(node, paths)
        # An `end` in a nested saga ends only that saga, and the parent continues.
        block.ends = node.primitive != "group" and all(path.ends for _, path in paths)
        block.tip = title(node)
        if self._narrow:
            # Beside the centre line, a long title would double the frame's width.
            block = _under_title(block)
        block.frame = shortened(block.tip, self._letters)
        block.title_x = -_width(block.frame) // 2 if self._narrow else 10
        block.left = max(block.left, -block.title_x) + _PAD
        block.right = max(block.right, block.title_x + _width(block.frame)) + _PAD
        return block


def _step(boxes: list[Box], action_width: int, undo_width: int, wide: bool) -> Block:
    action = boxes[0]
    action.width = action_width if wide else max(action_width, undo_width)
    half = action.width // 2
    action.x = -half
    block = Block(half, half, action.height, boxes=boxes)
    for undo in boxes[1:]:
        if wide:
            undo.x, undo.width, undo.height = half + _COMPENSATION_GAP, undo_width, action.height
            undo.inset = ROW_HEIGHT * len(action.notes) // 2
            block.lines.append(("undo", f"M{half} {action.height // 2}h{_COMPENSATION_GAP}"))
            block.right = undo.x + undo.width
        else:
            undo.x, undo.y, undo.width = action.x, action.height + 3, action.width
            block.height = undo.y + undo.height
    return block


def _side_by_side(node: Outline, paths: list[tuple[str, Block]]) -> Block:
    """Lay out labelled paths side by side.

    The first path of a choice stays on the centre line. The branches of a `parallel` are spread evenly around it.
    """
    centres, edge = [], 0
    for label, path in paths:
        centres.append(edge + path.left)
        edge += path.left + max(path.right, _width(label) + 8) + _GAP
    middle = (centres[0] + centres[-1]) // 2 if node.primitive == "parallel" else centres[0]
    fork = 34 if len(paths) > 1 else 16
    top = fork + (30 if any(label for label, _ in paths) else 18)
    join = top + max(path.height for _, path in paths) + _PAD

    block = Block(height=join + _PAD * (len(paths) > 1))
    block.lines.append(("flow", f"M0 0V{fork}"))
    for centre, (label, path) in zip(centres, paths, strict=True):
        x = centre - middle
        block.place(path, x, top)
        block.lines.append(("flow", f"M0 {fork}H{x}" if path.height else f"M0 {fork}H{x}V{top}"))
        if path.height:
            block.arrow("flow", x, fork, top)
        if label:
            block.labels.append((x + 8, fork + 17, label))
            block.right = max(block.right, x + 8 + _width(label))
        if not path.ends:
            block.lines.append(("flow", f"M{x} {top + path.height}V{join}H0V{block.height}"))
    return block


def _below_one_another(paths: list[tuple[str, Block]]) -> Block:
    """Lay out labelled paths on the centre line. A rail on the left leads to each, and one on the right leads on."""
    left = max(max(path.left, _width(label)) for label, path in paths) + _PAD
    right = max(path.right for _, path in paths) + _PAD
    block, exits = Block(left, right, height=_PAD), []
    for label, path in paths:
        entry, top = block.height, block.height + _GAP
        block.lines.append(("flow", f"M0 {_PAD}H{-left}V{entry}H0" if entry > _PAD else f"M0 0V{_PAD}"))
        block.arrow("flow", 0, entry, top)
        block.place(path, 0, top)
        if label:
            block.labels.append((-_width(label) - 8, entry + 16, label))
        block.height = top + path.height + 2 * _PAD
        exits += [] if path.ends else [top + path.height]
    join = block.height - _PAD
    block.lines += [("flow", f"M0 {y}v{_PAD}H{right}V{join}H0V{block.height}") for y in exits if y + _PAD < join]
    block.lines += [("flow", f"M0 {y}V{block.height}") for y in exits if y + _PAD == join]
    return block


def _under_title(inside: Block) -> Block:
    """Leave a row free above a block."""
    block = Block(height=_GAP + inside.height, ends=inside.ends, tip=inside.tip)
    block.place(inside, 0, _GAP)
    return block
