"""What an existing Lambda's replies and errors mean, and the guarantees that it shares with a participant."""

from datetime import timedelta
from typing import Any

import pytest

from stepsaga import Context, External, Retry, SagaError, Step, TryLater, attempt, parallel, pivot, ref
from stepsaga.pictures import timeline
from stepsaga.testing import Interceptor, TaskError, check, faults
from stepsaga.testing.interceptors import Unavailable, WriteItems
from support.hotel import DIRECT, Hotel, book
from support.tally import ORDER, Declined, Order, Receipt, runner, saga

BOTH_WAYS = pytest.mark.parametrize("way", [{}, DIRECT], ids=["invoked", "direct"])
ROOM = {"of": "room"}
LATER = {"stepsaga": "try_later", "after": 600}


class Ask:
    """Renders as a CDK task that waits for its token does."""

    def to_state_json(self):
        arguments = {"QueueUrl": "q", "MessageBody": "{% $states.context.Task.Token %}"}
        resource = "arn:aws:states:::sqs:sendMessage.waitForTaskToken"
        return {"Type": "Task", "QueryLanguage": "JSONata", "Resource": resource, "Arguments": arguments}


def test_270_steps_with_compensations_compile_and_run():
    steps = [
        book(f"book_{n}", action=External(f"book_{n}"), compensation=External(f"cancel_{n}"), rejects=["SoldOut"])
        for n in range(270)
    ]
    run = runner(*steps, stubs={step.name: lambda _: ROOM for step in steps}).run(ORDER)
    assert (run.status, run.transitions) == ("completed", 270)


@BOTH_WAYS
@pytest.mark.parametrize(
    ("options", "status", "log"),
    [
        ({}, 399, ["reserve"]),
        ({}, "OK", ["reserve"]),
        ({}, 400, ["reserve", "cancel"]),
        ({}, "503", ["reserve", "cancel"]),
        ({"failed_when": False}, 500, ["reserve"]),
        ({"failed_when": ref(dict).statusCode >= 500}, 404, ["reserve"]),
        ({"rejected_when": {"statusCode": 409}}, 500, ["reserve", "cancel"]),
    ],
)
def test_an_error_status_is_a_failure_unless_failed_when_says_otherwise(way, options, status, log):
    hotel = Hotel({**ROOM, "statusCode": status})
    run = runner(book(**options, **way), stubs=hotel.stubs).run(ORDER)
    assert (hotel.log, run.status) == (log, "compensated" if "cancel" in log else "completed")


@BOTH_WAYS
def test_an_error_status_fails_a_compensation_too(shop, way):
    hotel = Hotel(cancel=[{"statusCode": 500}] * 2)
    step = book(compensation_retry=Retry(attempts=2), **way)
    run = runner(step, shop.step("b"), stubs=hotel.stubs).run(ORDER, fail={"b": Declined()})
    assert (run.status, str(run.stuck_on)) == ("stuck", 'book: Failed: {"statusCode":500}')


@BOTH_WAYS
@pytest.mark.parametrize(
    "error",
    [
        "DynamoDB.RequestLimitExceeded",
        "DynamoDB.RequestLimitExceededException",
        "SNS.ThrottledException",
        "Sqs.RequestThrottledException",
        "Lambda.EC2ThrottledException",
        "S3.SlowDownException",
    ],
)
def test_every_throttle_that_botocore_knows_is_repeated(way, error):
    hotel = Hotel(*[TaskError(error)] * 4)
    assert runner(book(retry=Retry(attempts=1), **way), stubs=hotel.stubs).run(ORDER).status == "completed"


