"""Runtime: the word `receive`."""

from functools import partial

from stepsaga.journal import inbox, replies
from stepsaga.protocol import signals
from stepsaga.protocol.operations import ListenForSignal, Receive
from stepsaga.protocol.table_keys import mark_name
from stepsaga.runtime import notices
from stepsaga.runtime.decisions import Undecidable
from stepsaga.runtime.dispatch import perform
from stepsaga.runtime.invocation import Invocation


@perform.register
def receive(operation: Receive, invocation: Invocation) -> None:
    """Choose the path for a signal or for the end of its time, or else go on waiting."""
    conform = partial(invocation.conform, operation.shape)
    path, failure, deadline = inbox.receive(invocation.journal, operation, invocation.index, conform)
    if failure:
        raise Undecidable(failure)
    if deadline:
        raise notices.go_on_waiting(invocation, operation.reminders, deadline - operation.within * 1000, deadline)
    invocation.carry.pop(notices.NEXT_TURNS, None)
    invocation.carry["choice"] = path


@perform.register
def listen(operation: ListenForSignal, invocation: Invocation) -> None:
    """Store the task token, and then look for a signal. A sender does the two in the other order."""
    journal, index = invocation.journal, invocation.index
    replies.store_task_token(journal, mark_name(operation.name, index, replies.LISTENER), *invocation.task)
    if inbox.is_answered(journal, operation.name, operation.signal, index) or not replies.takes_answers(journal):
        raise signals.Done("there is nothing to wait for")
