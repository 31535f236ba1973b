"""What a local run may connect to. Lookups and sockets are mocked beneath the guard, so nothing leaves the process."""

import http.client
import os
import socket
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from stepsaga import Participant, Saga, SagaError
from stepsaga.testing import LocalRunner, check

HOST, ADDRESS = "payments.invalid", "192.0.2.1"  # Both are reserved for examples.
REFUSED = f"tried to reach {HOST}.*start a fake on 127.0.0.1.*allow_hosts"


@pytest.fixture(autouse=True)
def wire(monkeypatch):
    """Lists what got past the guard."""
    passed, peers = [], {}

    def getaddrinfo(host, port, *_, **__):
        passed.append(("lookup", host))
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (ADDRESS if host == HOST else host, port))]

    def connect(own, address):
        passed.append(("connect", address[0]))
        peers[own] = address

    def send(own, data, *_):
        passed.append(("send", peers[own][0]))
        raise ConnectionResetError

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    monkeypatch.setattr(socket, "gethostbyname", lambda host: getaddrinfo(host, 0)[0][-1][0])
    for name, method in {"connect": connect, "connect_ex": connect, "send": send, "sendall": send}.items():
        monkeypatch.setattr(socket.socket, name, method)
    monkeypatch.setattr(socket.socket, "getpeername", lambda own: peers[own])
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    yield passed
    for own in peers:
        own.close()


def saga_calling(function):
    def act() -> None:
        with suppress(OSError):
            function()

    return Saga("pay", input=int, steps=[Participant("p").step(act, read_only=True)])


def run(function, **options):
    return LocalRunner(saga_calling(function), **options).run(1)


def raw(host=HOST):
    with socket.socket() as own:
        own.connect((host, 5432))


def in_a_pool():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(raw)  # Nobody looks at its result.


def library(name, proxy=None, scheme="http"):
    url = f"{scheme}://{HOST}/charges"
    if name == "urllib":
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({scheme: proxy} if proxy else {}))
        return lambda: opener.open(url, b"")
    module = pytest.importorskip(name)
    options = {"proxy": proxy} if name == "httpx" else {"proxies": {scheme: proxy}}
    return lambda: module.post(url, **options)


@pytest.mark.parametrize(
    "client",
    [
        raw,
        in_a_pool,
        lambda: socket.create_connection((HOST, 5432)),
        lambda: socket.gethostbyname(HOST),
        lambda: http.client.HTTPConnection(HOST).request("POST", "/"),
        "urllib",
        "requests",
        "httpx",
    ],
)
def test_no_client_gets_as_far_as_a_lookup(client, wire):
    with pytest.raises(SagaError, match=REFUSED):
        run(library(client) if isinstance(client, str) else client)
    assert wire == []


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("name", ["urllib", "requests", "httpx"])
def test_a_proxy_on_loopback_is_no_way_out(name, scheme, wire):
    with pytest.raises(SagaError, match=REFUSED):
        run(library(name, "http://127.0.0.1:3128", scheme))
    assert "send" not in dict(wire)


def test_a_connection_from_before_the_run_is_checked_when_it_is_used(wire):
    pooled = socket.socket()
    pooled.connect((ADDRESS, 5432))
    with pytest.raises(SagaError, match=f"tried to reach {ADDRESS}"):
        run(lambda: pooled.sendall(b"COMMIT"))
    assert "send" not in dict(wire)
    run(lambda: pooled.sendall(b"COMMIT"), allow_hosts=[HOST])
    assert ("send", ADDRESS) in wire


@pytest.mark.parametrize("event", ["socket.connect", "socket.sendto", "socket.sendmsg"])
def test_the_audit_events_of_a_bare_socket_are_checked(event):
    with socket.socket() as own, pytest.raises(SagaError, match=f"tried to reach {ADDRESS}"):
        run(lambda: sys.audit(event, own, (ADDRESS, 53)))


@pytest.mark.parametrize(
    "address", [("127.8.0.1", 1), ("::1", 1), ("::ffff:127.0.0.1", 1), ("LocalHost", 1), "db.sock"]
)
def test_loopback_and_unix_sockets_are_allowed(address):
    assert run(lambda: sys.audit("socket.connect", None, address)).status == "completed"


def test_an_allowed_host_is_reached_at_its_address_and_allows_no_other(wire):
    run(lambda: socket.create_connection((HOST, 5432)), allow_hosts=[HOST.upper()])
    assert wire == [("lookup", HOST), ("connect", ADDRESS)]
    with pytest.raises(SagaError, match=f"tried to reach {ADDRESS}"):
        run(lambda: raw(ADDRESS), allow_hosts=["other.invalid"])


def test_a_thread_that_outlives_its_run_is_still_refused_and_the_test_is_not(wire):
    go, errors = threading.Event(), []

    def later():
        go.wait()
        try:
            sys.audit("socket.connect", None, (ADDRESS, 443))
        except SagaError as error:
            errors.append(error)

    thread = threading.Thread(target=later)
    try:
        run(thread.start)
    finally:
        go.set()
    thread.join()
    assert len(errors) == 1
    raw()
    assert wire == [("connect", HOST)]


@pytest.mark.parametrize("hook", ["setup", "observe", "invariant"])
def test_the_hooks_of_a_check_are_held_to_the_same_hosts(hook, wire):
    with pytest.raises(SagaError, match=REFUSED):
        check(saga_calling(print), 1, **{hook: lambda: raw()})
    assert wire == []
    assert check(saga_calling(raw), 1, **{hook: lambda: raw()}, allow_hosts=[HOST], depth=0)


def test_env_is_set_for_the_functions_and_the_hooks_and_then_restored(monkeypatch):
    monkeypatch.setenv("PAYMENTS_URL", "real")
    seen = set()

    def look():
        seen.add(os.environ["PAYMENTS_URL"])

    run(look, env={"PAYMENTS_URL": "fake"})
    check(saga_calling(look), 1, setup=look, observe=look, env={"PAYMENTS_URL": "fake"}, depth=0)
    assert (seen, os.environ["PAYMENTS_URL"]) == ({"fake"}, "real")


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"allow_hosts": HOST}, "must be a list of hosts"),
        ({"allow_hosts": [f"https://{HOST}"]}, "no scheme, port or"),
        ({"allow_hosts": ["*"]}, "no scheme, port or"),
        ({"env": {"PORT": 80}}, "'PORT', with a value of type int"),
        ({"env": ["A=b"]}, "must be a dict"),
    ],
)
def test_options_that_cannot_work_are_refused(options, told):
    with pytest.raises(SagaError, match=told):
        run(print, **options)
