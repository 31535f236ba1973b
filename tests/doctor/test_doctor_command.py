"""`stepsaga doctor` asks first, and removes its stack or says what is left, however it ends."""

import signal

import pytest
from botocore.exceptions import EndpointConnectionError

from stepsaga.asl import TaskError
from support.command_line import assert_transcript, stepsaga
from support.doctor_account import ACCOUNT, REGION, aws_error


def doctor(*options):
    return stepsaga("doctor", "--yes", "--json", *options)


def verdicts(done):
    return [finding["verdict"] for finding in done.json["findings"]]


def test_it_says_what_it_creates_and_prints_a_table(account):
    done = stepsaga("doctor", stdin="y\n")
    name = account.template["Resources"]["Table"]["Properties"]["TableName"]
    assert (done.code, account.stack) == (0, None)
    assert_transcript("doctor", f"{done.err}\n{done.out}".replace(name, "stepsaga-doctor-0a1b2c3d"))


@pytest.mark.parametrize("answer", ["n\n", ""])
def test_without_a_yes_nothing_is_created(account, answer):
    done = stepsaga("doctor", stdin=answer)
    assert (done.code, account.template) == (7, None)
    assert f"account {ACCOUNT}, Region {REGION}" in done.err


@pytest.mark.parametrize("options", [(), ("--logs",)])
def test_logging_is_set_up_only_on_request_and_with_a_warning(account, options):
    done = doctor(*options)
    assert ("logs:" in str(account.template), "log delivery policy" in done.err) == (bool(options), bool(options))


def test_a_stack_that_fails_is_deleted_and_its_first_failure_is_shown(account):
    account.creates_as = "CREATE_FAILED"
    done = doctor()
    assert (done.code, account.stack, set(verdicts(done))) == (8, None, {"could not be tested here"})
    assert done.json["stopped_by"] == "the stack was not created: Table: denied by a policy"


def test_a_stack_that_was_refused_is_not_reported_as_left(account):
    account.failures = {"create_stack": [aws_error("AccessDenied", 403)], "delete_stack": [aws_error("AccessDenied")]}
    done = doctor()
    assert (done.code, done.json["left"], "AccessDenied" in done.json["stopped_by"]) == (8, [], True)


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (EndpointConnectionError(endpoint_url="x"), 8),
        (aws_error("InternalFailure", 500), 8),
        (aws_error("AlreadyExistsException"), 0),
        (KeyboardInterrupt(), 130),
    ],
)
def test_a_stack_is_deleted_although_the_answer_to_its_creation_was_lost(account, error, code):
    account.failures["the answer to create_stack"] = [error]
    assert (doctor().code, account.stack) == (code, None)


def test_a_stack_that_takes_too_long_is_deleted(account):
    account.creates_as = "CREATE_IN_PROGRESS"
    done = doctor()
    assert (done.code, account.stack) == (8, None)
    assert done.json["stopped_by"] == "gave up waiting for the stack to be created"


def test_a_timeout_keeps_the_findings_so_far(account):
    done = doctor("--timeout", "5s")
    assert (done.code, account.stack, "--timeout" in done.json["stopped_by"]) == (8, None, True)
    assert (verdicts(done)[0], verdicts(done)[-1]) == ("held", "could not be tested here")


def test_a_function_that_never_works_is_blamed_on_no_assumption(account):
    account.failures["invoke"] = [TaskError("Runtime.ImportModuleError")] * 1000
    done = doctor()
    assert (done.code, account.stack, set(verdicts(done))) == (8, None, {"could not be tested here"})
    assert "Runtime.ImportModuleError" in done.json["stopped_by"]


def test_ctrl_c_deletes_the_stack_and_keeps_the_findings_so_far(account):
    account.failures["redrive_execution"] = [KeyboardInterrupt()]
    done = doctor()
    assert (done.code, account.stack, done.json["left"], verdicts(done)[0]) == (130, None, [], "held")


def test_sigterm_does_the_same(account, monkeypatch):
    before = signal.getsignal(signal.SIGTERM)
    # The handler is called directly, because a real signal would end the test run if there were none.
    monkeypatch.setattr(account, "stop_execution", lambda **_: signal.getsignal(signal.SIGTERM)(signal.SIGTERM, None))
    assert (doctor().code, account.stack, signal.getsignal(signal.SIGTERM)) == (130, None, before)


def test_a_bug_in_the_doctor_still_deletes_the_stack(account):
    account.failures["redrive_execution"] = [ZeroDivisionError()]
    with pytest.raises(ZeroDivisionError):
        stepsaga("--debug", "doctor", "--yes")
    assert (account.template is not None, account.stack) == (True, None)


def test_a_failed_deletion_names_what_is_left_and_how_to_remove_it(account):
    account.deletes_as = "DELETE_FAILED"
    done = doctor("--profile", "my team")
    name = done.json["stack"]
    assert (done.code, done.json["ok"], set(verdicts(done))) == (8, False, {"held"})
    assert done.json["left"] == [f"AWS::CloudFormation::Stack {name}", f"AWS::DynamoDB::Table {name}"]
    assert "the clean-up did not finish: Table: denied by a policy" in done.err
    assert f"aws cloudformation delete-stack --stack-name {name} --region {REGION} --profile 'my team'" in done.err


@pytest.mark.parametrize(("error", "code"), [(aws_error("ExpiredToken"), 8), (KeyboardInterrupt(), 130)])
def test_if_aws_cannot_be_asked_everything_is_named_as_left(account, error, code):
    account.failures = {"delete_stack": [error], "describe_stack_resources": [error]}
    done = doctor()
    assert (done.code, len(done.json["left"])) == (code, len(account.template["Resources"]) + 1)
    assert all(resource in done.err.partition("may be left")[2] for resource in done.json["left"])


def test_a_deletion_that_never_ends_is_reported(account):
    account.deletes_as = "DELETE_IN_PROGRESS"
    done = doctor()
    assert (done.code, done.json["left_because"]) == (8, "gave up waiting for the stack to be deleted")
