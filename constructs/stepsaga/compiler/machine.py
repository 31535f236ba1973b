"""Compiler: the whole machine. It joins the forward path, the compensation chain and the endings."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

from stepsaga.compiler import states
from stepsaga.compiler.builder import Builder, catch_first
from stepsaga.compiler.chain import Chain, links
from stepsaga.compiler.external import resolve_task
from stepsaga.compiler.forward import Forward, count_loops
from stepsaga.compiler.manifest import CONTROL, Compiled
from stepsaga.compiler.outline import outline
from stepsaga.compiler.states import (
    COMPENSATED,
    COMPLETED,
    DECLINED,
    EVERYTHING,
    FINISH,
    ROLL_BACK,
    STUCK,
    Block,
    State,
)
from stepsaga.errors import Problem, SagaError
from stepsaga.language import plan
from stepsaga.language.plan import Node, StepNode, steps_in
from stepsaga.language.saga import Saga
from stepsaga.protocol import signals, wire

# Step Functions allows 1 MiB, and substitutions are longer than their placeholders.
_LARGEST_DEFINITION = 2**20
_SUBSTITUTION_GROWTH = 70
_NOT_OURS = states.names(signals.InvalidInput, signals.KeyConflict, signals.Superseded)
SEND_LETTER = wire.DESCRIBING_STATE


def compile_saga(
    saga: Saga,
    *,
    bindings: Mapping[str, Any] | None = None,
    payloads: Literal["inline", "journal"] = "inline",
    outbox: bool = True,
    express: bool = False,
    render: Callable[[Any], State] = lambda task: task.to_state_json(),
) -> Compiled:
    """`render` turns a CDK task into its state. `express` refuses what an Express machine cannot run."""
    if payloads not in ("inline", "journal"):
        raise SagaError(f"payloads={payloads!r} must be 'inline' or 'journal'")
    at = wire.Address(
        saga=saga.name,
        table="${Table}",
        bucket="${Bucket}",
        definition="${Definition}",
        private=payloads == "journal",
        outbox=outbox,
        has_lock=saga.plan.lock is not None,
    )
    builder = Builder(saga.plan, at, bindings or {}, render)
    _resolve_externals(builder)
    if express:
        builder.problems += _unfit_for_express(builder, saga)

    block: Block = {}
    entry = _main_chain(builder, block)
    body = saga.plan.body
    forward = Forward(builder, block, entry, SEND_LETTER, _read_later(saga.plan), loops=count_loops(body))
    start = forward.land(forward.sequence(body, wire.Ending(output=saga.plan.output)), body.nodes[0])
    start = _first_state(builder, forward, start)

    opening = wire.Opening(
        input=builder.shape(saga.input, builder.functions[CONTROL]),
        key=saga.plan.key,
        deadline=saga.plan.deadline,
        forward_only=saga.forward_only,
    )
    _open_in(block[start], opening)
    deployment = wire.Deployment(
        version=wire.DEFINITION_VERSION,
        at=at,
        queue="${Queue}",
        express="${Express}",
        logs="${Logs}",
        opening=opening,
        outline=outline(body, builder.ranks),
    )
    for node in deployment.outline.walk():
        node.earlier_names = saga.plan.earlier_names.get(node.name, []) if node.kind != "end" else []
    _endings(builder, block, deployment)
    for state in _may_open(block, start, set()):
        builder.reference(saga.input, builder.function_in(state))

    definition = {"Comment": f"Saga {saga.name}", "QueryLanguage": "JSONata", **states.assemble(block, start)}
    text = states.as_text(definition)
    if (size := len(text) + text.count("${") * _SUBSTITUTION_GROWTH) > _LARGEST_DEFINITION:
        message = f"the definition would have {size:,} bytes, past Step Functions' 1 MB; use for_each or split the saga"
        builder.problems.append(Problem(saga.where, message))
    if builder.problems:
        raise SagaError(*builder.problems)
    return Compiled(definition, deployment, dict(sorted(builder.functions.items())), builder.externals, builder.sites)


def _resolve_externals(builder: Builder) -> None:
    for node in steps_in(builder.plan.body):
        for undo, call in enumerate((node.action, node.compensation)):
            if call and call.target is not None:
                task = builder.tasks[node.name, bool(undo)] = resolve_task(builder, node, call)
                builder.longest_lease = max(builder.longest_lease, task.lease + builder.functions[CONTROL].timeout)


def _unfit_for_express(builder: Builder, saga: Saga) -> Iterator[Problem]:
    advice = "which an Express machine cannot run; remove express=True"
    for node in plan.walk(saga.plan.body):
        if isinstance(node, plan.LoopNode) and node.distributed:
            yield Problem(saga.where, f"{node.name} is a Distributed Map, {advice}")
        if isinstance(node, StepNode):
            tasks = [builder.tasks.get((node.name, undo)) for undo in (False, True)]
            if node.reply_within or any(t and t.state["Resource"].endswith("waitForTaskToken") for t in tasks):
                yield Problem(node.step.where, f"step {node.name!r} is a callback, {advice}")
            if any(task and task.is_job for task in tasks):
                yield Problem(node.step.where, f"step {node.name!r} is a .sync job, {advice}")


def _main_chain(builder: Builder, block: Block) -> Callable[[Node, bool], str]:
    """Add the run's compensation chain. Returns the way to find where a failure enters it."""
    saga = builder.plan
    halt = states.catch_halt([EVERYTHING], SEND_LETTER, None, 0)
    final = states.names(signals.Halted)
    restart = states.catch(states.names(signals.Restart), ROLL_BACK)
    block[FINISH] = builder.invoke("finish", COMPENSATED, [restart, halt], final=final)

    chain = Chain(builder, block, SEND_LETTER, is_main=True)
    by_rank, direct = [FINISH], {0}
    for rank, link in enumerate(reversed(list(links(saga.body))), 1):
        builder.ranks.update(dict.fromkeys(steps_in(link), rank))
        by_rank.append(chain.link(link, by_rank[-1]))
        if isinstance(link, StepNode):
            direct.add(rank)

    top = by_rank[-1]
    if len(by_rank) > 1:
        top = builder.names.new("Find what is owed")
        block[top] = states.choice(
            [(f"$states.input.rank = {r}", name) for r, name in enumerate(by_rank[:-1])], by_rank[-1]
        )
    block[ROLL_BACK] = builder.invoke("roll_back", top, [halt], final=final)

    # The highest rank among the steps before each step, and up to it.
    reach: dict[Node, tuple[int, int]] = {}
    highest = 0
    for step in steps_in(saga.body):
        reach[step] = (highest, highest := max(highest, builder.ranks.get(step, 0)))

    def entry(node: Node, rejected: bool) -> str:
        if node in saga.committed:
            return SEND_LETTER
        # A state that enters the chain must be an invocation, and must not be able to pass its halt on.
        rank = reach[node][not rejected] if node in reach and saga.holds_order else None
        return by_rank[rank] if rank is not None and rank in direct else ROLL_BACK

    return entry


