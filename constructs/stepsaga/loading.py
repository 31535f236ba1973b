"""Imports a user's saga for a CDK app, a test or the command line, and reads the project's settings.

A saga refers to its steps and types by module name, so each module must get the name that it will have on Lambda.
"""

import importlib
import os
import sys
import tomllib
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from stepsaga.errors import SagaError
from stepsaga.extras import CDK_MODULES, MissingExtra, require_cdk_extra


@dataclass(frozen=True)
class Settings:
    """The `[tool.stepsaga]` table of a project's pyproject.toml.

    Args:
        root: The folder of pyproject.toml, or the working directory if there is no such file.
        paths: The absolute source roots, not including `root`.
        env: Placeholder values for environment variables that the user's modules read when they are imported.
        table: The whole table, for settings that other modules read.
    """

    root: Path
    paths: tuple[Path, ...]
    env: Mapping[str, str]
    table: Mapping[str, Any]


def settings(start: Path | None = None) -> Settings:
    """Read and check a project's settings.

    Args:
        start: Where to begin looking upwards for pyproject.toml. If it is not given, or no file is found from there,
            the search begins at the working directory.
    """
    here = Path.cwd()
    start = (start or here).resolve()
    files = (folder / "pyproject.toml" for folder in (start, *start.parents, here, *here.parents))
    file = next((file for file in files if file.is_file()), None)
    root = file.parent if file else here
    table = _read_table(file) if file else {}

    paths = table.get("paths", ["lambdas"] if (root / "lambdas").is_dir() else [])
    if not isinstance(paths, list) or not all(isinstance(path, str) for path in paths):
        raise SagaError(f'{file}: [tool.stepsaga] paths must be a list of folders, such as ["lambdas"]')
    for path in paths:
        if not (root / path).is_dir():
            raise SagaError(f"{file}: [tool.stepsaga] paths names {path!r}, which is not a folder in {root}")

    env = table.get("env", {})
    if not isinstance(env, dict):
        raise SagaError(f'{file}: [tool.stepsaga.env] must be a table of NAME = "placeholder"')
    for name, value in env.items():
        if not isinstance(value, str):
            raise SagaError(f"{file}: [tool.stepsaga.env] {name} must be a string; put its value in quotes")
    return Settings(root, tuple((root / path).resolve() for path in paths), env, table)


def load(target: str) -> Any:
    """Import a saga, or any other object, under the module name that it will have on Lambda.

    The project's source roots are added to `sys.path`. During the import, unset environment variables have the
    placeholder values from `[tool.stepsaga.env]`.

    Args:
        target: `module:name` or `file.py:name`.

    Raises:
        SagaError: The module or the name does not exist, or the module needs a package or a variable that is missing.
    """
    where, _, name = target.rpartition(":")
    if not where or not name.isidentifier():
        raise SagaError(f"cannot load {target!r}: write module:name or file.py:name, as in saga.py:checkout")
    module = load_module(where)
    if not hasattr(module, name):
        raise SagaError(f"{where} has no {name!r}; it defines: {_listed(_names_in(module))}")
    return getattr(module, name)


def load_module(where: str) -> ModuleType:
    """Import a module in the same way as `load`.

    Args:
        where: A dotted module name, or a file that ends in `.py`.
    """
    if where.endswith(".py"):
        return _import_file(Path(where))
    if not all(where.split(".")) or {"/", "\\"} & set(where):
        raise SagaError(f"cannot load {where!r}: give a file that ends in .py, or a dotted module name")
    project = settings()
    return _import(where, project, [*project.paths, project.root])


@contextmanager
def placeholders(project: Settings) -> Iterator[None]:
    """Give unset environment variables their placeholder values until the block ends.

    Args:
        project: The settings that hold the placeholders.
    """
    unset = {name: value for name, value in project.env.items() if name not in os.environ}
    session = getattr(sys.modules.get("boto3"), "DEFAULT_SESSION", None)
    os.environ.update(unset)
    try:
        yield
    finally:
        for name in unset:
            os.environ.pop(name, None)
        # boto3's default session keeps the first credentials it sees, and would sign real calls with them.
        if unset and "boto3" in sys.modules:
            vars(sys.modules["boto3"])["DEFAULT_SESSION"] = session


