"""Description: the saga itself."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Literal

from stepsaga.language.resolve import Resolver
from stepsaga.language.retry import Duration
from stepsaga.language.steps import Names, caller
from stepsaga.language.words import Nested


class Saga:
    """Steps that either all take effect or are all compensated. Raises SagaError if they cannot work.

    `key` names the input's field that identifies a run. Without one, each start is a new run.
    """

    def __init__(
        self,
        name: str,
        *,
        input: Any,
        steps: Sequence[object],
        key: str | None = None,
        output: object = None,
        forward_only: bool = False,
        deadline: Duration | None = None,
        lock: object = None,
        lock_wait: Duration = timedelta(minutes=5),
        on_compensation_failure: Literal["hold", "continue"] = "hold",
    ) -> None:
        self.name = name
        self.input = input
        self.steps = steps
        self.key = key
        self.output = output
        self.forward_only = forward_only
        self.deadline = deadline
        self.lock = lock
        self.lock_wait = lock_wait
        self.on_compensation_failure = on_compensation_failure
        self.where = caller()
        self.plan = Resolver(self).resolve()

    def using(
        self,
        *,
        name: str | None = None,
        input: object = None,
        compensate_after: object = None,
        renamed_from: Names = (),
    ) -> Nested:
        """This saga as a step of another. `input` is a ref, or a dict of refs and constants."""
        return Nested(self, self.name if name is None else name, input, compensate_after, renamed_from)

    def definition(self) -> dict[str, Any]:
        """The state machine in States Language, with `${...}` in place of ARNs and resource names."""
        # The compiler is not shipped to Lambda, where a module that holds a saga may be imported.
        from stepsaga.compiler import compile_saga

        return compile_saga(self).definition

    def __repr__(self) -> str:
        return f"Saga({self.name!r})"
