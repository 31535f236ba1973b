"""Moving a stuck run to another version of its saga."""

from datetime import timedelta
from uuid import uuid4

import pytest
from pydantic import BaseModel, Field, create_model

from stepsaga import (
    Context,
    External,
    Participant,
    Refused,
    ReplyTimeout,
    Retry,
    Saga,
    SagaError,
    Step,
    attempt,
    end,
    for_each,
    parallel,
    pivot,
    ref,
    wait,
    when,
)
from stepsaga.testing import LocalRunner, faults
from support.tally import ORDER, Declined, Line, Order, Receipt, Shop, lines, runner, saga

BIG = ref(Order).total > 1
GOING_BACK = {"z": Declined(), "undo_b": OSError()}


class Closed(Declined):
    pass


def stuck(steps, fail=None, input=ORDER):
    """A run that is stuck, by default going forward on its step z."""
    local = runner(*steps(Shop()))
    assert local.run(input, fail=fail or {"z": Declined()}).status == "stuck"
    return local


def moved(local, steps, **options):
    """The run once it has finished on a new version, and that version's calls."""
    shop = Shop()
    local.deploy(saga(*steps(shop), **options))
    assert local.client.obstacles_to_move("o-1") == []
    local.client.resume("o-1", code="latest")
    return local.finish("o-1"), shop


def refusal(local, steps, **options):
    shop, before = Shop(), local.client.status("o-1")
    local.deploy(saga(*steps(shop), **options))
    with pytest.raises(Refused) as refused:
        local.client.resume("o-1", code="latest")
    after = local.finish("o-1")
    assert (after.status, after.definition, after.episode, shop.log) == ("stuck", before.definition, before.episode, [])
    return str(refused.value)


def forward(shop):
    return [shop.step("a"), pivot(shop.step("p")), shop.step("b"), shop.step("z")]


@pytest.mark.parametrize(
    ("steps", "difference"),
    [
        (lambda s: [s.step("a"), pivot(s.step("p")), s.step("b2"), s.step("z")], "add renamed_from='b'"),
        (lambda s: [s.step("a"), pivot(s.step("p2")), s.step("b"), s.step("z")], "add renamed_from='p'"),
        (lambda s: [*s.steps("apb"), pivot(s.step("z"))], "p is the run's pivot, and is no longer the pivot"),
        (lambda s: [pivot(s.step("a")), *s.steps("pbz")], "p is the run's pivot, and is no longer the pivot"),
        (lambda s: s.steps("apbz"), "no longer the pivot"),
        (lambda s: [*s.steps("ax"), pivot(s.step("p")), *s.steps("bz")], "x comes before p"),
        (lambda s: [s.step("a"), pivot(s.step("p")), *s.steps("xbz")], "x comes before b"),
        (lambda s: [s.step("a"), pivot(s.step("p")), *s.steps("zb")], "z comes before b"),
        (
            lambda s: [s.step("a"), pivot(s.step("p")), when(BIG, s.step("b")), s.step("z")],
            "b has run, and is no longer on",
        ),
        (
            lambda s: [s.step("a"), pivot(s.step("p")), for_each(ref(Order).lines, s.step("b")), s.step("z")],
            "no longer on",
        ),
    ],
)
def test_a_change_to_what_the_run_has_done_is_refused(steps, difference):
    assert difference in refusal(stuck(forward), steps)


def test_every_difference_is_listed():
    message = refusal(stuck(forward), lambda s: [s.step("a2"), pivot(s.step("p")), s.step("b2"), s.step("z")])
    assert ("renamed_from='a'" in message, "renamed_from='b'" in message) == (True, True)


def test_a_run_cannot_become_forward_only():
    assert "forward_only has changed" in refusal(stuck(forward), lambda s: s.steps("apbz"), forward_only=True)


@pytest.mark.parametrize(
    ("rest", "log"),
    [
        (lambda s: s.steps("z"), ["z"]),
        (lambda s: s.steps("xzy"), ["x", "z", "y"]),
        (lambda s: s.steps("y"), ["y"]),
        (lambda s: [attempt(s.step("z"), on={Declined: end("no")})], ["z"]),
        (lambda s: [wait(60), parallel(*s.steps("xz"))], ["x", "z"]),
    ],
)
def test_what_lies_ahead_may_change(rest, log):
    run, shop = moved(stuck(forward), lambda s: [*forward(s)[:3], *rest(s)])
    assert (run.status, sorted(shop.log)) == ("completed", sorted(log))


