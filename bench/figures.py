"""What a section reports: Markdown tables, some of whose rows are held against a target."""

from dataclasses import dataclass, field


@dataclass
class Table:
    headings: list[str]
    rows: list[list[str]] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)

    def add(self, *cells: object) -> None:
        self.rows.append([number(cell) if isinstance(cell, int | float) else str(cell) for cell in cells])

    def verdict(self, met: bool, reason: str) -> str:
        """Return the cell for a target. `reason` is shown below the table if the target is missed."""
        if not met and reason not in self.reasons:
            self.reasons.append(reason)
        return "met" if met else "**missed**"

    def __str__(self) -> str:
        widths = [max(3, *map(len, column)) for column in zip(self.headings, *self.rows, strict=True)]
        rows = [self.headings, ["-" * width for width in widths], *self.rows]
        lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows]
        return "\n\n".join(["\n".join(lines), *(f"Missed: {reason}" for reason in self.reasons)])


def number(value: float) -> str:
    """Format a number with three significant digits, but never fewer than the whole part has."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
