"""Compiler: the forward path. Each node is added after the one that follows it, so it knows where it leads."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from stepsaga.compiler import states
from stepsaga.compiler.builder import Builder, call_in
from stepsaga.compiler.chain import Chain
from stepsaga.compiler.external import bracket, can_record
from stepsaga.compiler.manifest import CONTROL, Site
from stepsaga.compiler.states import COMPLETED, EVERYTHING, TOO_LARGE, Block, State
from stepsaga.language import plan
from stepsaga.language.plan import Node, SequenceNode, StepNode
from stepsaga.language.retry import seconds
from stepsaga.language.steps import ParticipantStep
from stepsaga.protocol import signals, wire
from stepsaga.protocol.records import finished_mark, mark_name, record_name
from stepsaga.serialization import types

Target = str | wire.Ending
"""A state's name, or the end of the run."""

# Their numbers must fit one state's input beside the carry.
MOST_DISTRIBUTED_ITEMS = 25_000
_BRANCH_CAUSE = '{% $string({"error": $states.input.error, "halted": $states.input.halted}) %}'
_REJECTED = states.names(signals.Rejected)


@dataclass(frozen=True)
class Forward:
    builder: Builder
    block: Block
    on_failure: Callable[[Node, bool], str]
    """Where a node's failure leads, given whether it was a rejection."""
    halt: str
    """Where an attempt that cannot be undone leads."""
    read_later: frozenset[str]
    end: str | None = None
    """Where `end` leads in a nested saga that the run goes on from."""
    ending: wire.Ending | None = None
    """How the run ends, if `end` belongs to a nested saga that is its last step."""
    depth: int = 0
    loops: int = 1
    guards: tuple[tuple[str, int], ...] = ()

    def sequence(self, sequence: SequenceNode, then: Target) -> Target:
        following: Node | None = None
        for node in reversed(sequence.nodes):
            then = self._node(node, then, following)
            following = node
        return then

    def land(self, target: Target, node: Node) -> str:
        """A state to lead to. Only an invocation can complete the run."""
        if isinstance(target, str):
            return target
        label = f"Complete as {target.outcome}" if (target.outcome or "").isidentifier() else "Complete"
        return self.control(label.encode("ascii", "ignore").decode(), "pass", node, COMPLETED, ends=target)

    def control(self, label: str, op: wire.Op, node: Node, then: str, **fields: Any) -> str:
        name = self.builder.names.new(label)
        catcher = states.catch_failure(
            [EVERYTHING], self.on_failure(node, False), getattr(node, "name", None), self.depth
        )
        self.block[name] = self.builder.invoke(op, then, [catcher], **fields)
        return name

    def _node(self, node: Node, then: Target, following: Node | None) -> Target:
        match node:
            case StepNode():
                return self._step(node, then, following if isinstance(following, StepNode) else None)
            case plan.ParallelNode():
                branches = [self._branch(branch, f"branch {_first(branch)}", self.depth) for branch in node.branches]
                return self._fan_out(node, {"Type": "Parallel", "Branches": branches, "Output": states.INPUT}, then)
            case plan.LoopNode():
                return self._loop(node, then)
            case plan.WhenNode():
                return self._when(node, then)
            case plan.AttemptNode():
                return self._attempt(node, then)
            case plan.NestedNode():
                return self._nested(node, then)
            case plan.WaitNode():
                return self._wait(node, then)
            case plan.EndNode():
                return self.end or self.ending or wire.Ending(outcome=node.outcome, output=node.output)

    def _wait(self, node: plan.WaitNode, then: Target) -> str:
        name = self.builder.names.new(_title(node.name))
        self.block[name] = states.pause(self.land(then, node))
        fields: dict[str, Any] = {"name": node.name, "source": node.until, "is_time": node.is_time}
        timing = self.control(f"Time {node.name}", "sleep", node, name, **fields)
        if "literal" not in node.until:
            yearly = {"IntervalSeconds": signals.LONGEST_WAIT, "BackoffRate": 1, "MaxAttempts": 10_000}
            self.block[timing]["Retry"].insert(1, {"ErrorEquals": states.names(signals.Waiting), **yearly})
        return timing

    def _step(self, node: StepNode, then: Target, following: StepNode | None) -> str:
        builder, call = self.builder, node.action
        # One fence is enough to stop a line of steps; items and attempts have claims that look at more.
        has_door = following and following.phase != "pivot" and not self.depth and not self.guards
        rules = wire.StepRules(
            name=node.name,
            attempts=call.retry.attempts,
            rank=builder.ranks[node] if node.compensation else 0,
            phase=node.phase,
            guards=dict(self.guards),
            door=following.name if following and has_door else None,
            key_lifetime=None if node.probe is not None or node.step.read_only else seconds(node.step.key_lifetime),
        )
        ends, target = (None, then) if isinstance(then, str) else (then, COMPLETED)

        def catchers() -> list[State]:
            rejected, failed = self.on_failure(node, True), self.on_failure(node, False)
            direct = [states.catch_failure(_REJECTED, rejected, node.name, self.depth)] if rejected != failed else []
            return [*direct, states.catch_failure([EVERYTHING], failed, node.name, self.depth)]

        if not isinstance(node.step, ParticipantStep):
            # If an attempt's first state failed to record the call, the run would go on without that record.
            if not can_record(self.block.get(target), node) or target in builder.attempt_starts:
                target = self.control(f"Record {node.name}", "pass", node, target, ends=ends)
            return bracket(
                builder,
                self.block,
                node,
                call,
                rules,
                label=node.name,
                recorder=target,
                catchers=catchers,
                final=_REJECTED,
            )

        name = builder.names.new(node.name)
        builder.sites[name] = Site(node.name, "action", call.name, False, call.timeout or 0)
        own: dict[str, Any] = {
            "function": builder.function_of(node.step),
            "timeout": call.timeout,
            "final": _REJECTED,
            "step": rules,
            "known_as": node.step.origin.name,
        }
        settling: dict[str, Any] = {"ends": ends, "keep": node.name in self.read_later}
        if node.reply_within:
            target = self._await_reply(node, builder.invoke("collect", target, catchers(), **own, **settling), rules)
            settling = {
                "reply_within": node.reply_within,
                "reply_schema": types.schema_of(node.returns),
                "irreversible": node.phase != "before" and not (node.step.read_only or node.step.no_undo),
            }
        self.block[name] = builder.invoke(
            "act",
            target,
            catchers(),
            retry=call.retry,
            patient=node.phase != "before",
            args=call.arguments,
            probe=node.probe,
            **own,
            **settling,
        )
        if node.step.options.get("exactly_once"):
            self.block[name]["Arguments"]["Payload"]["retries"] = "{% $states.context.State.RetryCount %}"
        return name

    def _await_reply(self, node: StepNode, collecting: State, rules: wire.StepRules) -> str:
        name, collect = map(self.builder.names.new, (f"Await {node.name}", f"Collect {node.name}"))
        over = [*states.names(signals.Done), "States.Timeout"]
        failed = states.catch_failure([EVERYTHING], self.on_failure(node, False), node.name, self.depth)
        state = self.builder.invoke("listen", collect, [states.catch(over, collect), failed], final=over, step=rules)
        state.update(
            Resource=f"{states.INVOKE}.waitForTaskToken",
            TimeoutSeconds="{% $states.input.seconds %}",
            Output=states.INPUT,
        )
        state["Arguments"]["Payload"]["token"] = "{% $states.context.Task.Token %}"
        self.block.update({name: state, collect: collecting})
        return name

    def _branch(self, sequence: SequenceNode, label: str, depth: int, finish: plan.LoopNode | None = None) -> State:
        """A failure leaves a branch through its Fail state, which passes on what the Catch saw."""
        done, failed = map(self.builder.names.new, (f"Finished {label}", f"Failed in {label}"))
        block: Block = {
            done: {"Type": "Succeed", "Output": {}},
            failed: {"Type": "Fail", "Error": signals.BRANCH_FAILED, "Cause": _BRANCH_CAUSE},
        }
        loops = self.loops if depth == self.depth else count_loops(sequence)
        inner = replace(self, block=block, on_failure=lambda *_: failed, halt=failed, depth=depth, loops=loops)
        then = done
        if finish:
            note = wire.Binding(name=finished_mark(finish.name), source={"literal": "true"})
            then = inner.control(f"Note {label}", "pass", finish, done, binds=[note])
        return states.assemble_branch(block, str(inner.sequence(sequence, then)), done)

    def _fan_out(self, node: plan.ParallelNode | plan.LoopNode, state: State, then: Target) -> str:
        name, failed = self.builder.names.new(_title(node.name)), self.on_failure(node, False)
        catchers = [
            states.catch(
                [signals.BRANCH_FAILED], failed, "{% $merge([$states.input, $parse($states.errorOutput.Cause)]) %}"
            ),
            *(states.catch_failure([error], failed, node.name, self.depth) for error in (TOO_LARGE, EVERYTHING)),
        ]
        self.block[name] = {**state, "Catch": catchers, "Next": self.land(then, node)}
        return name

    def _loop(self, node: plan.LoopNode, then: Target) -> str:
        last = node.body.nodes[-1]
        body = self._branch(
            node.body, f"item of {node.name}", self.depth + 1, None if isinstance(last, StepNode) else node
        )
        output = {"carry": "{% $states.input.carry %}", "index": "{% $states.input.index %}"}
        mapped = self._fan_out(
            node, {**states.loop(body, node.max_concurrency, node.distributed), "Output": output}, then
        )
        loop = wire.Loop(
            most=MOST_DISTRIBUTED_ITEMS if node.distributed else None,
            events=_events(node.body) + (2 if isinstance(last, StepNode) else 7),
            among=max(self.loops, 1),
            last=record_name(last.name, "") if isinstance(last, StepNode) else mark_name(finished_mark(node.name), ""),
            s3_items=self.builder.shape(node.item_type, self.builder.functions[CONTROL]) if node.in_s3 else None,
        )
        return self.control(f"Plan {node.name}", "plan", node, mapped, name=node.name, source=node.items, loop=loop)

    def _paths(self, label: str, node: Node, paths: list[SequenceNode], then: Target) -> str:
        entries = [self.land(self.sequence(path, then), node) for path in paths]
        if len(entries) == 1:
            return entries[0]
        name = self.builder.names.new(label)
        rules = [(f"$states.input.carry.choice = {i}", entry) for i, entry in enumerate(entries[:-1])]
        self.block[name] = states.choice(rules, entries[-1])
        return name

    def _when(self, node: plan.WhenNode, then: Target) -> str:
        chosen = self._paths(_title(node.name), node, [node.then, node.otherwise], then)
        return self.control(
            f"Decide {node.name}", "choose", node, chosen, name=node.name, test=self.builder.test(node.condition)
        )

    def _attempt(self, node: plan.AttemptNode, then: Target) -> Target:
        builder, divert = self.builder, self.builder.names.new(f"Divert {node.name}")
        paths = self._paths(f"Choose path of {node.name}", node, node.paths, then)
        undo = Chain(builder, self.block, self.halt, self.depth, attempt=node.name).sequence(node.body, paths)
        kept = states.catch(
            states.names(signals.Done), self.land(then, node), '{% $merge([$states.input, {"error": null}]) %}'
        )
        self.block[divert] = builder.invoke(
            "divert",
            undo,
            [kept, states.catch([EVERYTHING], self.on_failure(node, False))],
            name=node.name,
            paths=[wire.Path(errors=errors) for errors in node.errors],
            steps=[step.name for step in plan.steps_in(node.body)],
        )
        inside = replace(self, on_failure=lambda *_: divert, guards=(*self.guards, (node.name, self.depth)))
        keep = inside.control(f"Keep {node.name}", "keep", node, kept["Next"], name=node.name)
        start = str(inside.sequence(node.body, keep))
        builder.attempt_starts.add(start)
        return start

    def _nested(self, node: plan.NestedNode, then: Target) -> Target:
        inner = replace(self, end=then) if isinstance(then, str) else replace(self, end=None, ending=then)
        entry = inner.sequence(node.body, then)
        if node.input is None:
            return entry
        if isinstance(entry, str) and isinstance(node.body.nodes[0], StepNode):
            state = self.block[entry]
        else:
            entry = self.control(f"Enter {node.name}", "pass", node, self.land(entry, node))
            state = self.block[entry]
        shape = self.builder.shape(node.input_type, self.builder.function_in(state))
        binding = wire.Binding(name=plan.input_mark(node.name), source=node.input, shape=shape)
        call_in(state)["binds"] = [wire.quoted(binding.model_dump(mode="json"))]
        return entry


def _title(name: str) -> str:
    word, _, rest = name.partition(" ")
    return f"{word.replace('_', ' ').capitalize()} {rest}".strip() if "." not in word else f"Wait in {name}"


def _first(sequence: SequenceNode) -> str:
    return next((node.name for node in plan.walk(sequence) if not isinstance(node, plan.EndNode)), "")


def count_loops(sequence: SequenceNode) -> int:
    """How many inline loops share one level's history."""
    return sum(
        (not node.distributed) if isinstance(node, plan.LoopNode) else sum(map(count_loops, plan.children(node)))
        for node in sequence.nodes
    )


def _events(sequence: SequenceNode) -> int:
    """History events when all goes well: 5 for an invocation, 6 for a callback, 2 for other states."""
    total = 0
    for node in sequence.nodes:
        if isinstance(node, StepNode):
            total += 15 if not isinstance(node.step, ParticipantStep) else 16 if node.reply_within else 5
        else:
            total += 9 + (0 if isinstance(node, plan.LoopNode) else sum(map(_events, plan.children(node))))
    return total
