"""Check: heals a stuck run, by doing what the runbook tells an operator to do."""

from functools import partial

from pydantic_core import from_json

from stepsaga.check.evidence import Evidence, Instance
from stepsaga.client.resolution import Verdict
from stepsaga.journal.backward import is_owed
from stepsaga.journal.replies import close_reply
from stepsaga.local.faults.run import FaultedRun
from stepsaga.protocol import signals
from stepsaga.protocol.records import Record
from stepsaga.protocol.table_keys import positions


def heal(run: FaultedRun, evidence: Evidence) -> None:
    """Act as an operator would: find out what happened to calls that cannot be repeated, state that, and resume."""
    backend, client = run.backend, run.injector.runner.client
    evidence.healed = evidence.next_moment()
    journal = backend.direct_journal(run.key)
    records = journal.records()
    # A step cannot be resolved while its lease is live.
    backend.sleep(max([0, *(record.lease - backend.now() + 1 for record in records)]) / 1000)
    for record in records:
        instance = evidence.of(record.step, positions(record.index))
        is_past = journal.header.closed and not is_owed(journal.header, record)
        if not is_past and (verdict := _verdict(record, instance)):
            instance.resolved, instance.undone_by_hand = True, verdict == "compensated"
            found = [call.attempt.result for call in instance.effects if call.succeeded]
            if verdict == "not_done" and record.secret and instance.step.external:
                instance.actions.clear()  # The operator has withdrawn the request that nobody answered.
            if verdict == "done" and record.secret:
                found = [from_json(journal.fetch(close_reply(journal, record).value or "null"))]
            result = {"result": found[0]} if verdict == "done" else {}
            resolve = partial(client.resolve, note="as the sweep saw it", index=instance.index, **result)
            run.insist(partial(resolve, run.key, record.step, verdict))
    run.insist(partial(client.resume, run.key))


def _verdict(record: Record, instance: Instance) -> Verdict | None:
    """Return what an operator would have to state about a step before a resume can help, if anything."""
    step, is_done = instance.step, any(call.succeeded for call in instance.effects)
    if record.owed and not record.rank:
        return "compensated"  # A late success that has no compensation is undone by hand.
    if record.status == "failed" and record.failure and record.failure.error == signals.KEY_EXPIRED:
        return "done" if is_done and not step.node.reply_within else "not_done"
    if step.node.phase == "before":
        in_doubt = step.external is not None and record.status == "started" and record.owed
    else:
        was_refused = step.node.phase == "pivot" and record.spent and not instance.has_effect
        in_doubt = record.status in ("started", "failed") and (step.external is not None or was_refused)
    if in_doubt and step.external and step.node.reply_within:
        # The reply is the result. A late one is taken by the resume, and without any the request is sent again.
        return None if record.late else "done" if instance.done_at else "not_done"
    if in_doubt and (is_done or not instance.has_effect):
        return "done" if is_done else "not_done"
    return None
