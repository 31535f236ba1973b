"""Compares constructs by their place in the construct tree."""

from aws_cdk import Stack
from constructs import IConstruct


def is_same(one: IConstruct, other: IConstruct) -> bool:
    """Return whether two objects are the same construct.

    `is` cannot tell: when CDK itself created a construct, jsii may return a new Python wrapper for it each time.
    """
    return one.node.addr == other.node.addr


def in_one_stack(one: IConstruct, other: IConstruct) -> bool:
    """Return whether two constructs are in the same stack."""
    return is_same(Stack.of(one), Stack.of(other))
