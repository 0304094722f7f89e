"""The stability, warm-up and sweep rules, against a clock that the test winds."""

import itertools
import random

import numpy as np
import pytest

from batchgauge.config.schema import Config
from batchgauge.stats.paired import latency_figures
from batchgauge.stats.stopping import OPEN_SWEEP_LIMIT, Saturation, planned_sizes
from batchgauge_profiling.measure.timing import Stopwatch, time_windows, warm_up
from batchgauge_profiling.system.devices import Device, Sensors


class Clock:
    def __init__(self, latencies_ms):
        self.now, self.latencies = 0.0, iter(latencies_ms)

    def __call__(self):
        return self.now

    def call(self):
        self.now += next(self.latencies) / 1000


def stopwatch(latencies_ms, device=None):
    clock = Clock(latencies_ms)
    return Stopwatch(clock.call, device or Device(), clock=clock)


def windows_of(*means):
    return [mean for mean in means for _ in range(25)]


@pytest.mark.parametrize(
    ("means", "settings", "timed", "stable"),
    [
        ([5, 5, 5], {}, 3, True),
        ([50, 9, 5, 5, 5], {}, 5, True),
        ([9.1, 10, 10.9], {}, 3, True),
        ([8.9, 10, 11.1, 10], {}, 4, True),
        ([5] * 6, {"min_trials": 6}, 6, True),
        ([9, 5, 5], {"stabilization_windows": 2}, 3, True),
        ([5, 9] * 5, {}, 10, False),
        ([5, 9] * 5, {"stability_percentage": 50}, 3, True),
    ],
)
def test_windows_go_on_until_stable(means, settings, timed, stable):
    windows = time_windows(stopwatch(windows_of(*means)), Config(**settings))
    assert (len(windows.latencies_ms), windows.stable) == (timed, stable)
    kept = means[:timed][-settings.get("stabilization_windows", 3) :] if stable else means
    assert windows.pooled_ms == pytest.approx(windows_of(*kept))


def test_figures_come_from_the_pooled_calls():
    calls = np.random.default_rng(0).normal(10, 0.95, 75)
    figures = latency_figures(time_windows(stopwatch(calls), Config()).pooled_ms, batch_size=4)
    assert figures["std_latency"] == pytest.approx(calls.std())
    assert figures["p99_latency"] == pytest.approx(np.percentile(calls, 99))
    assert figures["throughput"] == pytest.approx(4000 / calls.mean())
    assert figures["request_count"] == 75


def test_repeat_replaces_the_rule():
    assert len(time_windows(stopwatch([1, 90, 3, 70]), Config(repeat=4)).pooled_ms) == 4


def test_warm_up_outlasts_a_slow_start():
    watch = stopwatch(
        itertools.chain([1000, 900, 80, 40, 40, 20, 20, 14, 14], itertools.repeat(10))
    )
    warm_up(watch, None)
    assert watch.time(3) == pytest.approx([10] * 3)
    assert len(warm_up(watch, 7)) == 7


class Accelerator(Device):
    """A call only queues its work, and reading a sensor is slow."""

    def __init__(self, clock):
        self.clock, self.queued, self.joules = clock, 0, 0
        self.throttling = itertools.repeat(["power_cap"])

    def launch(self):
        self.queued += 1

    def synchronize(self):
        for _ in range(self.queued):
            self.clock.call()
            self.joules += 3
        self.queued = 0

    def read(self):
        self.clock.now += 1
        return Sensors(1500, self.joules, next(self.throttling))


def test_only_the_call_and_its_synchronisation_are_timed():
    clock = Clock(itertools.repeat(10))
    device = Accelerator(clock)

    def renew():
        device.launch()  # Restoring an input is work on the device too.
        return device.launch

    assert Stopwatch(device.launch, device, renew, clock=clock).time(2) == pytest.approx([10, 10])
    windows = time_windows(Stopwatch(device.launch, device, clock=clock), Config())
    assert windows.pooled_ms == pytest.approx([10] * 75)
    assert (windows.clock_mhz, windows.joules_per_call) == (1500, 3)
    assert windows.throttling == ["power_cap"]
    short = time_windows(Stopwatch(device.launch, device, clock=clock), Config(repeat=5))
    assert short.joules_per_call is None


