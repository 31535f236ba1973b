"""Client: `SagaClient`, and its methods that start and read runs. Its base classes have the others."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from stepsaga.client.answering import Answering
from stepsaga.client.intake import Start
from stepsaga.client.listing import RunQuery
from stepsaga.client.operating import Operating
from stepsaga.client.run import Run, StatusFilter
from stepsaga.errors import InvalidInput, KeyConflict
from stepsaga.journal import opening, reruns
from stepsaga.journal.admission import admit, is_duplicate, metadata_text
from stepsaga.journal.journal import Journal
from stepsaga.language.retry import Duration, seconds
from stepsaga.protocol.store import Unavailable
from stepsaga.serialization.shapes import encode

# In seconds. A wait with a timeout reads the run at least `_POLLS` times, so that a short one answers promptly.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5
_POLLS = 20


@dataclass(frozen=True)
class Page(Sequence[Run]):
    """One page of `SagaClient.list`. It is a sequence of runs."""

    runs: list[Run]
    cursor: str | None
    """Pass it to `list` for the next page. None on the last."""

    def __getitem__(self, position: Any) -> Any:
        return self.runs[position]

    def __len__(self) -> int:
        return len(self.runs)


class SagaClient(Answering, Operating):
    """Starts, watches and operates the runs of one deployed saga.

    Every method that takes a `key` takes a run's business key, as text or as a value of the key field's own type, and
    raises `UnknownRun` if there is no such run. A key of several fields may be a tuple. A key that has several runs
    means the latest, and a run's `id` in its place means that very run.

    Args:
        machine: The ARN of the saga's Standard state machine.
        saga: The saga itself. Inputs, replies and signals are then checked by its models, validators included, and
            results come back as its types. Without it they are checked by the definition's JSON Schemas.
        input_model: The input's model alone, for code that does not import the saga.
        signal_models: The models of its signals, for the same.
        session: The boto3 session to use, in place of the default one.
    """

    def start(
        self,
        input: Any,
        *,
        key: object = None,
        wait: bool | Duration = False,
        retry_for: Duration | None = None,
        again: bool = False,
        metadata: Mapping[str, Any] | None = None,
    ) -> Run:
        """Begin a run, or return the run that already has this business key and input.

        Once this returns, the run is in the journal and will be finished, even if its execution never starts.
        So a start that Step Functions throttles raises nothing, which would invite a second run. It returns a run
        whose `delayed` is true, and a caller that starts many runs should then slow down.

        Args:
            input: The input, as its model or as plain values.
            key: The business key, for a saga that names none. Without one, each start is a new run.
            wait: Whether to return only when the run has ended or is stuck. With a timedelta or a number of seconds,
                the run is returned as it is once that time has passed.
            retry_for: How long to go on trying a throttled execution, as a timedelta or in seconds. By default there
                are only the SDK's own retries, or with `wait=True` two minutes of them.
            again: If the last run under the key was compensated, begin another, with new idempotency keys and with
                any input. Otherwise the start is an ordinary one, so a repeat returns the run that it began, unless
                that has been compensated too.
            metadata: Plain JSON values of up to 2,048 bytes, such as a trace context, which steps read as
                `ctx.metadata`. A repeat may have other metadata, and the run keeps the first.

        Raises:
            InvalidInput: The input does not fit its model, or the metadata cannot be stored.
            KeyConflict: A run with this key has other input.
            RunErased: The run with this key has been erased, and the key is still taken. It is a KeyConflict.
            Refused: With `again`, a late reply has made the compensated run owe something.
        """
        backend, deployment = self.backend, self.backend.deployment
        admitted = admit(deployment.opening, encode(input, "the input"), self._input_type)
        given_keys = () if key is None else self._spellings(key)
        if given_keys and admitted.key not in (None, *given_keys):
            raise InvalidInput(f"key={key!r} contradicts the input, whose business key is {admitted.key!r}")
        if again and admitted.key is None and not given_keys:
            raise InvalidInput(
                "again=True needs the business key of the earlier run, and the saga names none; pass key="
            )
        made_up = backend.token()
        own_key = (*given_keys, made_up)[0] if admitted.key is None else admitted.key
        patience = opening.FIRST_CHECK * (wait is True) if retry_for is None else round(seconds(retry_for) * 1000)
        longest = math.inf if wait is True else seconds(wait or 0)
        limit = backend.now() + longest * 1000
        request = Start(own_key, admitted, patience, longest, again, metadata_text(metadata))
        journal, is_delayed = self._as_permitted("start", "start", lambda intake: intake.begin(request))
        if not is_duplicate(journal.header, admitted, journal.fetch):
            journal = _earlier_duplicate(journal, request)
        run = self._run(journal)
        if wait is True:
            return self.wait(run.id)
        if wait and not is_delayed:
            with suppress(Unavailable):  # The run has begun, and an error would invite a second one.
                return self._await(self.status(run.id), limit)
        run.delayed = is_delayed
        return run

    def status(self, key: object) -> Run:
        """Return a run as it is now.

        Args:
            key: The run's business key.
        """
        spellings = self._spellings(key)
        return self._run(self._as_permitted("status", "start", lambda intake: intake.journal(*spellings)))

    def wait(self, key: object, timeout: Duration | None = None) -> Run:
        """Return a run once it has ended or is stuck.

        Args:
            key: The run's business key.
            timeout: The longest to wait, as a timedelta or in seconds. By default there is no limit.

        Raises:
            TimeoutError: The time ran out. The run goes on.
        """
        limit = math.inf if timeout is None else self.backend.now() + seconds(timeout) * 1000
        if not (run := self._await(self.status(key), limit)).settled:
            raise TimeoutError(f"run {run.short_id!r} is still {run.status}")
        return run

    def _await(self, run: Run, limit: float) -> Run:
        """Read a run until it is settled, or until the time `limit` in milliseconds."""
        backend, pause = self.backend, _FIRST_PAUSE
        longest_pause = min(max((limit - backend.now()) / 1000 / _POLLS, _FIRST_PAUSE), _LONGEST_PAUSE)
        while not run.settled and backend.now() < limit:
            backend.sleep(min(pause, (limit - backend.now()) / 1000))
            run, pause = self.status(run.id), min(pause * 1.5, longest_pause)
        return run

    def list(
        self,
        status: StatusFilter | None = None,
        *,
        where: Mapping[str, object] | None = None,
        started_before: datetime | None = None,
        started_after: datetime | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Page:
        """Return one page of runs. It comes from an index, which may lag a change by a moment.

        Args:
            status: Only runs with this status. `open` means all that have not finished.
            where: Only runs whose input has these values, by the names in the saga's `search=`. A value may be text
                or have its field's type. With several fields, name the rarest value first.
            started_before: Only runs that began before this time.
            started_after: Only runs that began after this time.
            limit: The most runs on the page.
            cursor: The `cursor` of the page before.
        """
        query = RunQuery(self.backend, status, where, started_before, started_after, self._input_type)
        headers, cursor = query.page(limit, cursor)
        return Page([Run(header, self.backend, self.saga) for header in headers], cursor)


def _earlier_duplicate(last: Journal, request: Start) -> Journal:
    """Return the earlier run that a start repeats, as a message that is delivered late does. Else raise KeyConflict."""
    for journal in () if request.again else reruns.earlier(last):
        if is_duplicate(journal.header, request.admitted, journal.fetch):
            return journal
    advice = "use another business key"
    if request.again:
        advice = "again=True begins another run only once the last one has been compensated"
    elif last.header.state == "compensated":
        advice += ", or pass again=True to begin another run under this one"
    raise KeyConflict(f"run {last.run!r} exists, with other input; {advice}")
