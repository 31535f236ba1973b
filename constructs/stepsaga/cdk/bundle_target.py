"""Chooses the Python and the processor that a bundle is built for, and compiles the bundle's bytecode."""

import re
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Self

import uv
from aws_cdk import aws_lambda
from packaging.specifiers import SpecifierSet

from stepsaga.errors import SagaError


@dataclass(frozen=True)
class Target:
    """The platform that a function runs on.

    Args:
        python: Python's major and minor version.
        processor: The processor as wheel tags name it, such as `aarch64`.
    """

    python: tuple[int, int]
    processor: str

    @classmethod
    def of(cls, runtime: aws_lambda.Runtime, architecture: aws_lambda.Architecture) -> Self:
        """Return the platform of a function with this runtime and architecture."""
        match = re.fullmatch(r"python3\.(\d+)", runtime.name)
        supported = SpecifierSet(metadata.metadata("stepsaga")["Requires-Python"])
        if not match or f"3.{match[1]}" not in supported:
            raise SagaError(f"stepsaga cannot run on {runtime.name}; use a runtime with Python {supported}")
        return cls((3, int(match[1])), "aarch64" if architecture.name == "arm64" else architecture.name)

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
    def interpreter(self) -> str | None:
        """An interpreter on this computer whose bytecode the function can use, or None if there is none."""
        if sys.implementation.cache_tag == "cpython-{}{}".format(*self.python):
            return sys.executable
        return _find_interpreter(self.version)

    def compile_bytecode(self, folder: Path) -> None:
        """Compile a folder's modules, if there is an interpreter to do it with.

        Lambda cannot save bytecode, so otherwise every cold start would compile them.
        """
        if not self.interpreter:
            return
        # Zipping resets timestamps, so the bytecode must not depend on them. A fresh interpreter makes it repeatable.
        command = [self.interpreter, "-I", "-S", "-m", "compileall", "-qq", "--invalidation-mode", "unchecked-hash"]
        # Some packages ship templates that end in .py and do not compile, so the exit status is ignored.
        subprocess.run([*command, "-s", str(folder), "-p", "/var/task", str(folder)], check=False)


def default_runtime() -> aws_lambda.Runtime:
    """Return Lambda's runtime for the Python that is running, or the newest that CDK knows if that one is too new."""
    names = (f"PYTHON_3_{minor}" for minor in range(sys.version_info.minor, 0, -1))
    runtime: aws_lambda.Runtime = next(filter(None, (getattr(aws_lambda.Runtime, name, None) for name in names)))
    return runtime


@cache
def _find_interpreter(version: str) -> str | None:
    options = ["--no-python-downloads", "--no-project", "--system"]
    command = [uv.find_uv_bin(), "python", "find", *options, f"cpython@{version}"]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False).stdout.strip() or None
