"""Replays recorded executions on ministack's Step Functions, and prints how each differs from its recording.

This runs in ministack's own environment, and calls the handlers of its API without starting a server. The arguments
are `mended` or `plain`, and the folder of recordings. Tasks are answered from the recording, so Lambda takes no part.
"""

import json
import runpy
import sys
import time
from pathlib import Path

from ministack.services import stepfunctions as sfn

ROLE = "arn:aws:iam::000000000000:role/replay"
PATIENCE = 20


def canonical(value):
    """Tells true from 1 and 1.0 from 1, which == does not."""
    return json.dumps(value, sort_keys=True)


def api(handler, **request):
    status, _, body = handler(request)
    return json.loads(body) if status < 400 else None


def answer_from(unused):
    """Answer a call with the first recorded one that has its resource and arguments, and take that off the list."""

    def answer(resource, arguments):
        for task in unused:
            if (task["resource"], canonical(task.get("arguments", arguments))) == (resource, canonical(arguments)):
                unused.remove(task)
                outcome = task["outcome"]
                if outcome["type"] == "result":
                    return outcome["result"]
                raise sfn._ExecutionError(outcome["error"], outcome.get("cause", ""))
        raise sfn._ExecutionError("States.Runtime", "AWS made no such call")

    return answer


def differences(case):
    """Return `{what: [on AWS, on ministack]}` for whatever is not the same."""
    expected = case["expected"]
    unused = list(expected["tasks"])
    sfn._invoke_resource = answer_from(unused)
    machine = api(
        sfn._create_state_machine, name=case["name"][-80:], definition=json.dumps(case["definition"]), roleArn=ROLE
    )
    if machine is None:
        return {"definition": ["accepted", "refused"]}
    started = api(sfn._start_execution, stateMachineArn=machine["stateMachineArn"], input=json.dumps(case["input"]))
    arn, deadline = started["executionArn"], time.monotonic() + PATIENCE
    while (ended := api(sfn._describe_execution, executionArn=arn))[
        "status"
    ] == "RUNNING" and time.monotonic() < deadline:
        time.sleep(0.002)
    events = api(sfn._get_execution_history, executionArn=arn, maxResults=1000)["events"]
    entered = [event["stateEnteredEventDetails"]["name"] for event in events if "stateEnteredEventDetails" in event]
    arrange = list if expected["order"] == "exact" else sorted
    pairs = {
        "status": [expected["status"], ended["status"]],
        "error": [expected.get("error"), ended.get("error")],
        "output": [expected.get("output"), json.loads(ended["output"]) if ended["status"] == "SUCCEEDED" else None],
        "states": [arrange(expected["states_entered"]), arrange(entered)],
        "calls not made": [0, len(unused)],
    }
    return {what: pair for what, pair in pairs.items() if canonical(pair[0]) != canonical(pair[1])}


if __name__ == "__main__":
    kind, folder = sys.argv[1:]
    if kind == "mended":
        runpy.run_path(str(Path(__file__).with_name("ministack_mends.py")))
    cases = [json.loads(path.read_text()) for path in sorted(Path(folder).glob("*.json"))]
    print(json.dumps({case["name"]: differences(case) for case in cases}))
