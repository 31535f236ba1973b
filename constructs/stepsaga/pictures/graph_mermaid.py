"""Pictures: a saga's graph as a Mermaid flowchart."""

import re
from itertools import count

from stepsaga.pictures.wording import branches, plain, title, traits
from stepsaga.protocol.wire import Outline

# Even inside quotes Mermaid reads HTML, Markdown, mathematics, icons, directives and `direction TB`.
_SPECIAL = re.compile(r"[^\w ,.=-]|(?<![^\W_])[_-]|_(?![^\W_])|\.(?= |$)|(?<=direction) ")

Exit = tuple[str, str]
"""A node that the flow leaves, and the arrow by which it does."""


def as_mermaid(outline: Outline) -> str:
    chart = _Chart()
    chart.sequence(outline, [])
    styles = ["classDef undo stroke-dasharray: 4 3", "classDef pivot stroke-width: 4px"]
    return "\n".join(["flowchart TD", *chart.nodes, *(f"  {line}" for line in [*chart.edges, *styles])])


def _quoted(*lines: str) -> str:
    return '"' + "<br>".join(_SPECIAL.sub(lambda found: f"#{ord(found[0])};", line) for line in lines) + '"'


class _Chart:
    def __init__(self) -> None:
        self.nodes: list[str] = []
        # Edges come last, since one inside a subgraph would pull both of its ends in.
        self.edges: list[str] = []
        self._numbers = count(1)
        self._depth = 1
        self._ended: list[Exit] = []

    def sequence(self, sequence: Outline, exits: list[Exit]) -> list[Exit]:
        for node in sequence.children:
            exits = self._word(node, exits)
        return exits

    def _node(self, shape: str, exits: list[Exit]) -> str:
        name = f"n{next(self._numbers)}"
        self.nodes.append(f"{'  ' * self._depth}{name}{shape}")
        self.edges += [f"{source} {arrow} {name}" for source, arrow in exits]
        return name

    def _word(self, node: Outline, exits: list[Exit]) -> list[Exit]:
        label = _quoted(title(node))
        match node.kind:
            case "step":
                style = ":::pivot" if node.phase == "pivot" else ""
                name = self._node(f"[{_quoted(title(node), *traits(node))}]{style}", exits)
                if node.compensation:
                    self._node(f"({_quoted(plain(node.compensation))}):::undo", [(name, "-.->|undo|")])
                return [(name, "-->")]
            case "wait":
                return [(self._node(f"([{label}])", exits), "-->")]
            case "end":
                self._ended.append((self._node(f"([{label}])", exits), "-->"))
                return []
            case "when":
                return self._paths(self._node(f"{{{{{label}}}}}", exits), branches(node))
            case "attempt":
                name, exits = self._group(label, node.children[:1], exits)
                return exits + self._paths(name, branches(node)[1:])
        before = len(self._ended)
        _, exits = self._group(label, node.children, exits)
        # An `end` in a nested saga goes on with the parent.
        exits += self._ended[before:]
        del self._ended[before:]
        # Without a point to join at, two wide groups in a row would need an edge for every pair of branches.
        return [(self._node('((" "))', exits), "-->")] if len(exits) > 1 else exits

    def _paths(self, source: str, paths: list[tuple[str, Outline]]) -> list[Exit]:
        return [exit for lead, path in paths for exit in self.sequence(path, [(source, f"-->|{_quoted(lead)}|")])]

    def _group(self, label: str, sequences: list[Outline], exits: list[Exit]) -> tuple[str, list[Exit]]:
        name, indent = f"n{next(self._numbers)}", "  " * self._depth
        self.nodes.append(f"{indent}subgraph {name} [{label}]")
        self._depth += 1
        exits = [exit for sequence in sequences for exit in self.sequence(sequence, exits)]
        self._depth -= 1
        self.nodes.append(f"{indent}end")
        return name, exits
