"""Hashes that become part of logical IDs, so that a change makes a new resource and leaves the old one in place."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

import jsii
from aws_cdk import IResolveContext, IStringProducer, Lazy, Stack
from constructs import IConstruct, IValidation

from stepsaga.cdk.identity import stack_of

HASH_LENGTH = 32


def digest(value: Any) -> str:
    """Hash a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:HASH_LENGTH]


def late_digest(scope: IConstruct, value: Callable[[], Any]) -> str:
    """Return a token for the hash of a value that the user can go on changing until synthesis.

    Args:
        scope: A construct in the stack in which the value's tokens are resolved.
        value: Returns the value as it is at that moment.
    """
    producer = _LateDigest(stack_of(scope), value)
    scope.node.add_validation(producer)
    return Lazy.uncached_string(producer)


@jsii.implements(IStringProducer, IValidation)
class _LateDigest:
    def __init__(self, stack: Stack, value: Callable[[], Any]) -> None:
        self._stack = stack
        self._value = value
        self._final: str | None = None

    def _compute(self) -> str:
        return digest(self._stack.resolve(self._value()))

    def produce(self, context: IResolveContext) -> str:
        if self._final:
            return self._final
        # While preparing, CDK only looks for references, several times over, and throws the text away.
        return "0" * HASH_LENGTH if context.preparing else self._compute()

    def validate(self) -> list[str]:
        """Fix the hash. Aspects have run and references between stacks are resolved, so it cannot change any more."""
        self._final = self._compute()
        return []
