"""One pair of the paired method: both models are loaded afresh, and take turns."""

import random
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from statistics import median

from batchgauge.errors import BatchgaugeError
from batchgauge.stats.paired import Interval, pair_log_ratio
from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.measure.rounds import (
    BASELINE,
    CANDIDATE,
    FINE_PERCENT,
    Blocks,
    Rounds,
    RoundState,
)
from batchgauge_profiling.measure.timed_model import TimedModel
from batchgauge_profiling.measure.turns import PairHost, Turns
from batchgauge_profiling.outputs.arrays import Arrays, RowLayout
from batchgauge_profiling.outputs.error import output_error
from batchgauge_profiling.runtimes.base import Variant
from batchgauge_profiling.system.devices import Sensors
from batchgauge_profiling.system.forks import Remote
from batchgauge_profiling.task import Task

_ROUNDS_TO_SETUP = 2.0
"""Rounds may take about twice as long as loading and warming did. Past that, a new pair
tells more, as it also draws a new bias for each process."""
_LEAST_ROUNDS_S = 0.25


@dataclass
class Contest:
    """The state of one A/B comparison, at one input shape. Tuples hold the baseline first."""

    variants: tuple[Variant, Variant]
    samples: tuple[Sample, Sample]
    batch_size: int | None
    stateful: bool = False
    log_ratios: list[float] = field(default_factory=list)
    blocks_ms: list[Blocks] = field(default_factory=list)
    seconds: float = 0
    interval: Interval | None = None
    comparisons: int = 1
    """How many intervals shared the error rate."""
    settled: bool = False
    output_error: float | None = None
    output_mismatch: str | None = None
    rounds: RoundState = field(default_factory=RoundState)
    failure: tuple[int | None, BatchgaugeError] | None = None
    """The side that failed, or None if they did not both load, and how."""

    @property
    def group(self) -> Hashable:
        """Equal for the contests that can share one load of both models."""
        return id(self) if self.stateful else self.variants

    def latency_ms(self, side: int) -> float | None:
        """The candidate's follows from the paired change. Its own median would carry the drift."""
        if self.interval is None or not self.blocks_ms:
            return None
        change = self.interval.change if side == CANDIDATE else 0
        return median(median(pair[BASELINE]) for pair in self.blocks_ms) * (1 + change / 100)


class PairTimer:
    """`limit_percent` is the change that must be resolved. None only ranks, with few rounds."""

    def __init__(self, task: Task, host: PairHost, limit_percent: float | None) -> None:
        self._task, self._host, self._limit_percent = task, host, limit_percent
        self.seed = random.SystemRandom().getrandbits(32)
        self._random = random.Random(self.seed)
        self._unused: list[Remote[TimedModel]] = []
        """Those that are alone in a new process, and so have nothing to release."""
        self._side: int = BASELINE
        """The one that was last called, to blame for a failure."""

    def measure(self, contests: Sequence[Contest], deadline: float) -> None:
        sides, started = self._random.sample((BASELINE, CANDIDATE), 2), time.monotonic()
        variants = contests[0].variants
        try:
            loaded = self._host.load(TimedModel, [(self._task, variants[side]) for side in sides])
        except BatchgaugeError as error:
            for contest in contests:
                contest.failure = None, error
            return
        self._unused = (
            [] if self._host.is_shared else [m for m in loaded if m is not self._host.kept]
        )
        load_s = (time.monotonic() - started) / len(contests)
        for contest in contests:
            try:
                self._time(dict(zip(sides, loaded, strict=True)), contest, load_s)
            except BatchgaugeError as error:
                contest.failure = self._side, error
                # The processes can't be trusted now, so the rest wait for a new pair.
                self._host.close()
                return
            if time.monotonic() > deadline:
                return

    def end_pass(self) -> None:
        self._host.retire()

    def _time(self, models: dict[int, Remote[TimedModel]], contest: Contest, load_s: float) -> None:
        started, turns = time.monotonic(), Turns()
        outputs: dict[int, Arrays] = {}
        slowest = 0.0
        for side, model in models.items():
            self._side = side
            if model not in self._unused:
                model.call(TimedModel.release)
        self._unused = []
        # A fine limit needs many pairs, and its many rounds outweigh a few cold calls.
        limit = self._limit_percent
        briefly = limit is None or (limit <= FINE_PERCENT and bool(contest.log_ratios))
        for side, model in models.items():
            self._side = side
            model.call(TimedModel.select, contest.samples[side], contest.batch_size)
            if not contest.log_ratios:
                model.call(TimedModel.require_every_row)
                outputs[side] = model.call(TimedModel.outputs)
            slowest = max(slowest, model.call(TimedModel.warm, briefly))
            model.fork.pause()

        def take(side: int, calls: int) -> tuple[list[float], Sensors]:
            self._side = side
            return turns.take(models[side], TimedModel.time_calls, calls)

        rounds = Rounds(take, contest.rounds, self._random, slowest, self._host.is_shared)
        if self._limit_percent is None:
            blocks = rounds.quick()
        else:
            seconds = _ROUNDS_TO_SETUP * (load_s + time.monotonic() - started)
            blocks = rounds.run(self._limit_percent, max(seconds, _LEAST_ROUNDS_S))
        if outputs:
            layout = RowLayout(contest.batch_size, contest.samples[CANDIDATE].batch_axis)
            try:
                contest.output_error = output_error(outputs[CANDIDATE], outputs[BASELINE], layout)
            except BatchgaugeError as error:
                contest.output_mismatch = error.message
        contest.log_ratios.append(pair_log_ratio(*blocks))
        contest.blocks_ms.append(blocks)
