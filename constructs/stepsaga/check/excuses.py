"""Check: whether the injected faults are reason enough for a run to be stuck."""

from stepsaga.check.evidence import Evidence, Instance
from stepsaga.check.kinds import HARMLESS, LASTING, Faults, sort_of
from stepsaga.check.report import Injection
from stepsaga.check.subject import InjectedError
from stepsaga.protocol import signals
from stepsaga.protocol.failure import Failure

# The watchdog gives up after this many recoveries that change nothing, and a control state after more errors.
_TOO_MANY = 3
_TRANSPORT = ("Lambda.", "States.Timeout", "Runtime.")
_ENDS_AN_EXECUTION = {"Stop", "StopUnnoticed", "Cancel", "Lost", "Redrive", "RedriveAtOnce", "Redeploy", "Rival"}
_LETS_THE_CALL_END = {"StopInFlight", "CancelInFlight", "Duplicate", "LateDuplicate"}


def may_give_up(instance: Instance, undo: bool, faults: Faults) -> bool:
    """Whether the faults can have used up all the attempts at this action or compensation."""
    step = instance.step
    call = step.node.compensation if undo else step.node.action
    if call is None:
        return False
    if undo and step.job and (instance.status == "started" or instance.resolved):
        return True  # A job that was never seen to end may still be running.
    costly = [fault for fault in faults if sort_of(fault.kind) not in HARMLESS]
    own = [
        fault
        for fault in costly
        if (fault.step, fault.index) == (step.node.name, instance.index)
        and fault.role != ("action" if undo else "compensation")
    ]
    kinds = [sort_of(fault.kind) for fault in own if not (undo and fault.role == "reply")]
    if not LASTING.isdisjoint(kinds):
        return True
    if not issubclass(InjectedError, call.retry.on) and not {"ErrorAfterEffect", "Reject"}.isdisjoint(kinds):
        return True
    if step.external:
        # Its claim and its record are states of their own, so whatever cuts an execution short can lose a reply.
        lost = [fault for fault in costly if undo or fault.kind != "Reject" or fault not in own]
        return len(lost) >= (call.retry.attempts if undo or step.repeatable else 1)
    spent = sum(kind not in _ENDS_AN_EXECUTION | _LETS_THE_CALL_END and (undo or kind != "Reject") for kind in kinds)
    # An invocation also writes items that are not its step's.
    spent += sum(fault not in own and fault.role in ("journal", "state") for fault in costly if _in_passing(fault.kind))
    return spent >= call.retry.attempts


def _in_passing(kind: str) -> bool:
    return kind in ("CrashBeforeWrite", "CrashAfterWrite", "LateWrite")


def may_be_stuck(evidence: Evidence, faults: Faults, stuck_on: Failure) -> bool:
    costly = [fault for fault in faults if sort_of(fault.kind) not in HARMLESS]
    if any(fault.kind == "LongOutage" for fault in faults):
        return True
    if stuck_on.error == signals.LATE_SUCCESS:
        return any(instance.succeeded_late for instance in evidence.instances.values())
    if stuck_on.error == signals.KEY_EXPIRED:
        return bool(costly)
    if stuck_on.error in ("LockTimeout", signals.Locked.__name__):
        return any(fault.kind == "Rival" for fault in faults)
    # A recovery replays the steps that are done, and cannot get past one whose function it cannot reach.
    if stuck_on.error == signals.NO_PROGRESS and any(fault.kind == "Unreachable" for fault in faults):
        return True
    if stuck_on.error == "ReplyTimeout" and _was_overdue(evidence.of(stuck_on.step or "", stuck_on.index), evidence):
        return True
    if len(costly) >= _TOO_MANY and (stuck_on.error == signals.NO_PROGRESS or stuck_on.error.startswith(_TRANSPORT)):
        return True
    struck = [evidence.of(fault.step, fault.index) for fault in costly if fault.step]
    # A step can spend its attempts on what its invocation writes before the claim, and so have no record.
    struck += [evidence.of(stuck_on.step, stuck_on.index)] if stuck_on.step in evidence.subject.steps else []
    return any(_may_halt(instance, costly, evidence.healed > 0) for instance in {*struck, *evidence.instances.values()})


def _was_overdue(instance: Instance, evidence: Evidence) -> bool:
    """Whether its reply was late while the run was stuck on something else, so that only the resume finds that out."""
    is_late = any(reply.delivery == "late" for reply in instance.replies)
    return is_late and instance.stored.get("failed", 0) > evidence.healed > 0


def _may_halt(instance: Instance, costly: list[Injection], healed: bool) -> bool:
    node, faults = instance.step.node, tuple(costly)
    if node.phase == "before":
        return may_give_up(instance, True, faults)
    own = [fault for fault in costly if (fault.step, fault.index) == (node.name, instance.index)]
    refusals = sum(sort_of(fault.kind) in ("Reject", "RejectReply") for fault in own)
    # The pivot's own "no" turns a run back, unless an attempt before it may have had an effect.
    says_no = refusals > 0 or (node.phase == "pivot" and bool(instance.actions) and not instance.has_effect)
    if node.phase == "after":
        return says_no or may_give_up(instance, False, faults)
    others = tuple(fault for fault in costly if fault not in own or sort_of(fault.kind) != "RejectReply")
    uncertain = healed or len(costly if instance.step.external else own) > refusals
    return (says_no and uncertain) or may_give_up(instance, False, others)
