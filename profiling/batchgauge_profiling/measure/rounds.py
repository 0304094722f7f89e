"""The rounds within one pair: how long a turn is, and how many are taken."""

import itertools
import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean, median, stdev

from batchgauge_profiling.system.devices import Sensors

BASELINE, CANDIDATE = 0, 1
Blocks = tuple[list[float], list[float]]
"""Each side's latency in each round."""
TakeTurn = Callable[[int, int], tuple[list[float], Sensors]]
"""Makes so many calls on one side."""

_SHORT_CALL_MS = 20
"""Below this, a block's first call is dropped: it finds the caches filled by the other side."""
_BLOCK_MS = 3
_PAIR_MS = 1500
_FEWEST_ROUNDS, _MOST_ROUNDS = 6, 12
_SINGLE_CALL_MS = 1
FINE_PERCENT = 1.5
_COLD_ROUNDS = 9
_LARGEST_COLD_COST = 0.12
_MAD_TO_MEDIAN_ERROR = 1.4826 * 1.2533


@dataclass
class RoundState:
    """What the rounds of one comparison have shown, over all its pairs."""

    throttling: set[str] = field(default_factory=set)
    """Why the GPU was throttled in rounds that were kept."""
    shared_device: bool = False
    cold_costs: list[tuple[float, float]] = field(default_factory=list)
    """For each side, the log of a turn's first call over its second."""

    @property
    def cold_calls_are_fair(self) -> bool:
        """Whether cold caches cost little, and no more on one side than on the other."""
        differences = [new - old for old, new in self.cold_costs]
        error = stdev(differences) / math.sqrt(len(differences))
        largest = max(median(side) for side in zip(*self.cold_costs, strict=True))
        return largest < _LARGEST_COLD_COST and abs(fmean(differences)) <= 3.5 * error


@dataclass
class Rounds:
    take: TakeTurn
    state: RoundState
    random: random.Random
    latency_ms: float
    """Of the slower side."""
    on_gpu: bool
    clock: Callable[[], float] = time.monotonic

    def quick(self) -> Blocks:
        """Enough to rank a fix, and no more."""
        _, dropped, kept = plan_rounds(self.latency_ms)
        return self._blocks(2 if self.latency_ms > 5 * _SHORT_CALL_MS else 4, dropped, kept)

    def run(self, limit_percent: float, seconds: float) -> Blocks:
        """The usual rounds. For a fine limit, more until this pair is precise or `seconds` pass."""
        rounds, dropped, kept = plan_rounds(self.latency_ms)
        if limit_percent > FINE_PERCENT:
            return self._blocks(rounds, dropped, kept)
        deadline = self.clock() + seconds
        singly = self._allows_single_calls()
        blocks: Blocks = [], []
        while not blocks[0] or (
            self.clock() < deadline and 100 * _standard_error(blocks) > limit_percent / 4
        ):
            more = self._single_calls(rounds) if singly else self._blocks(rounds, dropped, kept)
            for side, latencies in zip(blocks, more, strict=True):
                side += latencies
        return blocks

    def _blocks(self, rounds: int, dropped: int, kept: int) -> Blocks:
        blocks: Blocks = [], []
        # On a GPU, the first call may have to take the other side's cached memory.
        dropped = max(dropped, int(self.on_gpu))
        order = self.random.sample([BASELINE, CANDIDATE] * (rounds // 2), rounds)
        # Throttling that has outlasted its retries once is the card's steady state.
        retries = 0 if self.state.throttling else rounds
        while order:
            timed = {side: self.take(side, dropped + kept) for side in (order[-1], 1 - order[-1])}
            throttling = {why for _, seen in timed.values() for why in seen.throttling or ()}
            if throttling and retries:
                retries -= 1
                continue
            order.pop()
            self.state.throttling |= throttling
            for side, (latencies, seen) in timed.items():
                blocks[side].append(median(latencies[dropped:]))
                self.state.shared_device |= bool(seen.shared)
        return blocks

    def _allows_single_calls(self) -> bool:
        if self.on_gpu or self.latency_ms < _SINGLE_CALL_MS:
            return False
        if self.latency_ms >= _SHORT_CALL_MS:
            return True
        for _ in range(1 if self.state.cold_costs else _COLD_ROUNDS):
            old, new = (self.take(side, 2)[0] for side in (BASELINE, CANDIDATE))
            self.state.cold_costs.append((math.log(old[0] / old[1]), math.log(new[0] / new[1])))
        return self.state.cold_calls_are_fair

    def _single_calls(self, rounds: int) -> Blocks:
        """A machine's speed wanders within milliseconds, so the closest calls cancel it best.

        The sides alternate, so that each call follows the other model. Any two neighbours are a
        round. The first call may follow its own model, and is dropped.
        """
        first = self.random.randrange(2)
        sides = [(first + turn) % 2 for turn in range(4 * rounds + 2)]
        calls = [(side, self.take(side, 1)[0][0]) for side in sides][1:]
        neighbours = [dict(two) for two in itertools.pairwise(calls)]
        return [two[BASELINE] for two in neighbours], [two[CANDIDATE] for two in neighbours]


def plan_rounds(latency_ms: float) -> tuple[int, int, int]:
    """An even number of rounds, and the calls that each block drops and keeps."""
    dropped, kept = 0, 1
    if latency_ms < _SHORT_CALL_MS:
        kept = max(3, math.ceil(_BLOCK_MS / max(latency_ms, 0.01)))
        dropped = kept // 3
    rounds = _PAIR_MS / (2 * (dropped + kept) * latency_ms)
    return 2 * round(min(max(rounds, _FEWEST_ROUNDS), _MOST_ROUNDS) / 2), dropped, kept


def _standard_error(blocks: Blocks) -> float:
    ratios = [math.log(new / old) for old, new in zip(*blocks, strict=True)]
    centre = median(ratios)
    spread = median(abs(ratio - centre) for ratio in ratios)
    return _MAD_TO_MEDIAN_ERROR * spread / math.sqrt(len(ratios))
