"""Local runs: carries one task from the simulator to a handler or a stub, as Lambda would."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Coroutine
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

from greenlet import getcurrent
from pydantic_core import to_jsonable_python

from stepsaga.asl import Execution, TaskError
from stepsaga.asl.calls import Verbatim
from stepsaga.compiler import Function
from stepsaga.language.context import Context
from stepsaga.language.steps import ParticipantStep
from stepsaga.local import payloads
from stepsaga.local.interceptors import ExecutionStart
from stepsaga.local.lambda_context import LambdaContext
from stepsaga.local.trace import Attempt, Crash
from stepsaga.local.user_calls import result_of, run_async
from stepsaga.protocol import signals
from stepsaga.protocol.table_keys import positions
from stepsaga.runtime.code import Code, Role
from stepsaga.runtime.handler import handle, read_operation
from stepsaga.runtime.participant import finding

if TYPE_CHECKING:
    from stepsaga.local.backend import LocalBackend
    from stepsaga.local.faults.base import Fault

# A call takes a little virtual time, so that branches, items and duplicates really overlap.
CALL_SECONDS = 0.01
# In such a reply of our own handlers, every business value is JSON text.
_ONLY_THE_CARRY = {"carry", "index"}

_next_request = count(1).__next__


class TaskInvocation:
    """One attempt of a Task state to invoke a participant, the control function or an external target.

    Attributes:
        run: The run's business key.
        execution: The execution that waits for the answer.
        state: The name of the state.
        resource: The state's `Resource`.
        arguments: The state's `Arguments`, evaluated. They must be left as they are.
        event: The Lambda event, if the state invokes one of our functions.
        input: The state's input.
        index: The item of each loop that the state is in.
        site: The step and the role that the state calls, or None for a state of the control function.
        is_direct: Whether the state itself calls an AWS task or an existing Lambda, and not one of our functions.
        timeout: How many seconds the state waits for an answer.
        fault: The fault that struck the invocation outside the user's function, if one did.
        ends_at: When Lambda kills the function that is running for it, on the virtual clock.
        is_stray: Whether its call comes after the run has stopped waiting for it, where no claim can hold it back.
    """

    def __init__(
        self,
        backend: LocalBackend,
        start: ExecutionStart,
        execution: Execution,
        state: str,
        resource: str,
        arguments: Any,
    ) -> None:
        compiled = start.release.compiled
        self._backend = backend
        self.run = start.run
        self.release = start.release
        self.express = start.express
        self.execution = execution
        self.state = state
        self.resource = resource
        self.arguments = arguments
        self.site = site = compiled.sites.get(state)
        self.is_direct = site is not None and site.is_direct
        self._function: Function | None = None
        self.event: dict[str, Any] = {}
        if not self.is_direct:
            self._function, self.event = payloads.function_and_event(compiled, resource, arguments)
        self.timeout = compiled.timeouts[state]
        self.input = execution.task_input if self.is_direct else self.event["state"]
        self.index = positions(self.input.get("index", ""))
        self.fault: Fault | None = None
        self.is_stray = False
        self.ends_at = 0.0

    @property
    def waits_for_token(self) -> bool:
        """Whether the state ends only when someone answers its task token."""
        return self.resource.endswith(".waitForTaskToken")

    @property
    def step(self) -> str:
        """The step that the state belongs to, or an empty string."""
        return self.site.step if self.site else payloads.step_served(self.event)

    @property
    def time_left(self) -> float:
        """How many seconds remain before Lambda kills the invocation."""
        return max(self.ends_at - self._backend.clock.now - 0.001, 0)

    def new_attempt(self, role: Role, call: str = "") -> Attempt:
        """Add an attempt at this state's step to the run's trace. `call` names what it calls, if not the site's."""
        site, backend = self.site, self._backend
        assert site is not None
        traits = self.release.traits.steps[site.step]
        call = call or site.call
        attempt = Attempt(site.step, self.index, role, call, backend.clock.now, traits, backend.next_moment())
        backend.trace(self.run).attempts.append(attempt)
        return attempt

    def invoke(self) -> Any:
        """Run the handler or the stub, and return or raise what Step Functions would hear."""
        backend, function, thread = self._backend, self._function, getcurrent()
        self.ends_at = backend.clock.now + (function.timeout if function else self.timeout)
        backend.handling[thread] = self, None
        try:
            reply = self._handle(function) if function else self._call_stub()
        except Crash as crash:
            raise _lambda_error(crash.error, "the process died") from None
        except TaskError:
            raise
        except Exception as error:
            if function and not isinstance(error, signals.Signal):
                raise  # This is a bug in stepsaga's runtime, and the state's retrier would hide it.
            raise _lambda_error(type(error).__name__, str(error)) from None
        finally:
            del backend.handling[thread]
        if ":lambda:invoke" in self.resource:
            return {"Payload": reply, "StatusCode": 200}
        return Verbatim(reply) if function and backend.trusts_replies and reply.keys() == _ONLY_THE_CARRY else reply

    def _handle(self, function: Function) -> Any:
        event, known, stack = self.event, self.release.operations, self._backend.stack
        operation = known.get(self.state) or known.setdefault(self.state, read_operation(event))
        code = Code(function.participant, function.needs.get)
        if stack is None:
            context = self._lambda_context(function.placeholder)
            return handle(operation, event, self._backend, _InterceptedCode(code, self), context)
        with stack.serving(self.release, function) as (host, bundled):
            name, memory = os.environ["AWS_LAMBDA_FUNCTION_NAME"], int(os.environ["AWS_LAMBDA_FUNCTION_MEMORY_SIZE"])
            context = self._lambda_context(name, memory)
            return handle(operation, event, host, _InterceptedCode(bundled or code, self), context)

    def _lambda_context(self, name: str, memory: int = 256) -> LambdaContext:
        clock, ends = self._backend.clock, self.ends_at
        arn = f"arn:aws:lambda:us-east-1:123456789012:function:{name}"
        return LambdaContext(name, arn, f"local-{_next_request()}", memory, lambda: round((ends - clock.now) * 1000))

    def _call_stub(self) -> Any:
        site, backend = self.site, self._backend
        assert site is not None
        is_function = not self.release.compiled.externals[site.call].is_task
        # The simulator still uses the arguments, and unlike our handlers a user's stub may change what it is given.
        given = deepcopy(self.arguments)
        if ":lambda:invoke" in self.resource and isinstance(given.get("Payload"), str):
            with suppress(ValueError):  # Step Functions sends text as the request's body, which Lambda parses.
                given["Payload"] = json.loads(given["Payload"])
        given = given["Payload"] if is_function else given
        if backend.stack:
            backend.stack.authorize(site, self.release, self.arguments)
        stub = backend.stub(site, self.release)
        reply = to_jsonable_python(
            self.call_function(site.role, partial(result_of, stub, given, clock=backend.clock), given), by_alias=True
        )
        if self.waits_for_token:
            self._send_task_success(reply)
        return reply

    def _send_task_success(self, reply: Any) -> None:
        """A stub stands for the worker that is handed the task token, so its answer is what that worker sends."""
        machine, sent = self.execution.machine, json.dumps(self.arguments)
        for token in [token for token in machine.callbacks if token in sent]:
            machine.send_task_success(token, reply)

    def call_function(
        self, role: Role, function: Callable[[], Any], arguments: Any, context: Context | None = None
    ) -> Any:
        """Call the user's code through the interceptors, and record the attempt."""
        attempt = self.new_attempt(role)
        attempt.arguments = arguments
        if context:
            attempt.idempotency_key, attempt.reply_token = context.idempotency_key, context.reply_token
        return self.make_attempt(attempt, function)

    def make_attempt(self, attempt: Attempt, function: Callable[[], Any]) -> Any:
        """Call `function` through the interceptors, and note in `attempt` how that ended."""
        backend = self._backend
        backend.handling[getcurrent()] = self, attempt
        try:
            backend.clock.sleep(CALL_SECONDS)
            return backend.call(FunctionCall(self, attempt, function))
        except (Exception, Crash) as error:
            attempt.error = error
            if isinstance(error, Crash) and self._goes_unheard(error):
                attempt.error = timed_out = TaskError("States.Timeout", "")
                backend.clock.sleep(self.time_left)
                raise timed_out from None
            raise
        finally:
            attempt.ended = backend.clock.now

    def _goes_unheard(self, crash: Crash) -> bool:
        """Tell whether no Lambda is there to report a crash, so that the state hears nothing until its own timeout."""
        is_timeout_of_service = crash.error == "Sandbox.Timedout" and ":lambda:" not in self.resource
        return self.is_direct and (self.waits_for_token or is_timeout_of_service)


