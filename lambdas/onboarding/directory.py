"""The steps that create and disable an account in the directory that users sign in to."""

from backends.provider import Provider
from backends.tables import Row
from onboarding.models import Applicant
from stepsaga import Context, Participant

directory = Participant("directory")


class Account(Row):
    status: str = "active"
    user_id: str
    email: str


accounts = Provider("ACCOUNTS", Account, undone="disabled")


@directory.step
def provision_account(applicant: Applicant, ctx: Context) -> Account:
    return accounts.create(Account(id=ctx.idempotency_key, user_id=applicant.user_id, email=applicant.email))


@provision_account.compensation
def disable_account(ctx: Context) -> None:
    accounts.cancel(ctx.key_for("disable"), original=ctx.idempotency_key)
