"""The steps that notify the user. They publish events, to which the service that sends mail subscribes."""

from onboarding.models import Applicant
from stepsaga import Context, Failure, Participant

notifications = Participant("notifications")


@notifications.step(exactly_once=True)
def send_welcome(applicant: Applicant, ctx: Context) -> None:
    ctx.publish({"user_id": applicant.user_id}, type="UserWelcomed")


@notifications.step(exactly_once=True, no_undo="a message cannot be taken back")
def send_rejection(applicant: Applicant, failure: Failure, ctx: Context) -> None:
    ctx.publish({"user_id": applicant.user_id, "reason": failure.cause}, type="DocumentRejected")
