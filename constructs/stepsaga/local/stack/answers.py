"""Local stack: remembers what moto answered, because the scenarios of a sweep keep asking the same.

An answer depends only on the request and on the writes that its tables have had. A request that was made before, after
the same writes, gets the same answer without moto. If it is a write, moto is given it only once something new is asked.
This covers DynamoDB's items, and the sending of messages and events.
"""

import hashlib
import json
import pickle
from collections.abc import Callable
from functools import partial
from typing import Any

from moto.moto_api._internal import mock_random

Request = dict[str, Any]
Send = Callable[[Any, Any, Request, Request], tuple[Any, Any]]
"""botocore's `_make_request`: takes a client, an operation, a request and its context, and gives response and reply."""
Answers = dict[bytes, tuple[Any, bytes]]
"""Each response and its pickled reply, by a digest of the request and of its tables' writes. Runners share it."""

_READS = ("GetItem", "Query", "Scan", "TransactGetItems")
_WRITES = ("PutItem", "UpdateItem", "DeleteItem", "TransactWriteItems")
_SENDS = (("events", "PutEvents"), ("sqs", "CreateQueue"), ("sqs", "SendMessage"))
# Buses, topics and buckets deliver to queues, so all of them together count as one table. No real one has this name.
_MESSAGES = "messages and events"
# In moto these never look into a table. Any other service may, such as the one for a table's stream.
_UNRELATED = ("events", "s3", "secretsmanager", "sns", "sqs", "ssm", "sts")
# Requests that hold the time or a random id never repeat, and must not fill the memory.
_MOST_ANSWERS = 5_000
_LONGEST_REPLY = 20_000


class RememberingSender:
    """Sends one runner's requests to moto, unless their answers are known. The runner must begin with no tables."""

    def __init__(self, send: Send, answers: Answers) -> None:
        self._send = send
        self._answers = answers
        self._written: dict[str, bytes] = {}
        """For each table, a digest of the writes that it has had."""
        self._other = b""
        """A digest of all the other requests that may have changed a table, such as CreateTable."""
        self._unsent: list[tuple[list[str], Callable[[], object]]] = []
        """The writes that moto has not been given yet, with their tables."""

    def __call__(self, client: Any, operation: Any, request: Request, context: Request) -> tuple[Any, Any]:
        send, service = partial(self._send, client, operation, request, context), operation.service_model.service_name
        if service == "dynamodb" and operation.name in (*_READS, *_WRITES):
            body = json.loads(request["body"])
            body.pop("ClientRequestToken", None)  # boto3 makes one up for each transaction, and moto ignores it.
            parts = [part for item in body.get("TransactItems", ()) for part in item.values()] or [body]
            tables = [part.get("TableName", "").rpartition("/")[2] for part in parts]
            return self._answer(send, operation.name, body, tables)
        if (service, operation.name) in _SENDS:
            return self._answer(send, operation.name, request["body"], [_MESSAGES])
        asked = request["url"], operation.name, request["body"]
        if service in _UNRELATED:
            self._catch_up({_MESSAGES})
            self._written[_MESSAGES] = _digest(self._written.get(_MESSAGES), asked)
        else:
            self._catch_up({table for tables, _ in self._unsent for table in tables})
            # It may have copied from one table to another, so what the tables held then counts too.
            self._other = _digest(self._other, self._written, asked)
        return send()

    def _answer(
        self, send: Callable[[], tuple[Any, Any]], operation: str, body: Any, tables: list[str]
    ) -> tuple[Any, Any]:
        key = _digest(self._other, [self._written.get(table) for table in tables], operation, body)
        send = partial(_with_seed, key, send)
        known = self._answers.get(key)
        if known:
            response, reply = known[0], pickle.loads(known[1])
        else:
            self._catch_up(set(tables))
            response, reply = send()
            if len(self._answers) < _MOST_ANSWERS and len(response.content) < _LONGEST_REPLY:
                self._answers[key] = response, pickle.dumps(reply)
        if operation not in _READS and response.status_code < 300:
            self._written |= dict.fromkeys(tables, key)
            if known:
                self._unsent.append((tables, send))
        return response, reply

    def _catch_up(self, tables: set[str]) -> None:
        """Give moto the writes to these tables, and the earlier ones that a transaction among them builds on."""
        due, later = [], []
        for write in reversed(self._unsent):
            if tables.isdisjoint(write[0]):
                later.append(write)
            else:
                tables.update(write[0])
                due.append(write[1])
        self._unsent = later[::-1]
        for send in reversed(due):
            send()


def _with_seed(seed: bytes, send: Callable[[], tuple[Any, Any]]) -> tuple[Any, Any]:
    """A message that moto is given late must get the id that its sender was told."""
    state = mock_random.getstate()
    mock_random.seed(seed)
    try:
        return send()
    finally:
        mock_random.setstate(state)


def _digest(*parts: object) -> bytes:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()
