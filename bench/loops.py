"""Counted: what loops read and write at one size and at ten times it. Linear growth keeps each item's share level.

`python -m bench.loops` rolls back the largest loop that is allowed, which takes some minutes.
"""

from collections import Counter
from collections.abc import Callable
from random import Random
from typing import Any

from pydantic import BaseModel

from bench.figures import Table
from bench.sagas import BASE64, KB
from stepsaga import Context, Participant, Retry, Saga, for_each, receive, ref
from stepsaga.cost import Prices, Usage
from stepsaga.cost.store import StoreMeter
from stepsaga.protocol.table_keys import HEADER
from stepsaga.testing import Interceptor, LocalRunner
from stepsaga.testing.interceptors import GetBlob, QueryItems, ReadItems, WriteItems

# What one partition of a table allows each second.
WRITE_UNITS, READ_UNITS = 1_000, 3_000
# Parsing a record with a 7 KB result takes 0.09 ms, and a 256 MB function has a seventh of a core. This is three
# times that, for a slower processor and the transfer.
_SECONDS_A_RECORD = 0.002
_RESULT = "".join(Random(0).choices(BASE64, k=7 * KB))


class Line(BaseModel):
    number: int
    note: str = ""


class Group(BaseModel):
    name: str = "group"
    lines: list[Line]


class Batch(BaseModel):
    id: str = "batch"
    lines: list[Line] = []
    groups: list[Group] = []


class Hold(BaseModel):
    number: int
    text: str = ""


class Traffic(Interceptor):
    """Counts the journal's traffic. With `takes_time`, reads take as long as they would in a 256 MB function."""

    def __init__(self, takes_time: bool = False) -> None:
        self.usage, self.s3_bytes, self.checks = Usage(), 0, Counter[str]()
        self.largest_read, self.longest_call, self.longest_scan = 0, 0.0, 0.0
        self._meter = StoreMeter(self.usage, Prices.load().assumptions, lambda ms: None)
        self._takes_time = takes_time

    def store(self, request: Any, proceed: Callable[[Any], Any]) -> Any:
        """Meter one request."""
        units = self.usage.read_units
        answer = self._meter.store(request, proceed)
        if isinstance(request, GetBlob):
            self.s3_bytes += len(answer)
        elif isinstance(request, WriteItems):
            self.checks.update(write.name for write in request.writes if write.item is None)
        elif isinstance(request, QueryItems | ReadItems) and self.runner.clock.inside:
            self.largest_read = max(self.largest_read, len(answer))
            if self._takes_time and len(answer) > 1:
                self.runner.clock.sleep(len(answer) * _SECONDS_A_RECORD + (self.usage.read_units - units) / READ_UNITS)
        return answer

    def deliver(self, invocation: Any, proceed: Callable[[Any], Any]) -> Any:
        """Time one invocation."""
        began = self.runner.clock.now
        try:
            return proceed(invocation)
        finally:
            self.longest_call = max(self.longest_call, self.runner.clock.now - began)

    def scan(self, until: int, proceed: Callable[[int], None]) -> None:
        """Time one scan of the watchdog."""
        began = self.runner.clock.now
        proceed(until)
        self.longest_scan = max(self.longest_scan, self.runner.clock.now - began)


_service = Participant("service")
_tokens: list[str] = []


def _undone(action: Callable[..., Any], **options: Any) -> Any:
    def undo() -> None:
        """There is nothing to undo."""

    undo.__name__ = f"undo_{action.__name__}"
    step = _service.step(action, **options)
    step.compensation(retry=Retry(attempts=1))(undo)
    return step


@_undone
def hold(line: Line) -> Hold:
    """Return a small result."""
    return Hold(number=line.number, text="x" * 100)


@_undone
def bulky(line: Line) -> Hold:
    """Return nearly the longest result that is kept in its record."""
    return Hold(number=line.number, text=_RESULT)


@_undone
def tag(line: Line, label: str) -> None:
    """Take one field of a value from outside the loop."""
    assert label in ("batch", "group")


@_undone
def confirm(line: Line, holds: list[Hold]) -> None:
    """Take every result of an earlier loop."""
    assert holds[line.number].number == line.number


@_undone
def last() -> None:
    """Follow the loop."""


def ask(ctx: Context) -> None:
    """Hand out a reply token."""
    _tokens.append(ctx.reply_token)


_ask = _undone(ask, callback=True, reply=Hold, reply_within=86_400)
_LINES = ref(Batch).lines


def lines(count: int) -> dict[str, Any]:
    """Return an input, or a group, with this many lines of about 120 bytes."""
    return {"lines": [{"number": number, "note": "x" * 100} for number in range(count)]}


def _runner(traffic: Traffic, *steps: Any) -> LocalRunner:
    return LocalRunner(Saga("loops", input=Batch, key="id", steps=[*steps, last]), interceptors=[traffic])


def _completed(given: dict[str, Any], *steps: Any) -> Traffic:
    with _runner(traffic := Traffic(), *steps) as runner:
        assert (run := runner.run(given)).status == "completed", run
    return traffic


