"""Try one recipe against the upload: build it, time it, and check its outputs."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

from batchgauge.comparison import DEFAULT_QUALITY, PointSpeedup
from batchgauge.comparison import Fix as FixResult
from batchgauge.errors import ModelError
from batchgauge.report import Point
from batchgauge.stats.budget_checks import device_remark
from batchgauge.stats.paired import FEWEST_PAIRS, FIRST_LOOK, Interval, change_interval
from batchgauge_profiling.fixes.base import FileFix, Fix, Recipe
from batchgauge_profiling.formats import stored_files
from batchgauge_profiling.inputs.dataset import Dataset
from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.measure.pairs import PairTimer
from batchgauge_profiling.measure.rounds import BASELINE
from batchgauge_profiling.measure.row_check import Side, check_rows
from batchgauge_profiling.measure.stopping import StoppingRule
from batchgauge_profiling.measure.timed_model import TimedModel
from batchgauge_profiling.measure.turns import PairHost
from batchgauge_profiling.models.cache import Source
from batchgauge_profiling.models.rewriting import parent_of, sensitive_layers
from batchgauge_profiling.outputs.arrays import OUTPUT_MISMATCH
from batchgauge_profiling.runtimes.base import Variant
from batchgauge_profiling.search.verdict import (
    WORTHWHILE_PERCENT,
    output_objection,
    record_speed,
)
from batchgauge_profiling.search.workload import Workload
from batchgauge_profiling.system.forks import Fork, in_fork
from batchgauge_profiling.task import Task

_EXACT_TOLERANCE, _ROUNDED_TOLERANCE = 1e-3, 1e-2
_CALIBRATION_ROWS, _CALIBRATION_SHARE = 64, 0.25
_JUDGED_ROWS = 1000
_FAR_BEHIND = 0.75
_CHEAP_PAIR_S = 1.0
_CLOSE = 0.9
_MOST_PAIRS = 13


@dataclass
class Candidate:
    result: FixResult
    recipe: Recipe
    fixes: Sequence[Fix]
    """What the recipe adds to the upload's, a change of runtime included."""
    variant: Variant | None = None
    output_objection: str | None = "Its outputs were not checked."
    remark: str = ""

    @property
    def speedup(self) -> float:
        return self.result.speedup or 0


