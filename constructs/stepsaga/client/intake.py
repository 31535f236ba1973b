"""Client: the writes that begin a run, answer a callback step, and send a signal.

A caller that may write the journal makes them itself. For any other, a proxy function makes them; see `proxied.py`.
"""

import hmac
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from stepsaga.client.signals import send, signal_schemas
from stepsaga.errors import Refused, UnknownRun
from stepsaga.journal import opening, parking, replies, reruns
from stepsaga.journal.admission import Admitted, is_duplicate, refuse_run_id
from stepsaga.journal.host import Backend
from stepsaga.journal.journal import Journal
from stepsaga.journal.recovery import own_version, recover, start_patiently
from stepsaga.journal.search import index_run
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.records import Header, Record, ValueItem
from stepsaga.protocol.table_keys import positions, run_id

RETRY_AFTER = 5
"""After how many seconds a start whose execution was delayed should be repeated."""


class Start(NamedTuple):
    """A request to begin a run."""

    key: str
    admitted: Admitted
    patience: int
    """For how many milliseconds to go on trying if Step Functions refuses the execution for now."""
    wait: float = 0
    """For how many seconds to wait for the end of an Express execution."""
    again: bool = False
    metadata: str | None = None


class Begun(NamedTuple):
    """The run that has a start's business key, and whether Step Functions has yet to accept its execution."""

    journal: Journal
    is_delayed: bool


class Question(NamedTuple):
    """What a caller must know in order to check its reply to a callback step."""

    step: str
    schema: str | None
    definition: str | None


class Intake:
    """Begins, answers and signals runs with the backend's own permissions."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._last_asked: tuple[str, Journal, Record] | None = None

    def journal(self, key: str, *other_spellings: str) -> Journal:
        """Return the journal of the latest run with this business key, or of the run with this id."""
        return reruns.find(self._backend, self._backend.deployment.at.saga, key, other_spellings)

    def begin(self, request: Start) -> Begun:
        """Open a run and start its execution. If a run with other input has the key, return that and change nothing."""
        backend, deployment, admitted = self._backend, self._backend.deployment, request.admitted
        express = deployment.express != "none"
        journal, is_new = self._open(request, express)
        header = journal.header
        if not is_new and not self._is_start_owed(journal, admitted, express):
            return Begun(journal, is_delayed=False)
        given = opening.execution_input(journal, deployment.at.private)

        def start() -> None:
            if express:
                backend.start_express(header.execution, given, wait=request.wait)
            else:
                backend.start(backend.locate(None) or "", header.execution, given)

        try:
            return Begun(journal, is_delayed=not start_patiently(backend, start, backend.now() + request.patience))
        except Exception as error:
            error.add_note(f"Run {journal.run!r} is in the journal, and the watchdog will start it.")
            raise

    def _is_start_owed(self, journal: Journal, admitted: Admitted, express: bool) -> bool:
        """Return whether a start that found its key taken should try the execution that an earlier one named."""
        header = journal.header
        # Express does not refuse a name that it has seen, so a repeat leaves the first execution time to pin the run.
        is_too_soon = express and self._backend.now() < header.started_at + RETRY_AFTER * 1000
        if not header.is_unstarted or header.stuck or is_too_soon:
            return False
        return is_duplicate(header, admitted, journal.fetch)

    def _open(self, request: Start, express: bool) -> tuple[Journal, bool]:
        """Return the journal of the run that a start is for, and whether this call has stored its header."""
        refuse_run_id(request.key)
        deployment = self._backend.deployment
        journal = opening.journal_for(self._backend, deployment.at.saga, request.key, request.admitted.other_keys)
        if request.again:
            journal, is_free = reruns.for_another_try(journal)
            if not is_free:
                return journal, False
        header = opening.new_header(journal, request.admitted, deployment.opening.forward_only)
        terms = index_run(journal, deployment.opening, request.admitted.text, header)
        if terms or request.metadata:
            header = header.replace(metadata=request.metadata, search=terms)
        if express:
            header = header.replace(check_at=header.started_at + parking.EXPRESS_CHECK)
        if opening.store_sealed(journal, header):
            return journal, True
        return reruns.latest(journal), False

    def question(self, token: str) -> Question:
        """Describe the step that issued a reply token."""
        journal, record = self._waiting(token)
        self._last_asked = token, journal, record
        return Question(record.step, record.reply_schema, journal.header.definition)

    def answer(self, token: str, reply: str | Failure) -> replies.Delivery:
        """Give the step that issued a token its result, as JSON text, or else its rejection."""
        asked, self._last_asked = self._last_asked, None
        journal, record = asked[1:] if asked and asked[0] == token else self._waiting(token)
        if isinstance(reply, Failure):
            item = ValueItem(failure=reply.model_copy(update={"step": record.step, "index": positions(record.index)}))
        else:
            item = ValueItem(value=journal.offload(reply))
        delivery = replies.deliver(journal, record, item)
        if delivery != "late":
            # A duplicate wakes the execution too, in case the first sender failed just after storing its reply.
            for task_token in (task_tokens := replies.task_tokens(journal, replies.listener_name(record))):
                self._backend.wake(task_token)
            if not task_tokens:
                parking.wake(self._backend, journal)
        elif _needs_execution(journal.header):
            with suppress(Refused):
                recover(self._backend, journal, journal.header)
        return delivery

    def signal_schema(self, spellings: Sequence[str], type_name: str) -> str | None:
        """Return the JSON Schema that a run's own version has for a type of signal, or None if it has no such type."""
        version = own_version(self._backend, self.journal(*spellings).header) or self._backend.deployment
        return signal_schemas(version.outline).get(type_name)

    def signal(self, spellings: Sequence[str], type_name: str | None, text: str, id: str | None) -> replies.Delivery:
        """Send a signal to the run whose business key has these spellings. `signals.send` explains the rest."""
        return send(self._backend, self.journal(*spellings), type_name, text, id)

    def _waiting(self, token: str) -> tuple[Journal, Record]:
        run, step, index, secret = replies.parse_token(token)
        journal = Journal(self._backend, self._backend.deployment.at.saga, run_id(run))
        record = journal.record(journal.current_name(step), index)
        if not record or not record.secret or not hmac.compare_digest(record.secret.encode(), secret.encode()):
            raise UnknownRun("no step has issued that reply token")
        return journal, record


def _needs_execution(header: Header) -> bool:
    """Whether a late success has reopened a run that nothing drives.

    The execution that an earlier one has started cannot close the run without seeing this one too.
    """
    return header.closed and not header.stuck and (header.owing == 1 or header.is_parked)
