"""The gate: each check, and the verdict that follows from them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from batchgauge.comparison import Check, ComparedPoint, Comparison, Gate
from batchgauge.config.schema import Config
from batchgauge.job import Verdict
from batchgauge.limits import MIB
from batchgauge.report import Point, RunnerOutcome

P99_CALLS = 300
"""With fewer calls, a 99th percentile is little more than the slowest one."""


def judge(
    config: Config,
    runners: Sequence[RunnerOutcome],
    points: Sequence[Point],
    comparison: Comparison | None,
) -> Gate | None:
    """The job's gate, or None where it has neither a baseline nor a budget."""
    if comparison is None and config.baseline is None and not config.gate.has_budget:
        return None
    # A budget for each point is meant for sizes that the user chose, or else for the smallest.
    asked = points if config.batch_sizes else [p for own in _sweeps(points) for p in _smallest(own)]
    checks = [
        *_slowdown(config, comparison),
        *_idle_runners(runners, points),
        *_p99_latency(config, asked),
        *_throughput(config, runners, points),
        *_peak_memory(config, asked),
        *_output_error(config, runners, asked, comparison),
    ]
    return Gate(verdict=worst(check.verdict for check in checks), checks=checks)


def gated_points(config: Config, points: Sequence[Point]) -> list[Point]:
    """The points to compare with a baseline: all that were asked for.

    Of an open sweep those are the smallest size, the size where throughput saturates, and the
    size that the model refused, if that ended the sweep.
    """
    if config.batch_sizes is not None:
        return list(points)
    chosen = []
    for sweep in _sweeps(points):
        best = max(point.throughput or 0 for point in sweep)
        enough = best / (1 + (config.throughput_cutoff_threshold or 0))
        saturated = next((p for p in sweep if p.measured and (p.throughput or 0) >= enough), None)
        smallest = _smallest(sweep)
        chosen += [p for p in sweep if p in smallest or p is saturated or p.status == "unsupported"]
    return chosen


def _sweeps(points: Sequence[Point]) -> Iterable[list[Point]]:
    sweeps = defaultdict(list)
    for point in points:
        sweeps[point.model, point.runner, point.sample].append(point)
    return sweeps.values()


def _smallest(sweep: Sequence[Point]) -> Sequence[Point]:
    """Batch 1, and with it the first size that runs, if that is another."""
    return sweep[: 1 + next((i for i, point in enumerate(sweep) if point.measured), 0)]


def device_remark(throttling: Collection[str] | None, shared: bool | None) -> str:
    """What a reader must know of the GPU's state to trust a figure."""
    remarks = []
    if throttling:
        remarks.append(f"The GPU stayed throttled ({', '.join(sorted(throttling))}).")
    if shared:
        remarks.append("Another process was using the GPU.")
    return " ".join(remarks)


def _with_remark(check: Check, point: Point | ComparedPoint | None) -> Check:
    if point and (remark := device_remark(point.throttling, point.shared_device)):
        check.message = f"{check.message} {remark}"
    return check


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    found = set(verdicts)
    if "fail" in found:
        return "fail"
    return "pass" if found == {"pass"} else "inconclusive"


def _slowdown(config: Config, comparison: Comparison | None) -> Iterator[Check]:
    if comparison is None:
        if config.baseline is not None:
            yield _missing_baseline(config, config.baseline.branch)
        return
    for point in comparison.points:
        check = Check(
            check="slowdown",
            subject=point.place,
            verdict=point.verdict,
            value=point.change_percent,
            limit=comparison.max_slowdown_percent,
            unit="%",
            message=_describe_change(point, comparison.max_slowdown_percent),
        )
        yield _with_remark(check, point)


def _describe_change(point: ComparedPoint, limit: float) -> str:
    if point.low_percent is None:
        return point.reason or ""
    change = (
        f"Median latency changed by {point.change_percent:+.1f}% "
        f"({point.low_percent:+.1f}% to {point.high_percent:+.1f}%); the limit is {limit:+g}%."
    )
    return f"{change} {point.reason}" if point.reason else change


