"""Doctor: the assumptions about which errors reach Retry and Catch, and under which names."""

from stepsaga.doctor.assumption import Assumption, Judgment
from stepsaga.doctor.definition import (
    CALL,
    CALL_BY_ARN,
    CALL_WITH_CATCH_ALL,
    CALLBACK,
    CAUGHT,
    EVERYTHING,
    RETRIED,
    TOO_LARGE,
)
from stepsaga.doctor.probes import Observation, Probes
from stepsaga.doctor.waiting import Inconclusive

# More than the 256 KiB that a task's result may have.
_OVERSIZED = {"size": 300_000}


def _called(seen: Observation) -> Observation:
    if not seen.calls:
        raise Inconclusive(f"the function was not reached: {seen}")
    return seen


def _error_names(probes: Probes) -> Judgment:
    seen = _called(probes.run(CALL_BY_ARN, {"raise": RETRIED}, {"raise": CAUGHT}))
    return len(seen.calls) == 2 and seen.output.get("catcher") == CAUGHT, str(seen)


def _callback_error_names(probes: Probes) -> Judgment:
    seen = _called(probes.run(CALLBACK, {"raise": CAUGHT}))
    return seen.output.get("catcher") == CAUGHT, str(seen)


def _crash(probes: Probes) -> Judgment:
    seen = _called(probes.run(CALL_BY_ARN, {"exit": 1}))
    return seen.output.get("catcher") == EVERYTHING, str(seen)


def _oversized_result(probes: Probes) -> Judgment:
    named = _called(probes.run(CALL, _OVERSIZED))
    if "result" in named.output:
        raise Inconclusive("a result of 300,000 bytes was accepted, so there was no error to catch")
    # The guide and the recordings disagree about States.ALL. Either answer is safe, so it is only reported.
    alone = _called(probes.run(CALL_WITH_CATCH_ALL, _OVERSIZED))
    also = f"{EVERYTHING} alone {'catches' if 'catcher' in alone.output else 'does not catch'} it"
    return named.output.get("error") == TOO_LARGE, f"{named}; {also}"


ASSUMPTIONS = [
    Assumption("error-names", "Retry and Catch see a Python error's dotted name", "1 (runs end)", _error_names),
    Assumption(
        "callback-error-names", "A callback task's error keeps its name too", "1 (runs end)", _callback_error_names
    ),
    Assumption("crash", "States.ALL catches a function's crash", "1 (runs end)", _crash),
    Assumption("oversized-result", "A catcher can catch DataLimitExceeded", "1 (runs end)", _oversized_result),
]