@BOTH_WAYS
@pytest.mark.parametrize(
    ("options", "errors", "calls", "undone"),
    [
        ({}, ["Flaky", "Flaky"], 3, False),
        ({}, ["Flaky"] * 3, 3, True),
        ({}, ["Flaky", "Other"], 2, True),
        ({}, ["Runtime.ExitError"], 1, True),
        ({}, ["Flaky", "Lambda.TooManyRequestsException"], 3, False),
        ({"idempotent": True}, ["Other"], 1, True),
        ({"idempotent": True}, ["Runtime.ExitError"], 2, False),
        ({"rejects": ["Flaky"]}, ["Flaky"], 2, False),
        ({"rejects": ["Flaky"]}, ["Flaky"] * 3, 3, False),
    ],
)
def test_retry_repeats_the_errors_that_it_names(way, options, errors, calls, undone):
    hotel = Hotel(*map(TaskError, errors))
    runner(book(retry=Retry(attempts=3, on=["Flaky"]), **options, **way), stubs=hotel.stubs).run(ORDER)
    assert hotel.log == ["reserve"] * calls + ["cancel"] * undone


@pytest.mark.parametrize(("error", "calls"), [(ConnectionResetError(), 2), (KeyError(), 1)])
def test_a_participants_retry_takes_names_too(shop, error, calls):
    run = runner(shop.step("a", retry=Retry(on="OSError"))).run(ORDER, fail={"a": [error]})
    assert sum(each.role == "action" for each in run.attempts) == calls


@BOTH_WAYS
@pytest.mark.parametrize(
    ("options", "reply"),
    [
        ({"nothing_to_undo": "NotFound"}, TaskError("NotFound")),
        ({"nothing_to_undo_when": {"statusCode": 404}}, {"statusCode": 404}),
    ],
)
def test_a_compensation_may_find_nothing_to_undo(shop, way, options, reply):
    hotel = Hotel(cancel=[reply])
    run = runner(book(**options, **way), shop.step("b"), stubs=hotel.stubs).run(ORDER, fail={"b": Declined()})
    assert (run.status, run.compensated, hotel.log) == ("compensated", ["book"], ["reserve", "cancel"])


@BOTH_WAYS
@pytest.mark.parametrize(("failing", "log"), [("book", []), ("b", ["reserve", "cancel"])])
def test_a_compensation_that_needs_a_result_is_skipped_without_one(shop, way, failing, log):
    hotel = Hotel()
    local = runner(book(compensation_needs_result=True, **way), shop.step("b"), stubs=hotel.stubs)
    run = local.run(ORDER, fail={failing: OSError()})
    assert (run.status, hotel.log) == ("compensated", log)
    for seen in run, local.client.status("o-1"):
        shown = timeline(seen)
        assert ("book" in seen.compensated, "compensated by cancel" in shown) == (bool(log), bool(log))
        assert ("undo skipped" in shown, "unknown" in shown) == (not log, False)


@BOTH_WAYS
def test_a_reply_of_null_is_a_result_to_compensate(shop, way):
    hotel = Hotel(None)
    local = runner(book(compensation_needs_result=True, returns=Any, **way), shop.step("b"), stubs=hotel.stubs)
    local.run(ORDER, fail={"b": Declined()})
    assert hotel.log == ["reserve", "cancel"]


def test_a_deploy_can_add_and_remove_a_stubbed_step(shop):
    hotel, first = Hotel(), shop.step("a")
    local = runner(first)
    local.deploy(saga(first, book()), stubs=hotel.stubs)
    local.run(ORDER)
    local.deploy(saga(first))
    assert (local.run({"id": "o-2"}).status, hotel.log) == ("completed", ["reserve"])
    with pytest.raises(SagaError, match="no external step 'cancel'"):
        local.deploy(saga(first), stubs=hotel.stubs)


@pytest.mark.parametrize(
    ("found", "log", "result"),
    [({"of": "suite"}, ["reserve", "find"], "suite"), (None, ["reserve", "find", "reserve"], "room")],
)
@pytest.mark.parametrize("fault", [faults.CrashAfterEffect(), faults.CallerDies()], ids=["function", "caller"])
def test_a_probe_looks_before_the_action_is_repeated(fault, found, log, result):
    hotel = Hotel(find=[found])
    step = book(probe=External("find"), payload={"key": ref(Context).idempotency_key})
    run = runner(pivot(step), stubs=hotel.stubs).run(ORDER, fail={"book": [fault]})
    assert (run.status, run.results["book"].of, hotel.log) == ("completed", result, log)
    assert {payload["key"] for _, payload in hotel.calls} == {run.steps[0].idempotency_key}


