"""Crashes and errors between the effects of one function: in memory, in SQLite, with boto3 and over HTTP."""

import cProfile
import functools
import sqlite3
import sys
import threading
import urllib.request
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from stepsaga import Context, Rejected
from stepsaga.local.effects.watcher import EffectWatcher
from stepsaga.testing import LocalRunner, faults
from support.one_step import ORDER, Order, causes, inside, saga_of, sweep


class Provider:
    """A fake whose calls have two effects each, and are atomic all the same."""

    def __init__(self):
        self.charges, self.total = {}, 0

    def charge(self, key, cents):
        if key not in self.charges:
            self.charges[key] = cents
            self.total += cents

    def void(self, key):
        self.total -= self.charges.get(key, 0)
        self.charges[key] = 0


def points_of(function):
    watcher = EffectWatcher(functools.partial(function, Context(idempotency_key="k")))
    watcher.run()
    return set(watcher.points)


@pytest.fixture
def shop():
    provider, rows = Provider(), {}

    def setup():
        provider.__init__()
        rows.clear()

    def undo(ctx: Context) -> None:
        provider.void(ctx.idempotency_key)
        rows.pop(ctx.idempotency_key, None)

    # The rows are left out, as a table of keys would be.
    return provider, rows, undo, {"setup": setup, "observe": lambda: provider.total}


def test_a_row_that_is_taken_for_proof_of_the_charge(shop):
    provider, rows, undo, hooks = shop

    def bill(ctx: Context) -> None:
        if ctx.idempotency_key in rows:
            return
        rows[ctx.idempotency_key] = "billed"
        provider.charge(ctx.idempotency_key, 30)

    assert causes(sweep(bill, undo, **hooks)) == {"wrong-effect": "CrashInside(1) at act"}
    for given in ("CrashInside(1) at act", {"act": [faults.CrashInside(1)]}):
        hooks["setup"]()
        assert LocalRunner(saga_of(bill, undo)).run(ORDER, fail=given).status == "completed"
        assert (len(rows), provider.total) == (1, 0)


def test_effects_that_can_each_be_repeated_pass_and_have_one_point_between_them(shop):
    provider, rows, undo, hooks = shop

    def bill(order: Order, ctx: Context) -> Order:
        key = ctx.idempotency_key.lower()
        rows[key] = "billed"
        cents = max(order.cents, 1)
        ctx.publish({"cents": cents}, type="Billed")
        provider.charge(key, cents)
        return Order(id=order.id)

    report = sweep(bill, undo, **hooks)
    assert causes(report) == {}
    assert inside(report) == {"CrashInside(1) at act", "FailInside(1) at act", "CrashInside(1) at undo act"}


def test_a_call_into_a_fake_is_atomic(shop):
    provider, _, _, hooks = shop

    def bill(ctx: Context) -> None:
        provider.charge(ctx.idempotency_key, 30)

    def undo(ctx: Context) -> None:
        provider.void(ctx.idempotency_key)

    report = sweep(bill, undo, **hooks)
    assert (causes(report), inside(report)) == ({}, set())


def test_a_compensation_that_forgets_before_it_refunds_or_misses_half_an_action(shop):
    provider, rows, _, hooks = shop

    def bill(ctx: Context) -> None:
        provider.charge(ctx.idempotency_key, 30)
        rows[ctx.idempotency_key] = "billed"

    def undo(ctx: Context) -> None:
        if rows.pop(ctx.idempotency_key, None):
            provider.void(ctx.idempotency_key)

    failing = {result.id for result in sweep(bill, undo, **hooks).results if result.violation}
    assert {"FailInside(1) at act", "Reject at last + CrashInside(1) at undo act"} <= failing


def test_the_statements_of_a_decorator_and_of_what_it_wraps_both_count(shop):
    provider, rows, undo, hooks = shop

    def once(function):
        @functools.wraps(function)
        def wrapper(ctx):
            if ctx.idempotency_key not in rows:
                rows[ctx.idempotency_key] = "seen"
                function(ctx)

        return wrapper

    @once
    def bill(ctx: Context) -> None:
        [provider.charge(ctx.key_for(part), 15) for part in ("goods", "postage")]

    failing = {result.id for result in sweep(bill, undo, **hooks).results if result.violation}
    assert {"CrashInside(1) at act", "CrashInside(2) at act"} <= failing


