import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any

import pytest
from pydantic import BaseModel, Field, SecretStr, field_validator

from stepsaga import InvalidInput, Participant, Saga, end, pivot, ref, when
from stepsaga.client import SagaClient
from stepsaga.testing import LocalRunner, TaskError
from support.interceptors import hooks
from support.tally import ORDER, Declined, Order, Receipt, lines, runner


class Exact(BaseModel):
    id: int
    amount: Decimal
    at: datetime
    title: str = Field("", alias="Title")


def echo(annotation, seen, participant=None, name="echo"):
    def action(value):
        seen.append(value)
        return value

    action.__annotations__ = {"value": annotation, "return": annotation}
    return (participant or Participant(name)).step(action, name=name, read_only=True)


EXACT = Exact(
    id=2**70 + 1,
    amount=Decimal("12345678901234567890.10"),
    at=datetime(2027, 1, 2, 3, 4, 5, 6, timezone(timedelta(hours=2))),
    Title="{% $states.input %} ${Table}",
)


def test_values_arrive_unchanged():
    seen = []
    step = echo(Exact, seen)
    described = Saga("s", input=Exact, key="id", output=ref("b"), steps=[step, step.using(name="b", value=ref(step))])
    run = LocalRunner(described).run(EXACT)
    assert seen == [EXACT, EXACT]
    assert (run.key, str(run.output.amount), run.output) == (str(2**70 + 1), "12345678901234567890.10", EXACT)


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        (ref(Exact).id == 2**70 + 1, True),
        (ref(Exact).id > 2**70, True),
        (ref(Exact).amount == Decimal("12345678901234567890.1"), True),
        (ref(Exact).amount > Decimal("12345678901234567890.09"), True),
        (ref(Exact).amount < 9, False),
        (ref(Exact).amount < ref(Exact).id, True),
        (ref(Exact).at == EXACT.at.astimezone(UTC), True),
        (ref(Exact).at > datetime(2027, 1, 2, 2, tzinfo=UTC), False),
        (ref(Exact).title == "{% $states.input %} ${Table}", True),
        ((ref(Exact).id > 1) & ~(ref(Exact).title == ""), True),
        ((ref(Exact).id < 1) | (ref(Exact).title != EXACT.title), False),
    ],
)
def test_conditions_compare_exactly(condition, holds):
    described = Saga("s", input=Exact, steps=[echo(Exact, []), when(condition, end("yes"), otherwise=end("no"))])
    assert LocalRunner(described).run(EXACT).outcome == ("yes" if holds else "no")


@pytest.mark.parametrize("key", ["", " ", "a#run#b", "Ünï/cödé 🧾\n\x00", "{% $error() %}", "k" * 100_000])
def test_any_text_is_a_business_key(shop, key):
    local = runner(*shop.steps("ab"))
    assert local.run({"id": key}, fail={"b": Declined(key)}).status == "compensated"
    assert local.run({"id": key + "x"}).status == "completed"
    assert local.client.status(key).input.id == key


def test_a_constant_or_an_outcome_is_never_an_expression():
    seen, text = [], '{% "x" %} ${Control}'
    run = runner(echo(str, seen).using(value=text), end(text)).run(ORDER)
    assert (seen, run.outcome) == ([text], text)


@pytest.mark.parametrize(
    ("given", "field"), [({"id": 7}, "id"), ({"id": "o", "lines": [{}]}, "lines.0.sku"), ([], "value")]
)
def test_input_that_does_not_fit_is_refused_before_any_effect(shop, given, field):
    local = runner(shop.step("a"))
    with pytest.raises(InvalidInput, match=field):
        local.run(given)
    execution = local.start_execution(given, key="o", name="direct")
    local.advance(3_600)
    assert (execution.error, shop.log, local.dump()["items"]) == ("Saga.InvalidInput", [], {})
    assert field in execution.cause


@pytest.mark.parametrize("on_failure", ["hold", "continue"])
@pytest.mark.parametrize(("given", "error"), [({"id": 7}, "Saga.InvalidInput"), (lines(1), "Saga.KeyConflict")])
def test_a_refusal_is_not_retried_when_a_later_state_is_the_first_to_see_the_input(shop, on_failure, given, error):
    local, reached = runner(shop.step("a"), shop.step("b"), on_compensation_failure=on_failure), []
    local.run(ORDER)

    def throttle_the_first_state(invocation, proceed):
        if invocation.state == "a":
            raise TaskError("Lambda.TooManyRequestsException", "Rate Exceeded.")
        reached.append(invocation.state)
        return proceed(invocation)

    local.intercept(hooks(deliver=throttle_the_first_state))
    execution = local.start_execution(given, key="o-1", name="direct")
    local.advance(86_400)
    assert (execution.error, shop.log, local.client.status("o-1").status) == (error, ["a", "b"], "completed")
    assert len(reached) == len(set(reached)) > 1


def test_a_direct_start_refuses_an_integer_that_may_have_been_rounded():
    local = LocalRunner(Saga("s", input=Exact, steps=[echo(Exact, [])]))
    execution = local.start_execution({**EXACT.model_dump(mode="json"), "id": 2**60 + 1}, key="direct", name="direct")
    local.advance(3_600)
    assert "may round id" in execution.cause


