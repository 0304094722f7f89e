"""When the budgets have enough calls. It starts no process and reads only its own clock."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from batchgauge.comparison import BudgetPoint
from batchgauge.config.schema import GateOptions
from batchgauge.errors import BatchgaugeError
from batchgauge.report import Point
from batchgauge.stats import budgets
from batchgauge.stats.budget_checks import latency_verdict, point_checks, throughput_checks
from batchgauge.stats.budgets import ProcessRun
from batchgauge.stats.paired import FIRST_LOOK, look_at
from batchgauge_profiling.system.devices import Sensors

_FEWEST_CALLS = 10
_CALLS_TO_FAIL = 30

Measure = Callable[[Point, int, float], tuple[ProcessRun, Sensors]]
"""Times so many calls of a point in a new process, within so many seconds."""


@dataclass
class _Entry:
    point: Point
    result: BudgetPoint
    runs: list[ProcessRun] = field(default_factory=list)
    is_open: bool = True


@dataclass
class BudgetLoop:
    gate: GateOptions
    seconds: float
    advance: Callable[[float], None] = lambda _: None
    clock: Callable[[], float] = time.monotonic

    def run(
        self, points: Sequence[Point], budgeted: Sequence[Point], measure: Measure
    ) -> list[BudgetPoint]:
        """Each pass gives every undecided point one more process.

        The budgets for each point hold for the `budgeted` ones. Any point may carry throughput.
        """
        entries = [
            _Entry(
                p,
                BudgetPoint(
                    **p.key,
                    unstable=p.status == "unstable",
                    reason=None if p.measured else p.reason,
                ),
                is_open=p.measured,
            )
            for p in points
        ]
        started = self.clock()
        while waiting := [entry for entry in entries if entry.is_open]:
            for entry in waiting:
                left = self.seconds - (self.clock() - started)
                if left <= 0:
                    entry.result.reason, entry.is_open = (
                        self._out_of_time(entry, len(waiting)),
                        False,
                    )
                else:
                    # A slow point must leave time for the processes that an interval needs.
                    share = len(waiting) * max(FIRST_LOOK - len(entry.runs), 1)
                    self._add_run(entry, measure, left / share)
                self.advance(1 - left / self.seconds)
            for entry in waiting:
                if entry.runs and (look_at(len(entry.runs))[1] or not entry.is_open):
                    self._estimate(entry, len(entries))
            for entry in waiting:
                entry.is_open &= not self._is_decided(entry, entries, entry.point in budgeted)
        return [entry.result for entry in entries]

    def _add_run(self, entry: _Entry, measure: Measure, seconds: float) -> None:
        result = entry.result
        try:
            run, sensors = measure(entry.point, self._calls(entry), seconds)
        except BatchgaugeError as error:
            # Figures from the processes that happened to survive would prove nothing.
            entry.result = BudgetPoint(**entry.point.key, reason=f"A new process failed: {error}")
            entry.runs, entry.is_open = [], False
            return
        entry.runs.append(run)
        result.throttling = (
            sorted({*(result.throttling or ()), *(sensors.throttling or ())}) or None
        )
        result.shared_device = result.shared_device or sensors.shared

    def _calls(self, entry: _Entry) -> int:
        if (budget_ms := self.gate.max_p99_latency_ms) is None or entry.result.unstable:
            return _FEWEST_CALLS
        hopeless = (entry.point.p50_latency or 0) > budget_ms and len(entry.runs) < FIRST_LOOK
        return _CALLS_TO_FAIL if hopeless else budgets.calls_per_process(budget_ms)

    def _estimate(self, entry: _Entry, comparisons: int) -> None:
        result, runs = entry.result, entry.runs
        result.processes, result.calls = len(runs), sum(len(run.latencies_ms) for run in runs)
        result.throughput = budgets.throughput_estimate(runs, result.batch_size or 1, comparisons)
        result.peak_memory_mib = budgets.memory_estimate(runs, comparisons)
        if self.gate.max_p99_latency_ms is not None:
            result.p99_latency_ms = budgets.p99_estimate(runs, self.gate.max_p99_latency_ms)

    def _is_decided(self, entry: _Entry, entries: Sequence[_Entry], is_budgeted: bool) -> bool:
        """Whether more processes could change no check."""
        result, gate = entry.result, self.gate
        if not result.processes:
            return False
        checks = point_checks(gate, result) if is_budgeted else ()
        undecided = {c.check for c in checks if c.verdict == "inconclusive" and c.value is not None}
        if result.unstable:
            return "peak_memory" not in undecided
        runner = result.model, result.runner
        own = [e.result for e in entries if (e.result.model, e.result.runner) == runner]
        for check in throughput_checks(gate, own):
            assert result.throughput is not None and check.limit is not None
            verdicts = (
                result.throughput.verdict(check.limit, at_least=True),
                latency_verdict(gate, result),
            )
            if check.verdict == "inconclusive" and "fail" not in verdicts:
                return False
        return not undecided

    def _out_of_time(self, entry: _Entry, points: int) -> str:
        done = sum(len(run.latencies_ms) for run in entry.runs)
        needed = FIRST_LOOK * self._calls(entry)
        if done >= needed:
            return "The time ran out with the budget inside the interval. Raise `gate.max_time_s`."
        seconds = points * (1.3 * needed * (entry.point.avg_latency or 0) / 1000 + 2 * FIRST_LOOK)
        return (
            f"The time ran out after {done:,} of the {needed:,} calls that a verdict takes. Raise "
            f"`gate.max_time_s` to about {math.ceil(seconds):,}."
        )
