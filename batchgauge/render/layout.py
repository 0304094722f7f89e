"""A part of the report, laid out once for Markdown, the terminal and the dashboard."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from batchgauge.render.units import UNKNOWN

_Row = TypeVar("_Row")


@dataclass(frozen=True)
class Cell:
    """Plain text, which each renderer escapes. In prose, backticks mark code."""

    text: str
    style: Literal["prose", "code", "strong", "soft", "badge"] = "prose"
    tone: str = ""
    """Picks the colour: a verdict, status or severity. A badge's default is its text."""
    note: str = ""
    """Secondary text, shown after `text`."""
    caption: str = ""
    """A line that the dashboard shows under the text."""
    bar: float | None = None
    """The length of a bar beside a figure, from 0 to 1."""
    details: Sequence[str] = ()
    """Lines that the dashboard shows when the cell is expanded."""
    snippet: str = ""
    """Code that the dashboard shows when the cell is expanded."""


@dataclass(frozen=True)
class Column(Generic[_Row]):
    title: str
    value: Callable[[_Row], Cell | str | None]
    kind: Literal["text", "number", "paragraph"] = "text"
    """A section with a `paragraph` column is drawn as a list, and not as a table."""
    dashboard_only: bool = False
    """For a column that would make a terminal's or a pull request's table too wide."""

    def cell(self, row: _Row) -> Cell:
        value = self.value(row)
        return value if isinstance(value, Cell) else Cell(value or "")


@dataclass(frozen=True)
class Section:
    """Rows are formatted only when shown, since a job may have thousands."""

    title: str
    columns: Sequence[Column[Any]]
    rows: Sequence[Any]
    note: str = ""
    code: str = ""
    """Python to paste, shown under the rows."""
    max_rows: int = 40
    """How many rows a summary shows."""
    folded: bool = False
    """Background, which Markdown puts in a closed <details>."""
    tab: Literal["overview", "comparison", "fixes", "serving", "points"] = "overview"

    @property
    def is_list(self) -> bool:
        return any(column.kind == "paragraph" for column in self.columns)

    def shown_columns(self, *, dashboard: bool = False) -> list[Column[Any]]:
        """The columns in which some row has a value."""
        return [
            column
            for column in self.columns
            if (dashboard or not column.dashboard_only)
            and any(_has_value(column.cell(row)) for row in self.rows)
        ]


def _has_value(cell: Cell) -> bool:
    return bool(cell.note) or cell.text not in ("", UNKNOWN)