def test_a_step_of_unknown_outcome_cannot_be_dropped_or_change_its_kind():
    local = stuck(forward, {"z": OSError()})
    assert "z has run" in refusal(local, lambda s: forward(s)[:3])
    assert "another kind" in refusal(local, lambda s: [*forward(s)[:3], s.step("z", exactly_once=True)])
    assert "no longer on the path" in refusal(local, lambda s: [*forward(s)[:3], when(BIG, s.step("z"))])
    local.client.resolve("o-1", "z", "not_done", note="looked")
    assert moved(local, lambda s: forward(s)[:3])[0].status == "completed"


@pytest.mark.parametrize(
    ("steps", "difference"),
    [
        (lambda s: s.steps("acz"), "b has run"),
        (lambda s: s.steps("bacz"), "a ran before b, and now comes after it"),
        (lambda s: [s.step("a", no_undo="gone"), *s.steps("bcz")], "no longer has a compensation"),
        (lambda s: [s.step("a"), pivot(s.step("b")), *s.steps("cz")], "b ran before the pivot"),
    ],
)
def test_going_back_what_is_owed_must_stay_owed(steps, difference):
    assert difference in refusal(stuck(lambda s: s.steps("abcz"), GOING_BACK), steps)


@pytest.mark.parametrize("names", ["abcz", "xabcz", "ab"])
def test_going_back_other_steps_may_come_and_go(names):
    run, shop = moved(stuck(lambda s: s.steps("abcz"), GOING_BACK), lambda s: s.steps(names))
    assert (run.status, shop.log) == ("compensated", ["-b", "-a"])


def test_a_compensation_that_the_run_would_pass_over_is_refused():
    local = stuck(lambda s: [s.step("a", no_undo="not yet"), *s.steps("bz")], GOING_BACK)
    assert "a ran without a compensation" in refusal(local, lambda s: s.steps("abz"))


def diverted(on):
    return lambda s: [pivot(s.step("p")), attempt(s.step("wallet"), on=on(s)), s.step("z")]


def test_a_path_may_be_added_to_an_attempt_only_after_the_one_that_was_taken():
    local = stuck(diverted(lambda s: {Declined: s.step("card")}), {"wallet": Declined(), "z": Declined()})
    assert "add new paths last" in refusal(local, diverted(lambda s: {Closed: s.step("x"), Declined: s.step("card")}))
    run, shop = moved(local, diverted(lambda s: {Declined: s.step("card"), Closed: s.step("x")}))
    assert (run.status, shop.log) == ("completed", ["z"])


@pytest.mark.parametrize(
    ("word", "difference"),
    [
        (lambda s: when(ref(Order).total > 500, s.step("b")), "the condition is now"),
        (lambda s: when(BIG, [], otherwise=s.step("b")), "b has run"),
        (lambda s: s.step("b"), "'when b', which is no longer on its path"),
    ],
)
def test_a_decision_keeps_its_meaning(word, difference):
    local = stuck(lambda s: [pivot(s.step("p")), when(BIG, s.step("b")), s.step("z")])
    assert difference in refusal(local, lambda s: [pivot(s.step("p")), word(s), s.step("z")])


def charging(charge_type, refunded, input=Order):
    def charge():
        return charge_type(id="ch", cents=500, card={"last4": "4242"})

    def refund(result):
        refunded.append(result)

    charge.__annotations__, refund.__annotations__ = {"return": charge_type}, {"result": charge_type | None}
    step = Participant("bank").step(charge)
    step.compensation(refund)
    return saga(step, Shop().step("z"), input=input)


def charge_with(card="last4", **fields):
    return create_model("Charge", id=(str, ...), card=(create_model("Card", **{card: (str, "")}), ...), **fields)


