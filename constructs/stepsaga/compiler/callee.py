"""Compiler: the function in which an action or a compensation is claimed, called and recorded, and what it is told."""

from dataclasses import replace
from typing import Any, NamedTuple

from stepsaga.compiler.builder import Builder
from stepsaga.compiler.manifest import CONTROL, Site
from stepsaga.compiler.targets import OWN_WORK
from stepsaga.language.external import Step
from stepsaga.language.plan import PlannedCall, StepNode
from stepsaga.language.retry import Retry
from stepsaga.protocol.external import FREE_REFUSALS
from stepsaga.protocol.wire import StepRules


class Callee(NamedTuple):
    """How one state calls a participant's function or an existing Lambda."""

    function: str
    """The placeholder of the function that the state invokes."""
    timeout: int
    retry: Retry
    site: Site
    call: dict[str, Any]
    """The fields of the `Act` or the `Undo`."""
    collect: dict[str, Any]
    """The fields of the `Collect`, for a callback."""


def callee_of(builder: Builder, node: StepNode, call: PlannedCall, rules: StepRules) -> Callee:
    """Return how to make `call`, which is the action or the compensation of `node` and is not a direct call."""
    step, undo = node.step, call is node.compensation
    site = Site(node.name, "compensation" if undo else "action", call.name, False, call.timeout or 0)
    if not isinstance(step, Step):
        fields: dict[str, Any] = {"step": rules, "args": call.arguments}
        if step.origin.name != node.name:
            fields["function"] = step.origin.name
        if not undo and node.probe is not None:
            fields["probe"] = node.probe
        collect = {"step": rules, "function": step.origin.name}
        return Callee(builder.function_of(step), site.timeout, call.retry, site, fields, collect)

    invoked = builder.targets[node.name, undo].invoked
    assert invoked is not None
    site, timeout = site._replace(external=True, timeout=invoked.wait), invoked.wait + OWN_WORK
    if invoked.probe and node.external_probe:
        site = site._replace(probe=Site(node.name, "probe", node.external_probe.name, True, invoked.probe.wait))
        timeout += invoked.probe.wait
        invoked = invoked.replace(voids_key=step.probe_voids_key)
    # The record counts the attempts. The state needs more retries than that, since a throttled call spends none.
    retry = replace(call.retry, attempts=call.retry.attempts + FREE_REFUSALS)
    rules = external_rules(builder, node, rules)
    returns = builder.plan.code.shape(node.returns) if node.reply_within and node.returns is not Any else None
    return Callee(
        CONTROL, timeout, retry, site, {"step": rules, "existing": invoked}, {"step": rules, "returns": returns}
    )


def external_rules(builder: Builder, node: StepNode, rules: StepRules) -> StepRules:
    """Return `rules` with what the journal must also know about an external step."""
    assert isinstance(node.step, Step)
    return rules.replace(job=builder.targets[node.name, False].is_job, repeatable=node.step.is_repeatable)
