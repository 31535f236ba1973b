"""What the client, the triggers and the watchdog do when Step Functions refuses to start executions."""

import json
from types import SimpleNamespace

import pytest

from stepsaga import pivot
from stepsaga.client.intake import RETRY_AFTER
from stepsaga.runtime import trigger
from stepsaga.testing import Interceptor, faults
from stepsaga.testing.interceptors import Unavailable
from support.tally import ORDER, runner


class Throttle(Interceptor):
    """Refuses every start for some seconds."""

    def __init__(self, local, seconds):
        self.until = local.clock.now + seconds
        local.intercept(self)

    def start_execution(self, start, proceed):
        if self.runner.clock.now < self.until:
            raise Unavailable("ThrottlingException")
        return proceed(start)


@pytest.mark.parametrize("express", [False, True])
def test_a_throttled_start_says_so_and_a_repeat_starts_the_same_run(shop, express):
    local = runner(shop.step("a"), express=express)
    Throttle(local, 1)
    assert local.client.start(ORDER).delayed
    local.advance(RETRY_AFTER)
    assert not local.client.start(ORDER).delayed
    local.advance(1)
    assert (local.client.status("o-1").status, shop.log) == ("completed", ["a"])


@pytest.mark.parametrize("options", [{"wait": True}, {"retry_for": 30}])
def test_a_caller_that_has_time_waits_the_throttling_out(shop, options):
    local = runner(shop.step("a"))
    throttle = Throttle(local, 10)
    assert not local.client.start(ORDER, **options).delayed
    assert throttle.until <= local.clock.now < throttle.until + 3


def test_recoveries_that_are_throttled_do_not_count_as_stalls(shop):
    local = runner(pivot(shop.step("a")), shop.step("b"))
    local.start(ORDER, fail={"a": faults.Stop()})
    Throttle(local, 3_600)
    assert local.finish("o-1").status == "completed"


def served(monkeypatch, local):
    monkeypatch.setattr(trigger, "_client", lambda: local.client)
    return local


@pytest.mark.parametrize(("seconds", "given_back"), [(10, []), (60, ["0", "1", "2"])])
def test_a_queue_is_held_back_and_then_gets_its_messages_back(shop, monkeypatch, seconds, given_back):
    local = served(monkeypatch, runner(shop.step("a")))
    Throttle(local, seconds)
    event = {"Records": [{"messageId": str(n), "body": json.dumps({"id": str(n)})} for n in range(3)]}

    def deliver():
        ends = local.clock.now + 29
        context = SimpleNamespace(get_remaining_time_in_millis=lambda: (ends - local.clock.now) * 1000)
        answer = trigger.from_queue(event, context)
        assert local.clock.now < ends
        return [failure["itemIdentifier"] for failure in answer["batchItemFailures"]]

    assert deliver() == given_back
    assert len(local.client.list()) == (1 if given_back else 3)
    local.advance(60)
    assert deliver() == []
    local.advance(600)
    assert shop.log == ["a"] * 3


@pytest.mark.parametrize(
    ("key", "headers", "status"), [("id", {}, 503), (None, {"Idempotency-Key": "k"}, 503), (None, {}, 202)]
)
def test_an_api_asks_for_a_retry_unless_that_would_begin_a_second_run(shop, monkeypatch, key, headers, status):
    local = served(monkeypatch, runner(shop.step("a"), key=key))
    Throttle(local, 1)
    request = {"body": '{"id": "o-1"}', "headers": headers}
    answer = trigger.from_api(request, None)
    assert answer["statusCode"] == status
    if status == 503:
        local.advance(int(answer["headers"]["retry-after"]))
        assert trigger.from_api(request, None)["statusCode"] == 202
    local.advance(600)
    assert shop.log == ["a"]