def _first_state(builder: Builder, forward: Forward, start: str) -> str:
    saga, first = builder.plan, builder.plan.body.nodes[0]
    if saga.lock:
        start = forward.control(
            "Take lock", "lock", first, start, name="lock", source=saga.lock, patience=saga.lock_wait
        )
        state = forward.block[start]
        state["Retry"].insert(1, states.waiting(signals.Locked, saga.lock_wait, polls=100))
        state["Catch"] = [
            states.catch_failure([EVERYTHING], SEND_LETTER if saga.forward_only else ROLL_BACK, "lock", 0)
        ]
    elif forward.block[start]["Type"] != "Task" or (saga.forward_only and isinstance(first, plan.AttemptNode)):
        start = forward.control("Open", "pass", first, start)
    if saga.forward_only:
        # Even such a run goes back if its input is refused, and then owes nothing.
        catch_first(forward.block[start], states.catch(states.names(signals.GoingBack), ROLL_BACK))
    return start


def _open_in(state: State, opening: wire.Opening) -> None:
    """Hand the first state the execution's input, apart from anything that a handler would trust."""
    text = opening.model_dump_json(exclude_defaults=True)
    name = "$states.context.Execution.Name"
    start = f'{{"start": $states.input, "execution": {name}, "open": {wire.literal(text)}}}'
    for catcher in state["Catch"]:
        catcher["Output"] = catcher["Output"].replace("$states.input", start)
    state["Catch"] = list(state["Catch"])
    catch_first(state, states.catch(_NOT_OURS, DECLINED, "{% $states.errorOutput %}"))
    fields = {
        "start": states.INPUT,
        "execution": f"{{% {name} %}}",
        "open": wire.quoted(text),
    }
    state["Arguments"]["Payload"]["state"] = fields


def _may_open(block: Block, name: str, seen: set[str]) -> Iterator[State]:
    """The invocations that can be handed the execution's input: those that are reached before any has succeeded."""
    if name not in seen:
        seen.add(name)
        state = block[name]
        if state["Type"] == "Task":
            yield state
        for branch in state.get("Branches", ()):
            yield from _may_open(branch["States"], branch["StartAt"], seen)
        for edge in [*state.get("Catch", ()), *([state] if state["Type"] == "Parallel" else [])]:
            yield from _may_open(block, edge["Next"], seen)


def _endings(builder: Builder, block: Block, deployment: wire.Deployment) -> None:
    # If not even the letter can be sent the run stays open, and the watchdog takes over.
    unsent = {"cause": '{% $string({"error": $states.input.error, "halted": $states.input.halted}) %}'}
    catchers = [
        states.catch(_NOT_OURS, DECLINED, "{% $states.errorOutput %}"),
        states.catch([EVERYTHING], STUCK, unsent),
    ]
    block[SEND_LETTER] = builder.invoke("stuck", STUCK, catchers, deployment=deployment)
    for state in block.values():
        if state.get("Next") == COMPLETED:
            del state["Next"]
            state["End"] = True
    block[COMPENSATED] = {"Type": "Fail", "Error": signals.COMPENSATED, "Cause": "{% $states.input.cause %}"}
    block[STUCK] = {"Type": "Fail", "Error": signals.STUCK, "Cause": "{% $states.input.cause %}"}
    block[DECLINED] = {"Type": "Fail", "Error": "{% $states.input.Error %}", "Cause": "{% $states.input.Cause %}"}


def _read_later(saga: plan.Plan) -> frozenset[str]:
    """The steps whose results something on the forward path reads."""
    sources: list[Any] = [saga.output]
    for node in plan.walk(saga.body):
        match node:
            case StepNode():
                sources.append(node.action.arguments)
            case plan.WhenNode():
                sources += [node.condition.test, node.condition.arguments]
            case plan.LoopNode(items=source) | plan.NestedNode(input=source) | plan.WaitNode(until=source):
                sources.append(source)
    return frozenset(_results(sources))


def _results(source: Any) -> Iterator[str]:
    if isinstance(source, dict) and isinstance(source.get("result"), str):
        yield source["result"]
    elif isinstance(source, dict | list):
        for inner in source.values() if isinstance(source, dict) else source:
            yield from _results(inner)
