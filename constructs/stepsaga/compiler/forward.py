"""Compiler: the forward path. Each node is added after the one that follows it, so that it knows where it leads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic_core import to_json

from stepsaga.compiler import history, states
from stepsaga.compiler.builder import Builder
from stepsaga.compiler.callee import callee_of
from stepsaga.compiler.chain import Chain
from stepsaga.compiler.expressions import (
    CAUGHT_AS_TEXT,
    FIRST_WAKE,
    INPUT,
    catch_failure,
    catch_later,
    from_input,
    template,
)
from stepsaga.compiler.external import can_record, compile_external_call, is_direct
from stepsaga.compiler.states import COMPLETED, EVERYTHING, TOO_LARGE, Block, Catcher, Invoke, State, error_names
from stepsaga.language import plan
from stepsaga.language.plan import Node, SequenceNode, StepNode
from stepsaga.language.retry import seconds
from stepsaga.language.steps import ParticipantStep
from stepsaga.protocol import operations, signals
from stepsaga.protocol.operations import Operation, Proceed
from stepsaga.protocol.sources import Constant, ForAllItems, Part, Source, depth_of
from stepsaga.protocol.table_keys import finished_mark, mark_name, record_name
from stepsaga.protocol.wire import Ending, StepRules
from stepsaga.serialization import types

Next = str | Ending
"""What comes next: a state's name, or the end of the run."""

_REJECTED = error_names(signals.Rejected)
# With more items at once, their claims check gates. See `journal.gates`.
_MOST_ON_HEADER = 10
_MOST_REPEATS = 10_000


