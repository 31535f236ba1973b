"""Compiler: the JSONata that a definition uses, and the catchers that are built from it.

No expression reads a business value. Those stay JSON text, which Step Functions cannot round or reinterpret. Text in
an expression has single quotes, which need no escaping in JSON.
"""

from collections.abc import Sequence
from functools import cache

from stepsaga.compiler.states import Catcher
from stepsaga.protocol import signals


def template(expression: str) -> str:
    """Return `expression` as the value of a field, which Step Functions then evaluates."""
    return f"{{% {expression} %}}"


def from_input(*fields: str) -> dict[str, str]:
    """Return the template of an object that has these fields of the state's input."""
    return {name: template(f"$states.input.{name}") for name in fields}


INPUT = template("$states.input")
REPLY = "$states.result.Payload"
# Adding 0 gives a number even if the context has no count, as on Express.
REDRIVES = "$sum([0, $states.context.Execution.RedriveCount])"
SECONDS = template("$states.input.seconds")
FIRST_WAKE = "{'until': $min([$states.result.until])}"
"""When the first of the branches that were parked wants to go on. It is empty if none was parked."""
CAUGHT_AS_TEXT = template("$string({'error': $states.input.error, 'halted': $states.input.halted})")
"""What the Catches so far have seen, as the Cause of a Fail state."""
_INPUT_IN_ERROR = template("$parse($parse($states.errorOutput.Cause).errorMessage)")


def caught(step: str | None, depth: int, is_cut: bool = True) -> str:
    """Return an expression for what a Catch saw. It cannot fail, whatever the error lacks.

    Args:
        step: The name of the step or word that the state belongs to, if any.
        depth: The number of loops around the state.
        is_cut: Whether to shorten the Cause, which may have to fit in another Cause or beside a large payload.
    """
    place = (f"'step':'{step}'," if step else "") + ("'index':$states.input.index," if depth else "")
    if is_cut:
        return f"$states.errorOutput.{{{place}'Error':Error,'Cause':$substring($string(Cause),0,3000)}}"
    return f"$merge([$states.errorOutput,{{{place.removesuffix(',')}}}])"


def catch_failure(errors: Sequence[str], target: str, step: str | None, depth: int) -> Catcher:
    """Return a catcher that leads to `target` with the error as the input's `error`. See `caught` for the rest."""
    return Catcher(errors, target, ("error", caught(step, depth, not all(map(is_signal, errors)))))


def catch_later(pause: str, error: type[signals.Signal] = signals.Later) -> Catcher:
    """Return the catcher that leads to a state's pause. The handler has put that state's input in its error."""
    return Catcher((error.__name__,), pause, output=_INPUT_IN_ERROR)


def catch_halt(errors: Sequence[str], target: str, step: str | None, depth: int) -> Catcher:
    """As `catch_failure`, for a compensation that gives up. The first to do so stays in the input's `halted`."""
    return Catcher(errors, target, ("halted", caught(step, depth)), keeps_first=True)


@cache
def is_signal(error: str) -> bool:
    """Tell whether the name `error` is that of a signal, which only our own functions and states raise."""
    return error.startswith("Saga.")
