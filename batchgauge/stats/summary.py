"""What follows from a job's points: the summary, and with it the whole report."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

from batchgauge.config.schema import GateOptions
from batchgauge.report import (
    BatchSummary,
    Facts,
    Point,
    Report,
    RunnerOutcome,
    RunnerSummary,
    Spread,
)
from batchgauge.stats.budget_checks import latency_verdict


def build_report(facts: Facts, points: Sequence[Point], p99_budget_ms: float | None) -> Report:
    by_runner: dict[tuple[str, str], list[Point]] = defaultdict(list)
    for point in points:
        by_runner[point.model, point.runner].append(point)
    gate = GateOptions(max_p99_latency_ms=p99_budget_ms)
    verdicts = {point.place: latency_verdict(gate, point) for point in facts.budgets}

    def meets_budget(point: Point) -> bool:
        if p99_budget_ms is None or point.place in verdicts:
            return verdicts.get(point.place, "pass") == "pass"
        return (point.p99_latency or 0) <= p99_budget_ms

    shapes_differ = len({repr(shapes) for shapes in facts.samples.values()}) > 1
    summary = [
        _summarise(
            outcome,
            by_runner[outcome.model, outcome.runner],
            meets_budget,
            p99_budget_ms is not None,
            shapes_differ,
        )
        for outcome in facts.runners
    ]
    return Report(**dict(facts), points=list(points), summary=summary)


def _summarise(
    outcome: RunnerOutcome,
    points: Sequence[Point],
    meets_budget: Callable[[Point], bool],
    has_budget: bool,
    shapes_differ: bool,
) -> RunnerSummary:
    by_size: dict[int | None, list[Point]] = defaultdict(list)
    for point in points:
        if point.measured:
            by_size[point.batch_size].append(point)
    batches = [
        BatchSummary(
            batch_size=size,
            samples=len(group),
            avg_latency=_spread(p.avg_latency for p in group),
            p99_latency=_spread(p.p99_latency for p in group),
            throughput=_spread(p.throughput for p in group),
        )
        for size, group in sorted(by_size.items(), key=lambda item: item[0] or 0)
    ]
    # A size that only the lighter samples reached would look better than it is.
    most = max((batch.samples for batch in batches), default=0)
    complete = [batch for batch in batches if batch.samples == most]
    within = [batch for batch in complete if all(map(meets_budget, by_size[batch.batch_size]))]

    def throughput(batch: BatchSummary) -> float:
        """A mean over different lengths is a rate that none of them has."""
        return batch.throughput.min if shapes_differ else batch.throughput.avg

    best = max(within, key=throughput, default=None)
    slowest = best and min(by_size[best.batch_size], key=lambda point: point.throughput or 0)
    return RunnerSummary(
        model=outcome.model,
        runner=outcome.runner,
        batches=batches,
        best_throughput=throughput(best) if best else None,
        slowest_sample=slowest.sample if slowest and shapes_differ else None,
        best_batch_size=best.batch_size if best else None,
        largest_batch_within_budget=within[-1].batch_size if within and has_budget else None,
        stop_reason="; ".join(dict.fromkeys(outcome.stop_reasons.values())) or outcome.reason,
    )


def _spread(figures: Iterable[float | None]) -> Spread:
    known = [figure for figure in figures if figure is not None]
    return Spread(min=min(known), max=max(known), avg=fmean(known))
