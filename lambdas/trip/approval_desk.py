"""The service where trips are approved. The saga never calls it: it listens for events, and answers with one."""

import json
import os
from contextlib import suppress
from typing import Any, Literal

import boto3
from pydantic import BaseModel

from backends.tables import Ledger, Name, Row, TooLate, commit


class Request(Row):
    status: str = "pending"
    price: str
    reply_token: str
    approver: str = ""


class Decision(BaseModel):
    trip_id: Name
    approver: Name
    verdict: Literal["approved", "declined"]


requests = Ledger("APPROVAL_REQUESTS", Request, undone="withdrawn")


def on_event(event: dict[str, Any], context: object = None) -> None:
    """Store a request or withdraw it. Events can repeat and arrive in any order, so a withdrawal may come first."""
    data = event["detail"]["data"]
    if event["detail-type"] == "ApprovalWithdrawn":
        requests.undo(data["trip_id"])
        return
    with suppress(TooLate):
        if not requests.earlier(data["trip_id"]):
            requests.enter(Request(id=data["trip_id"], price=data["price"], reply_token=data["reply_token"]))


def decide(event: dict[str, Any], context: object = None) -> str:
    """Record an approver's decision and publish it with the reply token, which the approver never sees.

    The first decision is final. A later call publishes that decision again.
    """
    decision = Decision.model_validate(event)
    request = requests.earlier(decision.trip_id)
    if request is None:
        raise LookupError(f"no approval has been requested for trip {decision.trip_id}")
    if request.status == "pending":
        changes = {"status": decision.verdict, "approver": decision.approver}
        commit(requests.change(request, **changes))
        request = request.model_copy(update=changes)
    entry = {
        "EventBusName": os.environ["BUS"],
        "Source": "approval-desk",
        "DetailType": "TripApproved" if request.status == "approved" else "TripDeclined",
        "Detail": json.dumps({"reply_token": request.reply_token, "approver": request.approver}),
    }
    events: Any = boto3.client("events")
    if events.put_events(Entries=[entry])["FailedEntryCount"]:
        raise RuntimeError("the decision is recorded but was not announced; send it again")
    return request.status
