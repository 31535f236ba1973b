"""Runtime: the Lambda entry points that act for the holders of `grant_start`, `grant_reply` and `grant_signal`.

Nothing in a request is trusted. `client/proxied.py` is the other side. The caller has checked its value against the
model, and the run checks it again before a step sees it, so these functions need none of the user's code.
"""

import json
import os
import re
from collections.abc import Callable, Iterable
from functools import cache
from itertools import accumulate, takewhile
from typing import Any

from pydantic_core import from_json

from stepsaga.client.intake import Intake, Start
from stepsaga.client.proxied import ERRORS
from stepsaga.errors import InvalidInput, SagaError
from stepsaga.journal.admission import Admitted, key_in, key_spellings, metadata_text
from stepsaga.journal.aws import AwsBackend
from stepsaga.journal.host import Backend, upload_key
from stepsaga.journal.journal import PAGE
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.names import MACHINE
from stepsaga.protocol.signals import clipped
from stepsaga.protocol.store import Item
from stepsaga.protocol.table_keys import EVENT_PREFIX

Message = dict[str, Any]

# A published event may hold a reply token, and a listener holds a task token.
_HIDDEN_ITEMS = (EVENT_PREFIX, "listener#")
# Lambda allows 6 MB in an answer.
_PAGE_BYTES = 4_000_000
_LONGEST_PATIENCE = 15_000
_MOST_KEYS, _MOST_KINDS = 100, 32


@cache
def _backend(machine: str) -> AwsBackend:
    return AwsBackend(machine)


def for_starts(event: Message, context: Any) -> Message:
    """Begin a run, or read one without its secrets, as the Lambda `event` asks."""
    return _serve(event, {"begin": _begin, "begin again": _begin, "read": _read, "query": _query})


def for_replies(event: Message, context: Any) -> Message:
    """Describe or answer the step whose reply token is in the Lambda `event`."""
    return _serve(event, {"question": _question, "answer": _answer})


def for_signals(event: Message, context: Any) -> Message:
    """Send a run the signal in the Lambda `event`, or describe that signal's type."""
    return _serve(event, {"schema": _signal_schema, "signal": _signal})


def _serve(request: Message, operations: dict[str, Callable[[Backend, Message], Message]]) -> Message:
    try:
        if request.get("op") not in operations:
            raise SagaError(f"this function serves only {', '.join(operations)}, and not {request.get('op')!r}")
        return operations[request["op"]](_backend(os.environ[MACHINE]), request)
    except tuple(ERRORS.values()) as error:
        return {"error": next(name for name, kind in ERRORS.items() if isinstance(error, kind)), "message": str(error)}


def _json_in(backend: Backend, request: Message) -> tuple[str, Any]:
    """Return a request's text and its value. Text that is not JSON could pass for a reference to another run's data."""
    at, text = backend.deployment.at, request.get("text")
    try:
        if text is None:
            text = backend.read_object(at.bucket, upload_key(at.saga, str(request.get("upload")))).decode()
        return text, from_json(text)
    except ValueError as error:
        raise InvalidInput(f"the value is not JSON: {error}") from None


def _begin(backend: Backend, request: Message) -> Message:
    opening, key, digests = backend.deployment.opening, str(request["key"]), tuple(request["digests"][:2])
    (text, value), sent = _json_in(backend, request), None
    if request.get("has_sent"):
        (text, value), (sent, _) = (_json_in(backend, {"text": str(each)}) for each in value)
    if opening.key is not None and key not in key_spellings(opening, key_in(opening, value), None):
        raise InvalidInput(f"key={key!r} contradicts the input")
    if not digests or not all(re.fullmatch("[0-9a-f]{24}", each) for each in digests):
        raise InvalidInput("the request has no digests of its input; use SagaClient.start")
    admitted = Admitted(key, text, digests, tuple(map(str, request["other_keys"][:_MOST_KEYS])), sent=sent)
    metadata = metadata_text(from_json(request.get("metadata") or "null"))
    patience, again = min(request["patience"], _LONGEST_PATIENCE), request["op"] == "begin again"
    begun = Intake(backend).begin(Start(key, admitted, patience, again=again, metadata=metadata))
    return {"header": begun.journal.header.item(), "delayed": begun.is_delayed}


def _without_secrets(name: str, item: Item | None) -> Item | None:
    if item is None or name.startswith(_HIDDEN_ITEMS):
        return None
    return {attribute: value for attribute, value in item.items() if attribute != "secret"}


def _count_that_fit(values: Iterable[Any]) -> int:
    sizes = accumulate(len(json.dumps(value)) + 2 for value in values)
    return sum(1 for _ in takewhile(lambda size: size <= _PAGE_BYTES, sizes))


def _read(backend: Backend, request: Message) -> Message:
    keys = [(partition, name) for partition, name in request["keys"][:_MOST_KEYS]]
    items = [_without_secrets(name, item) for (_, name), item in zip(keys, backend.store.read(keys), strict=True)]
    return {"items": items[: _count_that_fit(items)]}


def _query(backend: Backend, request: Message) -> Message:
    after = request["after"]
    # A page of nothing but hidden items would leave the client no place to go on from.
    while True:
        found = backend.store.query(request["partition"], request["prefix"], after, PAGE)
        items = [(name, shown) for name, item in found.items() if (shown := _without_secrets(name, item))]
        if items or len(found) < PAGE:
            count = _count_that_fit(items)
            return {"items": items[:count], "more": count < len(items) or len(found) == PAGE}
        after = next(reversed(found))


def _question(backend: Backend, request: Message) -> Message:
    return Intake(backend).question(request["token"])._asdict()


def _answer(backend: Backend, request: Message) -> Message:
    reply: str | Failure
    if "failure" in request:
        given = Failure.model_validate(request["failure"])
        kinds = tuple(map(clipped, given.kinds[:_MOST_KINDS]))
        reply = Failure(error=clipped(given.error), cause=clipped(given.cause), kinds=kinds)
    else:
        reply, _ = _json_in(backend, request)
    return {"delivery": Intake(backend).answer(request["token"], reply)}


def _spellings(request: Message) -> list[str]:
    return list(map(str, request["keys"][:_MOST_KEYS]))


def _signal_schema(backend: Backend, request: Message) -> Message:
    return {"schema": Intake(backend).signal_schema(_spellings(request), request["type"])}


def _signal(backend: Backend, request: Message) -> Message:
    text, _ = _json_in(backend, request)
    return {"delivery": Intake(backend).signal(_spellings(request), request["type"], text, request["id"])}
