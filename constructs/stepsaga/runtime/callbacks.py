"""Runtime: after a callback step has asked, waiting for its reply and taking it as the result."""

from typing import Any

from stepsaga.errors import InvalidResult, ReplyTimeout
from stepsaga.journal import forward, leases, replies
from stepsaga.journal.forward import Outcome
from stepsaga.protocol import signals
from stepsaga.protocol.records import Record, ValueItem
from stepsaga.runtime.invocation import Invocation
from stepsaga.serialization.shapes import conform


def _record(call: Invocation) -> Record:
    record = call.journal.record(call.rules.name, call.index)
    assert record is not None
    return record


def listen(call: Invocation) -> None:
    """Leave the task token where a reply finds it. A reply is written before it looks, so one sees the other."""
    journal, record = call.journal, _record(call)
    if record.status == "waiting" and journal.now() < (record.reply_by or 0):
        replies.store_task_token(journal, record, call.event["token"])
        if not journal.read(ValueItem, replies.reply_name(record))[0] and not journal.refresh().is_rolling_back:
            return
    raise signals.Done("there is nothing to wait for")


def collect(call: Invocation) -> None:
    journal = call.journal
    journal.refresh()
    forward.require_forward(journal)
    record = _record(call)
    if record.status == "waiting":
        outcome = Outcome(_replied(call, record, replies.close_reply(journal, record)), ending=call.call.ends)
        forward.record_outcome(journal, outcome)
        record = outcome.record
    if record.status in ("undoing", "compensated"):
        raise signals.GoingBack("the step is being undone")
    if record.status != "done":
        forward.raise_failure(journal, call.rules, record)
    call.pass_on(record, call.call.keep)


def _replied(call: Invocation, record: Record, reply: ValueItem) -> Record:
    journal = call.journal
    if reply.failure:
        return forward.rejected(journal, call.rules, record, reply.failure)
    if reply.value is None:
        return leases.failed(journal, record, call.failure(ReplyTimeout("no reply came in time")), spent=True)
    annotation = call.code.step(call.call.function or "").options.get("reply", Any)
    try:
        return forward.succeeded(journal, record, journal.offload(conform(journal.fetch(reply.value), annotation)))
    except ValueError as error:
        failure = call.failure(InvalidResult(f"the reply does not fit its type: {error}"))
        return leases.failed(journal, record.replace(result="null"), failure, spent=True)
