"""Check: a digest of all that decides how a run goes on, so that runs which have become alike are explored once.

Left out are versions, tokens and times, and the counters of records that no rule reads again.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

from stepsaga.check.evidence import Evidence
from stepsaga.local.faults.base import Injection
from stepsaga.protocol.records import HEADER, NO_EFFECT
from stepsaga.protocol.store import Item

_INCIDENTAL = {"v", "execution", "progress", "remarks", "secret", "due", "check_at", "lease", "reply_by", "at"}
_SETTLED = ("done", "compensated")
_PASSED_OVER = (*NO_EFFECT, "compensated")
_SPENT = {"attempts", "undos", "tries", "refusals", "uncertain"}


def _essence(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {k: _essence(v) for k, v in sorted(value.items()) if k not in _INCIDENTAL and not k.endswith("_at")}


def _item(item: Item, now: int) -> Any:
    kept = {k: v for k, v in item.items() if k not in _SPENT} if item.get("status") in _SETTLED else item
    return _essence(kept), item.get("lease", 0) > now, item.get("reply_by", 0) > now


def digest(
    evidence: Evidence, now: int, given: Item, lasting: Mapping[tuple[str, str], Injection], more: object
) -> bytes:
    """For a moment at which one execution is about to make one call with this input, and nothing else is pending.

    The user's world is whatever the calls so far have made it, so they stand for it.
    """
    traits, items, carry = evidence.traits, evidence.items, given.get("carry", {})
    header = items.get(HEADER, {})
    calls = [
        (c.attempt.label, c.attempt.role, c.attempt.arguments, c.attempt.result, c.commits) for c in evidence.calls
    ]
    if header.get("status") == "compensating" and carry.get("cleared"):
        # In the chain, it no longer matters how the run came to go back, nor what it has settled.
        items = {name: item for name, item in items.items() if item.get("status") not in _PASSED_OVER}
        kept = ("stuck", "episode", "owing", "stalls", *(["failure"] if traits.reads_failure else []))
        items[HEADER] = {key: header.get(key) for key in kept}
        given = {"halted": given.get("halted") or carry.get("halted"), "claim": given.get("claim"), **_heard(given)}
        lasting = {at: each for at, each in lasting.items() if each.role == "compensation"}
    else:
        given = {**given, "is_stale": carry.get("header", {}).get("v") != header.get("v")}
    journal = [(name, _item(items[name], now)) for name in sorted(items) if not name.startswith("listener#")]
    # How much time is left matters only to a saga that has a limit on it.
    time = now if traits.plan.deadline else None
    faults = [(at, each.kind) for at, each in lasting.items()]
    parts = calls, journal, _essence(given), faults, time, bool(evidence.healed), more
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()


def _heard(given: Item) -> Item:
    """How the external call just before ended."""
    return {key: given[key] for key in ("result", "raised") if key in given}
