"""Compiler: what the forward path and the compensation chain share: names, calls and the manifest."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stepsaga.compiler import states
from stepsaga.compiler.manifest import CONTROL, ExternalTarget, Function, Site
from stepsaga.compiler.states import State
from stepsaga.errors import Problem
from stepsaga.language.plan import LoopNode, Plan, Predicate, SequenceNode, StepNode, children, steps_in
from stepsaga.language.resolve_step import LONGEST_INVOCATION
from stepsaga.language.retry import Retry
from stepsaga.language.steps import ParticipantStep
from stepsaga.protocol import signals, wire
from stepsaga.protocol.records import FORMAT
from stepsaga.protocol.sources import Source
from stepsaga.serialization import types

CONTROL_TIMEOUT = 120
_CONTROL_RETRY = Retry(attempts=4)
_FINAL = states.names(signals.Failed, signals.GoingBack, signals.Superseded)


@dataclass(frozen=True)
class Task:
    """The native state of an external call, before it is wired."""

    state: State
    result: Any
    timeout: int
    lease: int
    refs: dict[str, Source]
    takes_payload: bool

    @property
    def is_job(self) -> bool:
        return ".sync" in self.state["Resource"]


class Builder:
    def __init__(
        self, plan: Plan, at: wire.Address, bindings: Mapping[str, Any], render: Callable[[Any], State]
    ) -> None:
        self.plan = plan
        self.at = at
        self.bindings = bindings
        self.render = render
        self.names = states.Names(
            states.COMPENSATED,
            states.STUCK,
            states.DECLINED,
            states.ROLL_BACK,
            states.FINISH,
            wire.DESCRIBING_STATE,
        )
        self.functions = {CONTROL: Function(CONTROL, None, CONTROL_TIMEOUT)}
        self.externals: dict[str, ExternalTarget] = {}
        self.sites: dict[str, Site] = {}
        self.problems: list[Problem] = []
        self.tasks: dict[tuple[str, bool], Task] = {}
        """By step name, and whether it is the compensation."""
        self.attempt_starts: set[str] = set()
        self.compensate_after = _compensate_after(plan.body)
        self.ranks: dict[StepNode, int] = {}
        # A function's timeout can be raised after compiling, so wait as long as any could run.
        self.longest_lease = LONGEST_INVOCATION
        self._references: dict[Any, str] = {}
        self._at = at.model_dump(exclude_defaults=True)

    def function_of(self, step: ParticipantStep[..., Any]) -> Function:
        placeholder = f"Participant_{step.participant.name}"
        return self.functions.setdefault(placeholder, Function(placeholder, step.participant))

    def reference(self, thing: Any, function: Function) -> str:
        """The name by which a function finds a type or a predicate."""
        if thing not in self._references:
            named = isinstance(thing, type) or hasattr(thing, "__code__")
            name = f"{thing.__module__}:{thing.__qualname__}" if named else f":{types.show(thing)}"
            taken = sum(other.partition("~")[0] == name for other in self._references.values())
            self._references[thing] = f"{name}~{taken}" if taken else name
        function.needs[self._references[thing]] = thing
        return self._references[thing]

    def shape(self, annotation: Any, function: Function) -> wire.Shape:
        return wire.Shape(name=self.reference(annotation, function), json_schema=types.schema_of(annotation))

    def test(self, predicate: Predicate) -> wire.Test:
        if predicate.function is None:
            return wire.Test(condition=predicate.test)
        return wire.Test(function=self.reference(predicate.function, self.functions[CONTROL]), args=predicate.arguments)

    def invoke(
        self,
        op: wire.Op,
        target: str,
        catchers: Sequence[State],
        *,
        function: Function | None = None,
        retry: Retry = _CONTROL_RETRY,
        timeout: int = CONTROL_TIMEOUT,
        patient: bool = True,
        final: Sequence[str] = (),
        **fields: Any,
    ) -> State:
        """A call to one of our functions. An error that a catcher names is not retried."""
        function = function or self.functions[CONTROL]
        function.timeout = max(function.timeout, timeout)
        fields["function"] = fields.pop("known_as", None)
        call = wire.Call(format=FORMAT, op=op, at=self.at, **fields)
        named = [error for catcher in catchers for error in catcher["ErrorEquals"] if error.startswith("Saga.")]
        payload = {"call": self.data(call), "state": states.INPUT, "redrives": f"{{% {states.REDRIVES} %}}"}
        unretried = list(dict.fromkeys([*named, *final, *_FINAL]))
        return {
            "Type": "Task",
            "Resource": states.INVOKE,
            "Arguments": {"FunctionName": f"${{{function.placeholder}}}", "Payload": payload},
            "TimeoutSeconds": timeout,
            "Output": "{% $states.result.Payload %}",
            "Retry": states.retriers(retry, unretried, lease=self.longest_lease, patient=patient),
            "Catch": list(catchers),
            "Next": target,
        }

    def data(self, call: wire.Call) -> State:
        """A call as it stands in the definition. Only its addresses may hold substitutions."""
        data: State = wire.quoted(call.model_dump(mode="json", exclude_defaults=True, exclude={"at"}))
        data["at"] = dict(self._at)
        if call.deployment:
            data["deployment"].update(
                call.deployment.model_dump(include={"queue", "express", "logs"}), at=dict(self._at)
            )
        return data

    def function_in(self, state: State) -> Function:
        return self.functions[state["Arguments"]["FunctionName"][2:-1]]


def _compensate_after(sequence: SequenceNode, depth: int = 0) -> defaultdict[StepNode, dict[str, int]]:
    """For each step, the steps whose compensations it waits for, with the loop depth that the two share."""
    found: defaultdict[StepNode, dict[str, int]] = defaultdict(dict)
    for node in sequence.nodes:
        for child in children(node):
            found |= _compensate_after(child, depth + isinstance(node, LoopNode))
        awaited = [step for other in sequence.compensate_after.get(node, ()) for step in steps_in(other)]
        for step in steps_in(node) if awaited else ():
            found[step] |= {other.name: depth for other in awaited if other.compensation}
    return found


def call_in(state: State) -> State:
    call: State = state["Arguments"]["Payload"]["call"]
    return call


def catch_first(state: State, catcher: State) -> None:
    """Give one of our invocations a further error to act on."""
    state["Catch"].insert(0, catcher)
    state["Retry"][0]["ErrorEquals"] = list(dict.fromkeys([*catcher["ErrorEquals"], *state["Retry"][0]["ErrorEquals"]]))