@pytest.mark.parametrize(("found", "calls"), [(True, 1), (False, 2)])
def test_a_probe_may_say_yes_or_no_for_a_step_without_a_result(found, calls):
    hotel = Hotel(OSError(), find=[found])
    run = runner(book(probe=External("find"), returns=None), stubs=hotel.stubs).run(ORDER)
    assert (run.status, hotel.log.count("reserve")) == ("completed", calls)


@pytest.mark.parametrize("answer", [TaskError("SoldOut"), {"statusCode": 404}, {}])
def test_a_probe_that_gives_no_clear_answer_allows_no_repeat(answer):
    hotel = Hotel(OSError(), find=[answer] * 2)
    run = runner(book(probe=External("find"), rejects=["SoldOut"]), stubs=hotel.stubs).run(ORDER)
    assert (run.failure.error, hotel.log.count("reserve"), hotel.log[-1]) == ("ProbeFailed", 1, "cancel")


@pytest.mark.parametrize(("voids_key", "status"), [(False, "stuck"), (True, "compensated")])
def test_only_a_probe_that_voids_the_key_lets_a_pivot_be_rejected_later(voids_key, status):
    hotel = Hotel(OSError(), TaskError("SoldOut"), find=[None])
    step = book(probe=External("find"), probe_voids_key=voids_key, rejects=["SoldOut"])
    assert runner(pivot(step), stubs=hotel.stubs).run(ORDER).status == status


def asking(**options):
    payload = {**ref(Order), "token": ref(Context).reply_token}
    return book(**{"returns": None, "payload": payload, "callback": True, "reply_within": 3600, **options})


def ask(hotel, *steps, **options):
    local = runner(asking(returns=Receipt, **options), *steps, stubs=hotel.stubs)
    local.start(ORDER)
    local.advance(1)
    return local, hotel.calls[0][1]["token"]


def test_a_callback_ends_with_the_reply_to_its_token():
    hotel = Hotel({"queued": True})
    local, token = ask(hotel)
    local.client.reply(token, {"of": "suite"})
    assert local.finish("o-1").results["book"] == Receipt(of="suite")


def test_a_callback_that_succeeds_too_late_is_compensated_with_that_result():
    hotel = Hotel()
    local, token = ask(hotel, compensation_payload=ref(Receipt))
    assert local.finish("o-1").failure.error == "ReplyTimeout"
    local.client.reply(token, {"of": "suite"})
    assert (local.finish("o-1").status, hotel.calls[1:]) == (
        "compensated",
        [("cancel", None), ("cancel", {"of": "suite"})],
    )


def test_after_the_pivot_a_resume_takes_a_late_success_as_the_result():
    hotel = Hotel()
    local = runner(pivot(asking(returns=Receipt)), stubs=hotel.stubs)
    assert local.run(ORDER).stuck_on.error == "ReplyTimeout"
    local.client.reply(hotel.calls[0][1]["token"], {"of": "suite"})
    local.client.resume("o-1")
    run = local.finish("o-1")
    assert (run.status, run.results["book"].of, hotel.log) == ("completed", "suite", ["reserve"])


def test_a_callback_can_remind_through_an_existing_lambda():
    hotel = Hotel(find=[None])
    nudge = Step("nudge", action=External("find"), payload=ref(Context).reply_token)
    local, token = ask(hotel, reminders={timedelta(minutes=5): nudge})
    local.finish("o-1")
    assert hotel.calls[1] == ("find", token)


