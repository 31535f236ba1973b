"""Protocol: the operations that a state can ask one of our functions to perform.

The compiler writes an operation into the state's payload, under `call`, and `runtime.handler` performs it. A
definition always invokes the function versions that were deployed with it, so the two never differ in release.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, dataclass_transform

from stepsaga.errors import SagaError
from stepsaga.protocol.codec import EMPTY, Wire
from stepsaga.protocol.conditions import Condition
from stepsaga.protocol.external import ExternalClaim, ExternalOutcome, LambdaCall
from stepsaga.protocol.records import FORMAT
from stepsaga.protocol.sources import Source
from stepsaga.protocol.wire import Backoff, Deployment, Ending, LoopSize, Shape, StepRules


class Binding(Wire):
    """A value to store under a name: a nested saga's input, or a note that a loop's item is finished."""

    name: str
    source: Source
    shape: Shape | None = None
    """The type that the value must fit."""


class ErrorPath(Wire):
    """The names of the errors that lead to one path of an attempt. asl-validator refuses a plain list of lists."""

    errors: Sequence[str]


class Callback(Wire):
    """How a callback step takes its reply."""

    within: int
    """In seconds."""
    schema: str
    irreversible: bool = False
    """The step comes at or after the pivot, and does not declare its effect harmless."""


class Reminder(Wire):
    """A step to run while a callback step or a `receive` is still waiting."""

    step: str
    after: int
    """In seconds from the start of the wait."""


class Awaited(Wire):
    """The callback step, or the `receive` and the type of its signal, that a reminder belongs to."""

    name: str
    signal: str | None = None
    interrupted_by: str | None = None


@dataclass_transform(frozen_default=True, kw_only_default=True)
class _KeywordFields(Wire):
    """Tells type checkers that fields are passed by name, so that a required one may follow an inherited default."""


class Operation(_KeywordFields):
    """One invocation's work. In JSON, the key `op` holds the subclass's `tag`, which the log shows too.

    Any operation can take on the work in these three fields, which saves the transition of a state for it.
    """

    tag: ClassVar[str]
    _by_tag: ClassVar[dict[str, type["Operation"]]] = {}

    settles: ExternalOutcome | None = None
    """First: record the success of the external call in the state before."""
    binds: Binding | None = None
    """Then: store this value."""
    ends: Ending | None = None
    """After the operation's own work: complete the run."""

    def __init_subclass__(cls, tag: str = "") -> None:
        super().__init_subclass__()
        cls.tag, cls._by_tag[tag] = tag, cls

    @classmethod
    def parse(cls, data: Mapping[str, Any]) -> Any:
        """Read an operation of any kind. Raises SagaError for one that this release does not have."""
        if data["op"] not in cls._by_tag:
            raise SagaError(f"this function's stepsaga has no operation {data['op']!r}; upgrade it")
        return super(Operation, cls._by_tag[data["op"]]).parse(data)

    def data(self) -> dict[str, Any]:
        return {"op": self.tag, **super().data()}

    @property
    def subject(self) -> str:
        """The name of the step or word that the operation belongs to, for logs and failures."""
        return ""


class StepOperation(Operation):
    """An operation for one step, whose code is a participant's or an existing Lambda."""

    step: StepRules

    @property
    def subject(self) -> str:
        return self.step.name


class WordOperation(Operation):
    """An operation for one word, whose decision the journal holds under the word's name."""

    name: str = ""

    @property
    def subject(self) -> str:
        return self.name


class Act(StepOperation, tag="act"):
    """Claim a step, run its action and record the outcome."""

    function: str = ""
    """The name under which the participant knows the step, if the saga gives it another."""
    existing: LambdaCall | None = None
    """What to call in place of a participant's function."""
    args: Mapping[str, Source] = EMPTY
    probe: Mapping[str, Source] | None = None
    """The probe's arguments, if the step has a probe."""
    keep: bool = False
    """A later step reads the result, so it is worth carrying along."""
    callback: Callback | None = None
    reminds_of: Awaited | None = None


class Undo(StepOperation, tag="undo"):
    """Run a step's compensation, if it is owed."""

    function: str = ""
    existing: LambdaCall | None = None
    args: Mapping[str, Source] = EMPTY
    rank: int | None = None
    """Its place in the run's compensation chain. None in an attempt's own chain, which leaves the header alone."""


class Listen(StepOperation, tag="listen"):
    """Store the state's task token, so that a callback step's reply can wake the execution."""

    interrupted_by: str | None = None
    """The type of the signal that must wake it too."""


