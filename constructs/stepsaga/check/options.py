"""Check: the arguments of `check` that say how one scenario is run and judged."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from stepsaga.local.interceptors import Interceptor
from stepsaga.local.runner import LocalRunner
from stepsaga.local.stubs import Stub
from stepsaga.saga import Saga


@dataclass
class RunOptions:
    """`target` is a Saga or a SagaMachine. `check` documents the other fields."""

    target: Any
    input: Any
    setup: Callable[[], object] | None = None
    observe: Callable[[], object] | None = None
    invariant: Callable[..., object] | None = None
    stubs: Mapping[str, Stub] | None = None
    replies: Mapping[str, Any] | None = None
    express: bool = False
    payloads: Literal["inline", "journal"] = "inline"
    interceptors: Sequence[Interceptor] = ()
    other: Any = None
    worker_setup: Callable[[int], object] | None = None

    @property
    def saga(self) -> Saga:
        saga: Saga = getattr(self.target, "saga", self.target)
        return saga

    def new_runner(self) -> LocalRunner:
        return LocalRunner(self.target, stubs=self.stubs, express=self.express, payloads=self.payloads)
