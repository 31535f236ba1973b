"""Preflight: finds out, before a deploy, what a synthesized app would do to the runs that are open now."""

from stepsaga.cli.preflight.inspection import inspect

__all__ = ["inspect"]
