"""Local stack: moto in place of AWS, for every botocore client in the process.

Calls are diverted in botocore's client class, so it does not matter when a client was made, or with which
credentials, endpoint, proxy or Region: none of them is consulted.
"""

import os
import pickle
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cache
from typing import Any, ClassVar
from unittest.mock import patch
from weakref import WeakKeyDictionary

import boto3
from botocore import UNSIGNED
from botocore.awsrequest import AWSResponse
from botocore.client import BaseClient
from botocore.config import Config
from moto.core.base_backend import BackendDict
from moto.core.botocore_stubber import BotocoreStubber, MockRawResponse
from moto.core.model_instances import reset_model_data
from moto.core.models import botocore_stubber
from moto.dynamodb.models import dynamodb_backends
from moto.s3.models import s3_backends

from stepsaga.errors import SagaError
from stepsaga.local.stack.template import Place

Request = dict[str, Any]
Variables = Mapping[str, str | None]

_resolve, _send = BaseClient._resolve_endpoint_ruleset, BaseClient._make_request  # type: ignore[attr-defined]
_DIRECT = Config(signature_version=UNSIGNED, retries={"total_max_attempts": 1})
_moto = BotocoreStubber()
_empty_tables: dict[tuple[Place, str], bytes] = {}


def set_variables(variables: Variables) -> Variables:
    """None unsets a variable. Returns what undoes the change."""
    before = {name: old for name, value in variables.items() if (old := os.environ.get(name)) != value}
    for name in before:
        if (value := variables[name]) is None:
            del os.environ[name]
        else:
            os.environ[name] = value
    return before


def _harmless_shell(place: Place) -> Variables:
    """In case a client is made, or a program is started, while the stack is open."""
    return {
        **{name: None for name in os.environ if name.startswith(("AWS_", "MOTO_"))},
        "AWS_ACCESS_KEY_ID": "local",
        "AWS_SECRET_ACCESS_KEY": "local",
        "AWS_REGION": place.region,
        "AWS_DEFAULT_REGION": place.region,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "MOTO_ACCOUNT_ID": place.account,
    }


@cache
def _session(place: Place) -> boto3.Session:
    return boto3.Session(region_name=place.region)


@cache
def _client(place: Place, service: str) -> Any:
    def answer(request: Any, **_: Any) -> AWSResponse:
        # Unsigned, so moto must read the Region from the URL or from here.
        request.headers["Authorization"] = (
            f"AWS4-HMAC-SHA256 Credential=local/20000101/{place.region}/{signing}/aws4_request"
        )
        try:
            reply = _moto.process_request(request)
        except NotImplementedError:
            reply = None
        if reply is None or reply[2] == "Not yet implemented":
            raise SagaError(f"moto cannot answer this call to {service} ({request.url}); stub or patch what makes it")
        return AWSResponse(request.url, reply[0], reply[1], MockRawResponse(reply[2]))  # type: ignore[arg-type]

    client: Any = _session(place).client(service, config=_DIRECT)  # type: ignore[call-overload]
    signing = client.meta.service_model.signing_name
    client.meta.events.unregister("before-send", botocore_stubber)  # It would answer too, inside a user's mock_aws.
    client.meta.events.register("before-send", answer)
    return client


def _diverted_resolve(client: Any, model: Any, request: Request, context: Request, **options: Any) -> Any:
    cloud, service = Cloud.current, client.meta.service_model.service_name
    assert cloud is not None
    cloud.before(service, model.name, request)
    context["stepsaga_request"] = request
    return _resolve(*cloud.counterpart(service, model.name), request, context, **options)


def _diverted_send(client: Any, model: Any, prepared: Request, context: Request) -> Any:
    cloud, service = Cloud.current, client.meta.service_model.service_name
    assert cloud is not None
    response, reply = _send(*cloud.counterpart(service, model.name), prepared, context)
    if response.status_code < 300:
        cloud.after(service, model.name, context["stepsaga_request"], reply)
    return response, reply


