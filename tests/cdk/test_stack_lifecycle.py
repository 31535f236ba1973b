"""The construct's templates through a model of CloudFormation, with runs open, and with `prune` between deploys.

released_templates.json holds what the first release made of `template()`, and of it with another binding, a further
participant and tracing. It is never regenerated.
"""

import json
import random
import re
from collections import Counter
from datetime import timedelta
from pathlib import Path

import pytest

from stepsaga.cfn.iam import statements_in
from stepsaga.cli.preflight.losses import losses
from stepsaga.cli.preflight.stacks import StackChange
from stepsaga.client.discovery import find_machine
from stepsaga.client.pruning import plan_pruning
from stepsaga.client.removals import remove
from stepsaga.errors import Refused, SagaError
from stepsaga.journal.aws import AwsBackend
from support.cloudformation import (
    FUNCTION,
    FUNCTION_VERSION,
    LOG_GROUP,
    MACHINE,
    MACHINE_VERSION,
    ROLE,
    Account,
    DeployFailed,
    Stack,
)
from support.cloudformation_apis import Apis
from support.deploy_variants import CHANGES, template

pytestmark = pytest.mark.xdist_group("lifecycle")

RELEASED = json.loads(Path(__file__).with_name("released_templates.json").read_text())
DATA = ("AWS::DynamoDB::Table", "AWS::S3::Bucket", "AWS::SQS::Queue", LOG_GROUP)


class Shop:
    """A stack whose open runs are checked after every change to a resource."""

    def __init__(self, *templates):
        self.account = Account()
        self.apis = Apis(self.account)
        self.new_stack()
        for each in templates:
            self.stack.deploy(each)

    def new_stack(self):
        self.stack = Stack(self.account, self.check_runs)

    @property
    def machine(self):
        return self.stack.members["SagaMachine117B8F21"]

    def start(self, name):
        versions = reversed(self.account.versions(self.machine))
        self.apis.running[name] = next(version for version in versions if version.state == self.machine.properties)
        self.check_runs()

    def check_runs(self):
        for version in set(self.apis.running.values()):
            assert version.id in self.account.resources
            values = version.state["DefinitionSubstitutions"]
            assert values.get("ExpressVersion", "none") == "none" or values["ExpressVersion"] in self.account.resources
            for name in filter(re.compile("Control|Participant_|External_").match, values):
                # The release's states call an existing Lambda by themselves.
                is_direct = re.search(
                    rf'"(FunctionName|Resource)": ?"\$\{{{name}}}"', version.state["DefinitionString"]
                )
                caller = (
                    version.state["RoleArn"] if is_direct else self.account.resources[values["Control"]].state["Role"]
                )
                assert self._allows(caller, "lambda:InvokeFunction", values[name]), name
                if not name.startswith("External_"):
                    role, table = self.account.resources[values[name]].state["Role"], self.account.find(values["Table"])
                    assert self._allows(role, "dynamodb:PutItem", table.arn), name

    def _allows(self, role, action, resource):
        documents = self.account.resources[role.rpartition("/")[2]].state.values()
        return any(s.covers(action, resource) for each in documents for s in statements_in({"PolicyDocument": each}))

    def prune(self, machine=None, grace=timedelta(0), stop_after=None):
        backend = AwsBackend((machine or self.machine).arn, self.apis)
        plan = plan_pruning(backend, grace)
        for removal in plan.removals[:stop_after]:
            remove(backend.client, removal)
            self.check_runs()
        return plan

    def inventory(self):
        kinds = (FUNCTION, FUNCTION_VERSION, MACHINE, MACHINE_VERSION, ROLE, *DATA)
        policies = sum(len(role.state) for role in self.account.of_type(ROLE))
        return Counter(resource.type for resource in self.account.of_type(*kinds)) + Counter(policies=policies)


def test_the_model_refuses_what_cloudformation_refuses_of_the_released_templates():
    plain, changed = RELEASED["plain"], RELEASED["changed"]
    with pytest.raises(DeployFailed, match="already exists on the role"):
        Shop(plain, changed, plain)

    shop = Shop(plain)
    with pytest.raises(DeployFailed, match="a resource failed"):
        shop.stack.deploy(changed, fail_after=Shop(plain).stack.deploy(changed))
    with pytest.raises(DeployFailed, match=r"already exists on the role|a version for this Lambda function exists"):
        shop.stack.deploy(changed)

    shop = Shop()
    with pytest.raises(DeployFailed, match="a resource failed"):
        shop.stack.deploy(plain, fail_after=len(plain["Resources"]))
    assert len(shop.account.resources) > 20


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_can_be_made_reverted_and_made_again_while_runs_are_open(change):
    shop = Shop()
    for number, changes in enumerate([(), (change,)] * 2 + [()]):
        shop.stack.deploy(template(*changes))
        shop.start(f"run-{number}")


