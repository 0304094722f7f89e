"""The real budget loop on a simulated model, whose calls are fast but for a share that stall."""

import numpy as np

from batchgauge.config.schema import GateOptions
from batchgauge.report import Point
from batchgauge.stats.budget_checks import point_checks, throughput_checks
from batchgauge.stats.budgets import ProcessRun
from batchgauge_profiling.measure.budget_loop import BudgetLoop
from batchgauge_profiling.system.devices import Sensors


def simulated_gate(rng, limits, *, fast_ms, slow_ms=0.0, slow_share=0.0, burst=1):
    """The checks and the point. Bursts of `burst` slow calls begin at random."""
    gate, now = GateOptions(**limits), 0.0

    def measure(point, calls, seconds):
        nonlocal now
        starts = rng.random(calls + burst - 1) < slow_share / burst
        is_slow = np.convolve(starts, np.ones(burst), "valid") > 0
        noise = rng.lognormal(0, 0.02) * rng.lognormal(0, 0.03, calls)
        latencies = np.where(is_slow, slow_ms, fast_ms) * noise
        latencies = latencies[: 1 + np.searchsorted(latencies.cumsum(), 1000 * seconds)]
        now += 0.5 + latencies.sum() / 1000
        return ProcessRun(latencies, rng.normal(100, 1)), Sensors()

    figures = {"p50_latency": fast_ms, "avg_latency": fast_ms}
    points = [Point(model="m", runner="r", sample=0, batch_size=1, status="ok", **figures)]
    (result,) = BudgetLoop(gate, gate.max_time_s, clock=lambda: now).run(points, points, measure)
    return [*point_checks(gate, result), *throughput_checks(gate, [result])], result