@pytest.mark.parametrize(
    ("charge_type", "difference"),
    [
        (charge_with(amount=(int, 0)), "the field 'cents', which would be dropped"),
        (charge_with("digits", cents=(int, ...)), "the field 'card.last4'"),
        (charge_with(cents=(int, ...), currency=(str, ...)), "currency"),
        (charge_with(cents=(str, "")), "cents"),
        (charge_with(cents=(int, ...), currency=(str, "EUR")), None),
    ],
)
def test_a_stored_result_must_be_read_whole(charge_type, difference):
    local, refunded = LocalRunner(charging(charge_with(cents=(int, ...)), [])), []
    local.run(ORDER, fail={"z": Declined(), "refund": OSError()})
    local.deploy(charging(charge_type, refunded))
    if difference:
        with pytest.raises(Refused, match=f"the result of charge does not fit its new type: .*{difference}"):
            local.client.resume("o-1", code="latest")
    else:
        local.client.resume("o-1", code="latest")
        assert (local.finish("o-1").status, refunded[0].cents, refunded[0].currency) == ("compensated", 500, "EUR")


class Renamed(BaseModel):
    id: str
    amount: int = 0
    lines: list[Line] = []


def test_the_input_must_be_read_whole():
    assert "the input does not fit its new type: it has the field 'total'" in refusal(
        stuck(forward), forward, input=Renamed
    )


def test_a_loops_items_must_be_read_whole():
    batch = create_model("Batch", __base__=Order, lines=(list[create_model("Article", code=(str, ""))], []))

    def steps(model):
        return lambda s: [for_each(ref(model).lines, s.step("a")), pivot(s.step("p")), s.step("z")]

    message = refusal(stuck(steps(Order), input=lines(2)), steps(batch), input=batch)
    assert "an item of 'for_each a' does not fit its new type: it has the field 'sku'" in message


def test_a_reply_that_may_still_come_must_be_read_whole():
    local = stuck(lambda s: [pivot(s.step("p")), s.callback("z")], {"p": [None]})
    changed = lambda s: [pivot(s.step("p")), s.step("z", callback=True, reply=Line, reply_within=60)]  # noqa: E731
    assert "may still arrive, and its type no longer has the field 'of'" in refusal(local, changed)


def test_a_callback_that_a_move_has_dropped_is_still_reported_if_it_succeeds(shop):
    local = runner(pivot(shop.step("p")), shop.callback("ask"))
    local.run(ORDER)
    local.client.resolve("o-1", "ask", "not_done", note="no answer")
    assert "no longer a callback" in refusal(local, lambda s: [pivot(s.step("p")), s.step("ask")])
    local.deploy(saga(pivot(shop.step("p")), wait(600)))
    local.client.resume("o-1", code="latest")
    local.advance(60)
    assert local.client.reply(shop.token, Receipt(of="late")) == "late"
    (owed,) = local.finish("o-1").dead_letters[-1].owed
    assert (owed.step, owed.needs, owed.result) == ("ask", "compensation", {"of": "late"})
    local.client.resolve("o-1", "ask", "compensated", note="sent back")
    local.client.resume("o-1")
    assert local.finish("o-1").status == "completed"


def test_a_step_that_was_done_by_hand_stays_on_the_path():
    local = stuck(lambda s: [*forward(s), s.step("y")])
    local.client.resolve("o-1", "y", "done", note="by hand", result={"of": "hand"})
    assert "y has run" in refusal(local, lambda s: [*forward(s), when(BIG, [], otherwise=s.step("y"))])


def test_a_renamed_step_keeps_its_record_and_its_key():
    local = stuck(forward, {"z": faults.CrashAfterEffect()})
    key = local.client.status("o-1").steps[-1].idempotency_key

    def renamed(s):
        return [
            s.step("a"),
            pivot(s.step("p2", renamed_from="p")),
            s.step("b").using(name="b2", renamed_from="b"),
            s.step("z2", renamed_from="z"),
        ]

    run, shop = moved(local, renamed, output=ref("b2"))
    assert (run.status, shop.log, shop.contexts[0].idempotency_key) == ("completed", ["z2"], key)
    assert (run.output, [step.step for step in run.steps]) == (Receipt(of="b"), ["a", "p2", "b2", "z2"])
    assert run.steps[-1].idempotency_key == key


