"""Journal rules for the replies to callback steps.

Each request has one reply item, and whatever is written there first decides: a reply, or an empty item that says that
the step has stopped waiting. A success that comes after that is late. It is compensated, taken as the result on a
resume, or reported by a dead letter, and never dropped.
"""

import base64
import json
from typing import Literal

from stepsaga.errors import UnknownRun
from stepsaga.journal import late
from stepsaga.journal.journal import Journal
from stepsaga.protocol import signals
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.records import Listener, Record, Remark, Stuck, ValueItem
from stepsaga.protocol.table_keys import mark_name, positions
from stepsaga.protocol.transitions import NO_EFFECT, UNSETTLED

Delivery = Literal["accepted", "duplicate", "late"]
LISTENER = "listener"

# Whoever holds a token can reply any number of times, and a record must fit a DynamoDB item.
_MOST_LATE_REJECTIONS = 3
# Each recovery leaves the token of an execution that has ended.
_MOST_LISTENERS = 4


def token_for(journal: Journal, record: Record) -> str:
    """Return a step's reply token. It is made from the journal alone, so it outlives any execution and task token."""
    parts = json.dumps(
        [journal.run, journal.stored_name(record.step), record.index, record.secret], separators=(",", ":")
    )
    return base64.urlsafe_b64encode(parts.encode()).decode().rstrip("=")


def parse_token(token: str) -> tuple[str, str, str, str]:
    """Return the run, the stored name of the step, the index and the secret that a reply token holds."""
    try:
        run, step, index, secret = map(str, json.loads(base64.urlsafe_b64decode(token.strip() + "==")))
    except (ValueError, TypeError, AttributeError):
        raise UnknownRun("that is not a reply token; pass the step's ctx.reply_token unchanged") from None
    return run, step, index, secret


def reply_name(record: Record) -> str:
    """Return the sort key of a step's reply. A request that is sent again after a resume gets a new one."""
    return mark_name(record.step, record.index, f"reply#{record.reply_by}")


def listener_name(record: Record) -> str:
    """Return the sort key of the item that holds the task token of the execution that awaits a step's reply."""
    return mark_name(record.step, record.index, LISTENER)


def close_reply(journal: Journal, record: Record) -> ValueItem:
    """Stop waiting, and return the reply. If none has come the item is empty, and any later one is late."""
    return journal.store_once(reply_name(record), ValueItem())


def untaken_reply(journal: Journal, record: Record) -> str | None:
    """Return the success that has come in time for a callback step whose action sent its request, and then failed."""
    if not record.secret or record.result is not None:
        return None
    (reply,) = journal.read(ValueItem, reply_name(record))
    return reply.value if reply else None


def prepare_request(journal: Journal, claim: Record, within: int, is_resumed: bool) -> Record:
    """Add to a callback step's claim what its request needs, or after a resume take a reply that has come.

    The reply token never changes, because the other service may drop a repeated request as a duplicate.
    `within` is how many milliseconds the reply may take.
    """
    if claim.late and is_resumed:
        return claim.after("succeed", late=False, lease=0, failure=None, ended_at=journal.now())
    if claim.secret and not is_resumed:
        return claim
    if (reply := untaken_reply(journal, claim)) is not None:
        return claim.after("succeed", result=reply, lease=0, failure=None, ended_at=journal.now())
    return claim.replace(
        secret=claim.secret or journal.environment.token(), reply_by=journal.now() + within, result=None
    )


def store_task_token(journal: Journal, name: str, execution: str, task_token: str) -> None:
    """Store under `name` the task token of an execution that an answer must wake."""
    while True:
        listener = journal.read(Listener, name)[0] or Listener()
        earlier = [*listener.others, (listener.execution, listener.value)]
        others = [[each, token] for each, token in earlier if token and each != execution]
        changed = listener.replace(value=task_token, execution=execution, others=others[-_MOST_LISTENERS:])
        if journal.try_write({name: changed}):
            return


def task_tokens(journal: Journal, *names: str) -> list[str]:
    """Return the task tokens that are stored under these names."""
    return [token for each in (journal.read(Listener, *names) if names else ()) if each for token in each.task_tokens]


def takes_answers(journal: Journal) -> bool:
    """Read the header, and return whether the run still has a use for a reply or a signal."""
    header = journal.refresh()
    return not (header.is_rolling_back or header.closed or header.is_abandoned)


