"""Delays imports until their first use, so that `--help` and pytest's start-up load neither pydantic nor CDK."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any


def exports(package: str, modules: Sequence[str]) -> Callable[[str], Any]:
    """Return a `__getattr__` for a package, which imports each name of its `__all__` when the name is first used.

    Args:
        package: The package's `__name__`.
        modules: The modules that define the names, relative to `stepsaga`. They are imported in this order until one
            has the name, so the cheapest should come first. A submodule of the package that is listed here can
            itself be an exported name.
    """

    def find(name: str) -> Any:
        if name not in sys.modules[package].__all__:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if f"{package}.{name}".removeprefix("stepsaga.") in modules:
            return import_module(f"{package}.{name}")
        imported = (import_module(f"stepsaga.{module}") for module in modules)
        value = next(getattr(module, name) for module in imported if hasattr(module, name))
        setattr(sys.modules[package], name, value)  # As an ordinary import would, so that it is looked for only once.
        return value

    return find


def is_machine(value: object) -> bool:
    """Return whether a value is a SagaMachine, without importing CDK.

    Args:
        value: Any object. It cannot be a SagaMachine unless `stepsaga.cdk` has been imported already.
    """
    cdk = sys.modules.get("stepsaga.cdk")
    return cdk is not None and isinstance(value, cdk.SagaMachine)
