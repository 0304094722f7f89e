"""Take one runner through every sample and batch size. Each size ends as a point."""

import contextlib
from collections.abc import Callable
from statistics import fmean

from batchgauge.comparison import PointKey
from batchgauge.errors import BatchgaugeError
from batchgauge.host.machine import memory_limit_bytes
from batchgauge.report import Notice, Point, PointStatus, RunnerOutcome
from batchgauge.stats.budget_checks import device_remark
from batchgauge.stats.paired import latency_figures
from batchgauge.stats.stopping import OPEN_SWEEP_LIMIT, Saturation, planned_sizes
from batchgauge_profiling.failures import (
    DEVICE_HINT,
    MISSING_LIBRARY,
    OUT_OF_MEMORY,
    UNSUPPORTED,
    is_device_error,
    is_shape_error,
)
from batchgauge_profiling.fixes.base import Recipe
from batchgauge_profiling.formats import stored_files
from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.measure.timed_model import UNCHECKED, Measurement, TimedModel
from batchgauge_profiling.models.cache import Source
from batchgauge_profiling.models.conversion import LARGE_OUTPUT_ERROR
from batchgauge_profiling.outputs.arrays import OUTPUT_MISMATCH
from batchgauge_profiling.recorder import Recorder
from batchgauge_profiling.runtimes import runtime_of
from batchgauge_profiling.runtimes.base import Variant
from batchgauge_profiling.system.forks import Fork, Remote, in_fork

_STATUSES: dict[str, PointStatus] = {OUT_OF_MEMORY: "out_of_memory", UNSUPPORTED: "unsupported"}