def deliver(journal: Journal, record: Record, reply: ValueItem) -> Delivery:
    """Store a reply, and say whether the step takes it. `record` is the step's, as it was just read."""
    while True:
        header = journal.header
        is_over = header.is_rolling_back or header.closed or record.abandoned or record.status == "undoing"
        is_over = is_over or header.is_abandoned
        in_time = not is_over and record.may_have_effect and journal.now() <= (record.reply_by or 0)
        held = journal.store_once(reply_name(record), reply) if in_time else close_reply(journal, record)
        if held is reply:
            return "accepted"
        if held.value is not None or held.failure:
            return "duplicate"
        if (
            _note_late_rejection(journal, record, reply.failure)
            if reply.failure
            else note_late_success(journal, record, reply)
        ):
            return "late"
        record = journal.record(record.step, record.index) or record


def abandon(journal: Journal, record: Record) -> None:
    """Give up an irreversible callback step whose attempt has taken another path. Its success is then reported."""
    while record.status in (*UNSETTLED, *NO_EFFECT) and not record.abandoned:
        reply = ValueItem(value=record.result) if record.late else close_reply(journal, record)
        given_up = record.replace(abandoned=True, late=False)
        if note_late_success(journal, given_up, reply) if reply.value else journal.try_write({record.name: given_up}):
            return
        record = journal.record(record.step, record.index) or record


def _note_late_rejection(journal: Journal, record: Record, failure: Failure) -> bool:
    """Note a late rejection, which changes nothing else. False if the record has changed meanwhile."""
    text = f"rejected: {failure.error}"[:200]
    noted = [remark["text"] for remark in record.remarks if remark["kind"] == "late reply"]
    if record.late or record.status == "done" or text in noted or len(noted) >= _MOST_LATE_REJECTIONS:
        return True
    return journal.try_write({record.name: record.with_remark(Remark(at=journal.now(), kind="late reply", text=text))})


def note_late_success(journal: Journal, record: Record, reply: ValueItem) -> bool:
    """Store a late success, so that it is compensated, taken as the result on a resume, or reported.

    Returns False if the record or the header has changed meanwhile.
    """
    if record.late:
        return True
    if record.status == "done":
        return _note_success_after_verdict(journal, record, reply)
    header = journal.header
    remark = Remark(at=journal.now(), kind="late reply", text="succeeded")
    changed = record.after("succeed late").with_remark(remark, late=True, result=reply.value)
    is_given_up = header.is_rolling_back or header.closed or record.abandoned
    if header.is_abandoned:
        if record.rank or record.irreversible or record.name == header.pivot:
            # Nothing more starts, so only a dead letter can tell of it. The run stays abandoned.
            if changed.status != "undoing":
                changed = changed.after("succeed late after giving up")
            stuck = _late_success(journal, record, "was abandoned")
            header = header.without_stuck_flag(check_at=journal.now()).replace(stuck=stuck)
    elif record.rank and (is_given_up or record.status == "undoing" or not record.may_have_effect):
        # The rollback may have passed this step, or have compensated it without this result.
        if changed.status == "undoing":
            changed = changed.replace(tries=0, spent=False, give_up_at=None)
        header = late.owing_one_more(header)
    elif is_given_up and (record.irreversible or record.name == header.pivot):
        changed = changed.after("succeed late after giving up")
        stuck = _late_success(journal, record, "had gone another way, and it has no compensation")
        header = late.owing_one_more(header).without_stuck_flag(check_at=journal.now()).replace(stuck=stuck)
    elif record.irreversible and header.repinned:
        # The run's present version may no longer have this step. If no resume takes the result, it is owed in the end.
        header = late.owing_one_more(header)
    # The header is rewritten even if it is the same, so that whoever is closing the run reads the records again.
    return journal.try_write({record.name: changed, **late.note_for(journal, header, record)}, header=header)


def _note_success_after_verdict(journal: Journal, record: Record, reply: ValueItem) -> bool:
    """Note a success for a step that an operator has resolved as done. Only they can tell if it is a second one."""
    # A step that took a late reply as its result, or whose success is noted already, has a late reply last.
    if not record.remarks or record.remarks[-1]["kind"] != "resolved":
        return True
    remark = Remark(at=journal.now(), kind="late reply", text=signals.clipped(f"succeeded with {reply.value}"))
    return journal.try_write({record.name: record.with_remark(remark)})


def _late_success(journal: Journal, record: Record, after: str) -> Stuck:
    cause = (
        f"its reply said that it succeeded after the run {after}; undo it by hand, and resolve the step as compensated"
    )
    failure = Failure(step=record.step, index=positions(record.index), error=signals.LATE_SUCCESS, cause=cause)
    return Stuck(failure=failure, at=journal.now())
