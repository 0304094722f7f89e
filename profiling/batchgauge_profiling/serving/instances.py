"""Copies of a model that share one device, as Triton's instances do."""

import contextlib
import contextvars
import ctypes
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Concatenate, ParamSpec, TypeVar

import torch

from batchgauge.errors import ModelError
from batchgauge_profiling.failures import UNSUPPORTED, gist
from batchgauge_profiling.inputs.batch import Batch, make_batch
from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.measure.model_checks import changed_inputs, ignores_last_rows
from batchgauge_profiling.outputs.arrays import Arrays, to_arrays
from batchgauge_profiling.runtimes import open_runtime
from batchgauge_profiling.runtimes.base import Call as BoundCall
from batchgauge_profiling.runtimes.base import Variant
from batchgauge_profiling.serving.costs import Call
from batchgauge_profiling.serving.load import Load
from batchgauge_profiling.serving.triton.config import Endpoint
from batchgauge_profiling.serving.triton.endpoint import describe
from batchgauge_profiling.serving.triton.python_model import KEEP_FREED_MEMORY
from batchgauge_profiling.system.forks import Fork, Remote
from batchgauge_profiling.task import Task

R = TypeVar("R")
P = ParamSpec("P")


@dataclass(frozen=True)
class Served:
    """The model that is served, and the requests that it gets."""

    variant: Variant
    samples: Sequence[Sample]
    """One for each shape of the mix."""
    rows: int | None
    """In one request. None without a batch axis."""


class Instance:
    """Lives in a fork, on one thread. A call starts and ends in the host's memory."""

    def __init__(self, task: Task, served: Served) -> None:
        self._served, self._device = served, task.open_device()
        self._wait = self._device.use_own_stream()
        config = task.config.model_copy(update={"timing": "end_to_end"})
        self._runtime = open_runtime(served.variant, self._device, config)
        self._largest: dict[int, tuple[int, Batch]] = {}
        self._calls: dict[tuple[int, int], BoundCall] = {}
        self._sizes: Sequence[int] = ()
        self._mutates = False
        with self._runtime.settings():
            used = self._batch(0, 1).map(torch.clone)
            self._runtime.outputs(self._bind(used))
            self._mutates = bool(changed_inputs(used, self._batch(0, 1)))
        self._runtime.notices()  # ONNX Runtime profiles its calls until these are read.

    def endpoint(self, sizes: Sequence[int]) -> Endpoint:
        with self._runtime.settings():
            shapes = range(len(self._served.samples))
            batches = [self._batch(shape, size) for size in sizes for shape in shapes]
            outputs = [self._runtime.outputs(self._bind(b.map(torch.clone))) for b in batches]
        return describe(self._runtime, list(zip(batches, outputs, strict=True)))

    def try_size(self, size: int, check_rows: bool) -> tuple[list[float], int]:
        """Each shape's rough time in seconds, and the peak memory of the largest."""
        shapes = range(len(self._served.samples))

        def outputs(batch: Batch) -> Arrays:
            return to_arrays(self._runtime.outputs(self._bind(batch)))

        with self._runtime.settings():
            try:
                calls = [self._call(shape, size) for shape in shapes]
                peak = self._runtime.peak_memory(calls[-1]) or 0
                for call in calls[:-1]:
                    call()
            except Exception as error:
                raise ModelError(UNSUPPORTED, f"Batch size {size} failed: {gist(error)}") from error
            if check_rows and ignores_last_rows(outputs, self._batch(0, size), size):
                raise ModelError(UNSUPPORTED, f"A batch of {size} leaves its last rows out.")
            return [self._time(shape, size) for shape in shapes], peak

    def warm(self, sizes: Sequence[int], largest: int, seconds: float) -> None:
        """Call each of `sizes`, and given the time those between: a new shape's call is slow."""
        self._sizes, until = sizes, time.monotonic() + seconds
        wanted = [size for size in sizes if size <= largest]
        between = sorted(set(range(1, largest)) - set(wanted))
        with self._runtime.settings():
            for size in [*reversed(wanted), *between, *[1] * self._device.fewest_warmup_calls]:
                if size in wanted or time.monotonic() < until:
                    for shape in range(len(self._served.samples)):
                        self._time(shape, size)

    def time_rounds(self, sizes: Sequence[int], fewest: int, seconds: float) -> list[list[float]]:
        """Each round calls every shape at every size, so that drift falls on all of them alike."""
        cells = [(shape, size) for shape in range(len(self._served.samples)) for size in sizes]
        rounds: list[list[float]] = []
        until = time.monotonic() + seconds
        with self._runtime.settings():
            while len(rounds) < fewest or time.monotonic() < until:
                rounds.append([self._time(*cell) for cell in cells])
        return rounds

    def time_until(self, shape: int, size: int, until: float) -> list[float]:
        """Without the first and last calls, during which other instances may have been idle."""
        with self._runtime.settings():
            seconds = [self._time(shape, size)]
            while time.monotonic() < until:
                seconds.append(self._time(shape, size))
        return seconds[1:-1] or seconds

    def serve(self, load: Load) -> list[Call]:
        with self._runtime.settings():
            return load.serve(self._time)

    def _time(self, shape: int, size: int) -> float:
        call, started = self._call(shape, size), time.perf_counter()
        call()
        self._wait()
        return time.perf_counter() - started

    def _call(self, shape: int, size: int) -> BoundCall:
        if call := self._calls.get((shape, size)):
            return call
        if self._runtime.binds_one_shape:
            size = min((each for each in self._sizes if each >= size), default=size)
        if (shape, size) not in self._calls:
            batch = self._batch(shape, size)
            if self._mutates and not self._runtime.binds_one_shape:
                self._calls[shape, size] = lambda: self._bind(batch.map(torch.clone))()
            else:
                self._calls[shape, size] = self._bind(batch)
        return self._calls[shape, size]

    def _bind(self, batch: Batch) -> BoundCall:
        if self._runtime.binds_one_shape:
            self._runtime.reset()
        return self._runtime.bind(batch)

    def _batch(self, shape: int, size: int) -> Batch:
        """Smaller batches are the first rows of the largest, so that they take no memory."""
        sample, rows = self._served.samples[shape], self._served.rows
        made, batch = self._largest.get(shape, (0, None))
        if batch is None or made < size:
            batch = make_batch(sample, rows and rows * size)
            made, batch = size, batch.cast(self._served.variant.recipe.torch_dtype)
            self._largest[shape] = made, batch
        return batch if made == size else batch.map(lambda tensor: tensor[:size])


