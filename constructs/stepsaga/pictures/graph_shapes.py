"""Pictures: writes the frames, lines and boxes of a laid-out graph as SVG elements.

This is not in the template `graph.svg`, because Jinja looks up and escapes every coordinate, and that took a third of a
page's time. So each text that may come from a user must be escaped here.
"""

from collections.abc import Iterator
from html import escape

from stepsaga.pictures.graph_layout import ROW_HEIGHT, Block, Box

_BASELINE = 19


def shapes_of(block: Block) -> Iterator[str]:
    """Yield the lines of SVG that draw a block and everything inside it."""
    if block.frame:
        yield (
            f'<g class="frame"><title>{escape(block.tip)}</title>'
            f'<rect x="{-block.left}" width="{block.left + block.right}" height="{block.height}" rx="10"/>'
            f'<text x="{block.title_x}" y="{_BASELINE}">{escape(block.frame)}</text></g>'
        )
    for style, path in block.lines:
        yield f'<path class="{style}" d="{path}"/>'
    for x, y, text in block.labels:
        yield f'<text class="lead" x="{x}" y="{y}">{escape(text)}</text>'
    for box in block.boxes:
        yield from _box(box)
    for x, y, inner in block.inner:
        yield f'<g transform="translate({x} {y})">'
        yield from shapes_of(inner)
        yield "</g>"


def _box(box: Box) -> list[str]:
    data, radius = "", 15 if box.kind in ("wait", "end") else 6
    if box.call and box.call_state:
        step, role = box.call
        data = f' data-step="{escape(step)}" data-role="{role}" data-state="{box.call_state.state}"'
    lines = [
        f'<g class="box {box.kind}" transform="translate({box.x + box.width // 2} {box.y})"{data}>',
        f"  <title>{escape(box.tip)}</title>",
        f'  <rect x="{-box.width // 2}" width="{box.width}" height="{box.height}" rx="{radius}"/>',
        f'  <text class="name" y="{_BASELINE + box.inset}">{escape(box.name)}</text>',
    ]
    for row, note in enumerate(box.notes, 1):
        lines.append(f'  <text y="{_BASELINE + ROW_HEIGHT * row}">{escape(note)}</text>')
    if box.call_state:
        lines.append(f'  <text class="mark" y="{box.height - 11 - box.inset}">{escape(str(box.call_state))}</text>')
    lines.append("</g>")
    return lines
