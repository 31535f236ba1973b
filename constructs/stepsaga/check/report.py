"""Check: what a sweep found, as plain data."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic_core import to_jsonable_python

from stepsaga.protocol.failure import label_of

Role = Literal["action", "compensation", "reply", "journal", "state", "run"]


@dataclass(frozen=True, slots=True)
class Injection:
    """One fault at one place."""

    kind: str
    """Such as `CrashAfterEffect`, `WriteRefused` or `Stop`."""
    at: str
    """The place, unique within a run."""
    role: Role = "run"
    step: str = ""
    """The step that the place belongs to, or empty."""
    index: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{self.kind} at {self.at}"


@dataclass(slots=True)
class Seen:
    """One attempt at a user's function or a stub. Times are virtual seconds since the run began."""

    step: str
    index: tuple[int, ...]
    role: str
    call: str
    started: float
    ended: float
    ran: bool
    """Whether the user's code was entered."""
    result: str | None
    """The start of what it returned, as text."""
    error: str | None
    fault: str | None
    """The kind of the fault that struck it."""
    rejected: bool = False
    """Whether the error is a definite "no"."""

    @property
    def label(self) -> str:
        return label_of(self.step, self.index)


@dataclass(frozen=True)
class Violation:
    """A broken promise, and the faults that it took."""

    rule: str
    """A fixed name for the kind of violation."""
    message: str
    meaning: str
    """The usual cause, and the fix."""
    scenario: str
    """The scenario's id, which `check(only=...)` takes."""
    faults: tuple[Injection, ...]
    timeline: tuple[str, ...]
    reproduce: str
    """Python to paste."""

    def __str__(self) -> str:
        lines = [f"{self.rule}: {self.message}", f"Faults: {self.scenario}"]
        lines += [f"  {line}" for line in self.timeline]
        return "\n  ".join([*lines, self.meaning, f"Reproduce: {self.reproduce}"])


@dataclass(frozen=True, slots=True)
class Result:
    """One scenario. Every one of its faults fired."""

    id: str
    faults: tuple[Injection, ...]
    status: str
    """How the run ended under the faults: `completed`, `compensated` or `stuck`."""
    healed: str | None
    """How a stuck run ended once it was healed and resumed."""
    violation: Violation | None
    attempts: tuple[Seen, ...]


@dataclass
class Report:
    saga: str
    depth: int
    results: list[Result] = field(default_factory=list)
    violations: list[Violation] = field(default_factory=list)
    """One for each distinct cause, with its fewest faults. `results` has every scenario that showed one."""
    notes: list[str] = field(default_factory=list)
    """What the sweep did not cover."""
    seconds: float = 0.0

    @property
    def ok(self) -> bool:
        return not self.violations

    @property
    def scenarios(self) -> int:
        return len(self.results)

    def __bool__(self) -> bool:
        """So that `assert check(...)` means what it says."""
        return self.ok

    def __str__(self) -> str:
        count, failing = len(self.violations), sum(result.violation is not None for result in self.results)
        found = f"{count} violation{'s' * (count > 1)}, seen in {failing:,} of them" if count else "no violations"
        tried = f"{self.scenarios:,} scenario{'s' * (self.scenarios != 1)} at depth {self.depth}"
        summary = "\n".join([f"{self.saga}: {tried} in {self.seconds:.1f} s, {found}", *self.notes])
        return "\n\n".join([*map(str, self.violations), summary])

    __repr__ = __str__

    def as_json(self, details: bool = True) -> dict[str, Any]:
        """`details` adds every scenario and its attempts."""
        names = ["saga", "depth", "ok", "scenarios", "seconds", "notes"]
        names += ["violations", "results"] if details else ["violations"]
        data: dict[str, Any] = to_jsonable_python({name: getattr(self, name) for name in names})
        return data
