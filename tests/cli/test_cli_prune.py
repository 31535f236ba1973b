"""Versions in a ministack of this module's own, with runs written straight into the journal."""

import socket
import uuid

import pytest

from stepsaga.client.client import SagaClient
from stepsaga.journal.admission import Admitted
from stepsaga.journal.aws import AwsBackend
from stepsaga.journal.journal import Journal
from stepsaga.journal.opening import new_header
from support import cli_sagas
from support.cli_account import code, create_function, create_machine, definition_of
from support.command_line import stepsaga
from support.ministack import Ministack

pytestmark = pytest.mark.xdist_group("prune")


@pytest.fixture(scope="module")
def ministack(tmp_path_factory):
    with Ministack(tmp_path_factory.mktemp("prune")) as ministack:
        yield ministack


class Deployment:
    """Deploy number n has definition dn, state machine version n, and calls version n of the function."""

    def __init__(self, aws, deploys, function=None):
        self.aws, self.name = aws, uuid.uuid4().hex
        self.states, self.lambdas = aws.client("stepfunctions"), aws.client("lambda")
        self.function = function or create_function(self.lambdas, self.name)
        self.existing = create_function(self.lambdas, f"{self.name}-existing", Publish=True)
        self.machine = create_machine(self.states, cli_sagas.legacy, self.name)
        kinds = {"pk": "S", "sk": "S", "listed": "S", "due": "N"}
        aws.client("dynamodb").create_table(
            TableName=self.name,
            BillingMode="PAY_PER_REQUEST",
            AttributeDefinitions=[{"AttributeName": name, "AttributeType": kind} for name, kind in kinds.items()],
            KeySchema=keys("pk", "sk"),
            GlobalSecondaryIndexes=[
                {"IndexName": "runs", "KeySchema": keys("listed", "due"), "Projection": {"ProjectionType": "KEYS_ONLY"}}
            ],
        )
        self.shared, self.count = function is not None, 0
        self.deploy(deploys)

    def deploy(self, times=1):
        for _ in range(times):
            self.count += 1
            if not self.shared:
                self.lambdas.update_function_code(FunctionName=self.function, ZipFile=code(self.count), Publish=True)
            text = definition_of(
                cli_sagas.legacy,
                Table=self.name,
                Definition=f"d{self.count}",
                Participant_shop=f"{self.function}:{self.count}",
                External_book=f"{self.existing.removesuffix(':1')}:1" if self.count == 1 else self.function,
            )
            self.states.update_state_machine(stateMachineArn=self.machine, definition=text)
            self.states.publish_state_machine_version(stateMachineArn=self.machine)

    def record(self, key, **header):
        journal = Journal(AwsBackend(self.machine, self.aws.session), "legacy", key)
        journal.assume(new_header(journal, Admitted(key, "{}", ("x",))).replace(**header))
        journal.save()

    def prune(self, *words, stdin=None):
        return stepsaga("prune", self.machine, *words, stdin=stdin, env=self.aws.env)

    def left(self):
        """The numbers of the state machine's versions, and of the function's."""
        machines = AwsBackend(self.machine, self.aws.session).versions()
        functions = self.lambdas.list_versions_by_function(FunctionName=self.function)["Versions"]
        return (
            sorted(int(arn.rpartition(":")[2]) for arn in machines),
            sorted(int(version["Version"]) for version in functions if version["Version"] != "$LATEST"),
        )


def keys(partition, sort):
    return [{"AttributeName": partition, "KeyType": "HASH"}, {"AttributeName": sort, "KeyType": "RANGE"}]


NOW = ("--grace", "0", "--yes")


def test_what_an_open_run_or_the_current_deploy_uses_stays(ministack):
    saga = Deployment(ministack, 4)
    saga.record("ended", definition="d1", status="completed")
    saga.record("open", definition="d2")
    done = saga.prune(*NOW, "--json")
    assert done.json["kept"] == {f"{saga.machine}:4": "current", f"{saga.machine}:2": "needed by 'open'"}
    assert saga.left() == ([2, 4], [2, 4])
    # An existing Lambda's versions are its owner's.
    assert saga.lambdas.get_function(FunctionName=f"{saga.name}-existing", Qualifier="1")


def test_nothing_goes_in_a_dry_run_unasked_or_soon_after_a_deploy(ministack):
    saga = Deployment(ministack, 2)
    assert "Would remove 1 state machine version and 1 Lambda version." in saga.prune("--grace", "0", "--dry-run").out
    assert saga.prune("--grace", "0", stdin="n\n").code == 7
    assert "replaced too recently" in saga.prune("--yes").out
    assert saga.left() == ([1, 2], [1, 2])
    assert saga.prune("--grace", "0", stdin="y\n").code == 0
    assert saga.left() == ([2], [2])


@pytest.mark.parametrize("in_the_journal", [False, True])
def test_a_run_that_is_not_pinned_yet_keeps_the_version_that_its_execution_has(ministack, in_the_journal):
    saga = Deployment(ministack, 2)
    if in_the_journal:
        SagaClient(saga.machine, session=ministack.session).start({"id": "o-1"})
    else:
        saga.states.start_execution(stateMachineArn=saga.machine, input="{}")
    saga.deploy()
    saga.prune(*NOW)
    assert saga.left() == ([2, 3], [2, 3])


def test_a_shared_functions_version_goes_with_the_last_saga_that_names_it(ministack):
    first = Deployment(ministack, 3)
    second = Deployment(ministack, 2, function=first.function)
    first.prune(*NOW)
    assert first.left() == ([3], [1, 2, 3])
    second.prune(*NOW)
    assert second.left() == ([2], [2, 3])


def test_a_version_with_an_alias_stays(ministack):
    saga = Deployment(ministack, 3)
    route = {"stateMachineVersionArn": f"{saga.machine}:1", "weight": 100}
    saga.states.create_state_machine_alias(name="old", routingConfiguration=[route])
    saga.lambdas.create_alias(FunctionName=saga.name, Name="canary", FunctionVersion="2")
    saga.prune(*NOW)
    assert saga.left() == ([1, 3], [1, 2, 3])


def test_a_version_that_comes_into_use_while_the_question_stands_stays(ministack, monkeypatch):
    saga = Deployment(ministack, 2)
    monkeypatch.setattr("stepsaga.cli.deploys.confirm", lambda *_: saga.record("reopened", definition="d1"))
    assert "come into use meanwhile" in saga.prune("--grace", "0").err
    assert saga.left() == ([1, 2], [1, 2])


def test_the_endpoint_option_reaches_every_client(ministack):
    saga = Deployment(ministack, 1)
    saga.record("o-1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = ministack.env | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        done = stepsaga("status", saga.machine, "o-1", "--endpoint-url", ministack.endpoint, env=env)
    assert f"o-1 --watch --endpoint-url {ministack.endpoint}" in done.out
