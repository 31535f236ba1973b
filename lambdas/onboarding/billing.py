"""The steps that subscribe a user. A retry here never creates the account again, since that result is stored."""

from datetime import timedelta

from backends.provider import Provider
from backends.tables import Row, Table
from onboarding.directory import Account
from onboarding.models import Applicant
from stepsaga import Context, Participant, Rejected, Retry

billing = Participant("billing")


class Subscription(Row):
    status: str = "active"
    account: str
    plan: str


class UnknownPlan(Rejected):
    """No such plan is sold."""


class PlanUnavailable(Exception):
    """The plan takes no subscriptions for now."""


plans = Table("PLANS", Row)
subscriptions = Provider("SUBSCRIPTIONS", Subscription, undone="cancelled")


@billing.step(retry=Retry(attempts=6, interval=10, max_delay=timedelta(minutes=2)))
def provision_subscription(applicant: Applicant, account: Account, ctx: Context) -> Subscription:
    subscription = Subscription(id=ctx.idempotency_key, account=account.id, plan=applicant.plan)
    if subscriptions.is_repeat(subscription):
        return subscription
    plan = plans.get(applicant.plan)
    if plan is None:
        raise UnknownPlan(f"there is no plan {applicant.plan}")
    if plan.status != "open":
        raise PlanUnavailable(f"the plan {plan.id} is {plan.status}")
    return subscriptions.enter(subscription)


@provision_subscription.compensation
def cancel_subscription(ctx: Context) -> None:
    subscriptions.cancel(ctx.key_for("cancel"), original=ctx.idempotency_key)
