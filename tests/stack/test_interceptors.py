"""The seam through which tests watch and disturb a local run."""

from dataclasses import replace

import pytest

from stepsaga import SagaError
from stepsaga.testing import Interceptor, LocalRunner, check, faults
from stepsaga.testing.interceptors import ReadItems, WriteItems
from support.interceptors import hooks
from support.tally import ORDER, Declined, Receipt, Shop, runner, saga

WRAPPED = [
    "deliver",
    "call",
    "store",
    "start_execution",
    "describe_execution",
    "end_execution",
    "send_dead_letter",
    "wake",
    "scan",
]


def noting(seen, label, name):
    return lambda request, proceed: seen.append((label, name, request)) or proceed(request)


def test_every_kind_of_event_is_seen_and_passing_it_on_changes_nothing():
    def run(*interceptors):
        shop = Shop()
        local = LocalRunner(saga(shop.step("a"), shop.callback("ask"), shop.step("c")), interceptors=interceptors)
        local.start(ORDER, fail={"c": Declined(), "undo_a": OSError()})
        local.advance(600)
        local.client.reply(shop.token, Receipt(of="x" * 9_000))
        local.finish("o-1")
        return local.dump(), shop.log

    seen, states, changes = [], [], []
    watcher = hooks(
        **{name: noting(seen, "", name) for name in WRAPPED}, on_state=states.append, on_change=changes.append
    )
    assert run(watcher) == run()
    assert {name for _, name, _ in seen} == set(WRAPPED)
    requests = [request for _, name, request in seen if name == "store"]
    kinds = {"ReadItems", "QueryItems", "WriteItems", "QueryIndex", "PutBlob", "GetBlob"}
    assert {type(request).__name__ for request in requests} == kinds
    writes = [request for request in requests if isinstance(request, WriteItems)]
    askers = [(write.invocation and write.invocation.step, write.attempt and write.attempt.step) for write in writes]
    assert askers[:3] == [(None, None), ("a", None), ("a", "a")]
    assert (states[0].run, states[0].state, changes[0].name) == ("o-1", "a", "header")


def test_interceptors_nest_in_order_inside_the_faults_unless_they_are_put_around_them():
    seen, shop = [], Shop()
    local = LocalRunner(saga(shop.step("a")), interceptors=[hooks(call=noting(seen, n, "call")) for n in (1, 2)])
    local.intercept(hooks(call=noting(seen, "around", "call")), around_faults=True)
    local.run(ORDER, fail={"a": [faults.CrashBeforeEffect]})
    assert [label for label, _, _ in seen] == ["around", "around", 1, 2]


def test_a_request_can_be_split_and_others_can_overtake_it():
    class OneByOne(Interceptor):
        splits = 0

        def store(self, request, proceed):
            if not isinstance(request, ReadItems) or not self.runner.clock.inside:
                return proceed(request)
            items = []
            for key in request.keys:
                self.runner.clock.sleep(1)
                items += proceed(replace(request, keys=[key]))
            self.splits += len(items) > 1
            return items

    shop, one_by_one = Shop(), OneByOne()
    run = LocalRunner(saga(*shop.steps("ab")), interceptors=[one_by_one]).run(ORDER, fail={"b": faults.Stop})
    assert (run.status, shop.log, one_by_one.splits > 0) == ("compensated", ["a", "b", "-b", "-a"], True)


def test_one_that_asks_only_for_writes_gets_no_reads():
    seen, local = [], runner(Shop().step("a"))
    writes = hooks(store=noting(seen, "", "store"))
    writes.only_writes = True
    local.intercept(writes)
    local.run(ORDER)
    assert {type(request) for _, _, request in seen} == {WriteItems}


def test_check_attaches_its_interceptors_to_every_scenario():
    runners, watcher = [], Interceptor()
    watcher.attach = runners.append
    report = check(saga(Shop().step("a")), ORDER, interceptors=[watcher], budget=10)
    assert len(set(runners)) >= report.scenarios == 10


def test_the_controls_refuse_what_cannot_work():
    local = runner(Shop().step("a"))
    local.start_execution(ORDER, key="o-1")
    for attempt, told in [
        (lambda: local.start_execution(ORDER, key="o-1"), "already is an execution named 'console'"),
        (lambda: local.intercept(Interceptor), "an instance of a subclass"),
        (lambda: local.delete_version("version-9"), "it has version-1"),
        (lambda: local.inject("o-2", fail={"a": OSError()}), "no run with the key 'o-2'"),
    ]:
        with pytest.raises(SagaError, match=told):
            attempt()
