"""Compiler: the whole machine. It joins the forward path, the compensation chain and the endings."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

from stepsaga.compiler import history, locking, states
from stepsaga.compiler.builder import (
    COMPENSATED,
    DECLINED,
    FINISH,
    PARK,
    PARKED,
    ROLL_BACK,
    SEND_LETTER,
    STUCK,
    Builder,
)
from stepsaga.compiler.chain import HALTED, RESTART, Chain, links
from stepsaga.compiler.emit import as_text, emit
from stepsaga.compiler.expressions import CAUGHT_AS_TEXT, catch_halt, catch_later, template
from stepsaga.compiler.forward import Forward
from stepsaga.compiler.manifest import Compiled
from stepsaga.compiler.outline import outline_of
from stepsaga.compiler.states import EVERYTHING, Block, Catcher, Invoke, Json, error_names
from stepsaga.compiler.targets import Targets
from stepsaga.errors import Problem, SagaError
from stepsaga.language import plan
from stepsaga.language.description import SagaDescription
from stepsaga.language.plan import Node, StepNode, steps_in
from stepsaga.protocol import operations, signals, wire
from stepsaga.protocol.codec import Wire, find_in
from stepsaga.protocol.conditions import Predicate
from stepsaga.protocol.sources import Part, SentInput, StepResult
from stepsaga.protocol.wire import Placeholder

# A request to Step Functions may have 1 MiB, and carries the definition as an escaped string. Substitutions are longer
# than their placeholders, and the construct adds the names of its policies.
_LARGEST_REQUEST = 2**20
_REST_OF_REQUEST = 8_000
# Most placeholders stand for the ARN of a Lambda version, which can have 130 characters.
_SUBSTITUTION_GROWTH = 120
_NAMED = (Part, SentInput, wire.Shape, Predicate)
_REFUSED = error_names(signals.InvalidInput, signals.KeyConflict)
_DECLINE = Catcher((*_REFUSED, *error_names(signals.Superseded)), DECLINED, output=template("$states.errorOutput"))


def compile_saga(
    saga: SagaDescription,
    *,
    bindings: Mapping[str, Any] | None = None,
    payloads: Literal["inline", "journal"] = "inline",
    outbox: bool = True,
    express: bool = False,
    stage: str = "",
    retention: int | None = None,
    render: Callable[[Any], Json] = lambda task: task.to_state_json(),
) -> Compiled:
    """Compile a saga to a state machine definition and a manifest of what it calls.

    Args:
        saga: The saga.
        bindings: The CDK function or task for each `External`, by name.
        payloads: With "journal", business data stays out of the execution's history and the dead letters.
        outbox: Whether steps may publish events.
        express: Whether it must also run on an Express machine, and so parks a run that has to wait.
        stage: The name by which metrics and events tell this deployment from others of the saga.
        retention: How many seconds after its end a closed run is erased, or None to keep it.
        render: Turns a CDK task into its state in States Language.

    Raises:
        SagaError: The saga cannot be compiled with these options. The error lists every problem.
    """
    if payloads not in ("inline", "journal"):
        raise SagaError(f"payloads={payloads!r} must be 'inline' or 'journal'")
    targets = Targets(saga.plan, bindings or {}, render)
    described = saga.plan
    address = wire.Address(
        described.name,
        table=_placeholder("Table"),
        bucket=_placeholder("Bucket"),
        definition=_placeholder("Definition"),
        private=payloads == "journal",
        outbox=outbox,
        has_lock=described.lock is not None,
        parks=express,
        stage=stage,
    )
    for compact in (False, True):
        builder = Builder(described, targets.by_call, express, compact)
        machine, deployment = _build(builder, address.replace(compact=compact), retention)
        definition = emit(f"Saga {saga.name}", machine)
        if (size := _request_size(definition)) <= _LARGEST_REQUEST:
            break

    problems = [*targets.problems, *(_unfit_for_express(builder, saga.where) if express else ())]
    if size > _LARGEST_REQUEST:
        message = f"the definition would have {size:,} bytes, past Step Functions' 1 MB; use for_each or split the saga"
        problems.append(Problem(saga.where, message))
    if problems:
        raise SagaError(*problems)
    functions = dict(sorted(builder.functions.items()))
    return Compiled(definition, deployment, functions, targets.by_name, builder.sites, machine)


def _placeholder(name: str) -> Placeholder:
    return Placeholder(f"${{{name}}}")


def _request_size(definition: Json) -> int:
    text = as_text(definition)
    escapes = text.count('"') + text.count("\\")
    return len(text) + escapes + text.count("${") * _SUBSTITUTION_GROWTH + _REST_OF_REQUEST


def _build(builder: Builder, address: wire.Address, retention: int | None) -> tuple[Block, wire.Deployment]:
    """Return all states of the machine, and what it says about its saga."""
    saga, machine = builder.plan, Block(parked=PARK if builder.parks else None)
    on_failure = _add_main_chain(builder, machine)
    forward = Forward(builder, machine, on_failure, SEND_LETTER, _read_later(saga))
    start = forward.state_for(forward.sequence(saga.body, wire.Ending(output=saga.output)), saga.body.nodes[0])
    # Looking through every operation is a good part of a large saga's compile time, so it is done once.
    named = [(state, inside) for state in builder.invocations if (inside := find_in([state.operation], _NAMED))]
    found = [*(each for _, inside in named for each in inside), *(saga.lock.find(_NAMED) if saga.lock else ())]
    deployment = _deployment(builder, address, found).replace(retention=retention)
    machine.start = _open_run(forward, start, deployment)
    _add_endings(builder, machine, deployment)
    if saga.lock:
        locking.let_endings_wake(builder)
    openers = list(_may_open(machine, machine.start, set()))
    for state in openers:
        # Its catchers lead to `Send dead letter`, which meets the same refusal and declines the execution.
        state.final += _REFUSED
    _note_needed_code(builder, openers, deployment.opening, named)
    return machine, deployment


def _deployment(builder: Builder, address: wire.Address, found: list[Wire]) -> wire.Deployment:
    """Describe the saga, given what its operations name."""
    saga = builder.plan
    opening = wire.Opening(
        saga.code.shape(saga.input),
        deadline=saga.deadline,
        forward_only=saga.forward_only,
        search=saga.search,
        loops=history.known_at_start(saga.body),
        keeps_sent_input=any(isinstance(each, SentInput) for each in found),
    )
    fields = {name for part in found if isinstance(part, Part) for name in part.path if isinstance(name, str)}
    return wire.Deployment(
        address,
        queue=_placeholder("Queue"),
        express=_placeholder("Express"),
        logs=_placeholder("Logs"),
        opening=opening.with_key(saga.key or ()),
        outline=outline_of(saga, builder.ranks),
        version=wire.DEFINITION_VERSION,
        fields_in_refs=sorted(fields),
        express_version=_placeholder("ExpressVersion") if builder.parks else "none",
        lock=saga.lock,
        lock_schema=saga.lock_schema,
    )


def _unfit_for_express(builder: Builder, where: str) -> Iterator[Problem]:
    def problem(where: str, finding: str) -> Problem:
        return Problem(where, f"{finding}, which an Express machine cannot run; remove express=True", finding)

    for node in plan.walk(builder.plan.body):
        if isinstance(node, plan.LoopNode) and node.distributed:
            yield problem(where, f"{node.name} is a Distributed Map")
        if isinstance(node, StepNode):
            targets = [target for undo in (False, True) if (target := builder.targets.get((node.name, undo)))]
            if any(target.is_callback for target in targets):
                yield problem(node.step.where, f"step {node.name!r} waits for a task token")
            if any(target.is_job for target in targets):
                yield problem(node.step.where, f"step {node.name!r} is a .sync job")


def _add_main_chain(builder: Builder, machine: Block) -> Callable[[Node, bool], str]:
    """Add the run's compensation chain. Returns the function that finds where a node's failure enters it."""
    saga = builder.plan
    halt = catch_halt([EVERYTHING], SEND_LETTER, None, 0)
    comment = "Closes the run, once nothing is owed."
    closing = builder.invoke(operations.Finish(), comment, COMPENSATED, [RESTART, halt], final=HALTED)
    machine.states[FINISH] = closing

    chain = Chain(builder, machine, SEND_LETTER, is_main=True)
    by_rank = [FINISH]
    for notice in saga.body.notices:
        closing.operation = operations.Finish(notice=notice.name)
        tell = Forward(builder, machine, lambda *_: FINISH, SEND_LETTER, frozenset()).notice(notice, FINISH)
        by_rank = [builder.names.new("Confirm rollback")]
        comment = "Goes on once nothing is owed."
        confirm = builder.invoke(operations.ConfirmUndone(), comment, tell, [RESTART, halt], final=HALTED)
        machine.states[by_rank[0]] = confirm
    # A Catch can enter the chain directly only at these ranks. Their states are invocations, which first make the
    # decision to go back, and a failure there leads straight to the dead letter.
    direct = {0}
    for rank, link in enumerate(reversed(list(links(saga.body))), 1):
        builder.ranks.update(dict.fromkeys(steps_in(link), rank))
        by_rank.append(chain.link(link, by_rank[-1]))
        if isinstance(link, StepNode):
            direct.add(rank)

    top = by_rank[-1]
    if len(by_rank) > 1:
        top = builder.names.new("Find what is owed")
        rules = [(f"$states.input.rank = {rank}", name) for rank, name in enumerate(by_rank[:-1])]
        machine.states[top] = states.Choice(comment="Enters the chain at that step.", rules=rules, default=by_rank[-1])
    comment = "Decides to go back, and finds the last step that is owed."
    machine.states[ROLL_BACK] = builder.invoke(operations.RollBack(), comment, top, [halt], final=HALTED)

    # For each step: the highest rank among the steps before it, and the same with the step itself.
    reach: dict[Node, tuple[int, int]] = {}
    highest = 0
    for step in steps_in(saga.body):
        reach[step] = (highest, highest := max(highest, builder.ranks.get(step, 0)))

    def entry(node: Node, rejected: bool) -> str:
        if node in saga.committed:
            return SEND_LETTER
        rank = reach[node][not rejected] if node in reach and saga.holds_order else None
        return by_rank[rank] if rank is not None and rank in direct else ROLL_BACK

    return entry


def _open_run(forward: Forward, start: str, deployment: wire.Deployment) -> str:
    """Make the first state open the run, and return its name. `start` is where the forward path begins."""
    saga = forward.builder.plan
    first = saga.body.nodes[0]
    if saga.lock:
        start = locking.take_lock(forward, saga.lock, start)
    elif not _can_open(forward, start) or (saga.forward_only and isinstance(first, plan.GuardNode)):
        start = forward.control("Open", operations.Proceed(), "", first, start)
    state = forward.invocation(start)
    if saga.forward_only:
        # Even such a run goes back if its input is refused, and it then owes nothing.
        state.catchers.insert(0, Catcher(error_names(signals.GoingBack), ROLL_BACK))
    state.catchers.insert(0, _DECLINE)
    state.opens = (deployment.at, deployment.opening)
    return start


def _can_open(forward: Forward, name: str) -> bool:
    """The first state takes what it is given for the execution's input, so no other Task may lead back to it."""
    state = forward.block.states[name]
    operation = state.operation if isinstance(state, Invoke) else None
    if forward.builder.parks and isinstance(operation, operations.BeginExternal):
        return False  # It can repeat its claim only once an earlier state has put a nonce in the carry.
    is_entered_again = isinstance(operation, operations.Receive) or getattr(operation, "wave", None)
    return operation is not None and not is_entered_again


