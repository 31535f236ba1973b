"""Runtime: one invocation by a state machine. It finds or opens the run, and builds the state's output."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from pydantic_core import from_json

from stepsaga import errors
from stepsaga.journal import forward
from stepsaga.journal.admission import Admitted, admit, is_duplicate, normal_input
from stepsaga.journal.host import Host
from stepsaga.journal.journal import Journal
from stepsaga.journal.leases import CLOCK_MARGIN
from stepsaga.journal.loop_sizes import Census
from stepsaga.journal.opening import is_sealed, journal_for, new_header, offload_input
from stepsaga.journal.replies import token_for
from stepsaga.journal.search import index_run
from stepsaga.journal.values import Values
from stepsaga.language.context import Context
from stepsaga.protocol import signals
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.keys import key_and_number
from stepsaga.protocol.operations import Act, Operation
from stepsaga.protocol.records import Header, Record, check_format
from stepsaga.protocol.sources import Source
from stepsaga.protocol.table_keys import positions, record_name
from stepsaga.protocol.wire import Address, Opening, Shape
from stepsaga.runtime.code import Code
from stepsaga.serialization import types, unset
from stepsaga.serialization.shapes import conform, encode, inexact

_LARGEST_OUTPUT = 64_000
# A state's input that is older than this, in milliseconds, may be about a run that has since been deleted.
_FRESH_FOR = 60_000


def address_in(event: dict[str, Any]) -> Address:
    """Return the saga's address from a Lambda `event`. Only the first state has it, and the carry then passes it on."""
    state = event["state"]
    return Address.parse(state.get("address") or state["carry"]["address"])


