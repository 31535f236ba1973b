"""Journal rules: replies to callback steps. The first to be written, a reply or "too late", decides."""

import base64
import json
from typing import Literal

from stepsaga.errors import UnknownRun
from stepsaga.journal.journal import Journal
from stepsaga.protocol.records import Mark, Record, Remark, mark_name

Delivery = Literal["accepted", "duplicate", "late"]


def token_for(run: str, record: Record) -> str:
    """Made from the journal alone, so it outlives the execution and its task tokens."""
    parts = json.dumps([run, record.step, record.index, record.secret], separators=(",", ":"))
    return base64.urlsafe_b64encode(parts.encode()).decode().rstrip("=")


def parse_token(token: str) -> tuple[str, str, str, str]:
    """The run, the step, the index and the secret."""
    try:
        run, step, index, secret = map(str, json.loads(base64.urlsafe_b64decode(token.strip() + "==")))
    except (ValueError, TypeError, AttributeError):
        raise UnknownRun("that is not a reply token; pass the step's ctx.reply_token unchanged") from None
    return run, step, index, secret


def reply_name(record: Record) -> str:
    """Each time that a step asks anew, after a resume, it has another deadline and can have another reply."""
    return mark_name(record.step, record.index, f"reply#{record.reply_by}")


def listener_name(record: Record) -> str:
    return mark_name(record.step, record.index, "listener")


def take(journal: Journal, record: Record) -> Mark:
    """The reply, with a value or a failure. If there is none it has neither, and any later one is late."""
    return journal.decide(reply_name(record), Mark())


def asking(journal: Journal, claim: Record, within: int, is_resumed: bool) -> Record:
    """A callback step's claim. Its token never changes, since a repeated request may be dropped as a duplicate."""
    if claim.late and is_resumed:
        return claim.but(status="done", late=False, lease=0, failure=None, ended_at=journal.now())
    if claim.secret:
        (reply,) = journal.read(Mark, reply_name(claim)) if is_resumed else (None,)
        if not is_resumed or (reply and reply.value is not None and claim.result is None):
            return claim
    return claim.but(secret=claim.secret or journal.environment.token(), reply_by=journal.now() + within, result=None)


def listen(journal: Journal, record: Record, task_token: str) -> None:
    name = listener_name(record)
    while True:
        (current,) = journal.read(Mark, name)
        if journal.try_write({name: (current or Mark()).but(value=task_token)}):
            return


def deliver(journal: Journal, record: Record, reply: Mark) -> Delivery:
    header = journal.header
    over = header.going_back or header.closed or record.status in ("undoing", "compensated")
    in_time = not over and journal.now() <= (record.reply_by or 0)
    held = journal.decide(reply_name(record), reply) if in_time else take(journal, record)
    if held is reply:
        return "accepted"
    if held.value is not None or held.failure:
        return "duplicate"
    while not _record_late(journal, record, reply):
        record = journal.record(record.step, record.index) or record
    return "late"


def _record_late(journal: Journal, record: Record, reply: Mark) -> bool:
    text = f"rejected: {reply.failure.error}" if reply.failure else "succeeded"
    if record.late or record.status == "done" or any(remark["text"] == text for remark in record.remarks):
        return True
    changed = record.remarked(Remark(at=journal.now(), kind="late reply", text=text))
    header = None
    if not reply.failure:
        changed = changed.but(late=True, result=reply.value)
        # The compensation ran, or is running, without this result, so it is owed once more.
        if record.status in ("undoing", "compensated") and (journal.header.going_back or record.redo):
            changed = changed.but(status="undoing", tries=0, spent=False)
            header = journal.header.but(owing=True)
    return journal.try_write({record.name: changed}, header=header, guarded=True)
