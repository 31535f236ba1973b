"""Installs a bundle's requirements as wheels for Lambda. The result is cached, and every synth shares the cache."""

import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import uv
from packaging.requirements import Requirement

from stepsaga.cdk.bundle_files import all_files, compile_bytecode, fingerprint, source_files
from stepsaga.errors import SagaError

# What stepsaga's Lambda handlers import. The allowed versions come from the package's metadata.
_ALWAYS_SHIPPED = ("fastjsonschema", "pydantic")
# Lambda has a copy of these. A copy that the user's requirements bring replaces it, so that one must suit stepsaga too.
_PROVIDED_BY_LAMBDA = ("boto3",)

# Tools that no function needs, even if a requirement names them. Excluding stepsaga also excludes its dependencies.
# General libraries such as click, greenlet and rich are not listed, because the user's own requirements may need them.
_NEVER_SHIPPED = (
    "stepsaga",
    "aws-cdk-lib",
    "aws-cdk-asset-awscli-v1",
    "aws-cdk-asset-node-proxy-agent-v6",
    "aws-cdk-cloud-assembly-schema",
    "cdk-nag",
    "cfn-lint",
    "constructs",
    "jsii",
    "jsonatapy",
    "moto",
    "uv",
)


@dataclass(frozen=True)
class Target:
    """The platform that a function runs on.

    Args:
        python: Python's major and minor version.
        processor: The processor as wheel tags name it, such as `aarch64`.
    """

    python: tuple[int, int]
    processor: str

    @property
    def version(self) -> str:
        """The Python version as text, such as `3.13`."""
        return ".".join(map(str, self.python))

    @property
    def platform(self) -> str:
        """The value for uv's `--python-platform`."""
        # From 3.12 Lambda runs Amazon Linux 2023, with glibc 2.34. Amazon Linux 2 has 2.26,
        # and the highest level that uv knows below that is 2.17.
        return f"{self.processor}-manylinux_2_{34 if self.python >= (3, 12) else 17}"

    @property
    def runs_local_bytecode(self) -> bool:
        """Whether the function can use bytecode that this interpreter compiles."""
        return sys.implementation.cache_tag == "cpython-{}{}".format(*self.python)


@dataclass(frozen=True)
class Dependencies:
    """Installed requirements in the cache.

    Args:
        folder: The folder that they were installed into.
        fingerprint: A hash of the installed files, without bytecode.
        sizes: The number of bytes under each top-level name.
    """

    folder: Path
    fingerprint: str
    sizes: dict[str, int]


def install(requirements: Path | tuple[str, ...], target: Target) -> Dependencies:
    """Install requirements together with those of the stepsaga runtime, unless the cache already has the result.

    Args:
        requirements: A requirements file, or specifiers.
        target: The platform to install wheels for.
    """
    file = requirements if isinstance(requirements, Path) else None
    specifiers = (*_own_requirements(_ALWAYS_SHIPPED), *(() if isinstance(requirements, Path) else requirements))
    base = file.parent if file else Path.cwd()
    local = _installed_versions()
    named = _fingerprints_of_named_files(str(file) if file else "\n".join(specifiers), base, set())
    key = repr(
        (
            specifiers,
            _own_requirements(_PROVIDED_BY_LAMBDA),
            named,
            local,
            _NEVER_SHIPPED,
            target,
            target.runs_local_bytecode,
        )
    )
    entry = _cache_folder() / hashlib.sha256(key.encode()).hexdigest()[:32]

    if not entry.exists():
        entry.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
            built = Path(scratch, "entry")
            _run_uv(file, specifiers, local, target, base, Path(scratch), built / "site")
            _finish_cache_entry(built, target)
            try:
                built.rename(entry)
            except OSError:
                # Another synth finished the same entry first.
                if not entry.exists():
                    raise
    return Dependencies(entry / "site", **json.loads((entry / "summary.json").read_text()))


def _own_requirements(names: tuple[str, ...]) -> list[str]:
    """Return stepsaga's own requirements on these distributions, such as `pydantic>=2.12,<3`."""
    declared = map(Requirement, metadata.requires("stepsaga") or ())
    return [str(requirement) for requirement in declared if requirement.name in names and not requirement.marker]


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "stepsaga"


def _installed_versions() -> list[str]:
    return sorted({f"{m['Name']}=={m['Version']}" for m in (d.metadata for d in metadata.distributions())})