def test_a_renamed_existing_lambda_is_compensated_under_its_key():
    def steps(name, **options):
        payload = {"key": ref(Context).idempotency_key, "own": ref(Context).key_for("cancel")}
        step = Step(name, action=External("book"), compensation=External("cancel"), payload=payload, **options)
        return lambda s: [step, s.step("z")]

    sent = []
    local = runner(*steps("hotel")(Shop()), stubs={"book": sent.append, "cancel": sent.append})
    local.run(ORDER, fail={"z": Declined(), "cancel": OSError()})
    assert moved(local, steps("room", renamed_from="hotel"))[0].status == "compensated"
    assert sent == [{"key": sent[0]["key"], "own": Context(idempotency_key=sent[0]["key"]).key_for("cancel")}] * 2


def test_words_and_nested_sagas_follow_a_rename():
    def steps(step, nested, earlier):
        def described(s):
            each = s.step(step, renamed_from=earlier[:1])
            inner = Saga("inner", input=Order, steps=[when(BIG, for_each(ref(Order).lines, [each, wait(5)]))])
            given = {"id": ref(Order).id, "lines": ref(Order).lines}
            return [inner.using(name=nested, renamed_from=earlier[1:], input=given), pivot(s.step("p")), s.step("z")]

        return described

    run, shop = moved(stuck(steps("a", "n", []), input=lines(2)), steps("a2", "n2", ["a", "n"]))
    assert (run.status, shop.log, len(run.results["n2.a2"])) == ("completed", ["z"], 2)


def test_renames_add_up_and_a_reply_token_outlives_them():
    def steps(name, earlier=()):
        return lambda s: [pivot(s.step("p")), s.callback(name, renamed_from=earlier)]

    shop = Shop()
    local = runner(*steps("ask")(shop))
    local.run(ORDER)
    tokens = [moved(local, steps(name, earlier))[1].token for name, earlier in [("ask2", "ask"), ("ask3", "ask2")]]
    assert tokens == [shop.token] * 2
    assert local.client.reply(shop.token, Receipt(of="late")) == "late"
    local.client.resume("o-1")
    assert local.finish("o-1").results["ask3"] == Receipt(of="late")


def test_a_new_step_cannot_take_the_name_that_a_record_is_stored_under():
    local = stuck(forward)
    run, _ = moved(local, lambda s: [*renamed_b(s)[:3], s.callback("ask")])
    assert run.status == "stuck"
    later = lambda s: [*forward(s)[:2], s.step("b2"), s.callback("ask"), s.step("b")]  # noqa: E731
    assert "would share the record of b2" in refusal(local, later)


def renamed_b(s):
    return [s.step("a"), pivot(s.step("p")), s.step("b2", renamed_from="b"), s.step("z")]


def test_two_steps_cannot_answer_to_one_name(shop):
    with pytest.raises(SagaError, match="'b' is renamed_from 'a', a name that 'a' has too"):
        saga(shop.step("a"), shop.step("b", renamed_from="a"))


def test_a_move_can_be_taken_back():
    shop = Shop()
    local = runner(*forward(shop))
    first = local.run(ORDER, fail={"z": Declined()}).definition
    with pytest.raises(Refused, match="has not been moved"):
        local.client.resume("o-1", code="previous")
    local.deploy(saga(*renamed_b(broken := Shop())[:3], broken.callback("ask"), broken.step("z")))
    local.client.resume("o-1", code="latest")
    assert local.finish("o-1").stuck_on.error == ReplyTimeout.__name__
    with pytest.raises(Refused, match="ask has run"):
        local.client.resume("o-1", code="previous")
    local.client.resolve("o-1", "ask", "not_done", note="nobody was asked")
    local.client.resume("o-1", code="previous")
    run = local.finish("o-1")
    assert (run.status, run.definition, shop.log) == ("completed", first, ["a", "p", "b", "z"])


def test_a_move_goes_to_the_version_that_was_checked_even_if_a_deploy_follows():
    local, checked, later = stuck(forward), Shop(), Shop()
    local.deploy(saga(*forward(checked)))
    local.client.resume("o-1", code="latest")
    local.deploy(saga(*later.steps("xyz")))
    assert (local.finish("o-1").status, checked.log, later.log) == ("completed", ["z"], [])