def _add_endings(builder: Builder, machine: Block, deployment: wire.Deployment) -> None:
    # If not even the letter can be sent, the run stays open and the watchdog takes over.
    catchers = [_DECLINE, Catcher([EVERYTHING], STUCK, output={"cause": CAUGHT_AS_TEXT})]
    comment = "Marks the run as stuck and sends its dead letter. Clients read the deployment from this state."
    send = operations.SendDeadLetter(deployment=deployment)
    cause = template("$states.input.cause")
    if builder.parks:
        # A run that cannot be parked is taken for one whose execution was lost.
        on_error = [catch_later(machine.start), _DECLINE, Catcher([EVERYTHING], PARKED, output={"cause": "unrecorded"})]
        machine.states[PARK] = builder.invoke(operations.Park(), "Notes until when the run waits.", PARKED, on_error)
        machine.states[PARKED] = states.Fail(
            comment="The run waits, and another execution will take it up.", error=signals.Parked.__name__, cause=cause
        )
    machine.states |= {
        SEND_LETTER: builder.invoke(send, comment, STUCK, catchers),
        COMPENSATED: states.Fail(comment="The run is undone.", error=signals.COMPENSATED, cause=cause),
        STUCK: states.Fail(comment="The run needs an operator.", error=signals.STUCK, cause=cause),
        DECLINED: states.Fail(
            comment="The input is refused, or another execution has the run.",
            error=template("$states.input.Error"),
            cause=template("$states.input.Cause"),
        ),
    }


