"""Runtime: the function that performs an operation, for which each other module registers its own operations."""

from functools import singledispatch

from stepsaga.protocol.operations import Operation
from stepsaga.runtime.invocation import Invocation


@singledispatch
def perform(operation: Operation, invocation: Invocation) -> None:
    """Do an operation's own work. It steers the execution by raising a signal, or by what it leaves in `invocation`."""
    raise NotImplementedError(f"no function is registered for {type(operation).__name__}")
