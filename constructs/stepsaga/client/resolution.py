"""Client: an operator's verdict on a step of a stuck run."""

from typing import Literal

from stepsaga.errors import Refused, SagaError
from stepsaga.journal import replies
from stepsaga.journal.backward import is_owed
from stepsaga.journal.journal import Journal
from stepsaga.protocol.records import Record, Remark, ValueItem
from stepsaga.protocol.signals import clipped
from stepsaga.protocol.table_keys import mark_name, outer, positions
from stepsaga.protocol.wire import Outline

Verdict = Literal["done", "not_done", "compensated"]

_CHOOSING = ("control", "guard")


def find(journal: Journal, outline: Outline | None, name: str, index: str) -> tuple[Outline | None, Record]:
    """Return a step as the run's own version has it, and its record. `outline` is None if that version is deleted."""
    steps = {step.name: step for step in outline.steps()} if outline else {}
    step, record = steps.get(name), journal.record(name, index)
    if step and step.notice:
        raise Refused(f"{name} is a reminder or a notice, which a run never owes, so there is nothing to resolve")
    if record and not record.is_placeholder:
        return step, record
    if outline is None or step is None:
        known = steps or dict.fromkeys(record.step for record in journal.records())
        raise SagaError(f"the run's version of the saga has no step {name!r}; it has {', '.join(known)}")
    if len(positions(index)) != step.depth:
        raise SagaError(f"{name} is inside {step.depth} for_each, so it needs that many item numbers")
    if step.phase != "after":
        raise Refused(f"{name} was never claimed, so it had no effect; resume the run")
    pivot = journal.read(Record, journal.header.pivot)[0] if journal.header.pivot else None
    if not (journal.header.status == "committing" and (pivot is None or pivot.status == "done")):
        raise Refused(f"the run has not passed its pivot, so it may never reach {name}")
    _refuse_unless_on_path(journal, outline, step, index)
    return step, record or Record.unclaimed(name, index)


def _refuse_unless_on_path(journal: Journal, node: Outline, step: Outline, index: str, depth: int = 0) -> None:
    """Raise unless the run is sure to reach a step that has not begun. `node` is a part of the saga that holds it."""

    def decision(word: Outline) -> int | None:
        (stored,) = journal.read(ValueItem, mark_name(word.name, outer(index, depth)))
        return int(stored.value) if stored and stored.value else None

    if node is step:
        return
    position = next(i for i, child in enumerate(node.children) if any(inner is step for inner in child.walk()))
    is_sure = True
    if node.primitive == "sequence":
        # A decision that is yet to be made may end the run before the step.
        earlier = [word for child in node.children[:position] for word in child.walk() if word.primitive in _CHOOSING]
        is_sure = all(decision(word) is not None for word in earlier if any(n.primitive == "end" for n in word.walk()))
    elif node.primitive == "control":
        is_sure = decision(node) == position
    elif node.primitive == "guard":
        is_sure = decision(node) == (position - 1 if position else None)
    elif node.primitive == "loop":
        item, count = positions(index)[depth], decision(node)
        if item < 0 or (count is not None and item >= count):
            raise SagaError(f"{node.name} has no item {item}; items are numbered from 0")
    if not is_sure:
        raise Refused(f"the run may take a path without {step.name}; resume it, and resolve the step if it is reached")
    _refuse_unless_on_path(journal, node.children[position], step, index, depth + (node.primitive == "loop"))


def refuse_if_owed_by_hand(journal: Journal) -> None:
    """Refuse to resume a run while a late success that no compensation can undo is unresolved."""
    for record in map(Record.parse, journal.stream("step#")):
        if record.owed and not record.rank:
            raise Refused(
                f"{record.step} succeeded late and has no compensation; undo it, and resolve it as compensated"
            )


def resolve(
    journal: Journal, step: Outline | None, record: Record, verdict: Verdict, note: str, result: str | None
) -> bool:
    """Store a verdict. Returns False, having stored nothing, if the run or the record has changed meanwhile."""
    header, now = journal.header, journal.now()
    if not header.stuck:
        raise Refused(f"run {journal.run!r} is {header.status}; only the steps of a stuck run can be resolved")
    if record.lease > now:
        raise Refused(f"an attempt at {record.step} may be running for {(record.lease - now) // 1000 + 1} s more")
    back = header.is_rolling_back or header.closed or record.status == "undoing"
    if record.status in ("compensated", "fenced") or (back and not is_owed(header, record)):
        raise Refused(f"{record.step} is not owed, so there is nothing to resolve")
    if not back and record.status in ("done", "rejected"):
        raise Refused(f"{record.step} is recorded as {record.status}, and the run may have relied on that")

    # Closing the reply's slot makes any success from now on a late one, which reopens the step.
    if (
        verdict == "not_done"
        and record.secret
        and (record.late or replies.close_reply(journal, record).value is not None)
    ):
        advice = "undo it, and resolve it as compensated" if back else "resume the run"
        raise Refused(f"a reply has said that {record.step} succeeded; {advice}")

    if verdict == "compensated":
        if not back:
            raise Refused(f"the run is going forward, so {record.step} is done or not_done")
        changed = record.after("resolve as compensated", undone_at=now)
    elif verdict == "not_done":
        changed = record.after("resolve as not done", uncertain=False)
    elif back:
        changed = record.after(
            "resolve as done in a rollback", result=journal.offload(result) if result else record.result
        )
    else:
        if record.late:
            raise Refused(f"a reply has given {record.step} its result; resume the run, which takes that result")
        if result is None and step and step.returns:
            raise Refused(f"later steps may read the result of {record.step}; give its result too")
        changed = record.after("resolve as done", result=journal.offload(result or "null"), ended_at=now)

    remark = Remark(at=now, kind="resolved", text=clipped(f"{verdict}: {note}"))
    changed = changed.with_remark(remark, failure=None, lease=0)
    # Rewriting the header makes a cancel or a move that has already read the records read them again.
    return journal.try_write({record.name: changed}, header=header)
