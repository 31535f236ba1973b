"""A start that waits on Express returns when its execution ends or its time is up, and does not poll meanwhile."""

import socket
import time

import boto3
from botocore.config import Config

from stepsaga.journal.aws import AwsBackend
from support.tally import ORDER, runner

MACHINE = "arn:aws:states:us-east-1:123456789012:stateMachine:shop"


def test_a_run_that_the_execution_has_ended_is_returned_without_a_pause(shop, monkeypatch):
    local, pauses = runner(shop.step("a"), express=True), []
    backend, start = local.client.backend, local.client.backend.start_express

    def start_and_wait(name, input, *, wait):
        assert wait == 5
        start(name, input, wait=wait)
        local.finish("o-1")

    monkeypatch.setattr(backend, "start_express", start_and_wait)
    monkeypatch.setattr(backend, "sleep", pauses.append)
    assert (local.client.start(ORDER, wait=5).status, pauses) == ("completed", [])


def test_an_execution_that_outlasts_the_wait_is_left_to_go_on(shop):
    with socket.create_server(("127.0.0.1", 0)) as silent:

        class Session:
            def client(self, service, config):
                config = config.merge(Config(inject_host_prefix=False))
                return boto3.client(service, endpoint_url=f"http://127.0.0.1:{silent.getsockname()[1]}", config=config)

        backend = AwsBackend(MACHINE, Session())
        backend.deployment = runner(shop.step("a")).compiled.deployment.replace(express=f"{MACHINE}-express")
        began = time.monotonic()
        backend.start_express("name", {}, wait=0.3)
        assert 0.3 <= time.monotonic() - began < 10
        silent.setblocking(False)
        with silent.accept()[0] as connection:
            assert b"StartSyncExecution" in connection.recv(4096)
