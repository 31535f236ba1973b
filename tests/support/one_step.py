"""A saga of one step under test and a pivot after it, for trying `check` on a single action and its compensation."""

from pydantic import BaseModel

from stepsaga import Participant, Saga, pivot
from stepsaga.local.faults.inside import InsideFault
from stepsaga.testing import check

ORDER = {"id": "o-1"}


class Order(BaseModel):
    id: str
    customer: str = "ada"
    cents: int = 30


def saga_of(action, compensation, retry=None, first=None, **options):
    """`first` is the function of a `no_undo` step that comes before the others."""
    shop = Participant("shop")
    step = shop.step(action, name="act", retry=retry)
    step.compensation(compensation)

    @shop.step
    def last() -> None: ...

    before = [shop.step(first, name="first", no_undo="it is kept")] if first else []
    return Saga("shop", input=Order, steps=[*before, step, pivot(last)], **{"key": "id", **options})


def sweep(action, compensation, saga=None, **options):
    return check(saga_of(action, compensation, **saga or {}), ORDER, **options)


def causes(report):
    """The first scenario that shows each rule to be broken."""
    return {violation.rule: violation.scenario for violation in reversed(report.violations)}


def inside(report):
    """The faults inside a function that were tried."""
    return {str(each) for result in report.results for each in result.faults if isinstance(each.fault, InsideFault)}
