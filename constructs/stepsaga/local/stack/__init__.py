"""Local stack: runs a saga inside its synthesized CDK app.

The app's resources are created in moto, each function gets its own environment, and every AWS call is checked against
the caller's role.
"""

from stepsaga.errors import SagaError


class MissingGrant(SagaError):
    """A call that AWS would refuse, because the caller's role does not allow it."""