def _read_table(file: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(file.read_text(encoding="utf-8-sig")).get("tool", {}).get("stepsaga", {})
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SagaError(f"{file} is not valid TOML: {error}") from error
    if not isinstance(table, dict):
        raise SagaError(f"{file}: tool.stepsaga must be a table; start it with [tool.stepsaga]")
    return table


def _import_file(given: Path) -> ModuleType:
    file = given.parent.resolve() / given.name
    if not file.is_file():
        nearby = sorted(path.name for path in file.parent.glob("*.py"))
        raise SagaError(f"there is no file {file}; Python files in that folder: {_listed(nearby)}")
    project = settings(file.parent)
    root = _source_root(file, project)
    parts = file.relative_to(root).with_suffix("").parts
    if any("." in part for part in parts):
        raise SagaError(f"{given} cannot be imported, because a module name cannot hold a dot; rename it")
    name = ".".join(parts).removesuffix(".__init__")
    module = _import(name, project, [root, *project.paths, project.root])
    found = getattr(module, "__file__", None)
    if not found or not file.samefile(found):
        raise SagaError(f"{given} would be the module {name!r}, but that is already {module!r}; rename it")
    return module


def _source_root(file: Path, project: Settings) -> Path:
    """Return the nearest source root above the file, or else the folder above its outermost package."""
    roots = [folder for folder in file.parents if folder in project.paths]
    return roots[0] if roots else next(f for f in file.parents if not (f / "__init__.py").is_file())


def _import(name: str, project: Settings, roots: list[Path]) -> ModuleType:
    folders = list(dict.fromkeys(map(str, roots)))
    sys.path[:0] = [folder for folder in folders if folder not in sys.path]
    importlib.invalidate_caches()
    with placeholders(project):
        try:
            return importlib.import_module(name)
        except MissingExtra:
            raise
        except ModuleNotFoundError as error:
            if error.name in CDK_MODULES:
                require_cdk_extra()
            if not f"{name}.".startswith(f"{error.name}."):
                raise SagaError(
                    f"{_failing_line(error)} imports {error.name!r}, which was not found; install it, "
                    "or add its source root to [tool.stepsaga] paths in pyproject.toml"
                ) from error
            raise SagaError(
                f"there is no module {error.name!r} in {', '.join(folders)} or the installed packages; "
                f"found there: {_listed(_modules_beside(str(error.name), roots))}. "
                "Source roots are set by [tool.stepsaga] paths in pyproject.toml"
            ) from error
        except Exception as error:
            variable = _missing_variable(error)
            if variable is None:
                raise
            example = "us-east-1" if variable.endswith("REGION") else "placeholder"
            raise SagaError(
                f"{_failing_line(error)} needs the environment variable {variable} when it is imported; set it, "
                f'or add {variable} = "{example}" under [tool.stepsaga.env] in '
                f"{project.root / 'pyproject.toml'}"
            ) from error


def _missing_variable(error: Exception) -> str | None:
    """Return the name of the environment variable whose absence caused the error, if that was the cause."""
    botocore = sys.modules.get("botocore.exceptions")
    if botocore and isinstance(error, botocore.NoRegionError):
        return "AWS_DEFAULT_REGION"
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    if isinstance(error, KeyError) and frame.f_locals.get("self") is os.environ:
        return str(error.args[0])
    return None


def _failing_line(error: Exception) -> str:
    """Return `file:line` of the traceback's innermost frame outside the import system, `os` and the AWS SDK."""
    libraries = {"os", "importlib", "boto3", "botocore"}
    return [
        f"{frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in libraries
    ][-1]


def _modules_beside(name: str, roots: list[Path]) -> list[str]:
    """List the modules in the package where `name` was expected, to suggest in an error message."""
    package = name.split(".")[:-1]
    return sorted(
        {
            ".".join([*package, path.stem])
            for root in roots
            for path in root.joinpath(*package).glob("[!_.]*")
            if path.suffix == ".py" or any(path.glob("*.py"))
        }
    )


def _names_in(module: ModuleType) -> list[str]:
    """List the names to suggest for a misspelled one: the module's sagas if it has any, or else all public names."""
    # It imports pydantic, which reading the settings does not need.
    from stepsaga.language.description import SagaDescription

    public = {
        name: value
        for name, value in vars(module).items()
        if not name.startswith("_") and not isinstance(value, ModuleType)
    }
    return sorted([name for name, value in public.items() if isinstance(value, SagaDescription)] or public)


def _listed(names: list[str]) -> str:
    return ", ".join(names) or "none"
