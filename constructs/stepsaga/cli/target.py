"""Command line: from `module:name` to a saga, with what the project's settings add to it."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepsaga import loading
from stepsaga.cli import inputs
from stepsaga.cli.output import users_code
from stepsaga.compiler import Compiled, compile_saga
from stepsaga.errors import SagaError
from stepsaga.language.saga import Saga
from stepsaga.lazy import is_machine
from stepsaga.serialization import types

_HOOKS = ("setup", "observe", "invariant", "stubs", "replies")


@dataclass(frozen=True)
class Target:
    saga: Saga
    machine: Any
    """The SagaMachine that was named, if one was."""
    project: loading.Settings

    @property
    def compiled(self) -> Compiled:
        compiled: Compiled = self.machine.compiled if self.machine else compile_saga(self.saga)
        return compiled

    def input(self, file: str | None) -> Any:
        if file is None:
            default = self._setting("input")
            if default is None:
                raise SagaError(f'give the run\'s input with --input FILE, or set input = "FILE" {self._section}')
            file = str(self.project.root / default)
        return inputs.read_file(file, types.schema_of(self.saga.input))

    @contextmanager
    def locally(self, use_app: bool) -> Iterator[tuple[Any, dict[str, Any]]]:
        """The saga or machine to run, and the hooks of its `local` module."""
        with users_code():
            machine = self.machine or (self._in_app() if use_app else None)
            name = self._setting("local")
            with chdir(self.project.root):
                module = loading.load_module(name) if name else None
            hooks = {hook: getattr(module, hook) for hook in _HOOKS if hasattr(module, hook)}
            # A machine gives each handler its real environment.
            with nullcontext() if machine else loading.placeholders(self.project):
                yield machine or self.saga, hooks

    @property
    def _section(self) -> str:
        return f"under [tool.stepsaga.sagas.{self.saga.name}] in pyproject.toml"

    def _setting(self, name: str) -> str | None:
        sagas = self.project.table.get("sagas", {})
        own = sagas.get(self.saga.name, {}) if isinstance(sagas, Mapping) else None
        if not isinstance(own, Mapping) or own.keys() - {"input", "local"}:
            raise SagaError(f'only input = "FILE" and local = "MODULE" belong {self._section}')
        return _text(own, name, self._section)

    def _in_app(self) -> Any:
        app = _text(self.project.table, "app", "under [tool.stepsaga] in pyproject.toml")
        if app is None:
            return None
        with chdir(self.project.root):
            module = loading.load_module(app)
        from constructs import Construct

        roots = dict.fromkeys(value.node.root for value in vars(module).values() if isinstance(value, Construct))
        if not roots:
            raise SagaError(f"{app} has no App or construct at module level, so its sagas cannot be found; add one")
        machines: list[Any] = [each for root in roots for each in root.node.find_all() if is_machine(each)]
        found = [machine for machine in machines if machine.saga is self.saga]
        if len(found) > 1:
            paths = ", ".join(machine.node.path for machine in found)
            raise SagaError(f"{app} deploys {self.saga.name} more than once ({paths}); name one as {app}:VARIABLE")
        return found[0] if found else None


def load_target(name: str) -> Target:
    where = name.rpartition(":")[0]
    project = loading.settings(Path(where).parent if where.endswith(".py") else None)
    _prepare_cdk(project)
    with users_code():
        found = loading.load(name)
    if isinstance(found, Saga):
        return Target(found, None, project)
    if is_machine(found):
        return Target(found.saga, found, project)
    raise SagaError(f"{name} is a {type(found).__name__}; name a Saga or a SagaMachine")


def _prepare_cdk(project: loading.Settings) -> None:
    """Give an app the context that the CDK CLI would, and skip bundling. Node reads both once, when it starts."""
    context: dict[str, Any] = {}
    if (file := project.root / "cdk.context.json").is_file():
        context |= _json_object(file)
    if (file := project.root / "cdk.json").is_file():
        context |= _json_object(file).get("context", {})
    # The template is only read here. CDK's validator, which takes seconds, still runs in `cdk synth`.
    os.environ.setdefault("CDK_VALIDATION", "false")
    os.environ.setdefault("CDK_CONTEXT_JSON", json.dumps({**context, "aws:cdk:bundling-stacks": []}))


def _json_object(file: Path) -> dict[str, Any]:
    found = inputs.read_file(str(file))
    if not isinstance(found, dict):
        raise SagaError(f"{file} must hold a JSON object")
    return found


def _text(table: Mapping[str, Any], name: str, where: str) -> str | None:
    value = table.get(name)
    if value is not None and not isinstance(value, str):
        raise SagaError(f"{name} {where} must be a string; put its value in quotes")
    return value
