"""Rich consoles and tables that never read users' text as markup or escape sequences."""

import os
import sys
from collections.abc import Iterable, Sequence
from functools import cache

from rich import box
from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from batchgauge.errors import BatchgaugeError
from batchgauge.text import printable

COLOURS = {
    **dict.fromkeys(("pass", "succeeded", "OK", "idle", "recommended"), "green"),
    **dict.fromkeys(("fail", "failed", "FAIL", "high", "lost"), "red"),
    **dict.fromkeys(("inconclusive", "cancelled", "SKIPPED", "medium", "draining"), "yellow"),
    **dict.fromkeys(("unstable", "out_of_memory", "unsupported", "warning"), "yellow"),
    **dict.fromkeys(("running", "busy", "low"), "cyan"),
}
_LOG_WIDTH = 120


@cache
def console(*, stderr: bool = False) -> Console:
    has_width = (sys.stderr if stderr else sys.stdout).isatty() or "COLUMNS" in os.environ
    width = None if has_width else _LOG_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def text(content: str, style: str = "") -> Text:
    return Text(printable(content), style)


def coloured(word: str) -> Text:
    return text(word, COLOURS.get(word, ""))


def table(columns: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    """A title that ends in a colon aligns right. A column with nothing in it is left out."""
    cells = [[cell if isinstance(cell, Text) else text(cell) for cell in row] for row in rows]
    kept = [i for i in range(len(columns)) if any(row[i].plain for row in cells)]
    drawn = Table(
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
        header_style="dim",
        border_style="dim",
    )
    for title in (columns[i] for i in kept):
        is_figure = title.endswith(":")
        drawn.add_column(
            title.rstrip(":"),
            justify="right" if is_figure else "left",
            no_wrap=is_figure or title in ("ID", "Job"),
            overflow="fold",
        )
    for row in cells:
        drawn.add_row(*(row[i] for i in kept))
    return drawn


def show(content: RenderableType) -> None:
    """Print an answer, without the spaces that Rich pads each line with."""
    for segments in Segment.split_lines(console().render(content)):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console().print(line, soft_wrap=True)


def note(message: str) -> None:
    """Say what is going on, on stderr, so that stdout holds only the answer."""
    console(stderr=True).print(text(message, "dim"), soft_wrap=True)


def print_error(error: BatchgaugeError | OSError) -> None:
    message, hint = (
        (str(error), None) if isinstance(error, OSError) else (error.message, error.hint)
    )
    console(stderr=True).print(
        Text.assemble(("Error: ", "bold red"), text(message)), soft_wrap=True
    )
    if hint:
        console(stderr=True).print(text(hint), soft_wrap=True)