class RunnerSweep:
    def __init__(
        self, source: Source, recipe: Recipe, outcome: RunnerOutcome, recorder: Recorder
    ) -> None:
        self.source, self.recipe, self.outcome, self.recorder = source, recipe, outcome, recorder
        self.config, self.trial = source.task.config, source.trial
        outcome.as_uploaded = source.runs_as_uploaded(recipe)
        self.first_error: BatchgaugeError | None = None
        self._model: Remote[TimedModel] | None = None
        self._variant: Variant | None = None
        self._shape_errors: list[float] = []

    def run(self, advance: Callable[[float], None]) -> None:
        samples = self.trial.samples
        try:
            for index, sample in enumerate(samples):

                def within(done: float, index: int = index) -> None:
                    advance((index + done) / len(samples))

                if runtime_of(self.recipe.runner).keeps_memory:
                    self._close()  # Or this sample would be charged with the last one's peak.
                self.outcome.stop_reasons[sample.id] = self._sweep_sample(sample, within)
            if self.outcome.status == "OK":
                self._finish()
        finally:
            self._close()

    def _sweep_sample(self, sample: Sample, advance: Callable[[float], None]) -> str:
        """Returns why the sweep stopped."""
        working, config = self.trial.working_size, self.config
        if working is None:
            self._record(*self._point(sample, None))
            return "The model has no batch axis."
        low, high = self.trial.batch_range
        sizes = planned_sizes(config, working, low, high)
        saturation = Saturation(config)
        for index, size in enumerate(sizes):
            if len(self.recorder.points) >= self.source.task.limits.max_points:
                return "The job reached its limit of points."
            point, measurement = self._point(sample, size)
            if point.throughput is not None:
                point.saturated = saturation.record(point.throughput)
            self._record(point, measurement)
            advance((index + 1) / len(sizes))
            if point.status == "out_of_memory":
                for larger in sizes[index + 1 :] if config.batch_sizes else ():
                    reason = f"Not tried, since batch size {size} ran out of memory."
                    self._record(self._unmeasured(sample, larger, "out_of_memory", reason))
                return f"Batch size {size} ran out of memory."
            if config.batch_sizes is not None or size == sizes[-1]:
                continue
            if not point.measured and size >= working:
                return f"Batch size {size} did not run."
            limit_ms = config.serving.max_p99_latency_ms if config.serving else None
            if limit_ms and config.max_batch_size is None and (point.p50_latency or 0) > limit_ms:
                return f"Batch size {size} takes longer than `serving.max_p99_latency_ms`."
            if saturation.ends_sweep:
                return f"Throughput stopped growing at batch size {size}."
            if self._would_fill_host(point):
                return f"Twice batch size {size} could take over half of the host's memory."
        if config.batch_sizes is not None:
            return "Every batch size that was asked for was tried."
        if sizes[-1] == high:
            return f"The export's range for the batch ends at {high}."
        limit = "`max_batch_size`" if config.max_batch_size else f"batch size {OPEN_SWEEP_LIMIT:,}"
        return f"The sweep reached {limit}."

    def _would_fill_host(self, point: Point) -> bool:
        """A GPU refuses an allocation. A host grants it, and then something is killed."""
        is_open = self.recipe.runner.device == "cpu" and self.config.max_batch_size is None
        work = (point.peak_memory_bytes or 0) - (self.trial.facts.weight_bytes or 0)
        return is_open and 4 * work > memory_limit_bytes()

    def _point(self, sample: Sample, size: int | None) -> tuple[Point, Measurement | None]:
        low, high = self.trial.batch_range
        if size is not None and not low <= size <= (high or size):
            span = f"{low} to {high}" if high else f"{low} and up"
            reason = f"The export's range for the batch is {span}."
            return self._unmeasured(sample, size, "unsupported", reason), None
        try:
            model = self._open(sample, size)
            model.call(TimedModel.select, sample, size)
            measurement = model.call(TimedModel.measure)
            error = self._output_error(model, sample, size)
        except BatchgaugeError as failure:
            # A failed CUDA kernel spoils its whole process.
            self._close()
            if failure.code == MISSING_LIBRARY:
                raise
            return self._failed(sample, size, failure), None
        if self.trial.stateful:
            self._close()
        return self._measured(sample, size, measurement, error), measurement

    def _open(self, sample: Sample, size: int | None) -> Remote[TimedModel]:
        if not self.config.export.dynamic and not self.outcome.as_uploaded:
            self._close()  # A conversion may follow, and a GPU may allow only one process.
        variant = self.source.variant(self.recipe, sample, size)
        if self._model is None or variant != self._variant:
            self._close()
            self._model = Fork().create(TimedModel, self.source.task, variant)
            if self._variant is None:
                self._introduce(variant, self._model.call(TimedModel.load_time_ms))
            self._variant = variant
        self._model.call(TimedModel.release)
        return self._model

    def _introduce(self, variant: Variant, load_time_ms: float) -> None:
        self.outcome.load_time_ms = load_time_ms
        self.outcome.conversion_time_ms = variant.conversion_time_ms
        self.recorder.warn(variant.notices)
        if variant.conversion_time_ms is not None:
            stem = "-".join(filter(None, (self.outcome.model, self.recipe.dtype)))
            files = stored_files(variant.file, self.source.task.scratch)
            self.recorder.offer_model(files, stem, f"The upload, converted to {stem}")

    def _close(self) -> None:
        if self._model is not None:
            self._model.fork.close()
            self._model = None

    def _output_error(
        self, model: Remote[TimedModel], sample: Sample, size: int | None
    ) -> float | None:
        if self.outcome.as_uploaded:
            return None
        try:
            error = model.call(TimedModel.error_against, self.trial.file, sample)
        except BatchgaugeError as failure:
            if failure.code != UNCHECKED:
                raise
            self._warn(
                UNCHECKED,
                f"was not checked at batch size {size}, as the uploaded model did not run "
                f"beside it: {failure.message}",
            )
            return None
        if counts := model.call(TimedModel.graph_counts):
            self.outcome.graph_count, self.outcome.graph_break_count = counts
        exported_sample, exported_size = self.source.export_shape(sample, size)
        if error is not None and (sample.id, size) != (exported_sample.id, exported_size):
            self._shape_errors.append(error)
        if error is not None and error > LARGE_OUTPUT_ERROR:
            self._warn(OUTPUT_MISMATCH, "gives outputs far from the uploaded model's.")
        return error

    def _finish(self) -> None:
        """Check a second shape, if the sweep had only the one that the conversion was made at."""
        size, sample = self.trial.export_size, self.trial.samples[-1]
        checkable = self.config.export.dynamic and size is not None
        if checkable and self.outcome.output_error is not None and not self._shape_errors:
            assert size is not None
            size += -1 if size == self.trial.batch_range[1] else 1
            try:
                model = self._open(sample, size)
                model.call(TimedModel.select, sample, size)
                self._output_error(model, sample, size)
            except BatchgaugeError as error:
                self._warn("second_shape_failed", f"failed at batch size {size}: {error.message}")
        self.outcome.second_shape_error = max(self._shape_errors, default=None)

    def _warn(self, code: str, what: str) -> None:
        self.recorder.warn([Notice(code=code, message=f"{self.recipe.runner.name} {what}")])

    def _key(self, sample: Sample, size: int | None) -> PointKey:
        model, runner = self.outcome.model, self.outcome.runner
        return PointKey(model=model, runner=runner, sample=sample.id, batch_size=size)

    def _unmeasured(self, sample: Sample, size: int | None, status: PointStatus, why: str) -> Point:
        return Point(**dict(self._key(sample, size)), status=status, reason=why)

    def _failed(self, sample: Sample, size: int | None, error: BatchgaugeError) -> Point:
        self.first_error = self.first_error or error
        status, reason = _STATUSES.get(error.code, "failed"), str(error)
        working = self.trial.working_size
        if status == "unsupported" and is_device_error(error):
            status, reason = "failed", f"{reason} {DEVICE_HINT}"
        elif status == "unsupported" and size == working:
            status = "failed"
            with contextlib.suppress(BatchgaugeError):
                reason += f" {in_fork(self.trial.diagnose, sample) or ''}".rstrip()
        elif status == "unsupported" and error.hint is None and is_shape_error(error):
            reason += f" The upload runs at batch size {working}; its export may limit the batch."
            if self.trial.axes is not None and not any(0 in a for a in self.trial.axes.values()):
                reason += (
                    " Export it with a free batch axis, from an example of 2 or more rows: one "
                    "row fixes the batch at 1, even with `Dim.AUTO`."
                )
        point = self._unmeasured(sample, size, status, reason)
        point.output_mismatch = error.message if error.code == OUTPUT_MISMATCH else None
        return point

    def _measured(
        self, sample: Sample, size: int | None, measurement: Measurement, error: float | None
    ) -> Point:
        windows = measurement.windows
        means = [fmean(window) for window in windows.latencies_ms]
        if self.config.verbose:
            print("Window means, in ms:", ", ".join(f"{mean:.4g}" for mean in means))
        unstable = (
            f"Its {len(means)} windows' means ran from {min(means):.3g} to {max(means):.3g} ms and "
            f"never settled within {self.config.stability_percentage:g}%."
        )
        return Point.model_validate(
            {
                **dict(self._key(sample, size)),
                **latency_figures(windows.pooled_ms, size),
                "status": "ok" if windows.stable else "unstable",
                "reason": None if windows.stable else unstable,
                "avg_gpu_clock": windows.clock_mhz,
                "energy_joules": windows.joules_per_call,
                "throttling": windows.throttling,
                "shared_device": windows.shared_device,
                "device_time_ms": measurement.device_time_ms,
                "first_call_ms": measurement.first_call_ms,
                "warmup_calls": measurement.warmup_calls,
                "peak_memory_bytes": measurement.peak_memory_bytes,
                "output_error": error,
            }
        )

    def _record(self, point: Point, measurement: Measurement | None = None) -> None:
        outcome = self.outcome
        if measurement is None:
            if outcome.status != "OK":
                outcome.reason = outcome.reason or point.reason
            self.recorder.add_point(point)
            return
        outcome.peak_memory_bytes = _larger(outcome.peak_memory_bytes, point.peak_memory_bytes)
        if point.output_error is not None:
            outcome.output_error = max(outcome.output_error or 0, point.output_error)
        self.recorder.warn(measurement.notices)
        if remark := device_remark(point.throttling, point.shared_device):
            self.recorder.warn([Notice(code="disturbed_gpu", message=remark)])
        if outcome.status != "OK":
            outcome.status, outcome.reason = "OK", None
            if runtime_of(self.recipe.runner).compiles_on_first_call:
                compiling = measurement.first_call_ms
                outcome.conversion_time_ms = (outcome.conversion_time_ms or 0) + compiling
            self.recorder.publish()
        self.recorder.add_point(point, measurement.windows.latencies_ms)


def _larger(first: int | None, second: int | None) -> int | None:
    return max((value for value in (first, second) if value is not None), default=None)
