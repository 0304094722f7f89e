"""A chart as plain data. `static/charts.js` draws and styles it."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

COLOURS = 8
"""How many series the palette tells apart."""


class Axis(BaseModel):
    title: str
    """Always includes the unit."""
    scale: Literal["linear", "log", "date"] = "linear"
    ticks: list[tuple[float, str]] | None = None
    span: tuple[float, float] | None = None
    from_zero: bool = False


class ChartSeries(BaseModel):
    """`low` and `high` are a band around a line, and whiskers on a range or an interval."""

    name: str
    colour: str
    mark: Literal["line", "rings", "range", "interval"] = "line"
    x: Sequence[float | str | None]
    y: Sequence[float | None]
    hover: Sequence[str]
    low: Sequence[float] | None = None
    high: Sequence[float] | None = None
    hollow: Sequence[bool] | None = None
    jobs: Sequence[str] | None = None
    """The job that a click on each point opens."""


class Threshold(BaseModel):
    x: float
    label: str


class Chart(BaseModel):
    title: str
    note: str = ""
    x: Axis
    y: Axis
    series: list[ChartSeries]
    threshold: Threshold | None = None
    height_px: int | None = None

    @property
    def legend(self) -> dict[str, str]:
        """Each name's colour. Series of one name are shown and hidden together."""
        return {series.name: series.colour for series in self.series}


def colour(index: int) -> str:
    return f"series-{index if index < COLOURS else 'rest'}"


def time_unit(typical_ms: float) -> tuple[str, float]:
    """The unit that suits an axis of such latencies, and how many of it make a millisecond."""
    return ("µs", 1000) if typical_ms < 1 else ("ms", 1)
