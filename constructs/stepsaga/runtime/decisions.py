"""Runtime: the decisions between steps. Each is stored in the journal, so that a replay goes the same way."""

import math
from collections.abc import Callable
from datetime import datetime, timedelta

from pydantic_core import from_json

from stepsaga.errors import SagaError, TooManyItems
from stepsaga.journal import backward, forward, leases, replies, survey
from stepsaga.journal.values import KEPT, NULL
from stepsaga.protocol import signals
from stepsaga.protocol.conditions import Condition, Predicate
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.operations import Binding, Choose, Divert, Keep, Proceed, Sleep
from stepsaga.protocol.records import Record, ValueItem
from stepsaga.protocol.store import Unavailable
from stepsaga.protocol.table_keys import mark_name
from stepsaga.runtime import failures
from stepsaga.runtime.code import is_failure
from stepsaga.runtime.dispatch import perform
from stepsaga.runtime.invocation import Invocation
from stepsaga.serialization import types


class Undecidable(Exception):
    """A decision cannot be made from this run's data. Unlike a step, it has no record to hold the failure."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(f"{failure.error}: {failure.cause}")
        self.failure = failure


def decide_once(invocation: Invocation, name: str, work_out: Callable[[], str]) -> str:
    """Return the stored decision, or compute and store it.

    Args:
        invocation: The invocation.
        name: The sort key under which it is stored, from `mark_name`.
        work_out: Computes it, as JSON text. A ValueError from it fails the word.
    """
    journal = invocation.journal
    journal.save()
    forward.require_forward(journal)
    (mark,) = journal.read(ValueItem, name) if journal.header.recoveries else (None,)
    if mark is None:
        try:
            text = journal.offload(work_out())
        except (ValueError, OverflowError, SagaError, TooManyItems) as error:
            raise Undecidable(invocation.failure(error)) from None
        mark = journal.store_once(name, ValueItem(value=text))
    invocation.values.carry(name, mark.value or NULL)
    return journal.fetch(mark.value or NULL)


def choose_path(invocation: Invocation, word: str, work_out: Callable[[], int]) -> None:
    """Send the execution down one of a word's paths: the one that is stored, or else the one that is computed now.

    Args:
        invocation: The invocation.
        word: The word's name.
        work_out: Computes the number of the path.
    """
    invocation.carry["choice"] = int(
        decide_once(invocation, mark_name(word, invocation.index), lambda: str(work_out()))
    )


def holds(invocation: Invocation, condition: Condition) -> bool:
    """Return whether `condition` is true. Raises Undecidable if it fails."""
    try:
        if not isinstance(condition, Predicate):
            return invocation.values.holds(condition)
        function = invocation.code.find(condition.function)
        return bool(invocation.code.evaluate(function, invocation.values.arguments(function, condition.args)))
    except Unavailable:
        raise
    except BaseException as error:  # A user's predicate may raise anything, and would do so again.
        if not is_failure(error):
            raise
        raise Undecidable(invocation.failure(error)) from None


def bind(invocation: Invocation, binding: Binding) -> None:
    """Store the value of `binding`, unless an earlier execution has."""

    def work_out() -> str:
        text = invocation.values.text(binding.source)
        try:
            return invocation.conform(binding.shape, text) if binding.shape else text
        except ValueError as error:
            raise ValueError(f"the {binding.name} does not fit its model: {error}") from None

    decide_once(invocation, mark_name(binding.name, invocation.index), work_out)


@perform.register
def proceed(operation: Proceed, invocation: Invocation) -> None:
    """Let the run go on, if it is going forward or this state records a compensation."""
    if not (operation.settles and operation.settles.undo):
        invocation.journal.save()
        forward.require_forward(invocation.journal)


@perform.register
def choose(operation: Choose, invocation: Invocation) -> None:
    """Choose the path of a `when`."""
    choose_path(invocation, operation.name, lambda: 0 if holds(invocation, operation.condition) else 1)


@perform.register
def sleep(operation: Sleep, invocation: Invocation) -> None:
    """Store the time at which a wait ends, and tell the Wait state how many seconds are left."""
    now = invocation.journal.now()

    def until() -> str:
        text = invocation.values.text(operation.until)
        if text == NULL:
            raise ValueError("there is no value to wait for")
        if not operation.is_time:
            value = from_json(text)
            is_number = not isinstance(value, str) or "P" not in value
            span = float(value) if is_number else types.read(timedelta, text).total_seconds()
            return str(now + math.ceil(span * 1000))
        moment = types.read(datetime, text)
        if moment.tzinfo is None:
            raise ValueError("the time to wait until has no time zone; annotate it AwareDatetime")
        return str(math.ceil(moment.timestamp() * 1000))

    deadline = int(decide_once(invocation, mark_name(operation.name, invocation.index), until))
    seconds = max(0, math.ceil((deadline - now) / 1000))
    if seconds and invocation.address.parks:
        raise leases.Postponed(deadline)
    if seconds > signals.LONGEST_WAIT:
        raise signals.Waiting("the wait has more than a year to go")
    invocation.extras["seconds"] = seconds


@perform.register
def keep(operation: Keep, invocation: Invocation) -> None:
    """Record that an attempt's body succeeded. If another execution has given it up first, follow that one."""
    if decide_once(invocation, mark_name(operation.name, invocation.index), lambda: KEPT) != KEPT:
        raise signals.GoingBack("the attempt has taken another path")


def error_names(operation: Divert, invocation: Invocation, failure: Failure) -> set[str]:
    """Return the names by which an attempt's paths may match a failure.

    A path for a rejection relies on the step having had no effect. After an attempt of unknown outcome that is not
    so, and from the pivot on nothing undoes the step, so only a path for any exception may be taken.
    """
    names = {failure.error, *failure.kinds, "Exception"}
    if "Rejected" in names and failure.step and failure.step in operation.irreversible:
        record = invocation.journal.record(failure.step, "".join(f"{item}#" for item in failure.index))
        if record and record.may_have_effect:
            return {"Exception"}
    return names


@perform.register
def divert(operation: Divert, invocation: Invocation) -> None:
    """Record the path for the error of an attempt's body. From then on, none of the body's steps can be claimed."""
    journal, name = invocation.journal, mark_name(operation.name, invocation.index)
    journal.refresh()
    forward.require_forward(journal)
    (mark,) = journal.read(ValueItem, name)
    if invocation.halted:
        raise signals.Failed("an inner attempt could not be undone")
    if mark is None:
        failure = failures.explain(invocation, invocation.state["error"], operation.steps)
        names = error_names(operation, invocation, failure)
        path = next((i for i, path in enumerate(operation.paths) if not names.isdisjoint(path.errors)), None)
        if path is None or failure.error in failures.STEERING:
            raise signals.Failed(f"no path is declared for {failure.error}")
        mark = journal.store_once(name, ValueItem(value=str(path), failure=failure))
    if mark.value == KEPT:
        raise signals.Done("another execution saw the attempt through")
    now = journal.now()

    def is_open(record: Record) -> bool:
        return record.lease > now or (record.irreversible and record.status != "done")

    records = survey.summaries(journal, f"divert#{operation.name}", is_open, operation.steps, invocation.index)
    backward.refuse_while_running(journal, records)
    for record in survey.in_full(journal, [record for record in records if record.irreversible]):
        replies.abandon(journal, record)
    if journal.header.stuck:
        raise signals.Failed("a step of the attempt has succeeded after all")
    invocation.carry["choice"] = int(mark.value or 0)
