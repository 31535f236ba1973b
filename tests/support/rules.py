"""Removing a rule of the protocol, by the name of the function or constant that holds it."""

import sys
from contextlib import ExitStack, contextmanager
from pkgutil import resolve_name
from unittest.mock import patch


@contextmanager
def replaced(name, replacement):
    """Put something in place of `stepsaga.<name>`, in every module that has imported it too.

    A function's replacement is given the original as its first argument.
    """
    holder_name, _, attribute = name.rpartition(".")
    holder = resolve_name(f"stepsaga.{holder_name}")
    original = getattr(holder, attribute)
    new = (lambda *args, **kwargs: replacement(original, *args, **kwargs)) if callable(original) else replacement
    modules = [module for module_name, module in sys.modules.items() if module_name.startswith("stepsaga.")]
    with ExitStack() as patches:
        for each in {holder, *(module for module in modules if vars(module).get(attribute) is original)}:
            patches.enter_context(patch.object(each, attribute, new))
        yield


def returning(value):
    return lambda *_, **__: value