@dataclass(frozen=True)
class Forward:
    """Adds the forward path to one block. Each method takes what comes next, and returns where its states begin."""

    builder: Builder
    block: Block
    on_failure: Callable[[Node, bool], str]
    """Gives the state that a node's failure leads to, given whether it was a rejection."""
    halt: str
    """Where an attempt that cannot be undone leads."""
    read_later: frozenset[str]
    """The steps whose results something on the forward path reads."""
    after_group: Next | None = None
    """Where an ending leads in the enclosing group. None outside any, where it completes the run."""
    depth: int = 0
    guards: tuple[tuple[str, int], ...] = ()
    """The enclosing attempts, each with its loop depth."""
    reminds_of: operations.Awaited | None = None
    """While a reminder is added: the wait that it belongs to."""

    def sequence(self, sequence: SequenceNode, then: Next) -> Next:
        """Add the states of `sequence`."""
        following: Node | None = None
        for node in reversed(sequence.nodes):
            then = self._node(node, then, following)
            following = following if _only_waits(node) else node
        return then

    def state_for(self, then: Next, node: Node) -> str:
        """Return the name of a state for `then`, which follows `node`. Only an invocation can complete the run."""
        if isinstance(then, str):
            return then
        title = f"Complete as {then.outcome}" if (then.outcome or "").isidentifier() else "Complete"
        return self.control(title.encode("ascii", "ignore").decode(), Proceed(ends=then), "", node, COMPLETED)

    def control(self, title: str, operation: Operation, comment: str, node: Node, then: str) -> str:
        """Add a state called `title`, in which the control function performs `operation` on behalf of `node`."""
        return self._add(title, self.builder.invoke(operation, comment, then, [self._catch_all(node)]))

    def invocation(self, name: str) -> Invoke:
        """Return the state called `name`, which is known to be an invocation."""
        state = self.block.states[name]
        assert isinstance(state, Invoke)
        return state

    def _add(self, title: str, state: State) -> str:
        name = self.builder.names.new(title)
        self.block.states[name] = state
        return name

    def _catch_all(self, node: Node) -> Catcher:
        return catch_failure([EVERYTHING], self.on_failure(node, False), node.name, self.depth)

    def _node(self, node: Node, then: Next, following: Node | None) -> Next:
        match node:
            case StepNode():
                return self._step(node, then, following)
            case plan.ControlNode():
                entry = self._choice(node.title, node, node.paths, then) if node.paths else self.state_for(then, node)
                for stage in reversed(node.stages):
                    entry = self._stage(stage, node, entry)
                return entry
            case plan.ParallelNode():
                return self._parallel(node, then)
            case plan.LoopNode():
                return self._loop(node, then)
            case plan.GuardNode():
                return self._guard(node, then)
            case plan.GroupNode():
                return self._group(node, then)
        return self.after_group or Ending(node.name, self.builder.plan.output)

    def _stage(self, stage: plan.Perform, node: Node, then: str) -> str:
        if stage.pause and not self.builder.parks:
            then = self._add(stage.pause, states.Wait(comment="Waits until the recorded time.", next=then))
        name = self.control(stage.title, stage.operation, stage.comment, node, then)
        state = self.invocation(name)
        if stage.pause and self.builder.parks:
            self.builder.allow_try_later(self.block, name)
        elif stage.repeat:
            signal, interval = stage.repeat
            state.patient_retriers.insert(0, states.Retrier(error_names(signal), _MOST_REPEATS, interval, backoff=1))
        if stage.listener:
            state.operation = state.operation.replace(guards=dict(self.guards))
            self._await_answer(node, name, stage.listener)
        return name

    def _await_answer(self, node: Node, check: str, listener: Operation) -> str:
        """Add the pause and the reminders of `node`, which all lead back to the state `check`. Returns the pause."""
        state = self.invocation(check)
        pause = entry = self.pause_until_woken(node.name, check, listener, self._catch_all(node))
        if node.notices:
            awaited = operations.Awaited(
                node.name,
                signal=node.signal if isinstance(node, plan.ControlNode) else None,
                interrupted_by=node.interrupting_signal if isinstance(node, StepNode) else None,
            )
            rules = [
                (f"$states.input.reminder = '{each.name}'", self.notice(each, check, awaited)) for each in node.notices
            ]
            choice = states.Choice(comment="Runs the reminder that is due, if any.", rules=rules, default=pause)
            entry = self._add(f"Remind {node.name}", choice)
            reminders = [operations.Reminder(each.name, each.due_after) for each in node.notices]
            state.operation = state.operation.replace(reminders=reminders)
        if entry != check:
            state.catchers.insert(0, catch_later(entry))
        return pause

    def pause_until_woken(self, subject: str, check: str, listener: Operation, failed: Catcher) -> str:
        """Return the state in which the run waits before it goes back to `check`. A run that is parked needs none."""
        self.builder.allow_parking(self.block, self.invocation(check))
        if self.builder.parks:
            return check
        over = [*error_names(signals.Done), "States.Timeout"]
        catchers = [Catcher(over, check), failed]
        listening = self.builder.invoke(listener, "Waits for the answer.", check, catchers, final=over)
        listening.waits_for_token = True
        return self._add(f"Await {subject}", listening)

    def notice(self, node: StepNode, then: str, reminds_of: operations.Awaited | None = None) -> str:
        """Add a step that leads to `then` whether it succeeds or fails."""
        return replace(self, on_failure=lambda *_: then, reminds_of=reminds_of)._step(node, then, None)

    def _choice(self, title: str, node: Node, paths: Sequence[SequenceNode], then: Next) -> str:
        """Add the paths, and a Choice among them by the number that an earlier operation left in the carry."""
        entries = [self.state_for(self.sequence(path, then), node) for path in paths]
        if len(entries) == 1:
            return entries[0]
        rules = [(f"$states.input.carry.choice = {number}", entry) for number, entry in enumerate(entries[:-1])]
        return self._add(title, states.Choice(comment="Takes the recorded path.", rules=rules, default=entries[-1]))

    def _step(self, node: StepNode, then: Next, following: Node | None) -> str:
        builder, call = self.builder, node.action
        if builder.plan.lock:
            # Completing the run passes its lock on, which only the control function may do.
            then = self.state_for(then, node)
        rules = StepRules(
            name=node.name,
            attempts=call.retry.attempts,
            rank=builder.ranks[node] if node.compensation else 0,
            phase=node.phase,
            guards=dict(self.guards),
            give_up_after=node.give_up_after,
            backoff=builder.backoff(call.retry, is_reminder=self.reminds_of is not None),
            notice=node.notice,
            next_step=self._next_step_hint(following),
            key_lifetime=None if node.probe is not None or node.step.read_only else seconds(node.step.key_lifetime),
        )
        ends, target = (None, then) if isinstance(then, str) else (then, COMPLETED)
        catchers = [self._catch_all(node)]
        if (rejected := self.on_failure(node, True)) != catchers[0].next:
            catchers.insert(0, catch_failure(_REJECTED, rejected, node.name, self.depth))
        if not is_direct(builder, node, undo=False):
            return self._claimed_step(node, rules, target, ends, catchers)

        # If an attempt's first state failed to record the call, the run would go on without that record.
        if node.notice or not can_record(self.block.states.get(target), node) or target in builder.guard_starts:
            target = self.control(f"Record {node.name}", Proceed(ends=ends), "", node, target)
        return compile_external_call(
            builder, self.block, node, call, rules, title=node.name, recorder=target, catchers=catchers, final=_REJECTED
        )

    def _next_step_hint(self, following: Node | None) -> str | None:
        """Return the name of the step that follows, if it may be claimed without a look at the header.

        Blocking one step is enough to stop a plain line of steps. The claims of the pivot, of a loop's items and of an
        attempt's steps must look at more.
        """
        is_plain = isinstance(following, StepNode) and following.phase != "pivot" and not self.depth and not self.guards
        return following.name if following and is_plain else None

    def _claimed_step(
        self, node: StepNode, rules: StepRules, then: str, ends: Ending | None, catchers: list[Catcher]
    ) -> str:
        builder, call = self.builder, node.action
        name, callee = builder.names.new(node.name), callee_of(builder, node, call, rules)
        builder.sites[name] = callee.site
        own: dict[str, Any] = {"function": callee.function, "timeout": callee.timeout, "final": _REJECTED}
        keep = node.name in self.read_later
        act = operations.Act(**callee.call, keep=keep, ends=ends, reminds_of=self.reminds_of)
        if node.reply_within:
            collect, signal = operations.Collect(**callee.collect, keep=keep, ends=ends), node.interrupting_signal
            if node.interrupted_by:
                shape = builder.plan.code.shape(node.interrupted_by)
                collect = collect.replace(interrupted_by=signal, signal_shape=shape)
            comment = "Records the reply, or that none came."
            collect = collect.replace(within=node.reply_within) if node.notices else collect
            check = self._add(f"Collect {node.name}", builder.invoke(collect, comment, then, catchers, **own))
            pause = self._await_answer(node, check, operations.Listen(step=rules, interrupted_by=signal))
            # Only `check` knows when the first reminder is due.
            then = check if node.notices else pause
            callback = operations.Callback(node.reply_within, types.schema_of(node.returns), node.is_irreversible)
            act = act.replace(callback=callback, keep=False, ends=None)
        patient = node.phase != "before"
        state = builder.invoke(act, f"Runs {call.name}.", then, catchers, retry=callee.retry, patient=patient, **own)
        state.counts_retries = isinstance(node.step, ParticipantStep) and node.step.options.get("exactly_once", False)
        self.block.states[name] = state
        if self.reminds_of:
            # The wait goes on meanwhile, so that its answer is not held up.
            state.catchers.insert(0, catch_later(then))
        else:
            builder.allow_try_later(self.block, name)
        return name

    def _branch(self, sequence: SequenceNode, subject: str, loop: plan.LoopNode | None = None) -> Block:
        """Return a branch, or the body of `loop`. A failure leaves it by a Fail state, with what the Catch saw."""
        done, failed = map(self.builder.names.new, (f"Finished {subject}", f"Failed in {subject}"))
        block = self.builder.new_branch(subject)
        block.states[done] = states.Succeed(comment="Ends the branch.", output=lambda _: {})
        comment = "Passes the failure out of the branch."
        block.states[failed] = states.Fail(comment=comment, error=signals.BRANCH_FAILED, cause=CAUGHT_AS_TEXT)
        inner = replace(self, block=block, on_failure=lambda *_: failed, halt=failed)
        if loop:
            inner = replace(inner, depth=self.depth + 1)
            if not isinstance(sequence.nodes[-1], StepNode):
                note = Proceed(name=loop.name, binds=operations.Binding(finished_mark(loop.name), Constant("true")))
                done = inner.control(f"Note {subject}", note, "", loop, done)
        block.start = inner.state_for(inner.sequence(sequence, done), sequence.nodes[0])
        return block

    def _fan_in(self, node: Node, then: Next) -> dict[str, Any]:
        """Return the fields by which the Parallel or Map state of `node` leads on."""
        failed = self.on_failure(node, False)
        from_branch = template("$merge([$states.input, $parse($states.errorOutput.Cause)])")
        catchers = [
            Catcher([signals.BRANCH_FAILED], failed, output=from_branch),
            *(catch_failure([error], failed, node.name, self.depth) for error in (TOO_LARGE, EVERYTHING)),
        ]
        return {"catchers": catchers, "next": self.state_for(then, node)}

    def _parallel(self, node: plan.ParallelNode, then: Next) -> str:
        branches = [self._branch(branch, f"branch {_first_name(branch)}") for branch in node.branches]
        comment = "Runs the branches at once."
        then = self.builder.unless_parked(self.block, f"waits in {node.name}", self.state_for(then, node))
        output = template(f"$merge([$states.input, {FIRST_WAKE}])") if self.block.parked else INPUT
        state = states.Parallel(comment=comment, branches=branches, output=output, **self._fan_in(node, then))
        return self._add(node.title, state)

    def _loop(self, node: plan.LoopNode, then: Next) -> str:
        earlier = len(self.builder.invocations)
        body = self._branch(node.body, f"item of {node.name}", node)
        shared = _from_outside(self.builder.invocations[earlier:], self.depth)
        state = states.Map(
            comment="Runs the body for each item that is not finished.",
            body=body,
            max_concurrency=node.max_concurrency,
            distributed=node.distributed,
            output=from_input("carry", "index"),
            **self._fan_in(node, then),
        )
        last = node.body.nodes[-1]
        operation = operations.PlanLoop(
            name=node.name,
            size=history.size_of(node, self.depth),
            last=record_name(last.name, "") if isinstance(last, StepNode) else mark_name(finished_mark(node.name), ""),
            shared=shared,
            is_wide=history.width(node) > _MOST_ON_HEADER,
            s3_items=self.builder.plan.code.shape(node.item_type) if node.in_s3 else None,
        )
        comment, entry = "Stores the items, and lists those that are not finished.", self._add(node.title, state)
        if not self.block.parked:
            return self.control(f"Plan {node.name}", operation, comment, node, entry)
        rules = [("$exists($states.input.until)", self.block.parked), ("$count($states.input.items) > 0", entry)]
        choice = states.Choice(comment="Runs the next items, or waits, or goes on.", rules=rules, default=state.next)
        operation, entry = operation.replace(wave=node.max_concurrency), self._add(f"Next items of {node.name}", choice)
        state.output = {**from_input("carry", "index", "window"), "wave": template("$states.result")}
        state.next = self.control(f"Plan {node.name}", operation, comment, node, entry)
        return state.next

    def _guard(self, node: plan.GuardNode, then: Next) -> Next:
        builder = self.builder
        paths = self._choice(f"Choose path of {node.name}", node, node.paths, then)
        undo = Chain(builder, self.block, self.halt, self.depth, attempt=node.name).sequence(node.body, paths)
        after = self.state_for(then, node)
        steps = [step.name for step in plan.steps_in(node.body)]
        irreversible = [step.name for step in plan.steps_in(node.body) if step.is_irreversible]
        diverting = builder.invoke(
            operations.Divert(
                name=node.name,
                paths=list(map(operations.ErrorPath, node.errors)),
                steps=steps,
                irreversible=irreversible,
            ),
            "Records the path for the error, after which the attempt's steps are undone.",
            undo,
            [
                Catcher(error_names(signals.Done), after, ("error", "null")),
                Catcher([EVERYTHING], self.on_failure(node, False)),
            ],
        )
        divert = self._add(f"Divert {node.name}", diverting)
        inside = replace(self, on_failure=lambda *_: divert, guards=(*self.guards, (node.name, self.depth)))
        comment = "Records that the attempt succeeded."
        keep = inside.control(f"Keep {node.name}", operations.Keep(name=node.name), comment, node, after)
        start = inside.state_for(inside.sequence(node.body, keep), node)
        builder.guard_starts.add(start)
        return start

    def _group(self, node: plan.GroupNode, then: Next) -> Next:
        entry = replace(self, after_group=then).sequence(node.body, then)
        if node.binding is None:
            return entry
        if not (isinstance(entry, str) and isinstance(node.body.nodes[0], StepNode)):
            entry = self.control(f"Enter {node.name}", Proceed(name=node.name), "", node, self.state_for(entry, node))
        state = self.invocation(entry)
        state.operation = state.operation.replace(binds=node.binding)
        return entry


def _only_waits(node: Node) -> bool:
    """Whether the run always goes on from this node to the next, so that a next-step hint can reach past it."""
    return isinstance(node, plan.ControlNode) and not node.paths and all(stage.pause for stage in node.stages)


def _from_outside(body: Sequence[Invoke], depth: int) -> list[Source]:
    """List the fields and the lists of results that are the same for all items of a loop inside `depth` others."""
    found: list[Source] = [each for state in body for each in state.operation.find((Part, ForAllItems))]
    return list({to_json(each.data()): each for each in found if depth_of(each) in range(depth + 1)}.values())


def _first_name(sequence: SequenceNode) -> str:
    return next((node.name for node in plan.walk(sequence) if not isinstance(node, plan.EndNode)), "")
