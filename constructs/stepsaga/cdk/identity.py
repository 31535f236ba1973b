"""Locates and compares constructs by their place in the construct tree."""

from aws_cdk import Stack
from constructs import IConstruct

_stacks: dict[IConstruct, Stack] = {}


def stack_of(construct: IConstruct) -> Stack:
    """Return a construct's stack. Each question to CDK is a round trip to Node, and a construct cannot move."""
    if construct not in _stacks:
        _stacks[construct] = Stack.of(construct)
    return _stacks[construct]


def is_same(one: IConstruct, other: IConstruct) -> bool:
    """Return whether two objects are the same construct.

    `is` cannot tell: when CDK itself created a construct, jsii may return a new Python wrapper for it each time.
    """
    return one.node.addr == other.node.addr


def in_one_stack(one: IConstruct, other: IConstruct) -> bool:
    """Return whether two constructs are in the same stack."""
    return is_same(stack_of(one), stack_of(other))
