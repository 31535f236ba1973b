"""Finds where a bundle's code and requirements are in the user's project. It reads files and installs nothing."""

import os
import re
import sys
import tomllib
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from stepsaga.cdk.bundle_environment import source_folder
from stepsaga.errors import SagaError

Requirements = Path | tuple[str, ...]
"""A requirements file, a pyproject.toml or a pylock.toml; or specifiers."""

# The files that uv cannot read, and the command that turns each into one that it can.
_OTHER_LOCKS = {
    "poetry.lock": "poetry export --output requirements.txt",
    "pdm.lock": "pdm export --prod --output requirements.txt",
    "Pipfile.lock": "pipenv requirements > requirements.txt",
    "Pipfile": "pipenv requirements > requirements.txt",
}
_INCLUDE = re.compile(rb"(?m)^[^\w#\n-]*(-[rcf]|--requirement|--constraint|--find-links)[ \t=]*(.+?)\s*(?:\s#.*)?$")


def code_root(folder: Path) -> Path:
    """Return the folder from which the code is imported: `src` if `folder` is a project with a src layout."""
    source = folder / "src"
    # Code that says `import src.orders` needs `src` to be a folder in the bundle.
    is_package = (source / "__init__.py").exists() or "src" in sys.modules
    has_code = any(source.glob("*.py")) or any(source.glob("*/*.py")) or any(source.glob("*/*/*.py"))
    return source if has_code and not is_package and _is_project(folder / "pyproject.toml") else folder


def find_requirements(given: str | Path | Sequence[str] | None, folder: Path | None) -> Requirements:
    """Return a bundle's requirements.

    Args:
        given: The value of `requirements=`.
        folder: The bundle's folder, where they are looked for if none are given.

    Raises:
        SagaError: The file does not exist, or uv cannot read it.
    """
    if given is None:
        file = _default_file(folder) if folder else None
        return _readable(file) if file else ()
    if not isinstance(given, str | Path):
        return tuple(given)
    file = Path(given).resolve()
    if not file.is_file():
        raise SagaError(
            f"there is no requirements file {file}; give a file, or a list such as requirements=['requests']"
        )
    return _readable(file.with_name("pyproject.toml") if file.name == "uv.lock" else file)


def _default_file(folder: Path) -> Path | None:
    for place in (folder, folder.parent) if folder.name == "src" else (folder,):
        # A requirements.txt above `src` is often the CDK app's own, so it is used only if the user names it.
        names = ("requirements.txt", "pylock.toml") if place == folder else ("pylock.toml",)
        for file in (place / name for name in names):
            if file.is_file():
                return file
        if _is_project(place / "pyproject.toml"):
            return place / "pyproject.toml"
        for file in (place / name for name in _OTHER_LOCKS):
            if file.is_file():
                return file
    return None


def _readable(file: Path) -> Path:
    """Return the file, unless using it would ignore the versions that another tool has locked."""
    lock = file
    if file.name == "pyproject.toml" and not file.with_name("uv.lock").exists():
        lock = next(filter(Path.exists, map(file.with_name, _OTHER_LOCKS)), file)
    if lock.name in _OTHER_LOCKS:
        raise SagaError(
            f"cannot bundle from {lock}, because uv cannot read it. Run `{_OTHER_LOCKS[lock.name]}` in "
            f"{lock.parent}, and give that file as requirements="
        )
    if file.name == "pyproject.toml" and not _is_project(file):
        raise SagaError(
            f"{file} has no [project] table, so it names no requirements. Give the pyproject.toml of the project or "
            "workspace member that holds the steps, or a requirements file"
        )
    return file


def _is_project(file: Path) -> bool:
    return file.is_file() and "project" in read_toml(file)


def read_toml(file: Path) -> dict[str, Any]:
    """Parse a TOML file, which may start with a byte order mark."""
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise SagaError(f"{file} is not valid TOML: {error}. Correct it, and save it as UTF-8") from None


def is_pylock(file: Path) -> bool:
    """Return whether a file has the name of a standard lock: pylock.toml or pylock.NAME.toml."""
    return file.name.startswith("pylock.") and file.suffix == ".toml"


def included_paths(file: Path) -> set[Path] | None:
    """Return a requirements file with the files and wheel folders that it names, however deeply.

    Only the cache needs these, to notice an edit. uv reads the files itself.

    Returns:
        The paths, or None if one is not on this computer, so that a change to it could not be noticed.
    """
    found, waiting = {file}, [file]
    while waiting:
        current = waiting.pop()
        # Windows PowerShell saves `pip freeze` as UTF-16, which is ASCII with zero bytes in between.
        for option, value in _INCLUDE.findall(os.path.expandvars(current.read_bytes().replace(b"\0", b""))):
            name = value.decode(errors="replace").strip("\"'")
            path = Path(os.path.normpath(current.parent / name.removeprefix("file://")))
            if not os.path.exists(path):
                # A page of links is like an index, whose later releases are not looked for either.
                if option in (b"-f", b"--find-links"):
                    continue
                return None
            if path not in found and path.is_file():
                waiting.append(path)
            found.add(path)
    return found


def declared_requirements(package: str, folder: Path) -> list[str]:
    """Return the requirements of the distribution that installed a package, without those of its extras.

    Args:
        package: The name by which the package is imported.
        folder: The package's folder.
    """
    names = metadata.packages_distributions().get(package, ())
    distributions = [metadata.distribution(name) for name in names]
    if not distributions:
        # An editable install does not list its files. It belongs to the nearest project folder above the package.
        projects = {source_folder(distribution): distribution for distribution in metadata.distributions()}
        nearest = [projects[parent] for parent in (folder, *folder.parents) if parent in projects][:1]
        distributions = list(metadata.distributions(name=package)) or nearest
    declared = {line for distribution in distributions for line in distribution.requires or ()}
    return sorted(line for line in declared if not re.search(r";.*\bextra\s*==", line))
