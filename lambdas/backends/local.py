"""Fills and reads the tables in local runs. This module is not deployed."""

from typing import Any

from backends.provider import ANSWERED
from backends.stock import Stock
from backends.tables import Item, Ledger, Row, Table, client, plain, typed


def seed(table: Table[Any], *rows: Row) -> None:
    for row in rows:
        client().put_item(TableName=table.name, Item=typed(row.model_dump(mode="json")))


def rows(table: Table[Any]) -> dict[str, Item]:
    """Return the rows by id, without those that only record a used key. A local table fits in one page of a scan."""
    items = map(plain, client().scan(TableName=table.name)["Items"])
    return {item["id"]: item for item in items if item["status"] != ANSWERED}


def live(ledger: Ledger[Any]) -> dict[str, Item]:
    """Return the rows that have not been undone. A rollback is meant to leave the undone ones behind, as history."""
    return {id: row for id, row in rows(ledger).items() if row["status"] != ledger.undone}


def holdings(stock: Stock) -> dict[str, Any]:
    """Return how many of each article are available, and the reservations that are still held."""
    available = {id: int(article["available"]) for id, article in rows(stock.articles).items()}
    return {"available": available, "reserved": live(stock.reservations)}
