"""Sets up the shop for local runs, and reads what a run left behind. This module is not deployed."""

from decimal import Decimal
from typing import Any

from backends import gateway
from backends.local import holdings, live, seed
from backends.stock import Article
from checkout.inventory import warehouse
from checkout.orders import order_book
from checkout.shipping import Route, routes, shipments


def setup() -> None:
    seed(warehouse.articles, Article(id="kettle", available=10), Article(id="mug", available=40))
    seed(gateway.cards, gateway.Card(id="card-1", limit=Decimal(500)))
    seed(routes, Route(id="10115"))


def observe() -> dict[str, Any]:
    return {
        "orders": live(order_book),
        "warehouse": holdings(warehouse),
        "payments": live(gateway.payments),
        "shipments": live(shipments),
    }
