"""Compiler: what the forward path and the compensation chain share: state names, invocations and the manifest."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache

from stepsaga.compiler.expressions import catch_later, from_input
from stepsaga.compiler.manifest import CONTROL, CONTROL_TIMEOUT, Function, Site
from stepsaga.compiler.states import (
    EVERYTHING,
    Block,
    Catcher,
    Choice,
    Invoke,
    Retrier,
    StateNames,
    Succeed,
    Wait,
    error_names,
)
from stepsaga.compiler.targets import Target
from stepsaga.language.plan import LoopNode, Plan, SequenceNode, StepNode, steps_in
from stepsaga.language.retry import Retry, seconds
from stepsaga.language.step_checks import LONGEST_INVOCATION
from stepsaga.language.steps import ParticipantStep
from stepsaga.protocol import signals
from stepsaga.protocol.operations import Operation, StepOperation
from stepsaga.protocol.wire import DESCRIBING_STATE, Backoff

COMPENSATED, STUCK, DECLINED = "Compensated", "Stuck", "Declined"
ROLL_BACK, FINISH, SEND_LETTER = "Roll back", "Close as compensated", DESCRIBING_STATE
PARK, PARKED = "Park", "Parked"

# In seconds. Retries whose delays add up to more than this may park their run.
_LONG_RETRIES = 60
# More than an execution's history holds.
_MOST_POLLS = 9_999
_CONTROL_RETRY = Retry(attempts=4)
_NEVER_RETRIED = error_names(signals.Failed, signals.GoingBack, signals.Superseded)
# After these nothing has run, or the journal will tell whether it did, so they spend none of the user's attempts.
_TRANSIENT = (
    *error_names(signals.Unavailable),
    "Lambda.TooManyRequestsException",
    "Lambda.ServiceException",
    "Lambda.AWSLambdaException",
    "Lambda.SdkClientException",
)
_THROUGH_A_GLITCH = Retrier(_TRANSIENT, 6, max_delay=300, jitter=True)
_THROUGH_AN_OUTAGE = _THROUGH_A_GLITCH._replace(retries=12)


class Builder:
    """The state of one compilation.

    Args:
        plan: The saga.
        targets: What each external call invokes, by the step's name and whether the call is its compensation.
        parks: Whether a run that must wait for long ends its execution, as it must on Express.
        compact: Whether to do without a Wait state for each call, which a saga near the size limit has no room for.
    """

    def __init__(self, plan: Plan, targets: dict[tuple[str, bool], Target], parks: bool, compact: bool) -> None:
        self.parks = parks
        self.compact = compact
        self.plan = plan
        self.targets = targets
        self.names = StateNames(COMPENSATED, STUCK, DECLINED, ROLL_BACK, FINISH, SEND_LETTER, PARK, PARKED)
        self.functions = {CONTROL: Function(CONTROL, None, CONTROL_TIMEOUT)}
        self.sites: dict[str, Site] = {}
        self.invocations: list[Invoke] = []
        self.guard_starts: set[str] = set()
        """The first state in the body of each attempt."""
        self.compensate_after = _compensate_after(plan.body)
        self.ranks: dict[StepNode, int] = {}
        """Each step's place in the run's compensation chain, counted from the end."""
        # A function's timeout can be raised after compiling, so a state waits for as long as any function could run.
        self._longest_lease = max(
            [LONGEST_INVOCATION, *(max(t.lease, t.timeout) + 2 * CONTROL_TIMEOUT for t in targets.values())]
        )

    def function_of(self, step: ParticipantStep[..., object]) -> str:
        """Return the placeholder of the function that runs `step`."""
        placeholder = f"Participant_{step.participant.name}"
        if placeholder not in self.functions:
            self.functions[placeholder] = Function(placeholder, step.participant)
        return placeholder

    def invoke(
        self,
        operation: Operation,
        comment: str,
        then: str,
        catchers: Sequence[Catcher],
        *,
        function: str = CONTROL,
        retry: Retry = _CONTROL_RETRY,
        timeout: int = CONTROL_TIMEOUT,
        patient: bool = True,
        final: Sequence[str] = (),
    ) -> Invoke:
        """Return a state that invokes one of our functions.

        Args:
            operation: What the function is to do.
            comment: The same in plain words.
            then: The next state.
            catchers: Where errors lead. A signal that one of them names is not retried.
            function: The function's placeholder.
            retry: How a failure is repeated.
            timeout: How long the state waits for the function, in seconds.
            patient: Whether to wait out a long outage, because giving up would leave the run stuck. Runs that can
                be parked always do, since many of them may be taken up at once and fill Lambda.
            final: Further errors that are not retried.
        """
        self.functions[function].timeout = max(self.functions[function].timeout, timeout)
        state = Invoke(
            comment=comment,
            next=then,
            catchers=list(catchers),
            function=function,
            operation=operation,
            timeout=timeout,
            patient_retriers=[
                polling(signals.Busy, self._longest_lease, times=retry.attempts),
                _THROUGH_AN_OUTAGE if patient or self.parks else _THROUGH_A_GLITCH,
            ],
            last_retrier=_retrier_for(retry, isinstance(operation, StepOperation) and bool(operation.step.backoff)),
            final=(*final, *_NEVER_RETRIED),
        )
        self.invocations.append(state)
        return state

    def allow_try_later(self, block: Block, name: str) -> None:
        """Give the invocation called `name` a Wait state that leads back to it, for a call that raises TryLater."""
        state = block.states[name]
        assert isinstance(state, Invoke)
        if not self.compact:
            pause = self.names.new(f"Pause {name}")
            block.states[pause] = Wait(comment="Waits to try again.", next=name)
            state.catchers.insert(0, catch_later(pause))
        elif not self.parks:
            # The function then raises Busy until its call is due. The journal ends that, so the Retry need not.
            state.patient_retriers[0] = state.patient_retriers[0]._replace(retries=_MOST_POLLS)
        self.allow_parking(block, state)

    def allow_parking(self, block: Block, state: Invoke) -> None:
        """Let an invocation end its block because it must wait, if runs are parked."""
        if block.parked:
            state.catchers.insert(0, catch_later(block.parked, signals.Parked))

    def new_branch(self, subject: str) -> Block:
        """Return an empty branch or loop body. If runs are parked, it has a state that says until when."""
        if not self.parks:
            return Block()
        name = self.names.new(f"Parked in {subject}")
        parked = Succeed(comment="Ends the branch, which must wait.", output=lambda _: from_input("until"))
        return Block({name: parked}, parked=name)

    def unless_parked(self, block: Block, subject: str, then: str) -> str:
        """Return the state that follows a Parallel or a Map, and that ends `block` too if a branch was parked."""
        if not block.parked:
            return then
        name, rules = self.names.new(f"Check {subject}"), [("$exists($states.input.until)", block.parked)]
        block.states[name] = Choice(comment="Goes on, unless a branch must wait.", rules=rules, default=then)
        return name

    def backoff(self, retry: Retry, is_reminder: bool = False) -> Backoff | None:
        """Return the delays of `retry`, if they are too long to sit out in the state's own Retry.

        The journal then times the attempts. Between them a run can be parked, and a reminder's wait goes on.
        """
        if not (self.parks or is_reminder):
            return None
        backoff = Backoff(seconds(retry.interval), retry.backoff, retry.longest_delay, jitter=False)
        delays = sum(backoff.delay(failures, None) for failures in range(1, min(retry.attempts, _LONG_RETRIES + 2)))
        return backoff.replace(jitter=retry.jitter) if delays > _LONG_RETRIES else None


@lru_cache(maxsize=256)
def _retrier_for(retry: Retry, is_timed_by_journal: bool) -> Retrier:
    """Where the journal times the attempts, the retrier only brings the function back after a crash."""
    interval = 1 if is_timed_by_journal else seconds(retry.interval)
    return Retrier((EVERYTHING,), retry.attempts - 1, interval, retry.backoff, retry.longest_delay, retry.jitter)


@cache
def polling(signal: type[signals.Signal], span: int, times: int = 1, polls: int = 30) -> Retrier:
    """Return a retrier that outlasts a length of time. It has no jitter, which could make it shorter.

    Args:
        signal: What the function raises for as long as it must wait.
        span: The length of time, in seconds.
        times: How many such spans may follow each other.
        polls: About how many retries to spend on one span.
    """
    cap = max(-(-span // polls), 2)
    return Retrier(error_names(signal), cap.bit_length() + (polls + 2) * times, interval=2, max_delay=cap)


def _compensate_after(sequence: SequenceNode, depth: int = 0) -> defaultdict[StepNode, dict[str, int]]:
    """For each step, find the steps whose compensations it waits for, with the loop depth that the two share."""
    found: defaultdict[StepNode, dict[str, int]] = defaultdict(dict)
    for node in sequence.nodes:
        for child in node.children:
            found |= _compensate_after(child, depth + isinstance(node, LoopNode))
        awaited = [step for other in sequence.compensate_after.get(node, ()) for step in steps_in(other)]
        for step in steps_in(node) if awaited else ():
            found[step] |= {other.name: depth for other in awaited if other.compensation}
    return found
