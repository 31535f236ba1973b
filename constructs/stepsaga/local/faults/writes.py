"""Faults: those at a write to the journal."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from stepsaga.local.faults.points import AN_HOUR, WriteFault
from stepsaga.local.trace import Crash
from stepsaga.protocol.store import Conflict, EffectRefused, Unavailable

if TYPE_CHECKING:
    from stepsaga.local.faults.run import FaultedRun
    from stepsaga.local.interceptors import Proceed
    from stepsaga.local.store import WriteItems

# Longer than the retriers of any state keep trying.
_LONG_OUTAGE = 2 * AN_HOUR


class WriteRefused(WriteFault):
    """DynamoDB refuses the write once."""

    harmless = True

    def at_write(self, run: FaultedRun, write: WriteItems, proceed: Proceed[WriteItems, None]) -> None:
        raise Unavailable("injected")


class Outage(WriteFault):
    """DynamoDB refuses the write, and its immediate retries too."""

    passes = True
    strikes_retries = True

    def at_write(self, run: FaultedRun, write: WriteItems, proceed: Proceed[WriteItems, None]) -> None:
        raise Unavailable("injected")


class LongOutage(WriteFault):
    """From this write on, the journal answers no request of any run for two hours."""

    once = True

    def at_write(self, run: FaultedRun, write: WriteItems, proceed: Proceed[WriteItems, None]) -> None:
        run.injector.journal_down_until = run.clock.now + _LONG_OUTAGE
        raise Unavailable("injected")


class WriteReplyLost(WriteFault):
    """The write is applied, and its answer is lost."""

    harmless = True

    def at_write(self, run: FaultedRun, write: WriteItems, proceed: Proceed[WriteItems, None]) -> None:
        _write_unheard(write, proceed)
        raise Unavailable("injected")


class SlowWrite(WriteFault):
    """The write takes up to three seconds, so that whatever else is under way overtakes it."""

    harmless = True

    def at_write(self, run: FaultedRun, write: WriteItems, proceed: Proceed[WriteItems, None]) -> None:
        run.clock.sleep(min(3, write.invocation.time_left / 4) if write.invocation else 3)
        proceed(write)


class CrashBeforeWrite(WriteFault):
    """The process dies just before the write."""

    passes = True

    def at_write(self, run: FaultedRun, write: WriteItems, proceed: Proceed[WriteItems, None]) -> None:
        raise Crash


class CrashAfterWrite(WriteFault):
    """The write is applied, and the process dies."""

    passes = True

    def at_write(self, run: FaultedRun, write: WriteItems, proceed: Proceed[WriteItems, None]) -> None:
        _write_unheard(write, proceed)
        raise Crash


class LateWrite(WriteFault):
    """The process dies, and its write arrives an hour later."""

    def at_write(self, run: FaultedRun, write: WriteItems, proceed: Proceed[WriteItems, None]) -> None:
        run.clock.spawn(partial(_write_unheard, write, proceed), AN_HOUR)
        raise Crash


def _write_unheard(write: WriteItems, proceed: Proceed[WriteItems, None]) -> None:
    with suppress(Conflict, EffectRefused):
        proceed(write)