class Collect(StepOperation, tag="collect"):
    """Record a callback step's reply as its result, or record that none came, or else go on waiting."""

    function: str = ""
    returns: Shape | None = None
    """The reply's type, for a step that has no participant to know it."""
    keep: bool = False
    reminders: Sequence[Reminder] = ()
    within: int = 0
    """With reminders: how many seconds the whole wait has."""
    interrupted_by: str | None = None
    """The type of the signal that ends the wait."""
    signal_shape: Shape | None = None
    """What such a signal must fit."""


class BeginExternal(Operation, tag="begin"):
    """Claim an external call, and build the payload that the next state sends."""

    external: ExternalClaim
    rank: int | None = None
    """For a compensation, as in `Undo`."""

    @property
    def subject(self) -> str:
        return self.external.step.name


class ReviewExternal(Operation, tag="review"):
    """Record an external call that did not succeed. Then give up, or say how long to wait before the next claim."""

    external: ExternalOutcome
    backoff: Backoff

    @property
    def subject(self) -> str:
        return self.external.step.name


class Proceed(WordOperation, tag="pass"):
    """Do only what every operation can: open the run, record an external call, store a value or complete the run."""


class TakeLock(WordOperation, tag="lock"):
    """Take the saga's lock on an entity, or else wait in its queue."""

    entity: Source
    patience: int
    """For how many seconds from its start the run waits for the lock."""
    json_schema: str | None = None
    """The entity's, if equal entities can be spelled in several ways, as decimals and times can."""


class ListenForLock(WordOperation, tag="await lock"):
    """Store the task token by which the run is woken when its turn at the lock has come."""


class Choose(WordOperation, tag="choose"):
    """Choose path 0 if a condition holds, and otherwise path 1."""

    condition: Condition


class Sleep(WordOperation, tag="sleep"):
    """Fix the time at which a wait ends, and say how many seconds are left."""

    until: Source
    is_time: bool = False
    """The value is a point in time. Otherwise it is a length of time."""


class Receive(WordOperation, tag="receive"):
    """Take a signal and choose path 0, or find that the time is up and choose path 1, or else go on waiting."""

    signal: str
    shape: Shape
    within: int
    """In seconds."""
    has_otherwise: bool = False
    """Without a path 1, the end of the time is a failure."""
    guards: Mapping[str, int] = EMPTY
    """As in `StepRules`."""
    reminders: Sequence[Reminder] = ()


class ListenForSignal(WordOperation, tag="await"):
    """Store the state's task token, so that a signal can wake the execution."""

    signal: str


class PlanLoop(WordOperation, tag="plan"):
    """Store a loop's items, and list those that are not finished."""

    size: LoopSize
    last: str
    """The prefix of the journal item that shows an item to be finished."""
    shared: Sequence[Source] = ()
    """The fields and lists of results that the body takes from outside the loop."""
    is_wide: bool = False
    """So many items may run at once that their claims would collide on the header."""
    s3_items: Shape | None = None
    """The type of the items, if `items` names an S3 object that holds them."""
    wave: int | None = None
    """Where items can be parked: how many may be under way. The state is entered again after each wave of them."""


class Keep(WordOperation, tag="keep"):
    """Record that an attempt's body succeeded."""


class Divert(WordOperation, tag="divert"):
    """Record which path an attempt takes after its body failed."""

    paths: Sequence[ErrorPath]
    steps: Sequence[str]
    """The steps of the body."""
    irreversible: Sequence[str] = ()
    """Those of them that nothing undoes, and whose effect is not declared harmless."""


class RollBack(Operation, tag="roll_back"):
    """Decide to go back, and find the place in the compensation chain at which to begin."""


class PlanUndo(Operation, tag="plan_undo"):
    """List the items of a loop in which one of these steps is still owed a compensation."""

    steps: Sequence[str]


class Finish(Operation, tag="finish"):
    """Close the run as compensated, if nothing is owed."""

    notice: str | None = None
    """The `on_compensated` step, which has just had its turn."""


class ConfirmUndone(Operation, tag="confirm"):
    """Go on to the `on_compensated` step, if nothing is owed."""


class Park(Operation, tag="park"):
    """Note that the run waits with no execution, and until when."""


class SendDeadLetter(Operation, tag="stuck"):
    """Mark the run as stuck and send its dead letter. Clients read the deployment from this operation too."""

    deployment: Deployment

    def data(self) -> dict[str, Any]:
        # A client checks the format of the saga's stored items before it reads anything else.
        return {"format": FORMAT, **super().data()}
