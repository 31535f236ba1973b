from collections import Counter
from datetime import timedelta

import pytest

from stepsaga import Retry, pivot, wait
from stepsaga.local import faults
from stepsaga.protocol.store import Unavailable, Write
from stepsaga.runtime import watchdog
from support.tally import ORDER, Declined, runner


def without_status_events(local):
    local.world.on_end = lambda run, execution: None
    return local


@pytest.mark.parametrize("events", [True, False])
@pytest.mark.parametrize(
    ("stopped", "status", "log"), [("a", "compensated", ["a", "-a"]), ("b", "completed", list("abc"))]
)
def test_a_stop_goes_back_before_the_pivot_and_forward_from_it_on(shop, events, stopped, status, log):
    local = runner(shop.step("a"), pivot(shop.step("b")), shop.step("c"))
    run = (local if events else without_status_events(local)).run(ORDER, fail={stopped: faults.Stop()})
    assert (run.status, shop.log) == (status, log)
    assert ((run.ended_at - run.started_at).total_seconds() < 60) == events


def test_a_stopped_run_that_began_without_a_client_is_found_by_its_input(shop):
    local = runner(shop.step("a"), wait(600))
    execution = local.world.start_directly("o-1", "console", ORDER)
    local.advance(1)
    execution.stop()
    local.advance(5)
    assert local.client.status("o-1").status == "compensated"


def test_stopping_a_duplicate_does_not_cancel_the_run(shop):
    local = runner(shop.step("a"), wait(600))
    local.start(ORDER)
    duplicate = local.world.start_directly("o-1", "duplicate", ORDER)
    local.advance(60)
    duplicate.stop()
    assert local.finish("o-1").status == "completed"


def test_a_deadline_goes_back_before_the_pivot(shop):
    run = runner(shop.step("a"), wait(timedelta(days=1)), shop.step("b"), deadline=timedelta(hours=1)).run(ORDER)
    assert (run.failure.error, shop.log) == ("Saga.DeadlineExceeded", ["a", "-a"])
    assert run.ended_at - run.started_at < timedelta(minutes=62)


def test_no_step_begins_after_the_deadline(shop):
    runner(shop.step("a"), wait(10), shop.step("b"), deadline=5).run(ORDER)
    assert shop.log == ["a", "-a"]


def test_a_deadline_means_nothing_after_the_pivot(shop):
    run = runner(pivot(shop.step("a")), wait(7200), shop.step("b"), deadline=60).run(ORDER)
    assert (run.status, len(run.executions)) == ("completed", 1)


def test_a_healthy_long_run_is_left_alone_and_seldom_asked_about(shop):
    local, asked = runner(shop.step("a"), wait(timedelta(days=3)), shop.step("b")), []
    status = local.world.execution_status
    local.world.execution_status = lambda name: asked.append(name) or status(name)
    run = local.run(ORDER)
    assert (run.status, len(run.executions)) == ("completed", 1)
    assert 72 <= len(asked) < 100


def test_a_poison_run_is_given_up_as_stuck(shop):
    local = runner(pivot(shop.step("a")), shop.step("b"))
    local.world.on_state = lambda run, execution, state: state == "b" and execution.stop()
    run = local.run(ORDER)
    assert (run.stuck_on.error, len(run.executions)) == ("Saga.NoProgress", 4)
    assert [owed.step for owed in run.dead_letters[0].owed] == ["b"]


def test_what_outlives_an_express_execution_is_finished_by_a_standard_one(shop):
    retry = Retry(attempts=3, interval=200, jitter=False)
    run = runner(shop.step("a"), shop.step("b", retry=retry), express=True).run(ORDER, fail={"b": [OSError()] * 2})
    assert ([e.status for e in run.executions], shop.log) == (["TIMED_OUT", "SUCCEEDED"], ["a", "b"])


def test_a_letter_is_sent_again_until_it_is_noted(shop):
    local = runner(*shop.steps("ab"))
    send, until = local.world.send_letter, local.world.clock.now + 86_400

    def flaky(queue, body):
        if local.world.clock.now < until:
            raise Unavailable("SQS is down")
        send(queue, body)

    local.world.send_letter = flaky
    run = local.run(ORDER, fail={"b": Declined(), "undo_a": OSError()})
    assert (run.status, len(run.dead_letters)) == ("stuck", 1)


class Counting:
    def __init__(self, store):
        self.store, self.counts = store, Counter()

    def __getattr__(self, name):
        def counted(*arguments, **options):
            result = getattr(self.store, name)(*arguments, **options)
            self.counts[name] += 1
            self.counts["items"] += len(result or ())
            return result

        return counted


def _overdue(local, count):
    """Runs whose executions never started."""
    local.world.start = lambda *_: None
    for n in range(count):
        local.client.start({"id": f"lost-{n}"})
    local.world.clock.now += 121


def test_the_work_grows_with_overdue_runs_and_not_with_the_table(shop):
    step, work = shop.step("a"), []
    for table in (1_000, 10_000):
        local = runner(step)
        local.run(ORDER)
        closed = local.world.memory.partitions["shop#run#o-1"]["header"]
        for n in range(table):
            # Half are closed, and half are open and not yet due.
            place = {"listed": f"shop#open#{n % 8}", "due": 2**50} if n % 2 else {}
            local.world.memory.write(f"shop#run#{n}", [Write("header", None, {**closed, "run": str(n), **place})])
        _overdue(local, 20)
        local.world.store, local.world.sleep = Counting(local.world.store), lambda seconds: None
        assert watchdog.sweep(local.world, until=local.world.now() + 60_000) == 20
        work.append(local.world.store.counts)
    assert work[0] == work[1]


def test_a_backlog_is_paged_through_within_the_throttle(shop):
    local, asked = runner(shop.step("a")), []
    _overdue(local, 1_000)
    del local.world.start
    status = local.world.execution_status
    local.world.execution_status = lambda name: asked.append(int(local.world.clock.now)) or status(name)
    local.world.run()
    assert len(shop.log) == 1_000
    assert max(Counter(asked).values()) <= 6


def test_a_sweep_that_runs_out_of_time_has_seen_to_the_longest_overdue(shop):
    local, started = runner(shop.step("a")), []
    local.world.start = lambda *_: None
    for n in range(400):
        local.client.start({"id": str(n)})
        local.world.clock.now += 1
    local.world.clock.now += 120
    local.world.start = lambda target, name, input: started.append(int(input["run"]))
    local.world.sleep = lambda seconds: setattr(local.world.clock, "now", local.world.clock.now + seconds)
    watchdog.sweep(local.world, until=local.world.now() + 10_000)
    assert (len(started), min(started), max(started) < 100) == (50, 0, True)


def test_one_broken_run_does_not_keep_the_others_waiting(shop):
    local = runner(shop.step("a"))
    _overdue(local, 5)
    local.world.memory.partitions["shop#run#lost-2"]["header"]["format"] = 99
    started, local.world.sleep = [], lambda seconds: None
    local.world.start = lambda target, name, input: started.append(input["run"])
    with pytest.raises(Exception, match="1 of 5 overdue runs"):
        watchdog.sweep(local.world, until=local.world.now() + 60_000)
    assert len(started) == 4
