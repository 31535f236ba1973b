"""The doctor's template and definitions, judged by the independent checkers."""

import json

from cfnlint.api import ManualArgs, lint

from stepsaga.doctor.definition import definition
from stepsaga.doctor.template import template
from support.validators import findings_for


def test_cfn_lint_finds_nothing():
    text = json.dumps(template("stepsaga-doctor-0a1b2c3d", logs=True))
    assert [str(match) for match in lint(text, config=ManualArgs(regions=["us-east-1"]))] == []


def test_the_definitions_are_valid():
    findings = findings_for(
        {
            str(express): definition("arn:aws:lambda:eu-west-1:123456789012:function:doctor", express=express)
            for express in (False, True)
        }
    )
    assert [(f["structure"], f["syntax"], f["diagnostics"]) for f in findings.values()] == [("", [], [])] * 2
