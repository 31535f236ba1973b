"""Client: a run as its journal shows it."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, cast

from pydantic_core import from_json, to_jsonable_python

from stepsaga.client.listing import status_of
from stepsaga.client.past_waits import PastWait, past_waits_of
from stepsaga.client.waiting import SentSignal, Wait, signals_of, waits_of
from stepsaga.errors import UnknownValue
from stepsaga.journal import reruns
from stepsaga.journal.admission import digest
from stepsaga.journal.aws_errors import DENIED, code_of
from stepsaga.journal.dead_letters import Owed, list_owed, moment
from stepsaga.journal.host import Backend
from stepsaga.journal.journal import Journal
from stepsaga.journal.recovery import own_version
from stepsaga.journal.values import Values
from stepsaga.language.description import SagaDescription
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.keys import key_and_number, numbered_id
from stepsaga.protocol.records import Header, Record, Remark
from stepsaga.protocol.sources import Source
from stepsaga.protocol.table_keys import positions
from stepsaga.protocol.wire import Outline
from stepsaga.serialization import types

Status = Literal["running", "compensating", "completed", "compensated", "stuck", "abandoned"]
"""Where a run stands. docs/operations.md explains each."""
StatusFilter = Literal[Status, "open"]
"""What runs can be listed by. `open` means all that have not ended."""


@dataclass(frozen=True)
class Note:
    """A failed attempt, a late reply, an operator's verdict, or a skipped compensation. `kind` says which."""

    at: datetime
    kind: str
    text: str


@dataclass(frozen=True)
class StepRun:
    """Where one step stands, or one item of a step in a `for_each`.

    Attributes:
        step: The step's name.
        index: The item's position in each enclosing `for_each`.
        status: One of the statuses in docs/architecture.md, such as `done` or `compensated`.
        attempts: How often the action has been claimed.
        compensation_attempts: How often the compensation has been claimed.
        started_at: When the first attempt began.
        ended_at: When the last attempt ended.
        compensated_at: When the compensation succeeded.
        failure: Why the last attempt failed, if it did.
        notes: What else has happened to the step, oldest first.
        idempotency_key: The step's `ctx.idempotency_key`.
        polls: How often its action or its compensation has raised TryLater.
        was_undo_skipped: Whether its compensation was not called, because it needs a result and the action has none.
    """

    step: str
    index: tuple[int, ...]
    status: str
    attempts: int
    compensation_attempts: int
    started_at: datetime | None
    ended_at: datetime | None
    compensated_at: datetime | None
    failure: Failure | None
    notes: list[Note]
    idempotency_key: str
    polls: int = 0
    was_undo_skipped: bool = False