class Invocation:
    """One invocation, joined to its run. The arguments are those of `handler.handle`.

    `state` is the state's input. Its `carry` holds the saga's address and what the last handler knew about the run,
    which is only ever a hint or a cache. Until a handler has succeeded there is no carry, and `start` holds the
    execution's input.
    """

    def __init__(
        self, operation: Operation, event: dict[str, Any], host: Host, code: Code, lambda_context: Any
    ) -> None:
        self.operation = operation
        self.address = address_in(event)
        self.event = event
        self.host = host
        self.code = code
        self.lambda_context = lambda_context
        self.lease: int = lambda_context.get_remaining_time_in_millis() + CLOCK_MARGIN
        """For how many milliseconds a claim must hold in order to outlast this invocation."""
        self.state: dict[str, Any] = event["state"]
        self.index: str = self.state.get("index", "")
        self.carry: dict[str, Any] = dict(self.state.get("carry") or {})
        # With on_compensation_failure="continue", the first compensation to give up is remembered to the end.
        self.halted: dict[str, Any] | None = self.carry.pop("halted", None) or self.state.get("halted")
        self.extras: dict[str, Any] = {}
        """What the next state reads besides the carry, such as the `seconds` of a Wait or the `items` of a Map."""
        self.attempt: int | None = None
        self.trace: str | None = None
        self.reply_token = ""
        """For a reminder: the token of the callback step that it belongs to."""
        self.recorded: Record | None = None
        """The step's record, if it came with the header."""
        self._admitted: Admitted | None = None
        self._seal: str | None = None
        self._salt: str | None = self.carry.get("salt")
        self.journal = self._resume() if "run" in self.carry else self._begin(self.state["start"])
        self.values = Values(self.journal, self.index, self.carry.get("known"), shares=True)
        for value, text in list(self.journal.cached.items())[-1:]:
            self.values.carry(value, text)

    @cached_property
    def _opening(self) -> Opening:
        return Opening.parse(self.state["open"])

    def _journal(self, key: str, other_spellings: Sequence[str] = ()) -> Journal:
        journal = self.journal = journal_for(self.host, self.address.saga, key, other_spellings)
        journal.reading_time = min(journal.reading_time, self.lease // 4)
        journal.join, journal.has_lock = self._join, self.address.has_lock
        # DynamoDB is two thirds of the bill on Express, and a tenth of it on Standard.
        journal.avoids_transactions = self.address.parks
        return journal

    def _resume(self) -> Journal:
        """Return the journal of the run that an earlier state has already found."""
        journal = self._journal(self.carry["run"])
        is_fresh = not self.event.get("redrives") and self.host.now() - self.carry.get("at", 0) < _FRESH_FOR
        if "header" in self.carry and is_fresh:
            journal.assume(Header.parse(self.carry["header"]))
        return journal

    def _begin(self, start: Any) -> Journal:
        """Return the journal for the execution's input, which names a run that a client opened or is a new run's."""
        if isinstance(start, dict) and "stepsaga" in start and "run" in start:
            check_format(start["stepsaga"], "the execution's input")
            journal = self._journal(str(start["run"]))
            self._salt = start.get("salt")
            if "input" in start:
                journal.cache(str(start["input"]))
            header = Header.parse(start["header"]) if "header" in start else None
            try:
                # Anyone who can start an execution can write this header. Pinning it checks it against the table,
                # and no other write comes before that.
                if header and header.is_unstarted and is_sealed(header):
                    self._seal = header.v
                    journal.assume(header)
                elif isinstance(self.operation, Act):
                    self.recorded = journal.refresh_with(record_name(self.operation.step.name, ""))
                else:
                    journal.refresh()
            except errors.RunErased:
                raise
            except (errors.UnknownRun, AttributeError, TypeError) as error:
                raise signals.InvalidInput(f"the input names no run: {error}") from None
            return journal
        try:
            if field := inexact(start):
                raise errors.InvalidInput(f"Step Functions may round {field}; send it as text, or use SagaClient.start")
            admitted = self._admitted = self._admit(encode(start, "the input"))
            journal = self._journal(
                self.state["execution"] if admitted.key is None else admitted.key, admitted.other_keys
            )
            if not self.event.get("redrives"):
                header = new_header(journal, admitted, self._opening.forward_only, self.state["execution"])
                journal.assume(header.replace(search=index_run(journal, self._opening, admitted.text, header)))
            elif journal.header.execution != self.state["execution"]:
                # A redrive never opens a run: the one that this execution began may have ended and been deleted.
                raise signals.Superseded("another execution drives the run")
        except errors.InvalidInput as error:
            # Lambda logs what a handler raises, and a validator's message may quote the input.
            raise signals.InvalidInput(error.redacted or str(error)) from None
        return journal

    def _admit(self, text: str) -> Admitted:
        opening = self._opening
        return admit(opening, text, self.code.find(opening.input.name))

    def _join(self, header: Header) -> Header:
        """Check each header that the journal reads, and pin a run that is not pinned yet to this version."""
        if self._salt not in (None, header.salt):
            raise signals.Superseded("the run was deleted, and another has its business key")
        if self._seal not in (None, header.seal):
            raise signals.Superseded("the header in the execution's input is not the run's")
        if self._admitted and not is_duplicate(header, self._admitted, self.journal.fetch):
            raise signals.KeyConflict("a run with this business key has other input")
        if header.definition == self.address.definition:
            return header
        # Only an execution that is just starting may pin a run; an older one has been replaced.
        if header.definition is not None or "open" not in self.state:
            raise signals.Superseded("the run is pinned to another version of the state machine")
        header = header.replace(definition=self.address.definition)
        return header if header.repinned else self._first_pin(header.replace(salted=bool(header.salt)))

    def _first_pin(self, header: Header) -> Header:
        """Apply what only a definition knows. The client that opened the run may have had just the schema."""
        opening = self._opening
        if header.is_rolling_back:
            return header
        given = self._admitted.text if self._admitted else ""
        if header.v:
            try:
                given = self.journal.fetch(header.input)
                if normal_input(opening, given, self.code.find(opening.input.name)) != given:
                    admitted = self._admit(given)
                    digests = list(dict.fromkeys((*header.digests, admitted.digests[0])))
                    header = header.replace(input=offload_input(self.journal, admitted.text), digests=digests)
                    if opening.keeps_sent_input and not header.sent_input:
                        header = header.replace(sent_input=offload_input(self.journal, unset.without_unset(given)))
                    given = admitted.text
            except errors.InvalidInput as error:
                return header.after("roll back", failure=signals.failure_of(error))
            header = header.replace(search=index_run(self.journal, opening, given, header))
        if opening.loops:
            try:
                Census(self.journal, input=given).refuse_too_many(opening.loops)
            except errors.TooManyItems as error:
                return header.after("roll back", failure=signals.failure_of(error))
        deadline = opening.deadline and header.started_at + opening.deadline * 1000
        return header.after(
            "pin forward-only" if opening.forward_only else "pin",
            deadline=deadline,
            check_at=min(header.check_at, deadline or header.check_at),
        )

    @property
    def task(self) -> tuple[str, str]:
        """In a state that waits for a task token: the execution's ARN, and that token."""
        return self.event["execution"], self.event["token"]

    def conform(self, shape: Shape, text: str) -> str:
        """Check the JSON `text` against the type `shape`, and return it as it is stored. Raises ValueError."""
        return conform(text, self.code.find(shape.name), shape.json_schema)

    def context(self, record: Record) -> Context:
        """Begin the attempt that `record` claims, and return the context that the user's function is given."""
        journal = self.journal
        self.attempt = record.undos if record.status == "undoing" else record.attempts
        self.values.own = record.result
        self.values.context = Context(
            idempotency_key=journal.idempotency_key(record),
            saga=journal.saga,
            run=key_and_number(journal.run)[0],
            step=record.step,
            attempt=self.attempt,
            index=positions(record.index),
            reply_token=token_for(journal, record) if record.secret else self.reply_token,
            has_outbox=self.address.outbox,
            metadata=from_json(metadata) if (metadata := journal.header.metadata) else {},
            lambda_context=self.lambda_context,
        )
        return self.values.context

    def failure(self, error: BaseException, step: str | None = None) -> Failure:
        """Return `error` as a failure of `step`, or else of the step or word that the operation belongs to."""
        return signals.failure_of(error, step or self.operation.subject, positions(self.index))

    def take_hint(self, step: str) -> bool:
        """Tell whether the step before named `step` in its next-step hint, and use the hint up."""
        return bool(self.carry.pop("next_step", None) == step)

    def pass_on(self, record: Record, keep: bool) -> None:
        """Hand the next state the hint in the `record` of a step that is done, and with `keep` its result too."""
        if record.next_step:
            self.carry["next_step"] = record.next_step
        if record.result is not None:
            (self.values.carry if keep else self.values.know)(record.name, record.result)

    def reply(self) -> dict[str, Any]:
        """Store what is still unsaved, complete the run if this state ends it, and return the state's output."""
        journal, ending = self.journal, self.operation.ends
        if ending:
            forward.complete(journal, ending)
        journal.save()
        if ending:
            return self._output()
        header = journal.header
        carry = {**self.carry, "run": journal.run, "salt": header.salt, "episode": header.episode, "at": journal.now()}
        if "address" in self.state:
            carry["address"] = self.state["address"]
        if self.address.parks and "nonce" not in carry:
            carry["nonce"] = self.host.token()  # Express may run an execution twice under one name.
        if not self.address.private:
            carry["known"] = self.values.carried
            if carry.get("header", {}).get("v") != header.v:
                carry["header"] = header.item()
        if self.halted:
            carry["halted"] = self.halted
        return {"carry": carry, "index": self.index, **self.extras}

    def _output(self) -> dict[str, Any]:
        """Return the execution's output. A large, private or inexact result is left for the client to read."""
        header = self.journal.header
        output: dict[str, Any] = {"run": header.run, "outcome": header.outcome}
        if header.output and not self.address.private:
            text = self.values.text(Source.parse(from_json(header.output)))
            if len(text.encode()) <= _LARGEST_OUTPUT and not inexact(value := types.plain(text)):
                output["output"] = value
        return output