class Picky(BaseModel):
    id: str

    @field_validator("id")
    @classmethod
    def _not_test(cls, value):
        if value == "test":
            raise ValueError("is reserved")
        return value


@pytest.mark.parametrize("forward_only", [False, True])
def test_input_that_passes_only_the_schema_ends_compensated_with_no_effect(shop, forward_only):
    local = runner(shop.step("a"), input=Picky, forward_only=forward_only)
    untyped = SagaClient(local.client.backend)
    with pytest.raises(InvalidInput, match=r"data\.id must be string"):
        untyped.start({"id": 7})
    run = untyped.start({"id": "test"}, wait=True)
    assert (run.status, run.failure.error, shop.log) == ("compensated", "InvalidInput", [])
    assert "is reserved" in run.failure.cause


class InCents(BaseModel):
    amount: int

    @field_validator("amount")
    @classmethod
    def _from_euros(cls, value):
        return value * 100


def test_a_validator_that_would_change_a_value_at_every_step_is_refused():
    with pytest.raises(InvalidInput, match="make it idempotent"):
        LocalRunner(Saga("s", input=InCents, steps=[echo(InCents, [])])).run({"amount": 5})


@dataclass
class Weighed:
    kilos: float


@pytest.mark.parametrize(
    ("annotation", "result", "cause"),
    [
        (Receipt, {"of": 7}, "of: Input should be a valid string"),
        (Receipt, None, "does not fit Receipt"),
        (Receipt, Receipt.model_construct(), "of: Field required"),
        (Weighed, Weighed(float("nan")), "kilos"),
        (InCents, InCents(amount=5), "make it idempotent"),
        (Any, object(), "Unable to serialize"),
        (dict, {"password": SecretStr("s")}, "asterisks"),
        (str, "\ud800", "does not fit str"),
        pytest.param(str, "x" * (16 * 2**20), "the limit is 16,777,216", id="too large"),
    ],
)
def test_a_result_that_cannot_be_stored_fails_the_step_and_is_compensated(shop, annotation, result, cause):
    def action():
        return result

    action.__annotations__ = {"return": annotation}
    step = shop.participant.step(action)
    step.compensation(lambda: None)
    run = runner(shop.step("a"), step).run(ORDER)
    assert (run.compensated, run.failure.error, run.steps[1].attempts) == (["action", "a"], "InvalidResult", 1)
    assert cause in run.failure.cause


def test_an_error_with_any_message_is_recorded(shop):
    run = runner(shop.step("a")).run(ORDER, fail={"a": OSError("\ud800" + "é" * 500_000)})
    assert (run.status, run.failure.cause[:3]) == ("compensated", "?éé")


def test_inputs_and_results_of_several_megabytes_go_by_reference(shop):
    seen, order = [], Order(id="o-1", lines=[{"sku": "é" * 2_500_000}])
    first = echo(Order, seen, shop.participant)
    local = runner(first, first.using(name="again", value=ref(first)), output=ref("again"))
    run = local.run(order)
    assert (seen, run.output) == ([order, order], order)
    assert max(len(json.dumps(item)) for item in local.stored_items("o-1").values()) < 1_000


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("size", [10, 1_000, 4_000, 20_000, 100_000])
def test_an_input_of_any_size_reaches_a_recovery_whole(shop, size, direct):
    seen, order = [], Order(id="o-1", lines=[{"sku": "x" * size}])
    local = runner(pivot(shop.step("a")), echo(Order, seen))
    if direct:
        local.start_execution(order.model_dump(mode="json"), key="o-1", name="direct")
    else:
        local.start(order)
    (first,) = local.trace("o-1").executions
    first.on_state = lambda execution, state: state == "echo" and execution.stop()
    run = local.finish("o-1")
    assert (seen, run.input, len(run.executions)) == ([order], order, 2)


def test_an_input_past_the_limit_is_refused(shop):
    with pytest.raises(InvalidInput, match="too large"):
        runner(shop.step("a")).run({"id": "o-1", "lines": [{"sku": "x" * 2**24}]})


def test_many_results_do_not_overflow_the_execution(shop):
    seen = []
    step = echo(str, seen, shop.participant)
    steps = [step.using(name="s0", value="é" * 3_900)]
    steps += [step.using(name=f"s{n}", value=ref(f"s{n // 2}")) for n in range(1, 120)]
    assert runner(*steps).run(ORDER).transitions == 120
    assert set(seen) == {"é" * 3_900}


def test_journal_payloads_keep_data_out_of_the_execution_the_letter_and_the_log(shop):
    history = []

    def recording(invocation, proceed):
        history.append(invocation.arguments)
        try:
            history.append(reply := proceed(invocation))
        except Exception as error:
            history.append(error.cause)
            raise
        return reply

    order = {"id": "o-1", "lines": [{"sku": "CLASSIFIED"}]}
    fail = {"b": Declined("CLASSIFIED"), "undo_a": OSError("CLASSIFIED")}
    local = runner(echo(Order, []), *shop.steps("ab"), payloads="journal")
    local.intercept(hooks(deliver=recording))
    run = local.run(order, fail=fail)
    assert history
    assert run.failure.cause == "CLASSIFIED"
    shown = [history, run.executions[0].input, run.executions[0].cause, run.dead_letters, run.logs, run.events]
    assert "CLASSIFIED" not in repr(shown)
    assert run.dead_letters[0].owed[0].result is None
