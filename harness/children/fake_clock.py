"""The real child on a fake clock, for tests of verdicts that must not depend on real timings.

A call takes 1 ms for each MB of the file that it runs, give or take 0.1%.
"""

import functools
import itertools
import os
import random

from batchgauge_profiling.child import preload, prove, run
from batchgauge_profiling.measure.timed_model import TimedModel

__all__ = ["preload", "prove", "run"]

_select = TimedModel.select


@functools.wraps(_select)
def _select_on_a_fake_clock(self, *shape):
    _select(self, *shape)
    seconds, noise = self._variant.file.path.stat().st_size / 1e9, random.Random(os.getpid())
    steps = (seconds * noise.uniform(0.999, 1.001) for _ in itertools.count())
    self._stopwatch.clock = functools.partial(next, itertools.accumulate(steps))


TimedModel.select = _select_on_a_fake_clock
