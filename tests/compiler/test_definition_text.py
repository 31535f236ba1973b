"""A definition is read in the console, so its size and its wording are tested too."""

import json
from random import Random

import pytest

from bench import sagas
from stepsaga import External, Saga, Step, TryLater, ref
from stepsaga.compiler import compile_saga
from stepsaga.compiler.states import states_in
from stepsaga.testing import LocalRunner
from support.every_word import every_word
from support.random_sagas import Built, shape_of
from support.tally import Order, Shop


def deployed(saga):
    return compile_saga(saga).text(partition="aws", note="")


def texts_in(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from texts_in(inner)


def test_the_size_of_five_steps_and_of_each_further_one():
    five, fifty = (len(deployed(sagas.line(steps))) for steps in (5, 50))
    assert five < 22_300
    assert (fifty - five) / 45 < 3_250


@pytest.mark.parametrize("seed", range(20))
def test_every_state_has_a_comment_and_nothing_is_escaped_twice(seed):
    shape, options = shape_of(Random(seed).choice)
    text = deployed(Built(shape, **options).saga)
    definition = json.loads(text)
    for name, state in states_in(definition):
        assert state["Comment"][0].isupper() and state["Comment"].endswith("."), name
    assert '\\\\"' not in text
    assert not [each for each in texts_in(definition) if each.startswith("{%") and "properties" in each]


def test_a_result_type_is_written_once_and_read_for_every_step():
    saga = every_word(Shop())
    assert deployed(saga).count('\\"title\\":\\"Receipt\\"') == 1
    steps = compile_saga(saga).deployment.outline.steps()
    assert [json.loads(step.json_schema)["title"] for step in steps] == ["Receipt"] * 7


def test_the_partition_is_set_in_resources_and_not_in_a_users_text():
    text = '"Resource":"arn:aws:states:::x'
    call = Step("call", action=External("call"), payload={"id": ref(Order).id, "text": text}, read_only=True)
    compiled = compile_saga(Saga("s", input=Order, steps=[call]))
    states = json.loads(compiled.text(partition="aws-cn", note=""))["States"]
    resources = {state["Resource"] for state in states.values() if "Resource" in state}
    assert resources == {"${Control}", "arn:aws-cn:states:::lambda:invoke"}
    assert json.dumps(text) in texts_in(states["call"])


def test_an_oversized_output_is_caught_by_name():
    """AWS's guide says that States.ALL does not catch this error, though recordings show that it can."""
    states = dict(states_in(compile_saga(every_word(Shop())).definition))
    fans = [state for state in states.values() if state["Type"] in ("Map", "Parallel")]
    assert fans and all(["States.DataLimitExceeded"] in [c["ErrorEquals"] for c in fan["Catch"]] for fan in fans)


@pytest.mark.parametrize("after", [5, 4 * 3_600])
@pytest.mark.parametrize(("steps", "express"), [(315, False), (285, True)])
def test_a_saga_near_the_size_limit_has_no_wait_states_and_can_still_try_later(steps, express, after):
    large = sagas.line(steps)
    states = compile_saga(large, express=express).definition["States"]
    assert "Wait" not in {state["Type"] for state in states.values()}
    run = LocalRunner(large, express=express).run(sagas.order(), fail={"step_1": [TryLater(after=after)]})
    first, second = (each.started for each in run.attempts if each.step == "step_1")
    assert (run.status, 0 <= second - first - after < 61) == ("completed", True)
