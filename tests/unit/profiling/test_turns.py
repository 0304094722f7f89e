import os
import random

import pytest

from batchgauge_profiling.measure.turns import Turns, current_core, move_to
from batchgauge_profiling.system.forks import Fork

CORES = os.sched_getaffinity(0)


class Wanderer:
    def leave_for(self, core):
        began_on, allowed = current_core(), os.sched_getaffinity(0)
        move_to(core)
        return began_on, allowed

    def keep_to(self, core):
        os.sched_setaffinity(0, {core})


def test_a_turn_starts_where_the_other_side_ended_and_is_not_pinned_there():
    ends = random.Random(0).choices(sorted(CORES)[:2], k=101)
    turns = Turns()
    with Fork() as one, Fork() as other:
        first, second = one.create(Wanderer), other.create(Wanderer)
        seen = [
            turns.take(second if index % 2 else first, Wanderer.leave_for, core)
            for index, core in enumerate(ends)
        ]
    starts, allowed = zip(*seen, strict=True)
    # The scheduler may move a process at any moment. By chance alone, half would match.
    assert sum(start == end for start, end in zip(starts[1:], ends, strict=False)) >= 85
    assert all(cores == CORES for cores in allowed)


@pytest.mark.skipif(len(CORES) < 2, reason="This needs two cores.")
def test_a_process_that_pinned_itself_stays_on_its_core():
    here, there = sorted(CORES)[:2]
    turns = Turns()
    with Fork() as first, Fork() as second:
        pinned, other = first.create(Wanderer), second.create(Wanderer)
        pinned.call(Wanderer.keep_to, here)
        turns.take(other, Wanderer.keep_to, there)
        assert turns.take(pinned, Wanderer.leave_for, there) == (here, {here})
