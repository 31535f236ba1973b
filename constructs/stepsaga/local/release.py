"""Local runs: one version of a saga, as a deploy would leave it."""

import json
import re
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from stepsaga.asl import Simulator
from stepsaga.compiler import Compiled, compile_saga
from stepsaga.language.saga import Saga
from stepsaga.protocol.wire import Call, deployment_of


def filled(definition: dict[str, Any], values: Mapping[str, str]) -> dict[str, Any]:
    """With the placeholders that `values` names replaced, as CloudFormation does it."""
    text = re.sub(r"\$\{([^}]+)\}", lambda found: str(values.get(found[1], found[0])), json.dumps(definition))
    result: dict[str, Any] = json.loads(text)
    return result


class Release:
    """The compiled definition with its placeholders filled in, ready to run. Runners share it."""

    def __init__(self, compiled: Compiled, number: int, values: Mapping[str, str]) -> None:
        self.compiled = compiled
        self.name = f"version-{number}"
        definition = filled(compiled.definition, {**values, "Definition": self.name})
        self.deployment = deployment_of(definition)
        saga, express = self.deployment.at.saga, self.deployment.express != "none"
        self.standard = Simulator(definition, name=saga, copies_arguments=False)
        self.express = Simulator(definition, name=saga, express=True, copies_arguments=False) if express else None
        self.calls: dict[str, Call] = {}
        """By state name, once read."""


_releases: WeakKeyDictionary[Saga, dict[tuple[Any, ...], Release]] = WeakKeyDictionary()


def release_of(saga: Saga, number: int, express: bool, payloads: Any) -> Release:
    known, key = _releases.setdefault(saga, {}), (number, express, payloads)
    if key not in known:
        compiled = compile_saga(saga, payloads=payloads, express=express)
        known[key] = Release(compiled, number, {"Express": "express" if express else "none"})
    return known[key]
