"""The CPU and a CUDA GPU behind one interface. The measurement makes no other CUDA call."""

import contextlib
import ctypes
import functools
import gc
import os
import platform
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import torch

from batchgauge.config.runners import DeviceKind, Precision
from batchgauge.errors import ModelError
from batchgauge.host.machine import cpu_name
from batchgauge.host.nvml import Gpu

_MEMORY_POLL_S = 0.0005
_CYCLES_PER_MS = 3_000_000
"""More than any GPU's clock gives, so that a hold lasts at least as long as was asked."""
_BUSY_TIME_CALLS = 5
_BUSY_TIME_BUDGET_MS = 200


@dataclass(frozen=True)
class Sensors:
    """The device's sensors, between two windows. Any may be unsupported."""

    clock_mhz: float | None = None
    energy_joules: float | None = None
    throttling: list[str] | None = None
    shared: bool | None = None
    """Whether another process has a context on the GPU."""


@dataclass(frozen=True)
class Abilities:
    half: Precision | None
    """The 16-bit type that the hardware computes natively."""
    tf32: bool = False
    """True from Ampere on, which also brought bfloat16."""
    exact_int8: bool = True
    """False on an x86 CPU without VNNI, whose int8 products can overflow."""


class Device:
    """The CPU."""

    torch_device = torch.device("cpu")
    fewest_warmup_calls = 3
    """TorchScript profiles its first call and optimises on the next."""
    least_warmup_ms = 0.0
    least_measured_ms = 0.0
    autocast_dtype = torch.bfloat16
    synchronize: Callable[[], None] | None = None

    def __init__(self) -> None:
        self._memory_at_start = _anonymous_bytes()

    def name(self) -> str:
        return cpu_name()

    def abilities(self) -> Abilities:
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        exact = platform.machine() not in ("x86_64", "AMD64") or torch.cpu._is_vnni_supported()
        return Abilities(half="bfloat16" if native else None, exact_int8=exact)

    def read(self) -> Sensors:
        return Sensors()

    def mark(self, label: str) -> contextlib.AbstractContextManager[None]:
        """A named range for Nsight Systems."""
        return contextlib.nullcontext()

    def use_own_stream(self) -> Callable[[], None]:
        """Let this thread's work overlap with others'. Returns a call that waits for it alone."""
        return lambda: None

    def busy_time_ms(
        self,
        bind: Callable[[], Callable[[], object]],
        latency_ms: float,
        stream: torch.cuda.Stream | None,
    ) -> float | None:
        """How long one call keeps a GPU busy. `bind` gives a call with fresh inputs."""
        return None

    def release(self) -> None:
        """Hand freed memory back, so that one point's peak is not charged to the next."""
        gc.collect()
        with contextlib.suppress(AttributeError):  # Only glibc has it.
            ctypes.CDLL(None).malloc_trim(0)

    def peak_memory(self, call: Callable[[], object], *, own_allocator: bool) -> int | None:
        """Make one call, and give the most that the model, its inputs and its work took."""
        if (start := self._memory_at_start) is None:
            return None
        peak = 0
        done = threading.Event()

        def watch() -> None:
            nonlocal peak
            while not done.wait(_MEMORY_POLL_S):
                peak = max(peak, _anonymous_bytes() or 0)

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            outputs = call()
            at_end = _anonymous_bytes() or 0
            del outputs
        finally:
            done.set()
            watcher.join()
        return max(peak, at_end, start) - start


