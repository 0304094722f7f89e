import os
import random

import pytest

from batchgauge_profiling.measure import turns as turns_module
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


class Imagined:
    """Stands for the scheduler, which in truth may move a process at any moment."""

    core = 0

    def leave_for(self, core):
        began_on, Imagined.core = Imagined.core, core
        return began_on


def test_a_turn_starts_where_the_other_side_ended(monkeypatch):
    monkeypatch.setattr(turns_module, "current_core", lambda: Imagined.core)
    monkeypatch.setattr(turns_module, "move_to", lambda core: setattr(Imagined, "core", core))
    ends = random.Random(0).choices(range(8), k=21)
    turns = Turns()
    with Fork() as one, Fork() as other:
        sides = one.create(Imagined), other.create(Imagined)
        starts = [turns.take(sides[i % 2], Imagined.leave_for, end) for i, end in enumerate(ends)]
    assert starts[1:] == ends[:-1]


def test_moving_to_a_core_does_not_pin_the_process():
    move_to(min(CORES))
    assert os.sched_getaffinity(0) == CORES


@pytest.mark.skipif(len(CORES) < 2, reason="This needs two cores.")
def test_a_process_that_pinned_itself_stays_on_its_core():
    here, there = sorted(CORES)[:2]
    turns = Turns()
    with Fork() as first, Fork() as second:
        pinned, other = first.create(Wanderer), second.create(Wanderer)
        pinned.call(Wanderer.keep_to, here)
        turns.take(other, Wanderer.keep_to, there)
        assert turns.take(pinned, Wanderer.leave_for, there) == (here, {here})
