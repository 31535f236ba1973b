import pytest
from asl_builders import (
    CALLBACK,
    World,
    catch,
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

from stepsaga.asl import InvalidToken, Simulator, TaskError
from stepsaga.asl.clock import Clock

GUARDED = machine(A=task(Catch=[catch("States.ALL")], End=True), Caught=step())


def test_stopping_lets_the_answer_finish_and_nothing_else():
    world = World(machine(A=task(), B=task()), A=takes(10))
    world.run(until=3).stop()
    execution = world.run()
    execution.stop()
    assert (execution.stopped_at, world.finished, world.endings) == (3, [("A", 10)], ["ABORTED"])


def test_an_answer_may_stop_its_own_execution():
    world = World(machine(A=task(), B=task()), A=lambda world, _: world.execution.stop())
    assert (world.run().status, world.called) == ("ABORTED", ["A"])


def test_on_state_may_stop_before_the_state_acts():
    world = World(machine(A=task(), B=task()), on_state=lambda execution, name: name == "B" and execution.stop())
    assert (world.run().states_entered, world.called) == (["A", "B"], ["A"])


@pytest.mark.parametrize(("extra", "express", "at"), [({"TimeoutSeconds": 7}, False, 7), ({}, True, 300)])
def test_a_machine_timeout_runs_no_catcher(extra, express, at):
    world = World(GUARDED | extra, express=express, A=takes(1000))
    execution = world.run()
    assert (execution.status, execution.stopped_at, execution.error) == ("TIMED_OUT", at, None)
    assert (execution.states_entered, world.finished) == (["A"], [("A", 1000)])


def test_waits_pass_virtual_time():
    until = {"Type": "Wait", "Timestamp": "1970-01-01T01:01:00+01:00"}
    world = World(machine(W={"Type": "Wait", "Seconds": 5}, A=task(), X=until, B=task()))
    world.run()
    assert world.times == [5, 60]


def test_executions_share_a_clock_and_may_have_their_own_answers():
    clock, simulator = Clock(), Simulator(GUARDED, lambda *_: "shared")
    first = simulator.start({}, clock=clock, name="a")
    second = simulator.start({}, clock=clock, name="b", tasks=lambda *_: "own")
    clock.run()
    assert (first.output, second.output) == ("shared", "own")


def test_redrive_resumes_with_variables_and_fresh_retry_counters():
    arguments = "{% [$v, $states.context.State.RetryCount, $states.context.Execution.RedriveCount] %}"
    definition = machine(A=task(Assign={"v": 7}), B=task(Arguments=arguments, Retry=[retry("X", MaxAttempts=1)]))
    world = World(definition, B=raises(*map(TaskError, "XXX")))
    world.run().redrive()
    assert world.run().error is None
    assert world.arguments == [{}, [7, 0, 0], [7, 1, 0], [7, 0, 1], [7, 1, 1]]
    assert world.endings == ["FAILED", "SUCCEEDED"]


def test_redrive_after_a_stop_between_attempts_restarts_the_counter():
    world = World(machine(A=task(Retry=[retry("X", MaxAttempts=1)])), A=raises(*map(TaskError, "XX")))
    world.run(until=0.5).stop()
    world.execution.redrive()
    assert world.run().status == "SUCCEEDED"


def test_a_redriven_task_ignores_the_answer_from_before_the_stop():
    world = World(machine(A=task()), A=takes(10))
    world.run(until=3).stop()
    world.execution.redrive()
    assert world.run().stopped_at == 13


def test_a_redriven_fail_state_fails_again():
    world = World(machine(A=task(), B={"Type": "Fail", "Error": "No"}))
    world.run().redrive()
    assert (world.run().error, world.called, world.endings) == ("No", ["A"], ["FAILED", "FAILED"])


@pytest.mark.parametrize(("error", "rerun"), [("X", "CD"), ("States.DataLimitExceeded", "ABCD")])
def test_redrive_reruns_only_unsuccessful_branches_unless_data_was_too_large(error, rerun):
    state = parallel(graph(A=task()), graph(B=task(), C=task()), graph(D=task()))
    world = World(machine(P=state), C=raises(TaskError(error)), D=takes(5))
    world.run().redrive()
    world.calls.clear()
    assert world.run().output == [{}, {}, {}]
    assert set(world.called) == set(rerun)


def test_redrive_starts_the_iterations_that_were_queued():
    fail_once = raises(TaskError("X"))
    definition = machine(M=each(graph(A=task()), MaxConcurrency=1))
    world = World(definition, [1, 2, 3], A=lambda world, item: fail_once(world, item) if item == 2 else item)
    world.run().redrive()
    assert (world.run().output, world.arguments) == ([1, 2, 3], [1, 2, 2, 3])


@pytest.mark.parametrize(
    ("errors", "express", "until", "message"),
    [("", False, 1, "SUCCEEDED"), ("X", True, 1, "Express"), ("X", False, 15 * 86_400, "14 days")],
)
def test_redrive_is_refused(errors, express, until, message):
    execution = World(machine(A=task()), express=express, A=raises(*map(TaskError, errors))).run(until)
    with pytest.raises(ValueError, match=message):
        execution.redrive()


def callback(**fields):
    return task(Resource=CALLBACK, Arguments="{% $states.context.Task.Token %}", **fields)


def test_a_token_completes_its_task_once():
    world = World(machine(A=callback()))
    assert world.run().status == "RUNNING"
    (token,) = world.arguments
    world.simulator.send_task_success(token, {"ok": True})
    with pytest.raises(InvalidToken, match="no task"):
        world.simulator.send_task_failure(token, "Late", "")
    assert (world.run().output, world.execution.history_events) == ({"ok": True}, 8)


def test_an_answer_may_send_its_own_token():
    world = World(machine(A=callback()), A=lambda world, token: world.simulator.send_task_failure(token, "No", "c"))
    assert (world.run().error, world.execution.cause) == ("No", "c")


def test_a_timed_out_token_is_replaced_and_a_stop_voids_the_new_one():
    world = World(machine(A=callback(TimeoutSeconds=10, Retry=[retry("States.Timeout")])))
    world.run(until=12)
    stale, fresh = world.arguments
    world.simulator.send_task_heartbeat(fresh)
    with pytest.raises(InvalidToken, match=stale):
        world.simulator.send_task_success(stale, 1)
    world.execution.stop()
    with pytest.raises(InvalidToken, match=fresh):
        world.simulator.send_task_heartbeat(fresh)


@pytest.mark.parametrize("name", ["States.Timeout", "States.HeartbeatTimeout"])
def test_heartbeats_are_due_from_the_answers_return_and_from_each_beat(name):
    definition = machine(A=callback(HeartbeatSeconds=10, Catch=[catch(name)], End=True), Caught=step())
    world = World(definition, A=takes(30))
    world.run(until=35)
    world.simulator.send_task_heartbeat(world.arguments[0])
    assert (world.run().output["Error"], world.execution.stopped_at) == ("States.Timeout", 45)


def test_run_ends_an_execution_that_nobody_calls_back():
    execution = Simulator(machine(A=callback()), lambda *_: None).run({})
    assert (execution.status, execution.stopped_at - execution.started_at) == ("TIMED_OUT", 365 * 86_400)
