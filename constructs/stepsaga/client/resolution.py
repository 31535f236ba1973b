"""Client: an operator's statement about a step of a stuck run."""

from typing import Literal

from stepsaga.errors import Refused
from stepsaga.journal.journal import Journal
from stepsaga.protocol.records import Record, Remark
from stepsaga.protocol.signals import clipped
from stepsaga.protocol.wire import Outline

Verdict = Literal["done", "not_done", "compensated"]


def resolve(
    journal: Journal, step: Outline | None, record: Record, verdict: Verdict, note: str, result: str | None
) -> bool:
    """Store the statement. False if the run or the record changed meanwhile."""
    header, now = journal.header, journal.now()
    if not header.stuck:
        raise Refused(f"run {journal.run!r} is {header.status}; only the steps of a stuck run can be resolved")
    if record.lease > now:
        raise Refused(f"an attempt at {record.step} may be running for {(record.lease - now) // 1000 + 1} s more")
    back = header.going_back or record.status == "undoing"
    if record.status in ("compensated", "fenced") or (back and not record.owed):
        raise Refused(f"{record.step} is not owed, so there is nothing to resolve")
    if not back and record.status in ("done", "rejected"):
        raise Refused(f"{record.step} is recorded as {record.status}, and the run may have relied on that")

    if verdict == "compensated":
        if not back:
            raise Refused(f"the run is going forward, so {record.step} is done or not_done")
        changed = record.but(status="compensated", undone_at=now)
    elif verdict == "not_done":
        changed = record.but(status="compensated" if record.status == "undoing" else "released", uncertain=False)
    elif back:
        status = "undoing" if record.status == "undoing" else "failed"
        changed = record.but(status=status, result=journal.stow(result) if result else record.result)
    else:
        if result is None and step and step.returns:
            raise Refused(f"later steps may read the result of {record.step}; give its result too")
        changed = record.but(status="done", result=journal.stow(result or "null"), ended_at=now, late=False)

    remark = Remark(at=now, kind="resolved", text=clipped(f"{verdict}: {note}"))
    changed = changed.remarked(remark, failure=None, lease=0)
    # Rewriting the header keeps a cancel from acting on what it read of the pivot before this.
    return journal.try_write({record.name: changed}, header=header)
