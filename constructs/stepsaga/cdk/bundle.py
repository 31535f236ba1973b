"""Packs the code that a saga's functions share into one Lambda asset, without Docker."""

import filecmp
import hashlib
import importlib.util
import sys
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import jsii
from aws_cdk import Annotations, BundlingOptions, BundlingOutput, DockerImage, ILocalBundling, Stack, aws_lambda
from constructs import Construct

from stepsaga.cdk.bundle_dependencies import Dependencies, install
from stepsaga.cdk.bundle_files import Files, all_files, copy_files, fingerprint, source_files
from stepsaga.cdk.bundle_requirements import code_root, declared_requirements, find_requirements
from stepsaga.cdk.bundle_target import Target, default_runtime
from stepsaga.cdk.identity import stack_of
from stepsaga.cdk.missing_imports import ImportGraph
from stepsaga.errors import SagaError

_MB = 1024 * 1024
_LAMBDA_UNZIPPED_LIMIT = 250 * _MB
_STEPSAGA = Path(__file__).parent.parent
# The parts of stepsaga that no Lambda handler imports.
_TOOLS = (
    *("/asl", "/cdk", "/cfn", "/check", "/cli", "/compiler", "/cost", "/local", "/pictures", "/testing"),
    *("/audit", "/doctor", "/ui", "/__main__.py", "/shell.py", "/tables.py"),
)
_NO_BYTECODE = (
    "The bundle has no bytecode, so its functions start slowly: its runtime has Python {0}, which this computer lacks. "
    "Run `uv python install {0}`, or leave runtime= out to deploy on the Python that synthesizes."
)
_PLACEHOLDER_CODE = 'raise RuntimeError("This function was synthesized with bundling skipped, and has no code.")'


