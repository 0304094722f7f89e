"""The points that fixes are timed at, as one figure: the geometric mean of their speed-ups."""

import math
from collections.abc import Sequence
from statistics import fmean

from batchgauge.config.schema import Config
from batchgauge.report import Point
from batchgauge.stats.gate import gated_points
from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.measure.pairs import Contest, PairTimer
from batchgauge_profiling.runtimes.base import Variant

_MOST_POINTS = 4


def workload_points(config: Config, measured: Sequence[Point]) -> list[Point]:
    """Of the first runner's points that were asked for, a few from the lightest to the heaviest.

    An open sweep asks for its smallest size, and the one where throughput saturates.
    """
    own = [p for p in measured if (p.model, p.runner) == (measured[0].model, measured[0].runner)]
    asked = own if config.max_batch_size else gated_points(config, own)
    ordered = sorted(asked, key=lambda point: point.p50_latency or 0)
    if not config.export.dynamic:  # One file then runs one shape.
        return ordered[-1:]
    last = len(ordered) - 1
    return [
        ordered[i]
        for i in sorted({round(k * last / (_MOST_POINTS - 1)) for k in range(_MOST_POINTS)})
    ]


class Workload:
    """A `PairSource` whose one contest, `total`, gets the mean over the points of each pair."""

    def __init__(
        self,
        timer: PairTimer,
        variants: tuple[Variant, Variant],
        samples: Sequence[Sample],
        points: Sequence[Point],
    ) -> None:
        self._timer = timer
        self.contests = [Contest(variants, (samples[p.sample],) * 2, p.batch_size) for p in points]
        self.total = Contest(variants, self.contests[0].samples, None)

    def measure(self, contests: Sequence[Contest] = (), deadline: float = math.inf) -> None:
        self._timer.measure(self.contests, math.inf)
        self.total.failure = next((c.failure for c in self.contests if c.failure), None)
        if self.total.failure is None:
            self.total.log_ratios.append(fmean(contest.log_ratios[-1] for contest in self.contests))

    def end_pass(self) -> None:
        self._timer.end_pass()
