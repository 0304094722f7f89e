"""When a paired comparison has enough pairs. It starts no process and reads only its own clock."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

from batchgauge.stats.paired import FEWEST_PAIRS, Interval, change_interval, look_at
from batchgauge_profiling.measure.pairs import Contest


class PairSource(Protocol):
    def measure(self, contests: Sequence[Contest], deadline: float) -> None:
        """Add one pair to each contest, or a failure, as far as the deadline allows."""

    def end_pass(self) -> None:
        """Every open contest has had its pair. The next pairs must be independent of these."""


@dataclass
class StoppingRule:
    is_clear: Callable[[Interval, int], bool]
    """Whether an interval from so many pairs needs no more."""
    comparisons: int
    """How many intervals share the error rate."""
    seconds: float
    deadline: float
    """The job's own, on `clock`."""
    seconds_each: bool = False
    """Give each group its own `seconds`, and more until it has an interval at all."""
    advance: Callable[[float], None] = lambda _: None
    clock: Callable[[], float] = time.monotonic

    def run(self, contests: Sequence[Contest], source: PairSource) -> None:
        spent: dict[Hashable, float] = defaultdict(float)
        last_pair_s: dict[Hashable, float] = defaultdict(float)
        while groups := _open_groups(contests):
            for key, group in groups.items():
                account = key if self.seconds_each else None
                began, needs = self.clock(), last_pair_s[key]
                left = self.seconds - spent[account]
                if self.seconds_each and len(group[0].log_ratios) < FEWEST_PAIRS:
                    left = math.inf
                if needs >= left or self.deadline - began < 2 * needs + 1:
                    for contest in group:
                        self._look(contest, is_last=True)
                    continue
                source.measure(group, began + left)
                # Not the longest: the first pair may have filled a compiler's cache.
                last_pair_s[key] = self.clock() - began
                spent[account] += last_pair_s[key]
                for contest in group:
                    contest.seconds += last_pair_s[key]
                    if look_at(len(contest.log_ratios))[1]:
                        self._look(contest)
                done = sum(contest.settled for contest in contests) / len(contests)
                self.advance(max(done, spent[None] / self.seconds))
            source.end_pass()

    def _look(self, contest: Contest, *, is_last: bool = False) -> None:
        contest.interval = interval = change_interval(contest.log_ratios, self.comparisons)
        pairs, contest.comparisons = len(contest.log_ratios), self.comparisons
        contest.settled = is_last or (interval is not None and self.is_clear(interval, pairs))


def _open_groups(contests: Sequence[Contest]) -> dict[Hashable, list[Contest]]:
    groups = defaultdict(list)
    for contest in contests:
        if not contest.settled and contest.failure is None:
            groups[contest.group].append(contest)
    return groups
