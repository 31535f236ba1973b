"""Shorthand for the definitions and answers in the simulator's tests."""

from stepsaga.asl import Simulator
from stepsaga.asl.clock import Clock

FUNCTION = "arn:aws:lambda:us-east-1:123456789012:function:work"
CALLBACK = "arn:aws:states:::lambda:invoke.waitForTaskToken"
LIMIT = 256 * 1024


def graph(**states):
    """States that run in the order given, unless they say where to go."""
    names = list(states)
    linked = {}
    for name, following in zip(names, [*names[1:], None], strict=True):
        state = states[name]
        if state["Type"] not in ("Choice", "Succeed", "Fail") and not state.keys() & {"Next", "End"}:
            state = state | ({"Next": following} if following else {"End": True})
        linked[name] = state
    return {"StartAt": names[0], "States": linked}


def machine(**states):
    return {"QueryLanguage": "JSONata", **graph(**states)}


def task(**fields):
    return {"Type": "Task", "Resource": FUNCTION, **fields}


def step(**fields):
    return {"Type": "Pass", **fields}


def parallel(*branches, **fields):
    return {"Type": "Parallel", "Branches": list(branches), **fields}


def each(processor, **fields):
    return {"Type": "Map", "ItemProcessor": processor, **fields}


def distributed(processor, execution_type="STANDARD", **fields):
    config = {"Mode": "DISTRIBUTED", "ExecutionType": execution_type}
    return each(processor | {"ProcessorConfig": config}, **fields)


def catch(*errors, to="Caught", **fields):
    return {"ErrorEquals": list(errors), "Next": to, **fields}


def retry(*errors, **fields):
    return {"ErrorEquals": list(errors), **fields}


class World:
    """Runs a definition from time 0. A task calls the keyword named after its state, or echoes."""

    def __init__(self, definition, input=None, *, seed=None, express=False, on_state=None, **handlers):
        self.clock = Clock(start=0, seed=seed)
        self.handlers = handlers
        self.calls = []
        self.finished = []
        self.endings = []
        self.simulator = Simulator(definition, self._answer, express=express)
        self.execution = self.simulator.start(
            {} if input is None else input,
            clock=self.clock,
            on_state=on_state,
            on_end=lambda execution: self.endings.append(execution.status),
        )

    def _answer(self, state, resource, arguments):
        self.calls.append((state, self.clock.now, arguments))
        result = self.handlers[state](self, arguments) if state in self.handlers else arguments
        self.finished.append((state, self.clock.now))
        return result

    def run(self, until=None):
        self.clock.run(until)
        return self.execution

    @property
    def called(self):
        return [state for state, _, _ in self.calls]

    @property
    def times(self):
        return [time for _, time, _ in self.calls]

    @property
    def arguments(self):
        return [arguments for _, _, arguments in self.calls]


def raises(*errors):
    """Raises each error in turn, then echoes."""
    remaining = list(errors)

    def handler(world, arguments):
        if remaining:
            raise remaining.pop(0)
        return arguments

    return handler


def takes(seconds):
    def handler(world, arguments):
        world.clock.sleep(seconds)
        return arguments

    return handler
