"""AWS at its worst, for a while. Each store operation takes its own time, and reads are no snapshots."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from greenlet import getcurrent

from stepsaga.protocol.keys import key_and_number
from stepsaga.protocol.store import Conflict
from stepsaga.protocol.table_keys import HEADER, saga_and_run
from stepsaga.testing import Interceptor, TaskError
from stepsaga.testing.interceptors import Crash, QueryItems, ReadItems, Unavailable, WriteItems


class Chaos(Interceptor):
    def __init__(self, case, random):
        self.random = random
        self.lasts = random.choice([60, 600, 6_000])
        self.endings = {}
        """The header with which each run first ended. A late reply may reopen it, and an operator then move it."""
        self._case = case
        self._level = random.choice([0.3, 1, 1, 2])
        self._invocations = {}
        self.headers = {}

    @property
    def is_on(self):
        return self._case.elapsed < self.lasts

    @property
    def invocation(self):
        return self._invocations.get(getcurrent())

    def strikes(self, chance):
        return self.is_on and self.random.random() < chance * self._level

    def pause(self):
        """Let other threads go first. Now and then that takes long, and an invocation may run out of time."""
        clock, invocation = self.runner.clock, self.invocation
        seconds = self.random.random() * (self.random.choice([1, 20]) if self.strikes(0.02) else 0.03)
        if invocation and seconds >= invocation.time_left:
            clock.sleep(invocation.time_left)
            raise Crash("Sandbox.Timedout")
        if clock.inside:
            clock.sleep(seconds)

    def crash_or(self, error):
        raise Crash() if self.invocation and self.random.random() < 0.5 else error

    def insist(self, request, *arguments, **options):
        while True:
            with suppress(Unavailable):
                return request(*arguments, **options)
            self.runner.clock.sleep(2)

    def deliver(self, invocation, proceed):
        def invoke():
            self._invocations[getcurrent()] = invocation
            try:
                return proceed(invocation)
            finally:
                del self._invocations[getcurrent()]

        def unheard():
            with suppress(TaskError):
                invoke()

        if self.strikes(0.02):
            raise TaskError("Lambda.TooManyRequestsException")
        if not invocation.is_direct and self.strikes(0.02):
            # It arrives long after Step Functions has given up on it.
            self.runner.clock.spawn(unheard, invocation.timeout + self.random.choice([5, 500]) * self.random.random())
            raise TaskError("Lambda.Unknown")
        answer = invoke()
        if self.strikes(0.03):
            raise TaskError("Lambda.Unknown")
        return answer

    def call(self, call, proceed):
        if call.attempt.traits.external:
            call = replace(
                call, function=partial(self._case.stubs[call.attempt.call], call.invocation, call.attempt.arguments)
            )
        return proceed(call)

    def store(self, request, proceed):
        self.pause()
        self._case.provider.seen["store operations"] += 1
        if self.runner.clock.inside and self.strikes(0.02):
            raise Unavailable
        if isinstance(request, ReadItems):
            found = {}
            for key in self.random.sample(list(request.keys), len(request.keys)):
                (found[key],) = proceed(replace(request, keys=[key]))
                self.pause()
            return [found[key] for key in request.keys]
        if isinstance(request, QueryItems):
            found, last = {}, request.after
            while len(found) != request.limit and (rest := [*proceed(replace(request, after=last)).items()]):
                last, item = rest[0]
                found[last] = item
                self.pause()
            return found
        return self._write(request, proceed) if isinstance(request, WriteItems) else proceed(request)

    def _write(self, request, proceed):
        def apply():
            proceed(replace(request, effects=()))
            for ((verb, effect),) in (each.items() for each in request.effects):
                (self._case.provider.take_effect if verb == "Put" else self._case.provider.undo)(effect)

        def apply_unheard():
            with suppress(Conflict):
                apply()

        if self.invocation and self.strikes(0.02):
            self.runner.clock.call_later(self.random.choice([0.1, 30, 900]) * self.random.random(), apply_unheard)
            self.crash_or(Unavailable())
        apply()
        if self.runner.clock.inside and self.strikes(0.03):
            self.crash_or(Unavailable())
        self.pause()

    def _or_unavailable(self, request, proceed):
        if self.strikes(0.1):
            raise Unavailable
        return proceed(request)

    start_execution = send_dead_letter = wake = _or_unavailable

    def end_execution(self, end, proceed):
        if not self.strikes(0.2):
            proceed(end)

    def on_change(self, change):
        provider, run, new = self._case.provider, saga_and_run(change.partition)[1], change.new
        flags = [flag for flag in ("stuck", "owing", "late", "abandoned", "uncertain") if new.get(flag)]
        provider.tell(f"    {run} {change.name} {new.get('status', new.get('value'))} {' '.join(flags)}")
        if change.name == HEADER:
            if run not in self.headers:
                others = [self.headers[other] for other in self._case.runs_under(key_and_number(run)[0])]
                provider.require(all(h["status"] == "compensated" for h in others), "a run began beside an open one")
            self.headers[run] = new
            if new.get("abandoned"):
                provider.abandoned.add(run)
            if run in self.endings or new["status"] in ("completed", "compensated"):
                provider.require(self.endings.setdefault(run, new)["status"] == new["status"], "an ending changed")
                if provider.lock_holder == run and not new.get("owing"):
                    provider.lock_holder = None
        elif any(new.get(count, 0) > (change.old or {}).get(count, 0) for count in ("attempts", "undos")):
            is_reported = self.headers.get(run, {}).get("stuck", {}).get("sent")
            provider.require(not is_reported, f"{change.name} was claimed while the run was stuck")
            provider.require(run not in provider.halted, f"{change.name} was claimed after the run was abandoned")

    def meddle(self, run, input):
        """Do one of the things that people and AWS do to executions."""
        random, executions = self.random, self.runner.trace(run).executions
        action = random.choice(["stop", "lose", "redrive", "start directly", "start directly", "start again"])
        self._case.provider.tell(f"{action} {run}")
        if action == "start again":
            self.insist(self.runner.client.start, input)
        elif action == "start directly":
            self.runner.start_execution(input, key=run, name=f"console-{random.random()}")
        elif executions:
            execution = random.choice(executions)
            redrive = execution.redrive if execution.redrivable else lambda: None
            {"stop": execution.stop, "lose": execution.time_out, "redrive": redrive}[action]()
