"""Local stack: remembers what moto's DynamoDB answered, because the scenarios of a sweep keep asking the same.

An answer depends only on the request and on the writes that its tables have had. A request that was made before, after
the same writes, gets the same answer without moto. If it is a write, moto is given it only once something new is asked.
"""

import hashlib
import json
import pickle
from collections.abc import Callable
from functools import partial
from typing import Any

Request = dict[str, Any]
Send = Callable[[Any, Any, Request, Request], tuple[Any, Any]]
"""botocore's `_make_request`: takes a client, an operation, a request and its context, and gives response and reply."""
Answers = dict[bytes, tuple[Any, bytes]]
"""Each response and its pickled reply, by a digest of the request and of its tables' writes. Runners share it."""

_READS = ("GetItem", "Query", "Scan", "TransactGetItems")
_WRITES = ("PutItem", "UpdateItem", "DeleteItem", "TransactWriteItems")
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
        if service in _UNRELATED:
            return send()
        if service != "dynamodb" or operation.name not in (*_READS, *_WRITES):
            self._catch_up({table for tables, _ in self._unsent for table in tables})
            # It may have copied from one table to another, so what the tables held then counts too.
            self._other = _digest(self._other, self._written, request["url"], operation.name, request["body"])
            return send()
        body = json.loads(request["body"])
        body.pop("ClientRequestToken", None)  # boto3 makes one up for each transaction, and moto ignores it.
        parts = [part for item in body.get("TransactItems", ()) for part in item.values()] or [body]
        tables = [part.get("TableName", "").rpartition("/")[2] for part in parts]
        key = _digest(self._other, [self._written.get(table) for table in tables], operation.name, body)
        known = self._answers.get(key)
        if known:
            response, reply = known[0], pickle.loads(known[1])
        else:
            self._catch_up(set(tables))
            response, reply = send()
            if len(self._answers) < _MOST_ANSWERS and len(response.content) < _LONGEST_REPLY:
                self._answers[key] = response, pickle.dumps(reply)
        if operation.name in _WRITES and response.status_code < 300:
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


def _digest(*parts: object) -> bytes:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()
