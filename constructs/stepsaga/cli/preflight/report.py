"""Preflight: what was found, as data for `--json` and as text."""

from dataclasses import dataclass, field

from stepsaga.pictures.wording import counted

_RUNS_NAMED_PER_LOSS = 3


@dataclass(frozen=True)
class Loss:
    """Something that the deploy takes away and that open runs need.

    Args:
        saga: The name of the saga that the runs belong to.
        stack: The stack whose change causes the loss.
        change: What the deploy does, such as "removes Pay (AWS::Lambda::Function)".
        runs: The runs' business keys, and the names of executions whose run is not known yet.
    """

    saga: str
    stack: str
    change: str
    runs: list[str]

    def __str__(self) -> str:
        named = ", ".join(map(repr, self.runs[:_RUNS_NAMED_PER_LOSS]))
        more = ", ..." if len(self.runs) > _RUNS_NAMED_PER_LOSS else ""
        needed_by = f"{counted(len(self.runs), 'open run')} of {self.saga}"
        return f"{self.stack} {self.change}\n  needed by {needed_by}: {named}{more}"


@dataclass(frozen=True)
class AffectedSaga:
    """A deployed saga that uses a resource of the compared stacks.

    Args:
        saga: Its name.
        machine: The ARN of its state machine.
        open: The number of its open runs.
    """

    saga: str
    machine: str
    open: int


@dataclass
class Report:
    """The result of a preflight.

    Args:
        stacks: For each stack by name, whether it was compared, or why not.
        sagas: The sagas that the deploy may affect.
        losses: What the deploy takes from open runs. Preflight fails if there is any.
    """

    stacks: dict[str, str] = field(default_factory=dict)
    sagas: list[AffectedSaga] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"Stack {name}: {status}" for name, status in self.stacks.items()]
        lines += [f"Saga {saga.saga}: {counted(saga.open, 'open run')}" for saga in self.sagas]
        if not self.losses:
            return "\n".join([*lines, "This deploy takes nothing that an open run needs."])
        advice = "Keep these until the runs have ended, or resume or cancel the runs first."
        return "\n".join([*lines, "", *map(str, self.losses), "", advice])