@pytest.mark.parametrize(("later", "pause"), [(LATER, 600), (TryLater(after=600), 600), (TaskError("TryLater"), 60)])
def test_a_function_can_ask_to_be_called_later_which_spends_no_attempt(later, pause):
    hotel = Hotel(*[later] * 5)
    run = runner(book(), stubs=hotel.stubs).run(ORDER)
    assert (run.status, hotel.log) == ("completed", ["reserve"] * 6)
    assert run.attempts[-1].started - run.attempts[0].started == pytest.approx(5 * pause, abs=10)
    assert [each.outcome for each in run.attempts[:5]] == ["postponed"] * 5


def test_one_that_asks_for_too_long_is_given_up_and_compensated():
    hotel = Hotel(*[LATER] * 9, cancel=[LATER])
    run = runner(book(give_up_after=1000), stubs=hotel.stubs).run(ORDER)
    assert (run.failure.error, hotel.log) == ("GaveUp", ["reserve", "reserve", "cancel", "cancel"])


@pytest.mark.parametrize(("way", "reply"), [(DIRECT, LATER), ({}, {**LATER, "after": "soon"})])
def test_such_a_reply_is_never_taken_for_a_result(way, reply):
    run = runner(book(returns=dict, **way), stubs=Hotel(reply).stubs).run(ORDER)
    assert (run.status, run.failure.error) == ("compensated", "InvalidResult")


@pytest.mark.search
@pytest.mark.parametrize(
    "step",
    [
        book(compensation_needs_result=True),
        asking(),
        pivot(asking(returns=Receipt)),
        [book(action=Ask(), timeout=86_400), book("b", **DIRECT)],
        book(retry=Retry(on="Flaky"), **DIRECT),
    ],
)
def test_pairs_of_faults_keep_the_promises(step):
    report = check(saga(step), ORDER, stubs=Hotel().stubs, depth=2, budget=150)
    assert not report.violations, report


def test_a_compensation_waits_for_a_function_whose_caller_died():
    hotel = Hotel()
    run = runner(book(timeout=300), stubs=hotel.stubs).run(ORDER, fail={"book": faults.CallerDies()})
    assert (run.status, hotel.log) == ("compensated", ["reserve", "cancel"])


class Outage(Interceptor):
    """The table is out of reach for a minute, from when the outcome of a call is first written."""

    until = None

    def store(self, request, proceed):
        if isinstance(request, WriteItems) and request.attempt:
            self.until = self.until or self.runner.clock.now + 60
            if self.runner.clock.now < self.until:
                raise Unavailable
        return proceed(request)


def test_a_reply_outlasts_an_outage_of_the_table():
    hotel = Hotel()
    local = runner(pivot(book()), stubs=hotel.stubs)
    local.intercept(Outage())
    assert (local.run(ORDER).status, hotel.log) == ("completed", ["reserve"])


@pytest.mark.parametrize("fault", ["LostReply", "Late", "JustLate"])
@pytest.mark.parametrize("state", ["Begin book", "Begin b"])
@pytest.mark.parametrize("express", [False, True])
def test_a_direct_call_whose_claim_was_not_heard_is_still_made_once(fault, state, express):
    hotel = Hotel()
    local = runner(book(**DIRECT), pivot(book("b", **DIRECT)), stubs=hotel.stubs, express=express)
    run = local.run(ORDER, fail=f"{fault} at state {state}")
    assert (run.status, hotel.log, run.unfired) == ("completed", ["reserve", "reserve"], [])


@pytest.mark.parametrize("before", [0, 1])
def test_the_twin_of_an_express_execution_does_not_take_its_claim_for_its_own(shop, before):
    calls = []
    stubs = {"reserve": lambda _: calls.append(local.clock.sleep(20)) or ROOM}
    local = runner(*shop.steps("a"[:before]), book(**DIRECT), stubs=stubs, express=True)
    assert (local.run(ORDER, fail="StartTwice at StartExecution").status, len(calls)) == ("completed", 1)


