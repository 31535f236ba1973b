"""Compiler: compensation chains, for the whole run and for the body of each attempt."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from stepsaga.compiler import states
from stepsaga.compiler.builder import Builder, call_in
from stepsaga.compiler.external import bracket, can_record
from stepsaga.compiler.manifest import Site
from stepsaga.compiler.states import EVERYTHING, ROLL_BACK, TOO_LARGE, Block, State
from stepsaga.language.plan import LoopNode, ParallelNode, SequenceNode, StepNode, children, steps_in
from stepsaga.language.steps import ParticipantStep
from stepsaga.protocol import signals, wire

Link = StepNode | ParallelNode | LoopNode

# All that a branch reports: a thousand of these must fit one state's output. The journal has the rest.
_BRANCH_OUTPUT = (
    '{% {"halted": ([$states.input.carry.halted, $states.input.halted][0])'
    '.{"step": step, "index": index, "Error": Error}} %}'
)
_AFTER_BRANCHES = (
    '{% $merge([{"halted": ($states.result.halted)[0]}, '
    '{"carry": $states.input.carry, "index": $states.input.index, "halted": $states.input.halted}]) %}'
)


def links(sequence: SequenceNode) -> Iterator[Link]:
    """What there is to undo, in order. Paths that were not taken have no records, and are passed over."""
    for node in sequence.undo_order:
        if not isinstance(node, StepNode | ParallelNode | LoopNode):
            for child in reversed(children(node)):
                yield from links(child)
        elif any(step.compensation for step in steps_in(node)):
            yield node


@dataclass(frozen=True)
class Chain:
    """Adds a chain to a block, from its last state to its first."""

    builder: Builder
    block: Block
    halt: str
    """Where a compensation that gives up leads."""
    depth: int = 0
    attempt: str | None = None
    """The attempt whose own undo this is."""
    is_main: bool = False
    """The run's own chain, which Catches enter anywhere."""

    def sequence(self, sequence: SequenceNode, then: str) -> str:
        for link in reversed(list(links(sequence))):
            then = self.link(link, then)
        return then

    def link(self, link: Link, then: str) -> str:
        if isinstance(link, StepNode):
            return self._step(link, then)
        return self._parallel(link, then) if isinstance(link, ParallelNode) else self._loop(link, then)

    @property
    def _holds(self) -> bool:
        return self.builder.plan.holds_order or self.attempt is not None

    def _label(self, verb: str, name: str) -> str:
        return f"{verb} {name} ({self.attempt})" if self.attempt else f"{verb} {name}"

    def _catchers(self, step: str, then: str) -> list[State]:
        restart = [states.catch(states.names(signals.Restart), ROLL_BACK)] if self.is_main else []
        return [*restart, states.catch_halt([EVERYTHING], self.halt if self._holds else then, step, self.depth)]

    def _step(self, node: StepNode, then: str) -> str:
        builder, call = self.builder, node.compensation
        assert call is not None
        rank, label = builder.ranks[node], self._label("Undo", node.name)
        rules = wire.StepRules(
            name=node.name, attempts=call.retry.attempts, after={} if self._holds else builder.compensate_after[node]
        )
        local, final = self.attempt is not None, states.names(signals.Halted)
        if not isinstance(node.step, ParticipantStep):
            recorder = then
            # Unless the chain holds, giving up also leads to `then`, which would send the call back for review.
            if not (self._holds and can_record(self.block[then], node) and self._is_in_chain(then)):
                recorder = builder.names.new(self._label("Record undo", node.name))
                self.block[recorder] = builder.invoke("pass", then, self._catchers(node.name, then))
            return bracket(
                builder,
                self.block,
                node,
                call,
                rules,
                label=label,
                recorder=recorder,
                catchers=lambda: self._catchers(node.name, then),
                rank=rank,
                local=local,
                final=final,
            )
        name = builder.names.new(label)
        builder.sites[name] = Site(node.name, "compensation", call.name, False, call.timeout or 0)
        state = builder.invoke(
            "undo",
            then,
            self._catchers(node.name, then),
            function=builder.function_of(node.step),
            retry=call.retry,
            timeout=call.timeout or 0,
            final=final,
            step=rules,
            known_as=node.step.origin.name,
            args=call.arguments,
            rank=rank,
            local=local,
        )
        self.block[name] = {"Comment": f"Calls {call.name}", **state}
        return name

    def _is_in_chain(self, name: str) -> bool:
        call = call_in(self.block[name])
        return call["op"] in ("undo", "finish") or call.get("external", {}).get("undo", False)

    def _branch(self, sequence: SequenceNode, label: str, depth: int) -> State:
        """A branch always succeeds, so that a compensation that gives up does not cut off the others."""
        done = self.builder.names.new(label)
        block: Block = {done: {"Type": "Succeed", "Output": _BRANCH_OUTPUT}}
        inner = replace(self, block=block, halt=done, depth=depth, is_main=False)
        return states.assemble_branch(block, inner.sequence(sequence, done), done)

    def _join(self, node: ParallelNode | LoopNode, state: State, then: str) -> str:
        name = self.builder.names.new(self._label("Undo", node.name))
        after = then
        if self._holds:
            after = self.builder.names.new(self._label("Check undo", node.name))
            self.block[after] = states.choice([("$exists($states.input.halted)", self.halt)], then)
        catchers = [states.catch_halt([error], after, node.name, self.depth) for error in (TOO_LARGE, EVERYTHING)]
        self.block[name] = {**state, "Output": _AFTER_BRANCHES, "Catch": catchers, "Next": after}
        return name

    def _parallel(self, node: ParallelNode, then: str) -> str:
        branches = [
            self._branch(branch, self._label("Undid", f"branch {first.name}"), self.depth)
            for branch in node.branches
            if (first := next(links(branch), None))
        ]
        return self._join(node, {"Type": "Parallel", "Branches": branches}, then)

    def _loop(self, node: LoopNode, then: str) -> str:
        body = self._branch(node.body, self._label("Undid", f"item of {node.name}"), self.depth + 1)
        mapped = self._join(node, states.loop(body, node.max_concurrency, node.distributed), then)
        name = self.builder.names.new(self._label("Plan undo", node.name))
        steps = [step.name for step in steps_in(node) if step.compensation]
        self.block[name] = self.builder.invoke("plan_undo", mapped, self._catchers(node.name, then), steps=steps)
        return name
