"""The examples' definitions, judged by amazon-states-language-service, the validator of AWS's editor plugins."""

import copy

import pytest

from stepsaga.compiler import compile_saga
from support.examples import EXAMPLES
from support.validators import findings_for

pytestmark = pytest.mark.xdist_group("examples")

# Each is put into the first Task of a real definition, beside words that the objection must have.
MISTAKES = {
    "a Next that leads nowhere": ({"Next": "Nowhere"}, "Nowhere"),
    "an unknown field": ({"Timeout": 5}, "Timeout"),
    "a Catch that leads nowhere": ({"Catch": [{"ErrorEquals": ["States.ALL"], "Next": "Elsewhere"}]}, "Elsewhere"),
}


@pytest.fixture(scope="module")
def findings():
    definitions = {example.name: example.machine.compiled.definition for example in EXAMPLES}
    definitions["express"] = compile_saga(EXAMPLES[0].saga, express=True).definition
    for name, (fields, _) in MISTAKES.items():
        broken = definitions[name] = copy.deepcopy(definitions["express"])
        next(state for state in broken["States"].values() if state["Type"] == "Task").update(fields)
    return findings_for(definitions)


@pytest.mark.parametrize("name", [*(example.name for example in EXAMPLES), "express"])
def test_the_language_service_finds_nothing(findings, name):
    assert findings[name]["diagnostics"] == []


@pytest.mark.parametrize("name", MISTAKES)
def test_the_language_service_objects_to_a_mistake(findings, name):
    assert MISTAKES[name][1] in "\n".join(findings[name]["diagnostics"])
