"""Compiler: a saga's structure as plain data, which travels with its definition."""

from collections.abc import Mapping

from stepsaga.language import plan
from stepsaga.language.steps import ParticipantStep
from stepsaga.protocol.wire import Outline
from stepsaga.serialization import types


def outline(
    sequence: plan.SequenceNode, ranks: Mapping[plan.StepNode, int], label: str = "", depth: int = 0
) -> Outline:
    return Outline(kind="sequence", label=label, children=[_node(node, ranks, depth) for node in sequence.nodes])


def _node(node: plan.Node, ranks: Mapping[plan.StepNode, int], depth: int) -> Outline:
    def inside(*labels: str, depth: int = depth) -> list[Outline]:
        sequences = plan.children(node)
        return [
            outline(s, ranks, label, depth) for s, label in zip(sequences, labels or [""] * len(sequences), strict=True)
        ]

    match node:
        case plan.StepNode(step=step):
            return Outline(
                kind="step",
                name=node.name,
                participant=step.participant.name if isinstance(step, ParticipantStep) else None,
                action=node.action.name,
                compensation=node.compensation.name if node.compensation else None,
                no_undo="read only" if step.read_only else step.no_undo,
                phase=node.phase,
                rank=ranks[node] if node.compensation else 0,
                depth=depth,
                returns=node.returns is not type(None),
                callback=node.reply_within is not None,
                exactly_once=isinstance(step, ParticipantStep) and step.options.get("exactly_once", False),
                json_schema=None if node.returns is type(None) else types.schema_of(node.returns),
            )
        case plan.ParallelNode():
            return Outline(kind="parallel", name=node.name, children=inside())
        case plan.LoopNode():
            return Outline(
                kind="for_each",
                name=node.name,
                label=node.text,
                json_schema=types.schema_of(node.item_type),
                children=inside(depth=depth + 1),
            )
        case plan.WhenNode():
            return Outline(kind="when", name=node.name, label=node.condition.text, children=inside("then", "otherwise"))
        case plan.AttemptNode():
            return Outline(kind="attempt", name=node.name, children=inside("", *map(", ".join, node.errors)))
        case plan.NestedNode():
            return Outline(
                kind="saga",
                name=node.name,
                json_schema=types.schema_of(node.input_type) if node.input else None,
                children=inside(),
            )
        case plan.WaitNode():
            return Outline(kind="wait", name=node.name, label=node.text)
        case plan.EndNode():
            return Outline(kind="end", name=node.outcome)