class Trials:
    """Each method raises `BatchgaugeError` if its candidate fails."""

    def __init__(
        self, source: Source, base: Recipe, points: Sequence[Point], rows: Dataset
    ) -> None:
        self.source, self.points, self._task = source, points, source.trial.task
        self._samples, config = source.trial.samples, self._task.config
        self.least_quality = config.quality.min or DEFAULT_QUALITY
        self.upload = self.variant(base)
        count = min(_CALIBRATION_ROWS, int(_CALIBRATION_SHARE * len(rows)))
        source.calibration, unseen = rows.split(count, config.seed)
        # Twice the rows with which a perfect agreement would pass.
        enough = max(_JUDGED_ROWS, math.ceil(6 / max(1 - self.least_quality, 1e-5)))
        self.judged, _ = unseen.split(enough, config.seed)
        self._reference = Side(self.upload, self._samples, self._task.new_folder())
        keep = None if source.trial.stateful else (self._task, self.upload)
        self.host = PairHost(self._task, keep)

    def variant(self, recipe: Recipe) -> Variant:
        point = self.points[-1]
        return self.source.variant(recipe, self._samples[point.sample], point.batch_size)

    def build(self, candidate: Candidate) -> None:
        candidate.variant = variant = self.variant(candidate.recipe)
        files = stored_files(variant.file, self._task.scratch).values()
        candidate.result.size_bytes = sum(file.stat().st_size for file in files)

    def screen(self, candidate: Candidate, to_beat: float) -> None:
        """A few quick pairs. The upload stays loaded, so they rank, and prove nothing."""
        workload, started = self._workload(candidate, self.host, None), time.monotonic()
        ratios = workload.total.log_ratios
        try:
            while len(ratios) < FIRST_LOOK:
                workload.measure()
                _raise_failure(workload)
                speedup = math.exp(-fmean(ratios))
                is_cheap = (time.monotonic() - started) / len(ratios) < _CHEAP_PAIR_S
                if speedup < max(_FAR_BEHIND * to_beat, _CLOSE) and not is_cheap:
                    break
                interval = change_interval(ratios)
                if interval and (
                    speedup < 1.03
                    or (_is_decided(interval) and not (is_cheap and speedup > _CLOSE * to_beat))
                ):
                    break
        finally:
            self.host.close_pair()
        self._record(candidate, workload, change_interval(ratios))

    def confirm(self, candidate: Candidate, seconds: float, deadline: float) -> None:
        """New pairs, whose interval is not flattered by the candidate having been chosen."""
        with PairHost(self._task) as host:
            workload = self._workload(candidate, host, WORTHWHILE_PERCENT)
            StoppingRule(
                lambda interval, pairs: _is_decided(interval) or pairs >= _MOST_PAIRS,
                comparisons=1,
                seconds=seconds,
                deadline=deadline,
                seconds_each=True,
            ).run([workload.total], workload)
        _raise_failure(workload)
        if len(workload.total.log_ratios) >= FEWEST_PAIRS:
            self._record(candidate, workload, workload.total.interval)
            candidate.result.confirmed = True

    def check_outputs(self, candidate: Candidate, *, on_rows: bool) -> None:
        """The peak memory and, with `on_rows`, the error and quality on the judged rows."""
        result, variant, config = candidate.result, candidate.variant, self._task.config
        assert variant is not None
        heaviest = self.points[-1]
        with Fork() as fork:
            shape = self._samples[heaviest.sample], heaviest.batch_size
            result.peak_memory_bytes = fork.run(_peak_memory, self._task, variant, *shape)
            if on_rows and len(self.judged):
                size = self._rows_batch_size()
                side = Side(variant, self._samples)
                rows = fork.run(
                    check_rows,
                    self._task,
                    self._reference,
                    side,
                    self.judged,
                    size,
                    self.least_quality,
                    math.inf,
                    True,
                    -1 if candidate.recipe.lossy else _EXACT_TOLERANCE,
                )
                if problem := rows.output_mismatch or rows.reason:
                    raise ModelError(OUTPUT_MISMATCH, problem)
                result.quality, result.output_error = (
                    rows.quality,
                    _largest(result.output_error, rows.output_error),
                )
        recipe, allowed = candidate.recipe, config.gate.max_output_error
        # cuDNN convolves in TF32 by default, so any change of kernel on a GPU moves the outputs.
        rounds = (
            recipe.runner.device == "cuda"
            or recipe.autocast
            or recipe.dtype not in (None, "float32")
        )
        default = _ROUNDED_TOLERANCE if rounds or recipe.lossy else _EXACT_TOLERANCE
        result.tolerance = default if allowed is None else allowed
        lossy = any(fix.lossy for fix in recipe.fixes if fix not in self.upload.recipe.fixes)
        result.lossless = not lossy and (result.output_error or 0) <= default
        if on_rows or not len(self.judged):
            candidate.output_objection = output_objection(
                result, self.least_quality, lossy=lossy, strict=allowed is not None
            )

    def sensitive_layers(self, recipe: Recipe, fix: FileFix) -> dict[str, str]:
        parent, source = parent_of(recipe), self.source
        assert parent is not None
        size = source.trial.export_size
        return in_fork(
            sensitive_layers,
            self._task,
            self.variant(parent),
            fix,
            self._samples,
            size,
            source.calibration,
        )

    def _rows_batch_size(self) -> int | None:
        """Dynamic quantization depends on a batch's other rows, so it is one that was asked for."""
        sizes = sorted({point.batch_size or 0 for point in self.points})
        return max((size for size in sizes if size <= _CALIBRATION_ROWS), default=sizes[0]) or None

    def _workload(self, candidate: Candidate, host: PairHost, limit: float | None) -> Workload:
        assert candidate.variant is not None
        timer = PairTimer(self._task, host, limit)
        return Workload(timer, (self.upload, candidate.variant), self._samples, self.points)

    def _record(self, candidate: Candidate, workload: Workload, interval: Interval | None) -> None:
        result, contests = candidate.result, workload.contests
        change = interval.change if interval else 100 * math.expm1(fmean(workload.total.log_ratios))
        record_speed(result, change, interval)
        result.points = [
            PointSpeedup(
                sample=point.sample,
                batch_size=point.batch_size,
                speedup=math.exp(-median(contest.log_ratios)),
            )
            for point, contest in zip(self.points, contests, strict=True)
        ]
        heaviest = contests[-1]
        result.batch_size = heaviest.batch_size
        result.latency_ms = (
            median(median(pair[BASELINE]) for pair in heaviest.blocks_ms)
            / result.points[-1].speedup
        )
        result.output_error = _largest(result.output_error, *(c.output_error for c in contests))
        throttling = {why for contest in contests for why in contest.rounds.throttling}
        candidate.remark = device_remark(throttling, any(c.rounds.shared_device for c in contests))


def _peak_memory(
    task: Task, variant: Variant, sample: Sample, batch_size: int | None
) -> int | None:
    model = TimedModel(task, variant)
    model.select(sample, batch_size)
    return model.peak_memory()


def _raise_failure(workload: Workload) -> None:
    if workload.total.failure is not None:
        raise workload.total.failure[1]
    if mismatch := next(filter(None, (c.output_mismatch for c in workload.contests)), None):
        raise ModelError(OUTPUT_MISMATCH, mismatch)


def _is_decided(interval: Interval) -> bool:
    return interval.verdict(-WORTHWHILE_PERCENT) != "inconclusive"


def _largest(*errors: float | None) -> float | None:
    return max((error for error in errors if error is not None), default=None)
