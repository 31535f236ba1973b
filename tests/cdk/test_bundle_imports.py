"""A synth refuses a bundle that lacks something which a step imports, and only then."""

import importlib
import sys
from textwrap import dedent, indent

import pytest
from aws_cdk import App, Stack, assertions, aws_lambda

from stepsaga import Saga
from stepsaga.cdk import Bundle, SagaMachine
from stepsaga.cdk.handler_imports import modules_for
from support.bundles import project, scratch_cache, wheel, write  # noqa: F401

# `click` and `rich` can be imported here, and are in no bundle unless it requires them.
HELPERS = """
    def paint():
        import rich
    def decorate():
        paint()
    def plain(): ...
"""


@pytest.fixture
def code(tmp_path, monkeypatch):
    """Return a function that writes and imports a package with one step. It returns the step."""

    def code(top="", body="...", **modules):
        for name, text in {"__init__": "", "helpers": HELPERS, "local": "", **modules}.items():
            write(tmp_path / f"code/market/{name}.py", text)
        step = "@Participant('market').step(read_only=True)\ndef sell(order: dict) -> None:"
        lines = ["from stepsaga import Participant", dedent(top), step, indent(dedent(body), "    ")]
        write(tmp_path / "code/market/steps.py", "\n".join(lines))
        monkeypatch.syspath_prepend(tmp_path / "code")
        return importlib.import_module("market.steps").sell

    yield code
    for name in [name for name in sys.modules if name.partition(".")[0] in ("market", "rates")]:
        del sys.modules[name]


@pytest.fixture
def missing(code, tmp_path):
    def missing(*texts, options=None, **modules):
        step = code(*texts, **modules)
        bundle = Bundle(tmp_path / "code", exclude=["local.py"], **options or {})
        return [str(it.problem) for it in bundle.imports.missing(modules_for([step], {}, bundle))[0]]

    return missing


@pytest.mark.parametrize(
    ("top", "body", "expected"),
    [
        ("import click", "...", "steps.py:2: market.steps imports 'click', which the bundle does not hold; add click"),
        ("from click.core import Group", "...", "imports 'click'"),
        ("class A:\n    import click", "...", "imports 'click'"),
        ("try:\n    import click\nexcept KeyError:\n    pass", "...", "imports 'click'"),
        ("try:\n    import click\nexcept ImportError:\n    raise SystemExit", "...", "imports 'click'"),
        (
            "from . import local",
            "...",
            "imports 'market.local', which the bundle does not hold; take it out of exclude=",
        ),
        ("", "from market import local", "imports 'market.local'"),
        ("", "import market.misspelled", "imports 'market.misspelled'"),
        ("import stepsaga.testing", "...", "imports 'stepsaga.testing', which the bundle does not hold; it is a tool"),
        ("from stepsaga import testing", "...", "imports 'stepsaga.testing'"),
        ("import aws_cdk", "...", "imports 'aws_cdk', which the bundle does not hold; it is a tool"),
        ("", "import absent", "steps.py:5: market.steps imports 'absent'"),
        ("", "if order['large']:\n    import click", "imports 'click'"),
        ("from .helpers import decorate", "decorate()", "helpers.py:3: market.helpers imports 'rich'"),
        ("import market.helpers as h", "h.paint()", "market.helpers imports 'rich'"),
        ("", "from market import helpers\nhelpers.paint()", "market.helpers imports 'rich'"),
        ("from market.helpers import paint\npaint()", "...", "market.helpers imports 'rich'"),
    ],
)
def test_an_import_that_would_fail_is_found(missing, top, body, expected):
    [problem] = missing(top, body)
    assert expected in problem


def test_imports_that_would_not_fail_are_accepted(missing):
    top = """
        import contextlib, os.path, sys, typing
        import boto3, botocore.exceptions, dateutil.parser, jmespath, urllib3
        import pydantic.fields, pydantic_core._pydantic_core, typing_extensions
        from six.moves import range
        from stepsaga import Context, Rejected
        from stepsaga.client import SagaClient
        from market import VERSION, Local
        from market.helpers import *
        from market.helpers import paint, plain
        from market.plugins import one
        if typing.TYPE_CHECKING:
            import click
        if sys.platform == "win32":
            import click
        if __name__ == "__main__":
            import click
        try:
            import click
        except (KeyError, ModuleNotFoundError):
            click = None
        with contextlib.suppress(ImportError):
            import click
        def only_for_the_app():
            import aws_cdk
        def debug():
            if not os.environ.get("DEBUG"):
                return
            import click
    """
    body = """
        plain()
        debug()
        try:
            paint()
        except Exception:
            pass
        if os.environ.get("LOCAL"):
            from market import local
    """
    assert missing(top, body, __init__="VERSION = Local = 1", **{"plugins/one": "from .. import helpers"}) == []


@pytest.mark.parametrize(("runtime", "absent"), [("PYTHON_3_12", ["annotationlib"]), ("PYTHON_3_14", ["cgi"])])
def test_the_standard_library_is_the_runtimes(missing, runtime, absent):
    problems = missing(
        "", "import annotationlib, cgi, tomllib", options={"runtime": getattr(aws_lambda.Runtime, runtime)}
    )
    assert [problem.split("'")[1] for problem in problems] == absent
    assert "the standard library of Python 3.1" in problems[0]


def test_a_local_library_is_followed_and_a_wheel_is_trusted(missing, tmp_path):
    rates = project(tmp_path / "rates", "rates", source="import click")
    taxes = wheel(tmp_path, "taxes", source="import rich")
    [problem] = missing("", "import rates, taxes", options={"requirements": [str(rates), str(taxes)]})
    assert problem.startswith("rates/__init__.py:1: rates imports 'click'")


def deployed(step, bundle, **context):
    stack = Stack(App(context=context), "Market")
    return stack, SagaMachine(stack, "Saga", saga=Saga("market", input=dict, steps=[step]), bundle=bundle)


def warnings_of(stack):
    found = assertions.Annotations.from_stack(stack).find_warning("*", assertions.Match.string_like_regexp("imports"))
    return [it.entry.data for it in found]


def test_the_synth_fails_unless_a_layer_may_have_the_module(code, tmp_path):
    step = code("import click")
    stack, machine = deployed(step, Bundle(tmp_path / "code"))
    with pytest.raises(RuntimeError, match=r"Participant-market.*steps.py:2: market.steps imports 'click'.*add click"):
        stack.node.root.synth()

    stack, machine = deployed(step, Bundle(tmp_path / "code"))
    arn = "arn:aws:lambda:us-east-1:123456789012:layer:tools:1"
    machine.function("market").add_layers(aws_lambda.LayerVersion.from_layer_version_arn(stack, "Tools", arn))
    [warning] = warnings_of(stack)
    assert "If a layer has it, give Bundle provided=['click']" in warning

    assert warnings_of(deployed(step, Bundle(tmp_path / "code", provided=["click"]))[0]) == []
    assert warnings_of(deployed(step, Bundle(tmp_path / "code"), **{"aws:cdk:bundling-stacks": []})[0]) == []


def test_code_that_extends_its_path_gets_only_a_warning(code, tmp_path):
    step = code("import sys", "sys.path.append('/var/task/vendor')\nimport vendored")
    [warning] = warnings_of(deployed(step, Bundle(tmp_path / "code"))[0])
    assert "imports 'vendored'" in warning
