"""Compiler: compensation chains. There is one for the whole run, and one for the body of each attempt."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from stepsaga.compiler import states
from stepsaga.compiler.builder import ROLL_BACK, Builder
from stepsaga.compiler.callee import callee_of
from stepsaga.compiler.expressions import FIRST_WAKE, catch_halt, template
from stepsaga.compiler.external import can_record, compile_external_call, is_direct
from stepsaga.compiler.states import EVERYTHING, TOO_LARGE, Block, Catcher, Invoke, State, error_names
from stepsaga.language.plan import LoopNode, ParallelNode, SequenceNode, StepNode, steps_in
from stepsaga.protocol import operations, signals
from stepsaga.protocol.wire import StepRules

Link = StepNode | ParallelNode | LoopNode
"""One part of a chain."""

RESTART = Catcher(error_names(signals.Restart), ROLL_BACK)
HALTED = error_names(signals.Halted)
_AFTER_BRANCHES = (
    "$merge([{'halted': ($states.result.halted)[0]}, "
    "{'carry': $states.input.carry, 'index': $states.input.index, 'halted': $states.input.halted}])"
)


def links(sequence: SequenceNode) -> Iterator[Link]:
    """Yield what there is to undo in `sequence`, in order.

    Every path is in the chain. The steps of a path that was not taken have no records, and are passed over.
    """
    for node in sequence.undo_order:
        if not isinstance(node, Link):
            for child in reversed(node.children):
                yield from links(child)
        elif any(step.compensation for step in steps_in(node)):
            yield node


@dataclass(frozen=True)
class Chain:
    """Adds a chain to a block, from its last state to its first.

    Each method takes the name of the state that comes next, and returns the name of the first state that it added.
    """

    builder: Builder
    block: Block
    halt: str
    """Where a compensation that gives up leads."""
    depth: int = 0
    attempt: str | None = None
    """The attempt whose body this chain undoes. None for the run's own chain."""
    is_main: bool = False
    """This is the top level of the run's own chain, which a Catch may enter anywhere."""

    def sequence(self, sequence: SequenceNode, then: str) -> str:
        """Add the states that undo `sequence`."""
        for link in reversed(list(links(sequence))):
            then = self.link(link, then)
        return then

    def link(self, link: Link, then: str) -> str:
        """Add the states that undo `link`."""
        if isinstance(link, StepNode):
            return self._step(link, then)
        return self._parallel(link, then) if isinstance(link, ParallelNode) else self._loop(link, then)

    @property
    def _holds_order(self) -> bool:
        return self.builder.plan.holds_order or self.attempt is not None

    def _title(self, verb: str, name: str) -> str:
        return f"{verb} {name} ({self.attempt})" if self.attempt else f"{verb} {name}"

    def _add(self, verb: str, subject: str, state: State) -> str:
        name = self.builder.names.new(self._title(verb, subject))
        self.block.states[name] = state
        return name

    def _catchers(self, step: str, then: str) -> list[Catcher]:
        halt = catch_halt([EVERYTHING], self.halt if self._holds_order else then, step, self.depth)
        return [RESTART, halt] if self.is_main else [halt]

    def _step(self, node: StepNode, then: str) -> str:
        builder, call = self.builder, node.compensation
        assert call is not None
        rank = None if self.attempt else builder.ranks[node]
        after = {} if self._holds_order else builder.compensate_after[node]
        rules = StepRules(
            node.name,
            call.retry.attempts,
            after=after,
            give_up_after=node.give_up_after,
            backoff=builder.backoff(call.retry),
        )
        catchers = self._catchers(node.name, then)
        if is_direct(builder, node, undo=True):
            # Unless the order is held, giving up leads to `then` too, which would send the call to review again.
            following = self.block.states[then]
            if not (self._holds_order and can_record(following, node) and _is_in_chain(following)):
                then = self._add("Record undo", node.name, builder.invoke(operations.Proceed(), "", then, catchers))
            title = self._title("Undo", node.name)
            return compile_external_call(
                builder,
                self.block,
                node,
                call,
                rules,
                title=title,
                recorder=then,
                catchers=catchers,
                final=HALTED,
                rank=rank,
            )
        callee = callee_of(builder, node, call, rules)
        state = builder.invoke(
            operations.Undo(**callee.call, rank=rank),
            f"Runs {call.name}, if it is owed.",
            then,
            catchers,
            function=callee.function,
            retry=callee.retry,
            timeout=callee.timeout,
            final=HALTED,
        )
        name = self._add("Undo", node.name, state)
        builder.allow_try_later(self.block, name)
        builder.sites[name] = callee.site
        return name

    def _branch(self, sequence: SequenceNode, subject: str, depth: int) -> Block:
        """Return a branch that always succeeds, so that a compensation that gives up does not cut off the others."""
        done = self.builder.names.new(self._title("Undid", subject))
        block = self.builder.new_branch(self._title("undo", subject))
        block.states[done] = states.Succeed(comment="Reports a compensation that gave up, if any.", output=_report)
        block.start = replace(self, block=block, halt=done, depth=depth, is_main=False).sequence(sequence, done)
        return block

    def _join(self, node: ParallelNode | LoopNode, then: str) -> dict[str, Any]:
        """Return the fields by which the Parallel or Map state of `node` leads on."""
        if self._holds_order:
            comment = "Stops the chain if a compensation gave up."
            check = states.Choice(comment=comment, rules=[("$exists($states.input.halted)", self.halt)], default=then)
            then = self._add("Check undo", node.name, check)
        catchers = [catch_halt([error], then, node.name, self.depth) for error in (TOO_LARGE, EVERYTHING)]
        then = self.builder.unless_parked(self.block, self._title("waits in undo", node.name), then)
        output = f"$merge([{FIRST_WAKE}, {_AFTER_BRANCHES}])" if self.block.parked else _AFTER_BRANCHES
        return {"output": template(output), "catchers": catchers, "next": then}

    def _parallel(self, node: ParallelNode, then: str) -> str:
        branches = [
            self._branch(branch, f"branch {first.name}", self.depth)
            for branch in node.branches
            if (first := next(links(branch), None))
        ]
        state = states.Parallel(comment="Undoes the branches at once.", branches=branches, **self._join(node, then))
        return self._add("Undo", node.name, state)

    def _loop(self, node: LoopNode, then: str) -> str:
        state = states.Map(
            comment="Undoes each item that is owed.",
            body=self._branch(node.body, f"item of {node.name}", self.depth + 1),
            max_concurrency=node.max_concurrency,
            distributed=node.distributed,
            **self._join(node, then),
        )
        plan = operations.PlanUndo(steps=[step.name for step in steps_in(node) if step.compensation])
        comment, catchers = "Lists the items that are owed a compensation.", self._catchers(node.name, then)
        planning = self.builder.invoke(plan, comment, self._add("Undo", node.name, state), catchers)
        return self._add("Plan undo", node.name, planning)


def _is_in_chain(state: State) -> bool:
    operation = state.operation if isinstance(state, Invoke) else None
    if isinstance(operation, operations.BeginExternal):
        return operation.external.undo
    return isinstance(operation, operations.Undo | operations.Finish | operations.ConfirmUndone)


def _report(last: str) -> str:
    """Return the template of a branch's output. A thousand must fit one state's output, so it has no Cause."""
    return template(
        f"{{'halted': ([{last}.carry.halted, {last}.halted][0]).{{'step': step, 'index': index, 'Error': Error}}}}"
    )