class CudaDevice(Device):
    """The one GPU that `CUDA_VISIBLE_DEVICES` shows."""

    torch_device = torch.device("cuda", 0)
    fewest_warmup_calls = 20
    """cuDNN and the fuser choose kernels anew for each shape."""
    least_warmup_ms = 200.0
    """The clock takes time to rise from idle."""
    least_measured_ms = 600.0
    """Long enough to meet the power limit, and to read NVML's coarse energy counter."""
    autocast_dtype = torch.float16

    def __init__(self, uuid: str) -> None:
        if not torch.cuda.is_available():
            raise ModelError(
                "no_cuda",
                f"torch {torch.__version__} finds no CUDA device here.",
                "Set `target_device: cpu`, or install a CUDA build of torch and the driver.",
            )
        seen = f"GPU-{torch.cuda.get_device_properties(0).uuid}"
        if uuid.startswith("GPU-") and uuid != seen:
            raise ModelError("wrong_device", f"The job is pinned to {uuid}, but CUDA shows {seen}.")
        self._gpu = Gpu.by_uuid(uuid or seen)
        self.synchronize = torch.cuda.synchronize
        self._free_at_start, _ = torch.cuda.mem_get_info()

    def name(self) -> str:
        return torch.cuda.get_device_name(0)

    def abilities(self) -> Abilities:
        major, _ = torch.cuda.get_device_capability(0)
        return Abilities(half="float16" if major >= 7 else None, tf32=major >= 8)

    def read(self) -> Sensors:
        if self._gpu is None:
            return Sensors()
        gpu = self._gpu
        # Counted, not matched by id: inside a container NVML may give the host's ids.
        shared = None if (processes := gpu.processes()) is None else len(processes) > 1
        return Sensors(gpu.clock_mhz(), gpu.energy_joules(), gpu.throttle_reasons(), shared)

    @contextlib.contextmanager
    def mark(self, label: str) -> Iterator[None]:
        with torch.cuda.nvtx.range("{}", label):
            yield

    def use_own_stream(self) -> Callable[[], None]:
        side_stream.cache_clear()  # The runtime that is opened next takes a new one.
        stream = torch.cuda.Stream()
        torch.cuda.set_stream(stream)
        return stream.synchronize

    def busy_time_ms(
        self,
        bind: Callable[[], Callable[[], object]],
        latency_ms: float,
        stream: torch.cuda.Stream | None,
    ) -> float | None:
        """A spinning kernel holds the stream while the call is queued, so no gaps are timed.

        None for a call that waits for the GPU, or that launches more than the queue holds.
        """
        times = []
        for _ in range(max(1, min(_BUSY_TIME_CALLS, int(_BUSY_TIME_BUDGET_MS / latency_ms)))):
            call = bind()
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                torch.cuda._sleep(int(_CYCLES_PER_MS * (2 * latency_ms + 5)))
                start.record()
                call()
                end.record()
            was_held = not start.query()
            torch.cuda.synchronize()
            if was_held:
                times.append(start.elapsed_time(end))
        return median(times) if times else None

    def release(self) -> None:
        gc.collect()
        # Each stream's workspace is 32 MiB on a large card, and counts towards a peak.
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()

    def peak_memory(self, call: Callable[[], object], *, own_allocator: bool) -> int | None:
        torch.cuda.reset_peak_memory_stats()
        call()
        torch.cuda.synchronize()
        if not own_allocator:
            return torch.cuda.max_memory_allocated()
        # ONNX Runtime's arena keeps its peak, out of torch's count.
        torch.cuda.empty_cache()
        free, _ = torch.cuda.mem_get_info()
        return max(self._free_at_start - free, 0)


def open_device(kind: DeviceKind | None, uuid: str = "", threads: int | None = None) -> Device:
    if threads is not None:
        torch.set_num_threads(threads)
    return CudaDevice(uuid) if kind == "cuda" else Device()


@functools.cache
def side_stream() -> torch.cuda.Stream:
    """Only one, as cuBLAS keeps a workspace for each stream that it has seen."""
    return torch.cuda.Stream()


@dataclass(frozen=True)
class CapturedGraph:
    replay: Callable[[], None]
    outputs: object
    """Each replay fills these."""
    peak_memory_bytes: int
    """A replay allocates nothing, so this is the capture's."""


def capture_graph(call: Callable[[], object]) -> CapturedGraph:
    side = side_stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(CudaDevice.fewest_warmup_calls):
            call()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    torch.cuda.reset_peak_memory_stats()
    with torch.cuda.graph(graph, stream=side):
        outputs = call()
    return CapturedGraph(graph.replay, outputs, torch.cuda.max_memory_allocated())


@contextlib.contextmanager
def tf32_matmuls() -> Iterator[None]:
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


def _anonymous_bytes() -> int | None:
    """Resident memory without the libraries' pages, which come in as their code first runs."""
    try:
        _, resident, file_backed, *_ = Path("/proc/self/statm").read_text().split()
    except OSError:
        return None
    return (int(resident) - int(file_backed)) * os.sysconf("SC_PAGE_SIZE")
