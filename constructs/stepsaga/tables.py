"""Lays out tables with rich, for the command line, the text pictures and the cost report."""

import io
import sys
from collections.abc import Container, Sequence


def table_lines(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> list[str]:
    """Return exactly one line for each row, with the columns aligned and two spaces apart.

    A cell is never wrapped or cut, so ARNs and keys can be copied or passed to `grep`. Its text is never read as
    rich markup. The result has no styles, and does not depend on the terminal or on environment variables.

    Args:
        rows: The cells of each row. No row has more cells than the first. The caller must have escaped control
            characters, including line breaks.
        right: The positions of the columns that are aligned to the right, counted from 0.
    """
    if not rows:
        return []
    # Importing rich takes tens of milliseconds, which a command that prints no table should not pay.
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [Column(justify="right" if n in right else "left", no_wrap=True) for n in range(len(rows[0]))]
    table = Table.grid(*columns, padding=(0, 2, 0, 0))
    for row in rows:
        table.add_row(*map(Text, row))
    console = Console(file=io.StringIO(), width=sys.maxsize, force_terminal=False)
    return ["".join(segment.text for segment in line).rstrip() for line in console.render_lines(table, pad=False)]