def _stores() -> list[dict[Any, Any]]:
    """The dictionaries in which moto keeps everything."""
    services = vars(BackendDict)["_instances"]
    return [s3_backends.bucket_accounts, *(regions for service in services for regions in service.values())]


def _take_from_moto() -> list[tuple[dict[Any, Any], dict[Any, Any]]]:
    taken = [(store, dict(store.items())) for store in _stores() if store]
    for store, _ in taken:
        store.clear()
    return taken


def _give_to_moto(taken: list[tuple[dict[Any, Any], dict[Any, Any]]]) -> None:
    for store, content in taken:
        store.update(content)


class Cloud:
    """One runner's resources. Several may be open; the one that was used last is in force.

    `before` sees each request and may refuse it. `after` sees those that succeeded.
    """

    current: ClassVar["Cloud | None"] = None
    _waiting: ClassVar["WeakKeyDictionary[Cloud, None]"] = WeakKeyDictionary()

    def __init__(
        self,
        place: Place,
        variables: Variables,
        before: Callable[[str, str, Request], None],
        after: Callable[[str, str, Request, Any], None],
        patches: Callable[[], Any],
    ) -> None:
        self.place = place
        self.variables = variables
        self.before = before
        self.after = after
        self._patches = patches
        self._content: list[tuple[dict[Any, Any], dict[Any, Any]]] = []
        self._undo = ExitStack()
        self._closed = False

    def client(self, service: str) -> Any:
        return _client(self.place, service)

    def counterpart(self, service: str, operation: str) -> tuple[Any, Any]:
        """Our client and its model of an operation. It would cache, for ever, each model of another client's."""
        client = self.client(service)
        return client, client.meta.service_model.operation_model(operation)

    def create(self, service: str, method: str, request: Request) -> None:
        """Make a request that `before` does not see. A table is copied from the last one that was made alike."""
        if service != "dynamodb":
            self._unseen(service, method, request)
            return
        tables, name = dynamodb_backends[self.place.account][self.place.region].tables, request["TableName"]
        if empty := _empty_tables.get(key := (self.place, repr(request))):
            tables[name] = pickle.loads(empty)
        else:
            self._unseen(service, method, request)
            _empty_tables[key] = pickle.dumps(tables[name])

    def _unseen(self, service: str, method: str, request: Request) -> None:
        before, self.before = self.before, lambda *_: None
        try:
            getattr(self.client(service), method)(**request)
        finally:
            self.before = before

    def replace_variables(self, variables: Variables) -> None:
        self.activate()
        self.suspend()
        self.variables = variables
        self.activate()

    def activate(self) -> None:
        if Cloud.current is self:
            return
        if self._closed:
            raise SagaError("this LocalRunner is closed, and its resources are gone; make a new one")
        if Cloud.current:
            Cloud._waiting[Cloud.current] = None
            Cloud.current.suspend()
        Cloud._waiting.pop(self, None)
        undo = self._undo
        undo.callback(_give_to_moto, _take_from_moto())
        _give_to_moto(self._content)
        undo.callback(set_variables, set_variables({**self.variables, **_harmless_shell(self.place)}))
        undo.enter_context(patch.object(BaseClient, "_resolve_endpoint_ruleset", _diverted_resolve))
        undo.enter_context(patch.object(BaseClient, "_make_request", _diverted_send))
        undo.enter_context(patch.object(boto3, "DEFAULT_SESSION", _session(self.place)))
        undo.enter_context(self._patches())
        Cloud.current = self

    def suspend(self) -> None:
        self._content = _take_from_moto()
        # moto remembers every object that it ever made, for a dashboard.
        reset_model_data()
        self._undo.close()
        Cloud.current = None

    def close(self) -> None:
        if self._closed:
            return
        self.activate()
        reset_model_data()
        for regions in s3_backends.values():
            regions.reset()  # Closes the objects' temporary files.
        self.suspend()
        self._closed, self._content = True, []
        for cloud in list(Cloud._waiting)[-1:]:
            cloud.activate()
