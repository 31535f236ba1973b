"""Check: what an operator does about a stuck run."""

from functools import partial

from stepsaga.check.world import SweptWorld
from stepsaga.journal.journal import Journal
from stepsaga.protocol.records import positions


def heal(world: SweptWorld) -> None:
    """As an operator would: look at what really happened to calls that cannot be repeated, say so, and resume."""
    world.stage.lasting.clear()
    world.evidence.healed = world.evidence.next_moment()
    journal = Journal(world.undisturbed, world.subject.saga.name, world.key)
    records = journal.records()
    world.sleep(max([0, *(record.lease - world.now() + 1 for record in records)]) / 1000)
    for record in records:
        instance = world.evidence.of(record.step, positions(record.index))
        step, done = instance.step, [call for call in instance.effects if call.succeeded]
        if step.node.phase == "before":
            in_doubt = step.external is not None and record.status == "started" and record.owed
        else:
            was_refused = step.node.phase == "pivot" and record.spent and not instance.has_effect
            in_doubt = record.status in ("started", "failed") and (step.external is not None or was_refused)
        if in_doubt and (done or not instance.has_effect):
            instance.resolved = True
            result = {"result": done[0].attempt.result} if done else {}
            resolve = partial(world.client.resolve, note="as the sweep saw it", index=instance.index, **result)
            world.insist(partial(resolve, world.key, record.step, "done" if done else "not_done"))
    world.insist(partial(world.client.resume, world.key))
