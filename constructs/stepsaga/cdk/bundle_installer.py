"""Runs uv to install a bundle's requirements for Lambda.

Packages from an index are installed only as wheels. Libraries that are named by a path, a repository or an address
are built here, and must be pure Python.
"""

import os
import subprocess
import sys
import tomllib
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from email import message_from_string
from importlib import metadata
from pathlib import Path
from typing import Any

import tomli_w
import uv
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from stepsaga.cdk.bundle_environment import Installed
from stepsaga.cdk.bundle_files import path_fingerprint
from stepsaga.cdk.bundle_requirements import Requirements, is_pylock, read_toml
from stepsaga.cdk.bundle_target import Target
from stepsaga.errors import SagaError

Package = dict[str, Any]
"""One entry of `[[packages]]` in a pylock.toml."""

# What stepsaga's Lambda handlers import. The allowed versions come from the package's metadata.
ALWAYS_SHIPPED = ("fastjsonschema", "pydantic")
# Lambda has a copy of these. A copy that the user's requirements bring replaces it, so that one must suit stepsaga too.
PROVIDED_BY_LAMBDA = ("boto3",)

# Tools that no function needs, even if a requirement names them. Excluding stepsaga also excludes its dependencies.
# General libraries such as click, greenlet and rich are not listed, because the user's own requirements may need them.
NEVER_SHIPPED = (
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


def own_requirements(names: Sequence[str]) -> list[str]:
    """Return stepsaga's own requirements on these distributions, such as `pydantic>=2.12,<3`."""
    declared = map(Requirement, metadata.requires("stepsaga") or ())
    return [str(requirement) for requirement in declared if requirement.name in names and not requirement.marker]


class Installer:
    """One installation of a bundle's requirements, together with those of the stepsaga runtime.

    Args:
        requirements: What to install.
        target: The platform to install wheels for.
        environment: What the synthesizing environment has installed.
        scratch: An empty folder for the result and for uv's input files.

    Attributes:
        site: The folder that `install` fills.
        local_paths: The fingerprint that each local library or wheel had before it was installed, by its path.
        built: The names of the libraries that were built from source.
    """

    def __init__(
        self, requirements: Requirements, target: Target, environment: Mapping[str, Installed], scratch: Path
    ) -> None:
        self.site = scratch / "site"
        self.local_paths: dict[str, str] = {}
        self.built: set[str] = set()
        self._file = requirements if isinstance(requirements, Path) else None
        self._specifiers = () if isinstance(requirements, Path) else requirements
        self._base = self._file.parent if self._file else Path.cwd()
        self._target = target
        self._environment = environment
        self._scratch = scratch
        self._urls = {name: it.url for name, it in environment.items() if it.url and name not in NEVER_SHIPPED}
        self._constraints = own_requirements(PROVIDED_BY_LAMBDA)
        self._needed_by_name: dict[str, str] = {}

    def install(self) -> None:
        """Fill `site`.

        Raises:
            SagaError: uv failed, the lock is for another Python, or a local library is not pure Python.
        """
        if self._file and is_pylock(self._file):
            lock = read_toml(self._file)
            self._install_locked(lock, lock)
        elif self._file and self._file.name == "pyproject.toml" and self._has_uv_lock():
            # What the project needs only through stepsaga or CDK is pruned, but the runtime's own requirements should
            # still get their locked versions.
            self._install_locked(self._export("--locked", *_each("--prune", NEVER_SHIPPED)), self._export("--frozen"))
        else:
            self._install_unlocked()
        self._refuse_compiled_libraries()

    def _has_uv_lock(self) -> bool:
        return Path(self._uv("workspace", "dir").strip(), "uv.lock").exists()

    def _export(self, *options: str) -> dict[str, Any]:
        fixed = ["--format", "pylock.toml", "--no-default-groups", "--no-emit-project", "--python", sys.executable]
        return tomllib.loads(self._uv("export", *fixed, *options))

    def _install_unlocked(self) -> None:
        inputs = [self._write("wanted.txt", [*own_requirements(ALWAYS_SHIPPED), *self._specifiers])]
        if self._file:
            inputs.append(self._file)
        if self._file or self._specifiers:
            # Reading a local library's metadata may need a build. Without --no-deps, allowing that would also let uv
            # build what it finds on an index. This tells us the libraries' names, and uv keeps their metadata.
            self._note_sources(self._compile(inputs, [], "--no-deps"), self._scratch)
        packages = self._resolve(inputs, [{"name": n, "version": it.version} for n, it in self._environment.items()])
        self._constraints += [f"{it['name']}=={it['version']}" for it in packages if _is_from_index(it)]
        # Installing from the user's own file keeps its index options and its hashes in force.
        self._install(packages, *_each("--requirements", map(str, inputs)), *self._resolver_options())

    def _install_locked(self, lock: dict[str, Any], preferred: dict[str, Any]) -> None:
        """Install exactly the files that a lock names, and then add what the stepsaga runtime still lacks."""
        allowed = SpecifierSet(lock.get("requires-python", ""))
        if not any(f"{self._target.version}.{patch}" in allowed for patch in range(50)):
            raise SagaError(
                f"{self._file} is locked for Python {allowed}, and the bundle's runtime has {self._target.version}; "
                "give Bundle a runtime= that the lock allows, or change requires-python and lock again"
            )
        self._note_sources(lock.get("packages", []), self._base)
        self._install_pylock(lock)
        present = {canonicalize_name(it.name): it.version for it in metadata.distributions(path=[str(self.site)])}
        self._constraints += [f"{name}=={version}" for name, version in present.items()]
        wanted = own_requirements([*ALWAYS_SHIPPED, *(name for name in PROVIDED_BY_LAMBDA if name in present)])
        versions = {name: it.version for name, it in self._environment.items()}
        versions |= {it["name"]: it["version"] for it in preferred.get("packages", []) if "version" in it}
        preferences = [{"name": name, "version": version} for name, version in versions.items()]
        packages = self._resolve([self._write("wanted.txt", wanted)], preferences)
        self._install_pylock({"packages": [it for it in packages if it["name"] not in present]})

    def _install_pylock(self, lock: dict[str, Any]) -> None:
        packages = [it for it in lock.get("packages", []) if it.get("name") not in NEVER_SHIPPED]
        file = self._write_pylock(lock | {"packages": packages})
        self._install(packages, "--requirements", str(file), "--preview-features", "pylock")

    def _install(self, packages: Sequence[Package], *options: str) -> None:
        # uv would reuse its last build of a library unless its pyproject.toml or setup.py had changed.
        rebuild = _each("--reinstall-package", sorted(self.built & {it["name"] for it in packages}))
        wheels = _each("--only-binary", (it["name"] for it in packages if _is_from_index(it)))
        self._pip("install", *options, *rebuild, *wheels, f"--target={self.site}", "--no-editable", "--link-mode=copy")

    def _resolve(self, inputs: Sequence[Path], preferences: Sequence[Package]) -> list[Package]:
        """Choose every package's version. One that is installed from a path or an address is taken from there."""
        while True:
            buildable = _each("--no-binary", sorted(self.built))
            packages = self._compile(inputs, preferences, "--only-binary", ":all:", *buildable)
            by_name = {it["name"] for it in packages if _is_from_index(it)} & self._urls.keys()
            if not by_name - self._needed_by_name.keys():
                self._note_sources(packages, self._scratch)
                return packages
            # These are constrained only now, because a requirement that has a location of its own would conflict.
            self._needed_by_name |= {name: self._urls[name] for name in by_name}
            self.built |= {name for name in by_name if not self._urls[name].endswith(".whl")}

    def _compile(self, inputs: Sequence[Path], preferences: Sequence[Package], *options: str) -> list[Package]:
        # uv keeps the versions that are already in its output file wherever the requirements allow them. Starting that
        # file with the locally installed versions means that the versions that were tested are the ones deployed.
        output = self._write_pylock({"packages": preferences})
        self._pip("compile", *map(str, inputs), "--output-file", str(output), *self._resolver_options(), *options)
        packages: list[Package] = read_toml(output).get("packages", [])
        return packages

    def _resolver_options(self) -> list[str]:
        constraints = [*self._constraints, *(f"{name} @ {url}" for name, url in self._needed_by_name.items())]
        options = [
            f"--excludes={self._write('excludes.txt', NEVER_SHIPPED).as_uri()}",
            f"--constraints={self._write('constraints.txt', constraints).as_uri()}",
        ]
        # This option replaces UV_INDEX, so the user's own indexes are repeated after it.
        indexes = [self._placeholder_index().as_uri(), *os.environ.get("UV_INDEX", "").split()] if self._urls else []
        return [*options, *_each("--index", indexes)]

    def _placeholder_index(self) -> Path:
        """Write an index with a placeholder for each distribution that was installed from a path or an address.

        A public index may have a stranger's package of the same name. uv stops at the first index that has a name, so
        it does not ask that one. A placeholder has metadata and nothing else, so it can never be installed.
        """
        for name in self._urls:
            version = self._environment[name].version
            stem = f"{name.replace('-', '_')}-{version}"
            wheel = self._scratch / "index" / name / f"{stem}-py3-none-any.whl"
            if not wheel.exists():
                self._write(f"index/{name}/index.html", [f'<a href="{wheel.name}">{wheel.name}</a>'])
                with zipfile.ZipFile(wheel, "w") as archive:
                    text = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
                    archive.writestr(f"{stem}.dist-info/METADATA", text)
        return self._scratch / "index"

    def _note_sources(self, packages: Sequence[Package], base: Path) -> None:
        """Record which packages are built and which are local, and make their paths absolute instead of from `base`."""
        for package in packages:
            location = package.get("directory") or package.get("archive") or package.get("vcs") or {}
            for source in (location, package.get("sdist", {}), *package.get("wheels", ())):
                if "path" in source:
                    source["path"] = str((base / source["path"]).resolve())
            if not location or package["name"] in NEVER_SHIPPED:
                continue
            if not (location.get("path") or location["url"]).endswith(".whl"):
                self.built.add(package["name"])
            if "path" in location and location["path"] not in self.local_paths:
                self.local_paths[location["path"]] = path_fingerprint(Path(location["path"]))

    def _refuse_compiled_libraries(self) -> None:
        for distribution in metadata.distributions(path=[str(self.site)]):
            tags = message_from_string(distribution.read_text("WHEEL") or "").get_all("Tag", [])
            if canonicalize_name(distribution.name) in self.built and not any(tag.endswith("-any") for tag in tags):
                raise SagaError(
                    f"cannot bundle {distribution.name}: it is not pure Python, and was compiled for this computer. "
                    f"Build its wheel for Python {self._target.version} on {self._target.platform}, and name that "
                    "file in the bundle's requirements"
                )

    def _write(self, name: str, lines: Iterable[str]) -> Path:
        file = self._scratch / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("\n".join(lines), encoding="utf-8")
        return file

    def _write_pylock(self, lock: dict[str, Any]) -> Path:
        # uv would compare requires-python with this interpreter, and not with the target.
        kept = {key: value for key, value in lock.items() if key != "requires-python"}
        return self._write("pylock.toml", [tomli_w.dumps({"lock-version": "1.0", "created-by": "stepsaga"} | kept)])

    def _pip(self, *arguments: str) -> None:
        platform = ["--python-version", self._target.version, "--python-platform", self._target.platform]
        self._uv("pip", *arguments, "--python", sys.executable, *platform)

    def _uv(self, *arguments: str) -> str:
        # setuptools keeps a `build` folder in the project, from which a deleted module would come back in every wheel.
        settings = self._write("setuptools.cfg", ["[build]", f"build_base = {self._scratch / 'build'}"])
        command = [uv.find_uv_bin(), *arguments, "--color", "never"]
        # uv's own bytecode would hold timestamps, and be for this interpreter instead of the target.
        environment = os.environ | {"DIST_EXTRA_CONFIG": str(settings), "UV_COMPILE_BYTECODE": "false"}
        done = subprocess.run(command, cwd=self._base, env=environment, capture_output=True, encoding="utf-8")
        if done.returncode:
            raise SagaError(self._explain(done.stderr.strip()))
        return done.stdout

    def _explain(self, complaint: str) -> str:
        wanted = self._file or ", ".join(self._specifiers) or "the stepsaga runtime's requirements"
        lines = [
            f"cannot install {wanted} for Lambda (Python {self._target.version}, {self._target.platform}). uv said:",
            complaint,
            *(
                f"{name} is taken from {url} and never from an index, because it was installed from there. To use "
                f"another copy, install that one, or require `{name} @ LOCATION`."
                for name, url in self._needed_by_name.items()
            ),
            f"stepsaga itself needs {' and '.join(own_requirements(ALWAYS_SHIPPED + PROVIDED_BY_LAMBDA))}. "
            "Nothing from an index is built from source. If a requirement has no wheel for Lambda, choose a version, "
            "runtime or architecture that has one, or build the wheel and name its file.",
        ]
        return "\n".join(lines)


def _is_from_index(package: Package) -> bool:
    return package.keys().isdisjoint({"directory", "archive", "vcs"})


def _each(option: str, values: Iterable[str]) -> list[str]:
    return [f"{option}={value}" for value in values]