@dataclass(slots=True)
class FunctionCall:
    """A call of the user's code. `attempt` has the step, the role and the arguments, and `function` takes none."""

    invocation: TaskInvocation
    attempt: Attempt
    function: Callable[[], Any]

    def run(self) -> Any:
        attempt = self.attempt
        attempt.ran = True
        try:
            attempt.result = self.function()
        except SystemExit:
            raise Crash from None  # On Lambda it would end the function's process, and here it must not end ours.
        if attempt.role == "probe" and isinstance(step := attempt.traits.node.step, ParticipantStep):
            attempt.found, _ = finding(step.functions.action, attempt.result)
        return attempt.result


class _InterceptedCode(Code):
    def __init__(self, code: Code, invocation: TaskInvocation) -> None:
        self._steps, self._middleware, self.find = code._steps, code._middleware, code.find
        self._invocation = invocation

    def call(self, role: Role, function: Callable[..., Any], arguments: dict[str, Any], context: Context) -> Any:
        whole = partial(super().call, role, function, arguments, context)
        # The watch on a step's effects finds the step's own code by this attribute.
        vars(whole)["__wrapped__"] = function
        return self._invocation.call_function(role, whole, arguments, context)

    def _run_async(self, name: str, coroutine: Coroutine[Any, Any, Any]) -> Any:
        return run_async(self._invocation._backend.clock, name, coroutine)


def _lambda_error(name: str, message: str) -> TaskError:
    return TaskError(name, json.dumps({"errorMessage": message, "errorType": name}))
