"""Time calls: warm up until settled, then windows until stable."""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean, median

from batchgauge.config.schema import Config
from batchgauge.stats.stopping import is_stable
from batchgauge_profiling.runtimes.base import Call
from batchgauge_profiling.system.devices import Device, Sensors

_WARMUP_BLOCK_MS = 10
_WARMUP_BLOCKS = 10
_WARMUP_LIMIT_MS = 3000
_STILL_FALLING = 0.95
_SLOW_CALL_MS = 50
_FEWEST_IN_WINDOW = 2
_SHORTEST_ENERGY_SPAN_MS = 500
"""NVML's energy counter moves only every 20 to 100 ms."""
_THROTTLED_RETRIES = 3
"""Throttling that outlasts these is the card's steady state under this model, and is kept."""


@dataclass
class Stopwatch:
    """Times nothing but the call and the device's synchronisation."""

    call: Call
    device: Device
    renew: Callable[[], Call] | None = None
    """Gives the call fresh inputs, for a model that changes them in place."""
    label: str | None = None
    clock: Callable[[], float] = time.perf_counter

    def time(self, calls: int) -> list[float]:
        """Each call's latency in ms."""
        call, renew, clock, wait = self.call, self.renew, self.clock, self.device.synchronize
        seconds = []
        with self.device.mark(self.label) if self.label else contextlib.nullcontext():
            for _ in range(calls):
                if renew:
                    call = renew()
                if wait:
                    wait()
                    start = clock()
                    call()
                    wait()
                    end = clock()
                else:
                    start = clock()
                    call()
                    end = clock()
                seconds.append(end - start)
        return [1000 * elapsed for elapsed in seconds]


def warm_up(stopwatch: Stopwatch, calls: int | None) -> list[float]:
    """Make `calls` calls, or by default go on until latency stops falling."""
    if calls is not None:
        return stopwatch.time(calls)
    latencies = stopwatch.time(1)
    # One slow call outlasts the rise of a device's clock, so such calls are judged one by one.
    while min(latencies) > _SLOW_CALL_MS and len(latencies) < _WARMUP_BLOCKS:
        latencies += stopwatch.time(1)
        is_flat = latencies[-1] > _STILL_FALLING * latencies[-2]
        if is_flat and sum(latencies) >= stopwatch.device.least_warmup_ms:
            return latencies
    latencies += stopwatch.time(max(stopwatch.device.fewest_warmup_calls - len(latencies), 0))
    block = max(2, math.ceil(_WARMUP_BLOCK_MS / max(latencies[-1], 0.01)))
    previous, spent = latencies[-1], 0.0
    for _ in range(_WARMUP_BLOCKS):
        timed = stopwatch.time(block)
        latencies += timed
        spent += sum(timed)
        if median(timed) > _STILL_FALLING * previous or spent > _WARMUP_LIMIT_MS:
            break
        previous = median(timed)
    while spent < stopwatch.device.least_warmup_ms:
        timed = stopwatch.time(block)
        latencies += timed
        spent += sum(timed)
    return latencies


@dataclass(frozen=True)
class Windows:
    """Every window that was timed. The figures come from the last `kept`."""

    latencies_ms: list[list[float]]
    readings: list[Sensors]
    """One before the first window, and one after each."""
    kept: int
    stable: bool
    discarded_calls: int = 0
    """In throttled windows, which were measured again."""

    @property
    def pooled_ms(self) -> list[float]:
        return [latency for window in self.latencies_ms[-self.kept :] for latency in window]

    @property
    def clock_mhz(self) -> float | None:
        clocks = [r.clock_mhz for r in self.readings[-self.kept :] if r.clock_mhz is not None]
        return fmean(clocks) if clocks else None

    @property
    def throttling(self) -> list[str] | None:
        seen = [r.throttling for r in self.readings[-self.kept :] if r.throttling is not None]
        return sorted({reason for reasons in seen for reason in reasons}) if seen else None

    @property
    def shared_device(self) -> bool | None:
        seen = [r.shared for r in self.readings[-self.kept :] if r.shared is not None]
        return any(seen) if seen else None

    @property
    def joules_per_call(self) -> float | None:
        before, after = self.readings[0].energy_joules, self.readings[-1].energy_joules
        span_ms = sum(map(sum, self.latencies_ms))
        if before is None or after is None or after <= before or span_ms < _SHORTEST_ENERGY_SPAN_MS:
            return None
        return (after - before) / (sum(map(len, self.latencies_ms)) + self.discarded_calls)


def time_windows(stopwatch: Stopwatch, config: Config) -> Windows:
    device = stopwatch.device
    readings = [device.read()]
    windows: list[list[float]] = []
    discarded: list[int] = []

    def add_window(calls: int, least_ms: float, most_ms: float | None = None) -> None:
        while True:
            window = stopwatch.time(calls if most_ms is None else min(calls, _FEWEST_IN_WINDOW))
            if most_ms is not None:
                fitting = round(most_ms / max(min(window), 1e-6))
                window += stopwatch.time(max(min(calls, fitting) - len(window), 0))
            while (elapsed_ms := sum(window)) < least_ms:
                window += stopwatch.time(math.ceil(len(window) * (least_ms / elapsed_ms - 1)))
            reading = device.read()
            if not reading.throttling or len(discarded) == _THROTTLED_RETRIES:
                break
            discarded.append(len(window))
        windows.append(window)
        readings.append(reading)

    if config.repeat is not None:
        add_window(config.repeat, 0)
        return Windows(windows, readings, 1, True, sum(discarded))
    size, kept = config.window_size, config.stabilization_windows
    for _ in range(config.max_trials):
        add_window(size, device.least_measured_ms / kept, config.max_window_ms)
        if is_stable([fmean(window) for window in windows], config):
            return Windows(windows, readings, kept, True, sum(discarded))
    return Windows(windows, readings, len(windows), False, sum(discarded))