def _fingerprints_of_named_files(text: str, base: Path, seen: set[Path]) -> list[str]:
    """Fingerprint the included files, wheels and projects that requirements name, so an edit misses the cache."""
    found = []
    for line in text.splitlines():
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        name = re.sub(r"^(-[rcef]|--[a-z-]+|[\w.\[\],-]+\s*@)[\s=]*", "", line).removeprefix("file://")
        name = re.sub(r"(\[.*\])?\s*(;.*| --hash.*|\\)?$", "", name, count=1).strip("\"'")
        path = Path(os.path.normpath(base / name))
        if not name or path in seen or not os.path.exists(path):
            continue
        seen.add(path)
        if path.is_dir():
            if name.startswith(".") or "/" in name:
                found.append(fingerprint(source_files(path, ["/build"])))
        elif path.suffix in {".whl", ".zip", ".gz"}:
            found.append(fingerprint({path.name: path}))
        else:
            content = path.read_bytes()
            included = os.path.expandvars(content.decode(json.detect_encoding(content), "replace"))
            found += [included, *_fingerprints_of_named_files(included, path.parent, seen)]
    return found


def _run_uv(
    file: Path | None,
    specifiers: tuple[str, ...],
    local: list[str],
    target: Target,
    base: Path,
    scratch: Path,
    site: Path,
) -> None:
    wanted, excludes, pins = scratch / "wanted.txt", scratch / "excludes.txt", scratch / "pins.txt"
    wanted.write_text("\n".join(specifiers), encoding="utf-8")
    excludes.write_text("\n".join(_NEVER_SHIPPED))
    limits = scratch / "limits.txt"
    limits.write_text("\n".join(_own_requirements(_PROVIDED_BY_LAMBDA)))
    inputs = [wanted, file] if file else [wanted]

    def pip(*arguments: str | Path) -> None:
        options = [
            *("--python", sys.executable, "--python-version", target.version),
            *("--python-platform", target.platform, "--only-binary", ":all:"),
            *("--excludes", str(excludes), "--constraints", str(limits), "--color", "never", "--quiet"),
        ]
        command = [uv.find_uv_bin(), "pip", *arguments, *options]
        done = subprocess.run(command, cwd=base, capture_output=True, encoding="utf-8", check=False)
        if done.returncode:
            raise SagaError(
                f"cannot install {file or ', '.join(specifiers)} for Lambda (Python {target.version}, "
                f"{target.platform}). uv said:\n{done.stderr.strip()}\n"
                f"stepsaga itself needs {' and '.join(_own_requirements(_ALWAYS_SHIPPED + _PROVIDED_BY_LAMBDA))}. "
                "Nothing is built from source. If a requirement has no wheel for Lambda, choose a version, "
                "runtime or architecture that has one, or build the wheel and name its file."
            )

    # uv keeps the versions that are already in its output file wherever the requirements allow them. Starting that
    # file with the locally installed versions means that the versions that were tested are the ones deployed.
    pins.write_text("\n".join(local), encoding="utf-8")
    pip("compile", *inputs, "--output-file", pins)
    pins.write_text("\n".join(re.findall(r"^[\w.-]+==\S+", pins.read_text(encoding="utf-8"), re.MULTILINE)))
    # Installing from the user's own file keeps its index options and its hashes in force.
    sources = [f"--requirements={path}" for path in inputs]
    pip("install", *sources, "--constraints", pins, "--target", site, "--no-editable", "--link-mode", "copy")


def _finish_cache_entry(entry: Path, target: Target) -> None:
    """Remove what differs between computers, compile the bytecode, and write the entry's summary."""
    site = entry / "site"
    # These files hold local paths and times, which would give each checkout a different asset hash.
    scripts = [path for path in site.glob("bin/*") if os.fsencode(sys.prefix) in path.read_bytes()[:1024]]
    notes = [*site.glob("*.dist-info/direct_url.json"), *site.glob("*.dist-info/uv_*.json")]
    for path in (*scripts, *notes, *site.glob("Scripts/*.exe"), *site.glob(".lock")):
        path.unlink()
    for record in site.glob("*.dist-info/RECORD"):
        rows = record.read_text(encoding="utf-8").splitlines(keepends=True)
        record.write_bytes("".join(row for row in rows if (site / row.rsplit(",", 2)[0]).exists()).encode())

    content = fingerprint(all_files(site))
    if target.runs_local_bytecode:
        compile_bytecode(site)
    sizes: dict[str, int] = {}
    for name, path in all_files(site).items():
        top = name.partition("/")[0]
        sizes[top] = sizes.get(top, 0) + path.stat().st_size
    (entry / "summary.json").write_text(json.dumps({"fingerprint": content, "sizes": sizes}))
