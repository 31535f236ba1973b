"""Keeps a bundle's installed requirements in a cache, which every synth on the computer shares.

The cache has two kinds of entry. A folder holds installed files, and is named for their content. A record says which
folder some requirements led to, and which local libraries went into it, so that an edit to one of them is noticed.
"""

import hashlib
import json
import os
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from stepsaga.cdk import bundle_installer
from stepsaga.cdk.bundle_environment import installed_distributions
from stepsaga.cdk.bundle_files import all_files, fingerprint, path_fingerprint
from stepsaga.cdk.bundle_installer import Installer
from stepsaga.cdk.bundle_requirements import Requirements, included_paths
from stepsaga.cdk.bundle_target import Target

_PROJECT_FILES = ("pyproject.toml", "uv.lock", "uv.toml")


@dataclass(frozen=True)
class Dependencies:
    """Installed requirements in the cache.

    Args:
        folder: The folder that they were installed into.
        fingerprint: A hash of the installed files, without bytecode.
        sizes: The number of bytes under each top-level name.
        built_modules: The paths in `folder` of the modules of the libraries that were built from source.
    """

    folder: Path
    fingerprint: str
    sizes: dict[str, int]
    built_modules: list[str]


def install(requirements: Requirements, target: Target) -> Dependencies:
    """Install requirements together with those of the stepsaga runtime, unless the cache already has the result.

    Args:
        requirements: A file, or specifiers.
        target: The platform to install wheels for.
    """
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "stepsaga"
    environment = installed_distributions()
    inputs = _input_fingerprints(requirements)
    own = bundle_installer.own_requirements(bundle_installer.ALWAYS_SHIPPED + bundle_installer.PROVIDED_BY_LAMBDA)
    key = (requirements, inputs, environment, own, bundle_installer.NEVER_SHIPPED, target, bool(target.interpreter))
    record_file = cache / f"{_digest(key)}.json"

    record = json.loads(record_file.read_text()) if inputs is not None and record_file.exists() else None
    if record is None or not _is_current(record, cache):
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            installer = Installer(requirements, target, environment, Path(scratch))
            installer.install()
            record = _store(installer, target, cache)
            # Another synth may be reading the record, so it is replaced in one step.
            Path(scratch, "record").write_text(json.dumps(record))
            Path(scratch, "record").replace(record_file)
    return Dependencies(cache / record["folder"], **record["summary"])


def _input_fingerprints(requirements: Requirements) -> list[object] | None:
    """Describe the files that decide what is installed. Return None if a change to one could not be noticed."""
    if not isinstance(requirements, Path):
        # A specifier may be a relative path.
        return [Path.cwd() if requirements else None]
    paths = {requirements} if requirements.suffix == ".toml" else included_paths(requirements)
    if paths is None:
        return None
    # uv looks in the folders above for a workspace, its lock and its settings.
    paths |= {file for folder in requirements.parents for name in _PROJECT_FILES if (file := folder / name).is_file()}
    # A requirements file may take a version or an address from an environment variable.
    return [
        (path, os.path.expandvars(path.read_bytes()) if path.is_file() else path_fingerprint(path))
        for path in sorted(paths)
    ]


def _is_current(record: dict[str, Any], cache: Path) -> bool:
    unchanged = (path_fingerprint(Path(path)) == before for path, before in record["local_paths"].items())
    return (cache / record["folder"]).is_dir() and all(unchanged)


def _store(installer: Installer, target: Target, cache: Path) -> dict[str, Any]:
    """Compile the installed files and move them into the cache. Return the record that points to them."""
    site = installer.site
    _remove_local_details(site)
    content = fingerprint(all_files(site))
    folder = cache / _digest((content, target, bool(target.interpreter)))
    built_modules = sorted(
        file.as_posix()
        for distribution in metadata.distributions(path=[str(site)])
        if canonicalize_name(distribution.name) in installer.built
        for file in distribution.files or ()
        if file.suffix == ".py"
    )
    if not folder.exists():
        target.compile_bytecode(site)
        try:
            site.rename(folder)
        except OSError:
            # Another synth finished the same folder first.
            if not folder.exists():
                raise
    sizes: Counter[str] = Counter()
    for name, path in all_files(folder).items():
        sizes[name.partition("/")[0]] += path.stat().st_size
    summary = {"fingerprint": content, "sizes": dict(sizes), "built_modules": built_modules}
    return {"folder": folder.name, "summary": summary, "local_paths": installer.local_paths}


def _remove_local_details(site: Path) -> None:
    """Remove the files that hold local paths and times, which would give each checkout a different asset hash."""
    scripts = [path for path in site.glob("bin/*") if os.fsencode(sys.prefix) in path.read_bytes()[:1024]]
    notes = [*site.glob("*.dist-info/direct_url.json"), *site.glob("*.dist-info/uv_*.json")]
    for path in (*scripts, *notes, *site.glob("Scripts/*.exe"), *site.glob(".lock")):
        path.unlink()
    for record in site.glob("*.dist-info/RECORD"):
        rows = record.read_text(encoding="utf-8").splitlines(keepends=True)
        record.write_bytes("".join(row for row in rows if (site / row.rsplit(",", 2)[0]).exists()).encode())


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
