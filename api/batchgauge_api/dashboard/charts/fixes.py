"""The chart of a search for fixes: what each gains in speed, against what it costs in quality."""

from collections.abc import Sequence
from math import log10

from batchgauge.comparison import Fix
from batchgauge.render import units
from batchgauge.text import one_line
from batchgauge_api.dashboard.charts.model import Axis, Chart, ChartSeries, Rule, colour, padded

_MOST_NINES = 7
_LEAST_ERROR = 1e-8
"""Where a fix with no error at all is drawn, since a log axis has no zero."""


def fixes_chart(fixes: Sequence[Fix], least_quality: float) -> Chart | None:
    """Without real rows no fix has a quality, and its output error stands in."""
    timed = [fix for fix in fixes if fix.speedup]
    timed.sort(key=lambda fix: (not fix.best, not fix.recommended, -(fix.speedup or 0)))
    scored = [(f, f.quality.score) for f in timed if f.quality and f.quality.score is not None]
    placed = [(fix, _nines(score)) for fix, score in scored] or [
        (fix, max(fix.output_error, _LEAST_ERROR)) for fix in timed if fix.output_error is not None
    ]
    if not placed:
        return None
    rules = [Rule(x=1, label="as uploaded", colour="soft")]
    if scored and (quality := scored[0][0].quality):
        least = _nines(least_quality)
        y = Axis(
            title=f"Quality ({one_line(quality.metric, 20)}, log scale)",
            ticks=[(nines, f"{1 - 10**-nines:g}") for nines in range(_MOST_NINES + 1)],
            span=(min(least, *(nines for _, nines in placed)) - 0.6, _MOST_NINES + 0.6),
        )
        rules.append(Rule(y=least, label=f"least allowed, {least_quality:g}"))
    else:
        y = Axis(title="Output error (log scale)", scale="powers")
    left_out = len(timed) - len(placed)
    return Chart(
        title="Speed against quality",
        note=f"Right is faster, and {'up' if scored else 'down'} is closer to the upload. "
        "Whiskers are 95% intervals, and a hollow point is not recommended."
        + (f" The table has {left_out:,} more that could not be scored." if left_out else ""),
        x=Axis(
            title=f"Speed-up ({units.TIMES})",
            span=padded([1, *(end for fix, _ in placed for end in _ends(fix))]),
        ),
        y=y,
        series=[_series(fix, value, index) for index, (fix, value) in enumerate(placed)],
        rules=rules,
        height_px=340,
    )


def _series(fix: Fix, value: float, index: int) -> ChartSeries:
    low, high = _ends(fix)
    lines = [
        one_line(fix.name, 60),
        f"{units.speedup(fix.speedup)} as fast",
        f"{one_line(fix.quality.metric, 20)} {units.score(fix.quality.score)}"
        if fix.quality
        else "",
        f"output error {units.error(fix.output_error)}",
    ]
    return ChartSeries(
        name=one_line(fix.name, 60) + " (best)" * fix.best,
        colour=colour(index),
        mark="interval",
        x=[fix.speedup],
        y=[value],
        low=[low] if low < high else None,
        high=[high] if low < high else None,
        hollow=[not fix.recommended],
        hover=["\n".join(filter(None, lines))],
    )


def _nines(score: float) -> float:
    """0.999 is 3. On a linear axis, all the fixes worth having would lie on one line."""
    return -log10(max(1 - score, 10**-_MOST_NINES))


def _ends(fix: Fix) -> tuple[float, float]:
    return fix.speedup_low or fix.speedup or 1, fix.speedup_high or fix.speedup or 1
