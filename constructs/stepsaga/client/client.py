"""Client: `SagaClient`, which starts runs, reads them, and gives operators their verbs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from stepsaga.client import resolution
from stepsaga.client.intake import Intake
from stepsaga.client.listing import FOR_EVER, Listing
from stepsaga.client.proxied import ProxiedIntake
from stepsaga.client.run import Run
from stepsaga.errors import InvalidInput, KeyConflict, Refused, SagaError
from stepsaga.journal import backward, opening, replies
from stepsaga.journal.admission import admit, is_duplicate, key_spellings
from stepsaga.journal.aws_errors import DENIED, code_of
from stepsaga.journal.host import Backend, ProxyKind
from stepsaga.journal.journal import Journal
from stepsaga.journal.recovery import own_version, recover
from stepsaga.language.retry import Duration, seconds
from stepsaga.protocol import signals
from stepsaga.protocol.failure import Failure
from stepsaga.protocol.records import HEADER, Header
from stepsaga.protocol.wire import Deployment, Outline
from stepsaga.serialization import types
from stepsaga.serialization.shapes import conform, encode

if TYPE_CHECKING:
    from stepsaga.client.moves import Move
    from stepsaga.language.description import SagaDescription

T = TypeVar("T")

_NO_RESULT: Any = object()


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


class SagaClient:
    """Starts, watches and operates the runs of one deployed saga.

    Every method that takes a `key` takes a run's business key, as text or as a value of the key field's own type, and
    raises `UnknownRun` if there is no such run.

    Args:
        machine: The ARN of the saga's Standard state machine.
        saga: The saga itself. Inputs and replies are then checked by its models, validators included, and results come
            back as its types. Without it they are checked by the JSON Schemas in the definition.
        input_model: The input's model alone, for code that does not import the saga.
        session: The boto3 session to use, in place of the default one.
    """

    def __init__(
        self,
        machine: str | Backend,
        *,
        saga: SagaDescription | None = None,
        input_model: Any = None,
        session: Any = None,
    ) -> None:
        if isinstance(machine, str):
            from stepsaga.journal.aws import AwsBackend  # A local run needs no boto3.

            machine = AwsBackend(machine, session)
        self.backend = machine
        self.saga = saga
        self._input_model = input_model
        self._proxied: dict[str, ProxiedIntake] = {}

    @property
    def _input_type(self) -> Any:
        return self.saga.input if self.saga else self._input_model

    def _spellings(self, key: object) -> Sequence[str]:
        return key_spellings(self.backend.deployment.opening, key, self._input_type)

    def _journal(self, key: object) -> Journal:
        """Return the journal of the run that has this business key, however the key is spelled."""
        first, *others = self._spellings(key)
        return opening.journal_for(self.backend, self.backend.deployment.at.saga, first, others)

    def _exact_journal(self, run: str) -> Journal:
        return Journal(self.backend, self.backend.deployment.at.saga, run)

    def _run(self, journal: Journal) -> Run:
        return Run(journal, self.backend, self.saga)

    def _as_permitted(self, verb: str, kind: ProxyKind, work: Callable[[Intake | ProxiedIntake], T]) -> T:
        """Do the work directly or, if IAM denies that, through a proxy function, and remember which it was.

        A client is not told which grant its caller holds. The holder of a narrow one is denied before any change.
        """
        if proxied := self._proxied.get(verb):
            try:
                return work(proxied)
            except Exception as error:
                if code_of(error) not in (*DENIED, "ResourceNotFoundException"):
                    raise
                self._proxied.pop(verb, None)  # A deploy has changed the caller's grant.
        try:
            return work(Intake(self.backend))
        except Exception as error:
            if code_of(error) not in DENIED:
                raise
            denial = error
        try:
            if (proxy := self.backend.proxy(kind)) is not None:
                proxied = self._proxied[verb] = ProxiedIntake(self.backend, proxy)
                return work(proxied)
        except Exception as error:
            if code_of(error) not in DENIED:
                raise
            denial.add_note(f"The saga's {kind} proxy, which grant_{kind} allows, was denied too: {error}")
        raise denial

    def start(self, input: Any, *, key: object = None, wait: bool = False, retry_for: Duration | None = None) -> Run:
        """Begin a run, or return the run that already has this business key and input.

        Once this returns, the run is in the journal and will be finished, even if its execution never starts.
        So a start that Step Functions throttles raises nothing, which would invite a second run. It returns a run
        whose `delayed` is true, and a caller that starts many runs should then slow down.

        Args:
            input: The input, as its model or as plain values.
            key: The business key, for a saga that names none. Without one, each start is a new run.
            wait: Whether to return only when the run is completed, compensated or stuck.
            retry_for: How long to go on trying a throttled execution, as a timedelta or in seconds. By default there
                are only the SDK's own retries, or with `wait` two minutes of them.

        Raises:
            InvalidInput: The input does not fit its model.
            KeyConflict: A run with this key has other input.
        """
        backend, deployment = self.backend, self.backend.deployment
        admitted = admit(deployment.opening, encode(input, "the input"), self._input_type)
        given_keys = () if key is None else self._spellings(key)
        if given_keys and admitted.key not in (None, *given_keys):
            raise InvalidInput(f"key={key!r} contradicts the input, whose business key is {admitted.key!r}")
        own_key = next(each for each in (admitted.key, *given_keys, backend.token()) if each is not None)
        patience = opening.FIRST_CHECK * wait if retry_for is None else round(seconds(retry_for) * 1000)
        journal, is_delayed = self._as_permitted(
            "start", "start", lambda intake: intake.begin(own_key, admitted, patience, wait)
        )
        if not is_duplicate(journal.header, admitted, journal.fetch):
            raise KeyConflict(f"run {journal.run!r} exists, with other input; use another business key")
        if wait:
            return self.wait(journal.run)
        run = self._run(journal)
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
        """Return a run once it is completed, compensated or stuck.

        Args:
            key: The run's business key.
            timeout: The longest to wait, as a timedelta or in seconds. By default there is no limit.

        Raises:
            TimeoutError: The time ran out. The run goes on.
        """
        backend, pause = self.backend, 0.05
        limit = None if timeout is None else backend.now() + seconds(timeout) * 1000
        while not (run := self.status(key)).settled:
            if limit is not None and backend.now() >= limit:
                raise TimeoutError(f"run {run.key!r} is still {run.status}")
            backend.sleep(pause if limit is None else min(pause, (limit - backend.now()) / 1000))
            pause = min(pause * 1.5, 5)
        return run

    def list(
        self,
        status: str | None = None,
        *,
        started_before: datetime | None = None,
        started_after: datetime | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Page:
        """Return one page of runs. It comes from an index, which may lag a change by a moment.

        Args:
            status: Only runs with this status. `open` means all that have not finished.
            started_before: Only runs that began before this time.
            started_after: Only runs that began after this time.
            limit: The most runs on the page.
            cursor: The `cursor` of the page before.
        """
        if limit < 1:
            raise SagaError("limit must be 1 or more")
        store, saga = self.backend.store, self.backend.deployment.at.saga
        started = range(
            _milliseconds(started_after) + 1 if started_after else 0,
            _milliseconds(started_before) if started_before else FOR_EVER,
        )
        listing = Listing(store, saga, status, cursor, min(limit + 1, 100), started)
        runs: dict[str, Run] = {}
        while len(runs) < limit and (entries := listing.take(limit - len(runs))):
            for item in filter(None, store.read([(entry.partition, HEADER) for entry in entries])):
                journal = self._exact_journal(item["run"])
                header = journal.assume(Header.parse(item))
                run = self._run(journal)
                matches = status in (None, run.status) or (status == "open" and not header.finished)
                if matches and header.started_at in started:
                    runs[run.key] = run
        return Page([*runs.values()], listing.cursor())

    def cancel(self, key: object, reason: str = "") -> Run:
        """Roll a run back. A run that is already rolling back is left alone.

        Args:
            key: The run's business key.
            reason: Kept with the run, as the cause of its failure.

        Raises:
            Refused: The run is completed, or its pivot may have committed.
        """
        journal = self._journal(key)
        while not journal.header.is_rolling_back:
            change = backward.plan_rollback(journal, Failure(error=signals.CANCELLED, cause=signals.clipped(reason)))
            if change is None:
                why = "is completed" if journal.header.closed else "has reached its pivot and only goes forward"
                raise Refused(f"run {journal.run!r} cannot be cancelled: it {why}")
            recover(self.backend, journal, *change)
        return self._run(journal)

    def resume(self, key: object, code: Literal["pinned", "latest", "previous"] = "pinned") -> Run:
        """Give a stuck run new attempts. A run that is under way is left alone.

        Args:
            key: The run's business key.
            code: `pinned` stays on the run's own version. `latest` moves the run to the latest deploy, and `previous`
                takes its last move back.

        Raises:
            Refused: The run is finished, or it does not fit the other version. The error lists the differences.
        """
        if code not in ("pinned", "latest", "previous"):
            raise SagaError(f"code={code!r} must be 'pinned', 'latest' or 'previous'")
        journal = self._journal(key)
        if journal.header.finished:
            raise Refused(f"run {journal.run!r} is {journal.header.status}, so there is nothing to resume")
        while stuck := journal.header.stuck:
            if stuck.failure.error == signals.LATE_SUCCESS:
                resolution.refuse_if_owed_by_hand(journal)
            header = journal.header if code == "pinned" else self._moved(journal, code)
            recover(self.backend, journal, header.without_stuck_flag(stalls=0, progress=None))
        return self._run(journal)

    def _moved(self, journal: Journal, code: str) -> Header:
        header = journal.header
        if code == "previous" and not header.moved_from:
            raise Refused(f"run {journal.run!r} has not been moved, so it has no previous version")
        target = self.backend.version(header.moved_from[-1] if code == "previous" else None)
        if target is None:
            raise Refused(f"the previous version of run {journal.run!r} has been deleted; deploy its code again")
        if target.at.definition == header.definition:
            return header
        move = self._move(journal, target)
        if obstacles := move.obstacles():
            raise Refused(*(f"run {journal.run!r} cannot move to the {code} version: {each}" for each in obstacles))
        return move.header(is_taken_back=code == "previous")

    def _move(self, journal: Journal, target: Deployment) -> Move:
        from stepsaga.client.moves import Move  # Few clients ever move a run, and all of them start cold.

        return Move(journal, own_version(self.backend, journal.header), target)

    def obstacles_to_move(self, key: object, deployment: Deployment | None = None) -> Sequence[str]:
        """List the differences for which `resume(code="latest")` would be refused. Nothing is changed.

        Args:
            key: The run's business key.
            deployment: The version to compare the run with, in place of the latest.
        """
        target = deployment or self.backend.version(None) or self.backend.deployment
        return self._move(self._journal(key), target).obstacles()

    def resolve(
        self,
        key: object,
        step: str,
        verdict: resolution.Verdict,
        *,
        note: str,
        result: Any = _NO_RESULT,
        index: Sequence[int] = (),
    ) -> Run:
        """State what became of a step of a stuck run. The run stays stuck until `resume` is called.

        Args:
            key: The run's business key.
            step: The step's name in the version that the run is on.
            verdict: `done` if the action took effect, `not_done` if it had none and no request is still in flight, or
                `compensated` if you have undone it.
            note: What you checked or did. It is kept with the run.
            result: With `done`, what the action would have returned.
            index: For a step in a `for_each`, the item's position in each loop around it.

        Raises:
            Refused: The run is not stuck, an attempt may still be running, or the journal contradicts the verdict.
        """
        if verdict not in ("done", "not_done", "compensated"):
            raise SagaError(f"{verdict!r} must be 'done', 'not_done' or 'compensated'")
        if not note.strip():
            raise SagaError("a note is required: say what you checked or did, for whoever reads this run later")
        journal, place = self._journal(key), "".join(f"{i}#" for i in index)
        while True:
            version = own_version(self.backend, journal.header)
            known, record = resolution.find(journal, version.outline if version else None, step, place)
            text = None if result is _NO_RESULT else self._result(journal, step, known, result)
            if resolution.resolve(journal, known, record, verdict, note, text):
                return self._run(journal)

    def _model(self, definition: str | None, step: str, schema: str | None) -> Any:
        """Return the client's own type for a step's result, if the run's version has the same one. Else None."""
        model = self.saga.plan.returns.get(step) if self.saga else None
        if schema is None:
            return model if definition == self.backend.deployment.at.definition else None
        return model if model is not None and types.schema_of(model) == schema else None

    def _result(self, journal: Journal, step: str, known: Outline | None, result: Any) -> str:
        schema = known.json_schema if known else None
        model = self._model(journal.header.definition, step, schema)
        try:
            return conform(encode(result, "the result"), model, schema or "{}")
        except ValueError as error:
            raise InvalidInput(f"the result does not fit what {step} returns: {error}") from None

    def reply(self, token: str, value: Any = None) -> replies.Delivery:
        """Give a callback step its result.

        Args:
            token: The step's `ctx.reply_token`.
            value: The result, which must fit the step's `reply` type.

        Returns:
            `accepted`, or `duplicate` if the step already has an answer, or `late` if it has stopped waiting.

        Raises:
            InvalidInput: The value does not fit. The step goes on waiting.
            UnknownRun: No step has issued the token.
        """

        def answer(intake: Intake | ProxiedIntake) -> replies.Delivery:
            step, schema, definition = intake.question(token)
            model = self._model(definition, step, schema)
            try:
                text = conform(encode(value, "the reply"), model, schema or "{}")
            except ValueError as error:
                raise InvalidInput(f"the reply does not fit what {step} expects: {error}") from None
            return intake.answer(token, text)

        replies.parse_token(token)  # What is no token at all is refused here, without a request.
        return self._as_permitted("reply", "reply", answer)

    def reject(self, token: str, error: str | Exception = "Rejected", cause: str = "") -> replies.Delivery:
        """Answer a callback step with a definite "no". It returns what `reply` does.

        Args:
            token: The step's `ctx.reply_token`.
            error: An exception, or an error's name. An `attempt` matches it by that name.
            cause: The message that goes with an error's name.
        """
        if isinstance(error, str):
            failure = Failure(error=signals.clipped(error), cause=signals.clipped(cause), kinds=("Rejected",))
        else:
            failure = signals.failure_of(error)
        replies.parse_token(token)
        return self._as_permitted("reply", "reply", lambda intake: intake.answer(token, failure))


def _milliseconds(time: datetime) -> int:
    return round(time.timestamp() * 1000)
