"""The gate: each check, and the verdict that follows from them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from batchgauge.comparison import Check, ComparedPoint, Comparison, Gate
from batchgauge.config.schema import Baseline, Config
from batchgauge.job import Verdict
from batchgauge.report import Facts, Point, RunnerOutcome
from batchgauge.stats.budget_checks import point_checks, throughput_checks, with_remark
from batchgauge.stats.output_checks import error_checks, quality_checks


def judge(config: Config, facts: Facts, points: Sequence[Point]) -> Gate | None:
    """The job's gate, or None where no check was asked for."""
    if not config.is_gated(has_baseline=facts.comparison is not None):
        return None
    asked = budgeted_points(config, points)
    places = {point.place for point in asked}
    checks = [
        *_slowdown(config, facts.comparison),
        *_idle_runners(facts.runners, points),
        *(c for p in facts.budgets if p.place in places for c in point_checks(config.gate, p)),
        *throughput_checks(config.gate, facts.budgets),
        *error_checks(config, facts, asked),
        *quality_checks(config, facts),
    ]
    return Gate(verdict=worst(check.verdict for check in checks), checks=checks)


def budgeted_points(config: Config, points: Sequence[Point]) -> Sequence[Point]:
    """A budget for each point is meant for sizes that the user chose, or else for the smallest."""
    return points if config.batch_sizes else [p for own in _sweeps(points) for p in _smallest(own)]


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


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    found = set(verdicts)
    if "fail" in found:
        return "fail"
    return "pass" if found == {"pass"} else "inconclusive"


def _slowdown(config: Config, comparison: Comparison | None) -> Iterator[Check]:
    if comparison is None:
        if config.baseline is not None:
            yield _missing_baseline(config, config.baseline)
        elif config.gate.require_baseline:
            yield Check(
                check="slowdown",
                subject="every point",
                verdict="inconclusive",
                limit=config.gate.max_slowdown_percent,
                unit="%",
                message="A limit on slowdown was set, but there is no baseline to compare with. "
                "Give one with `--baseline`, `--baseline-branch` or `--baseline-job`.",
            )
        return
    for point in comparison.points:
        check = Check(
            check="slowdown",
            subject=point.place,
            verdict=point.verdict,
            value=point.change_percent,
            low=point.low_percent,
            high=point.high_percent,
            limit=comparison.max_slowdown_percent,
            unit="%",
            message=_describe_change(point, comparison.max_slowdown_percent),
        )
        yield with_remark(check, point)


def _describe_change(point: ComparedPoint, limit: float) -> str:
    if point.low_percent is None:
        return point.reason or ""
    change = (
        f"Median latency changed by {point.change_percent:+.1f}% "
        f"(95% interval {point.low_percent:+.1f}% to {point.high_percent:+.1f}%); "
        f"the limit is {limit:+g}%."
    )
    return f"{change} {point.reason}" if point.reason else change


def _missing_baseline(config: Config, wanted: Baseline) -> Check:
    if wanted.job:  # The service found the baseline's job, and could not supply its model.
        return Check(
            check="baseline",
            subject=f"job {wanted.job}",
            verdict="inconclusive",
            message=f"The model of the baseline, job {wanted.job}, is missing or damaged in the "
            "service's storage, so nothing was compared. Submitting that model again repairs it.",
        )
    verdict: Verdict = "pass"
    if wanted.commit is None and config.labels.get("branch") == wanted.branch:
        consequence = "This job is on that branch, and becomes its baseline."
    elif config.gate.allow_missing_baseline:
        consequence = "`allow_missing_baseline` permits that."
    else:
        verdict = "inconclusive"
        consequence = "Submit one, or set `gate.allow_missing_baseline`."
    place = f"commit {wanted.commit}" if wanted.commit else f"branch {wanted.branch}"
    jobs = f"job of {wanted.owner}" if wanted.owner else "job"
    outcome = "passed" if wanted.passing else "succeeded"
    return Check(
        check="baseline",
        subject=place,
        verdict=verdict,
        message=f"No earlier {jobs} named {config.name!r} has {outcome} on {place}. {consequence}",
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
