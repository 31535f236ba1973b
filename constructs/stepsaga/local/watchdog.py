"""Local runs: the two EventBridge rules that invoke the watchdog, for status events and on a schedule."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from stepsaga.asl.clock import Timer
from stepsaga.errors import SagaError, UnknownRun
from stepsaga.journal.host import Backend
from stepsaga.local.interceptors import ExecutionEnd
from stepsaga.protocol.store import Item, Unavailable
from stepsaga.protocol.table_keys import SHARDS, list_name
from stepsaga.runtime import watchdog

if TYPE_CHECKING:
    from stepsaga.local.backend import LocalBackend

_SCHEDULE_SECONDS = 60
_BETWEEN_CLEANUPS = 1_800
_EVENT_DELAY = 1.0


class WatchdogRules:
    """Skips the minutes in which no run is due, so that the clock runs out once every run has ended."""

    def __init__(self, backend: LocalBackend, saga: str) -> None:
        self.threads = 0
        """How many of the clock's threads are the watchdog's."""
        self.is_watched = False
        """Whether an interceptor needs to see every scan."""
        self._backend = backend
        self._clock = backend.clock
        self._open_lists = {list_name(saga, "open", shard) for shard in range(SHARDS)}
        self._due: dict[str, float] = {}
        """When each open run is next due, in seconds."""
        self._next_scan: tuple[float, Timer] | None = None
        self.erasures = 0
        """How many times a tombstone has been written."""

    @property
    def _host(self) -> Backend:
        stack = self._backend.stack
        return stack.host(stack.blueprint.watchdog.role) if stack else self._backend

    def send_status_event(self, end: ExecutionEnd) -> None:
        """Tell the watchdog of an execution that did not succeed. Express executions have no status events."""
        execution = end.execution
        if execution.status != "SUCCEEDED" and not end.express:
            detail = {"name": execution.name, "status": execution.status, "error": execution.error}
            self.threads += 1
            self._clock.spawn(partial(self._on_event, {**detail, "input": json.dumps(execution.input)}), _EVENT_DELAY)

    def _on_event(self, detail: dict[str, Any]) -> None:
        with suppress(Unavailable):
            watchdog.on_status_event(self._host, detail)
        self.threads -= 1

    def follow(self, header: Item) -> None:
        """Bring the schedule up to date with a header that was written."""
        self.erasures += "erased_at" in header
        if header["listed"] in self._open_lists:
            due = self._due[header["run"]] = header["due"] / 1000
            self._schedule(due)
        elif self._due.pop(header["run"], None) is not None and not self._due and self._next_scan:
            self._next_scan[1].cancel()
            self._next_scan = None

    def reset(self, headers: Iterable[Item]) -> None:
        """Make the schedule anew from all the headers in the table."""
        self._due.clear()
        for header in headers:
            self.follow(header)

    def forget(self, run: str) -> None:
        self._due.pop(run, None)

    def _schedule(self, due: float) -> None:
        at = _first_tick_from(max(due, self._clock.now + 1))
        if self._next_scan is None or at < self._next_scan[0]:
            if self._next_scan:
                self._next_scan[1].cancel()
            self._next_scan = at, self._clock.call_later(at - self._clock.now, partial(self._clock.spawn, self._tick))

    def _tick(self) -> None:
        self._next_scan = None
        try:
            self._invoke(self._backend.scan)
            if len(self._due) == 1 and not self.is_watched:
                with suppress(UnknownRun):  # It may have been deleted with boto3.
                    self._skip_idle_scans(*self._due)
        finally:
            if self._due:
                self._schedule(min(self._due.values()))

    def _skip_idle_scans(self, run: str) -> None:
        """Store what the coming scans would, if the only open run is healthy and nothing else happens before them.

        Each of them would only put off the next, hourly for as long as the run waits. They took half the time of a
        sweep of a saga that waits for days.
        """
        backend = self._backend
        if self._next_scan:
            self._next_scan[1].cancel()
            self._next_scan = None
        journal = backend.direct_journal(run)
        header = journal.header
        is_healthy = not (header.stuck or header.is_parked) and backend.status_of(header.execution) == "RUNNING"
        deadline = header.deadline if header.deadline and header.deadline > backend.now() else math.inf
        # The last scan before that end is a real one.
        end = min(self._clock.quiet_until * 1000, deadline)
        if is_healthy and backend.now() < header.check_at < end < math.inf:
            check_at = header.check_at
            while (later := watchdog.next_look(header, _first_tick_from(check_at / 1000) * 1000)) < end:
                if check_at != header.check_at:
                    backend.token()  # The version of a skipped write. Later tokens are then the same either way.
                check_at = later
            if check_at != header.check_at:
                journal.update_header(header.replace(check_at=check_at))

    def _invoke(self, job: Callable[[int], None]) -> None:
        self.threads += 1
        try:
            job(self._backend.now() + watchdog.SCAN_MILLISECONDS)
        except (Unavailable, SagaError) as error:
            if not isinstance(error.__cause__ or error, Unavailable):
                raise
        finally:
            self.threads -= 1

    def schedule_cleanup(self, until: float) -> None:
        """Have expired runs and tombstones removed by the end of a stretch of time that is about to pass.

        Only a stretch that has an end cleans up, since otherwise `finish` would go on until its run had expired. Two
        clean-ups stand for all those that AWS would run: the first erases, and the second removes the tombstones.
        """
        if self.erasures or self._backend.deployment.retention:
            last = until // _SCHEDULE_SECONDS * _SCHEDULE_SECONDS
            for at in (last - _BETWEEN_CLEANUPS, last):
                if at > self._clock.now:
                    self._clock.call_later(at - self._clock.now, partial(self._clock.spawn, self._clean_up))

    def _clean_up(self) -> None:
        from stepsaga.runtime.cleanup import clean_up  # Few local runs erase anything.

        self._invoke(partial(clean_up, self._host))

    def scan(self, until: int) -> None:
        watchdog.scan(self._host, until=until)


def _first_tick_from(seconds: float) -> int:
    return math.ceil(seconds / _SCHEDULE_SECONDS) * _SCHEDULE_SECONDS