def with_token(worker, *others):
    undone = []
    step = book(action=Ask(), timeout=timedelta(days=2), compensation_payload=ref(Receipt))
    steps = parallel(step, *others) if others else step
    local = runner(steps, stubs={"book": lambda _: worker(local), "cancel": undone.append})
    return local, undone


def slow(local):
    local.clock.sleep(3600)
    return ROOM


def test_a_token_that_nobody_answers_times_out_under_step_functions_name():
    local, _ = with_token(lambda _: ROOM)
    run = local.run(ORDER, fail={"book": faults.Timeout()})
    assert (run.failure.error, run.attempts[0].error_text) == ("States.Timeout", "States.Timeout")


@pytest.mark.parametrize("cause", ["stop", "sibling"])
def test_a_rollback_does_not_wait_for_the_answer_to_a_token(shop, cause):
    local, _ = with_token(slow, shop.step("b"))
    began = local.clock.now
    local.start(ORDER, fail={"b": faults.Late()} if cause == "stop" else {"b": OSError()})
    local.advance(10)
    if cause == "stop":
        local.trace("o-1").executions[0].stop()
    run = local.finish("o-1")
    undo = next(each for each in run.attempts if (each.step, each.role) == ("book", "compensation"))
    assert (run.status, undo.started - began < 300) == ("compensated", True)


def test_an_answer_that_comes_after_a_cancel_is_compensated_again():
    local, undone = with_token(slow)
    local.start(ORDER)
    local.advance(10)
    local.client.cancel("o-1")
    assert (local.finish("o-1").status, undone) == ("compensated", [None, ROOM])


def test_a_second_execution_leaves_a_token_to_the_one_that_sent_it():
    local, undone = with_token(slow)
    assert (local.run(ORDER, fail="SecondExecution at state book").status, undone) == ("completed", [])


def test_an_attempt_sees_the_same_timeout_in_both_ways(shop):
    for way in ({"timeout": 20}, {"timeout": 900}):
        step = attempt(book(**way), on={"States.Timeout": shop.step(f"other{way['timeout']}")})
        local = runner(step, stubs={"reserve": lambda _: local.clock.sleep(901), "cancel": str})  # noqa: B023
        assert local.run(ORDER).status == "completed"
    assert shop.log == ["other20", "other900"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retry": Retry(attempts=4)}, "if that is safe add idempotent=True"),
        ({"retry": Retry(on=["States.ALL"])}, "if that is safe add idempotent=True"),
        ({"retry": Retry(on=[7])}, "an exception class or an error's name"),
        ({"nothing_to_undo": [KeyError]}, "nothing_to_undo takes error names as text"),
        ({"compensation": None, "no_undo": "x", "nothing_to_undo": "Gone"}, "has no compensation"),
        ({"compensation_needs_result": True, "returns": None}, "never has a result"),
        ({"probe_voids_key": True}, "no probe"),
        ({"probe": print}, "cannot call"),
        ({"probe": Ask()}, "its probe is a CDK task"),
        ({"probe": External("find"), "timeout": 900}, "timeout=840 or less"),
        ({"probe": External("find"), "action": Ask()}, "must be a Lambda function"),
        ({"reply_within": 5}, "add callback=True"),
        ({"callback": True}, "needs reply_within="),
        ({"callback": True, "reply_within": 5}, r"put ref\(Context\).reply_token in its payload"),
        ({"callback": True, "reply_within": 5, "reply": int}, "keep one"),
        ({"callback": True, "reply_within": 5, "probe": External("find")}, "cannot have a probe"),
        ({"callback": True, "reply_within": 5, "rejected_when": {"of": "no"}}, "and not the reply"),
        ({"callback": True, "reply_within": 5, "failed_when": {"of": "no"}}, "and not the reply"),
        ({"payload": ref(Context).reply_token}, "only a callback step has a reply token"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(SagaError, match=message):
        runner(book(**options))
