"""Replays executions recorded on AWS by the LocalStack project, which are kept beside the repository."""

import json
from pathlib import Path

import pytest

from stepsaga.asl import Simulator, TaskError
from stepsaga.asl.clock import Clock

FOLDER = Path(__file__).resolve().parents[3] / "shared" / "asl-recordings"
ABSENT = pytest.param(None, marks=pytest.mark.skip(reason=f"there are no recordings in {FOLDER}"))


def canonical(value):
    """Tells true from 1 and 1.0 from 1, which == does not."""
    return json.dumps(value, sort_keys=True)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.json")) or [ABSENT], ids=lambda path: path and path.stem)
def test_execution_matches_the_one_recorded_on_aws(path):
    case = json.loads(path.read_text())
    expected = case["expected"]
    unused = list(expected["tasks"])
    clock = Clock()

    def answer(state, resource, arguments):
        task = next(task for task in unused if task["state"] == state)
        unused.remove(task)
        assert resource == task["resource"]
        assert canonical(arguments) == canonical(task.get("arguments", arguments))
        outcome = task["outcome"]
        if outcome["type"] == "timeout":
            clock.sleep(task["timeout_seconds"] + 1)
        if outcome["type"] == "error":
            raise TaskError(outcome["error"], outcome["cause"])
        return outcome.get("result")

    execution = Simulator(case["definition"], answer).start(case["input"], clock=clock)
    clock.run()

    assert (execution.status, execution.error) == (expected["status"], expected.get("error"))
    assert canonical(execution.output) == canonical(expected.get("output"))
    arrange = list if expected["order"] == "exact" else sorted
    assert arrange(execution.states_entered) == arrange(expected["states_entered"])
    assert unused == []
    if expected.get("history_events") is not None:
        assert execution.history_events == expected["history_events"]
    for failure in expected.get("evaluation_failures", []):
        assert f"state '{failure['state']}'" in execution.cause
        assert failure.get("location", "") in execution.cause
