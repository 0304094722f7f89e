"""Compare a job's model with its baseline, point by point."""

import json
import math
import time
from collections.abc import Sequence

from batchgauge.comparison import ComparedPoint, Comparison
from batchgauge.config.resolve import Run
from batchgauge.config.runners import plain_runner
from batchgauge.errors import BatchgaugeError
from batchgauge.protocol import Request
from batchgauge.report import Facts, File, Notice, Point
from batchgauge.stats.gate import gated_points
from batchgauge.stats.paired import FIRST_LOOK, pairs_needed
from batchgauge_profiling.failures import OUT_OF_MEMORY
from batchgauge_profiling.fixes import configured_recipe
from batchgauge_profiling.fixes.base import Recipe
from batchgauge_profiling.measure.pairs import Contest, PairTimer
from batchgauge_profiling.measure.rounds import BASELINE, CANDIDATE
from batchgauge_profiling.measure.stopping import StoppingRule
from batchgauge_profiling.measure.timed_model import TimedModel
from batchgauge_profiling.measure.turns import PairHost
from batchgauge_profiling.models.cache import Source, Sources
from batchgauge_profiling.recorder import Recorder
from batchgauge_profiling.steps.base import Job, Step
from batchgauge_profiling.system.forks import Fork

PAIRS = "pairs.json"


class CompareStep(Step):
    name = "compare"

    def wanted(self, request: Request) -> bool:
        return request.baseline is not None

    def run(self, job: Job) -> Facts:
        with PairHost(job.task) as host:
            return Facts(comparison=_compare(job, host))


def _compare(job: Job, host: PairHost) -> Comparison:
    candidate, baseline, recorder = job.sources, job.baseline, job.recorder
    task, started = job.task, time.monotonic()
    limit = task.config.gate.max_slowdown_percent
    by_key = {(run.model, run.runner.name): run for run in job.runs}
    entries = [
        (point, _enter(candidate, baseline, by_key[point.model, point.runner], point))
        for point in gated_points(task.config, recorder.points)
    ]
    if task.config.batch_sizes is None:
        # Nobody asked for the size that ended an open sweep, so only its loss is news.
        entries = [
            (point, entry)
            for point, entry in entries
            if (point.batch_size or 1) == 1
            or isinstance(entry, Contest)
            or point.measured
            or entry.verdict == "fail"
        ]
    contests = [entry for _, entry in entries if isinstance(entry, Contest)]
    recorder.warn(
        Notice(
            code="baseline_runner", message=f"The baseline ran on {old}, the candidate on {new}."
        )
        for old, new in ([side.recipe.runner.name for side in c.variants] for c in contests)
        if old != new
    )
    if contests:
        timer = PairTimer(task, host, limit)
        StoppingRule(
            is_clear=lambda interval, _: interval.verdict(limit) != "inconclusive",
            comparisons=len(contests),
            seconds=min(task.config.gate.max_time_s, 0.8 * task.seconds_left),
            deadline=task.deadline,
            advance=recorder.advance,
        ).run(contests, timer)
        _offer_pairs(recorder, timer.seed, entries)
    points = [
        judge_contest(point, entry, limit) if isinstance(entry, Contest) else entry
        for point, entry in entries
    ]
    return Comparison(
        baseline_sha256=baseline.upload.sha256,
        baseline_job=task.config.baseline.job if task.config.baseline else None,
        max_slowdown_percent=limit,
        points=points,
        time_s=time.monotonic() - started,
        output_error=max(
            (p.output_error for p in points if p.output_error is not None), default=None
        ),
    )


def _enter(
    candidate: Sources, baseline: Sources, run: Run, point: Point
) -> Contest | ComparedPoint:
    """A contest, or the verdict on a point that can have none."""
    task = candidate.task
    recipe = configured_recipe(run.runner, task.config)
    try:
        old, old_recipe = baseline_for(baseline, run)
        old_sample = old.trial.samples[point.sample]
        old_variant = old.variant(old_recipe, old_sample, point.batch_size)
        if not point.measured:
            with Fork() as fork:
                model = fork.create(TimedModel, task, old_variant)
                model.call(TimedModel.select, old_sample, point.batch_size)
                model.call(TimedModel.require_every_row)
    except BatchgaugeError as error:
        reason = _baseline_failed(error, candidate, baseline)
        if not point.measured:
            reason = f"Neither model runs this point. {point.reason}"
        return ComparedPoint(**point.key, verdict="inconclusive", reason=reason)
    if not point.measured:
        reason = f"The baseline runs this point and the candidate does not. {point.reason}"
        return ComparedPoint(**point.key, verdict="fail", reason=reason)
    new = candidate.source(run.source)
    sample = new.trial.samples[point.sample]
    variants = old_variant, new.variant(recipe, sample, point.batch_size)
    stateful = old.trial.stateful or new.trial.stateful
    return Contest(variants, (old_sample, sample), point.batch_size, stateful)


