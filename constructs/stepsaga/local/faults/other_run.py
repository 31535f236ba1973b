"""Faults: a second run of the same saga, which does all that it can take back and is then compensated.

The first run meets no fault, so it must leave just what it leaves when it is alone.
"""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from stepsaga.errors import InvalidInput, SagaError
from stepsaga.local.faults.base import Fault
from stepsaga.local.faults.points import EndFault, StartFault
from stepsaga.local.interceptors import Interceptor, Proceed
from stepsaga.local.store import StoreRequest, WriteItems
from stepsaga.local.traits import as_json
from stepsaga.protocol.table_keys import HEADER

if TYPE_CHECKING:
    from stepsaga.local.faults.run import FaultedRun

# How long the second run waits for the first. It must be well inside the lease of the invocation that waits.
_LONGEST_PAUSE = 5.0


class OtherRun(Fault):
    """Starts a second run, and cancels it just before it would complete or pass its pivot.

    Args:
        input: The second run's input. By default it is the first run's, under another business key.
    """

    hidden_state = True

    def __init__(self, input: Any = None) -> None:
        self.input = as_json(input)  # Workers send faults back by pickle, which a model may not bear.

    def _start(self, run: FaultedRun, pauses: bool = False) -> _Canceller | None:
        # A fault that was read from a scenario's id has no input, and `check` offers its own with `other=`.
        given = next((fault.input for fault in (self, *run.other_runs) if fault.input is not None), None)
        input = run.traits.under_another_key(run.input) if given is None else given
        if input is None:
            raise SagaError(f"{self.kind} cannot make up another business key; give it an input, as with other=")
        # The saga's model may refuse a key that is made up.
        with suppress(*[InvalidInput] * (given is None)):
            run.other = run.another(input, "other")
            canceller = _Canceller(run.other, pauses)
            run.backend.intercept(faults=[canceller])
            run.other.start_by_client()
            return canceller
        return None


class OtherRunBefore(OtherRun, StartFault):
    """A second run is compensated before this one starts."""

    def at_start(self, run: FaultedRun) -> None:
        self._start(run)
        run.backend.run()
        run.start_by_client()


class OtherRunAround(OtherRun, StartFault):
    """A second run has its effects before this one starts, and is compensated five seconds later."""

    def at_start(self, run: FaultedRun) -> None:
        if canceller := self._start(run, pauses=True):
            run.backend.run(stop=lambda: canceller.has_struck)
        run.start_by_client()


class OtherRunAfter(OtherRun, EndFault):
    """A second run starts after this one has ended, and is compensated."""

    def at_end(self, run: FaultedRun) -> None:
        self._start(run)


class _Canceller(Interceptor):
    """Cancels a run just before the write after which a cancel would be refused."""

    only_writes = True

    def __init__(self, run: FaultedRun, pauses: bool) -> None:
        self.has_struck = False
        self._run = run
        self._pauses = pauses

    def store(self, request: StoreRequest, proceed: Proceed[StoreRequest, Any]) -> Any:
        invocation = request.invocation
        if isinstance(request, WriteItems) and invocation and invocation.run == self._run.key and not self.has_struck:
            headers = (write.item for write in request.writes if write.name == HEADER and write.item)
            if any(header["status"] in ("committing", "completed") for header in headers):
                self.has_struck = True
                self._run.clock.sleep(min(_LONGEST_PAUSE, invocation.time_left / 2) * self._pauses)
                self._run.cancel()
        return proceed(request)
