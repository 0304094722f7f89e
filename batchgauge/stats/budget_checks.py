"""The gate's checks of p99 latency, throughput and peak memory."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from batchgauge.comparison import BudgetPoint, Check, ComparedPoint, Estimate
from batchgauge.config.schema import GateOptions
from batchgauge.job import Verdict

_FIGURES = {
    "p99_latency": ("p99 latency", "ms", "98%"),
    "throughput": ("Best throughput", "/s", "95%"),
    "peak_memory": ("Peak memory", "MiB", "95%"),
}
"""Each check's title, unit and confidence level."""
_UNSTABLE = (
    "The point's latency never settled, so it gets no firm verdict. Run it on an idle machine, "
    "or raise `max_trials` or `stability_percentage`."
)


def device_remark(throttling: Collection[str] | None, shared: bool | None) -> str:
    """What a reader must know of the GPU's state to trust a figure."""
    remarks = []
    if throttling:
        remarks.append(f"The GPU stayed throttled ({', '.join(sorted(throttling))}).")
    if shared:
        remarks.append("Another process was using the GPU.")
    return " ".join(remarks)


def with_remark(check: Check, point: BudgetPoint | ComparedPoint) -> Check:
    if remark := device_remark(point.throttling, point.shared_device):
        check.message = f"{check.message} {remark}"
    return check


def point_checks(gate: GateOptions, point: BudgetPoint) -> Iterator[Check]:
    """The budgets that hold for each point."""
    if gate.max_p99_latency_ms is not None:
        yield _check("p99_latency", point, point.p99_latency_ms, gate.max_p99_latency_ms)
    if gate.max_peak_memory_mib is not None:
        yield _check("peak_memory", point, point.peak_memory_mib, gate.max_peak_memory_mib)


def latency_verdict(gate: GateOptions, point: BudgetPoint) -> Verdict:
    checks = point_checks(gate, point)
    return next((check.verdict for check in checks if check.check == "p99_latency"), "pass")


def throughput_checks(gate: GateOptions, points: Sequence[BudgetPoint]) -> Iterator[Check]:
    """One for each runner: its best among the points that meet the latency budget."""
    if (limit := gate.min_throughput) is None:
        return
    by_runner = defaultdict(list)
    for point in points:
        by_runner[f"{point.model} on {point.runner}"].append(point)
    for subject, own in by_runner.items():
        ran = [point for point in own if point.throughput is not None] or own
        checks = [_throughput(gate, p, limit) for p in ran if latency_verdict(gate, p) != "fail"]
        order = ("fail", "inconclusive", "pass")
        best = max(checks, key=lambda c: (order.index(c.verdict), c.value or 0), default=None)
        message = "No batch size meets the latency budget, so none counts for throughput."
        best = best or Check(
            check="throughput", subject="", verdict="fail", limit=limit, unit="/s", message=message
        )
        yield best.model_copy(update={"subject": subject})


def _throughput(gate: GateOptions, point: BudgetPoint, limit: float) -> Check:
    check = _check("throughput", point, point.throughput, limit)
    if check.value is not None and point.batch_size is not None:
        among = " of those that may meet the latency budget" * (gate.max_p99_latency_ms is not None)
        check.message += f" That is batch {point.batch_size}, the best size{among}."
    if check.verdict == "pass" and latency_verdict(gate, point) != "pass":
        check.verdict = "inconclusive"
        check.message += " Whether it meets that budget is not known."
    return check


def _check(name: str, point: BudgetPoint, estimate: Estimate | None, limit: float) -> Check:
    title, unit, level = _FIGURES[name]
    check = Check(
        check=name, subject=point.place, verdict="inconclusive", limit=limit, unit=unit, message=""
    )
    if estimate is None:
        check.message = f"{title} is not known. {point.reason or ''}".strip()
        return check
    at_least, suffix = name == "throughput", f" {unit}" if unit.isalpha() else unit
    check.value, check.low, check.high = estimate.value, estimate.low, estimate.high
    low, high = ("unknown" if end is None else f"{end:.4g}" for end in (check.low, check.high))
    check.message = (
        f"{title} is {estimate.value:.4g}{suffix} ({level} interval {low} to {high}, from "
        f"{point.calls:,} calls in {point.processes} processes); the budget is "
        f"{'at least' if at_least else 'at most'} {limit:g}{suffix}."
    )
    if point.unstable and name != "peak_memory":
        check.message += f" {_UNSTABLE}"
    else:
        check.verdict = estimate.verdict(limit, at_least=at_least)
        if check.verdict == "inconclusive" and point.reason:
            check.message += f" {point.reason}"
    return with_remark(check, point)
