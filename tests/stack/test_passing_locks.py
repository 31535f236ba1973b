"""The control function may wake the next run at a lock, under its own role and from either state machine."""

import json
from functools import cache
from types import SimpleNamespace

import aws_cdk as cdk
import pytest
from aws_cdk.assertions import Template

from stepsaga import ref
from stepsaga.cdk import Bundle, SagaMachine
from stepsaga.compiler import CONTROL
from stepsaga.journal import parking
from stepsaga.journal.journal import Journal
from stepsaga.journal.own_machine import OwnMachine
from stepsaga.protocol.wire import DESCRIBING_STATE
from stepsaga.testing import LocalRunner
from support.erasing import Account, account, accounts, charge, write

SAGA = accounts(charge, write, lock=ref(Account).customer)


@cache
def machine(express):
    return SagaMachine(cdk.Stack(cdk.App(), "Prod"), "Saga", saga=SAGA, bundle=Bundle.skip(), express=express)


@pytest.mark.parametrize("express", [False, True])
def test_the_lock_is_passed_on_with_the_grants_of_the_stack(express):
    with LocalRunner(machine(express)) as runner:
        for id in "abc":
            runner.start(account(id, size=10))
        runner.advance(3)
        assert [runner.client.status(id).status for id in "abc"] == ["completed"] * 3
    # This raises if the template has a dependency cycle.
    Template.from_stack(cdk.Stack.of(machine(express))).resource_count_is(
        "AWS::StepFunctions::StateMachine", 1 + express
    )


@pytest.mark.parametrize("pinned_to", [1, 2], ids=["an older version", "the latest"])
def test_an_express_execution_starts_a_parked_run_on_the_version_that_it_is_pinned_to(pinned_to):
    with LocalRunner(machine(True)) as runner:
        runner.run(account("holder", size=10), fail={"write": OSError(), "refund": OSError()})
        runner.start(account("next", size=10))
        runner.advance(1)
        blueprint, journal = runner.stack.blueprint, Journal(runner.client.backend, "accounts", "next")
        express, role, started = blueprint.values["Express"], blueprint.own[CONTROL].role, []

        def describe(arn):
            version = 2 if arn == express else int(arn.rpartition(":")[2])
            definition = journal.header.definition if version == pinned_to else "another"
            text = json.dumps(
                {"States": {DESCRIBING_STATE: machine(True).compiled.definition["States"][DESCRIBING_STATE]}}
            )
            for name, value in {"Express": "none", "ExpressVersion": "none", "Definition": definition}.items():
                text = text.replace(f"${{{name}}}", value)
            return {"definition": text}

        def checked(operation, answer):
            def call(**request):
                blueprint.check(role, "stepfunctions", operation, request)
                return answer(request["stateMachineArn"])

            return call

        versions = {"stateMachineVersions": [{"stateMachineVersionArn": f"{express}:{n}"} for n in (2, 1)]}
        backend = OwnMachine(express)
        backend.client = lambda _: SimpleNamespace(
            describe_state_machine=checked("DescribeStateMachine", describe),
            list_state_machine_versions=checked("ListStateMachineVersions", lambda _: versions),
            start_execution=checked("StartExecution", started.append),
        )
        assert journal.header.is_parked
        parking.wake(backend, journal)
        assert started == [f"{express}:{pinned_to}"]
        assert journal.header.check_at == journal.now() + parking.EXPRESS_CHECK
