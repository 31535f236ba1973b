"""Chooses, fingerprints and copies the files of a Lambda bundle."""

import hashlib
import shutil
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from stepsaga.errors import SagaError

Files = Mapping[str, Path]
"""Where each file comes from, by its POSIX path in the bundle."""

_ALWAYS_EXCLUDED = (".*", "__pycache__", "*.pyc", "*.egg-info", "cdk.out", "node_modules")


def source_files(folder: Path, exclude: Sequence[str] = (), prefix: str = "") -> dict[str, Path]:
    """List a folder's files, without hidden files, caches and virtual environments.

    Args:
        folder: The folder to list. Symbolic links are followed.
        exclude: More glob patterns to leave out. One with a `/` matches a path from `folder`, any other a name.
        prefix: What to put before each file's path in the bundle.
    """
    patterns = [p.rstrip("/").removeprefix("**/").removeprefix("./") for p in (*_ALWAYS_EXCLUDED, *exclude)]

    def walk(directory: Path, above: tuple[Path, ...]) -> Iterator[tuple[str, Path]]:
        for path in sorted(directory.iterdir()):
            name = path.relative_to(folder).as_posix()
            if any(
                fnmatchcase(f"/{name}", f"/{p.lstrip('/')}") if "/" in p else fnmatchcase(path.name, p)
                for p in patterns
            ):
                continue
            if path.is_file():
                yield prefix + name, path
            elif not path.exists() or path.resolve() in above:
                raise SagaError(f"{path} is a broken or circular link; remove it or add it to exclude=")
            elif path.is_dir() and not (path / "pyvenv.cfg").exists() and not (path / "conda-meta").exists():
                yield from walk(path, (*above, path.resolve()))

    return dict(walk(folder, (folder.resolve(),)))


def all_files(folder: Path) -> dict[str, Path]:
    """List every file under a folder, by its relative path."""
    return {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}


def fingerprint(files: Files) -> str:
    """Hash the files' names, contents and executable bits. The result is the same on every checkout."""
    digest = hashlib.sha256()
    for name, path in sorted(files.items()):
        with path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()
        digest.update(repr((name, _mode(path), content)).encode())
    return digest.hexdigest()


def path_fingerprint(path: Path) -> str:
    """Hash a file, or a library's folder without what building it leaves behind. A missing path has a hash too."""
    if path.is_dir():
        return fingerprint(source_files(path, ["/build"]))
    return fingerprint({path.name: path} if path.exists() else {})


def copy_files(files: Files, destination: Path) -> None:
    """Copy the files to their paths under `destination`, readable by everyone."""
    for name, path in files.items():
        target = destination / name
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)
        target.chmod(_mode(path))


def _mode(path: Path) -> int:
    # Lambda runs as another user, who must be able to read a file whatever the umask was.
    return 0o755 if path.stat().st_mode & 0o100 else 0o644
