"""Follows a function's imports through its bundle at synth, and reports the modules that Lambda would not find."""

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

import stdlibs

from stepsaga.cdk.bundle_dependencies import Dependencies
from stepsaga.cdk.bundle_files import Files
from stepsaga.cdk.bundle_installer import NEVER_SHIPPED
from stepsaga.cdk.bundle_target import Target
from stepsaga.cdk.import_statements import Import, SourceModule
from stepsaga.errors import Problem

Entries = Mapping[str, Sequence[Callable[..., Any]]]
"""The modules that a function imports when it starts, each with the steps' functions and predicates in it."""

# Lambda's Python runtimes have boto3, the runtime interface client, and what those two require.
_PROVIDED_BY_LAMBDA = {
    *("boto3", "botocore", "dateutil", "jmespath", "s3transfer", "six", "urllib3"),
    *("awslambdaric", "simplejson", "snapshot_restore_py"),
}


@dataclass(frozen=True)
class MissingImport:
    """An import that the bundle cannot satisfy.

    Args:
        problem: The import statement's place, the module and the fix.
        could_be_elsewhere: Whether a layer or another folder on the path could supply the module.
    """

    problem: Problem
    could_be_elsewhere: bool


class ImportGraph:
    """The modules of one bundle. Each is parsed at most once, however many functions share the bundle.

    The imports of the user's own files, of local libraries and of packages that hold steps are followed. Any other
    package is trusted to declare what it needs.

    Args:
        files: The bundle's own files.
        dependencies: Its installed requirements.
        target: The platform, which decides what the standard library has.
        provided: The top-level modules that the functions get from somewhere else.
    """

    def __init__(self, files: Files, dependencies: Dependencies, target: Target, provided: Collection[str]) -> None:
        self._files = files
        self._site = dependencies.folder
        self._followed = {name: self._site / name for name in dependencies.built_modules} | {
            name: path for name, path in files.items() if not name.startswith("stepsaga/")
        }
        self._folders = {parent.as_posix() for name in files for parent in Path(name).parents}
        self._extensions = {name.partition(".")[0] for name in files if name.endswith(".so")}
        self._version = target.version
        known = target.version if target.version in stdlibs.KNOWN_VERSIONS else None
        self._outside = {*stdlibs.stdlib_module_names(known), *_PROVIDED_BY_LAMBDA, *provided, "__main__"}
        self._parsed: dict[str, SourceModule] = {}

    def missing(self, entries: Entries) -> tuple[list[MissingImport], bool]:
        """Return the imports that would fail in a function, and whether its code adds folders to `sys.path`."""
        missing: list[MissingImport] = []
        imported: dict[str, SourceModule | None] = {}
        called: set[str] = set()
        waiting: list[tuple[SourceModule, Iterable[Import | str]]] = []

        def load(name: str) -> None:
            for step in _with_parents(name):
                if step not in imported:
                    imported[step] = module = self._source(step)
                    waiting.extend([(module, module.run_by_import)] if module else [])

        for package in {name.partition(".")[0] for name, functions in entries.items() if functions}:
            files = [*self._site.glob(f"{package}.py"), *self._site.glob(f"{package}/**/*.py")]
            self._followed = {file.relative_to(self._site).as_posix(): file for file in files} | self._followed
        for name, functions in sorted(entries.items()):
            load(name)
            if module := imported[name]:
                waiting += [(module, module.run_by_step(line)) for line in _first_lines(functions)]
        # The list grows while it is read. Unlike recursion, that has no limit on the length of a chain of imports.
        for module, effects in waiting:
            for effect in effects:
                if isinstance(effect, Import):
                    name = self._imported_name(effect)
                    if absent := self._first_absent(name):
                        missing.append(self._describe(module, effect.line, absent))
                    else:
                        load(name)
                elif effect not in called:
                    called.add(effect)
                    owner, _, function = effect.rpartition(".")
                    if source := self._source(owner):
                        waiting.append((source, source.run_by_call(function)))
        return list(dict.fromkeys(missing)), any(module.changes_path for module in imported.values() if module)

    def _source(self, name: str) -> SourceModule | None:
        path = name.replace(".", "/")
        file = self._followed.get(f"{path}/__init__.py") or self._followed.get(f"{path}.py")
        if file and name not in self._parsed:
            self._parsed[name] = SourceModule(name, file)
        return self._parsed.get(name)

    def _imported_name(self, statement: Import) -> str:
        """Return `a.b` for `from a import b` if `b` is a submodule, and otherwise `a`."""
        if statement.member in (None, "*"):
            return statement.module
        name = f"{statement.module}.{statement.member}"
        package = statement.module.replace(".", "/")
        is_namespace = self._is_folder(package) and not self._is_module(package)
        return name if is_namespace or self._source(name) or self._is_in_project(name) else statement.module

    def _is_in_project(self, name: str) -> bool:
        """Return whether one of the user's own packages has this submodule, even if the bundle leaves it out."""
        package, _, child = name.replace(".", "/").rpartition("/")
        marker = self._files.get(f"{package}/__init__.py")
        # The names are listed because macOS and Windows would take `from shop import Order` to mean shop/order.py.
        siblings = {path.name: path for path in marker.parent.iterdir()} if marker else {}
        return f"{child}.py" in siblings or (child in siblings and (siblings[child] / "__init__.py").is_file())

    def _first_absent(self, name: str) -> str | None:
        """Return the first module on the way to `name` that the function would not find."""
        if name.partition(".")[0] in self._outside:
            return None
        for step in _with_parents(name):
            path = step.replace(".", "/")
            if not self._is_module(path) and not self._is_folder(path):
                return step
            # A module, or a package from an index, may make up its submodules, as six does with six.moves.
            marker = f"{path}/__init__.py"
            if self._is_module(path) and marker not in self._files and marker not in self._followed:
                return None
        return None

    def _is_module(self, path: str) -> bool:
        if any(name in self._files or (self._site / name).is_file() for name in (f"{path}.py", f"{path}/__init__.py")):
            return True
        return path in self._extensions or any(self._site.glob(f"{path}.*so"))

    def _is_folder(self, path: str) -> bool:
        return path in self._folders or (self._site / path).is_dir()

    @cached_property
    def _distributions(self) -> Mapping[str, list[str]]:
        """The distributions that the synthesizing environment has, by top-level module."""
        return metadata.packages_distributions()

    def _describe(self, importer: SourceModule, line: int, name: str) -> MissingImport:
        top = name.partition(".")[0]
        distributions = sorted(set(self._distributions.get(top, ())))
        is_left_out = self._is_in_project(name)
        if top == "stepsaga" or any(it.replace("_", "-") in NEVER_SHIPPED for it in distributions):
            fix = "it is a tool that is never bundled, so move the code that uses it to a module that no step imports"
        elif is_left_out:
            fix = "take it out of exclude=, or stop importing it there"
        elif top in stdlibs.module_names:
            fix = f"the standard library of Python {self._version} does not have it, so require a replacement"
        else:
            wanted = distributions[0] if len(distributions) == 1 else "the distribution or local library that has it"
            fix = (
                f"add {wanted} to the bundle's requirements, or put the module in the bundle's folder. "
                f"If a layer has it, give Bundle provided=[{top!r}]"
            )
        file = importer.file.relative_to(self._site) if importer.file.is_relative_to(self._site) else importer.file
        message = f"{importer.name} imports {name!r}, which the bundle does not hold; {fix}"
        return MissingImport(Problem(f"{file}:{line}", message), could_be_elsewhere=not is_left_out)


def _with_parents(name: str) -> Iterator[str]:
    parts = name.split(".")
    return (".".join(parts[:end]) for end in range(1, len(parts) + 1))


def _first_lines(functions: Iterable[Callable[..., Any]]) -> list[int]:
    codes = (getattr(inspect.unwrap(function), "__code__", None) for function in functions)
    return sorted({code.co_firstlineno for code in codes if code})
