"""The pytest plugin: a test marked `check_saga` becomes one test for each scenario of a sweep.

pytest imports this at every start, so the sweep itself is imported only once such a test is collected.
"""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from stepsaga.check.checking import Check
    from stepsaga.check.sweep import Scenario

_MARK = "check_saga"
_ARGUMENT = "scenario"
_CHECKS = pytest.StashKey[dict[int, tuple["Check", list["Scenario"]]]]()
"""For each scenario, by its `id()`, the check that it belongs to and all of that check's scenarios."""


def pytest_addoption(parser: pytest.Parser) -> None:
    explanation = "how many faults at a time each check_saga test tries, in place of its own depth"
    parser.getgroup("stepsaga").addoption("--saga-depth", type=int, metavar="N", help=explanation)
    explanation = "fail check_saga tests on a risk, on a step that was not reached, and if nothing is observed"
    parser.getgroup("stepsaga").addoption("--saga-strict", action="store_true", help=explanation)


def pytest_configure(config: pytest.Config) -> None:
    line = f"{_MARK}(saga, input, **options): one test for each scenario of stepsaga.testing.check"
    config.addinivalue_line("markers", line)
    config.stash[_CHECKS] = {}


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    mark = metafunc.definition.get_closest_marker(_MARK)
    if mark is None:
        return
    from stepsaga.check.checking import Check
    from stepsaga.errors import SagaError

    options = dict(mark.kwargs)
    if (depth := metafunc.config.getoption("saga_depth")) is not None:
        options["depth"] = depth
    if metafunc.config.getoption("saga_strict"):
        options["strict"] = True
    if _ARGUMENT not in metafunc.fixturenames:
        pytest.fail(f"{metafunc.function.__name__} is marked {_MARK}, so it must take `{_ARGUMENT}`", pytrace=False)
    try:
        check = Check(vars(metafunc.module), *mark.args, **options)
        numbered = [(sweep.number + 1, scenario) for sweep, scenario in check.scenarios()]
    except SagaError as error:
        raise pytest.fail.Exception(f"{metafunc.function.__name__}: {error}", pytrace=False) from None
    scenarios = [scenario for _, scenario in numbered]
    metafunc.config.stash[_CHECKS] |= dict.fromkeys(map(id, scenarios), (check, scenarios))
    ids = [f"input {number}: " * (len(check.sweeps) > 1) + scenario.id for number, scenario in numbered]
    metafunc.parametrize(_ARGUMENT, scenarios, ids=ids)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> None:
    """Judge the scenario before the test's own body, which can then be empty."""
    if not pyfuncitem.get_closest_marker(_MARK):
        return
    from stepsaga.check.report import CheckWarning

    scenario: Scenario = pyfuncitem.funcargs[_ARGUMENT]  # type: ignore[assignment]
    check, scenarios = pyfuncitem.config.stash[_CHECKS][id(scenario)]
    if check.has_stopped:
        pytest.skip("fail_fast: an earlier scenario has failed")
    check.note(scenario.result)
    if violation := scenario.result.violation:
        pytest.fail(str(violation), pytrace=False)
    gaps = [f"risk of {scenario.result.risk}"] if scenario.result.risk else []
    if scenario is scenarios[0]:
        gaps += _gaps_of_the_whole(check, scenarios)
    if gaps and check.strict:
        pytest.fail("\n".join(gaps), pytrace=False)
    elif gaps:
        warnings.warn_explicit("\n".join(gaps), CheckWarning, str(pyfuncitem.path), (pyfuncitem.location[1] or 0) + 1)


def _gaps_of_the_whole(check: Check, scenarios: list[Scenario]) -> list[str]:
    """The other scenarios may be deselected, or run by other processes, so run as many here as it takes to know."""
    report = check.report([])
    if check.reach.never_called:
        for scenario in scenarios:
            _ = scenario.result
        report = check.report([])
    return [f"{report.saga}: {', '.join(report.gaps)}", *report.notes] if report.gaps else []
