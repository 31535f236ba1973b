"""Runtime: what handlers and the client need from the world. AWS and the local runner each provide it."""

from typing import Any, Protocol

from stepsaga.journal.journal import Environment
from stepsaga.protocol.wire import Deployment


class Host(Environment, Protocol):
    """For the handlers that a state machine calls. Methods raise `Unavailable` for what is worth repeating."""

    def send_letter(self, queue: str, body: str) -> None: ...

    def read_object(self, bucket: str, key: str) -> bytes: ...

    def log(self, line: dict[str, Any]) -> None: ...


class Backend(Host, Protocol):
    """For the client and the watchdog, which start executions."""

    @property
    def deployment(self) -> Deployment: ...

    def version(self, definition: str | None) -> Deployment | None:
        """Describe a pinned definition, or for None the one that is the latest right now. None if it is gone."""

    def locate(self, definition: str | None) -> str | None:
        """What to start in order to run a pinned definition, or the latest for None. None if it is gone."""

    def start(self, target: str, name: str, input: dict[str, Any]) -> None:
        """Start a Standard execution. One of that name may exist already."""

    def start_express(self, name: str, input: dict[str, Any], *, wait: bool) -> None: ...

    def execution_status(self, name: str) -> str | None:
        """The status of a Standard execution, or None if there is none of that name."""

    def wake(self, task_token: str) -> None:
        """End a task that waits on its token. The task may be gone."""

    def sleep(self, seconds: float) -> None: ...
