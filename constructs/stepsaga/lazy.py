"""Imports that wait for their first use, so that `--help` and pytest's start-up load neither pydantic nor CDK."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any


def exports(package: str, modules: Sequence[str]) -> Callable[[str], Any]:
    """Return a package's `__getattr__`, which finds each name of its `__all__` in the first module that has it.

    `modules` are named from `stepsaga` down. A name may also be that of one of the modules.
    """

    def find(name: str) -> Any:
        if name not in sys.modules[package].__all__:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if f"{package}.{name}".removeprefix("stepsaga.") in modules:
            return import_module(f"{package}.{name}")
        homes = (import_module(f"stepsaga.{module}") for module in modules)
        return next(getattr(home, name) for home in homes if hasattr(home, name))

    return find


def is_machine(value: object) -> bool:
    """Whether it is a SagaMachine, without importing CDK to find out."""
    cdk = sys.modules.get("stepsaga.cdk")
    return cdk is not None and isinstance(value, cdk.SagaMachine)
