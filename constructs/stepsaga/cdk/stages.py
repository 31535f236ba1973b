"""The name that tells one deployment of a saga from the others in its account, and the commands that reach it."""

import re
from collections.abc import Iterator
from functools import cache

from aws_cdk import Fn, Stack, Stage, Token
from constructs import Construct

from stepsaga.cdk.identity import stack_of
from stepsaga.cdk.storage import is_saga_registered, register_saga
from stepsaga.protocol.wire import Placeholder
from stepsaga.shell import command_line

# What a tag's value, a metric's dimension and an unquoted word in a shell all allow.
_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}"


@cache
def deployed_stack_name() -> str:
    """Return the stage of an exported template, which may be deployed under any name, and more than once."""
    return Fn.ref("AWS::StackName")


def in_definition(stage: str) -> str:
    """Return a stage as the definition holds it. The text of a token would differ from one synthesis to the next."""
    return Placeholder("${Stage}") if stage == deployed_stack_name() else str(stage)


@cache
def top_stack(scope: Construct) -> Stack:
    """Return the stack that is deployed. A nested stack's own name is not known until then."""
    stack = stack_of(scope)
    while stack.nested_stack_parent:
        stack = stack.nested_stack_parent
    return stack


def _registry(stage: str) -> str:
    return f"stepsaga stage {in_definition(stage)}"


def stage_for(scope: Construct, id: str, saga: str, given: str | None) -> str:
    """Return the stage that was given, or else the stack's name, which no other stack in the Region has."""
    if given is not None:
        return given
    stack = top_stack(scope)
    name = stack.stack_name
    if not is_saga_registered(stack, _registry(name), saga):
        return name
    path = [*(each.node.id for each in scope.node.scopes[len(stack.node.scopes) :]), id]
    return re.sub(r"[^A-Za-z0-9_.-]", "_", ".".join([name, *path]))[:200]


def stage_problems(scope: Construct, saga: str, stage: object) -> Iterator[str]:
    """Report a stage that is not a name, or that another machine of the saga in this stack has."""
    if not isinstance(stage, str) or not (re.fullmatch(_NAME, stage) or stage == deployed_stack_name()):
        yield f"stage={stage!r} must be a name such as 'prod', of letters, digits and _.-, that is known at synthesis"
    elif is_saga_registered(top_stack(scope), _registry(stage), saga):
        yield f"this stack already deploys {saga!r} as the stage {stage!r}; give this machine another stage="


def register_stage(scope: Construct, saga: str, stage: str) -> None:
    """Record that a saga is deployed in this stack under a stage's name."""
    register_saga(top_stack(scope), _registry(stage), saga)


def enclosing_names(scope: Construct) -> list[str]:
    """List the other names by which `--stage` finds a machine: its stack's, and those of the CDK stages around it."""
    stack = top_stack(scope)
    stages = [each for each in stack.node.scopes if isinstance(each, Stage)]
    names = [stack.stack_name, stack.node.id, *(name for s in stages for name in (s.stage_name, s.node.id))]
    return list(dict.fromkeys(name for name in names if re.fullmatch(_NAME, name)))


def command_for(region: str, saga: str, stage: str, verb: str, *options: str) -> str:
    """Return a `stepsaga` command for one deployment. A stack without a Region is in its deployer's default one."""
    in_region = () if Token.is_unresolved(region) else ("--region", region)
    return command_line(verb, [saga], [*options, "--stage", stage, *in_region])
