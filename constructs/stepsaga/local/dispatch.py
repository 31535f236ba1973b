"""Local runs: one task on its way from the simulator to a handler or a stub, as Lambda would carry it."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from stepsaga.asl import Execution, TaskError
from stepsaga.compiler import Function
from stepsaga.language.context import Context
from stepsaga.local.faults import Crash, Fault
from stepsaga.local.release import Release
from stepsaga.local.trace import Attempt
from stepsaga.protocol import signals
from stepsaga.protocol.records import positions
from stepsaga.runtime.code import Code, Role
from stepsaga.runtime.handler import handle, read_call
from stepsaga.runtime.participant import finding

if TYPE_CHECKING:
    from stepsaga.local.world import World

# A call takes a little virtual time, so that branches, items and duplicates really overlap.
CALL_SECONDS = 0.01


class Dispatch:
    def __init__(
        self, world: World, release: Release, run: str, execution: Execution, state: str, resource: str, arguments: Any
    ) -> None:
        self.world = world
        self.clock = world.clock
        self.release = release
        self.run = run
        self.execution = execution
        self.state = state
        self.resource = resource
        self.arguments = arguments
        self.site = site = release.compiled.sites.get(state)
        self.is_external = site is not None and site.external
        self.function = None if self.is_external else release.compiled.functions[arguments["FunctionName"][2:-1]]
        self.timeout = site.timeout if site else 0
        given = execution.task_input if self.is_external else arguments["Payload"]["state"]
        self.index = positions(given.get("index", ""))
        self.disturbed = False
        """Whether a fault struck its delivery."""
        self._ends = 0.0

    @property
    def time_left(self) -> float:
        """How much longer the invocation can live."""
        return max(self._ends - self.clock.now - 0.001, 0)

    def answer(self) -> Any:
        fault = self.world.fault(self, True)
        if fault is None:
            return self._invoke()
        self.disturbed = True
        attempt = self._attempt(self.site.role, fault) if self.site else Attempt("", (), "action", "", 0)
        try:
            return fault(self, self._invoke)
        except TaskError as error:
            attempt.error = error
            raise
        finally:
            attempt.ended = self.clock.now

    def in_background(self, proceed: Callable[[], Any], delay: float) -> None:
        """Deliver the invocation where nobody waits for its answer."""

        def deliver() -> None:
            with suppress(TaskError):
                proceed()

        self.clock.spawn(deliver, delay)

    def _invoke(self) -> Any:
        self._ends = self.clock.now + (self.function.timeout if self.function else self.timeout)
        try:
            reply = self._handle(self.function) if self.function else self._call_stub()
        except Crash as crash:
            raise TaskError(
                crash.error, json.dumps({"errorMessage": "the process died", "errorType": crash.error})
            ) from None
        except TaskError:
            raise
        except Exception as error:
            if self.function and not isinstance(error, signals.Signal):
                raise  # A fault of the runtime's own, which a retrier would hide.
            name = type(error).__name__
            raise TaskError(name, json.dumps({"errorMessage": str(error), "errorType": name})) from None
        return {"Payload": reply, "StatusCode": 200} if ":lambda:invoke" in self.resource else reply

    def _handle(self, function: Function) -> Any:
        event, calls = self.arguments["Payload"], self.release.calls
        call = calls.get(self.state) or calls.setdefault(self.state, read_call(event))
        code = Code(function.participant.steps if function.participant else {}, function.needs.get)
        if self.world.stack is None:
            return handle(call, event, self.world, _Watched(code, self), function.timeout * 1000)
        with self.world.stack.serving(self.release, function) as (host, own):
            return handle(call, event, host, _Watched(own or code, self), function.timeout * 1000)

    def _call_stub(self) -> Any:
        assert self.site is not None
        is_function = not self.release.compiled.externals[self.site.call].is_task
        # Our own handlers leave their event as it is. The user's code need not.
        given = deepcopy(self.arguments["Payload"] if is_function else self.arguments)
        if self.world.stack:
            self.world.stack.authorize(self.site, self.release, self.arguments)
        stub = self.world.stub(self.site, self.release)
        reply = to_jsonable_python(self.perform(self.site.role, partial(stub, given), given), by_alias=True)
        if self.resource.endswith(".waitForTaskToken"):
            self._send_back(reply)
        return reply

    def _send_back(self, reply: Any) -> None:
        """A stub stands for whoever would be handed the task token, so its answer is what they send."""
        machine, sent = self.execution.machine, json.dumps(self.arguments)
        for token in [token for token in machine.callbacks if token in sent]:
            machine.send_task_success(token, reply)

    def _attempt(self, role: Role, fault: Fault | None) -> Attempt:
        assert self.site is not None
        attempt = Attempt(self.site.step, self.index, role, self.site.call, self.clock.now, fault=fault)
        self.world.trace(self.run).attempts.append(attempt)
        return attempt

    def _action(self) -> Callable[..., Any]:
        assert self.function and self.function.participant
        return self.function.participant.steps[self.arguments["Payload"]["call"]["function"]].functions.action

    def perform(self, role: Role, function: Callable[[], Any], arguments: Any, context: Context | None = None) -> Any:
        """Run the user's code, under whatever fault is due."""
        fault = None if role == "probe" else self.world.fault(self, False)
        attempt = self._attempt(role, fault)
        attempt.arguments = arguments
        if context:
            attempt.idempotency_key, attempt.reply_token = context.idempotency_key, context.reply_token

        def proceed() -> Any:
            attempt.ran = True
            try:
                attempt.result = function()
            except SystemExit:
                raise Crash from None  # It would end the function's process, which is not this one.
            if role == "probe":
                attempt.found, _ = finding(self._action(), attempt.result)
            if attempt.reply_token and role == "action":
                self.world.asked(self.run, attempt)
            return attempt.result

        try:
            self.clock.sleep(CALL_SECONDS)
            return fault(self, proceed) if fault else proceed()
        except (Exception, Crash) as error:
            attempt.error = error
            raise
        finally:
            attempt.ended = self.clock.now


class _Watched(Code):
    def __init__(self, code: Code, dispatch: Dispatch) -> None:
        vars(self).update(vars(code))
        self.dispatch = dispatch

    def call(self, role: Role, function: Callable[..., Any], arguments: dict[str, Any], context: Context) -> Any:
        return self.dispatch.perform(role, partial(function, **arguments), arguments, context)
