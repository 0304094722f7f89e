"""One variant of a model, loaded in a process of its own, and the calls that are made to it."""

import time
from dataclasses import dataclass, field
from statistics import median

import torch

from batchgauge.errors import ModelError
from batchgauge.host.machine import memory_limit_bytes
from batchgauge.limits import MIB
from batchgauge.report import Notice
from batchgauge.stats.budgets import ProcessRun
from batchgauge_profiling.failures import MODEL_FAILED, OUT_OF_MEMORY, UNSUPPORTED, explain, gist
from batchgauge_profiling.formats import load_model
from batchgauge_profiling.formats.base import ModelFile
from batchgauge_profiling.inputs.batch import Batch, make_batch
from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.measure.model_checks import changed_inputs, ignores_last_rows
from batchgauge_profiling.measure.timing import Stopwatch, Windows, time_windows, warm_up
from batchgauge_profiling.outputs.arrays import Arrays, RowLayout, all_finite, to_arrays
from batchgauge_profiling.outputs.error import output_error
from batchgauge_profiling.runtimes import open_runtime
from batchgauge_profiling.runtimes.base import Call, Variant
from batchgauge_profiling.system.devices import Sensors
from batchgauge_profiling.task import Task

UNCHECKED = "outputs_unchecked"


@dataclass
class Measurement:
    windows: Windows
    first_call_ms: float
    warmup_calls: int
    peak_memory_bytes: int | None
    device_time_ms: float | None
    notices: list[Notice] = field(default_factory=list)


