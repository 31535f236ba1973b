import pytest
from asl_builders import (
    World,
    catch,
    distributed,
    each,
    graph,
    machine,
    parallel,
    raises,
    retry,
    step,
    takes,
    task,
)

from stepsaga.asl import TaskError

WORK = graph(A=task())


def test_a_failure_cuts_off_siblings_whose_answers_run_on():
    state = parallel(graph(Bad=task()), graph(Slow=task(), Never=task()), Catch=[catch("X")], End=True)
    world = World(machine(P=state, Caught=task()), Bad=raises(TaskError("X")), Slow=takes(9))
    assert world.run().stopped_at == 0
    assert world.finished == [("Caught", 0), ("Slow", 9)]


def test_seeds_vary_the_interleaving_but_not_the_order_of_results():
    def calls(seed):
        world = World(machine(M=each(WORK)), [1, 2, 3], seed=seed)
        assert world.run().output == [1, 2, 3]
        return tuple(world.arguments)

    assert calls(5) == calls(5)
    assert len({calls(seed) for seed in range(60)}) == 6


def test_branches_read_outer_variables_and_keep_their_own():
    first = graph(B=step(Assign={"own": 1}), C=task(Arguments="{% $outer + $own %}"))
    second = graph(D=task(), E=step(Output="{% $exists($own) %}"))
    after = step(Output=["{% $states.input %}", "{% $exists($own) %}"])
    definition = machine(A=step(Assign={"outer": 10}), P=parallel(first, second), F=after)
    assert World(definition).run().output == [[11, False], False]


@pytest.mark.parametrize(
    ("kind", "concurrency", "at_once"), [(each, 0, 40), (each, 99, 40), (each, 3, 3), (distributed, 0, 100)]
)
def test_how_many_iterations_run_at_once(kind, concurrency, at_once):
    world = World(machine(M=kind(WORK, MaxConcurrency=concurrency)), list(range(100)), A=takes(1))
    assert world.run().output == list(range(100))
    assert world.times.count(0) == at_once


def fails_on(*bad):
    def handler(world, item):
        if item in bad:
            raise TaskError("Bad", "item")
        return item

    return handler


def test_retrying_a_map_reruns_finished_iterations_and_never_reaches_queued_ones():
    state = each(WORK, MaxConcurrency=1, Retry=[retry("Bad", MaxAttempts=1)])
    world = World(machine(M=state), [1, 2, 3], A=fails_on(2))
    assert (world.run().error, world.arguments) == ("Bad", [1, 2, 1, 2])


def test_children_have_their_own_history_but_count_as_transitions():
    items = [0] * 4000
    assert World(machine(M=each(WORK)), items).run().error == "States.Runtime"
    execution = World(machine(M=distributed(WORK)), items).run()
    assert (execution.output, execution.history_events, execution.transitions) == (items, 8, 4001)


def test_children_see_no_outer_variables():
    child = graph(B=step(Output="{% [$exists($v), $states.context.Execution.Input] %}", Assign={"v": 2}))
    state = distributed(child, Items=[1], ItemSelector="{% $v + $states.context.Map.Item.Value %}")
    assert World(machine(A=step(Assign={"v": 5}), M=state)).run().output == [[False, 6]]


@pytest.mark.parametrize(
    ("fields", "tolerated"),
    [
        ({}, False),
        ({"ToleratedFailureCount": 1}, False),
        ({"ToleratedFailureCount": 2}, True),
        ({"ToleratedFailurePercentage": 50}, True),
        ({"ToleratedFailurePercentage": 49, "ToleratedFailureCount": 2}, False),
    ],
)
def test_failure_thresholds(fields, tolerated):
    execution = World(machine(M=distributed(WORK, **fields)), [1, 2, 3, 4], A=fails_on(2, 3)).run()
    assert execution.error == (None if tolerated else "States.ExceedToleratedFailureThreshold")


@pytest.mark.parametrize(("seconds", "calls", "ended"), [(0.25, 4, 0.75), (0.75, 3, 1), (5, 2, 1)])
def test_a_map_run_that_has_failed_goes_on_starting_children_for_a_second(seconds, calls, ended):
    def work(*given):
        return fails_on(1)(*given) if not world.called[1:] else takes(seconds)(*given)

    world = World(machine(M=distributed(WORK, MaxConcurrency=1)), [1, 2, 3, 4], A=work)
    execution = world.run()
    assert execution.error == "States.ExceedToleratedFailureThreshold"
    assert (len(world.called), execution.stopped_at) == (calls, ended)


@pytest.mark.parametrize("limit", [{"MaxItemsPerBatch": 2}, {"MaxInputBytesPerBatch": 32}])
def test_items_are_read_and_batched(limit):
    reader = {"Resource": "arn:aws:states:::s3:getObject", "Arguments": {"Key": "{% $states.input.key %}"}}
    state = distributed(WORK, ItemReader=reader, ItemBatcher={**limit, "BatchInput": "b"})
    world = World(machine(M=state), {"key": "k"}, M=lambda *_: [1, 2, 3])
    assert world.run().output == [{"BatchInput": "b", "Items": [1, 2]}, {"BatchInput": "b", "Items": [3]}]
    assert world.arguments[0] == {"Key": "k"}


def test_a_failed_read_has_its_own_error():
    state = distributed(WORK, ItemReader={"Resource": "arn:aws:states:::s3:getObject"})
    execution = World(machine(M=state), M=raises(TaskError("S3.NoSuchKey", "gone"))).run()
    assert (execution.error, execution.cause) == ("States.ItemReaderFailed", "S3.NoSuchKey: gone")


def test_an_express_child_has_five_minutes():
    execution = World(machine(M=distributed(WORK, "EXPRESS")), [1], A=takes(400)).run()
    assert (execution.error, execution.stopped_at) == ("States.ExceedToleratedFailureThreshold", 300)


@pytest.mark.parametrize(("execution_type", "called"), [("STANDARD", "ABB"), ("EXPRESS", "ABAB")])
def test_a_stop_reaches_children_and_redrive_resumes_standard_ones(execution_type, called):
    world = World(machine(M=distributed(graph(A=task(), B=task()), execution_type)), [1], B=takes(5))
    world.run(until=1).stop()
    assert world.run().status == "ABORTED"
    world.execution.redrive()
    assert (world.run().output, world.called) == ([1], list(called))
