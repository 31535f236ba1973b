"""Sets up verdicts and plans for local runs, and reads what a run left behind. This module is not deployed."""

from typing import Any

from backends.local import live, seed
from backends.tables import Row
from onboarding.billing import plans, subscriptions
from onboarding.directory import accounts
from onboarding.identity import verdicts


def setup() -> None:
    seed(verdicts, Row(id="passport-1", status="valid"), Row(id="passport-2", status="expired"))
    seed(plans, Row(id="team", status="open"))


def observe() -> dict[str, Any]:
    return {"accounts": live(accounts), "subscriptions": live(subscriptions)}