class _Process:
    """The instances of one fork. Each keeps its thread, as CUDA's handles belong to a thread."""

    def __init__(self, task: Task, served: Served) -> None:
        self._task, self._served = task, served
        with contextlib.suppress(AttributeError):  # Only glibc has it.
            for option, size in KEEP_FREED_MEMORY:
                ctypes.CDLL(None).mallopt(option, size)
        self._first = Instance(task, served)
        self._others: list[tuple[ThreadPoolExecutor, Instance]] = []

    def run(self, count: int, method: Callable[..., R], /, *args: Any, **kwargs: Any) -> list[R]:
        while len(self._others) < count - 1:
            thread = ThreadPoolExecutor(1)
            instance = thread.submit(Instance, self._task, self._served).result()
            self._others.append((thread, instance))
        others = self._others[: count - 1]
        futures = [thread.submit(method, instance, *args, **kwargs) for thread, instance in others]
        return [method(self._first, *args, **kwargs), *(future.result() for future in futures)]


class Pool:
    """Starts instances as they are wanted. Another number of threads starts them anew."""

    def __init__(self, task: Task, served: Served) -> None:
        self.task, self.served = task, served
        self.one_process = False
        """Whether instances are threads with a CUDA stream each, in place of processes."""
        self._processes: list[Remote[_Process]] = []

    def use_threads(self, threads: int | None) -> None:
        if threads is not None and threads != self.task.config.threads:
            self.close()
            config = self.task.config.model_copy(update={"threads": threads})
            self.task = replace(self.task, config=config)

    def run(
        self,
        count: int,
        method: Callable[Concatenate[Instance, P], R],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> list[R]:
        """Call a method on `count` instances at once."""
        wanted, each = (1, count) if self.one_process else (count, 1)
        while len(self._processes) < wanted:
            self._processes.append(Fork().create(_Process, self.task, self.served))
        for idle in self._processes[wanted:]:
            idle.fork.pause()

        def call(process: Remote[_Process]) -> list[R]:
            return process.call(_Process.run, each, method, *args, **kwargs)

        with ThreadPoolExecutor(wanted) as threads:
            futures = [
                threads.submit(
                    contextvars.copy_context().run, call, process
                )  # It has the deadline.
                for process in self._processes[:wanted]
            ]
        return [result for future in futures for result in future.result()]

    def close(self) -> None:
        while self._processes:
            self._processes.pop().fork.close()
