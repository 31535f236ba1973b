"""Local runs: which faults and replies one run meets, from the `fail=` and `replies=` of `LocalRunner.run`."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from stepsaga.compiler import Compiled, Site
from stepsaga.errors import SagaError
from stepsaga.local.faults import Fault, Raise
from stepsaga.protocol.failure import label_of

if TYPE_CHECKING:
    from stepsaga.local.dispatch import Dispatch


def names_of(site: Site) -> tuple[str, ...]:
    """What a call answers to, from the most to the least specific."""
    if site.role == "action":
        return site.step, site.call
    namespace = site.step.rpartition(".")[0]
    return f"undo {site.step}", *([f"{namespace}.{site.call}"] if namespace else []), site.call


class Script:
    """A single fault strikes every attempt. A list has an entry for each attempt, None for a healthy one."""

    def __init__(
        self, compiled: Compiled, fail: Mapping[str, Any] | None = None, replies: Mapping[str, Any] | None = None
    ) -> None:
        self.replies = dict(replies or {})
        self._always: dict[str, Fault] = {}
        self._queued: dict[str, deque[Fault | None]] = {}
        self._fired: set[str] = set()
        self._steps = set() if not fail else {site.step for site in compiled.sites.values()}
        for name, given in (fail or {}).items():
            if isinstance(given, list | tuple):
                self._queued[name] = deque(None if entry is None else _as_fault(entry) for entry in given)
            elif (fault := _as_fault(given)).once:
                self._queued[name] = deque([fault])
            else:
                self._always[name] = fault
        if fail:
            known = dict.fromkeys(name for site in compiled.sites.values() for name in names_of(site))
            _require(fail, [name for name in known if not name.startswith("undo ")], "action or compensation", known)
        if replies:
            callbacks = [step.name for step in compiled.deployment.outline.steps() if step.callback]
            _require(replies, callbacks, "callback step", callbacks)

    def fault(self, dispatch: Dispatch, on_delivery: bool) -> Fault | None:
        """Asked when an invocation is delivered, and again if it gets as far as the user's function."""
        site = dispatch.site
        if site is None or not (self._always or self._queued):
            return None
        item = label_of("", dispatch.index)
        # A function's name stands for all its uses, unless a step has that very name.
        names = [n for n in names_of(site) if n == site.step or site.role != "action" or n not in self._steps]
        for name in (name + suffix for name in names for suffix in dict.fromkeys((item, ""))):
            if queue := self._queued.get(name):
                if on_delivery == bool(queue[0] and queue[0].on_delivery) and not dispatch.disturbed:
                    return queue.popleft()
                return None
            if (fault := self._always.get(name)) and fault.on_delivery == on_delivery:
                self._fired.add(name)
                return fault
        return None

    def unfired(self) -> list[str]:
        """The names in `fail` with a fault that the run never reached."""
        return [*(self._always.keys() - self._fired), *(name for name, queue in self._queued.items() if any(queue))]


def _as_fault(given: Any) -> Fault:
    given = given() if isinstance(given, type) else given
    if isinstance(given, Exception):
        return Raise(given)
    if not isinstance(given, Fault):
        raise SagaError(f"fail= takes exceptions and faults, or lists of them, not {given!r}")
    return given


def _require(given: Mapping[str, Any], shown: list[str], what: str, known: Any) -> None:
    for name in given:
        if name.partition("[")[0] not in known:
            raise SagaError(f"the saga has no {what} named {name!r}; it has: {', '.join(shown) or 'none'}")