def one_field(count: int) -> Traffic:
    """Run a step that is bound to one field of the input."""
    return _completed(lines(count), for_each(_LINES, tag.using(label=ref(Batch).id), distributed=True))


def outer_field(count: int) -> Traffic:
    """Run a step in an inner loop that is bound to one field of the outer loop's item."""
    inner = for_each(ref(Group).lines, tag.using(label=ref(Group).name))
    return _completed({"groups": [lines(count // 2)] * 2}, for_each(ref(Batch).groups, inner))


def earlier_results(count: int) -> Traffic:
    """Run a second loop that takes the results of the first."""
    return _completed(lines(count), for_each(_LINES, hold), for_each(_LINES, confirm))


def late_replies(count: int, seconds_between: float = 5) -> Traffic:
    """Cancel a loop of callbacks, and then answer every one of them."""
    _tokens.clear()
    with _runner(traffic := Traffic(), for_each(_LINES, _ask, distributed=True, max_concurrency=count)) as runner:
        runner.start(lines(count))
        runner.advance(60)
        runner.client.cancel("batch")
        runner.advance(600)
        for token in _tokens:
            assert runner.client.reply(token, {"number": 1}) == "late"
            runner.advance(seconds_between)
        run = runner.finish("batch")
        assert (run.status, len(run.compensated), run.owed) == ("compensated", 2 * count, []), run
    return traffic


def signals(count: int) -> Traffic:
    """Send a signal for each item of a loop that receives one."""
    with _runner(traffic := Traffic(), for_each(_LINES, receive(Hold, within=86_400), max_concurrency=2)) as runner:
        runner.start(lines(count))
        for number in range(count):
            runner.advance(1)
            assert runner.client.signal("batch", Hold(number=number)) == "accepted"
        assert (run := runner.finish("batch")).status == "completed", run
    return traffic


def _growth() -> Table:
    table = Table(["For each item", "Items", "Read units", "KB from S3", "Items", "Read units", "KB from S3"])
    for name, case, count in (
        ("A step takes one field of the input", one_field, 200),
        ("A step takes one field of the outer item", outer_field, 200),
        ("A second loop takes `list[T]`", earlier_results, 100),
        ("A late reply to a cancelled loop", late_replies, 40),
        ("A signal to a loop of `receive`", signals, 50),
    ):
        cells: list[float] = []
        for items in (count, 10 * count):
            traffic = case(items)
            cells += [items, traffic.usage.read_units / items, traffic.s3_bytes / KB / items]
        table.add(name, *cells)
    return table


def rollback(count: int) -> Traffic:
    """Fail after three steps with 7 KB results for each item, get stuck with all of them owed, and resume."""
    body = [bulky.using(name=name) for name in ("first", "second", "third")]
    with _runner(traffic := Traffic(True), for_each(_LINES, *body, distributed=True, max_concurrency=40)) as runner:
        run = runner.run(lines(count), fail={"last": OSError(), "undo_last": [OSError()]})
        assert (run.status, len(run.dead_letters)) == ("stuck", 1), run
        runner.client.resume("batch")
        run = runner.finish("batch")
        assert (run.status, len(run.compensated)) == ("compensated", 3 * count + 1), run
    return traffic


def _rollbacks(*counts: int) -> Table:
    table = Table(
        ["Items", "Read units an item", "Most records in one read", "Longest invocation, s", "Longest scan, s"]
    )
    for count in counts:
        traffic = rollback(count)
        table.add(
            count, traffic.usage.read_units / count, traffic.largest_read, traffic.longest_call, traffic.longest_scan
        )
    return table


def claims(count: int, max_concurrency: int) -> Traffic:
    """Run one small step for each item."""
    return _completed(lines(count), for_each(_LINES, hold, distributed=True, max_concurrency=max_concurrency))


def _rates() -> Table:
    headings = ["Claims that check the header", "Most that check one item", "Write units an item", "Items a second"]
    table = Table(["Items", "At once", *headings])
    for count, at_once in ((200, 10), (200, 200), (2_000, 2_000)):
        traffic = claims(count, at_once)
        units, busiest = traffic.usage.write_units / count, max(traffic.checks.values())
        # Transactions that share an item pass one at a time, and take twice as long as other requests.
        in_turn = 1000 / (2 * Prices.load().assumptions.request_ms) * count / busiest
        table.add(count, at_once, traffic.checks[HEADER], busiest, units, min(WRITE_UNITS / units, in_turn))
    return table


def _nested() -> Table:
    table = Table(["Groups", "Lines in all", "Ending", "Steps begun"])
    loop = for_each(ref(Batch).groups, for_each(ref(Group).lines, hold))
    for groups in ([100, *[1] * 49], [2] * 299 + [12], [20] * 299 + [120]):
        with _runner(Traffic(), loop) as runner:
            run = runner.run({"groups": list(map(lines, groups))})
            table.add(
                len(groups),
                sum(groups),
                run.failure.error if run.failure else run.status,
                len(run.steps),
            )
    return table


def measure() -> list[Table]:
    return [_growth(), _rollbacks(100, 1_000), _rates(), _nested()]


if __name__ == "__main__":
    print(_rollbacks(25_000))
