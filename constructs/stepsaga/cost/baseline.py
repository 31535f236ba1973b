"""Cost: prices the same work as plain Lambdas joined by SQS queues, and says when that is all a flow needs."""

from collections.abc import Iterable

from pydantic_core import to_json

from stepsaga.cost.prices import Assumptions
from stepsaga.cost.usage import Usage, chunks
from stepsaga.language.plan import Plan, StepNode, walk
from stepsaga.local.trace import Attempt

_SEND_RECEIVE_DELETE = 3


def sqs_chain(attempts: Iterable[Attempt], input_bytes: int, assumed: Assumptions) -> Usage:
    """Count one message and one invocation for each call, unbatched. A message holds the input and the last result."""
    usage, carried = Usage(), 0
    for attempt in attempts:
        usage.sqs_requests += _SEND_RECEIVE_DELETE * chunks(input_bytes + carried)
        usage.add_invocation(assumed.work_ms + assumed.request_ms)
        carried = len(to_json(attempt.result, fallback=str))
    return usage


def simpler_way(plan: Plan) -> str | None:
    """Return a sentence about what could replace the state machine, or None if the saga needs one."""
    nodes = list(walk(plan.body))
    steps = [node for node in nodes if isinstance(node, StepNode) and not node.reply_within]
    if len(steps) < len(nodes) or plan.lock or plan.deadline:
        return None
    if len(steps) == 1 and not steps[0].compensation:
        return "it is one step, so call its function directly or from a queue"
    if not any(step.compensation for step in steps):
        return "it is a straight line with nothing to undo, which queues between idempotent functions can run"
    return None
