"""Whether a fix may be recommended, from what was measured of it. Pure functions."""

from batchgauge.comparison import Fix as FixResult
from batchgauge.stats.output_checks import describe_quality
from batchgauge.stats.paired import Interval

WORTHWHILE_PERCENT = 2
"""A gain must surely exceed this to be worth a change in production."""
NEEDS_ROWS = (
    "It computes with fewer bits, and only real rows can show what that costs. Send a `dataset`: "
    "a few hundred inputs in an .npz or .safetensors file."
)


def record_speed(fix: FixResult, change_percent: float, interval: Interval | None) -> None:
    def speedup(change: float) -> float:
        return 100 / max(100 + change, 1e-3)

    fix.status, fix.speedup = "measured", speedup(change_percent)
    fix.speedup_low = speedup(interval.high) if interval else None
    fix.speedup_high = speedup(interval.low) if interval else None


def speed_objection(fix: FixResult) -> str | None:
    if fix.speedup_low is None or fix.speedup_high is None:
        return "It was far behind at its first timing."
    if fix.speedup_high < 1:
        return "It is slower."
    if fix.speedup_low <= 100 / (100 - WORTHWHILE_PERCENT):
        bounds = f"{fix.speedup_low:.2f} to {fix.speedup_high:.2f}"
        return f"The speed-up's interval ({bounds}) includes gains under {WORTHWHILE_PERCENT}%."
    return None


def output_objection(fix: FixResult, least: float, *, lossy: bool, strict: bool) -> str | None:
    """A lossy fix needs its quality proven. With `strict`, the tolerance holds for it as well."""
    if fix.output_error is None or fix.tolerance is None:
        return "Its outputs hold no numbers to check."
    within = fix.output_error <= fix.tolerance
    too_far = f"Its output error, {fix.output_error:.2g}, is over {fix.tolerance:g}."
    if strict and not within:
        return too_far
    verdict = fix.quality.verdict(least) if fix.quality else None
    if verdict == "pass" or (within and not lossy and verdict != "fail"):
        return None
    if fix.quality is not None:
        return describe_quality(fix.quality, least)
    return NEEDS_ROWS if lossy else too_far
