"""Measure a device's peak FLOP/s, memory bandwidth and launch time, in about half a second."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from batchgauge.limits import MIB
from batchgauge.roofline import Peaks
from batchgauge_profiling.system.devices import Device, tf32_matmuls

_SECONDS = 0.4
_LEAST_ROUNDS = 2
_FIRST_WIDTH, _LARGEST_WIDTH = 128, 8192
_LONG_ENOUGH_S = 0.001
"""A shorter product is mostly the start of its threads or its kernel."""
_BUFFER_BYTES = {"cpu": 128 * MIB, "cuda": 512 * MIB}
"""More than most last-level caches hold."""
_LAUNCHES = 100
_CHANNELS = 64

_Work = tuple[Callable[[], object], int]
"""A call, and its FLOPs."""


@dataclass
class _Product:
    """A square matrix product, which grows until it is large enough for the device."""

    device: Device
    precision: str
    width: int = _FIRST_WIDTH
    flops_per_s: float = 0
    _work: _Work | None = None

    def measure(self) -> None:
        with tf32_matmuls() if self.precision == "tf32" else contextlib.nullcontext():
            while True:
                if self._work is None:
                    self._work = self._build()
                    self._work[0]()
                call, flops = self._work
                seconds = _timed(self.device, call)
                self.flops_per_s = max(self.flops_per_s, flops / seconds)
                if seconds >= _LONG_ENOUGH_S or self.width == _LARGEST_WIDTH:
                    return
                self.width, self._work = 2 * self.width, None

    def _build(self) -> _Work:
        dtype = torch.float32 if self.precision == "tf32" else getattr(torch, self.precision)
        # Zeros would draw less power than real data, and so keep a higher clock.
        matrix = torch.rand(self.width, self.width, dtype=dtype, device=self.device.torch_device)
        return partial(torch.mm, matrix, matrix, out=torch.empty_like(matrix)), 2 * self.width**3


class _Convolution(_Product):
    """On a CPU it runs in another library than a product, which can be much the faster."""

    def _build(self) -> _Work:
        side, weight = self.width // 4, torch.rand(_CHANNELS, _CHANNELS, 3, 3)
        image = torch.rand(1, side + 2, side + 2, _CHANNELS).permute(0, 3, 1, 2)
        weight = weight.contiguous(memory_format=torch.channels_last)
        return partial(torch.conv2d, image, weight), 2 * side**2 * weight.numel()


class _Probe:
    """Keeps the best of its rounds, since whatever disturbs one only slows it."""

    def __init__(self, device: Device, buffer: torch.Tensor, threads: int | None) -> None:
        self._device, self._buffer, self._threads = device, buffer, threads
        abilities = device.abilities()
        precisions = ["float32", "float64", *filter(None, [abilities.half])]
        precisions += ["tf32", "bfloat16"] if abilities.tf32 else []
        self._products = [_Product(device, precision) for precision in precisions]
        if threads:
            self._products.append(_Convolution(device, "float32"))
        self._buffer_s = self._launches_s = math.inf

    def measure(self) -> None:
        if self._threads:
            torch.set_num_threads(self._threads)
        for product in self._products:
            product.measure()
        self._buffer_s = min(self._buffer_s, _timed(self._device, self._buffer.neg_))
        value = self._buffer[:1]
        seconds = _timed(self._device, lambda: [value.neg() for _ in range(_LAUNCHES)])
        self._launches_s = min(self._launches_s, seconds)

    def peaks(self) -> Peaks:
        fastest_last = sorted(self._products, key=lambda product: product.flops_per_s)
        return Peaks(
            flops_per_s={product.precision: product.flops_per_s for product in fastest_last},
            bytes_per_s=2 * self._buffer.nbytes / self._buffer_s,
            launch_ms=1000 * self._launches_s / _LAUNCHES,
            threads=self._threads,
        )


@torch.inference_mode()
def measure_peaks(device: Device) -> list[Peaks]:
    """A GPU's, or a CPU's on one thread and then on torch's default number. Only in a fork."""
    kind = device.torch_device.type
    buffer = torch.ones(_BUFFER_BYTES[kind] // 4, device=device.torch_device)
    counts: Sequence[int | None] = sorted({1, torch.get_num_threads()}) if kind == "cpu" else [None]
    probes = [_Probe(device, buffer, threads) for threads in counts]
    rounds, until = 0, time.monotonic() + _SECONDS
    while rounds < _LEAST_ROUNDS or time.monotonic() < until:
        rounds += 1
        for probe in probes:
            probe.measure()
    first, *others = (probe.peaks() for probe in probes)
    return [first, *(unless_stalled(peaks, first) for peaks in others)]


def unless_stalled(many: Peaks, one: Peaks) -> Peaks:
    """Threads that share their cores wait for each other, and can be 100 times slower than one."""
    if all(many.flops_per_s[dtype] >= rate for dtype, rate in one.flops_per_s.items()):
        return many
    threads = many.threads or 1
    return Peaks(
        flops_per_s={dtype: threads * rate for dtype, rate in one.flops_per_s.items()},
        bytes_per_s=max(many.bytes_per_s, one.bytes_per_s),
        launch_ms=one.launch_ms,
        threads=threads,
        scaled=True,
    )


def _timed(device: Device, call: Callable[[], object]) -> float:
    wait = device.synchronize or (lambda: None)
    wait()
    started = time.perf_counter()
    call()
    wait()
    return time.perf_counter() - started