@pytest.mark.parametrize(
    ("body", "points"),
    [
        ("rows['a'] = 1; rows['b'] = 2", 1),
        ("rows.setdefault('a', 0); rows['a'] += 1; del rows['a']", 2),
        ("if rows.pop('a', 1): provider.total += 1", 1),
        ("for n in range(3): provider.charge(n, 1)", 2),
        ("rows['a'], provider.total = 1, 2", 0),
        ("provider.total += rows.pop('a', 0)", 0),
        ("rows['a'] = provider.charge('a', 1)", 0),
        ("total = sum(rows.values()); rows['a'] = total; len(rows)", 0),
    ],
)
def test_points_lie_between_statements_whatever_the_lines_and_without_the_source(shop, body, points):
    names = {"provider": shop[0], "rows": shop[1]}
    exec(f"def bill():\n    {body}", names)
    watcher = EffectWatcher(names["bill"])
    watcher.run()
    assert len(watcher.points) == points


def test_a_long_loop_has_few_points(shop):
    _, rows, undo, hooks = shop

    def bill() -> None:
        for number in range(500):
            rows[number] = "billed"

    assert len({name for name in inside(sweep(bill, undo, **hooks)) if name.endswith(" at act")}) == 16


def test_an_error_that_is_swallowed_or_taken_for_a_rejection(shop):
    provider, _, undo, hooks = shop

    def bill(ctx: Context) -> None:
        provider.charge(ctx.idempotency_key, 30)

    def rejects(ctx: Context) -> None:
        try:
            provider.charge(ctx.idempotency_key, 30)
        except TimeoutError:
            raise Rejected("no answer") from None

    def swallows(ctx: Context) -> None:
        with suppress(Exception):
            provider.void(ctx.idempotency_key)

    assert causes(sweep(rejects, undo, **hooks)) == {"rejected-with-effect": "ErrorAfterCall(1) at act"}
    assert causes(sweep(bill, swallows, **hooks)) == {"not-restored": "Reject at last + ErrorBeforeCall(1) at undo act"}


def test_a_crash_cannot_be_caught_and_leaves_no_lock_held(shop):
    provider, rows, undo, hooks = shop
    held, within = threading.Lock(), threading.Lock()

    def bill(ctx: Context) -> None:
        assert held.acquire(timeout=1)
        with within, suppress(BaseException):
            rows[ctx.idempotency_key] = "billed"
            provider.charge(ctx.idempotency_key, 30)
        held.release()

    run = LocalRunner(saga_of(bill, undo)).run(ORDER, fail="CrashInside(1) at act")
    assert [attempt.outcome for attempt in run.attempts if attempt.step == "act"] == ["failed", "done"]

    def unguarded(ctx: Context) -> None:
        assert held.acquire(timeout=1)
        rows[ctx.idempotency_key] = "billed"
        provider.charge(ctx.idempotency_key, 30)
        held.release()

    assert causes(sweep(unguarded, undo, **hooks)) == {}
    assert (held.locked(), within.locked()) == (False, False)


@pytest.mark.parametrize("setup_commits", [True, False])
@pytest.mark.parametrize("commits_twice", [True, False])
def test_a_transaction_is_whole_or_absent_and_two_are_not(setup_commits, commits_twice):
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript("create table seen(key primary key); create table account(cents);")
        db.execute("insert into account values (0)")
        provider = Provider()

        def setup():
            provider.__init__()
            db.execute("delete from seen")
            db.execute("update account set cents = 100")
            if setup_commits:
                db.commit()

        def debit(ctx: Context) -> None:
            if db.execute("insert or ignore into seen values (?)", [ctx.idempotency_key]).rowcount:
                if commits_twice:
                    db.commit()
                db.cursor().execute("update account set cents = cents - 30")
                provider.charge(ctx.idempotency_key, 30)
            db.commit()

        def credit(ctx: Context) -> None:
            provider.void(ctx.idempotency_key)
            with db:
                if db.execute("delete from seen where key = ?", [ctx.idempotency_key]).rowcount:
                    db.execute("update account set cents = cents + 30")

        def observe():
            return db.execute("select cents from account").fetchone()[0], provider.total

        report = sweep(debit, credit, setup=setup, observe=observe)
    assert "CrashInside(1) at act" in inside(report)
    assert causes(report).get("wrong-effect") == ("CrashInside(1) at act" if commits_twice else None)
    assert commits_twice or causes(report) == {}


def test_a_crash_frees_the_database_file(tmp_path):
    provider, file = Provider(), tmp_path / "shop.db"
    with closing(sqlite3.connect(file)) as db:
        db.execute("create table seen(key primary key)")

    def debit(ctx: Context) -> None:
        db = sqlite3.connect(file, timeout=0)
        db.execute("insert into seen values (?)", [ctx.idempotency_key])
        provider.charge(ctx.idempotency_key, 30)
        db.commit()
        db.close()

    run = LocalRunner(saga_of(debit, lambda: None)).run(ORDER, fail="CrashInside(1) at act")
    assert (run.status, [each.step for each in run.attempts]) == ("completed", ["act", "act", "last"])


