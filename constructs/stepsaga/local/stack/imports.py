"""Local stack: gives a function private copies of modules, as it would have in a process of its own.

All functions run in one process here. A module that reads an environment variable while it is imported would otherwise
keep one function's value for all of them.
"""

import builtins
import importlib
import importlib.util
import os
import sys
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

# No deployed function has these packages. A module that uses one is an app or a test, and must not be run a second
# time by importing it again.
_TOOLS = ("aws_cdk", "stepsaga.cdk", "stepsaga.testing", "stepsaga.local", "stepsaga.check")


class PrivateModules:
    """A context manager inside which importing certain modules gives this object's own copies of them.

    Args:
        names: The full names of the modules.
        folder: A folder to search for modules before all others.
    """

    def __init__(self, names: Collection[str], folder: Path | None = None) -> None:
        self._names = set(names)
        self._path = [str(folder)] if folder else []
        self._aside: dict[str, ModuleType] = {}

    def __enter__(self) -> None:
        sys.path[:0] = self._path
        self._exchange()

    def __exit__(self, *_: object) -> None:
        self._exchange()
        for folder in self._path:
            sys.path.remove(folder)

    def _exchange(self) -> None:
        """Swap the copies in `sys.modules` with those that were set aside."""
        leaving = {name: sys.modules.pop(name) for name in self._names & sys.modules.keys()}
        # `from package import module` looks at the package before it looks in sys.modules.
        for name in leaving.keys() | self._aside.keys():
            package, _, child = name.rpartition(".")
            if package in sys.modules:
                vars(sys.modules[package]).pop(child, None)
                if name in self._aside:
                    setattr(sys.modules[package], child, self._aside[name])
        sys.modules.update(self._aside)
        self._aside = leaving


def modules_in(folder: Path) -> set[str]:
    """Return the full names of the modules and packages in a folder.

    Args:
        folder: The root of a function's code.
    """
    files = [file.relative_to(folder).with_suffix("").parts for file in folder.rglob("*.py")]
    return {".".join(parts[:end]) for parts in files for end in range(1, len(parts) + 1)}


def modules_reading(variables: Collection[str], modules: Sequence[str]) -> set[str]:
    """Find the user's modules that read one of the variables while they are imported, and those that import them.

    They are found by importing `modules` once more, into copies that are thrown away. A module that fails because a
    variable is missing counts too, so that it fails here as it would on Lambda.

    Args:
        variables: The names of a function's environment variables.
        modules: The modules that hold the function's handlers.
    """
    user_modules = _user_modules(modules)
    if not modules or not user_modules.issuperset(modules):
        return set()
    readers: defaultdict[str, list[str]] = defaultdict(list)
    relevant = set(variables)
    importers: defaultdict[str, set[str]] = defaultdict(set)
    for name in user_modules:
        importers[name.rpartition(".")[0]].add(name)
    read, real_import = type(os.environ).__getitem__, builtins.__import__

    def watch_read(environ: Any, name: str) -> Any:
        frame = sys._getframe()
        while frame.f_back and frame.f_code.co_name != "<module>":
            frame = frame.f_back
        readers[name].append(frame.f_globals.get("__name__", ""))
        return read(environ, name)

    def watch_import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        if (importer := (globals or {}).get("__name__")) in user_modules:
            full = importlib.util.resolve_name("." * level + name, globals.get("__package__"))
            for imported in (full, *(f"{full}.{member}" for member in fromlist or ())):
                importers[imported].add(importer)
        return real_import(name, globals, locals, fromlist, level)

    watching = patch.object(type(os.environ), "__getitem__", watch_read), patch("builtins.__import__", watch_import)
    # Errors are ignored here. If a module that has read a variable fails, it fails again when its copy is made.
    with PrivateModules(user_modules), watching[0], watching[1], suppress(Exception):
        try:
            for name in modules:
                importlib.import_module(name)
        except KeyError as error:
            relevant.update(error.args)
    return _reachable([module for name in relevant for module in readers[name]], importers) & user_modules


def _reachable(start: list[str], edges: Mapping[str, set[str]]) -> set[str]:
    found = set(start)
    while start:
        new = edges.get(start.pop(), set()) - found
        found |= new
        start += new
    return found


def _user_modules(modules: Sequence[str]) -> set[str]:
    """Return the imported modules that lie in the same source roots as these, which we take to be the user's."""
    roots = {(_source_root(name), name.partition(".")[0]) for name in modules}
    # If the handlers are in an installed package, the other installed packages are not the user's.
    folders = {root for root, _ in roots if root and not root.endswith(("site-packages", "dist-packages"))}

    def belongs(name: str) -> bool:
        root, top = _source_root(name), name.partition(".")[0]
        return root is not None and top != "stepsaga" and (root in folders or (root, top) in roots)

    return {name for name in list(sys.modules) if belongs(name) and not _uses_tools(sys.modules[name])}


def _source_root(name: str) -> str | None:
    spec = getattr(sys.modules.get(name), "__dict__", {}).get("__spec__")
    if spec is None or spec.name != name or not spec.has_location:
        return None
    return str(spec.origin).rsplit(os.sep, name.count(".") + 1 + bool(spec.submodule_search_locations))[0]


def _uses_tools(module: ModuleType) -> bool:
    values = list(vars(module).values())
    homes = (value.__name__ if type(value) is ModuleType else getattr(value, "__module__", "") for value in values)
    return any(str(home).startswith(_TOOLS) for home in homes)
