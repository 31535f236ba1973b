"""Journal: finding and invoking a saga's proxy functions on AWS, through boto3."""

import json
import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from botocore.config import Config
from botocore.exceptions import ClientError

from stepsaga.errors import InvalidInput, SagaError
from stepsaga.journal.dynamodb import transient_as_unavailable
from stepsaga.journal.host import Proxy, ProxyKind, proxy_tag, upload_key
from stepsaga.journal.journal import MOST_BYTES
from stepsaga.protocol.store import Unavailable
from stepsaga.protocol.wire import Address

# A proxy function may run for 29 s.
_PATIENT = Config(connect_timeout=3, read_timeout=35, retries={"mode": "standard"})
# Lambda takes 6 MB in a request, and escaping can make a character 12 bytes. A longer text goes through the bucket.
_MOST_INLINE_CHARACTERS = 400_000


def find_proxy(client: Callable[..., Any], machine: str, at: Address, kind: ProxyKind) -> Proxy | None:
    """Return what invokes a proxy function, or None if the saga was deployed without one of this kind.

    Args:
        client: Gives the boto3 client of a service.
        machine: The ARN of the Standard state machine, whose tags name the functions.
        at: The saga's address.
        kind: Which function to find.
    """
    with transient_as_unavailable():
        tags = client("stepfunctions").list_tags_for_resource(resourceArn=machine)["tags"]
    if name := next((tag["value"] for tag in tags if tag["key"] == proxy_tag(kind)), None):
        _, partition, _, region, account, *_ = machine.split(":")
        return partial(_invoke, client, f"arn:{partition}:lambda:{region}:{account}:function:{name}", at)
    return None


def _invoke(
    client: Callable[..., Any], function: str, at: Address, request: dict[str, Any], text: str | None
) -> dict[str, Any]:
    if text is None or len(text) <= _MOST_INLINE_CHARACTERS:
        return _send(client, function, {**request, "text": text})
    if len(data := text.encode()) > MOST_BYTES:
        raise InvalidInput(
            f"the value is too large: it has {len(data):,} bytes of JSON, and the limit is {MOST_BYTES:,}; "
            "put the data in S3 and pass its location"
        )
    upload = secrets.token_hex(16)
    place = {"Bucket": at.bucket, "Key": upload_key(at.saga, upload)}
    with transient_as_unavailable():
        client("s3").put_object(**place, Body=data)
    try:
        return _send(client, function, {**request, "upload": upload})
    finally:
        # A leftover object does no harm, and must not make a start that succeeded look as if it had failed.
        with suppress(Unavailable, ClientError), transient_as_unavailable():
            client("s3").delete_object(**place)


def _send(client: Callable[..., Any], function: str, request: dict[str, Any]) -> dict[str, Any]:
    with transient_as_unavailable():
        reply = client("lambda", _PATIENT).invoke(FunctionName=function, Payload=json.dumps(request))
        answer: dict[str, Any] = json.loads(reply["Payload"].read())
    if "FunctionError" in reply:
        kind = Unavailable if answer.get("errorType") == "Sandbox.Timedout" else SagaError
        raise kind(f"{function} failed, and may have done what it was asked to: {answer.get('errorMessage')}")
    return answer