@pytest.fixture
def server():
    received = set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.add(self.path) if self.path[1] != "-" else received.discard("/" + self.path[2:])
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        thread = threading.Thread(target=http.serve_forever, args=(0.01,))
        thread.start()
        yield f"http://127.0.0.1:{http.server_port}/", received
        http.shutdown()
        thread.join()


@pytest.mark.parametrize("client", ["urllib", "requests"])
def test_http_calls_have_points_around_them_even_in_a_helper(server, client):
    url, received = server
    sent = set()
    if client == "requests":
        session = pytest.importorskip("requests").Session()
        session.trust_env = False
        post = session.post
    else:
        post = functools.partial(urllib.request.build_opener(urllib.request.ProxyHandler({})).open, data=b"")

    def send_once(key):
        if key not in sent:
            sent.add(key)
            post(url + key).close()

    def marks_first(ctx: Context) -> None:
        send_once(ctx.idempotency_key)

    def rejects(ctx: Context) -> None:
        try:
            post(url + ctx.idempotency_key).close()
        except OSError:
            raise Rejected("no answer") from None

    def correct(ctx: Context) -> None:
        post(url + ctx.idempotency_key).close()

    def undo(ctx: Context) -> None:
        post(f"{url}-{ctx.idempotency_key}").close()

    hooks = {"setup": lambda: (received.clear(), sent.clear()), "observe": lambda: len(received)}
    assert points_of(marks_first) == {("gap", 1)}
    assert points_of(rejects) == {("before call", 1), ("after call", 2)}
    assert points_of(correct) == set()
    assert causes(sweep(marks_first, undo, **hooks, only="CrashInside(1) at act")).keys() == {"wrong-effect"}
    assert causes(sweep(rejects, undo, **hooks, only="ErrorAfterCall(2) at act")).keys() == {"rejected-with-effect"}
    assert causes(sweep(rejects, undo, **hooks, only="ErrorBeforeCall(1) at act")) == {}


def test_boto3_calls_that_write_have_points_around_them():
    boto3, moto = pytest.importorskip("boto3"), pytest.importorskip("moto")
    with moto.mock_aws():
        s3 = boto3.client("s3", region_name="us-east-1")
        s3.create_bucket(Bucket="shop")

        def names():
            return [each["Key"] for each in s3.list_objects_v2(Bucket="shop").get("Contents", [])]

        def store(key):
            if f"{key}.marker" not in names():
                s3.put_object(Bucket="shop", Key=f"{key}.marker")
                s3.head_bucket(Bucket="shop")
                s3.put_object(Bucket="shop", Key=f"{key}.invoice")

        def bill(ctx: Context) -> None:
            store(ctx.idempotency_key)

        def clear() -> None:
            with suppress(s3.exceptions.ClientError):
                for name in names():
                    s3.delete_object(Bucket="shop", Key=name)

        assert points_of(bill) == {("gap", 1)}
        hooks = {"setup": clear, "observe": lambda: len(names())}
        assert causes(sweep(bill, clear, **hooks, only="CrashInside(1) at act")).keys() == {"wrong-effect"}
        assert causes(sweep(bill, clear, **hooks, only="CrashInside(2) at act")) == {}
        swallowed = sweep(bill, clear, **hooks, only="Reject at last + ErrorBeforeCall(2) at undo act")
        assert causes(swallowed).keys() == {"not-restored"}


def test_a_tracer_and_a_profiler_see_the_function_and_stay_in_place(shop):
    provider, rows, undo, _ = shop
    events = []

    def bill(ctx: Context) -> None:
        rows[ctx.idempotency_key] = "billed"
        rows["last"] = ctx.run
        provider.charge(ctx.idempotency_key, 30)

    def tracer(frame, event, _):
        if frame.f_code is bill.__code__:
            events.append(frame.f_lineno - frame.f_code.co_firstlineno if event == "line" else event)
            return tracer
        return None

    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        with cProfile.Profile():
            profiler = sys.getprofile()
            LocalRunner(saga_of(bill, undo)).run(ORDER, fail="CrashInside(1) at act")
            assert (sys.gettrace(), sys.getprofile()) == (tracer, profiler)
    finally:
        sys.settrace(before)
    assert events == ["call", 1, 2, "return", "call", 1, 2, 3, "return"]