def _note_needed_code(
    builder: Builder, openers: list[Invoke], opening: wire.Opening, found: list[tuple[Invoke, list[Wire]]]
) -> None:
    """List in the manifest the types and predicates that each function's states name."""
    named = [(state, opening.input.name) for state in openers]
    for state, code in found:
        named += [(state, each.name) for each in code if isinstance(each, wire.Shape)]
        named += [(state, each.function) for each in code if isinstance(each, Predicate)]
    for state, name in named:
        builder.functions[state.function].needs[name] = builder.plan.code.by_name[name]


def _may_open(block: Block, name: str, seen: set[str]) -> Iterator[Invoke]:
    """Yield the invocations that can be handed the execution's input, as they can be reached before any succeeds."""
    state = block.states[name]
    if name in seen or not isinstance(state, states.Catching):
        return
    seen.add(name)
    if isinstance(state, Invoke):
        yield state
    if isinstance(state, states.Parallel):
        for branch in state.branches:
            yield from _may_open(branch, branch.start, seen)
        yield from _may_open(block, state.next, seen)
    for catcher in state.catchers:
        yield from _may_open(block, catcher.next, seen)


def _read_later(saga: plan.Plan) -> frozenset[str]:
    """Find the steps whose results something on the forward path reads."""
    readers: list[Wire | None] = [saga.output]
    for node in plan.walk(saga.body):
        match node:
            case StepNode():
                readers += node.action.arguments.values()
            case plan.ControlNode():
                readers += [stage.operation for stage in node.stages]
            case plan.LoopNode(items=reader) | plan.GroupNode(binding=reader):
                readers.append(reader)
    return frozenset(result.step for result in find_in(readers, StepResult))
