"""Reads what is installed in the Python environment that synthesizes, so that a bundle can get the same packages."""

import json
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.utils import canonicalize_name


@dataclass(frozen=True)
class Installed:
    """A distribution in the synthesizing environment.

    Args:
        version: Its version.
        url: The folder, file, repository or address that it was installed from. It is None for one from an index.
    """

    version: str
    url: str | None


def installed_distributions() -> dict[str, Installed]:
    """Return the distributions that this process can import, by their normalized names, in sorted order."""
    found: dict[str, Installed] = {}
    for distribution in metadata.distributions():
        about = distribution.metadata
        if "Name" in about and "Version" in about:
            found.setdefault(canonicalize_name(about["Name"]), Installed(about["Version"], _url(distribution)))
    return dict(sorted(found.items()))


def source_folder(distribution: metadata.Distribution) -> Path | None:
    """Return the local path that a distribution was installed from, if it has one."""
    url = _url(distribution)
    return Path(url2pathname(urlsplit(url).path)).resolve() if url and url.startswith("file:") else None


def _url(distribution: metadata.Distribution) -> str | None:
    record = distribution.read_text("direct_url.json")
    if record is None:
        # `setup.py develop` and setuptools' editable installs leave an .egg-info in the project or in its `src`.
        place = Path(str(distribution.locate_file(""))).resolve()
        project = place.parent if place.name == "src" else place
        has_build = (project / "setup.py").exists() or (project / "pyproject.toml").exists()
        return project.as_uri() if has_build and distribution.read_text("PKG-INFO") else None
    # Conda's packages record the folder of the machine that built them, though they came from a channel by name.
    if (distribution.read_text("INSTALLER") or "").strip() == "conda":
        return None
    origin: dict[str, Any] = json.loads(record)
    url: str = origin["url"]
    if repository := origin.get("vcs_info"):
        url = f"{repository['vcs']}+{url}@{repository['commit_id']}"
    return f"{url}#subdirectory={origin['subdirectory']}" if origin.get("subdirectory") else url
