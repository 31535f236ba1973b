"""Doctor: the assumptions about what happens to data in DynamoDB, in a state, in a reply and in the logs."""

import json
import secrets
from typing import Any

from botocore.exceptions import ClientError

from stepsaga.doctor.assumption import Assumption, Judgment
from stepsaga.doctor.definition import CALL, CALLBACK, DISTRIBUTED_CALLBACK, FAIL
from stepsaga.doctor.probes import Probes
from stepsaga.doctor.template import log_group_name
from stepsaga.doctor.waiting import Inconclusive
from stepsaga.journal.aws_errors import code_of


def _old_item(probes: Probes) -> Judgment:
    dynamodb = probes.client("dynamodb")
    item = {"pk": {"S": secrets.token_hex(8)}, "v": {"S": "first"}}
    dynamodb.put_item(TableName=probes.name, Item=item)
    put = {
        "TableName": probes.name,
        "Item": {**item, "v": {"S": "second"}},
        "ConditionExpression": "attribute_not_exists(pk)",
        "ReturnValuesOnConditionCheckFailure": "ALL_OLD",
    }
    plain = _refusal(dynamodb.put_item, put, "ConditionalCheckFailedException")
    cancelled = _refusal(
        dynamodb.transact_write_items, {"TransactItems": [{"Put": put}]}, "TransactionCanceledException"
    )
    reason: dict[str, Any] = next(iter(cancelled.get("CancellationReasons", ())), {})
    returned = {"PutItem": plain.get("Item") == item, "TransactWriteItems": reason.get("Item") == item}
    seen = (f"{call} {'returned' if did else 'did not return'} it" for call, did in returned.items())
    return all(returned.values()), ", and ".join(seen)


def _refusal(write: Any, request: dict[str, Any], code: str) -> dict[str, Any]:
    """Return the error response to a write whose condition must fail. It is empty if the write went through."""
    try:
        write(**request)
    except ClientError as error:
        if code_of(error) != code:
            raise
        return dict(error.response)
    return {}


def _data_unchanged(probes: Probes) -> Judgment:
    sent = {"text": "{% 1 + 1 %}", "integer": 2**53 - 1}
    seen = probes.run(CALL, {"return": sent})
    if "result" not in seen.output:
        return False, str(seen)
    return seen.output["result"] == sent, f"{json.dumps(seen.output['result'])} came back"


def _reply_to_map_child(probes: Probes) -> Judgment:
    answer = {"answer": "yes"}
    plain = probes.run(CALLBACK, answer)
    if plain.output.get("result") != "yes":
        raise Inconclusive(f"not even a callback outside a Map could be answered: {plain}")
    seen = probes.run(DISTRIBUTED_CALLBACK, answer)
    if not seen.calls:
        raise Inconclusive(f"the Map's child did not reach the function: {seen}")
    return seen.output.get("result") == "yes", str(seen)


def _logs(probes: Probes) -> Judgment:
    data, cause = secrets.token_hex(8), secrets.token_hex(8)
    execution = probes.run(FAIL, data=data, cause=cause).name
    pages = probes.client("logs").get_paginator("filter_log_events")

    def delivered() -> str | None:
        messages = list(pages.paginate(logGroupName=log_group_name(probes.name)).search("events[].message"))
        # The Fail state's own event, which would hold the input, comes first.
        failures = [message for message in messages if "ExecutionFailed" in message and execution in message]
        return "\n".join(messages) if failures else None

    logged = probes.wait_for("the execution's failure to be logged", delivered)
    # stepsaga already expects that a cause may be logged, so that is only reported.
    of_input, of_cause = ("was" if marker in logged else "was not" for marker in (data, cause))
    return data not in logged, f"the input {of_input} logged, and the cause {of_cause}"


ASSUMPTIONS = [
    Assumption("old-item", "A failed condition returns the old item", "5 (no repeat of a result)", _old_item),
    Assumption(
        "data-unchanged", "Data is neither evaluated nor rounded", "2 (steps have their effect)", _data_unchanged
    ),
    Assumption("reply-to-map-child", "A reply may wake a Distributed Map's child", "1 (runs end)", _reply_to_map_child),
]
ABOUT_LOGS = Assumption("logs", "Logs without execution data hold no input", "inputs stay out of logs", _logs)
