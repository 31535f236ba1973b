"""Simulator: finds what Step Functions refuses in an expression, although the JSONata library accepts it."""

from __future__ import annotations

import re
from collections.abc import Iterator

NAME = r"""[^\s.\[\]{}(),@#;:?+\-*/%|=<>^&!~"'`$]+"""

_TOKEN = re.compile(
    rf"""(?P<skip>\s+|/\*.*?\*/)
    |(?P<literal>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\d+(?:\.\d+)?(?:[eE][+-]?\d+)?)
    |(?P<variable>\$\$|\$(?:{NAME})?)
    |(?P<name>`[^`]*`|{NAME})
    |(?P<operator>\?\?|\?:|\.\.|.)""",
    re.VERBOSE | re.DOTALL,
)
_REGEX = re.compile(r"/(?:\\.|\[(?:\\.|[^\]\\])*\]|[^/\\])+/[im]*")
_WORD_OPERATORS = {"and", "or", "in"}
_KEYWORDS = {"true", "false", "null", "function", "λ"}


def refusals(text: str) -> Iterator[str]:
    """List the reasons why Step Functions would refuse an expression.

    Args:
        text: An expression that the library accepts, without `{% %}`.
    """
    # Step Functions gives an expression no input, so a bare name is valid only where there is a context value, as in a
    # predicate or after a dot. This stack says, for each open bracket, whether there is one.
    has_context = [False]
    previous = ""
    after_operand = after_step = undecidable = False
    position = 0
    while position < len(text):
        match = _TOKEN.match(text, position)
        assert match is not None
        kind, token = match.lastgroup, match.group()
        if token == "/" and not after_operand and (regex := _REGEX.match(text, position)):
            kind, match = "literal", regex
        position = match.end()
        if kind == "skip":
            continue
        if token in _WORD_OPERATORS and after_operand:
            kind = "operator"

        if token in ("??", "?:"):
            yield f"JSONata 2.0.6 has no {token} operator"
        elif token in ("$$", "$eval"):
            yield f"Step Functions does not support {token}"
        elif token == "|" or (token == "<" and previous == ")" and "function" in text):
            # Telling the names in a transform or a signature from fields would take a full parser.
            undecidable = True
        elif token in ("(", "[", "{"):
            applies = after_operand and (token != "(" or after_step)
            has_context.append(has_context[-1] or previous in (".", "^") or applies)
        elif token in (")", "]", "}") and len(has_context) > 1:
            has_context.pop()
        elif kind == "name" and token not in _KEYWORDS and not (previous == "." or has_context[-1] or undecidable):
            yield f"the field {token} is not read from anything; write $states.input.{token}"

        after_step = previous == "."
        after_operand = kind != "operator" or token in (")", "]", "}") or (after_step and token in "*%")
        previous = token
