"""Local runs of a synthesized stack: its resources in moto, its functions' environments, and its roles' limits."""

from stepsaga.errors import SagaError


class MissingGrant(SagaError):
    """A call that AWS would refuse, because the caller's role does not allow it."""
