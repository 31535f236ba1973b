"""Faults: plays the service that signals a run, once the run has come to a `receive`."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from stepsaga.client import signals
from stepsaga.errors import UnknownRun
from stepsaga.journal.journal import Journal
from stepsaga.language.plan import ControlNode
from stepsaga.local.faults import offers
from stepsaga.local.faults.points import SignalFault
from stepsaga.local.invocation import TaskInvocation
from stepsaga.local.stubs import example
from stepsaga.protocol.failure import label_of
from stepsaga.protocol.operations import Receive
from stepsaga.protocol.table_keys import mark_name
from stepsaga.serialization.shapes import encode

if TYPE_CHECKING:
    from stepsaga.local.faults.run import FaultedRun


@dataclass(frozen=True)
class ReceiveBegun:
    """One `receive`, or one item's, that a run has come to."""

    run: FaultedRun
    node: ControlNode
    label: str
    within: int

    def send(self, delay: float | None = None) -> None:
        """Send its signal after `delay` seconds, or else promptly."""
        self.run.clock.spawn(self.send_now, self.run.promptly if delay is None else delay)

    def send_now(self) -> None:
        """Send its signal. Each `receive` has one of its own."""
        send_signal(self.run, self.node.kept_type, self.label)


def send_signal(run: FaultedRun, kind: type, id: str) -> None:
    """Send the signal that `replies=` has for this type, or else the least that fits."""
    name, journal = kind.__name__, Journal(run.backend, run.backend.saga, run.key)
    signal = run.replies[name] if name in run.replies else example(kind)
    with suppress(UnknownRun):
        run.insist(partial(signals.send, run.backend, journal, name, encode(signal, "the signal"), id))


def offer_signal(run: FaultedRun, invocation: TaskInvocation) -> None:
    """If this invocation begins a `receive`, or begins it again after a resume, decide how its signal comes."""
    if (node := run.traits.receives.get(invocation.state)) is None:
        return
    journal, index = run.backend.direct_journal(run.key), invocation.input.get("index", "")
    label = label_of(node.name, invocation.index)
    place = label, journal.header.episode
    if place in run.receiving or journal.read_items(mark_name(node.name, index))[0]:
        return
    run.receiving.add(place)
    operation = Receive.parse(invocation.event["call"])
    begun = ReceiveBegun(run, node, label, operation.within)
    if run.scenario is None:
        is_sent = node.signal in run.replies
    else:
        offer = offers.at_receive(operation.has_otherwise)
        fault = run.scenario.meet("signal", label, offer, "signal", index=invocation.index, repeats_of=node.name)
        if isinstance(fault, SignalFault):
            fault.at_receive(begun)
            return
        is_sent = not operation.has_otherwise
    if is_sent:
        begun.send()
