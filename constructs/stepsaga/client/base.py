"""Client: what every method of `SagaClient` needs, which is to find a run and to reach it with the caller's grant."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from stepsaga.client.intake import Intake
from stepsaga.client.proxied import ProxiedIntake
from stepsaga.client.run import Run
from stepsaga.journal.admission import key_spellings
from stepsaga.journal.aws_errors import DENIED, code_of
from stepsaga.journal.host import Backend, ProxyKind
from stepsaga.journal.journal import Journal
from stepsaga.serialization import types

if TYPE_CHECKING:
    from stepsaga.language.description import SagaDescription

T = TypeVar("T")


class ClientBase:
    """The connection to one deployed saga. `SagaClient` documents the arguments."""

    def __init__(
        self,
        machine: str | Backend,
        *,
        saga: SagaDescription | None = None,
        input_model: Any = None,
        signal_models: Sequence[type] = (),
        session: Any = None,
    ) -> None:
        if isinstance(machine, str):
            from stepsaga.journal.aws import AwsBackend  # A local run needs no boto3.

            machine = AwsBackend(machine, session)
        self.backend = machine
        self.saga = saga
        self._input_model = input_model
        self._signal_models = signal_models
        self._proxied: dict[str, ProxiedIntake] = {}

    @property
    def _input_type(self) -> Any:
        return self.saga.input if self.saga else self._input_model

    def _spellings(self, key: object) -> Sequence[str]:
        return key_spellings(self.backend.deployment.opening, key, self._input_type)

    def _journal(self, key: object) -> Journal:
        """Return the journal of the latest run with this business key, however that is spelled, or with this id."""
        return Intake(self.backend).journal(*self._spellings(key))

    def _run(self, journal: Journal) -> Run:
        return Run(journal, self.backend, self.saga)

    def _as_permitted(self, verb: str, kind: ProxyKind, work: Callable[[Intake | ProxiedIntake], T]) -> T:
        """Do the work directly or, if IAM denies that, through a proxy function, and remember which it was.

        A client is not told which grant its caller holds. The holder of a narrow one is denied before any change.
        """
        if proxied := self._proxied.get(verb):
            try:
                return work(proxied)
            except Exception as error:
                if code_of(error) not in (*DENIED, "ResourceNotFoundException"):
                    raise
                self._proxied.pop(verb, None)  # A deploy has changed the caller's grant.
        try:
            return work(Intake(self.backend))
        except Exception as error:
            if code_of(error) not in DENIED:
                raise
            denial = error
        try:
            if (proxy := self.backend.proxy(kind)) is not None:
                proxied = self._proxied[verb] = ProxiedIntake(self.backend, proxy)
                return work(proxied)
        except Exception as error:
            if code_of(error) not in DENIED:
                raise
            denial.add_note(f"The saga's {kind} proxy, which grant_{kind} allows, was denied too: {error}")
        raise denial

    def _model(self, definition: str | None, step: str, schema: str | None) -> Any:
        """Return the client's own type for a step's result, if the run's version has the same one. Else None."""
        model = self.saga.plan.returns.get(step) if self.saga else None
        if schema is None:
            return model if definition == self.backend.deployment.at.definition else None
        return model if model is not None and types.schema_of(model) == schema else None
