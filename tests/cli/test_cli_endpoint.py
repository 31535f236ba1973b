import pytest

from stepsaga.cli.deployed import Session


class Sent(Exception):
    pass


def test_a_synchronous_start_goes_to_the_endpoint_that_was_given():
    def stop(request, **_):
        raise Sent(request.url)

    states = Session(None, "us-east-1", "http://127.0.0.1:9").client("stepfunctions")
    states.meta.events.register("before-send", stop)
    with pytest.raises(Sent, match=r"^http://127\.0\.0\.1:9/$"):
        states.start_sync_execution(stateMachineArn="arn:aws:states:us-east-1:123456789012:stateMachine:m")