class Bundle:
    """The code of a saga's functions: a folder of handlers, its requirements and the stepsaga runtime.

    Args:
        path: The folder to pack, whose content becomes the root of the function's code. Of a project with a src
            layout, `src` is packed. A relative path starts at the working directory. Without a folder, the bundle holds
            only the requirements and the runtime.
        requirements: A requirements file, a pyproject.toml, a uv.lock, a pylock.toml or a list of specifiers. The
            default is the folder's requirements.txt, pylock.toml or pyproject.toml, in that order.
        runtime: The Lambda runtime, Python 3.11 or later. Wheels are installed and bytecode is compiled for it. The
            default has the version of the Python that is running.
        architecture: The Lambda architecture. Wheels are installed for it.
        exclude: Glob patterns for files and folders to leave out. A pattern with a `/` matches a path from the
            folder, and any other matches a name. Hidden files, caches and virtual environments are always left out.
        provided: Top-level modules that the code imports and that the functions get elsewhere, as from a layer.

    Raises:
        SagaError: The folder or the requirements file does not exist, uv cannot read the project's lock, or stepsaga
            cannot run on the runtime.
    """

    def __init__(
        self,
        path: str | Path | None = None,
        *,
        requirements: str | Path | Sequence[str] | None = None,
        runtime: aws_lambda.Runtime | None = None,
        architecture: aws_lambda.Architecture = aws_lambda.Architecture.ARM_64,
        exclude: Sequence[str] = (),
        provided: Sequence[str] = (),
    ) -> None:
        self.runtime = runtime or default_runtime()
        self.architecture = architecture
        self._target = Target.of(self.runtime, architecture)
        folder = None if path is None else Path(path).resolve()
        if folder and not folder.is_dir():
            raise SagaError(
                f"cannot bundle {folder}: there is no such folder. Name the folder that holds "
                "the handlers; a relative path starts at the working directory"
            )
        self._folder = code_root(folder) if folder else None
        self._requirements = find_requirements(requirements, folder)
        self._provided = (provided,) if isinstance(provided, str) else tuple(provided)
        self._exclude = (exclude,) if isinstance(exclude, str) else tuple(exclude)
        self._prefix = ""
        self.skipped = False
        self._codes: dict[Stack, aws_lambda.Code] = {}

    @classmethod
    def skip(cls) -> Self:
        """Return a bundle for template tests. It installs and checks nothing, and its functions cannot run."""
        # The runtime is fixed, so that a template is the same whichever Python runs the test.
        bundle = cls(runtime=aws_lambda.Runtime.PYTHON_3_13)
        bundle.skipped = True
        return bundle

    @classmethod
    def package(
        cls,
        name: str,
        *,
        requirements: str | Path | Sequence[str] | None = None,
        runtime: aws_lambda.Runtime | None = None,
        architecture: aws_lambda.Architecture = aws_lambda.Architecture.ARM_64,
        exclude: Sequence[str] = (),
        provided: Sequence[str] = (),
    ) -> Self:
        """Return a bundle that holds an installed package under its own name.

        Args:
            name: The name by which the top-level package is imported.
            requirements: A file or a list of specifiers, as for `Bundle`. The default is what the package's
                distribution declares, without its extras.
            runtime: The Lambda runtime, Python 3.11 or later. Wheels are installed and bytecode is compiled for it. The
                default has the version of the Python that is running.
            architecture: The Lambda architecture. Wheels are installed for it.
            exclude: Glob patterns for files and folders to leave out. A pattern with a `/` matches a path from the
                folder, and any other matches a name. Hidden files, caches and virtual environments are always left out.
            provided: Top-level modules that the code imports and that the functions get elsewhere, as from a layer.

        Raises:
            SagaError: The package is not installed, or holds an extension module compiled for this computer.
        """
        spec = importlib.util.find_spec(name) if name.isidentifier() else None
        folders = list(spec.submodule_search_locations or ()) if spec else []
        if len(folders) != 1:
            raise SagaError(
                f"cannot bundle {name!r}: it is not an installed top-level package in one folder. "
                "Install it, and give the name that it is imported by"
            )
        folder = Path(folders[0]).resolve()
        bundle = cls(
            folder,
            requirements=declared_requirements(name, folder) if requirements is None else requirements,
            runtime=runtime,
            architecture=architecture,
            exclude=exclude,
            provided=provided,
        )
        bundle._folder, bundle._prefix = folder, f"{name}/"
        if compiled := [file for file in bundle._files if file.endswith((".so", ".pyd"))]:
            raise SagaError(
                f"cannot bundle {name!r}: {compiled[0]} was compiled for this computer. "
                "Use Bundle(requirements=[...]) with its distribution, to get the wheel for Lambda"
            )
        return bundle

    def code(self, scope: Construct) -> aws_lambda.Code:
        """Return the bundle as the code of a Lambda function. Every stack gets the same asset.

        Args:
            scope: Any construct in the function's stack.

        Raises:
            SagaError: The requirements cannot be installed, a file would replace one of theirs, or the bundle is
                larger than Lambda allows.
        """
        stack = stack_of(scope)
        # A Code object can belong to only one stack. CDK still stages the asset once, because the hashes are equal.
        if stack not in self._codes:
            is_built = self.is_built_for(stack)
            self._codes[stack] = self._asset() if is_built else aws_lambda.Code.from_inline(_PLACEHOLDER_CODE)
            if is_built and not self._target.interpreter:
                Annotations.of(stack).add_warning_v2("stepsaga:noBytecode", _NO_BYTECODE.format(self._target.version))
        return self._codes[stack]

    def is_built_for(self, stack: Stack) -> bool:
        """Return whether this synth gives the stack's functions their real code."""
        return not self.skipped and stack.bundling_required

    @cached_property
    def imports(self) -> ImportGraph:
        """The bundle's modules and what they import. Reading this installs the requirements."""
        return ImportGraph(self._files, self._dependencies, self._target, self._provided)

    def holds(self, module_name: str) -> bool:
        """Return whether a function that imports this name would get the same module as this process has.

        Args:
            module_name: The dotted name of a module that is already imported here.
        """
        if self.skipped:
            return True
        origin = getattr(sys.modules.get(module_name), "__file__", None)
        if origin is None:
            return False
        file = Path(origin)
        name = module_name.replace(".", "/") + ("/__init__.py" if file.stem == "__init__" else ".py")
        if name in self._files:
            return self._files[name].samefile(file)
        return bool(self._requirements) and (self._dependencies.folder / name).is_file()

    @cached_property
    def _files(self) -> Files:
        own = source_files(self._folder, self._exclude, self._prefix) if self._folder else {}
        # A copy of stepsaga in the user's folder must not mix with the one that compiled the saga.
        own = {name: path for name, path in own.items() if not name.startswith("stepsaga/")}
        return own | source_files(_STEPSAGA, _TOOLS, "stepsaga/")

    @cached_property
    def _dependencies(self) -> Dependencies:
        return install(self._requirements, self._target)

    @cached_property
    def _hash(self) -> str:
        # The bytecode itself is left out, because it may differ between patch releases of Python.
        bytecode = self._target.version if self._target.interpreter else None
        parts = (fingerprint(self._files), self._dependencies.fingerprint, bytecode)
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def _asset(self) -> aws_lambda.Code:
        folder = str(self._dependencies.folder)
        return aws_lambda.Code.from_asset(folder, bundling=self._bundling, asset_hash=self._hash)

    @cached_property
    def _bundling(self) -> BundlingOptions:
        # This is not checked in _Assembler, because an exception raised there would lose its type inside jsii.
        self._check_contents()
        return BundlingOptions(
            image=DockerImage.from_registry("unused"),
            local=_Assembler(self._files, self._dependencies, self._target),
            output_type=BundlingOutput.NOT_ARCHIVED,
        )

    def _check_contents(self) -> None:
        sizes = Counter(self._dependencies.sizes)
        for name, path in self._files.items():
            sizes[name.partition("/")[0]] += path.stat().st_size
            installed = self._dependencies.folder / name
            # The files are the same if the requirements name the bundle's own project, as `-e .` does.
            if path.suffix == ".py" and installed.is_file() and not filecmp.cmp(path, installed, shallow=False):
                raise SagaError(
                    f"{path} would replace {name} from the bundle's requirements; "
                    "rename it, add it to exclude=, or drop the requirement"
                )
        if sizes.total() > _LAMBDA_UNZIPPED_LIMIT:
            largest = ", ".join(f"{name} ({size / _MB:.0f} MB)" for name, size in sizes.most_common(3))
            raise SagaError(
                f"the bundle is {sizes.total() / _MB:.0f} MB unzipped and Lambda allows 250 MB. Its largest "
                f"parts are {largest}; drop requirements, or leave files out with exclude="
            )


@jsii.implements(ILocalBundling)
class _Assembler:
    """Copies the bundle into the asset's folder. CDK calls it only if the cloud assembly lacks the asset."""

    def __init__(self, files: Files, dependencies: Dependencies, target: Target) -> None:
        self._files = files
        self._dependencies = dependencies
        self._target = target

    def try_bundle(self, output_dir: str, *_args: Any, **_options: Any) -> bool:
        folder = Path(output_dir)
        copy_files(self._files, folder)
        self._target.compile_bytecode(folder)
        installed = all_files(self._dependencies.folder)
        copy_files({name: path for name, path in installed.items() if name not in self._files}, folder)
        return True
