"""A chart as plain data. `static/charts.js` draws and styles it."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

Symbol = Literal["square", "diamond", "triangle", "cross"]

COLOURS = 8
"""How many series the palette tells apart."""


class Axis(BaseModel):
    title: str
    """Always includes the unit."""
    scale: Literal["linear", "log", "powers", "date"] = "linear"
    """`powers` is a log scale for many orders of magnitude."""
    ticks: list[tuple[float, str]] | None = None
    span: tuple[float, float] | None = None
    from_zero: bool = False


class ChartSeries(BaseModel):
    """`low` and `high` are a band around a line, and whiskers on any other mark.

    An interval's whiskers lie along x, and the others' along y.
    """

    name: str
    colour: str
    mark: Literal["line", "rings", "dots", "range", "interval", "whiskers", "symbols"] = "line"
    symbol: Symbol | None = None
    x: Sequence[float | str | None]
    y: Sequence[float | None]
    hover: Sequence[str]
    low: Sequence[float] | None = None
    high: Sequence[float] | None = None
    hollow: Sequence[bool] | None = None
    jobs: Sequence[str] | None = None
    """The job that a click on each point opens."""


class Rule(BaseModel):
    """A dotted line across the chart, at an x or at a y."""

    x: float | None = None
    y: float | None = None
    label: str
    colour: str = "bad"


class Chart(BaseModel):
    title: str
    note: str = ""
    x: Axis
    y: Axis
    series: list[ChartSeries]
    rules: list[Rule] = []
    height_px: int | None = None

    @property
    def legend(self) -> dict[str, str]:
        """The classes of each name's swatch. Series of one name are shown and hidden together."""
        return {series.name: f"{series.colour} {series.symbol or ''}" for series in self.series}


def colour(index: int) -> str:
    return f"series-{index if index < COLOURS else 'rest'}"


def padded(values: Sequence[float]) -> tuple[float, float]:
    """A span that holds the values, with room for their marks."""
    margin = (max(values) - min(values)) / 8 or abs(values[0]) / 100 or 1
    return min(values) - margin, max(values) + margin


def time_unit(typical_ms: float) -> tuple[str, float]:
    """The unit that suits an axis of such latencies, and how many of it make a millisecond."""
    return ("µs", 1000) if typical_ms < 1 else ("ms", 1)