@pytest.mark.parametrize(
    ("before", "after"),
    [((), ("code", "binding", "participant", "tracing", "grant")), (("retain",), ("retain", "code", "participant"))],
    ids=["default", "RETAIN"],
)
def test_an_update_can_be_retried_wherever_it_failed(before, after):
    for old, new in [(template(*before), template(*after)), (template(*after), template(*before))]:
        for count in range(1, Shop(old).stack.deploy(new) + 1):
            shop = Shop(old)
            shop.start("open")
            with pytest.raises(DeployFailed, match="a resource failed"):
                shop.stack.deploy(new, fail_after=count)
            shop.stack.deploy(new)
            shop.start("new")


@pytest.mark.parametrize(
    ("before", "after", "survives"),
    [((), ("code",), True), ((), ("binding",), False), (("retain",), ("retain", "code", "participant"), True)],
)
def test_a_run_that_starts_during_a_failed_update_keeps_all_but_the_targets_that_the_update_added(
    before, after, survives
):
    shop = Shop(template(*before))
    with pytest.raises(DeployFailed):
        shop.stack.deploy(template(*after), fail_after=Shop(template(*before)).stack.deploy(template(*after)))
    shop.apis.running["meanwhile"] = shop.account.versions(shop.machine)[-1]
    if not survives:
        with pytest.raises(AssertionError, match="External_book"):
            shop.check_runs()
        shop.stack.watch = lambda: None
        shop.stack.deploy(template(*after))
    shop.check_runs()


def test_another_role_takes_the_policies_from_open_runs_and_preflight_says_so():
    before, after = template(), template("own role")
    shop = Shop(before)
    shop.start("open")
    with pytest.raises(AssertionError, match=r"Control|Participant_|External_"):
        shop.stack.deploy(after)
    found = losses(StackChange("Shop", before["Resources"], after["Resources"], {}), "SagaMachine117B8F21")
    assert [loss.split()[:2] for loss in found] == [["takes", "lambda:InvokeFunction"]] * 2


@pytest.mark.parametrize("name", RELEASED)
def test_preflight_passes_an_upgrade_and_a_change_that_keeps_runs_whole(name):
    upgraded = template() if name == "plain" else template("binding", "participant", "tracing")
    for before, after in [(RELEASED[name], upgraded), (template("participant"), template("binding"))]:
        change = StackChange("Shop", before["Resources"], after["Resources"], {})
        used = [key for key in change.before if key.startswith(("SagaMachine", "SagaControl", "SagaParticipant"))]
        assert [loss for key in used for loss in losses(change, key)] == []


def test_a_failed_create_leaves_nothing():
    created = template("express", "published")
    for count in range(1, len(created["Resources"]) + 1, 3):
        shop = Shop()
        with pytest.raises(DeployFailed, match="a resource failed"):
            shop.stack.deploy(created, fail_after=count)
        assert shop.account.resources == {}


def test_after_destroy_and_redeploy_the_name_finds_the_new_saga_and_prune_removes_the_old_one_but_not_its_data():
    shop = Shop(template("express"))
    old, data = shop.machine, shop.account.of_type(*DATA)
    shop.start("open")
    shop.stack.destroy()
    assert find_machine("shop", shop.apis) == old.arn
    shop.new_stack()
    shop.stack.deploy(template("express"))
    assert find_machine("shop", shop.apis) == shop.machine.arn

    assert shop.prune(old).removals == shop.prune().removals == []
    shop.apis.running.clear()
    shop.apis.logged = {group.id for group in shop.account.of_type(LOG_GROUP)}
    assert shop.prune(old, timedelta(hours=1)).removals == []
    shop.prune(old)
    assert shop.inventory() == Shop(template("express")).inventory() + Counter(resource.type for resource in data)


def test_two_live_stacks_are_still_ambiguous():
    shop = Shop(template())
    shop.new_stack()
    shop.stack.deploy(template())
    with pytest.raises(SagaError, match="'shop' is deployed 2 times"):
        find_machine("shop", shop.apis)


