"""The pytest plugin: a test marked `check_saga` becomes one test for each scenario of a sweep.

pytest imports this at every start, so the sweep itself is imported only once such a test is collected.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from stepsaga.check.checking import Scenario

_MARK = "check_saga"
_ARGUMENT = "scenario"


def pytest_addoption(parser: pytest.Parser) -> None:
    explanation = "how many faults at a time each check_saga test tries, in place of its own depth"
    parser.getgroup("stepsaga").addoption("--saga-depth", type=int, metavar="N", help=explanation)


def pytest_configure(config: pytest.Config) -> None:
    line = f"{_MARK}(saga, input, **options): one test for each scenario of stepsaga.testing.check"
    config.addinivalue_line("markers", line)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    mark = metafunc.definition.get_closest_marker(_MARK)
    if mark is None:
        return
    from stepsaga.check.checking import Sweep
    from stepsaga.errors import SagaError

    options = dict(mark.kwargs)
    if (depth := metafunc.config.getoption("saga_depth")) is not None:
        options["depth"] = depth
    if _ARGUMENT not in metafunc.fixturenames:
        pytest.fail(f"{metafunc.function.__name__} is marked {_MARK}, so it must take `{_ARGUMENT}`", pytrace=False)
    try:
        scenarios = list(Sweep(vars(metafunc.module), *mark.args, **options))
    except SagaError as error:
        raise pytest.fail.Exception(f"{metafunc.function.__name__}: {error}", pytrace=False) from None
    metafunc.parametrize(_ARGUMENT, scenarios, ids=[scenario.id for scenario in scenarios])


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> None:
    """Judge the scenario before the test's own body, which can then be empty."""
    if pyfuncitem.get_closest_marker(_MARK):
        scenario: Scenario = pyfuncitem.funcargs[_ARGUMENT]  # type: ignore[assignment]
        if violation := scenario.result.violation:
            pytest.fail(str(violation), pytrace=False)
