"""Check: digests of all that decides how a run goes on, so that runs which have become alike are explored once.

A digest leaves out versions, tokens and times, and the counters of records that no rule reads again.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

from stepsaga.asl import Execution
from stepsaga.check.evidence import Evidence
from stepsaga.local.faults.base import Injection
from stepsaga.local.faults.run import FaultedRun
from stepsaga.local.faults.scenario import ScenarioTracker
from stepsaga.local.interceptors import Interceptor, Proceed, StateEntry
from stepsaga.local.invocation import TaskInvocation
from stepsaga.protocol.records import NO_EFFECT
from stepsaga.protocol.store import Item
from stepsaga.protocol.table_keys import HEADER

_INCIDENTAL = {"v", "execution", "progress", "remarks", "secret", "due", "check_at", "lease", "reply_by", "at"}
_SETTLED = ("done", "compensated")
_PASSED_OVER = (*NO_EFFECT, "compensated")
_SPENT = {"attempts", "undos", "tries", "refusals", "uncertain"}


class DigestTaker(Interceptor):
    """Adds a digest to the trail whenever one invocation is all that is going on. It goes around the faults."""

    def __init__(self, run: FaultedRun, scenario: ScenarioTracker, evidence: Evidence) -> None:
        self._run = run
        self._scenario = scenario
        self._evidence = evidence
        self._just_entered: set[tuple[Execution, str]] = set()

    def on_state(self, entry: StateEntry) -> None:
        if entry.run == self._run.key:
            self._just_entered.add((entry.execution, entry.state))

    def deliver(self, invocation: TaskInvocation, proceed: Proceed[TaskInvocation, Any]) -> Any:
        # A retry gets no digest, because the execution counts its attempts where no digest sees them.
        if (entered := (invocation.execution.top, invocation.state)) in self._just_entered:
            self._just_entered.remove(entered)
            if self._scenario.is_exploring:
                self._take(invocation)
        return proceed(invocation)

    def _take(self, invocation: TaskInvocation) -> None:
        run, backend, execution = self._run, self._run.backend, invocation.execution
        drives = self._evidence.items.get(HEADER, {}).get("execution") == execution.name
        # The watchdog does nothing about a run whose own execution is at work, so its threads do not count then.
        is_alone = run.clock.threads - backend.watchdog.threads * drives == 1 and run.running_executions == 1
        is_healthy = max(run.injector.journal_down_until, run.queue_down_until) <= run.clock.now
        is_top_level = invocation.state in invocation.release.compiled.definition["States"]
        if is_alone and is_healthy and is_top_level and not run.injector.latency:
            express_time = backend.now() if invocation.express else None
            more = invocation.state, drives, execution.redrive_count, run.rival, backend.versions.deploys, express_time
            # What these faults left is in neither the journal nor the calls, so they stand for it themselves.
            hidden = [str(each) for each in self._scenario.struck if each.fault.hidden_state]
            lasting = self._scenario.lasting
            self._scenario.trail.append(
                digest(self._evidence, backend.now(), invocation.input, lasting, (more, hidden))
            )


def _without_incidentals(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {
        k: _without_incidentals(v) for k, v in sorted(value.items()) if k not in _INCIDENTAL and not k.endswith("_at")
    }


def _item(item: Item, now: int) -> Any:
    kept = {k: v for k, v in item.items() if k not in _SPENT} if item.get("status") in _SETTLED else item
    return _without_incidentals(kept), item.get("lease", 0) > now, item.get("reply_by", 0) > now


def digest(
    evidence: Evidence, now: int, given: Item, lasting: Mapping[tuple[str, str], Injection], more: object
) -> bytes:
    """Digest a run whose one execution is about to make one call with the input `given`, with nothing else pending.

    The user's own data is whatever the calls so far have made it, so those calls stand for it.
    """
    traits, items, carry = evidence.traits, evidence.items, given.get("carry", {})
    header = items.get(HEADER, {})
    calls = [
        (c.attempt.label, c.attempt.role, c.attempt.arguments, c.attempt.result, c.commits) for c in evidence.calls
    ]
    if header.get("status") == "compensating" and carry.get("cleared"):
        # During the rollback it no longer matters what caused it, nor which steps need nothing more.
        items = {name: item for name, item in items.items() if item.get("status") not in _PASSED_OVER}
        kept = ("stuck", "episode", "owing", "stalls", *(["failure"] if traits.reads_failure else []))
        items[HEADER] = {key: header.get(key) for key in kept}
        given = {
            "halted": given.get("halted") or carry.get("halted"),
            "claim": given.get("claim"),
            **_external_outcome(given),
        }
        lasting = {at: each for at, each in lasting.items() if each.role == "compensation"}
    else:
        given = {**given, "is_stale": carry.get("header", {}).get("v") != header.get("v")}
    journal = [(name, _item(items[name], now)) for name in sorted(items) if not name.startswith("listener#")]
    # How much time is left matters only to a saga that has a limit on it.
    time = now if traits.plan.deadline else None
    faults = [(at, each.kind) for at, each in lasting.items()]
    parts = calls, journal, _without_incidentals(given), faults, time, bool(evidence.healed), more
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()


def _external_outcome(given: Item) -> Item:
    """Return how the external call just before ended."""
    return {key: given[key] for key in ("result", "raised") if key in given}