@pytest.mark.parametrize("history", [["plain"], ["changed"], ["plain", "changed"]], ids="-".join)
def test_a_released_stack_is_upgraded_in_place_with_its_runs_open(history):
    shop, changed = Shop(), template("binding", "participant", "tracing")
    for name in history:
        shop.stack.deploy(RELEASED[name])
        shop.start(name)
    stateful = shop.account.of_type(MACHINE, *DATA)
    with pytest.raises(DeployFailed, match="a resource failed"):
        shop.stack.deploy(template(), fail_after=20)
    for each in (template(), changed, template(), template("code")):
        shop.stack.deploy(each)
        shop.prune()
    assert shop.account.of_type(MACHINE, *DATA) == stateful

    shop.apis.running.clear()
    kept = shop.prune().kept
    # A role that left the stack under the release has no tag to prove whose it is.
    untagged = [name for name, why in kept.items() if why == "this role is not tagged as stepsaga's"]
    assert len(untagged) == ("changed" in history)
    assert shop.inventory() == Shop(template("code")).inventory() + Counter(
        {ROLE: len(untagged), "policies": len(untagged)}
    )


@pytest.mark.parametrize(
    ("always", "changes"),
    [
        ((), [change for change in CHANGES if change not in ("bound version", "express")]),
        (("express",), ["code", "binding", "tracing"]),
    ],
)
def test_a_hundred_deploys_with_failures_and_prunes_keep_runs_whole_and_leave_nothing_over(always, changes):
    shop, chance = Shop(template(*always)), random.Random(1)
    variants = [template(*always, change) for change in changes]
    for number in range(100):
        shop.start(f"run-{number}")
        try:
            shop.stack.deploy(chance.choice(variants), fail_after=chance.choice([None, None, chance.randint(1, 12)]))
        except DeployFailed as error:
            assert str(error) == "a resource failed"
        for name in [name for name in shop.apis.running if chance.random() < 0.3]:
            del shop.apis.running[name]
        if number % 4 == 0:
            shop.prune(stop_after=chance.choice([None, 2]))
    shop.apis.running.clear()
    shop.stack.deploy(template(*always))
    shop.prune()
    assert shop.inventory() == Shop(template(*always)).inventory()


def test_prune_keeps_one_copy_of_a_policy_for_as_long_as_any_run_needs_it():
    shop = Shop(template("binding"))
    shop.start("first")
    for changes in [(), ("binding",), (), ("binding",)]:
        shop.stack.deploy(template(*changes))
    shop.prune()
    assert shop.inventory()["policies"] == Shop(template("binding")).inventory()["policies"]
    for changes in [(), ("code",)]:
        shop.stack.deploy(template(*changes))
        shop.prune()
    assert shop.inventory()["policies"] == Shop(template()).inventory()["policies"] + 1


def test_prune_leaves_what_is_not_stepsagas():
    shop = Shop(template("own role", "bound version"))
    role = next(role for role in shop.account.of_type(ROLE) if "Own" in role.id)
    hotel = next(function for function in shop.account.of_type(FUNCTION) if "Hotel" in function.id)
    role.state["by.hand.too"] = role.state["AdminCalls0123456789ab01234567"] = {"Statement": []}
    shop.stack.template = {name: {**each, "DeletionPolicy": "Retain"} for name, each in shop.stack.template.items()}
    shop.stack.deploy(template())
    assert shop.prune().kept[role.id] == "this role is not tagged as stepsaga's"
    assert {role.id, hotel.id} <= shop.account.resources.keys()
    assert list(role.state) == ["by.hand.too", "AdminCalls0123456789ab01234567"]


def test_a_log_group_goes_only_when_no_function_writes_to_it_and_it_is_empty():
    shop = Shop(template("published"))
    (group,) = (group.id for group in shop.account.of_type(LOG_GROUP) if "/money-" in group.id)
    shop.start("open")
    shop.stack.deploy(template())
    assert shop.prune().names("log group") == []
    shop.apis.running.clear()
    shop.apis.logged.add(group)
    assert "may hold events" in shop.prune().kept[group]
    # Its name has no nonce, since a new name would replace the group of every deployed saga.
    with pytest.raises(DeployFailed, match="LogGroup already exists"):
        shop.stack.deploy(template("published"))
    shop.apis.logged.clear()
    assert shop.prune().names("log group") == [group]
    shop.stack.deploy(template("published"))


@pytest.mark.parametrize("status", ["UPDATE_IN_PROGRESS", "UPDATE_FAILED", "UPDATE_ROLLBACK_FAILED"])
def test_prune_waits_for_a_stack_that_may_roll_back(status):
    shop = Shop(template(), template("code"))
    shop.stack.status = status
    with pytest.raises(Refused, match=f"the stack Shop is {status}"):
        shop.prune()
