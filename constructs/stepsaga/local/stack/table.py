"""Local stack: the journal on moto's progress table and bucket, for `LocalRunner(journal="dynamodb")`.

The table is the only copy, so whatever is put there with boto3 counts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from moto.dynamodb.models import dynamodb_backends
from moto.dynamodb.models.table import Table
from moto.s3.models import s3_backends

from stepsaga.journal.dynamodb import DynamoStore, from_dynamodb
from stepsaga.local.store import RequestStore, StoreRequest, WriteItems
from stepsaga.protocol.store import Item, Write

if TYPE_CHECKING:
    from stepsaga.local.stack.blueprint import Blueprint
    from stepsaga.local.stack.stack import LocalStack

T = TypeVar("T")

_READS = ("GetItem", "BatchGetItem", "TransactGetItems", "Query", "Scan", "DescribeTable")


class Content(NamedTuple):
    """The items of a table as moto holds them, and the objects of a bucket."""

    items: list[Item]
    objects: dict[str, bytes]


class TableStorage(RequestStore):
    """moto has no stream that runs on our clock, so each write is also reported to the backend."""

    def __init__(self, stack: LocalStack) -> None:
        super().__init__(self._answer)
        self._stack = stack
        self._table = stack.blueprint.values["Table"]
        self._bucket = stack.blueprint.values["Bucket"]
        self._store = DynamoStore(stack.client, self._table, self._bucket)
        self._is_own_request = False
        self._changed_outside = False

    def note_request(self, operation: str) -> None:
        """Hear of a boto3 request that names the table."""
        self._changed_outside |= not self._is_own_request and operation not in _READS

    def was_changed_outside(self) -> bool:
        changed, self._changed_outside = self._changed_outside, False
        return changed

    def _own(self, work: Callable[[], T]) -> T:
        # The caller's role was checked by its RoleHost, and may not be that of the function that is in force.
        self._is_own_request = True
        try:
            return self._stack.as_role(None, work)
        finally:
            self._is_own_request = False

    def _answer(self, request: StoreRequest) -> Any:
        self._stack.backend.take_up_changes()
        if isinstance(request, WriteItems):
            return self._write(request.partition, request.writes, request.effects)
        return self._own(lambda: request.send_to(self._store))

    def _write(self, partition: str, writes: Sequence[Write], effects: Sequence[Item]) -> None:
        replaced = [(partition, name) for name, expected, item in writes if item and expected]
        before = dict(zip(replaced, self._own(lambda: self._store.read(replaced)), strict=True))
        self._own(lambda: self._store.write(partition, writes, effects))
        for name, _, item in writes:
            if item:
                self._stack.backend.on_change(partition, name, before.get((partition, name)), item)

    def _pages(self, service: str, operation: str, **request: Any) -> list[Item]:
        paginator = self._stack.client(service).get_paginator(operation)
        return self._own(lambda: list(paginator.paginate(**request)))

    def _items(self, operation: str, **request: Any) -> Iterator[Item]:
        for page in self._pages("dynamodb", operation, TableName=self._table, **request):
            yield from page["Items"]

    def partition(self, partition: str) -> dict[str, Item]:
        condition = {"KeyConditionExpression": "pk = :pk", "ExpressionAttributeValues": {":pk": {"S": partition}}}
        return {item["sk"]["S"]: from_dynamodb(item) for item in self._items("query", **condition)}

    def all_items(self) -> dict[str, dict[str, Item]]:
        found: dict[str, dict[str, Item]] = {}
        for item in self._items("scan"):
            found.setdefault(item["pk"]["S"], {})[item["sk"]["S"]] = from_dynamodb(item)
        return found

    def all_objects(self) -> dict[str, str]:
        pages = self._pages("s3", "list_objects_v2", Bucket=self._bucket, Prefix=f"{self._stack.backend.saga}/")
        return {found["Key"]: self.get_blob(found["Key"]) for page in pages for found in page.get("Contents", ())}

    def forget(self, partition: str) -> None:
        names, client = list(self.partition(partition)), self._stack.client("dynamodb")
        keys = [{"pk": {"S": partition}, "sk": {"S": name}} for name in names]
        self._own(lambda: [client.delete_item(TableName=self._table, Key=key) for key in keys])

    def copy_in(self, content: Content) -> None:
        if content.items:
            self._stack.client("dynamodb").describe_table(TableName=self._table)  # The first request creates it.
            for item in content.items:
                _tables_in(self._stack.blueprint)[self._table].put_item(item)
            self._changed_outside = True
        for key, data in content.objects.items():
            self._stack.client("s3").put_object(Bucket=self._bucket, Key=key, Body=data)


def found_in_moto(blueprint: Blueprint) -> Content:
    """Return what the user's own moto holds in this machine's table and bucket. A stack hides it once it opens."""
    table = _tables_in(blueprint).get(blueprint.values["Table"])
    bucket = s3_backends[blueprint.place.account]["aws"].buckets.get(blueprint.values["Bucket"])
    items = [item.to_json()["Attributes"] for item in table.all_items()] if table else []
    return Content(items, {key: found.value for key, found in bucket.keys.items()} if bucket else {})


def _tables_in(blueprint: Blueprint) -> dict[str, Table]:
    return dynamodb_backends[blueprint.place.account][blueprint.place.region].tables