def test_a_throttled_window_is_measured_again():
    clock = Clock(windows_of(10, 30, 10, 10))
    device = Accelerator(clock)
    device.throttling = iter([[], [], ["thermal"], [], []])
    windows = time_windows(Stopwatch(device.launch, device, clock=clock), Config())
    assert (windows.pooled_ms, windows.throttling) == (pytest.approx([10] * 75), [])


def test_a_gpu_gets_a_least_time_unless_the_calls_are_given():
    device = Device()
    device.least_warmup_ms, device.least_measured_ms = 200, 600
    watch = stopwatch(itertools.repeat(0.1), device)
    assert 200 <= sum(warm_up(watch, None)) < 220
    assert 600 <= sum(time_windows(watch, Config()).pooled_ms) < 601
    assert len(warm_up(watch, 2)) == len(time_windows(watch, Config(repeat=2)).pooled_ms) == 2


@pytest.mark.parametrize(
    ("settings", "working", "sizes"),
    [
        ({"max_batch_size": 1}, 1, [1]),
        ({"max_batch_size": 8}, 1, [1, 2, 4, 8]),
        ({"max_batch_size": 12}, 1, [1, 2, 4, 8, 12]),
        ({"max_batch_size": 12}, 3, [1, 3, 6, 12]),
        ({"batch_sizes": [8, 3]}, 1, [3, 8]),
        ({"batch_sizes": [1]}, 2, [1, 2]),
    ],
)
def test_sizes_double_and_end_on_the_limit(settings, working, sizes):
    assert planned_sizes(Config(**settings), working) == sizes


def test_sizes_rise_and_never_more_than_double():
    draws = random.Random(0)
    for limit in [None, *(draws.randint(1, 10**6) for _ in range(200))]:
        sizes = planned_sizes(Config(max_batch_size=limit))
        assert (sizes[0], sizes[-1]) == (1, limit or OPEN_SWEEP_LIMIT)
        assert all(a < b <= 2 * a for a, b in itertools.pairwise(sizes))


@pytest.mark.parametrize(
    ("throughputs", "settings", "flags"),
    [
        ([100, 200, 209, 150, 999], {}, [False, False, True, True]),
        ([100, 104, 200, 100, 100, 999], {}, [False, True, False, True, True]),
        ([100, 104, 108, 999], {}, [False, True, True]),
        ([100, 104, 999], {"throughput_backoff_limit": 0}, [False, True]),
        ([100, 50, 25], {"throughput_cutoff_threshold": None}, [False] * 3),
        ([100, 50, 25, 12], {"batch_sizes": [1, 2, 4, 8]}, [False, True, True, True]),
    ],
)
def test_saturation_ends_an_open_sweep(throughputs, settings, flags):
    saturation, seen = Saturation(Config(**settings)), []
    for throughput in throughputs:
        seen.append(saturation.record(throughput))
        if saturation.ends_sweep:
            break
    assert seen == flags


@pytest.mark.parametrize(("latency", "calls"), [(1, 25), (16, 25), (100, 4), (900, 2)])
def test_a_slow_model_gets_fewer_calls_in_a_window(latency, calls):
    windows = time_windows(stopwatch(itertools.repeat(latency)), Config(max_window_ms=400))
    assert ([len(window) for window in windows.latencies_ms], windows.stable) == ([calls] * 3, True)


def test_a_slow_model_warms_up_call_by_call():
    assert warm_up(stopwatch([900, 300, 200, 199, 1]), None) == pytest.approx([900, 300, 200, 199])
    assert len(warm_up(stopwatch(itertools.chain([900], itertools.repeat(1))), None)) > 10


def test_a_sweep_stays_in_the_range_that_the_file_declares():
    assert planned_sizes(Config(), 3, 3, 20) == [3, 6, 12, 20]
    assert planned_sizes(Config(max_batch_size=8), 3, 3, 20) == [3, 6, 8]
    assert planned_sizes(Config(batch_sizes=[1, 4]), 3, 3, 20) == [1, 4]
