"""Format numbers with three significant digits, and a unit that suits their size."""

from collections.abc import Callable, Sequence
from functools import wraps
from math import floor, log10

UNKNOWN = "\N{EN DASH}"
TIMES = "\N{MULTIPLICATION SIGN}"


def _figure(write: Callable[[float], str]) -> Callable[[float | None], str]:
    """Any reading may be missing, and then shows as a dash."""

    @wraps(write)
    def known_or_dash(value: float | None) -> str:
        return UNKNOWN if value is None else write(value)

    return known_or_dash


@_figure
def number(value: float) -> str:
    """Three significant digits, but every digit before the point."""
    if value == 0:
        return "0"
    # The rounded value decides the digits: 9.996 is 10.0, not 10.00.
    magnitude = floor(log10(abs(float(f"{value:.2e}"))))
    if not -5 < magnitude < 15:
        return f"{value:.2e}"
    return f"{value:,.{max(0, 2 - magnitude)}f}"


def _scaled(value: float, units: Sequence[str], step: int = 1000) -> str:
    for unit in units[:-1]:
        if abs(value) < step - 0.5:
            return f"{number(value)}{unit}"
        value /= step
    return f"{number(value)}{units[-1]}"


@_figure
def ms(value: float) -> str:
    """A latency given in milliseconds."""
    return _scaled(value * 1000, (" µs", " ms", " s")) if value else "0 ms"


@_figure
def change_ms(value: float) -> str:
    return f"+{ms(value)}" if value > 0 else ms(value)


@_figure
def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


@_figure
def size(value: float) -> str:
    """A size given in bytes."""
    if abs(value) < 1024:
        return f"{value:,.0f} B"
    return _scaled(value / 1024, (" KiB", " MiB", " GiB", " TiB"), step=1024)


@_figure
def count(value: float) -> str:
    return f"{value:,.0f}" if abs(value) < 1e6 else _scaled(value / 1e6, (" M", " B", " T"))


@_figure
def flops(value: float) -> str:
    if abs(value) < 1000:
        return f"{value:.0f} FLOP"
    return _scaled(value / 1000, (" kFLOP", " MFLOP", " GFLOP", " TFLOP", " PFLOP"))


@_figure
def energy(joules: float) -> str:
    return _scaled(joules * 1e6, (" µJ", " mJ", " J"))


@_figure
def share(fraction: float) -> str:
    return "<0.1%" if 0 < fraction < 0.0005 else f"{fraction:.1%}"


@_figure
def change(percent: float) -> str:
    return f"{percent:+,.1f}%" if abs(percent) >= 0.05 else "0.0%"


@_figure
def speedup(ratio: float) -> str:
    return f"{ratio:.2f}{TIMES}"


@_figure
def score(value: float) -> str:
    """A quality, where 1 is perfect."""
    return f"{value:.4f}"


@_figure
def error(value: float) -> str:
    """An output error, which spans many orders of magnitude."""
    return f"{value:.1e}" if 0 < value < 0.01 else number(value)


def rate(throughput: float | None, batch_size: int | None = 1) -> str:
    """A throughput. Without batching it counts calls."""
    if throughput is None:
        return UNKNOWN
    return f"{number(throughput)} {'calls' if batch_size is None else 'samples'}/s"


def interval(
    low: float | None, high: float | None, write: Callable[[float | None], str] = change
) -> str:
    return UNKNOWN if low is None or high is None else f"{write(low)} to {write(high)}"


def with_confidence(bounds: str, confidence: float = 0.95) -> str:
    """An interval that stands alone, with no column heading to give its level."""
    return bounds if bounds == UNKNOWN else f"{confidence:.0%} interval {bounds}"


def shapes(tensors: Sequence[Sequence[int]]) -> str:
    return ", ".join(TIMES.join(map(str, shape)) or "scalar" for shape in tensors)


def plural(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"
