"""`Saga(search=)` finds runs by a field of their input, through the index."""

from datetime import date, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field

from stepsaga import KeyConflict, Rejected, Saga, SagaError
from stepsaga.client import SagaClient
from stepsaga.client.listing import count_by_status
from stepsaga.journal.dynamodb import DynamoStore
from stepsaga.testing import LocalRunner, check
from stepsaga.testing.interceptors import QueryIndex, ReadItems, WriteItems
from support.erasing import account, accounts
from support.interceptors import hooks, on_store
from support.tally import Shop


@pytest.fixture
def runner():
    return LocalRunner(accounts())


def keys(client, status=None, **where):
    return [run.key for run in client.list(status, where=where)]


def requests_of(runner):
    seen = []
    runner.intercept(hooks(store=lambda request, proceed: seen.append(request) or proceed(request)))
    return seen


def test_runs_are_found_by_value_status_and_time_from_the_moment_they_begin(runner):
    first = runner.run(account("a", "ann", email="x@example.com"))
    runner.run(account("b", "ann"), fail={"write": Rejected()})
    runner.run(account("c", "bob", email="x@example.com"))
    runner.start(account("d", "ann"))
    client = runner.client
    assert (keys(client, customer="ann"), keys(client, customer="an")) == (["d", "b", "a"], [])
    assert [keys(client, status, customer="ann") for status in ("open", "compensated", "stuck")] == [["d"], ["b"], []]
    assert keys(client, email="x@example.com", customer="bob") == ["c"]
    assert [run.key for run in client.list(where={"customer": "ann"}, started_after=first.started_at)] == ["d", "b"]
    assert [run.key for run in client.list(where={"customer": "ann"}, started_before=first.ended_at)] == ["a"]
    counts = {"running": 1, "compensating": 0, "stuck": 0, "completed": 2, "compensated": 1, "abandoned": 0}
    assert (count_by_status(client.backend), count_by_status(client.backend, most=1)["completed"]) == (counts, 1)


def test_a_search_reads_only_the_runs_that_match(runner):
    for number in range(30):
        runner.run(account(str(number), f"c{number % 15}", size=1))
    seen = requests_of(runner)
    assert keys(runner.client, customer="c3") == ["18", "3"]
    assert ([type(request) for request in seen], len(seen[1].keys)) == ([QueryIndex, ReadItems], 2)


def test_each_field_that_has_a_value_costs_one_plain_write():
    def writes(search, **fields):
        runner = LocalRunner(accounts(search=search))
        seen = requests_of(runner)
        runner.run(account("a", **fields))
        return sum(len(request.writes) for request in seen if isinstance(request, WriteItems))

    both = ["customer", "email"]
    assert (writes(both) - writes([]), writes(both, email="x") - writes([])) == (1, 2)


def test_pages_on_dynamodb_have_each_run_once(aws, runner):
    runner.intercept(on_store(DynamoStore(aws, "progress", "progress")))
    for key in "abcde":
        runner.client.start(account(key, "ann", size=1))
        runner.clock.now += 1
    pages = [runner.client.list(where={"customer": "ann"}, limit=2)]
    while pages[-1].cursor:
        pages.append(runner.client.list(where={"customer": "ann"}, limit=2, cursor=pages[-1].cursor))
    assert ["".join(run.key for run in page) for page in pages] == ["ed", "cb", "a"]


def test_a_run_is_found_by_its_validated_value_however_it_began(runner):
    runner.start_execution(account("bare", email="ANN@example.com"), key="bare")
    runner.advance(5)
    SagaClient(runner.client.backend).start(account("no model", email="Ann@example.com"))
    runner.advance(5)
    assert keys(runner.client, email="aNN@example.com") == ["no model", "bare"]
    assert keys(SagaClient(runner.client.backend), email="ann@example.com") == ["no model", "bare"]


def test_a_start_that_was_refused_is_not_found(runner):
    runner.run(account("a", "ann"))
    with pytest.raises(KeyConflict):
        runner.start(account("a", "bob"))
    assert (keys(runner.client, customer="bob"), keys(runner.client, customer="ann")) == ([], ["a"])


def test_a_run_whose_client_had_not_heard_of_the_field_is_found():
    runner = LocalRunner(accounts(search=[]))
    stale = runner.client.backend.deployment
    runner.deploy(accounts())
    latest, runner.client.backend.deployment = runner.client.backend.deployment, stale
    runner.run(account("a", "ann"))
    runner.client.backend.deployment = latest
    assert keys(runner.client, customer="ann") == ["a"]


class Buyer(BaseModel):
    number: int = Field(alias="Number")


class Sale(BaseModel):
    buyer: Buyer
    total: Decimal
    day: date = date(2030, 1, 2)
    is_gift: bool = False
    tags: list[str] = []


def sales(search):
    return Saga("sales", input=Sale, steps=[Shop().step("a")], search=search)


@pytest.mark.parametrize(
    ("field", "spellings"),
    [
        ("buyer.number", [42, "42"]),
        ("total", [Decimal("1.5"), "1.500", 1.5]),
        ("day", [date(2030, 1, 2), "2030-01-02"]),
        ("is_gift", [False, "false"]),
    ],
)
def test_a_value_may_be_text_or_have_its_own_type(field, spellings):
    runner = LocalRunner(sales([field]))
    runner.run({"buyer": {"Number": 42}, "total": "1.50"}, key="a")
    runner.advance(timedelta(seconds=1))
    for client in (runner.client, SagaClient(runner.client.backend)):
        assert [keys(client, **{field: value}) for value in spellings] == [["a"]] * len(spellings)


@pytest.mark.parametrize(
    ("search", "message"),
    [
        (["byer"], "search: .*byer"),
        (["buyer"], "'buyer' is Buyer; name a field that holds one text or number"),
        (["tags"], r"'tags' is list\[str\]"),
        ([3], "must be a list of the input's field names"),
        (["total"] * 11, "the limit is 10"),
    ],
)
def test_a_field_that_cannot_be_searched_is_refused(search, message):
    with pytest.raises(SagaError, match=message):
        sales(search)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"note": "x"}, "cannot be found by 'note': the saga's search= names customer, email"),
        ({"email": None}, "give a value for 'email'"),
        ("customer=ann", "must map fields to values"),
    ],
)
def test_a_search_that_cannot_work_is_refused(runner, where, message):
    with pytest.raises(SagaError, match=message):
        runner.client.list(where=where)


def test_a_saga_with_search_fields_keeps_its_promises():
    report = check(sales(["total", "day"]), {"buyer": {"Number": 1}, "total": 2}, observe=lambda: None)
    assert report.ok, report
