"""Doctor: the code of the throwaway Lambda function. The template holds this file's text, so it stands alone.

The function writes each call to the table before it does anything else. That shows whether a call was made without
relying on what Step Functions says about it.
"""

import json
import os
import time
from typing import Any

import boto3


def handler(event: dict[str, Any], context: Any) -> Any:
    """Record the call, and then behave as the probe's script says for this call.

    Args:
        event: `input` is the state's input, with the probe's `id` and `script`. The script has an entry for each
            call, and the last entry also serves any further calls. The state's `context` and `token` are optional.
        context: Lambda's context, which is not used.
    """
    call = {"at": int(time.time() * 1000), **event.get("context", {})}
    recorded = boto3.client("dynamodb").update_item(
        TableName=os.environ["TABLE"],
        Key={"pk": {"S": event["input"]["id"]}},
        UpdateExpression="SET calls = list_append(if_not_exists(calls, :none), :call)",
        ExpressionAttributeValues={":none": {"L": []}, ":call": {"L": [{"S": json.dumps(call)}]}},
        ReturnValues="ALL_NEW",
    )
    script = event["input"]["script"]
    behavior = script[min(len(recorded["Attributes"]["calls"]["L"]), len(script)) - 1]

    time.sleep(behavior.get("sleep", 0))
    if "raise" in behavior:
        error = type("Error", (Exception,), {})
        # The errors in stepsaga.protocol.signals get their dotted names in the same way.
        error.__name__ = behavior["raise"]
        raise error("stepsaga doctor asked for this error")
    if "exit" in behavior:
        os._exit(behavior["exit"])
    if "answer" in behavior:
        boto3.client("stepfunctions").send_task_success(taskToken=event["token"], output=json.dumps(behavior["answer"]))
    return "x" * behavior["size"] if "size" in behavior else behavior.get("return")
