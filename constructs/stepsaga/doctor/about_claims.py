"""Doctor: the assumptions by which a call to an existing Lambda or an AWS task is kept within its claim.

Such a call cannot look at the journal. Expressions in its state refuse it after a redrive or a long delay, because the
run may have been compensated by then.
"""

from stepsaga.doctor.assumption import Assumption, Judgment
from stepsaga.doctor.definition import CALL_WITH_CONTEXT, GUARDED_CALL
from stepsaga.doctor.probes import REDRIVE_PAUSE_SECONDS, Observation, Probes
from stepsaga.doctor.waiting import Inconclusive
from stepsaga.journal.leases import CLOCK_MARGIN

_EXPRESSION_FAILED = "States.QueryEvaluationError"
_NO_LATE_ACTION = "3 (no action after its undo)"


def _failing_timeout(probes: Probes) -> Judgment:
    # Unless the same state makes its call when it is allowed to, the absence of a call shows nothing.
    allowed = probes.run(GUARDED_CALL, allowed=True)
    if "result" not in allowed.output:
        return False, f"when the expression gave a number, {allowed}"
    seen = probes.run(GUARDED_CALL, allowed=False)
    return not seen.calls and seen.output.get("error") == _EXPRESSION_FAILED, str(seen)


def _timeout_after_redrive(probes: Probes) -> Judgment:
    seen = probes.run_with_redrive(GUARDED_CALL, allowed=True)
    return len(seen.calls) == 1 and seen.output.get("error") == _EXPRESSION_FAILED, f"{seen} in all"


def _call_repeated_by_redrive(probes: Probes) -> Observation:
    seen = probes.run_with_redrive(CALL_WITH_CONTEXT)
    if len(seen.calls) != 2:
        raise Inconclusive(f"the redrive did not repeat the call: {seen}")
    return seen


def _redrive_count(probes: Probes) -> Judgment:
    first, second = (call["redrives"] for call in _call_repeated_by_redrive(probes).calls)
    return (first, second) == (0, 1), f"the function was sent {first}, and after the redrive {second}"


def _time_after_redrive(probes: Probes) -> Judgment:
    first, second = _call_repeated_by_redrive(probes).calls
    now, entered = (second[field] - first[field] for field in ("now", "entered"))
    seen = f"{REDRIVE_PAUSE_SECONDS} s or more later, $millis() had moved by {now} ms and EnteredTime by {entered} ms"
    return now >= REDRIVE_PAUSE_SECONDS * 1000 / 2, seen


def _express_redrive_count(probes: Probes) -> Judgment:
    call = probes.first_call_on_express(CALL_WITH_CONTEXT)
    if "error" not in call:
        return call["redrives"] == 0, f"the function was sent {call['redrives']}"
    if call["error"] != _EXPRESSION_FAILED:
        raise Inconclusive(f"the call failed with {call['error']}")
    return False, f"the state failed with {call['error']}"


def _entered_time_in_catch(probes: Probes) -> Judgment:
    seen = probes.run(CALL_WITH_CONTEXT, {"sleep": 1, "raise": "Failure"})
    if not seen.calls or "entered" not in seen.output:
        return False, str(seen)
    moved = seen.output["entered"] - seen.calls[0]["entered"]
    return moved == 0, f"after a call of 1 s, it had moved by {moved} ms"


def _clocks(probes: Probes) -> Judgment:
    seen = probes.run(CALL_WITH_CONTEXT)
    if not seen.calls or "ended" not in seen.output:
        raise Inconclusive(f"the times were not recorded: {seen}")
    # The function read its clock at some moment after its state was entered, and before the next one was.
    call = seen.calls[0]
    least, most = call["at"] - seen.output["ended"], call["at"] - call["entered"]
    measured = f"Lambda's clock is ahead by between {least} and {most} ms"
    if least > CLOCK_MARGIN or most < -CLOCK_MARGIN:
        return False, measured
    if least < -CLOCK_MARGIN or most > CLOCK_MARGIN:
        raise Inconclusive(f"the call was too slow to tell: {measured}")
    return True, measured


ASSUMPTIONS = [
    Assumption(
        "failing-timeout", "A failing TimeoutSeconds is caught, with no call made", _NO_LATE_ACTION, _failing_timeout
    ),
    Assumption(
        "timeout-after-redrive", "A redrive evaluates TimeoutSeconds again", _NO_LATE_ACTION, _timeout_after_redrive
    ),
    Assumption("redrive-count", "A redrive sends its RedriveCount in Arguments", _NO_LATE_ACTION, _redrive_count),
    Assumption("time-after-redrive", "After a redrive, $millis() is the present", _NO_LATE_ACTION, _time_after_redrive),
    Assumption(
        "express-redrive-count", "On Express, the redrive count comes out as 0", "1 (runs end)", _express_redrive_count
    ),
    Assumption(
        "entered-time-in-catch", "EnteredTime is the same in a Catch", "3 (effects are undone)", _entered_time_in_catch
    ),
    Assumption("clocks", "Lambda and Step Functions agree on the time", _NO_LATE_ACTION, _clocks),
]
