"""The steps that check who the applicant is. They change nothing, so they need no compensation."""

from backends.tables import Row, Table
from onboarding.models import Applicant
from stepsaga import Participant, Rejected, Retry

identity = Participant("identity")


class InvalidApplication(Rejected):
    """The application is malformed, so it is not sent to the verifier, which charges for each check."""


class InvalidDocument(Rejected):
    """The verifier does not accept the document."""


class VerifierBusy(Exception):
    """The verifier has no verdict yet."""


# This table stands in for the verifier. A document's status is `valid`, `pending`, or the reason why it was refused.
verdicts = Table("VERDICTS", Row)


@identity.step(read_only=True)
def validate(applicant: Applicant) -> None:
    mailbox, _, domain = applicant.email.rpartition("@")
    if not mailbox or "." not in domain:
        raise InvalidApplication("the email address cannot be delivered to")


# After the first attempt there are up to three more, with delays of 30, 60 and 120 seconds.
@identity.step(read_only=True, retry=Retry(attempts=4, interval=30, backoff=2, jitter=False))
def verify_identity(applicant: Applicant) -> None:
    verdict = verdicts.get(applicant.document)
    status = verdict.status if verdict else "unknown"
    if status == "pending":
        raise VerifierBusy("the document is still being examined")
    if status != "valid":
        raise InvalidDocument(f"the document is {status}")