def _missing_baseline(config: Config, branch: str | None) -> Check:
    verdict: Verdict = "pass"
    if config.labels.get("branch") == branch:
        consequence = "This job is on that branch, and becomes its baseline."
    elif config.gate.allow_missing_baseline:
        consequence = "`allow_missing_baseline` permits that."
    else:
        verdict = "inconclusive"
        consequence = "Submit one from that branch, or set `gate.allow_missing_baseline`."
    return Check(
        check="baseline",
        subject=f"branch {branch}",
        verdict=verdict,
        message=f"No job named {config.name!r} has succeeded on {branch!r}. {consequence}",
    )


def _idle_runners(runners: Sequence[RunnerOutcome], points: Sequence[Point]) -> Iterator[Check]:
    busy = {(point.model, point.runner) for point in points}
    for outcome in runners:
        if (outcome.model, outcome.runner) not in busy:
            yield Check(
                check="runner",
                subject=f"{outcome.model} on {outcome.runner}",
                verdict="inconclusive",
                message=f"It did not run, so it was not checked. {outcome.reason}",
            )


def _p99_latency(config: Config, points: Sequence[Point]) -> Iterator[Check]:
    if (limit := config.gate.max_p99_latency_ms) is None:
        return
    for point in points:
        value = point.p99_latency if point.request_count >= P99_CALLS else None
        few = f"{point.request_count} calls were timed, and it takes {P99_CALLS}. Raise `repeat`."
        why = few if point.measured else point.reason
        yield _with_remark(_budget("p99_latency", point.place, value, limit, "ms", why), point)


def _throughput(
    config: Config, runners: Sequence[RunnerOutcome], points: Sequence[Point]
) -> Iterator[Check]:
    if (limit := config.gate.min_throughput) is None:
        return
    for outcome in runners:
        own = [p for p in points if (p.model, p.runner) == (outcome.model, outcome.runner)]
        if own:
            best = max(own, key=lambda point: point.throughput or 0)
            subject = f"{outcome.model} on {outcome.runner}"
            check = _budget(
                "throughput", subject, best.throughput, limit, "/s", outcome.reason, at_least=True
            )
            yield _with_remark(check, best)


def _peak_memory(config: Config, points: Sequence[Point]) -> Iterator[Check]:
    if (limit := config.gate.max_peak_memory_mib) is None:
        return
    for point in points:
        value = None if point.peak_memory_bytes is None else point.peak_memory_bytes / MIB
        yield _budget("peak_memory", point.place, value, limit, "MiB", point.reason)


def _output_error(
    config: Config,
    runners: Sequence[RunnerOutcome],
    points: Sequence[Point],
    comparison: Comparison | None,
) -> Iterator[Check]:
    if (limit := config.gate.max_output_error) is None:
        return
    if comparison is not None:
        yield from (_error_budget(compared, limit) for compared in comparison.points)
    elif config.baseline is None:
        # With no baseline, a converted model still has the uploaded one to be held against.
        as_uploaded = {(run.model, run.runner) for run in runners if run.as_uploaded}
        converted = [point for point in points if (point.model, point.runner) not in as_uploaded]
        yield from (_error_budget(point, limit) for point in converted)
        if not converted:
            why = "There is no baseline to compare the outputs with."
            yield _budget("output_error", "every point", None, limit, "", why)


def _error_budget(point: Point | ComparedPoint, limit: float) -> Check:
    check = _budget("output_error", point.place, point.output_error, limit, "", point.reason)
    if point.output_mismatch:
        check.verdict, check.message = "fail", point.output_mismatch
    return check


_TITLES = {
    "p99_latency": "p99 latency",
    "throughput": "Best throughput",
    "peak_memory": "Peak memory",
    "output_error": "Output error",
}


def _budget(
    check: str,
    subject: str,
    value: float | None,
    limit: float,
    unit: str,
    why_unknown: str | None,
    *,
    at_least: bool = False,
) -> Check:
    verdict: Verdict
    if value is None:
        verdict = "inconclusive"
        message = f"{_TITLES[check]} is not known. {why_unknown or ''}".strip()
    else:
        verdict = "pass" if (value >= limit if at_least else value <= limit) else "fail"
        suffix = f" {unit}" if unit[:1].isalpha() else unit
        bound = "at least" if at_least else "at most"
        message = (
            f"{_TITLES[check]} is {value:.4g}{suffix}; the budget is {bound} {limit:g}{suffix}."
        )
    return Check(
        check=check,
        subject=subject,
        verdict=verdict,
        value=value,
        limit=limit,
        unit=unit,
        message=message,
    )
