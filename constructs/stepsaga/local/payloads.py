"""Local runs: the only functions that look inside what the compiler writes. Change them when its output changes."""

from typing import Any

from stepsaga.compiler import Compiled, Function
from stepsaga.language.plan import Plan, StepNode
from stepsaga.protocol.operations import Receive
from stepsaga.protocol.sources import CurrentFailure, Part
from stepsaga.serialization.shapes import dig


def function_and_event(compiled: Compiled, resource: str, arguments: Any) -> tuple[Function, dict[str, Any]]:
    """Return the participant's or the control function that a task invokes, and the Lambda event that it sends."""
    is_wrapped = ":lambda:invoke" in resource
    placeholder, event = (arguments["FunctionName"], arguments["Payload"]) if is_wrapped else (resource, arguments)
    return compiled.functions[placeholder.removeprefix("${").removesuffix("}")], event


def step_served(event: dict[str, Any]) -> str:
    """Return the name of the step that an invocation of the control function works for, or an empty string."""
    call = event["call"]
    name: str = (call.get("external") or call.get("settles") or call).get("step", {}).get("name", "")
    return name


def receive_served(state: dict[str, Any]) -> str | None:
    """Return the name of the `receive` whose signal a state of a definition looks for, if it does."""
    call = dig(state, ["Arguments", "call"])
    return call["name"] if isinstance(call, dict) and call.get("op") == Receive.tag else None


def lock_uses_business_key(plan: Plan) -> bool:
    """Return whether the lock's name is made from the business key, so that no two runs can share it."""
    locked = [list(part.path) for part in plan.lock.find(Part)] if plan.lock else []
    return plan.key is not None and all(path in locked for path in plan.key)


def compensation_reads_failure(node: StepNode) -> bool:
    """Return whether an argument of the step's compensation comes from the failure that caused the rollback."""
    arguments = node.compensation.arguments if node.compensation else {}
    return any(source.find(CurrentFailure) for source in arguments.values())
