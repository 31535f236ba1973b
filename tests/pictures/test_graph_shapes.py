"""The shapes of a graph are written without a template, so nothing escapes their texts by default."""

from xml.etree import ElementTree

from stepsaga.pictures.call_states import CallState
from stepsaga.pictures.graph_layout import Block, Box
from stepsaga.pictures.graph_shapes import shapes_of

MARKUP = "\"'><script>&amp;"


def test_every_text_of_a_graph_stays_text():
    box = Box(0, 0, 10, 10, "action", MARKUP, [MARKUP], MARKUP, (MARKUP, "action"), CallState("done", MARKUP))
    inner = Block(frame=MARKUP, tip=MARKUP, boxes=[box], labels=[(0, 0, MARKUP)])
    picture = ElementTree.fromstring(f"<svg>{''.join(shapes_of(Block(inner=[(0, 0, inner)])))}</svg>")
    texts = [node.text for node in picture.iter() if node.tag in ("text", "title")]
    assert texts == [*[MARKUP] * 6, f"✓ {MARKUP}"]
    assert [node.get("data-step") for node in picture.iterfind(".//*[@data-step]")] == [MARKUP]
