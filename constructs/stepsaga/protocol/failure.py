"""Why a call, an attempt or a run failed."""

from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict


def label_of(step: str, index: Sequence[int]) -> str:
    """Return a step's name with its item numbers, such as `reserve[3][0]` in nested loops."""
    return step + "".join(f"[{i}]" for i in index) if index else step


class Failure(BaseModel):
    """Why a run, or an `attempt`, rolled back or got stuck.

    Attributes:
        step: The step or word that failed, or None for a cause such as a cancel.
        error: The name of the exception's class, or of the error that a service reported.
        cause: The error's message, cut to 1,000 characters.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    step: str | None = None
    error: str
    cause: str = ""
    index: tuple[int, ...] = ()
    """The item's position in each enclosing `for_each`."""
    kinds: tuple[str, ...] = ()
    """The names of the exception's base classes."""

    def __str__(self) -> str:
        where = f"{label_of(self.step, self.index)}: " if self.step else ""
        return f"{where}{self.error}: {self.cause}" if self.cause else f"{where}{self.error}"