class TimedModel:
    """Lives in a fork. `select` a shape, then time it."""

    _batch: Batch | None
    _stopwatch: Stopwatch | None
    _outputs: Arrays
    _last_shapes: list[torch.Size]

    def __init__(self, task: Task, variant: Variant) -> None:
        self._config, self._variant = task.config, variant
        self._device = task.open_device()
        torch.manual_seed(task.config.seed)
        started = time.perf_counter()
        self._runtime = open_runtime(variant, self._device, task.config)
        self._load_time_ms = 1000 * (time.perf_counter() - started)
        self._clear()

    def load_time_ms(self) -> float:
        return self._load_time_ms

    def graph_counts(self) -> tuple[int, int] | None:
        return self._runtime.graph_counts()

    def release(self) -> None:
        """Forget the selected shape, so that the next point does not depend on this one."""
        self._clear()
        self._runtime.reset()
        self._device.release()

    def select(self, sample: Sample, batch_size: int | None) -> None:
        """Make the inputs and the first call."""
        if 2 * sample.bytes_at(batch_size) > memory_limit_bytes():
            raise ModelError(OUT_OF_MEMORY, "The inputs alone would fill the host's memory.")
        self._shape = sample, batch_size
        with self._runtime.settings():
            # All inputs are made in inference mode: torch.compile compiles anew for the other kind.
            self._batch = self._placed(self._inputs())
            try:
                call = self._runtime.bind(self._batch)
                started = time.perf_counter()
                outputs = self._runtime.outputs(call)
                if self._device.synchronize:
                    self._device.synchronize()
                self._first_call_ms = 1000 * (time.perf_counter() - started)
                self._outputs = to_arrays(outputs)
            except Exception as error:
                if explain(error).code != MODEL_FAILED:
                    raise
                raise ModelError(UNSUPPORTED, gist(error)) from error
        self._notices = self._runtime.notices()
        label = f"{self._variant.recipe.runner.name} sample {sample.id} batch {batch_size}"
        self._stopwatch = Stopwatch(call, self._device, label=label if self._config.nvtx else None)
        self._guard_inputs(self._stopwatch, self._batch)

    def outputs(self) -> Arrays:
        return self._outputs

    def measure(self) -> Measurement:
        stopwatch = self._selected()
        self.require_every_row()
        with self._runtime.settings():
            warmup_calls = len(warm_up(stopwatch, self._config.warmup))
            windows = time_windows(stopwatch, self._config)
            call = stopwatch.renew() if stopwatch.renew else stopwatch.call
            peak = self._runtime.peak_memory(call)
            device_time_ms = self._device_time_ms(median(windows.pooled_ms))
        if not all_finite(self._outputs):
            self._note(
                "non_finite_outputs",
                "The outputs hold NaN or infinity, which can change the timing. Give the "
                "inputs a range that suits the model (`low: 0.1, high: 1`), or send `samples`.",
            )
        return Measurement(
            windows, self._first_call_ms, warmup_calls, peak, device_time_ms, self._notices
        )

    def warm(self, briefly: bool = False) -> float:
        """Warm up, and give a rough latency in ms."""
        stopwatch = self._selected()
        calls = self._config.warmup
        if briefly and calls is None:
            calls = self._device.fewest_warmup_calls
        with self._runtime.settings():
            latencies = warm_up(stopwatch, calls) or stopwatch.time(1)
        return median(latencies[-3:])

    def peak_memory(self) -> int | None:
        stopwatch = self._selected()
        with self._runtime.settings():
            return self._runtime.peak_memory(
                stopwatch.renew() if stopwatch.renew else stopwatch.call
            )

    def time_calls(self, calls: int) -> tuple[list[float], Sensors]:
        """Each call's latency in ms, and the device's state after them."""
        with self._runtime.settings():
            return self._selected().time(calls), self._device.read()

    def error_against(self, upload: ModelFile, sample: Sample) -> float | None:
        """The selected shape's distance from the uploaded model.

        The upload is loaded each time and let go, so that it takes no memory from a measurement.
        """
        device = self._device.torch_device
        try:
            with torch.inference_mode():
                batch = make_batch(sample, self._shape[1]).to(device)
                expected = to_arrays(batch.run(load_model(upload, device).entry))
        except Exception as error:
            raise ModelError(UNCHECKED, explain(error).message) from error
        return output_error(self._outputs, expected, RowLayout(self._shape[1], sample.batch_axis))

    def run_on(self, batch: Batch) -> Arrays:
        """The outputs for other inputs than the selected ones."""
        shapes = [tensor.shape for tensor in batch.tensors]
        if shapes != self._last_shapes:
            self._last_shapes = shapes
            self._runtime.reset()
        with self._runtime.settings():
            placed = self._placed(batch.cast(self._variant.recipe.torch_dtype).map(torch.clone))
            return to_arrays(self._runtime.outputs(self._runtime.bind(placed)))

    def time_every_call(
        self, calls: int, least_ms: float, most_s: float
    ) -> tuple[ProcessRun, Sensors]:
        """Time at least `calls` calls and `least_ms`, unless `most_s` passes first."""
        stopwatch, deadline = self._selected(), time.monotonic() + most_s
        with self._runtime.settings():
            warm_up(stopwatch, self._config.warmup)
            latencies = stopwatch.time(1)
            spent_ms = latencies[0]
            while (len(latencies) < calls or spent_ms < least_ms) and time.monotonic() < deadline:
                latencies += stopwatch.time(1)
                spent_ms += latencies[-1]
            sensors = self._device.read()
        peak = self.peak_memory()
        return ProcessRun(latencies, None if peak is None else peak / MIB), sensors

    def _device_time_ms(self, latency_ms: float) -> float | None:
        def bind() -> Call:
            return self._runtime.bind_queued(self._inputs().to(self._device.torch_device))

        return self._device.busy_time_ms(bind, latency_ms, self._runtime.stream)

    def _clear(self) -> None:
        self._stopwatch = None
        self._batch = None
        self._outputs = {}
        self._last_shapes = []

    def _selected(self) -> Stopwatch:
        assert self._stopwatch is not None, "select() comes first"
        return self._stopwatch

    def _inputs(self) -> Batch:
        return make_batch(*self._shape).cast(self._variant.recipe.torch_dtype)

    def _placed(self, batch: Batch) -> Batch:
        return batch if self._runtime.copies_are_timed else batch.to(self._device.torch_device)

    def _guard_inputs(self, stopwatch: Stopwatch, used: Batch) -> None:
        fresh = self._inputs()
        if names := changed_inputs(used, fresh):
            pristine = self._placed(fresh)

            def renew() -> Call:
                return self._runtime.bind(pristine.map(torch.clone))

            stopwatch.renew = renew
            self._note(
                "input_mutated",
                f"The model changes {', '.join(f'`{name}`' for name in names)} in place, so each "
                "call got a fresh copy, made outside the timing.",
            )

    def require_every_row(self) -> None:
        """Refuse the selected shape if the model leaves some of its rows out."""
        _, batch_size = self._shape
        if batch_size in (None, 1):
            return

        def run(batch: Batch) -> Arrays:
            placed = self._placed(batch)
            return to_arrays(self._runtime.outputs(self._runtime.bind(placed)))

        assert batch_size is not None and self._batch is not None
        with self._runtime.settings():
            ignores = ignores_last_rows(run, self._inputs(), batch_size)
            self._selected().call = self._runtime.bind(self._batch)
        if ignores:
            raise ModelError(
                UNSUPPORTED,
                "The outputs do not depend on the batch's last rows, so a throughput would count "
                "work that was never done.",
                "A trace unrolls a loop over rows: script that loop.",
            )

    def _note(self, code: str, message: str) -> None:
        self._notices.append(Notice(code=code, message=message))