def test_resolve_and_what_is_owed_go_by_the_runs_own_version():
    local = stuck(lambda s: [pivot(s.step("p")), s.step("z", retry=Retry(attempts=1)), s.step("y")])
    other = Participant("other").step(lambda: None, name="z", timeout=timedelta(seconds=5))
    local.deploy(saga(pivot(other), Shop().step("x")))
    assert [owed.step for owed in local.client.status("o-1").owed] == ["z", "y"]
    with pytest.raises(SagaError, match="has no step 'x'"):
        local.client.resolve("o-1", "x", "done", note="by hand")
    with pytest.raises(Refused, match="give its result too"):
        local.client.resolve("o-1", "z", "done", note="by hand")
    with pytest.raises(SagaError, match="does not fit"):
        local.client.resolve("o-1", "z", "done", note="by hand", result={"sku": "tea"})
    for step in "zy":
        local.client.resolve("o-1", step, "done", note="by hand", result={"of": "hand"})
    local.client.resume("o-1")
    assert local.finish("o-1").status == "completed"


def test_a_condition_on_a_renamed_step_is_still_the_same_condition():
    def steps(name, earlier=(), equals="a"):
        def described(s):
            first = s.step(name, renamed_from=earlier)
            return [first, pivot(s.step("p")), when(ref(first).of == equals, s.step("b")), s.step("z")]

        return described

    assert "the condition is now ref(a2).of == 'x'" in refusal(stuck(steps("a")), steps("a2", "a", "x"))
    run, shop = moved(stuck(steps("a")), steps("a2", "a"))
    assert (run.status, shop.log) == ("completed", ["z"])


def test_a_decision_that_fails_in_another_way_after_a_resume_reports_its_new_failure():
    errors = [KeyError("second"), OSError("first")]

    def is_due(order: Order) -> bool:
        raise errors[-1]

    shop = Shop()
    local = runner(pivot(shop.step("p")), when(is_due, shop.step("b")))
    assert str(local.run(ORDER).stuck_on) == "when b: OSError: first"
    errors.pop()
    local.client.resume("o-1")
    assert str(local.finish("o-1").stuck_on) == "when b: KeyError: 'second'"


@pytest.mark.parametrize(
    ("field", "word", "difference"),
    [
        ((bool, True), lambda s, model: when(ref(model).added, s.step("x")), "a ref would read as None"),
        ((str, Field(default_factory=lambda: uuid4().hex)), lambda s, model: [], "default may vary"),
        ((bool, True), lambda s, model: [], None),
        ((bool | None, None), lambda s, model: when(ref(model).added, s.step("x")), None),
    ],
)
def test_a_new_field_must_have_one_value_for_every_reader(field, word, difference):
    local, model = stuck(forward), create_model("Later", __base__=Order, added=field)

    def steps(s):
        return [*forward(s), word(s, model)]

    if difference:
        assert difference in refusal(local, steps, input=model)
    else:
        assert moved(local, steps, input=model)[0].status == "completed"


def test_a_step_that_has_run_cannot_join_an_attempt_that_the_run_has_left():
    def steps(s, is_inside):
        wallet, charge = s.steps(["wallet", "charge"])
        body, after = ([wallet, charge], []) if is_inside else ([wallet], [charge])
        return [attempt(body, on={Declined: []}), after, pivot(s.step("p")), s.step("z")]

    local = stuck(lambda s: steps(s, False), {"wallet": Declined(), "z": Declined()})
    assert "charge has run, and is now in 'attempt wallet'" in refusal(local, lambda s: steps(s, True))


def test_a_new_ending_cannot_come_before_a_step_whose_outcome_is_open():
    local = stuck(forward, {"z": OSError()})
    steps = lambda s: [*forward(s)[:3], when(BIG, [s.step("card"), end("card")]), s.step("z")]  # noqa: E731
    assert "may end the run before z" in refusal(local, steps)
    local.client.resolve("o-1", "z", "not_done", note="looked")
    assert moved(local, steps)[0].outcome == "card"


def test_a_moved_run_takes_the_new_lock_before_it_compensates():
    local, shop = stuck(lambda s: s.steps("abz"), GOING_BACK), Shop()
    local.deploy(saga(*shop.steps("ab"), wait(100), shop.step("z"), lock=ref(Order).total))
    local.start({"id": "other"})
    local.advance(10)
    local.client.resume("o-1", code="latest")
    assert (local.finish("o-1").status, shop.log) == ("compensated", ["a", "b", "z", "-b", "-a"])
