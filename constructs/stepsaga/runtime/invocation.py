"""Runtime: one call from a state machine, joined to its run."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from pydantic_core import from_json

from stepsaga import errors
from stepsaga.journal import forward
from stepsaga.journal.admission import Admitted, admit, is_duplicate, normal_input
from stepsaga.journal.host import Host
from stepsaga.journal.journal import Journal
from stepsaga.journal.leases import CLOCK_MARGIN
from stepsaga.journal.opening import journal_for, new_header, offload_input
from stepsaga.journal.replies import token_for
from stepsaga.journal.values import Values
from stepsaga.language.context import Context
from stepsaga.protocol import signals
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.records import Header, Record, check_format, positions, record_name
from stepsaga.protocol.wire import Call, Opening, Shape, StepRules
from stepsaga.runtime.code import Code
from stepsaga.serialization import types
from stepsaga.serialization.shapes import conform, encode, inexact

_LARGEST_OUTPUT = 64_000
# A state's input that is older than this, in milliseconds, may be about a run that has since been deleted.
_FRESH_FOR = 60_000
# They may quote the input, and Lambda logs what a handler raises.
_VALIDATORS_WORDS = re.compile("(Value error|Assertion failed), .*", re.DOTALL)


@lru_cache(maxsize=16)
def _opening(text: str) -> Opening:
    return Opening.model_validate_json(text)


class Invocation:
    """`state` is the state's input. Its `carry` is what the last handler knew, and only ever a hint or a cache.

    Until a handler has succeeded there is no carry, and `start` holds the execution's input.
    """

    def __init__(self, call: Call, event: dict[str, Any], host: Host, code: Code, remaining: int) -> None:
        self.call = call
        self.event = event
        self.host = host
        self.code = code
        self.lease = remaining + CLOCK_MARGIN
        self.state: dict[str, Any] = event["state"]
        self.index: str = self.state.get("index", "")
        self.carry: dict[str, Any] = dict(self.state.get("carry") or {})
        # With on_compensation_failure="continue", the first compensation to give up is remembered to the end.
        self.halted: dict[str, Any] | None = self.carry.pop("halted", None) or self.state.get("halted")
        self.extras: dict[str, Any] = {}
        self.attempt: int | None = None
        self.trace: str | None = None
        self.recorded: Record | None = None
        """The step's record, if it came with the header."""
        self._admitted: Admitted | None = None
        self._salt: str | None = self.carry.get("salt")
        self.journal = self._resume() if "run" in self.carry else self._begin(self.state["start"])
        self.values = Values(self.journal, self.index, self.carry.get("known"))
        for value, text in list(self.journal.cached.items())[-1:]:
            self.values.carry(value, text)

    @property
    def rules(self) -> StepRules:
        assert self.call.step is not None
        return self.call.step

    def _journal(self, key: str, other_spellings: Sequence[str] = ()) -> Journal:
        journal = self.journal = journal_for(self.host, self.call.at.saga, key, other_spellings)
        journal.join, journal.has_lock = self._join, self.call.at.has_lock
        return journal

    def _resume(self) -> Journal:
        journal = self._journal(self.carry["run"])
        is_fresh = not self.event.get("redrives") and self.host.now() - self.carry.get("at", 0) < _FRESH_FOR
        if "header" in self.carry and is_fresh:
            journal.assume(Header.parse(self.carry["header"]))
        return journal

    def _begin(self, start: Any) -> Journal:
        if isinstance(start, dict) and "stepsaga" in start and "run" in start:
            check_format(start["stepsaga"], "the execution's input")
            journal = self._journal(str(start["run"]))
            self._salt = start.get("salt")
            if "input" in start:
                journal.cache(str(start["input"]))
            header = Header.parse(start["header"]) if "header" in start else None
            try:
                # Anyone who can start an execution can write this header. Pinning it checks it against the table.
                if header and header.v and header.is_unstarted:
                    journal.assume(header)
                elif self.call.op == "act":
                    self.recorded = journal.refresh_with(record_name(self.rules.name, ""))
                else:
                    journal.refresh()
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
                forward_only = _opening(self.state["open"]).forward_only
                journal.assume(new_header(journal, admitted, forward_only, self.state["execution"]))
            elif journal.header.execution != self.state["execution"]:
                # A redrive never opens a run: the one that this execution began may have ended and been deleted.
                raise signals.Superseded("another execution drives the run")
        except errors.InvalidInput as error:
            raise signals.InvalidInput(_VALIDATORS_WORDS.sub("a validator refused it", str(error))) from None
        return journal

    def _admit(self, text: str) -> Admitted:
        opening = _opening(self.state["open"])
        return admit(opening, text, self.code.find(opening.input.name))

    def _join(self, header: Header) -> Header:
        if self._salt not in (None, header.salt):
            raise signals.Superseded("the run was deleted, and another has its business key")
        if self._admitted and not is_duplicate(header, self._admitted, self.journal.fetch):
            raise signals.KeyConflict("a run with this business key has other input")
        if header.definition == self.call.at.definition:
            return header
        # Only an execution that is just starting may pin a run; an older one has been replaced.
        if header.definition is not None or "open" not in self.state:
            raise signals.Superseded("the run is pinned to another version of the state machine")
        header = header.replace(definition=self.call.at.definition)
        return header if header.repinned else self._first_pin(header.replace(salted=bool(header.salt)))

    def _first_pin(self, header: Header) -> Header:
        """Apply what only a definition knows. The client that opened the run may have had just the schema."""
        opening = _opening(self.state["open"])
        if header.is_rolling_back:
            return header
        if header.v:
            try:
                given = self.journal.fetch(header.input)
                if normal_input(opening, given, self.code.find(opening.input.name)) != given:
                    admitted = self._admit(given)
                    digests = list(dict.fromkeys((*header.digests, admitted.digests[0])))
                    header = header.replace(input=offload_input(self.journal, admitted.text), digests=digests)
            except errors.InvalidInput as error:
                return header.after("roll back", failure=signals.failure_of(error))
        deadline = opening.deadline and header.started_at + opening.deadline * 1000
        return header.after(
            "pin forward-only" if opening.forward_only else "pin",
            deadline=deadline,
            check_at=min(header.check_at, deadline or header.check_at),
        )

    def conform(self, shape: Shape, text: str) -> str:
        return conform(text, self.code.find(shape.name), shape.json_schema)

    def context(self, record: Record) -> Context:
        """The context of the attempt that this record claims."""
        journal = self.journal
        self.attempt = record.undos if record.status == "undoing" else record.attempts
        self.values.own = record.result
        self.values.context = Context(
            idempotency_key=journal.idempotency_key(record),
            saga=journal.saga,
            run=journal.run,
            step=record.step,
            attempt=self.attempt,
            index=positions(record.index),
            reply_token=token_for(journal, record) if record.secret else "",
            has_outbox=self.call.at.outbox,
        )
        return self.values.context

    def failure(self, error: BaseException, step: str | None = None) -> Failure:
        name = step or (self.call.step.name if self.call.step else self.call.name)
        return signals.failure_of(error, name, positions(self.index))

    def take_hint(self, step: str) -> bool:
        """Whether the step before left its door open for this one."""
        return bool(self.carry.pop("door", None) == step)

    def pass_on(self, record: Record, keep: bool) -> None:
        """Tell the next state what a step that is done leaves for it."""
        if record.door:
            self.carry["door"] = record.door
        if record.result is not None:
            (self.values.carry if keep else self.values.know)(record.name, record.result)

    def reply(self) -> dict[str, Any]:
        """The state's output."""
        journal, call = self.journal, self.call
        if call.ends:
            forward.complete(journal, call.ends)
        journal.save()
        if call.ends:
            return self._output()
        header = journal.header
        carry = {**self.carry, "run": journal.run, "salt": header.salt, "episode": header.episode, "at": journal.now()}
        if not call.at.private:
            carry["known"] = self.values.carried
            if carry.get("header", {}).get("v") != header.v:
                carry["header"] = header.item()
        if self.halted:
            carry["halted"] = self.halted
        return {"carry": carry, "index": self.index, **self.extras}

    def _output(self) -> dict[str, Any]:
        """The execution's output. A large, private or inexact result is left for the client to read."""
        header = self.journal.header
        output: dict[str, Any] = {"run": header.run, "outcome": header.outcome}
        if header.output and not self.call.at.private:
            text = self.values.text(from_json(header.output))
            if len(text.encode()) <= _LARGEST_OUTPUT and not inexact(value := types.plain(text)):
                output["output"] = value
        return output