class Run:
    """A run, as `SagaClient` returns it.

    Its status is the one that it had when this object was made. Steps and data are read when they are first asked for.
    Values have the saga's own types if the client was given the saga, and are plain JSON values otherwise.
    """

    def __init__(self, found: Journal | Header, backend: Backend, saga: SagaDescription | None) -> None:
        deployment = backend.deployment
        if isinstance(found, Header):
            self.saga, self._header = deployment.at.saga, found
        else:
            self.saga, self._header, self._journal = found.saga, found.header, found
        self._description = saga
        self._latest = deployment.outline
        self._backend = backend
        self.delayed = False
        """Set by `start` if Step Functions throttled the execution or did not answer. The run has begun all the same:
        the watchdog starts its execution within minutes, and so does another `start` with its key and input."""

    @cached_property
    def _journal(self) -> Journal:
        """The journal of a run that was listed. Most of those are never asked for more than their header holds."""
        journal = Journal(self._backend, self.saga, self._header.run)
        journal.assume(self._header)
        return journal

    def __repr__(self) -> str:
        return f"<Run {self.saga} {self.short_id!r} {self.status}{f': {self.failure}' if self.failure else ''}>"

    @property
    def key(self) -> str:
        """The business key. Given to the client, it names the latest run under that key."""
        return key_and_number(self._header.run)[0]

    @property
    def number(self) -> int:
        """1, or more for a run that `start(again=True)` began after others under its key."""
        return key_and_number(self._header.run)[1] or 1

    @property
    def short_id(self) -> str:
        """For people and commands: `key` if this is the only run under it, and otherwise `id`."""
        return self._header.short_id

    @property
    def status(self) -> Status:
        return cast(Status, status_of(self._header))

    @property
    def settled(self) -> bool:
        """Whether nothing more happens without an operator."""
        return self._header.finished or self._header.stuck is not None

    @property
    def committed(self) -> bool:
        """Whether the run is open and has claimed its pivot."""
        return self._header.status == "committing" and not self._header.is_abandoned

    @property
    def turned_back(self) -> bool:
        """Whether the run has begun a rollback. `failure` then says why."""
        return self._header.failure is not None

    @property
    def outcome(self) -> str | None:
        return self._header.outcome

    @property
    def failure(self) -> Failure | None:
        """Why the run went back, or else why it is stuck or was stopped."""
        header = self._header
        return header.failure or (header.stuck.failure if header.stuck else None)

    @property
    def stuck_on(self) -> Failure | None:
        header = self._header
        return header.stuck.failure if header.stuck and not header.is_abandoned else None

    @property
    def note(self) -> str | None:
        """Why an operator abandoned the run."""
        return self._header.abandoned if self._header.is_abandoned else None

    @property
    def execution(self) -> str:
        return self._header.execution

    @property
    def definition(self) -> str | None:
        """The version that the run is pinned to."""
        return self._header.definition

    @property
    def episode(self) -> int:
        return self._header.episode

    @property
    def simulated(self) -> bool:
        """Whether this is a local run, whose times come from a virtual clock."""
        return self._backend.simulated

    @property
    def id(self) -> str:
        """What names this very run to the client, in place of a key, even after another has begun under its key."""
        return numbered_id(self.key, self.number)

    @property
    def secret(self) -> str:
        """Text that only a reader of this run can know, by which an API route recognizes the caller that began it."""
        return digest(["secret", self._header.salt, self._header.started_at, self._header.digests[0]])

    @cached_property
    def earlier(self) -> list["Run"]:
        """The runs that came before this one under its business key, oldest first."""
        return [Run(journal, self._backend, self._description) for journal in reruns.earlier(self._journal)][::-1]

    @property
    def metadata(self) -> dict[str, Any]:
        """What the start that began the run was given as `metadata`."""
        return dict(from_json(self._header.metadata)) if self._header.metadata else {}

    @property
    def started_at(self) -> datetime:
        return moment(self._header.started_at)

    @property
    def ended_at(self) -> datetime | None:
        return moment(self._header.ended_at) if self._header.ended_at else None

    @cached_property
    def outline(self) -> Outline:
        """The structure of the version that the run is pinned to, or of the latest if that one cannot be read."""
        try:
            version = own_version(self._backend, self._header)
        except Exception as error:
            if code_of(error) not in DENIED:
                raise
            version = None  # The caller may read the journal, and not the state machine's versions.
        return version.outline if version else self._latest

    @cached_property
    def _nodes(self) -> list[Outline]:
        return list(self.outline.walk())

    @cached_property
    def _records(self) -> list[Record]:
        order = {node.name: position for position, node in enumerate(self._nodes) if node.kind == "step"}
        records = [record for record in self._journal.records() if not record.is_placeholder]
        last = len(self._nodes)
        return sorted(records, key=lambda r: (order.get(r.step, last), positions(r.index)))

    def _typed(self, annotation: Any, text: str) -> Any:
        try:
            return types.read(annotation, text)
        except ValueError:
            return types.plain(text)  # It was stored by a version whose models were different.

    @cached_property
    def input(self) -> Any:
        """The run's input."""
        kind = self._description.plan.input if self._description else Any
        return self._typed(kind, self._journal.fetch(self._header.input))

    @cached_property
    def output(self) -> Any:
        """The saga's `output`, once the run is completed. Raises SagaError if only a newer stepsaga can read it."""
        if not self._header.output:
            return None
        text = Values(self._journal).text(Source.parse(from_json(self._header.output)))
        return self._typed(self._description.plan.output_type if self._description else Any, text)

    @property
    def shown_output(self) -> Any:
        """The output for a report, in which a note stands in for one that only a newer stepsaga can read."""
        try:
            return self.output
        except UnknownValue as error:
            return f"({error})"

    @cached_property
    def steps(self) -> list[StepRun]:
        """The steps that have begun, in the saga's order."""
        return list(map(self._step_run, self._records))

    def _step_run(self, record: Record) -> StepRun:
        is_waiting = record.retry_at and record.status != "undoing" and not self._header.closed
        return StepRun(
            record.step,
            positions(record.index),
            "waiting" if is_waiting else record.status,
            record.attempts,
            record.undos,
            moment(record.started_at) if record.started_at else None,
            moment(record.ended_at) if record.ended_at else None,
            moment(record.undone_at) if record.undone_at else None,
            record.failure,
            list(map(_note, record.remarks)) if record.remarks else [],
            self._journal.idempotency_key(record),
            record.polls,
            record.was_undo_skipped,
        )

    @cached_property
    def results(self) -> dict[str, Any]:
        """The results by step name. For a step in a `for_each` it is a list by item, with None where there is none."""
        kinds = self._description.plan.returns if self._description else {}
        found: dict[str, Any] = {}
        for record in self._records:
            if record.result is not None:
                value = self._typed(kinds.get(record.step, Any), self._journal.fetch(record.result))
                if record.index:
                    value = _placed(found.get(record.step), positions(record.index), value)
                found[record.step] = value
        return found

    @cached_property
    def compensated(self) -> list[str]:
        """The names of the steps whose compensation has succeeded, in that order."""
        undone = [record for record in self._records if record.undone_at and not record.was_undo_skipped]
        return [record.step for record in sorted(undone, key=lambda r: (r.undone_at, -r.rank))]

    @cached_property
    def waiting(self) -> list[Wait]:
        """What the run is waiting for, and until when. The wait that ends first comes first."""
        return waits_of(self._journal, self._records, self.outline)

    @cached_property
    def past_waits(self) -> list[PastWait]:
        """How each `wait` and `receive` that is over ended, in the saga's order."""
        return list(past_waits_of(self._journal, self._records, self.outline))

    @cached_property
    def signals(self) -> list[SentSignal]:
        """The signals that the run has accepted, oldest first. One whose `taken_at` is None has not been used."""
        return signals_of(self._journal) if any(node.signal for node in self._nodes) else []

    @cached_property
    def owed(self) -> list[Owed]:
        """The calls that the run has yet to make, in order. An abandoned run never makes them."""
        return [] if self._header.finished else list_owed(self._journal, self._records, self.outline)

    def is_rejection(self, failure: Failure) -> bool:
        """Return whether a failure is a step's answer of no, and not an error.

        Args:
            failure: This run's `failure` or `stuck_on`.
        """
        return "Rejected" in (failure.error, *failure.kinds) or any(
            (step.step, step.index, step.status) == (failure.step, failure.index, "rejected") for step in self.steps
        )

    def as_json(self, details: bool = True) -> dict[str, Any]:
        """Return the run as plain JSON values.

        Args:
            details: Whether to include the steps and the data, which take further reads.
        """
        values: dict[str, Any] = {
            "saga": self.saga,
            "key": self.key,
            "id": self.id,
            "number": self.number,
            "status": self.status,
            "outcome": self.outcome,
            "failure": self.failure,
            "stuck_on": self.stuck_on,
            "note": self.note,
            "started_at": self.started_at,
            "ended_at": self.ended_at,
            "metadata": self.metadata,
        }
        if details:
            values |= {
                "execution": self.execution,
                "output": self.shown_output,
                "results": self.results,
                "compensated": self.compensated,
                # pydantic would inspect the class anew for each step, and a loop may have thousands.
                "steps": list(map(vars, self.steps)),
                "owed": self.owed,
                "waiting": self.waiting,
                "signals": self.signals,
            }
        data: dict[str, Any] = to_jsonable_python(values)
        return data


def _note(remark: Remark) -> Note:
    return Note(moment(remark["at"]), remark["kind"], remark["text"])


def _placed(holder: Any, index: tuple[int, ...], value: Any) -> Any:
    if not index:
        return value
    items = holder or []
    items += [None] * (index[0] + 1 - len(items))
    items[index[0]] = _placed(items[index[0]], index[1:], value)
    return items
