import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import jsonatapy
import pytest
from asl_builders import World, machine, step, task
from hypothesis import given
from hypothesis import strategies as st

from stepsaga.asl import Simulator, TaskError, evaluate


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("$n / 2", 2),
        ("null", None),
        ("''", ""),
        ("$hash('abc', 'MD5')", "900150983cd24fb0d6963f7d28e17f72"),
        ("$range(3, 1, -1)", [3, 2, 1]),
        ("$exists($partition([], 2))", False),
        ("$random(1) = $random(1)", True),
        ("$now('[Y]')", "2027"),
        ("$rows[a > 1 and b].{'x': a}", {"x": 2}),
        ("$rows^(>a).(a * 2)", [4, 2]),
        ("$contains('a??b $$', /a\\?+b/)", True),
    ],
)
def test_values(expression, value):
    result = evaluate(expression, {"n": 4, "rows": [{"a": 1}, {"a": 2, "b": True}]})
    assert (result, type(result)) == (value, type(value))


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("$missing", "returned nothing"),
        ("1 + 'a'", "threw an error"),
        ("$parse('{')", "threw an error"),
        ("$hash('a', 'CRC')", "SHA-256"),
        ("function($x){$x}", "unsupported result type"),
        ("$eval('1')", "does not support"),
        ("($f := function($n){$n = 0 ? 0 : 1 + $f($n - 1)}; $f(200))", "threw an error"),
    ],
)
def test_errors(expression, message):
    with pytest.raises(TaskError, match=message) as raised:
        evaluate(expression, {})
    assert raised.value.error == "States.QueryEvaluationError"


JSON = st.recursive(
    st.sampled_from([None, True, 0, 2.0, 1.5, 2**60 + 1, -(2**60) - 1, "", "x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
)


@given(JSON, st.lists(st.sampled_from("ab"), max_size=3), st.sampled_from(["{}", "[{}, $states.input.b.a]"]))
def test_direct_look_ups_and_trimmed_bindings_agree_with_the_library(input, keys, form):
    text = form.format(".".join(["$states.input", *keys]))
    expected = jsonatapy.compile(text).evaluate_json_or_none(None, {"states": {"input": input}})
    execution = Simulator(machine(A=step(Output=f"{{% {text} %}}"))).run(input)
    assert (None if execution.error else json.dumps(execution.output, separators=(",", ":"))) == expected


def test_context_object():
    definition = machine(W={"Type": "Wait", "Seconds": 1}, A=step(Output="{% $states.context %}"))
    assert Simulator(definition, name="shop").run({"a": 1}).output == {
        "Execution": {
            "Id": "arn:aws:states:us-east-1:123456789012:execution:shop:execution",
            "Input": {"a": 1},
            "Name": "execution",
            "RoleArn": "arn:aws:iam::123456789012:role/shop",
            "StartTime": "2027-01-15T08:00:00.000Z",
            "RedriveCount": 0,
        },
        "State": {"Name": "A", "EnteredTime": "2027-01-15T08:00:01.000Z", "RetryCount": 0},
        "StateMachine": {"Id": "arn:aws:states:us-east-1:123456789012:stateMachine:shop", "Name": "shop"},
    }


def test_time_is_virtual_and_chance_repeats_on_any_os_thread():
    output = step(Output="{% [$now(), $millis(), $uuid(), $uuid(), $random()] %}")
    definition = machine(W={"Type": "Wait", "Seconds": 2}, A=output)
    now, millis, first, second, chance = result = World(definition).run().output
    assert (now, millis, uuid.UUID(first).version) == ("1970-01-01T00:00:02.000Z", 2000, 4)
    assert first != second
    assert 0 <= chance < 1
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: World(definition).run().output).result() == result


def test_assign_and_output_see_the_values_from_before_the_state():
    swap = step(Assign={"a": "{% $b %}", "b": "{% $a %}"}, Output="{% $a %}")
    definition = machine(A=step(Assign={"a": 1, "b": 2}), B=swap, C=step(Output="{% [$states.input, $a, $b] %}"))
    assert World(definition).run().output == [1, 2, 1]


@pytest.mark.parametrize("data", ["{% 1 + 1 %}", "\ud800"])
def test_awkward_data_passes_through_untouched(data):
    definition = machine(A=task(Arguments={"v": "{% $states.input.v %}"}, Output="{% $states.result.v %}"))
    assert World(definition, {"v": data}).run().output == data


def test_answers_and_callers_cannot_change_what_the_machine_holds():
    kept = []

    def answer(state, resource, arguments):
        kept.append("changed")
        arguments["literal"].append(state)
        arguments["input"].append(state)
        return kept

    arguments = {"literal": [], "input": "{% $states.context.Execution.Input %}"}
    first = task(Arguments=arguments, Assign={"first": "{% $states.result %}"})
    last = task(Arguments=arguments, Output=[[], "{% $first %}", "{% $states.context.Execution.Input %}"])
    simulator = Simulator(machine(A=first, B=last), answer)
    simulator.run([]).output[0].append("changed")
    kept.clear()
    assert simulator.run([]).output == [[], ["changed"], []]
    assert arguments["literal"] == []
