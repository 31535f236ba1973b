"""Runtime: the decisions between steps. Each is journalled, so that a replay goes the same way."""

import math
from collections.abc import Callable
from datetime import datetime, timedelta

from pydantic_core import from_json

from stepsaga.errors import LockTimeout, SagaError, TooManyItems
from stepsaga.journal import backward, forward, leases, locks, replies
from stepsaga.journal.values import KEPT, NULL
from stepsaga.protocol import signals
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.records import ValueItem, mark_name
from stepsaga.protocol.store import Unavailable
from stepsaga.protocol.wire import Binding, Test
from stepsaga.runtime import rollback
from stepsaga.runtime.code import finished, is_failure
from stepsaga.runtime.invocation import Invocation
from stepsaga.serialization import types, unset


class Unworkable(Exception):
    """A decision cannot be made from this run's data. Unlike a step, it has no record to hold the failure."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(f"{failure.error}: {failure.cause}")
        self.failure = failure


def remember(call: Invocation, name: str, work_out: Callable[[], str]) -> str:
    """The value that holds under this name: an earlier execution's, or else this one."""
    journal = call.journal
    journal.save()
    forward.require_forward(journal)
    (mark,) = journal.read(ValueItem, name) if journal.header.recoveries else (None,)
    if mark is None:
        try:
            text = journal.offload(work_out())
        except (ValueError, OverflowError, SagaError, TooManyItems) as error:
            raise Unworkable(call.failure(error)) from None
        mark = journal.store_once(name, ValueItem(value=text))
    call.values.carry(name, mark.value or NULL)
    return journal.fetch(mark.value or NULL)


def holds(call: Invocation, test: Test) -> bool:
    try:
        if test.condition:
            return call.values.holds(test.condition)
        function = call.code.find(test.function or "")
        return bool(finished(function, function(**call.values.arguments(function, test.args))))
    except Unavailable:
        raise
    except BaseException as error:  # A user's predicate may raise anything, and would do so again.
        if not is_failure(error):
            raise
        raise Unworkable(call.failure(error)) from None


def bind(call: Invocation, binding: Binding) -> None:
    def work_out() -> str:
        text = call.values.text(binding.source)
        try:
            return call.conform(binding.shape, text) if binding.shape else text
        except ValueError as error:
            raise ValueError(f"the {binding.name} does not fit its model: {error}") from None

    remember(call, mark_name(binding.name, call.index), work_out)


def choose(call: Invocation) -> None:
    test = call.call.test
    assert test is not None
    name = mark_name(call.call.name, call.index)
    call.carry["choice"] = int(remember(call, name, lambda: "0" if holds(call, test) else "1"))


def sleep(call: Invocation) -> None:
    now = call.journal.now()

    def until() -> str:
        text = call.values.text(call.call.source or {})
        if text == NULL:
            raise ValueError("there is no value to wait for")
        if not call.call.is_time:
            value = from_json(text)
            is_number = not isinstance(value, str) or "P" not in value
            span = float(value) if is_number else types.read(timedelta, text).total_seconds()
            return str(now + math.ceil(span * 1000))
        moment = types.read(datetime, text)
        if moment.tzinfo is None:
            raise ValueError("the time to wait until has no time zone; annotate it AwareDatetime")
        return str(math.ceil(moment.timestamp() * 1000))

    deadline = int(remember(call, mark_name(call.call.name, call.index), until))
    seconds = max(0, math.ceil((deadline - now) / 1000))
    if seconds > signals.LONGEST_WAIT:
        raise signals.Waiting("the wait has more than a year to go")
    call.extras["seconds"] = seconds


def _entity(call: Invocation) -> str:
    return unset.without_marks(call.values.text(call.call.source or {}))


def lock(call: Invocation) -> None:
    journal = call.journal
    if journal.refresh().needs_lock:
        _lock_again(call)
    forward.require_forward(journal)
    if journal.header.closed:
        return
    if holder := locks.acquire(journal, _entity(call)):
        if journal.now() < journal.header.started_at + call.call.patience * 1000:
            raise signals.Locked(f"run {holder} holds the lock")
        raise Unworkable(call.failure(LockTimeout(f"run {holder} still holds the lock")))


def _lock_again(call: Invocation) -> None:
    """Take the lock for a run that a late reply has reopened. When the state's retries run out, the run is stuck."""
    journal = call.journal
    leases.refuse_if_stuck(journal)
    if holder := locks.acquire(journal, _entity(call)):
        raise signals.Locked(f"run {holder} holds the lock")
    # After a conflict the header may tell of a later reopening, for which the lock must be taken again.
    if not journal.update_header(journal.header.replace(needs_lock=False)) and journal.header.needs_lock:
        _lock_again(call)


def keep(call: Invocation) -> None:
    """An attempt's body succeeded. Another execution may have given it up first, and is then followed."""
    if remember(call, mark_name(call.call.name, call.index), lambda: KEPT) != KEPT:
        raise signals.GoingBack("the attempt has taken another path")


def divert(call: Invocation) -> None:
    """An attempt's body failed. Once its mark is written, none of its steps can be claimed."""
    journal, name = call.journal, mark_name(call.call.name, call.index)
    journal.refresh()
    forward.require_forward(journal)
    (mark,) = journal.read(ValueItem, name)
    if call.halted:
        raise signals.Failed("an inner attempt could not be undone")
    if mark is None:
        failure = rollback.explain(call, call.state["error"], call.call.steps)
        names = {failure.error, *failure.kinds, "Exception"}
        path = next((i for i, path in enumerate(call.call.paths) if not names.isdisjoint(path.errors)), None)
        if path is None or failure.error in rollback.STEERING:
            raise signals.Failed(f"no path is declared for {failure.error}")
        mark = journal.store_once(name, ValueItem(value=str(path), failure=failure))
    if mark.value == KEPT:
        raise signals.Done("another execution saw the attempt through")
    records = journal.records(call.call.steps, call.index)
    backward.refuse_while_running(journal, records)
    for record in records:
        if record.irreversible:
            replies.abandon(journal, record)
    if journal.header.stuck:
        raise signals.Failed("a step of the attempt has succeeded after all")
    call.carry["choice"] = int(mark.value or 0)