def baseline_for(baseline: Sources, run: Run) -> tuple[Source, Recipe]:
    """The baseline's model that stands against a run, and how it is run.

    Where the candidate runs in its own format so does the baseline, or a change of format would
    be measured against a conversion that nobody shipped.
    """
    packed, runner = baseline.counterpart(run.source), run.runner
    if runner.plain and runner.format == run.source.format:
        runner = plain_runner(packed.format, runner.device)
    return baseline.source(packed), configured_recipe(runner, baseline.task.config)


def _baseline_failed(error: BatchgaugeError, candidate: Sources, baseline: Sources) -> str:
    try:
        old, new = (side.trial(side.first).facts.signature for side in (baseline, candidate))
    except BatchgaugeError:
        return f"The baseline did not load: {error}"
    if old != new:
        return (
            f"The signatures differ: the baseline has {old} and the candidate {new}. "
            "Compare with a baseline that takes the same inputs."
        )
    return f"The baseline does not run on the candidate's inputs: {error.message}"


def judge_contest(point: Point, contest: Contest, limit: float) -> ComparedPoint:
    result = ComparedPoint(
        **point.key,
        verdict="inconclusive",
        baseline_latency_ms=contest.latency_ms(BASELINE),
        candidate_latency_ms=contest.latency_ms(CANDIDATE),
        pairs=len(contest.log_ratios),
        output_error=contest.output_error,
        output_mismatch=contest.output_mismatch,
        throttling=sorted(contest.rounds.throttling) or None,
        shared_device=contest.rounds.shared_device or None,
    )
    if contest.failure is not None:
        side, error = contest.failure
        if error.code == OUT_OF_MEMORY:
            result.reason = (
                "The two models do not fit in memory together at this size, so they can't take "
                "turns. Gate a smaller batch size, or use the absolute budgets."
            )
        elif side is None:
            result.reason = f"The two models could not be loaded side by side: {error.message}"
        elif side == BASELINE:
            result.reason = f"The baseline does not run this point: {error.message}"
        else:
            result.verdict, result.reason = "fail", f"The candidate failed: {error.message}"
        return result
    if (interval := contest.interval) is not None:
        result.verdict = interval.verdict(limit)
        result.change_percent = interval.change
        result.low_percent, result.high_percent = interval.low, interval.high
    if result.verdict == "inconclusive":
        result.reason = (
            f"The time ran out after {result.pairs} pairs. {_advice(result, contest, limit)}"
        )
    return result


def _advice(result: ComparedPoint, contest: Contest, limit: float) -> str:
    """What an undecided comparison could have seen, and what would decide it."""
    if (interval := contest.interval) is None:
        seconds = FIRST_LOOK * contest.seconds / max(result.pairs, 1)
        return f"Raise `gate.max_time_s`{f' to at least {math.ceil(seconds):,}' * (seconds > 0)}."
    result.detectable_percent = limit + interval.change - interval.low
    seen = f"It could have failed a slowdown of {result.detectable_percent:.2g}% or more."
    pairs = pairs_needed(contest.log_ratios, limit, contest.comparisons)
    if pairs is None:
        return f"{seen} The change is too close to the limit for any `gate.max_time_s` to decide."
    result.seconds_needed = math.ceil(pairs * contest.seconds / result.pairs)
    return (
        f"{seen} A decision would take about {result.seconds_needed:,g} s: raise `gate.max_time_s`."
    )


def _offer_pairs(
    recorder: Recorder, seed: int, entries: Sequence[tuple[Point, Contest | ComparedPoint]]
) -> None:
    points = [
        point.key
        | {"pairs": [{"baseline_ms": old, "candidate_ms": new} for old, new in entry.blocks_ms]}
        for point, entry in entries
        if isinstance(entry, Contest)
    ]
    document = {"seed": seed, "comparisons": len(points), "points": points}
    (recorder.outputs / PAIRS).write_text(json.dumps(document))
    recorder.offer(File(name=PAIRS, kind="timings", description="Every pair behind the verdict"))
