"""Description to plan: the order in which a sequence is compensated."""

from collections.abc import Callable, Sequence

from stepsaga.language.plan import Node, SequenceNode
from stepsaga.language.refs import name_of


def with_undo_order(
    described: Sequence[object], nodes: Sequence[Node], report: Callable[[object, str], None]
) -> SequenceNode:
    """Return the nodes as a sequence that is compensated in reverse.

    The exception is that a step waits for the earlier steps named in its `compensate_after`.

    Args:
        described: The steps and words as the user wrote them.
        nodes: The node of each.
        report: Called with the step or word, and the message, of each problem.
    """
    positions: dict[str, int] = {}
    waits_for: list[set[int]] = []
    for position, item in enumerate(described):
        wanted = getattr(item, "compensate_after", None) or ()
        names = [name_of(other) for other in (wanted if isinstance(wanted, list | tuple) else [wanted])]
        for name in names:
            if name not in positions:
                report(item, f"compensate_after names {name!r}; name an earlier step of the same sequence")
        named = {positions[name] for name in names if name in positions}
        waits_for.append(named.union(*(waits_for[other] for other in named)))
        if hasattr(item, "name"):
            positions[name_of(item)] = position

    awaited = {
        node: [nodes[p] for p in sorted(others)] for node, others in zip(nodes, waits_for, strict=True) if others
    }
    order: list[int] = []
    held: list[int] = []
    for position in reversed(range(len(nodes))):
        held.append(position)
        while (ready := next((p for p in held if not waits_for[p]), None)) is not None:
            held.remove(ready)
            order.append(ready)
            for other in held:
                waits_for[other].discard(ready)
    return SequenceNode(list(nodes), [nodes[position] for position in order], awaited)
