"""Preflight: what was found, as data for `--json` and as text."""

from dataclasses import dataclass, field

from stepsaga.pictures.labels import counted

# The text is bounded by these limits. The JSON has everything.
_RUNS_NAMED_PER_LOSS = 3
_UNMOVABLE_RUNS_SHOWN = 10
_DIFFERENCES_SHOWN = 3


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
class UnmovableRun:
    """An open run that could not be moved to the new version of its saga.

    Args:
        run: Its business key.
        differences: The differences between the versions for which the move would be refused.
    """

    run: str
    differences: list[str]

    def __str__(self) -> str:
        shown, hidden = self.differences[:_DIFFERENCES_SHOWN], len(self.differences) - _DIFFERENCES_SHOWN
        more = [f"and {hidden:,} more; --json lists them all"] if hidden > 0 else []
        return "\n".join(f"    {self.run!r}: {difference}" for difference in (*shown, *more))


@dataclass
class AffectedSaga:
    """A deployed saga that uses a resource of the compared stacks.

    Args:
        saga: Its name.
        machine: The ARN of its state machine.
        open: The number of its open runs.
        unmovable: The open runs that could not be moved to the version that is about to be deployed.
        move_check_error: Why `unmovable` may be incomplete, or None if every open run was checked.
    """

    saga: str
    machine: str
    open: int
    unmovable: list[UnmovableRun] = field(default_factory=list)
    move_check_error: str | None = None

    def __str__(self) -> str:
        lines = [f"Saga {self.saga}: {counted(self.open, 'open run')}"]
        if self.unmovable:
            runs = counted(len(self.unmovable), "run")
            lines.append(f"  {runs} could not move to the new version with `resume --code latest`:")
            lines += map(str, self.unmovable[:_UNMOVABLE_RUNS_SHOWN])
            if (hidden := len(self.unmovable) - _UNMOVABLE_RUNS_SHOWN) > 0:
                lines.append(f"    and {counted(hidden, 'more run')}; --json lists them all")
            lines.append("  That does not fail this check, because a run finishes on the version that it is on.")
        if self.move_check_error:
            lines.append(f"  Could not tell which runs could move to the new version: {self.move_check_error}")
        return "\n".join(lines)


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
        lines += map(str, self.sagas)
        if not self.losses:
            return "\n".join([*lines, "This deploy takes nothing that an open run needs."])
        advice = "Keep these until the runs have ended, or resume or cancel the runs first."
        return "\n".join([*lines, "", *map(str, self.losses), "", advice])
