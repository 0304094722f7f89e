"""One pair of the paired method: both models are loaded afresh, and take turns."""

import math
import random
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from statistics import median

from batchgauge.errors import BatchgaugeError
from batchgauge.stats.paired import Interval, pair_log_ratio
from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.measure.timed_model import TimedModel
from batchgauge_profiling.measure.turns import PairHost, Turns
from batchgauge_profiling.outputs.arrays import Arrays, RowLayout
from batchgauge_profiling.outputs.error import output_error
from batchgauge_profiling.runtimes.base import Variant
from batchgauge_profiling.system.forks import Remote
from batchgauge_profiling.task import Task

BASELINE, CANDIDATE = 0, 1
_SHORT_CALL_MS = 20
"""Below this, a block's first call is dropped: it finds the caches filled by the other side."""
_BLOCK_MS = 3
_PAIR_MS = 1500
_FEWEST_ROUNDS, _MOST_ROUNDS = 6, 12


@dataclass
class Contest:
    """The state of one A/B comparison, at one input shape. Tuples hold the baseline first."""

    variants: tuple[Variant, Variant]
    samples: tuple[Sample, Sample]
    batch_size: int | None
    stateful: bool = False
    log_ratios: list[float] = field(default_factory=list)
    blocks_ms: list[tuple[list[float], list[float]]] = field(default_factory=list)
    """For each pair, each side's latency in each round."""
    seconds: float = 0
    interval: Interval | None = None
    comparisons: int = 1
    """How many intervals shared the error rate."""
    settled: bool = False
    output_error: float | None = None
    output_mismatch: str | None = None
    throttling: set[str] = field(default_factory=set)
    """Why the GPU was throttled in rounds that were kept."""
    shared_device: bool = False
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
    def __init__(self, task: Task, host: PairHost) -> None:
        self._task, self._host = task, host
        self.seed = random.SystemRandom().getrandbits(32)
        self._random = random.Random(self.seed)

    def measure(self, contests: Sequence[Contest], deadline: float) -> None:
        sides = self._random.sample((BASELINE, CANDIDATE), 2)
        variants = contests[0].variants
        try:
            loaded = self._host.load(TimedModel, [(self._task, variants[side]) for side in sides])
        except BatchgaugeError as error:
            for contest in contests:
                contest.failure = None, error
            return
        for contest in contests:
            self._time(dict(zip(sides, loaded, strict=True)), contest)
            if contest.failure is not None:
                # The processes can't be trusted now, so the rest wait for a new pair.
                self._host.close()
                return
            if time.monotonic() > deadline:
                return

    def end_pass(self) -> None:
        self._host.retire()

    def _time(self, models: dict[int, Remote[TimedModel]], contest: Contest) -> None:
        blocks: tuple[list[float], list[float]] = [], []
        outputs: dict[int, Arrays] = {}
        side, slowest = BASELINE, 0.0
        try:
            for side in models:
                models[side].call(TimedModel.release)
            for side, model in models.items():
                model.call(TimedModel.select, contest.samples[side], contest.batch_size)
                if not contest.log_ratios:
                    model.call(TimedModel.require_every_row)
                    outputs[side] = model.call(TimedModel.outputs)
                slowest = max(slowest, model.call(TimedModel.warm))
                model.fork.pause()
            rounds, dropped, kept = plan_rounds(slowest)
            # On a GPU, the first call may have to take the other side's cached memory.
            dropped = max(dropped, int(self._host.is_shared))
            order = self._random.sample([BASELINE, CANDIDATE] * (rounds // 2), rounds)
            # Throttling that has outlasted its retries once is the card's steady state.
            turns, retries = Turns(), 0 if contest.throttling else rounds
            while order:
                timed = {}
                for side in (order[-1], 1 - order[-1]):
                    timed[side] = turns.take(models[side], TimedModel.block, dropped, kept)
                throttling = {why for _, seen in timed.values() for why in seen.throttling or ()}
                if throttling and retries:
                    retries -= 1
                    continue
                order.pop()
                contest.throttling |= throttling
                for side, (latency_ms, seen) in timed.items():
                    blocks[side].append(latency_ms)
                    contest.shared_device |= bool(seen.shared)
        except BatchgaugeError as error:
            contest.failure = side, error
            return
        if outputs:
            try:
                layout = RowLayout(contest.batch_size, contest.samples[CANDIDATE].batch_axis)
                contest.output_error = output_error(outputs[CANDIDATE], outputs[BASELINE], layout)
            except BatchgaugeError as error:
                contest.output_mismatch = error.message
        contest.log_ratios.append(pair_log_ratio(*blocks))
        contest.blocks_ms.append(blocks)


def plan_rounds(latency_ms: float) -> tuple[int, int, int]:
    """An even number of rounds, and the calls that each block drops and keeps."""
    dropped, kept = 0, 1
    if latency_ms < _SHORT_CALL_MS:
        kept = max(3, math.ceil(_BLOCK_MS / max(latency_ms, 0.01)))
        dropped = kept // 3
    rounds = _PAIR_MS / (2 * (dropped + kept) * latency_ms)
    return 2 * round(min(max(rounds, _FEWEST_ROUNDS), _MOST_ROUNDS) / 2), dropped, kept
