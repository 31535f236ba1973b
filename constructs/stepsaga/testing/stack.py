"""The error that a run in the local stack can raise."""

from stepsaga.local.stack import MissingGrant

__all__ = ["MissingGrant"]
