"""Command line: a saga's dead-letter queue, which it may share with others. SQS cannot be read without taking."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from botocore.exceptions import ClientError
from pydantic import TypeAdapter

from stepsaga.client import DeadLetter, Owed
from stepsaga.errors import SagaError
from stepsaga.journal.aws import AwsBackend

_BATCH = 10
# If this process dies, the letters that it took come back after this long.
_HELD_SECONDS = 300


@dataclass
class Mailbox:
    backend: AwsBackend
    letters: dict[str, DeadLetter] = field(default_factory=dict)
    """The saga's letters, by message id."""
    receipts: dict[str, str] = field(default_factory=dict)
    """For every message that is held, ours or not."""

    def distinct(self) -> list[DeadLetter]:
        """Oldest first, and once each, though a letter may have been sent twice."""
        return sorted({(x.run, x.episode): x for x in self.letters.values()}.values(), key=lambda x: (x.at, x.run))

    def remove(self, message: str) -> None:
        queue = self.backend.deployment.queue
        self.backend.client("sqs").delete_message(QueueUrl=queue, ReceiptHandle=self.receipts[message])
        del self.receipts[message], self.letters[message]


@contextmanager
def opened(backend: AwsBackend) -> Iterator[Mailbox]:
    """Take every message, and afterwards put back those that were not removed."""
    mailbox, sqs, queue = Mailbox(backend), backend.client("sqs"), backend.deployment.queue
    try:
        while True:
            # Only a long poll asks all of the queue's servers.
            found = sqs.receive_message(
                QueueUrl=queue, MaxNumberOfMessages=_BATCH, VisibilityTimeout=_HELD_SECONDS, WaitTimeSeconds=1
            )
            held = len(mailbox.receipts)
            for message in found.get("Messages", ()):
                mailbox.receipts[message["MessageId"]] = message["ReceiptHandle"]
                with suppress(ValueError, AttributeError, SagaError):
                    if (letter := DeadLetter.parse(message["Body"])).saga == backend.deployment.at.saga:
                        mailbox.letters[message["MessageId"]] = letter
            if len(mailbox.receipts) == held:
                break
        yield mailbox
    finally:
        entries = [
            {"Id": str(number), "ReceiptHandle": receipt, "VisibilityTimeout": 0}
            for number, receipt in enumerate(mailbox.receipts.values())
        ]
        for start in range(0, len(entries), _BATCH):
            sqs.change_message_visibility_batch(QueueUrl=queue, Entries=entries[start : start + _BATCH])


def in_full(backend: AwsBackend, letter: DeadLetter) -> DeadLetter:
    """With a list of debts that was too long for a message. If that cannot be read, `owed_at` still says where."""
    if letter.owed_at:
        with suppress(ClientError):
            owed = TypeAdapter(list[Owed]).validate_json(backend.store.get_blob(letter.owed_at))
            return letter.model_copy(update={"owed": owed})
    return letter
